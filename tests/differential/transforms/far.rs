//! Each mode in `f32`, on values far outside its range, against the program as written in `f64`.

use einjit::internal::selftest::rewrite::{pruned, real_inputs, replay_within, traced};
use einjit::internal::selftest::{Case, Random, Scope};
use einjit::{
    BackendProgram, BinaryOp, Builder, DType, Op, ReduceOp, Semiring, Stability, Tensor, TensorType, UnaryOp,
};

use super::modes::{compare, sensitivity};
use super::numbers::{BACKENDS, all_numbers, cast, cotangent, interpret, map, numbers, run, seeded, unrolled};
use super::{MODES, holds, pullback};

/// The rounding of an `f32` logarithm of a few hundred.
const NOISE: f64 = 3e-5;

/// A circuit of the same structure as `program`: it takes logarithms, works on their exponentials with the operations
/// that modes carry, and gives logarithms of magnitudes.
fn circuit(program: &BackendProgram, dtype: DType, has_signs: bool, has_zeros: bool) -> BackendProgram {
    let mut builder = Builder::new();
    let declare = |(name, &input): (&str, _)| {
        let ty = &program.instruction(input).ty;
        let own = TensorType::new(if ty.dtype.is_float() { dtype } else { ty.dtype }, ty.extents.clone());
        let input = builder.input(name, own).unwrap();
        if ty.dtype.is_float() { builder.exp(input).unwrap() } else { input }
    };
    let inputs: Vec<_> = program.input_names().zip(program.inputs()).map(declare).collect();
    let outputs = replay_within(&mut builder, program, &inputs, &mut |builder, instruction, x| {
        let is_real = instruction.ty.dtype.is_float();
        let op = match instruction.op.clone() {
            Op::Constant(constant) if is_real => {
                let constant = builder.constant(constant);
                let constant = builder.cast(constant, dtype)?;
                return if has_signs { Ok(constant) } else { builder.abs(constant) };
            }
            Op::Cast(_) if is_real => Op::Cast(dtype),
            op if !is_real => op,
            Op::Einsum { subscripts, path, .. } => Op::Einsum { subscripts, path, semiring: Semiring::Sum },
            Op::Reduce { op: ReduceOp::LogSumExp, axes, keepdims } => Op::Reduce { op: ReduceOp::Sum, axes, keepdims },
            Op::Unary(UnaryOp::Negate | UnaryOp::Sin | UnaryOp::Cos) if has_signs => Op::Unary(UnaryOp::Negate),
            op @ Op::Unary(UnaryOp::Abs | UnaryOp::Conj | UnaryOp::StopGradient) => op,
            Op::Unary(UnaryOp::Sqrt) if !has_zeros => {
                let size = builder.abs(x[0])?;
                return builder.sqrt(size);
            }
            Op::Softmax { axes } if !has_zeros => {
                let size = builder.abs(x[0])?;
                let log = builder.log(size)?;
                return builder.push(Op::Softmax { axes }, &[log]);
            }
            // An exponent is a plain number.
            Op::Binary(BinaryOp::Power) => {
                let larger = builder.maximum(x[0], x[1])?;
                let size = builder.abs(larger)?;
                return builder.pow(size, 1.5);
            }
            Op::Unary(_) | Op::Composite(_) | Op::Softmax { .. } => return builder.multiply(x[0], x[0]),
            Op::Binary(BinaryOp::Subtract) if !has_signs => Op::Binary(BinaryOp::Add),
            Op::Binary(BinaryOp::Divide | BinaryOp::ChainDivide) if !has_zeros => Op::Binary(BinaryOp::Divide),
            Op::Binary(
                BinaryOp::Divide
                | BinaryOp::ChainDivide
                | BinaryOp::ChainMultiply
                | BinaryOp::FloorDivide
                | BinaryOp::Remainder
                | BinaryOp::Fmod,
            ) => Op::Binary(BinaryOp::Multiply),
            op => op,
        };
        builder.push(op, x)
    });
    let log_of_size = |y| {
        let y = builder.cast(y, dtype).unwrap();
        let size = builder.abs(y).unwrap();
        builder.log(size).unwrap()
    };
    let logs: Vec<_> = outputs.unwrap().into_iter().map(log_of_size).collect();
    builder.finish(&logs).unwrap()
}

/// Logarithms that are exact in `f32`: the array, its fibres and their entries lie apart by up to these `distances`.
fn logarithms(like: &Tensor, distances: [f64; 3], has_zeros: bool, random: &mut Random) -> Tensor {
    let (fibre, base) = (like.shape().last().map_or(1, |&extent| extent), distances[0] * (random.signed_unit() - 0.5));
    let (mut count, mut offset) = (0, 0.0);
    let logs = map(like, |_| {
        if count % fibre == 0 {
            let is_impossible = has_zeros && random.below(5) == 0;
            offset = if is_impossible { f64::NEG_INFINITY } else { base + distances[1] * random.signed_unit() };
        }
        count += 1;
        if has_zeros && random.below(5) == 0 { f64::NEG_INFINITY } else { offset + distances[2] * random.signed_unit() }
    });
    cast(&cast(&logs, DType::F32), DType::F64)
}

