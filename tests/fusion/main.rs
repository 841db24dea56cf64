//! Programs large enough to be fused, blocked and threaded: what they store, and that they are still right.

mod layers;
mod lengths;
mod pairs;
#[path = "../common/settings.rs"]
mod settings;
mod storage;

use einjit::internal::selftest::{Expectation, INTERPRETER, Tally};
use einjit::{
    BackendFunctions, BackendProgram, Compiled, DType, Isa, Options, ReferenceFunctions, Specialized, Tensor,
    compile_with,
};

/// Vectors, tiles and blocks all depend on the size of an element, so each program runs in both.
const FLOATS: [DType; 2] = [DType::F64, DType::F32];

/// Floats in `-1..1`, and indices below 2.
fn draw_inputs(program: &BackendProgram) -> Vec<Tensor> {
    let mut random = fastrand::Rng::with_seed(1);
    let draw = |&input| {
        let ty = &program.instruction(input).ty;
        let shape = ty.shape().unwrap();
        let count = shape.iter().product();
        let drawn = match ty.dtype.is_float() {
            true => Tensor::from_vec((0..count).map(|_| 2.0 * random.f64() - 1.0).collect(), &shape),
            false => Tensor::from_vec((0..count).map(|_| random.i64(-2..2)).collect(), &shape),
        };
        ReferenceFunctions.cast(&drawn?, ty.dtype)
    };
    program.inputs().iter().map(draw).collect::<Result<_, _>>().unwrap()
}

fn numbers(results: &[Tensor]) -> Vec<Vec<f64>> {
    results.iter().map(|result| ReferenceFunctions.cast(result, DType::F64).unwrap().to_vec().unwrap()).collect()
}

/// Checks `source`, with `float` for its `f64`, against the interpreter on each instruction set, and that threads change
/// no bit. Returns it compiled for one thread, and how many of its elements had a tight bound.
///
/// In `f64` rounding is far below any fault, so one tolerance serves. In `f32` a long sum that cancels can lose most of
/// its digits, so each element gets the error bound of the differential tests.
fn compared(source: &str, float: DType) -> (Compiled, Option<Tally>) {
    let source = source.replace("f64", &float.to_string());
    let program: BackendProgram = source.parse().unwrap_or_else(|error| panic!("{error}"));
    let inputs = draw_inputs(&program);
    let run = |options: Options| {
        let compiled = compile_with(&program, &inputs, &options.fallback(false)).unwrap();
        (compiled.run(&inputs).unwrap(), compiled)
    };
    let expected = (float == DType::F64).then(|| numbers(&run(Options::default().backend("interpreter")).0));
    let bounds = (float == DType::F32)
        .then(|| Expectation::of(Specialized::of(program.clone()).unwrap().program(), &inputs, INTERPRETER));
    let check = |isa: Isa| {
        let (tensors, compiled) = run(Options::default().isa(isa).threads(1));
        let results = numbers(&tensors);
        for (output, (got, wanted)) in results.iter().zip(expected.iter().flatten()).enumerate() {
            let scale = wanted.iter().fold(1.0, |scale: f64, value| scale.max(value.abs()));
            let wrong =
                got.iter().zip(wanted).position(|(got, wanted)| (got - wanted).abs() > 1e-9 * scale || got.is_nan());
            assert_eq!(wrong, None, "{isa}: output {output} of\n{source}");
        }
        let tally = bounds.as_ref().map(|bounds| bounds.check(&Ok(tensors))).transpose();
        let tally = tally.unwrap_or_else(|failure| panic!("{isa}: {failure} in\n{source}"));
        assert!(numbers(&run(Options::default().isa(isa).threads(3)).0) == results, "{isa}: threads change\n{source}");
        (compiled, tally)
    };
    Isa::available().into_iter().map(check).reduce(|_, widest| widest).unwrap()
}

/// Whether nine elements in ten had a bound that tells right from wrong.
fn is_decisive(tally: &Tally) -> bool {
    10 * tally.decisive >= 9 * tally.elements
}

/// `source`, compiled in each of the [`FLOATS`] and decisively [`compared`].
fn checked(source: &str) -> [Compiled; 2] {
    FLOATS.map(|float| {
        let (compiled, tally) = compared(source, float);
        assert!(tally.iter().all(is_decisive), "{tally:?} for\n{source}");
        compiled
    })
}
