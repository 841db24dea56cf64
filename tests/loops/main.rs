//! Loops against values derived by hand or computed by plain Rust, with fallback off.

mod batches;
mod code;
mod derivatives;
mod hmm;
mod modes;
mod reductions;
mod values;

use einjit::{BackendFunctions, BackendProgram, DType, Options, ReferenceFunctions, Result, Specialized, Tensor};

const BACKENDS: [&str; 2] = ["interpreter", "jit"];
const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn parse(text: &str) -> BackendProgram {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

fn array(dtype: DType, shape: &[usize], elements: &[f64]) -> Tensor {
    ReferenceFunctions.cast(&Tensor::from_vec(elements.to_vec(), shape).unwrap(), dtype).unwrap()
}

fn vector(dtype: DType, elements: &[f64]) -> Tensor {
    array(dtype, &[elements.len()], elements)
}

/// Seeded numbers in `-1..1`, which `f32` holds exactly.
fn noise(seed: u64, count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f64::from(2.0 * random.f32() - 1.0)).collect()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    ReferenceFunctions.cast(tensor, DType::F64).unwrap().to_vec().unwrap()
}

fn specialized(program: &BackendProgram, inputs: &[Tensor]) -> Specialized {
    program.specialize(&Vec::from_iter(inputs.iter().map(|input| (input.dtype(), input.shape())))).unwrap()
}

fn options(backend: &str) -> Options {
    Options::default().backend(backend).fallback(false)
}

fn try_run(backend: &str, program: &BackendProgram, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    einjit::compile_with(program, inputs, &options(backend))?.run(inputs)
}

#[track_caller]
fn run(backend: &str, program: &BackendProgram, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    match try_run(backend, program, inputs) {
        Ok(outputs) => outputs.iter().map(numbers).collect(),
        Err(error) => panic!("the {backend} fails with {error}"),
    }
}

/// `tolerance` is a share of the largest finite number that is expected.
#[track_caller]
fn assert_close(got: &[f64], expected: &[f64], tolerance: f64, what: &str) {
    let scale = expected.iter().filter(|x| x.is_finite()).fold(0.0, |top: f64, x| top.max(x.abs()));
    assert_eq!(got.len(), expected.len(), "{what}");
    for (at, (&got, &wanted)) in got.iter().zip(expected).enumerate() {
        let is_right = got == wanted || (got.is_nan() && wanted.is_nan()) || (got - wanted).abs() <= tolerance * scale;
        assert!(is_right, "{what}: element {at} is {got:e}, expected {wanted:e} within {:.1e}", tolerance * scale);
    }
}

#[track_caller]
fn gives_within(tolerance: f64, program: &BackendProgram, inputs: &[Tensor], expected: &[impl AsRef<[f64]>]) {
    for backend in BACKENDS {
        let outputs = run(backend, program, inputs);
        assert_eq!(outputs.len(), expected.len());
        for (position, (got, expected)) in outputs.iter().zip(expected).enumerate() {
            let what = format!("{program}output {position} of the {backend}");
            assert_close(got, expected.as_ref(), tolerance, &what);
        }
    }
}

#[track_caller]
fn gives(program: &BackendProgram, inputs: &[Tensor], expected: &[&[f64]]) {
    gives_within(0.0, program, inputs, expected);
}
