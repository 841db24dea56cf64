//! A kernel's body as the plain operations that every emitter has.

use einjit_ir::{CompareOp, DType};

use super::code::{Arithmetic, Op, Reg};
use crate::cpu::target::Registers;
use crate::kernel::{Binary, Body, Combine, Node, Unary, float_bits};

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The element of this operand.
    Read(usize),
    /// Its arguments are the positions of earlier steps.
    Compute(Op),
}

pub(super) struct Recipe {
    pub steps: Vec<(Step, DType)>,
    pub value: Reg,
    registers: Registers,
}

/// The unsigned integer type of this size.
pub(super) fn bits_type(size: usize) -> DType {
    match size {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    }
}

/// Somewhere to put operations.
pub(super) trait Emit {
    fn op(&mut self, dtype: DType, op: Op) -> Reg;
    fn registers(&self) -> Registers;

    fn number(&mut self, dtype: DType, value: f64) -> Reg {
        self.op(dtype, Op::Constant(float_bits(value, dtype)))
    }

    fn apply(&mut self, dtype: DType, op: Arithmetic, x: Reg, y: Reg) -> Reg {
        self.op(dtype, Op::Arithmetic(op, x, y))
    }

    /// The last operation of `x` combined with `y`. Any that it needs before have been emitted.
    fn combining(&mut self, combine: Combine, dtype: DType, x: Reg, y: Reg) -> Op {
        let op = match (combine, dtype) {
            (Combine::Min, DType::Bool) => Arithmetic::And,
            (_, DType::Bool) => Arithmetic::Or,
            (Combine::Sum, _) => Arithmetic::Add,
            (Combine::Min, _) => Arithmetic::Min,
            (Combine::Max | Combine::Shift, _) => Arithmetic::Max,
        };
        if !dtype.is_float() || matches!(combine, Combine::Sum | Combine::Shift) {
            return Op::Arithmetic(op, x, y);
        }
        // The plain operation keeps a NaN in `y`. A full mask is itself a NaN.
        let plain = self.apply(dtype, op, x, y);
        if self.registers().has_masks() {
            return Op::KeepNan(plain, x);
        }
        let is_nan = self.op(dtype, Op::Compare(CompareOp::NotEqual, x, x));
        if self.registers().lanes > 1 {
            Op::Arithmetic(Arithmetic::Or, plain, is_nan)
        } else {
            Op::Select(is_nan, x, plain)
        }
    }

    fn combine(&mut self, combine: Combine, dtype: DType, x: Reg, y: Reg) -> Reg {
        let op = self.combining(combine, dtype, x, y);
        self.op(dtype, op)
    }
}

impl Emit for Recipe {
    fn op(&mut self, dtype: DType, op: Op) -> Reg {
        self.steps.push((Step::Compute(op), dtype));
        self.steps.len() as Reg - 1
    }

    fn registers(&self) -> Registers {
        self.registers
    }
}

impl Recipe {
    pub fn new(body: &Body, registers: Registers) -> Self {
        let mut recipe = Self { steps: Vec::new(), value: 0, registers };
        let mut values: Vec<Reg> = Vec::new();
        for &(node, dtype) in body.nodes() {
            let type_of = |id: usize| body.nodes()[id].1;
            recipe.value = match node {
                Node::Read(operand) => {
                    recipe.steps.push((Step::Read(operand), dtype));
                    recipe.steps.len() as Reg - 1
                }
                Node::Constant(1) if dtype == DType::Bool && registers.lanes > 1 => {
                    recipe.op(recipe.holder(dtype), Op::Constant(u64::MAX >> (64 - 8 * registers.size)))
                }
                Node::Constant(bits) => recipe.op(recipe.holder(dtype), Op::Constant(bits)),
                Node::Unary(op, x) => recipe.unary(op, dtype, values[x]),
                Node::Binary(op, x, y) => recipe.binary(op, dtype, values[x], values[y]),
                Node::Compare(op, x, y) => recipe.op(type_of(x), Op::Compare(op, values[x], values[y])),
                Node::Select(mask, x, y) => recipe.select(recipe.holder(dtype), values[mask], values[x], values[y]),
                Node::Cast(x) => recipe.cast(values[x], type_of(x), dtype),
            };
            values.push(recipe.value);
        }
        recipe.drop_unused_steps();
        recipe
    }

