//! A kernel's body as the plain operations that every emitter has.

use einjit_ir::{CompareOp, DType};

use super::code::{Arithmetic, Op, Reg};
use super::emit::{Emit, bits_type};
use crate::cpu::target::Registers;
use crate::kernel::{Binary, Body, Combine, Node, Unary, exact_reciprocal};

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The element of this operand, which has this type in memory.
    Read(usize, DType),
    /// Its arguments are the positions of earlier steps.
    Compute(Op),
}

pub(super) struct Recipe {
    pub steps: Vec<(Step, DType)>,
    pub value: Reg,
    /// The type of the value's register. Storing it gives the body's type.
    pub dtype: DType,
    /// How such registers are combined.
    pub combine: Combine,
    registers: Registers,
}

/// A node's value, in each form that its users may want. What none of them takes is dropped.
#[derive(Clone, Copy)]
struct Forms {
    exact: Reg,
    /// A narrow integer whose higher bits may be anything, or a half type as an `f32`.
    loose: Reg,
}

impl Emit for Recipe {
    fn op(&mut self, dtype: DType, op: Op) -> Reg {
        self.push(Step::Compute(op), dtype)
    }

    fn registers(&self) -> Registers {
        self.registers
    }
}

impl Recipe {
    /// Without a way to `combine` its values, they are only stored.
    pub fn new(body: &Body, combine: Option<Combine>, registers: Registers) -> Self {
        let (dtype, nodes) = (body.dtype(), body.nodes());
        let own = combine.map(|own| if dtype == DType::Bool && own == Combine::Sum { Combine::Max } else { own });
        let mut recipe = Self {
            steps: Vec::new(),
            value: 0,
            dtype: registers.holder(dtype),
            combine: own.unwrap_or(Combine::Sum),
            registers,
        };
        let mut values: Vec<Forms> = Vec::with_capacity(nodes.len());
        for &(node, dtype) in nodes {
            values.push(recipe.node(node, dtype, |id| (values[id], nodes[id].1)));
        }
        let last = values[nodes.len() - 1];
        recipe.value = match nodes[nodes.len() - 1].0 {
            _ if dtype == DType::Bool => {
                let [one, zero] = [1.0, 0.0].map(|number| recipe.number(recipe.dtype, number));
                recipe.select(recipe.dtype, last.exact, one, zero)
            }
            Node::Cast(x) if combine.is_none() && recipe.has_instructions_for(dtype) => {
                recipe.dtype = DType::F32;
                recipe.stand_in(values[x].exact, nodes[x].1, dtype)
            }
            // A store converts too, and packs the results as it does.
            _ if let (Step::Compute(Op::Convert(x, DType::F64)), to) = recipe.steps[last.exact as usize]
                && combine.is_none()
                && (to == dtype && to.size() == 4) =>
            {
                recipe.dtype = DType::F64;
                x
            }
            _ if recipe.combine == Combine::Sum && !dtype.is_float() => last.loose,
            _ => last.exact,
        };
        recipe.drop_unused_steps();
        recipe
    }

    fn push(&mut self, step: Step, dtype: DType) -> Reg {
        self.steps.push((step, dtype));
        self.steps.len() as Reg - 1
    }

    /// If `x` is read from memory as a `from`, a read that converts it.
    pub(super) fn read_again(&mut self, x: Reg, from: DType, to: DType) -> Option<Reg> {
        let (step, _) = self.steps[x as usize];
        matches!(step, Step::Read(_, stored) if stored == from).then(|| self.push(step, to))
    }

