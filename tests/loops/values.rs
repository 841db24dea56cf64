//! What scans and `while_loop`s compute.

use einjit::DType::{BF16, F16, F32, F64, I32, I64};
use einjit::{ErrorKind, Tensor};

use crate::{BACKENDS, array, gives, gives_within, parse, try_run, vector};

/// Each size of chunk, its neighbours, and a mixture of all.
const LENGTHS: [usize; 14] = [0, 1, 2, 7, 8, 9, 63, 64, 65, 203, 4_095, 4_096, 4_097, 8_267];

#[test]
fn every_length_takes_each_row_once_and_in_order() {
    for (reverse, length) in ["False", "True"].into_iter().flat_map(|reverse| LENGTHS.map(|length| (reverse, length))) {
        let program = parse(&format!(
            "input x: i32[n]\ninput factor: i32
             def step(hash, row): return hash * factor + row, (hash, hash * row, cast(row, 'f32'))
             last, (before, products, total) = scan(step, 7, x, reverse={reverse}, summed=2)
             output last, before, products, total"
        ));
        let x: Vec<i32> = (0..length as i32).map(|at| at * at % 101 - 50).collect();
        let (mut hash, mut before, mut products) = (7_i32, vec![0.0; length], 0_i32);
        for step in 0..length {
            let row = if reverse == "True" { length - 1 - step } else { step };
            (before[row], products) = (hash.into(), products.wrapping_add(hash.wrapping_mul(x[row])));
            hash = hash.wrapping_mul(31).wrapping_add(x[row]);
        }
        let total = x.iter().sum::<i32>().into();
        let inputs = [Tensor::from_vec(x, &[length]).unwrap(), Tensor::scalar(31)];
        gives(&program, &inputs, &[&[hash.into()], &before, &[products.into()], &[total]]);
    }
}

#[test]
fn carries_change_together() {
    let program = parse(
        "input m: f32[2, 2]\ninput steps: f32[n]
         def step(carry, _):
             a, b, p, q, m, kept = carry
             return (b, a + b, q, p, transpose(m), kept), a
         (a, b, p, q, m, kept), all = scan(step, (0, 1, m, -m, m, m), length=n)
         output a, p, m, kept, slice(all, 0, 7, axis=0)",
    );
    let inputs = [array(F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0]), vector(F32, &[0.0; 75])];
    let arrays: [&[f64]; 3] = [&[-1.0, -2.0, -3.0, -4.0], &[1.0, 3.0, 2.0, 4.0], &[1.0, 2.0, 3.0, 4.0]];
    let (fibonacci, first) = ([2_111_485_077_978_050.0], [0.0, 1.0, 1.0, 2.0, 3.0, 5.0, 8.0]);
    gives(&program, &inputs, &[&fibonacci, arrays[0], arrays[1], arrays[2], &first]);
}

#[test]
fn nested_scans_give_the_edit_distance() {
    let program = parse(
        "input a: i32[n]\ninput b: i32[m]
         def next_row(above, letter):
             def next_cell(left, column):
                 diagonal, up, other = column
                 cell = minimum(minimum(left, up) + 1, diagonal + (letter != other))
                 return cell, cell
             first = slice(above, 0, 1, axis=0) + 1
             columns = slice(above, 0, -1, axis=0), slice(above, 1, None, axis=0), b
             _, cells = scan(next_cell, select(first, axis=0, index=0), columns)
             return concat([first, cells]), None
         last, _ = scan(next_row, concat([[0], cumsum(b == b)]), a)
         output select(last, axis=0, index=-1)",
    );
    let letters = |word: &str| vector(I32, &Vec::from_iter(word.bytes().map(f64::from)));
    for (a, b, distance) in
        [("kitten", "sitting", 3.0), ("intention", "execution", 5.0), ("", "abc", 3.0), ("ab", "", 2.0)]
    {
        gives(&program, &[letters(a), letters(b)], &[&[distance]]);
    }
}

#[test]
fn a_while_loop_stops_when_its_condition_fails() {
    let collatz = parse(
        "input n: i64\ndef goes_on(carry): n, _ = carry; return n != 1
         def step(carry):
             n, count = carry
             half = cast(n / 2, 'i64')
             return where(2 * half == n, half, 3 * n + 1), count + 1
         _, count = while_loop(goes_on, step, (n, 0))\noutput count",
    );
    for (n, count) in [(1_i64, 0.0), (2, 1.0), (27, 111.0)] {
        gives(&collatz, &[Tensor::scalar(n)], &[&[count]]);
    }
    let roots = parse(
        "input a: f64[n]\ndef is_far(x): return max(abs(x * x - a)) > 1e-12\ndef step(x): return (x + a / x) / 2
         output while_loop(is_far, step, a)",
    );
    gives_within(1e-13, &roots, &[vector(F64, &[2.0, 9.0, 100.0])], &[[2f64.sqrt(), 3.0, 10.0]]);
}

#[test]
fn long_totals_stay_accurate() {
    let total = |dtype| {
        parse(&format!(
            "input x: {dtype}[n]\ndef step(last, row): return row, maximum(last, row)
             _, total = scan(step, 0, x, summed=1)\noutput total"
        ))
    };
    // Added one by one in their own types, these would stop at 2,048 and at 256.
    for dtype in [F16, BF16] {
        gives(&total(dtype), &[vector(dtype, &[1.0; 4096])], &[&[4096.0]]);
    }
    let tenths = Tensor::scalar(0.1_f32).broadcast_to(&[3_000_000]).unwrap();
    crate::assert_close(&crate::run("jit", &total(F32), &[tenths])[0], &[300_000.0], 1e-4, "the total");
}

#[test]
fn a_bad_index_is_an_error_only_in_a_step_that_runs() {
    let head = "input table: f32[3]\ninput i: i64\ninput steps: i64[n]\n";
    let scan = "def step(s, _):\nreturn s + take(table, i, axis=0), None\ny, _ = scan(step, 1, steps)";
    let repeat = "def step(s):\nreturn s + take(table, i, axis=0)\ndef low(s): return s < sum(steps)
        y = while_loop(low, step, cast(1, 'f32'))";
    for text in [scan, repeat] {
        let program = parse(&format!("{head}{text}\noutput y"));
        let inputs = |steps: &[f64]| [vector(F32, &[1.0; 3]), Tensor::scalar(3_i64), vector(I64, steps)];
        gives(&program, &inputs(&[]), &[&[1.0]]);
        for backend in BACKENDS {
            let error = try_run(backend, &program, &inputs(&[1.0; 70])).unwrap_err();
            assert_eq!((error.kind(), error.line_and_column()), (ErrorKind::Index, Some((5, 12))), "{error}");
        }
    }
}

#[test]
fn a_bad_index_ends_a_loop_that_would_not_end() {
    let program = parse(
        "input next: i64[3]\ndef goes_on(at): return at != 1\ndef step(at): return take(next, at, axis=0)
         output while_loop(goes_on, step, 0)",
    );
    for backend in BACKENDS {
        let error = try_run(backend, &program, &[vector(I64, &[2.0, 0.0, 7.0])]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Index, "{error}");
    }
}
