//! Memory limits, contraction expressions, progress and cancelling, with fallback off.

mod expressions;
mod programs;
mod slicing;
mod watching;

use einjit::{BackendProgram, Compiled, DType, Error, ErrorKind, Options, Semiring, Tensor, TensorType};

fn jit() -> Options {
    Options::default().backend("jit").fallback(false)
}

fn run(program: &BackendProgram, inputs: &[Tensor], options: &Options) -> Vec<Tensor> {
    einjit::compile_with(program, inputs, options).unwrap().run(inputs).unwrap()
}

fn interpret(program: &BackendProgram, inputs: &[Tensor]) -> Vec<Tensor> {
    run(program, inputs, &Options::default().backend("interpreter"))
}

fn cast(tensor: &Tensor, dtype: DType) -> Tensor {
    let mut builder = einjit::Builder::new();
    let x = builder.input("x", TensorType::new(tensor.dtype(), tensor.shape())).unwrap();
    let y = builder.cast(x, dtype).unwrap();
    interpret(&builder.finish(&[y]).unwrap(), std::slice::from_ref(tensor)).remove(0)
}

/// Seeded numbers from 0 to 1.
fn fractions(shape: &[usize], seed: usize) -> Vec<f64> {
    let mut state = seed as u64;
    let next = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state ^ state >> 29).wrapping_mul(0xbf58476d1ce4e5b9) >> 11) as f64 / (1u64 << 53) as f64
    };
    (0..shape.iter().product::<usize>()).map(next).collect()
}

fn reals(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    cast(&Tensor::from_vec(fractions(shape, seed), shape).unwrap(), dtype)
}

/// Small whole numbers, so that every order of summation gives the same bits. Few `bool`s are true.
fn integers(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let whole = |x: f64| if dtype == DType::Bool { (x + 0.1).floor() } else { (3.0 * x).floor() - 1.0 };
    let parts = fractions(shape, seed).into_iter().zip(fractions(shape, seed + 1000));
    let elements =
        parts.map(|(re, im)| num_complex::Complex::new(whole(re), if dtype.is_complex() { whole(im) } else { 0.0 }));
    cast(&Tensor::from_vec(elements.collect(), shape).unwrap(), dtype)
}

fn operands(draw: fn(DType, &[usize], usize) -> Tensor, dtype: DType, shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().enumerate().map(|(seed, shape)| draw(dtype, shape, seed)).collect()
}

fn einsum(subscripts: &str, inputs: &[Tensor], semiring: Semiring) -> BackendProgram {
    let types: Vec<_> = inputs.iter().map(|input| TensorType::new(input.dtype(), input.shape())).collect();
    BackendProgram::einsum(subscripts, &types, semiring, None).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    cast(tensor, DType::F64).to_vec().unwrap()
}

#[track_caller]
fn assert_equal(got: &Tensor, wanted: &Tensor, case: &str) {
    assert_eq!((got.dtype(), got.shape()), (wanted.dtype(), wanted.shape()), "{case}");
    let widened = |tensor| cast(tensor, DType::C128).to_vec::<num_complex::Complex<f64>>().unwrap();
    assert!(widened(got) == widened(wanted), "{case}: the values differ");
}

#[track_caller]
fn assert_close(got: &Tensor, wanted: &Tensor, tolerance: f64) {
    assert_eq!((got.dtype(), got.shape()), (wanted.dtype(), wanted.shape()));
    for (got, wanted) in values(got).into_iter().zip(values(wanted)) {
        let is_close = wanted.is_finite() && (got - wanted).abs() <= tolerance * wanted.abs();
        assert!(is_close || got == wanted || (got.is_nan() && wanted.is_nan()), "{got} is not {wanted}");
    }
}

fn unsliced_bytes(program: &BackendProgram, inputs: &[Tensor]) -> usize {
    einjit::compile_with(program, inputs, &jit().threads(1)).unwrap().report().peak_bytes
}

/// Compiled under a limit that only slicing can meet.
#[track_caller]
fn sliced(program: &BackendProgram, inputs: &[Tensor], limit: usize, threads: usize) -> Compiled {
    let compiled = einjit::compile_with(program, inputs, &jit().threads(threads).memory_limit(limit)).unwrap();
    let report = compiled.report();
    assert!(report.slices > 1 && report.peak_bytes <= limit && report.threads <= threads, "{limit}: {report:?}");
    compiled
}

/// The bytes that a refusal says are needed.
fn needed_bytes(error: &Error) -> usize {
    assert_eq!(error.kind(), ErrorKind::Memory, "{error}");
    error.message().split(' ').find_map(|word| word.parse().ok()).unwrap()
}

/// The least limit that the compiler offers to meet.
fn least_bytes(program: &BackendProgram, inputs: &[Tensor]) -> usize {
    einjit::compile_with(program, inputs, &jit().memory_limit(0)).map_or_else(|error| needed_bytes(&error), |_| 0)
}
