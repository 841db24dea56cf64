//! `argmax`, `argmin` and the running reductions.

use std::f64::consts::LN_2;

use einjit::DType::{self, Bool, F16, F32, F64, I8, I64, U8, U64};
use einjit::{BackendProgram, Tensor};

use crate::{INF, NAN, array, gives, gives_within, parse, vector};

fn of_x(x: &Tensor, outputs: &str) -> BackendProgram {
    parse(&format!("input x: {}{:?}\noutput {outputs}", x.dtype(), x.shape()))
}

#[track_caller]
fn yields(x: Tensor, outputs: &str, expected: &[&[f64]]) {
    gives(&of_x(&x, outputs), &[x], expected);
}

#[test]
fn the_first_of_equal_extremes_wins_in_every_type() {
    for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_complex()) {
        let x = array(dtype, &[2, 4], &[1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
        let outputs = "argmax(x, axis=1), argmin(x, axis=-1), argmax(x, axis=0), argmin(x), argmax(x, 1, True)";
        yields(x, outputs, &[&[0.0, 2.0], &[1.0, 0.0], &[0.0, 0.0, 0.0, 1.0], &[1.0], &[0.0, 2.0]]);

        // Further along than a narrow type can count.
        let mut long = vec![0.0; 70_003];
        (long[70_001], long[70_002]) = (1.0, 1.0);
        yields(vector(dtype, &long), "argmax(x), argmin(x == 0)", &[&[70_001.0], &[70_001.0]]);
    }
    let neighbours = Tensor::from_vec(vec![u64::MAX - 1, u64::MAX, 1 << 63, (1 << 63) - 1], &[4]).unwrap();
    yields(neighbours, "argmax(x), argmin(x), argmax(cast(x, 'i64'))", &[&[1.0], &[3.0], &[3.0]]);
}

#[test]
fn the_first_nan_is_both_extremes() {
    let rows = [[1.0, NAN, INF, NAN], [-INF, -INF, -INF, -INF], [-0.0, 0.0, -0.0, 0.0], [INF, 1.0, -INF, NAN]];
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_float()) {
        let expected: [&[f64]; 3] = [&[1.0, 0.0, 0.0, 3.0], &[1.0, 0.0, 0.0, 3.0], &[3.0, 0.0, 0.0, 0.0]];
        yields(array(dtype, &[4, 4], rows.as_flattened()), "argmax(x, 1), argmin(x, 1), argmax(x, 0)", &expected);
    }
}

#[test]
fn results_have_numpys_types_and_shapes() {
    for (dtype, call, expected) in [
        (F16, "argmax(x)", "i64[]"),
        (U8, "argmin(x, keepdims=True)", "i64[1, 1]"),
        (F32, "argmax(x, axis=-1, keepdims=True)", "i64[2, 1]"),
        (Bool, "cumsum(x)", "i64[6]"),
        (U8, "cumprod(x, axis=1)", "u64[2, 3]"),
        (F16, "cumsum(x, axis=0)", "f16[2, 3]"),
        (I8, "cummax(x, axis=1)", "i8[2, 3]"),
        (I8, "logcumsumexp(x, axis=1)", "f64[2, 3]"),
        (F32, "cumsum(sum(x))", "f32[1]"),
        (F32, "cummin(slice(x, 0, 0, axis=1), axis=1)", "f32[2, 0]"),
    ] {
        let program = of_x(&array(dtype, &[2, 3], &[0.0; 6]), call);
        assert_eq!(program.instruction(program.outputs()[0]).ty.to_string(), expected, "{call}");
    }
}

#[test]
fn running_reductions_go_along_any_axis() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != Bool) {
        let x = || array(dtype, &[2, 3], &[3.0, 1.0, 4.0, 2.0, 5.0, 0.0]);
        let expected =
            [[3.0, 4.0, 8.0, 10.0, 15.0, 15.0], [3.0, 1.0, 4.0, 5.0, 6.0, 4.0], [3.0, 3.0, 12.0, 2.0, 10.0, 0.0]];
        yields(x(), "cumsum(x), cumsum(x, axis=0), cumprod(x, axis=-1)", &expected.each_ref().map(|row| &row[..]));
        if !dtype.is_complex() {
            yields(
                x(),
                "cummax(x, 1), cummin(x, 0)",
                &[&[3.0, 3.0, 4.0, 2.0, 5.0, 5.0], &[3.0, 1.0, 4.0, 2.0, 1.0, 0.0]],
            );
        }
    }
    let sliced = parse("input x: f64[n, k]\noutput cumsum(slice(x, 1, None, axis=1), axis=0), cummax(x)");
    let inputs = [array(F64, &[2, 3], &[3.0, 1.0, 4.0, 2.0, 5.0, 0.0])];
    gives(&sliced, &inputs, &[&[1.0, 4.0, 6.0, 4.0], &[3.0, 3.0, 4.0, 4.0, 5.0, 5.0]]);
}

#[test]
fn running_reductions_keep_the_ends_of_their_types() {
    yields(
        vector(I8, &[-128.0, -128.0, 127.0]),
        "cumsum(x), cummax(x)",
        &[&[-128.0, -256.0, -129.0], &[-128.0, -128.0, 127.0]],
    );
    for (dtype, top) in [(U8, 255.0), (U64, u64::MAX as f64), (I64, i64::MAX as f64), (Bool, 1.0), (F32, INF)] {
        yields(vector(dtype, &[top, 0.0, top]), "cummin(x)", &[&[top, 0.0, 0.0]]);
    }
    yields(
        vector(Bool, &[0.0, 1.0, 0.0, 1.0]),
        "cummax(x), cumsum(x)",
        &[&[0.0, 1.0, 1.0, 1.0], &[0.0, 1.0, 1.0, 2.0]],
    );
    yields(
        vector(F32, &[-0.0, NAN, 2.0]),
        "cummax(x), cummin(x), 1 / cumsum(x)",
        &[&[0.0, NAN, NAN], &[0.0, NAN, NAN], &[-INF, NAN, NAN]],
    );
    yields(vector(F16, &[1.0; 4096]), "select(cumsum(x), axis=0, index=-1)", &[&[4096.0]]);

    let logs = vector(F64, &[-INF, -INF, -1000.0, -1000.0, 1000.0, INF, 0.0]);
    let expected = [-INF, -INF, -1000.0, LN_2 - 1000.0, 1000.0, INF, INF];
    gives_within(1e-15, &of_x(&logs, "logcumsumexp(x)"), &[logs], &[expected]);
}

#[test]
fn running_reductions_have_gradients() {
    for (call, x, value, gradient) in [
        ("cumsum", [1.0, 2.0, 3.0], 10.0, [3.0, 2.0, 1.0]),
        ("cumprod", [2.0, 0.0, 3.0], 2.0, [1.0, 8.0, 0.0]),
        ("cummax", [2.0, 1.0, 3.0], 7.0, [2.0, 0.0, 1.0]),
        ("cummin", [2.0, 1.0, 3.0], 4.0, [1.0, 2.0, 0.0]),
        ("logcumsumexp", [0.0, -INF, 0.0], LN_2, [2.5, 0.0, 0.5]),
    ] {
        let x = vector(F64, &x);
        let program = of_x(&x, &format!("sum({call}(x))")).value_and_grad(&["x"]).unwrap();
        gives_within(1e-15, &program, &[x], &[&[value][..], &gradient]);
    }
}
