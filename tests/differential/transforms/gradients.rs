//! Gradients against central finite differences, in `f64`.

use einjit::internal::selftest::rewrite::{copy, pruned, real_inputs, rewritten, traced};
use einjit::internal::selftest::{Case, Random, Scope};
use einjit::{BackendProgram, Constant, DType, Op, Stability, Tensor, TensorType, UnaryOp};

use super::numbers::{BACKENDS, all_numbers, cotangent, interpret, map, numbers, run, seeded};
use super::{MODES, holds, pullback};

const DTYPES: &[DType] = &[DType::F64, DType::C128, DType::F64, DType::F64, DType::C128, DType::I64];
const STEP: f64 = 1e-6;
/// Relative to the sum of the sizes of the terms of a slope.
const TOLERANCE: f64 = 1e-6;

/// A program and a point.
struct Sample {
    program: BackendProgram,
    inputs: Vec<Tensor>,
}

impl Sample {
    /// The inputs are drawn again, since overlapping strides make ties. Each complex one gets a real factor to vary.
    fn of(case: &Case, positive: bool, random: &mut Random) -> Self {
        let (old, given, mut inputs) = (pruned(&case.program), case.inputs(), Vec::new());
        let program = rewritten(&old, |builder, value, operands| {
            let new = copy(builder, &old, value, operands)?;
            let Op::Input { position, .. } = old.instruction(value).op else { return Ok(new) };
            let input = &given[position];
            let mut draw = |_| if positive { 0.8 + 0.7 * random.signed_unit() } else { 1.5 * random.signed_unit() };
            inputs.push(if input.dtype().is_inexact() { map(input, &mut draw) } else { input.clone() });
            if !input.dtype().is_complex() {
                return Ok(new);
            }
            inputs.push(map(&super::numbers::cast(input, DType::F64), draw));
            let factor = builder.input(format!("factor{position}"), TensorType::new(DType::F64, input.shape()))?;
            builder.multiply(new, factor)
        });
        Self { program, inputs }
    }

    /// With a constant for each `stop_gradient`, which is what finite differences have to see.
    fn frozen(&self) -> BackendProgram {
        let values = interpret(&traced(&self.program), &self.inputs);
        rewritten(&self.program, |builder, value, operands| match self.program.instruction(value).op {
            Op::Unary(UnaryOp::StopGradient) => {
                let array = &values[value.index()];
                Ok(builder.constant(Constant::new(array.dtype(), array.shape(), array.to_bytes()?)?))
            }
            _ => copy(builder, &self.program, value, operands),
        })
    }

    /// Whether there is an input to vary, and no step has a pole here. `-inf` off a semiring's diagonal is none.
    fn is_regular(&self) -> bool {
        let values = interpret(&traced(&self.program), &self.inputs);
        let is_finite = |array: &Tensor| numbers(array).iter().all(|number| number.abs() < 1e8);
        let is_regular = |(value, instruction): (einjit::Value, &einjit::Instruction)| {
            let operand = |position: usize| &values[instruction.operands[position].index()];
            let has_zero = |array: &Tensor| numbers(array).contains(&0.0);
            match instruction.op {
                Op::Unary(UnaryOp::Sqrt) if has_zero(operand(0)) => false,
                Op::Binary(einjit::BinaryOp::ChainDivide) if has_zero(operand(1)) => false,
                Op::Einsum { semiring, .. } if semiring != einjit::Semiring::Sum => {
                    (0..instruction.operands.len()).all(|position| is_finite(operand(position)))
                }
                _ => {
                    is_finite(&values[value.index()])
                        && (0..instruction.operands.len()).all(|at| is_finite(operand(at)))
                }
            }
        };
        // Promotion can leave `f64`: `tanh` of a `bool` is `f16`.
        let is_wide = |array: &Tensor| !array.dtype().is_inexact() || array.dtype().real() == DType::F64;
        values.iter().all(is_wide)
            && !real_inputs(&self.program).is_empty()
            && self.program.instructions().all(is_regular)
    }

