//! Gradients, semirings and stability modes against values derived by hand, on both backends, with fallback off.

mod gradients;
mod modes;
mod semirings;

use einjit::{BackendFunctions, BackendProgram, DType, Options, ReferenceFunctions, Result, Stability, Tensor};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const LN_2: f64 = std::f64::consts::LN_2;

fn array(dtype: DType, shape: &[usize], elements: &[f64]) -> Tensor {
    ReferenceFunctions.cast(&Tensor::from_vec(elements.to_vec(), shape).unwrap(), dtype).unwrap()
}

fn f32s(shape: &[usize], elements: &[f64]) -> Tensor {
    array(DType::F32, shape, elements)
}

fn vector(elements: &[f64]) -> Tensor {
    f32s(&[elements.len()], elements)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    ReferenceFunctions.cast(tensor, DType::F64).unwrap().to_vec().unwrap()
}

/// A program with its inputs.
#[derive(Clone)]
struct Job {
    program: BackendProgram,
    inputs: Vec<Tensor>,
}

impl Job {
    /// `body` assigns `y`. Arrays whose names start with `w` are params.
    fn new(body: &str, arrays: &[(&str, Tensor)]) -> Self {
        let declare = |(name, array): &(&str, Tensor)| {
            let role = if name.starts_with('w') { "param" } else { "input" };
            format!("{role} {name}: {}{:?}\n", array.dtype(), array.shape())
        };
        let source = format!("{}{body}\noutput y", arrays.iter().map(declare).collect::<String>());
        Self { program: source.parse().unwrap(), inputs: arrays.iter().map(|(_, array)| array.clone()).collect() }
    }

    fn stabilize(&self, mode: Stability) -> Self {
        Self { program: self.program.stabilize(mode), ..self.clone() }
    }

    fn grad(&self, names: &[&str]) -> Self {
        Self { program: self.program.value_and_grad(names).unwrap(), ..self.clone() }
    }

    fn run(&self, backend: &str) -> Result<Vec<Tensor>> {
        let options = Options::default().backend(backend).fallback(false);
        einjit::compile_with(&self.program, &self.inputs, &options)?.run(&self.inputs)
    }

    #[track_caller]
    fn gives(&self, expected: &[&[f64]]) {
        self.gives_within(1e-5, expected);
    }

    /// `tolerance` is relative, so a 0 must be exact.
    #[track_caller]
    fn gives_within(&self, tolerance: f64, expected: &[&[f64]]) {
        for backend in ["interpreter", "jit"] {
            let outputs = self.run(backend).unwrap();
            assert_eq!(outputs.len(), expected.len());
            for (position, (got, expected)) in outputs.iter().map(numbers).zip(expected).enumerate() {
                assert_eq!(got.len(), expected.len());
                for (at, (&got, &wanted)) in got.iter().zip(*expected).enumerate() {
                    let is_close = wanted.is_finite() && (got - wanted).abs() <= tolerance * wanted.abs();
                    assert!(
                        is_close || got == wanted || (got.is_nan() && wanted.is_nan()),
                        "the {backend} gives {got:e} at {at} of output {position}, expected {wanted:e}:\n{}",
                        self.program,
                    );
                }
            }
        }
    }
}