    fn drop_unused_steps(&mut self) {
        let mut is_used: Vec<bool> = (0..self.steps.len()).map(|step| step == self.value as usize).collect();
        for (position, &(step, _)) in self.steps.iter().enumerate().rev() {
            if let (Step::Compute(op), true) = (step, is_used[position]) {
                op.map_arguments(|argument| {
                    is_used[argument as usize] = true;
                    argument
                });
            }
        }
        let mut positions = Vec::with_capacity(is_used.len());
        for ((step, dtype), is_used) in std::mem::take(&mut self.steps).into_iter().zip(is_used) {
            positions.push(self.steps.len() as Reg);
            let step = if let Step::Compute(op) = step {
                Step::Compute(op.map_arguments(|old| positions[old as usize]))
            } else {
                step
            };
            self.steps.extend(is_used.then_some((step, dtype)));
        }
        self.value = positions[self.value as usize];
    }

    /// The factors of the value, if it is a product of floats that a sum can take in one instruction.
    pub fn factors(&self) -> Option<(Reg, Reg)> {
        match self.steps[self.value as usize] {
            (Step::Compute(Op::Arithmetic(Arithmetic::Multiply, x, y)), dtype) if dtype.is_float() => Some((x, y)),
            _ => None,
        }
    }

    /// The type of the register that holds a `dtype`: in vectors, truth values are masks as wide as the lanes.
    fn holder(&self, dtype: DType) -> DType {
        if dtype == DType::Bool && self.registers.lanes > 1 { bits_type(self.registers.size) } else { dtype }
    }

    pub fn select(&mut self, dtype: DType, mask: Reg, x: Reg, y: Reg) -> Reg {
        let is_comparison = |step: Reg| matches!(self.steps[step as usize].0, Step::Compute(Op::Compare(..)));
        match self.steps[mask as usize] {
            _ if !self.registers.has_masks() => {}
            (Step::Compute(Op::Compare(op, a, b)), compared) => return self.op(compared, Op::Choose(op, [a, b, x, y])),
            (Step::Compute(Op::Arithmetic(Arithmetic::Or, a, b)), _) if is_comparison(a) && is_comparison(b) => {
                let otherwise = self.select(dtype, b, x, y);
                return self.select(dtype, a, x, otherwise);
            }
            _ => {}
        }
        let is_zero = matches!(self.steps[y as usize].0, Step::Compute(Op::Constant(0)));
        self.op(
            dtype,
            if is_zero && self.registers.lanes > 1 {
                Op::Arithmetic(Arithmetic::And, mask, x)
            } else {
                Op::Select(mask, x, y)
            },
        )
    }

    fn unary(&mut self, op: Unary, dtype: DType, x: Reg) -> Reg {
        let sign = 1 << (8 * dtype.size() - 1);
        match op {
            Unary::Negate if dtype.is_float() => self.bitwise(dtype, Arithmetic::Xor, x, sign),
            Unary::Abs if dtype.is_float() => self.bitwise(dtype, Arithmetic::And, x, sign - 1),
            Unary::Negate | Unary::Abs => {
                let zero = self.number(dtype, 0.0);
                let negated = self.apply(dtype, Arithmetic::Subtract, zero, x);
                if op == Unary::Negate { negated } else { self.apply(dtype, Arithmetic::Max, x, negated) }
            }
            Unary::Bits => x,
            Unary::Sqrt => self.op(dtype, Op::Sqrt(x)),
            Unary::Exp => self.exp(dtype, x),
            Unary::Log => self.log(dtype, x),
            Unary::Tanh => self.tanh(dtype, x),
            Unary::Sin | Unary::Cos | Unary::Tan => self.circular(op, dtype, x),
        }
    }

