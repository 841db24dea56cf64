//! `vmap`, where entries must not meet.

use einjit::DType::{F32, I64};
use einjit::{ErrorKind, Specialized};

use crate::{BACKENDS, array, gives, parse, try_run, vector};

fn batched(text: &str, in_axes: &[Option<usize>], size: usize) -> einjit::BackendProgram {
    Specialized::of(parse(text)).unwrap().vmap(in_axes, size).unwrap()
}

#[test]
fn an_index_stays_within_its_own_entry() {
    let text = "input x: f32[3]\ninput i: i64\noutput take(x, i, axis=0), scatter_add(x, i, 10, axis=0)";
    let (program, x) = (batched(text, &[Some(0), Some(0)], 2), array(F32, &[2, 3], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]));
    gives(&program, &[x.clone(), vector(I64, &[2.0, -3.0])], &[&[2.0, 3.0], &[0.0, 1.0, 12.0, 13.0, 4.0, 5.0]]);
    for output in ["take(x, i, axis=0)", "scatter_add(x, i, 10, axis=0)"] {
        let program = batched(&format!("input x: f32[3]\ninput i: i64\noutput {output}"), &[Some(0), Some(0)], 2);
        for (backend, indices) in
            BACKENDS.into_iter().flat_map(|backend| [(backend, [3.0, 0.0]), (backend, [0.0, -4.0])])
        {
            let error = try_run(backend, &program, &[x.clone(), vector(I64, &indices)]).unwrap_err();
            assert!(error.kind() == ErrorKind::Index && error.message().contains("extent 3"), "{error}");
        }
    }
}

/// Adds up a list from position `at`. Where an entry has stopped, its position is out of range.
const WALK: &str = "input list: f32[4]\ninput at: i64
    def goes_on(carry): at, _ = carry; return at < 4
    def step(carry): at, total = carry; return at + 1, total + take(list, at, axis=0)
    at, total = while_loop(goes_on, step, (at, 0))\noutput at, total";

#[test]
fn an_entry_that_has_stopped_stays_as_it_is_and_cannot_fail() {
    let (list, starts) = (vector(F32, &[1.0, 10.0, 100.0, 1000.0]), vector(I64, &[3.0, 0.0, 9.0]));
    gives(&batched(WALK, &[None, Some(0)], 3), &[list.clone(), starts], &[&[4.0, 4.0, 9.0], &[1000.0, 1111.0, 0.0]]);
    gives(&batched(WALK, &[None, Some(0)], 0), &[list.clone(), vector(I64, &[])], &[&[], &[]]);

    let twice = Specialized::of(batched(WALK, &[None, Some(0)], 2)).unwrap().vmap(&[None, Some(1)], 2).unwrap();
    let starts = array(I64, &[2, 2], &[3.0, 0.0, 9.0, 2.0]);
    gives(&twice, &[list, starts], &[&[4.0, 9.0, 4.0, 4.0], &[1000.0, 0.0, 1111.0, 1100.0]]);
}

#[test]
fn an_entry_that_has_stopped_starts_no_inner_loop() {
    // From a negative number, the inner loop would run until it wraps.
    let text = "input n: i64\ndef is_positive(carry): n, _ = carry; return n > 0
        def is_not_zero(carry): n, _ = carry; return n != 0
        def count_down(carry): n, total = carry; return n - 1, total + 1
        def step(carry): n, _ = carry; _, total = while_loop(is_not_zero, count_down, carry); return n - 2, total
        _, total = while_loop(is_positive, step, (n, 0))\noutput total";
    gives(&batched(text, &[Some(0)], 3), &[vector(I64, &[1.0, 7.0, -5.0])], &[&[1.0, 16.0, 0.0]]);
}

#[test]
fn a_gradient_for_each_entry_comes_from_one_program() {
    let text = "input x: f32[3]\nparam a: f32\ndef step(s, row): return a * s + row, None
        last, _ = scan(step, 0, x)\noutput last\ntransform value_and_grad(a)";
    let inputs = [array(F32, &[3, 2], &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]), array(F32, &[], &[10.0])];
    gives(&batched(text, &[Some(1), None], 2), &inputs, &[&[123.0, 456.0], &[22.0, 85.0]]);
}
