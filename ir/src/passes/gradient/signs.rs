//! What is known of a value's sign before the program runs.

use crate::{BackendProgram, BinaryOp, Instruction, Op, ReduceOp, Semiring, UnaryOp, Value};

/// Which signs a value's entries might have.
#[derive(Clone, Copy)]
pub(super) struct Sign {
    pub positive: bool,
    pub negative: bool,
}

const ANY: Sign = Sign { positive: true, negative: true };
const POSITIVE: Sign = Sign { positive: true, negative: false };

impl Sign {
    fn or(self, other: Self) -> Self {
        Self { positive: self.positive || other.positive, negative: self.negative || other.negative }
    }

    fn times(self, other: Self) -> Self {
        Self {
            positive: (self.positive && other.positive) || (self.negative && other.negative),
            negative: (self.positive && other.negative) || (self.negative && other.positive),
        }
    }

    fn negated(self) -> Self {
        Self { positive: self.negative, negative: self.positive }
    }
}

/// The signs of a growing program's values, worked out as far as they have been asked for.
#[derive(Default)]
pub(super) struct Signs(Vec<Sign>);

impl Signs {
    pub fn of(&mut self, program: &BackendProgram, value: Value) -> Sign {
        while self.0.len() <= value.index() {
            self.0.push(self.infer(&program.instructions[self.0.len()]));
        }
        self.0[value.index()]
    }

    fn infer(&self, instruction: &Instruction) -> Sign {
        let x = |position: usize| self.0[instruction.operands[position].index()];
        let all = || (0..instruction.operands.len()).map(x);
        match &instruction.op {
            _ if !instruction.ty.dtype.is_float() => ANY,
            Op::Constant(constant) => {
                let values = constant.to_f64s();
                Sign {
                    positive: values.iter().any(|value| *value > 0.0 || value.is_nan()),
                    negative: values.iter().any(|value| *value < 0.0),
                }
            }
            Op::Unary(UnaryOp::Exp | UnaryOp::Sqrt | UnaryOp::Abs) | Op::Softmax { .. } | Op::NonNegative { .. } => {
                POSITIVE
            }
            Op::Unary(UnaryOp::Negate) => x(0).negated(),
            Op::Binary(BinaryOp::Subtract) => x(0).or(x(1).negated()),
            Op::Binary(BinaryOp::Add | BinaryOp::Maximum | BinaryOp::Minimum)
            | Op::Stack { .. }
            | Op::Concat { .. } => all().fold(x(0), Sign::or),
            Op::Binary(_) | Op::Einsum { semiring: Semiring::Sum, .. } => all().fold(POSITIVE, Sign::times),
            Op::Where => x(1).or(x(2)),
            Op::ScatterAdd { .. } => x(0).or(x(2)),
            Op::Input { .. } | Op::Einsum { .. } | Op::Reduce { op: ReduceOp::LogSumExp, .. } => ANY,
            Op::Unary(op) if *op != UnaryOp::StopGradient => ANY,
            _ => x(0),
        }
    }
}