    /// Compares the gradients of `differentiated` with the slopes of this program, along a random direction for each
    /// input. Says whether any slope was smooth and not 0.
    fn check(&self, differentiated: &BackendProgram, random: &mut Random) -> Result<bool, String> {
        let outputs = interpret(&self.program, &self.inputs);
        let cotangents: Vec<Tensor> = outputs.iter().map(|output| cotangent(output, random)).collect();
        // The real part of a product with a complex cotangent.
        let mut weights = Vec::new();
        for cotangent in &cotangents {
            let sign = |at: usize| if cotangent.dtype().is_complex() && at % 2 == 1 { -1.0 } else { 1.0 };
            weights.extend(numbers(cotangent).iter().enumerate().map(|(at, weight)| sign(at) * weight));
        }
        let center = all_numbers(&outputs);
        let weighted = |numbers: &[f64]| -> Vec<f64> {
            numbers.iter().zip(&weights).map(|(x, &weight)| if weight == 0.0 { 0.0 } else { x * weight }).collect()
        };
        let size = weighted(&center).iter().map(|term| term.abs()).sum::<f64>();
        let (backward, arguments) = (pullback(differentiated), [&self.inputs[..], &cotangents].concat());
        let gradients = [run(BACKENDS[0], &backward, &arguments)?, run(BACKENDS[1], &backward, &arguments)?];

        let mut is_decisive = false;
        let varied = (0..self.inputs.len()).filter(|&position| self.inputs[position].dtype().is_float());
        for (index, position) in varied.enumerate() {
            let direction: Vec<f64> = (0..self.inputs[position].len()).map(|_| random.signed_unit()).collect();
            let one_sided = |step: f64| {
                let (mut inputs, mut along) = (self.inputs.clone(), direction.iter());
                inputs[position] = map(&inputs[position], |x| x + step * along.next().unwrap());
                let moved = all_numbers(&interpret(&self.program, &inputs));
                weighted(&moved.iter().zip(&center).map(|(x, center)| (x - center) / step).collect::<Vec<_>>())
            };
            let sides = [STEP, -STEP, 8.0 * STEP, -8.0 * STEP].map(one_sided);
            let [up, down, far_up, far_down] = sides.each_ref().map(|terms| terms.iter().sum::<f64>());
            let slope = (up + down) / 2.0;
            let allowed = TOLERANCE * (sides[0].iter().map(|term| term.abs()).sum::<f64>() + 0.01 * size + 0.01);
            // Curvature grows with the step, but a kink or a jump does not.
            let (bend, drift) = ((up - down) - (far_up - far_down) / 8.0, slope - (far_up + far_down) / 2.0);
            if !(bend.abs() < allowed / 2.0 && drift.abs() < allowed / 2.0) {
                continue;
            }
            for (backend, gradients) in BACKENDS.iter().zip(&gradients) {
                let got: f64 = numbers(&gradients[index]).iter().zip(&direction).map(|(g, along)| g * along).sum();
                if (got - slope).abs() > allowed || got.is_nan() {
                    return Err(format!("the {backend} gives input {position} the slope {got}, expected {slope}"));
                }
            }
            is_decisive |= slope.abs() > 1000.0 * allowed;
        }
        Ok(is_decisive)
    }
}

/// Differentiates the program of a case `order` times, in `mode`.
fn check(choices: &[u8], mode: Stability, order: usize) -> Result<Option<BackendProgram>, String> {
    let (positive, mut random) = (mode == Stability::LogspaceMax, seeded(choices));
    let case = Case::within(choices, Scope { dtypes: DTYPES, tiny: true, positive });
    let sample = Sample::of(&case, positive, &mut random);
    if !sample.is_regular() {
        return Ok(None);
    }
    let (mut reference, mut differentiated) =
        (Sample { program: sample.frozen(), ..sample }, sample.program.stabilize(mode));
    if order == 2 {
        let outputs = interpret(&reference.program, &reference.inputs);
        reference.inputs.extend(outputs.iter().map(|output| cotangent(output, &mut random)));
        differentiated = pullback(&reference.program.stabilize(mode));
        reference.program = pullback(&reference.program);
    }
    let is_decisive =
        reference.check(&differentiated, &mut random).map_err(|failure| format!("{failure}\nin {mode}:\n{case}"))?;
    Ok(is_decisive.then_some(sample.program))
}

const DIFFERENTIABLE: &str = "sum einsum,log einsum,max einsum,+,-,*,/,maximum,minimum,chain_multiply,chain_divide,exp,\
    log,sqrt,tanh,sin,cos,tan,abs,conj,stop_gradient,where,cast,sum,max,min,logsumexp,softmax,reshape,broadcast_to,\
    transpose,stack,concat,take,take_along_axis,scatter_add,select,slice,non_negative";

#[test]
fn gradients_match_finite_differences() {
    let seen = holds(1200, 0.5, |choices| check(choices, Stability::Unstable, 1));
    let missed: Vec<&str> = DIFFERENTIABLE.split(',').filter(|op| !seen.contains(op)).collect();
    assert!(missed.is_empty(), "no decisive case had {missed:?}");
}

#[test]
fn gradients_of_gradients_match_finite_differences() {
    holds(400, 0.5, |choices| check(choices, Stability::Unstable, 2));
}

#[test]
fn gradients_in_every_mode_match_finite_differences() {
    for mode in MODES {
        holds(200, 0.5, |choices| check(choices, mode, 1));
        holds(50, 0.4, |choices| check(choices, mode, 2));
    }
}