/// The ratio of the largest magnitude to the smallest that is not 0, in the fibre where that is greatest.
fn widest_fibre(array: &Tensor) -> f64 {
    let width = |fibre: &[f64]| {
        let sizes = || fibre.iter().map(|x| x.abs()).filter(|&size| size > 0.0);
        sizes().fold(0.0, f64::max) / sizes().fold(f64::INFINITY, f64::min)
    };
    numbers(array).chunks(array.shape().last().map_or(1, |&extent| extent.max(1))).map(width).fold(0.0, f64::max)
}

fn check(choices: &[u8], mode: Stability) -> Result<Option<BackendProgram>, String> {
    let case = Case::within(choices, Scope::tiny(&[DType::F64]));
    let (structure, mut random, is_scaled) = (pruned(&case.program), seeded(choices), mode != Stability::LogspaceMax);
    // No mode carries these.
    let is_foreign = |x: &einjit::Instruction| x.ty.dtype == DType::F16 || matches!(x.op, Op::Bitcast(_));
    if structure.nested_instructions().any(is_foreign) || real_inputs(&structure).is_empty() {
        return Ok(None);
    }
    let (has_signs, has_zeros) = (random.below(2) == 0, random.below(2) == 0);
    let [wide, narrow] = [DType::F64, DType::F32].map(|dtype| circuit(&structure, dtype, has_signs, has_zeros));
    let distances = [[150.0, 0.0, 2.0], [60.0, 100.0, 2.0], [100.0, 3.0, 3.0], [60.0, 50.0, 100.0]];
    let distances = distances[random.below(if is_scaled { 3 } else { 4 })];
    let draw = |x: Tensor| if x.dtype().is_float() { logarithms(&x, distances, has_zeros, &mut random) } else { x };
    let mut inputs: Vec<Tensor> = case.inputs().into_iter().map(draw).collect();

    let straight = unrolled(&wide, &inputs);
    let steps = interpret(&traced(&straight), &inputs);
    let is_in_range = straight.instructions().zip(&steps).all(|((_, instruction), array)| {
        let fits = |x: &f64| *x == 0.0 || (1e-150..1e150).contains(&x.abs());
        matches!(instruction.op, Op::Input { .. } | Op::Unary(UnaryOp::Log))
            || (numbers(array).iter().all(fits) && (!is_scaled || widest_fibre(array) < 1e15))
    });
    // Logarithms of a tenth of the size keep every zero, unless it came from an underflow in `f64`.
    let tamed: Vec<Tensor> =
        inputs.iter().map(|x| if x.dtype().is_float() { map(x, |x| x / 10.0) } else { x.clone() }).collect();
    let zeros = |steps: &[Tensor]| all_numbers(steps).iter().filter(|&&x| x == 0.0).count();
    if !is_in_range || zeros(&steps) != zeros(&interpret(&traced(&straight), &tamed)) {
        return Ok(None);
    }

    let (results, spread) = (interpret(&wide, &inputs), sensitivity(&wide, &inputs, NOISE / 100.0));
    // Cancellation and near ties multiply the noise.
    if spread.iter().any(|&spread| spread > 100.0 * NOISE) {
        return Ok(None);
    }
    let count = inputs.len();
    inputs.extend(results.iter().map(|result| cast(&cast(&cotangent(result, &mut random), DType::F32), DType::F64)));
    let backward = pullback(&wide);
    let gradients = all_numbers(&interpret(&backward, &inputs));
    let mut slack = vec![1e-3 * gradients.iter().fold(1.0, |top: f64, g| top.max(g.abs())); gradients.len()];
    for nudge in [30.0 * NOISE, -30.0 * NOISE] {
        let (mut nudged, mut random) = (inputs.clone(), Random(0));
        for input in nudged[..count].iter_mut().filter(|input| input.dtype().is_float()) {
            *input = map(input, |x| x + nudge * random.signed_unit());
        }
        let moved = all_numbers(&interpret(&backward, &nudged));
        for ((slack, moved), gradient) in slack.iter_mut().zip(moved).zip(&gradients) {
            *slack = if gradient.is_finite() { *slack + (moved - gradient).abs() } else { f64::INFINITY };
        }
    }

    let to_narrow = |x: &Tensor| if x.dtype().is_float() { cast(x, DType::F32) } else { x.clone() };
    let (arguments, stable): (Vec<Tensor>, _) = (inputs.iter().map(to_narrow).collect(), narrow.stabilize(mode));
    let allowed: Vec<f64> = spread.iter().map(|spread| 10.0 * (NOISE + spread)).collect();
    for backend in BACKENDS {
        let context =
            |what: &str, failure| format!("{what}: {failure}\nin {mode}, by the {backend}:\n{narrow}\nfrom\n{case}");
        let got = run(backend, &stable, &arguments[..count]);
        got.and_then(|got| compare(&all_numbers(&got), &all_numbers(&results), &allowed))
            .map_err(|why| context("values", why))?;
        let got = run(backend, &pullback(&stable), &arguments);
        got.and_then(|got| compare(&all_numbers(&got), &gradients, &slack)).map_err(|why| context("gradients", why))?;
    }
    let is_far = |x: &f64| x.is_finite() && x.abs() > 104.0;
    Ok(all_numbers(&results).iter().any(is_far).then_some(narrow))
}

#[test]
fn modes_reach_far_outside_the_range_of_their_type() {
    for mode in MODES {
        holds(400, 0.2, |choices| check(choices, mode));
    }
}
