//! Gradients and tangents against central finite differences, in `f64`.

use std::collections::BTreeSet;

use einjit::internal::selftest::rewrite::{copy, giving, pruned, real_inputs, rewritten, traced};
use einjit::internal::selftest::{Case, Random, Scope};
use einjit::{BackendProgram, Constant, DType, Op, Specialized, Stability, Tensor, TensorType, UnaryOp, Value};

use super::numbers::{BACKENDS, all_numbers, cotangent, interpret, map, numbers, run, seeded, unrolled};
use super::{MODES, holds, pullback};
use crate::search::with_operation;

const DTYPES: &[DType] = &[DType::F64, DType::C128, DType::F64, DType::F64, DType::C128, DType::I64];
const STEP: f64 = 1e-6;
/// Relative to the sum of the sizes of the terms of a slope.
const TOLERANCE: f64 = 1e-6;

const STOP: Op = Op::Unary(UnaryOp::StopGradient);

/// Which derivatives of a program are checked.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Backward,
    Forward,
    /// They must also agree with each other, even at a kink.
    Both,
}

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
        let stops = |program: &BackendProgram| -> Vec<Value> {
            program.instructions().filter(|(_, instruction)| instruction.op == STOP).map(|(value, _)| value).collect()
        };
        // One within a loop has a value for each step.
        let all = self.program.nested_instructions().filter(|instruction| instruction.op == STOP).count();
        let is_within_loop = all > stops(&self.program).len();
        let program = if is_within_loop { unrolled(&self.program, &self.inputs) } else { self.program.clone() };
        rewritten(&program, |builder, value, operands| {
            if program.instruction(value).op != STOP {
                return copy(builder, &program, value, operands);
            }
            let array = &interpret(&giving(&program, [value]), &self.inputs)[0];
            Ok(builder.constant(Constant::new(array.dtype(), array.shape(), array.to_bytes()?)?))
        })
    }

    /// Whether there is an input to vary, and no step has a pole here. `-inf` off a semiring's diagonal is none.
    fn is_regular(&self) -> bool {
        let program = unrolled(&self.program, &self.inputs);
        let values = interpret(&traced(&program), &self.inputs);
        let is_finite = |array: &Tensor| numbers(array).iter().all(|number| number.abs() < 1e8);
        let is_regular = |(value, instruction): (Value, &einjit::Instruction)| {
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
        values.iter().all(is_wide) && !real_inputs(&self.program).is_empty() && program.instructions().all(is_regular)
    }

    /// Compares the derivatives of `differentiated` with the slopes of this program, along a random direction for each
    /// input. Says whether any slope was smooth and not 0.
    fn check(&self, differentiated: &BackendProgram, way: Direction, random: &mut Random) -> Result<bool, String> {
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
        let (mut gradients, arguments) = (Vec::new(), [&self.inputs[..], &cotangents].concat());
        if way != Direction::Forward {
            let backward = pullback(differentiated);
            gradients = vec![run(BACKENDS[0], &backward, &arguments)?, run(BACKENDS[1], &backward, &arguments)?];
        }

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
            let mut slopes: Vec<(String, f64)> = Vec::new();
            for (backend, gradients) in BACKENDS.iter().zip(&gradients) {
                let got = numbers(&gradients[index]).iter().zip(&direction).map(|(g, along)| g * along).sum();
                slopes.push((format!("the {backend}'s gradient"), got));
            }
            // Each input takes another program, so only the first two have their turn.
            if way != Direction::Backward && index < 2 {
                let name = differentiated.input_names().nth(position).unwrap();
                let jvp = Specialized::of(differentiated.clone()).unwrap().jvp(&[name]).unwrap();
                let tangent = Tensor::from_vec(direction.clone(), self.inputs[position].shape()).unwrap();
                for backend in BACKENDS {
                    let results = run(backend, &jvp, &[&self.inputs[..], std::slice::from_ref(&tangent)].concat())?;
                    let got = weighted(&all_numbers(&results[outputs.len()..])).iter().sum();
                    slopes.push((format!("the {backend}'s tangent"), got));
                }
            }
            // Curvature grows with the step, but a kink or a jump does not.
            let (bend, drift) = ((up - down) - (far_up - far_down) / 8.0, slope - (far_up + far_down) / 2.0);
            if !(bend.abs() < allowed / 2.0 && drift.abs() < allowed / 2.0) {
                // Another backend may round a tie away, so only the interpreter's two must agree.
                if let (Direction::Both, [(_, gradient), _, (_, tangent), _]) = (way, &slopes[..])
                    && (gradient - tangent).abs() > TOLERANCE * (gradient.abs() + size + 1.0)
                {
                    return Err(format!("at a kink of input {position}, {slopes:?} disagree"));
                }
                continue;
            }
            if let Some((what, got)) = slopes.iter().find(|(_, got)| (got - slope).abs() > allowed || got.is_nan()) {
                return Err(format!("{what} gives input {position} the slope {got}, expected {slope}"));
            }
            is_decisive |= !slopes.is_empty() && slope.abs() > 1000.0 * allowed;
        }
        Ok(is_decisive)
    }
}

/// Differentiates the program of a case `order` times, in `mode`.
fn check(choices: &[u8], mode: Stability, order: usize, way: Direction) -> Result<Option<BackendProgram>, String> {
    let (positive, mut random) = (mode == Stability::LogspaceMax, seeded(choices));
    let case =
        Case::within(choices, Scope { positive, for_gradients: way != Direction::Forward, ..Scope::tiny(DTYPES) });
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
    let is_decisive = reference
        .check(&differentiated, way, &mut random)
        .map_err(|failure| format!("{failure}\nin {mode}:\n{case}"))?;
    Ok(is_decisive.then_some(sample.program))
}

const DIFFERENTIABLE: &str = "sum einsum,log einsum,max einsum,+,-,*,/,maximum,minimum,chain_multiply,chain_divide,exp,\
    log,sqrt,tanh,sin,cos,tan,abs,conj,stop_gradient,where,cast,sum,max,min,logsumexp,softmax,reshape,broadcast_to,\
    transpose,stack,concat,take,take_along_axis,scatter_add,select,slice,non_negative,scan";

fn assert_all_seen(seen: &BTreeSet<&str>) {
    let missed: Vec<&str> = DIFFERENTIABLE.split(',').filter(|op| !seen.contains(op)).collect();
    assert!(crate::settings::is_shortened(1200) || missed.is_empty(), "no decisive case had {missed:?}");
}

#[test]
fn gradients_and_tangents_match_finite_differences_and_each_other() {
    assert_all_seen(&holds(1200, 0.5, |choices| check(choices, Stability::Unstable, 1, Direction::Both)));
}

#[test]
fn tangents_pass_through_while_loops() {
    let seen = holds(60, 0.4, |choices| {
        let scope = Scope { for_gradients: false, ..Scope::tiny(DTYPES) };
        check(
            &with_operation("while_loop", choices, |choices| Case::within(choices, scope)),
            Stability::Unstable,
            1,
            Direction::Forward,
        )
    });
    assert!(seen.contains("while_loop"));
}

#[test]
fn gradients_of_gradients_match_finite_differences() {
    assert!(holds(400, 0.5, |choices| check(choices, Stability::Unstable, 2, Direction::Both)).contains("scan"));
}

#[test]
fn gradients_in_every_mode_match_finite_differences() {
    for mode in MODES {
        assert!(holds(200, 0.5, |choices| check(choices, mode, 1, Direction::Backward)).contains("scan"));
        holds(50, 0.4, |choices| check(choices, mode, 2, Direction::Backward));
    }
}
