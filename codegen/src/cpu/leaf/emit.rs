//! Arithmetic and comparisons, as the operations that the registers at hand have.

use einjit_ir::{CompareOp, DType};

use super::code::{Arithmetic, Op, Reg};
use crate::cpu::target::Registers;
use crate::kernel::{Combine, float_bits};

/// The unsigned integer type of the size of `dtype`.
pub(super) fn bits_type(dtype: DType) -> DType {
    [DType::U8, DType::U16, DType::U32, DType::U64][dtype.size().ilog2() as usize]
}

/// Somewhere to put operations.
pub(super) trait Emit {
    fn op(&mut self, dtype: DType, op: Op) -> Reg;
    fn registers(&self) -> Registers;

    fn holder(&self, dtype: DType) -> DType {
        self.registers().holder(dtype)
    }

    fn number(&mut self, dtype: DType, value: f64) -> Reg {
        self.op(dtype, Op::Constant(float_bits(value, dtype)))
    }

    fn apply(&mut self, dtype: DType, op: Arithmetic, x: Reg, y: Reg) -> Reg {
        let last = self.applying(dtype, op, x, y);
        self.op(dtype, last)
    }

    /// An integer operation on the bits of `x`, whose type is `dtype`, and a constant.
    fn bitwise(&mut self, dtype: DType, op: Arithmetic, x: Reg, bits: u64) -> Reg {
        let constant = self.op(bits_type(dtype), Op::Constant(bits));
        self.apply(bits_type(dtype), op, x, constant)
    }

    /// The last operation of `x op y`. Any that it needs before have been emitted.
    fn applying(&mut self, dtype: DType, op: Arithmetic, x: Reg, y: Reg) -> Op {
        match op {
            // x86 multiplies no bytes, so the even and the odd ones take turns in lanes of two.
            Arithmetic::Multiply if dtype.size() == 1 && self.registers().is_narrow() => {
                let (pair, odd_x) = (DType::U16, self.op(DType::U16, Op::ShiftRight(x, 8)));
                let odd_y = self.bitwise(pair, Arithmetic::And, y, 0xff00);
                let [even, odd] = [(x, y), (odd_x, odd_y)].map(|(x, y)| self.apply(pair, op, x, y));
                Op::Arithmetic(Arithmetic::Or, self.bitwise(pair, Arithmetic::And, even, 0xff), odd)
            }
            _ if dtype.is_float() || dtype.size() < 8 || !self.registers().lacks_integer_operations() => {
                Op::Arithmetic(op, x, y)
            }
            Arithmetic::Max => Op::Select(self.compare(CompareOp::Greater, dtype, x, y), x, y),
            Arithmetic::Min => Op::Select(self.compare(CompareOp::Less, dtype, x, y), x, y),
            Arithmetic::Multiply => {
                let [x_high, y_high] = [x, y].map(|factor| self.op(dtype, Op::ShiftRight(factor, 32)));
                let [low, left, right] = [(x, y), (x_high, y), (x, y_high)]
                    .map(|(x, y)| self.apply(dtype, Arithmetic::MultiplyLowWords, x, y));
                let middle = self.apply(dtype, Arithmetic::Add, left, right);
                Op::Arithmetic(Arithmetic::Add, low, self.op(dtype, Op::ShiftLeft(middle, 32)))
            }
            _ => Op::Arithmetic(op, x, y),
        }
    }

    fn compare(&mut self, op: CompareOp, dtype: DType, x: Reg, y: Reg) -> Reg {
        if dtype.is_float() || !self.registers().lacks_integer_operations() {
            return self.op(dtype, Op::Compare(op, x, y));
        }
        let (opposite, signed) = match op {
            CompareOp::Equal => return self.op(dtype, Op::Compare(op, x, y)),
            CompareOp::Less => return self.compare(CompareOp::Greater, dtype, y, x),
            CompareOp::NotEqual => (Some(CompareOp::Equal), dtype),
            CompareOp::LessEqual => (Some(CompareOp::Greater), dtype),
            CompareOp::GreaterEqual => (Some(CompareOp::Less), dtype),
            _ => (None, [DType::I8, DType::I16, DType::I32, DType::I64][dtype.size().ilog2() as usize]),
        };
        if let Some(opposite) = opposite {
            let fails = self.compare(opposite, dtype, x, y);
            return self.bitwise(DType::U32, Arithmetic::Xor, fails, u32::MAX.into());
        }
        let sign = 1 << (8 * dtype.size() - 1);
        let [x, y] = [x, y].map(|x| if dtype == signed { x } else { self.bitwise(dtype, Arithmetic::Xor, x, sign) });
        self.op(signed, Op::Compare(op, x, y))
    }

    /// Like [`Self::applying`], for `x` combined with `y`.
    fn combining(&mut self, combine: Combine, dtype: DType, x: Reg, y: Reg) -> Op {
        let op = match combine {
            Combine::Sum => Arithmetic::Add,
            Combine::Min => Arithmetic::Min,
            Combine::Max | Combine::Shift => Arithmetic::Max,
        };
        if !dtype.is_float() || matches!(combine, Combine::Sum | Combine::Shift) {
            return self.applying(dtype, op, x, y);
        }
        // The plain operation keeps a NaN in `y`. A full mask is itself a NaN.
        let plain = self.apply(dtype, op, x, y);
        if self.registers().has_masks() {
            return Op::KeepNan(plain, x);
        }
        let is_nan = self.compare(CompareOp::NotEqual, dtype, x, x);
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
