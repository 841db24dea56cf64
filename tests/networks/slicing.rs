//! One einsum under a memory limit.

use einjit::Stage;

use crate::*;

/// Every pair of four operands shares a label, so each order has a large intermediate.
const CLIQUE: &str = "abc,ade,bdf,cef";
const CUBES: [&[usize]; 4] = [&[6, 8, 9], &[6, 10, 7], &[8, 10, 12], &[9, 7, 12]];

/// Limits from just below the unsliced plan's need down to the least there is.
fn limits(program: &BackendProgram, inputs: &[Tensor]) -> Vec<usize> {
    let (least, most) = (least_bytes(program, inputs), unsliced_bytes(program, inputs));
    assert!(least < most, "{program}");
    vec![most - 1, least.max(most / 5), least.max(most / 40)]
}

#[test]
fn every_type_gives_the_unsliced_values() {
    for &dtype in DType::ALL {
        let inputs = operands(integers, dtype, &CUBES);
        for output in ["", "fa"] {
            let program = einsum(&format!("{CLIQUE}->{output}"), &inputs, Semiring::Sum);
            let wanted = run(&program, &inputs, &jit());
            let got = sliced(&program, &inputs, limits(&program, &inputs)[1], 2).run(&inputs).unwrap();
            assert_equal(&got[0], &wanted[0], &format!("{dtype} to `{output}`"));
        }
    }
}

#[test]
fn any_subscripts_and_strides_give_the_interpreters_values() {
    let cases: [(&str, &[&[usize]]); 6] = [
        ("abc,ade,bdf,cef->eb", &CUBES),
        ("abc,ade,bdf,cef->dad", &CUBES),
        ("aabc,ade,bdf,cef->c", &[&[6, 6, 8, 9], CUBES[1], CUBES[2], CUBES[3]]),
        ("abcz,ade,bdfx,cefyf->za", &[&[6, 8, 9, 1], &[1, 10, 7], &[8, 10, 12, 3], &[9, 7, 12, 1, 12]]),
        ("...ab,...bc,...cd,...da->...", &[&[5, 1, 11, 13], &[3, 13, 11], &[5, 3, 11, 13], &[13, 11]]),
        ("abcd,cdef,efgh->hagb", &[&[4, 6, 5, 4], &[5, 4, 6, 6], &[6, 6, 7, 4]]),
    ];
    for (subscripts, shapes) in cases {
        let mut inputs = operands(integers, DType::F64, shapes);
        let reversed: Vec<isize> = inputs[1].strides().iter().map(|stride| -stride).collect();
        inputs[1] = inputs[1].strided(inputs[1].len() - 1, shapes[1], &reversed).unwrap();
        inputs[2] = cast(&inputs[2], DType::I8);
        let program = einsum(subscripts, &inputs, Semiring::Sum);
        let wanted = interpret(&program, &inputs);
        for limit in limits(&program, &inputs) {
            let compiled = einjit::compile_with(&program, &inputs, &jit().threads(3).memory_limit(limit)).unwrap();
            assert!(compiled.report().slices > 1 && compiled.report().peak_bytes <= limit);
            assert_equal(&compiled.run(&inputs).unwrap()[0], &wanted[0], &format!("{subscripts} in {limit} bytes"));
        }
    }
}

#[test]
fn semirings_keep_their_infinities_and_nans() {
    let mut inputs = operands(reals, DType::F64, &CUBES);
    let mut first = values(&inputs[0]);
    first[..72].fill(f64::NEG_INFINITY);
    (first[100], first[200]) = (f64::INFINITY, f64::NAN);
    first[216..288].iter_mut().for_each(|x| *x -= 5000.0);
    inputs[0] = Tensor::from_vec(first, CUBES[0]).unwrap();
    for semiring in [Semiring::Log, Semiring::Max] {
        for output in ["a", "aa"] {
            let program = einsum(&format!("{CLIQUE}->{output}"), &inputs, semiring);
            let (wanted, mut has_added) = (interpret(&program, &inputs), false);
            for limit in limits(&program, &inputs) {
                let compiled = sliced(&program, &inputs, limit, 2);
                has_added |= compiled.explain(Stage::Plan).unwrap().contains(" adds");
                assert_close(&compiled.run(&inputs).unwrap()[0], &wanted[0], 1e-13);
            }
            assert!(has_added);
        }
    }
}

#[test]
fn the_bits_are_the_same_on_any_number_of_threads() {
    let shapes: [&[usize]; 4] = [&[16, 24, 20], &[16, 18, 22], &[24, 18, 21], &[20, 22, 21]];
    let inputs = operands(reals, DType::F32, &shapes);
    let mut most_threads = 1;
    for (output, semiring) in [("", Semiring::Sum), ("ca", Semiring::Sum), ("f", Semiring::Log)] {
        let program = einsum(&format!("{CLIQUE}->{output}"), &inputs, semiring);
        let unsliced = run(&program, &inputs, &jit());
        let most = unsliced_bytes(&program, &inputs);
        for limit in [most - 1, most / 3, most / 10] {
            let outcomes = [1, 2, 5].map(|threads| {
                let compiled = sliced(&program, &inputs, limit, threads);
                let result = compiled.run(&inputs).unwrap().remove(0);
                most_threads = most_threads.max(compiled.report().threads);
                assert_close(&result, &unsliced[0], 1e-5);
                (compiled.report().slices, result.to_bytes().unwrap())
            });
            assert!(outcomes[0] == outcomes[1] && outcomes[0] == outcomes[2], "`{output}` in {limit} bytes");
        }
    }
    assert!(most_threads > 1);
}