    fn binary(&mut self, op: Binary, dtype: DType, x: Reg, y: Reg) -> Reg {
        match op {
            Binary::Add | Binary::Max if dtype == DType::Bool => self.apply(self.holder(dtype), Arithmetic::Or, x, y),
            _ if dtype == DType::Bool => self.apply(self.holder(dtype), Arithmetic::And, x, y),
            Binary::Add => self.apply(dtype, Arithmetic::Add, x, y),
            Binary::Subtract => self.apply(dtype, Arithmetic::Subtract, x, y),
            Binary::Multiply => self.apply(dtype, Arithmetic::Multiply, x, y),
            Binary::Divide => self.apply(dtype, Arithmetic::Divide, x, y),
            Binary::Max => self.combine(Combine::Max, dtype, x, y),
            Binary::Min => self.combine(Combine::Min, dtype, x, y),
            Binary::And => self.apply(dtype, Arithmetic::And, x, y),
            Binary::Or => self.apply(dtype, Arithmetic::Or, x, y),
            Binary::Xor => self.apply(dtype, Arithmetic::Xor, x, y),
            Binary::ShiftLeft => self.shift(Arithmetic::ShiftLeft, dtype, x, y),
            Binary::ShiftRight if dtype.is_signed() => {
                // With its sign bit flipped, a number keeps its order as an unsigned one.
                let (last, unsigned) = (8 * dtype.size() as u64 - 1, bits_type(dtype.size()));
                let count = match self.steps[y as usize].0 {
                    Step::Compute(Op::Constant(count)) => self.op(unsigned, Op::Constant(count.min(last))),
                    _ => self.bitwise(dtype, Arithmetic::Min, y, last),
                };
                let (raised, sign) =
                    (self.bitwise(dtype, Arithmetic::Xor, x, 1 << last), self.op(unsigned, Op::Constant(1 << last)));
                let [raised, excess] =
                    [raised, sign].map(|bits| self.shift(Arithmetic::ShiftRight, dtype, bits, count));
                self.apply(dtype, Arithmetic::Subtract, raised, excess)
            }
            Binary::ShiftRight => self.shift(Arithmetic::ShiftRight, dtype, x, y),
            Binary::Fmod => {
                let [x, y] = [x, y].map(|number| self.cast(number, dtype, DType::F64));
                let rest = self.apply(DType::F64, Arithmetic::Fmod, x, y);
                self.cast(rest, DType::F64, dtype)
            }
        }
    }

    /// Zeros come in.
    fn shift(&mut self, op: Arithmetic, dtype: DType, x: Reg, count: Reg) -> Reg {
        let (bits, dtype) = (8 * dtype.size() as u64, bits_type(dtype.size()));
        let [zero, limit] = [0, bits].map(|number| self.op(dtype, Op::Constant(number)));
        match self.steps[count as usize].0 {
            Step::Compute(Op::Constant(count)) if count >= bits => zero,
            Step::Compute(Op::Constant(count)) if op == Arithmetic::ShiftLeft => {
                self.op(dtype, Op::ShiftLeft(x, count as u32))
            }
            Step::Compute(Op::Constant(count)) => self.op(dtype, Op::ShiftRight(x, count as u32)),
            _ => {
                let (fits, shifted) =
                    (self.op(dtype, Op::Compare(CompareOp::Less, count, limit)), self.apply(dtype, op, x, count));
                self.select(dtype, fits, shifted, zero)
            }
        }
    }

    /// An integer operation on the bits of `x`, whose type is `dtype`, and a constant.
    pub fn bitwise(&mut self, dtype: DType, op: Arithmetic, x: Reg, bits: u64) -> Reg {
        let integer = bits_type(dtype.size());
        let constant = self.op(integer, Op::Constant(bits));
        self.apply(integer, op, x, constant)
    }

    pub fn cast(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        match (from, to) {
            _ if from == to => x,
            (DType::F16 | DType::BF16, _) => self.widen_half(x, from),
            (_, DType::F16 | DType::BF16) => self.round_to_half(x, from, to),
            _ => self.op(to, Op::Convert(x, from)),
        }
    }
}
