//! Arrays as lists of numbers, and ways to run a program on them.

use einjit::internal::selftest::{INTERPRETER, Random, rewrite};
use einjit::{BackendFunctions, BackendProgram, DType, Options, ReferenceFunctions, Tensor};

pub const BACKENDS: [&str; 2] = ["interpreter", "jit"];

pub fn run(backend: &str, program: &BackendProgram, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let options = Options::default().backend(backend).fallback(false).threads(1);
    let outputs = einjit::compile_with(program, inputs, &options).and_then(|compiled| compiled.run(inputs));
    outputs.map_err(|error| format!("the {backend} fails with {error}"))
}

pub fn interpret(program: &BackendProgram, inputs: &[Tensor]) -> Vec<Tensor> {
    einjit::run_program(&ReferenceFunctions, program, inputs).unwrap()
}

/// `program` with the steps that its loops take on `inputs` written out.
pub fn unrolled(program: &BackendProgram, inputs: &[Tensor]) -> BackendProgram {
    rewrite::unrolled(program, inputs, INTERPRETER).unwrap()
}

pub fn cast(tensor: &Tensor, dtype: DType) -> Tensor {
    ReferenceFunctions.cast(tensor, dtype).unwrap()
}

fn wide(dtype: DType) -> DType {
    if dtype.is_complex() { DType::C128 } else { DType::F64 }
}

/// The elements in order. A complex one gives its real part, then its imaginary part.
pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    let bytes = cast(tensor, wide(tensor.dtype())).to_bytes().unwrap();
    bytes.chunks(8).map(|chunk| f64::from_ne_bytes(chunk.try_into().unwrap())).collect()
}

pub fn all_numbers(tensors: &[Tensor]) -> Vec<f64> {
    tensors.iter().flat_map(numbers).collect()
}

/// `tensor` with `change` applied to each of its [`numbers`].
pub fn map(tensor: &Tensor, change: impl FnMut(f64) -> f64) -> Tensor {
    let bytes: Vec<u8> = numbers(tensor).into_iter().map(change).flat_map(f64::to_ne_bytes).collect();
    cast(&Tensor::from_bytes(wide(tensor.dtype()), &bytes, tensor.shape()).unwrap(), tensor.dtype())
}

/// Weights of both signs for `output`, with some zeros, among them wherever it is not finite.
pub fn cotangent(output: &Tensor, random: &mut Random) -> Tensor {
    map(output, |number| if !number.is_finite() || random.below(8) == 0 { 0.0 } else { random.signed_unit() })
}

pub fn seeded(choices: &[u8]) -> Random {
    Random(choices.iter().take(8).fold(0, |seed, &byte| seed << 8 | u64::from(byte)))
}