    fn node(&mut self, node: Node, dtype: DType, argument: impl Fn(usize) -> (Forms, DType)) -> Forms {
        let (is_half, is_vector) = (dtype.working() != dtype, self.registers.lanes > 1);
        // In vectors, truth values are masks as wide as the lanes.
        let held = if dtype == DType::Bool && !is_vector { dtype } else { self.holder(dtype) };
        let wraps = matches!(
            node,
            Node::Unary(Unary::Negate, _)
                | Node::Binary(Binary::Add | Binary::Subtract | Binary::Multiply | Binary::And | Binary::Xor, ..)
        );
        let of = |id: usize| if wraps { argument(id).0.loose } else { argument(id).0.exact };
        let value = match node {
            Node::Read(operand) if dtype == DType::Bool => {
                // A widened byte is never negative, and AVX2 has that comparison.
                let number = self.holder(DType::I8);
                let byte = self.push(Step::Read(operand, dtype), number);
                self.is(number, byte, if number.size() > 1 { CompareOp::Greater } else { CompareOp::NotEqual }, 0.0)
            }
            Node::Read(operand) => self.push(Step::Read(operand, dtype), held),
            Node::Constant(1) if dtype == DType::Bool && is_vector => self.number(held, -1.0),
            Node::Constant(bits) if dtype.is_signed() && held != dtype => {
                let unused = 32 - 8 * dtype.size();
                self.op(held, Op::Constant((((bits as i32) << unused >> unused) as u32).into()))
            }
            Node::Constant(bits) => self.op(held, Op::Constant(bits)),
            Node::Unary(Unary::Bits, x) if is_half && held.size() == 4 => self.extend(of(x), DType::U16, held),
            Node::Unary(op, x) => self.unary(op, held, of(x)),
            Node::Binary(Binary::Add | Binary::Max, x, y) if dtype == DType::Bool => {
                self.apply(held, Arithmetic::Or, of(x), of(y))
            }
            Node::Binary(_, x, y) if dtype == DType::Bool => self.apply(held, Arithmetic::And, of(x), of(y)),
            Node::Binary(op, x, y) => self.binary(op, dtype, of(x), of(y)),
            Node::Compare(op, x, y) if argument(x).1 == DType::Bool => {
                let [one, zero] = [1.0, 0.0].map(|number| self.number(self.holder(DType::I8), number));
                let [x, y] = [x, y].map(|truth| self.select(self.holder(DType::I8), of(truth), one, zero));
                self.compare(op, self.holder(DType::I8), x, y)
            }
            Node::Compare(op, x, y) => self.compare(op, self.holder(argument(x).1), of(x), of(y)),
            Node::Select(mask, x, y) => self.select(held, of(mask), of(x), of(y)),
            Node::Cast(x) if is_half => {
                let single = self.stand_in(of(x), argument(x).1, dtype);
                return Forms { exact: self.narrow_to_half(single, dtype), loose: self.round_to_half(single, dtype) };
            }
            Node::Cast(x) => match argument(x) {
                (half, from) if from.working() != from => half.loose,
                (_, from) => self.cast(of(x), from, dtype),
            },
        };
        let is_exact = matches!(
            node,
            Node::Read(_) | Node::Constant(_) | Node::Select(..) | Node::Binary(Binary::Max | Binary::Min, ..)
        );
        match dtype {
            _ if self.registers.is_narrow() => Forms { exact: value, loose: value },
            _ if is_half => Forms { exact: value, loose: self.widen_half(value, dtype) },
            _ if is_exact || held == dtype || dtype == DType::Bool => Forms { exact: value, loose: value },
            _ => Forms { exact: self.extend(value, dtype, held), loose: value },
        }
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
        let (own, dtype) = (dtype, self.holder(dtype));
        match op {
            // A float with twice the bits never rounds a quotient to the next whole number.
            Binary::Divide if !own.is_float() && own.size() < 8 && self.registers.lanes > 1 => {
                let float = if own.size() < 4 { DType::F32 } else { DType::F64 };
                let x = self.cast(x, own, float);
                let quotient = if let Step::Compute(Op::Constant(bits)) = self.steps[y as usize].0 {
                    // A little more than the reciprocal, so that a whole quotient is never missed.
                    let divisor = if own.is_signed() { f64::from(bits as i32) } else { bits as f64 };
                    let excess = if own.size() < 4 { f32::EPSILON.into() } else { f64::EPSILON };
                    self.with(float, Arithmetic::Multiply, x, (1.0 + 2.0 * excess) / divisor)
                } else {
                    let y = self.cast(y, own, float);
                    self.apply(float, Arithmetic::Divide, x, y)
                };
                self.truncate(quotient, float, own)
            }
            Binary::Add => self.apply(dtype, Arithmetic::Add, x, y),
            Binary::Subtract => self.apply(dtype, Arithmetic::Subtract, x, y),
            Binary::Multiply => self.apply(dtype, Arithmetic::Multiply, x, y),
            Binary::Divide
                if let (Step::Compute(Op::Constant(bits)), held) = self.steps[y as usize]
                    && let Some(reciprocal) = exact_reciprocal(bits, held).filter(|_| held == dtype) =>
            {
                self.with(dtype, Arithmetic::Multiply, x, reciprocal)
            }
            Binary::Divide => self.apply(dtype, Arithmetic::Divide, x, y),
            Binary::Max => self.combine(Combine::Max, dtype, x, y),
            Binary::Min => self.combine(Combine::Min, dtype, x, y),
            Binary::And => self.apply(dtype, Arithmetic::And, x, y),
            Binary::Or => self.apply(dtype, Arithmetic::Or, x, y),
            Binary::Xor => self.apply(dtype, Arithmetic::Xor, x, y),
            Binary::ShiftLeft => self.shift(Arithmetic::ShiftLeft, dtype, x, y),
            Binary::ShiftRight if dtype.is_signed() => {
                // With its sign bit flipped, a number keeps its order as an unsigned one.
                let (last, unsigned) = (8 * dtype.size() as u64 - 1, bits_type(dtype));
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
        let (bits, dtype) = (8 * dtype.size() as u64, bits_type(dtype));
        let [zero, limit] = [0, bits].map(|number| self.op(dtype, Op::Constant(number)));
        match self.steps[count as usize].0 {
            Step::Compute(Op::Constant(count)) if count >= bits => zero,
            Step::Compute(Op::Constant(count)) if op == Arithmetic::ShiftLeft => {
                self.op(dtype, Op::ShiftLeft(x, count as u32))
            }
            Step::Compute(Op::Constant(count)) => self.op(dtype, Op::ShiftRight(x, count as u32)),
            _ => {
                let (fits, shifted) =
                    (self.compare(CompareOp::Less, dtype, count, limit), self.apply(dtype, op, x, count));
                self.select(dtype, fits, shifted, zero)
            }
        }
    }
}