#[test]
fn slices_run_at_once_where_they_fit() {
    // A prime extent is sliced whole, which leaves most of the limit free.
    let inputs = operands(reals, DType::F32, &[&[41, 41, 41][..]; 4]);
    for output in ["", "abd"] {
        let program = einsum(&format!("{CLIQUE}->{output}"), &inputs, Semiring::Sum);
        let limit = unsliced_bytes(&program, &inputs) - 1;
        let [one, five] = [1, 5].map(|threads| sliced(&program, &inputs, limit, threads));
        let plan = five.explain(Stage::Plan).unwrap();
        assert!(plan.contains("5 at once"), "{plan}");
        assert_equal(&five.run(&inputs).unwrap()[0], &one.run(&inputs).unwrap()[0], output);
    }
}

#[test]
fn a_plan_that_fits_on_one_thread_only_loses_threads() {
    let inputs = operands(reals, DType::F32, &[&[200, 300], &[200, 300]]);
    let program = einsum("ik,jk->ij", &inputs, Semiring::Sum);
    let limit = unsliced_bytes(&program, &inputs);
    let [free, limited] = [jit(), jit().memory_limit(limit)]
        .map(|options| einjit::compile_with(&program, &inputs, &options.threads(4)).unwrap());
    assert!(free.report().peak_bytes > limit);
    assert_eq!((limited.report().slices, limited.report().threads, limited.report().peak_bytes), (1, 1, limit));
    assert_equal(&limited.run(&inputs).unwrap()[0], &free.run(&inputs).unwrap()[0], "");
}

#[test]
fn sums_over_very_many_slices_stay_accurate() {
    for (dtype, element, tolerance) in
        [(DType::F32, 0.1, 1e-5), (DType::F16, 0.0625, 1e-3), (DType::BF16, 0.0625, 4e-3)]
    {
        let element = cast(&Tensor::scalar(element), dtype);
        let inputs = vec![element.broadcast_to(&[11, 11, 11]).unwrap().to_row_major().unwrap(); 4];
        let program = einsum(&format!("{CLIQUE}->"), &inputs, Semiring::Sum);
        let compiled = sliced(&program, &inputs, least_bytes(&program, &inputs), 2);
        assert!(compiled.report().slices > 1000, "{:?}", compiled.report());
        let wanted = cast(&Tensor::scalar(values(&element)[0].powi(4) * 11f64.powi(6)), dtype);
        assert_close(&compiled.run(&inputs).unwrap()[0], &wanted, tolerance);
    }
}

#[test]
fn copies_of_operands_are_sliced_too() {
    let cases: [(&str, &[&[usize]], DType, Semiring); 3] = [
        ("ij,jk->ik", &[&[96, 128], &[128, 80]], DType::F16, Semiring::Sum),
        ("ij,jk->ki", &[&[96, 128], &[128, 80]], DType::F64, Semiring::Log),
        ("ij->j", &[&[96, 128]], DType::F64, Semiring::Log),
    ];
    for (subscripts, shapes, dtype, semiring) in cases {
        let inputs = operands(integers, dtype, shapes);
        let program = einsum(subscripts, &inputs, semiring);
        let limit = unsliced_bytes(&program, &inputs) / 4;
        let compiled = einjit::compile_with(&program, &inputs, &jit().memory_limit(limit)).unwrap();
        assert!(compiled.report().peak_bytes <= limit);
        assert_close(&compiled.run(&inputs).unwrap()[0], &interpret(&program, &inputs)[0], 1e-13);
    }
}

#[test]
fn an_empty_operand_needs_no_memory() {
    let inputs = operands(integers, DType::F32, &[&[0, 8, 9], &[0, 10, 7], CUBES[2], CUBES[3]]);
    for (semiring, nothing) in [(Semiring::Sum, 0.0), (Semiring::Log, f64::NEG_INFINITY)] {
        let program = einsum(&format!("{CLIQUE}->f"), &inputs, semiring);
        assert_eq!(values(&run(&program, &inputs, &jit().memory_limit(0))[0]), [nothing; 12]);
    }
}

#[test]
fn a_refusal_names_a_limit_that_works() {
    let inputs = operands(integers, DType::F64, &[&[3, 4, 2], &[3, 5, 2], &[4, 5, 3], &[2, 2, 3]]);
    let program = einsum(&format!("{CLIQUE}->"), &inputs, Semiring::Sum);
    let least = least_bytes(&program, &inputs);
    let error = einjit::compile_with(&program, &inputs, &Options::default().memory_limit(1)).unwrap_err();
    assert_eq!(
        error.message(),
        format!("the program needs {least} bytes of scratch memory even when sliced, and the limit is 1")
    );
    assert_equal(&run(&program, &inputs, &jit().memory_limit(least))[0], &interpret(&program, &inputs)[0], "");
}

#[test]
fn a_network_too_large_to_address_can_be_planned() {
    let program =
        BackendProgram::einsum(CLIQUE, &vec![TensorType::new(DType::F32, [1 << 15; 3]); 4], Semiring::Sum, None);
    let types = [(DType::F32, &[1 << 15; 3][..]); 4];
    let plan = einjit::explain(&program.unwrap(), &types, &jit().memory_limit(1 << 30), Stage::Plan).unwrap();
    let bytes: usize = plan.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(plan.contains(" slices, ") && bytes <= 1 << 30, "{plan}");
}
