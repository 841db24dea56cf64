//! `ndarray`'s arrays and views.

use std::sync::{Arc, Mutex};

use einjit::ndarray::{compile, einsum, run_into, to_array, to_tensor};
use einjit::{
    BackendCompiler, BackendProgram, Compiled, ErrorKind, Options, ReferenceFunctions, Result, Specialized, Tensor,
};
use ndarray::{Array0, Array1, Array2, ArrayD, Ix1, Ix2, array, s};

use crate::fails;

fn table() -> Array2<i32> {
    Array2::from_shape_fn((12, 12), |(row, column)| (row * row + 3 * column) as i32 % 17 - 8)
}

#[test]
fn einsum_reads_any_view() {
    let (table, row) = (table(), array![1, 2, 3, 4]);
    let views = [
        table.slice(s![..6, ..4]),
        table.slice(s![..;-2, 1..;3]),
        table.slice(s![..4, ..6]).reversed_axes(),
        row.broadcast((6, 4)).unwrap(),
        table.slice(s![..0, ..4]),
    ];
    for (a, b) in views.iter().flat_map(|a| views.iter().map(move |b| (a, b))) {
        assert_eq!(einsum::<i32, Ix2>("ik,jk->ij", &[a, b]).unwrap(), a.dot(&b.t()));
    }
}

#[test]
fn the_result_must_be_asked_for_as_what_it_is() {
    let (integers, halves) = (array![1i8, 2], array![0.5f32, 1.5]);
    let total: Array0<f32> = einsum("i,i", &[&integers, &halves]).unwrap();
    assert_eq!(total[()], 3.5);
    let any: ArrayD<bool> = einsum("ij->i", &[&array![[false, true], [false, false]]]).unwrap();
    assert_eq!(any, array![true, false].into_dyn());
    fails(einsum::<i8, Ix1>("i,i->i", &[&integers, &halves]), ErrorKind::Type, "is f32[2], but an array of i8");
    fails(einsum::<i8, Ix2>("i->i", &[&integers]), ErrorKind::Value, "rank 2");
    let huge = halves.slice(s![..1]);
    let huge = huge.broadcast(1 << 29).unwrap();
    fails(einsum::<f32, Ix2>("i,j->ij", &[&huge, &huge]), ErrorKind::Memory, "cannot allocate");

    let tensor = to_tensor(&table().t()).unwrap();
    assert_eq!(to_array::<i32, Ix2>(&tensor).unwrap(), table().t());
    fails(to_array::<u32, Ix2>(&tensor), ErrorKind::Type, "an array of u32");
}

#[test]
fn results_go_into_any_view_and_nowhere_else() {
    let program = "input x: i32[m, n]\ninput i: i64[]\ny = x + 1\nz = take(x, i, axis=0)\noutput y, z".parse().unwrap();
    let (table, index) = (table(), ndarray::arr0(-1i64));
    let x = table.slice(s![..3, ..;6]);
    for backend in ["jit", "interpreter"] {
        let compiled = compile(&program, &[&x, &index], &Options::default().backend(backend).fallback(false)).unwrap();
        for part in [s![..3, ..], s![..;-2, ..;-1]] {
            let (mut y, mut z, mut expected) =
                (Array2::<i32>::zeros((6, 2)), Array1::<i32>::zeros(2), Array2::zeros((6, 2)));
            expected.slice_mut(part).assign(&(&x + 1));
            run_into(&compiled, &[&x, &index], &mut [&mut y.slice_mut(part), &mut z]).unwrap();
            assert_eq!((&y, z.view()), (&expected, x.row(2)));

            let bad = run_into(&compiled, &[&(&x * 2), &ndarray::arr0(3i64)], &mut [&mut y.slice_mut(part), &mut z]);
            fails(bad, ErrorKind::Index, "index 3");
            assert_eq!(y, expected);
        }
        let (mut y, mut z) = (Array2::<i32>::zeros((3, 2)), Array1::<i32>::zeros(2));
        fails(run_into(&compiled, &[&x, &index], &mut [&mut y]), ErrorKind::Value, "expected 2, got 1");
        fails(
            run_into(&compiled, &[&table, &index], &mut [&mut y, &mut z]),
            ErrorKind::Value,
            "input 0 is i32[12, 12]",
        );
        let turned = run_into(&compiled, &[&x, &index], &mut [&mut Array2::<i32>::zeros((2, 3)), &mut z]);
        fails(turned, ErrorKind::Value, "output 0 is i32[2, 3], but the result is i32[3, 2]");
    }
}

struct Hoarder(Arc<Mutex<Vec<Tensor>>>);

impl BackendCompiler<Tensor> for Hoarder {
    fn compile(&self, program: &BackendProgram, inputs: &[Tensor]) -> Result<Compiled> {
        let hoard = self.0.clone();
        hoard.lock().unwrap().extend_from_slice(inputs);
        Ok(Compiled::new(Specialized::of(program.clone())?, move |inputs: &[Tensor]| {
            hoard.lock().unwrap().extend_from_slice(inputs);
            Ok(inputs.to_vec())
        }))
    }
}

#[test]
fn a_backend_that_keeps_its_inputs_never_gets_borrowed_memory() {
    let hoard = Arc::new(Mutex::default());
    einjit::register_backend("hoarder", ReferenceFunctions, Some(Box::new(Hoarder(hoard.clone()))), None).unwrap();
    let (x, mut y) = (array![1, 2], array![0, 0]);
    let program = "input x: i32[2]\noutput x".parse().unwrap();
    let compiled = compile(&program, &[&x], &Options::default().backend("hoarder")).unwrap();
    run_into(&compiled, &[&x], &mut [&mut y]).unwrap();
    let hoard = hoard.lock().unwrap();
    assert!(x == y && hoard.len() == 2 && hoard.iter().all(|kept| kept.as_ptr() != x.as_ptr().cast()));
}
