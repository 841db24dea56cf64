//! Conversions to and from `f16` and `bf16`, in scalar operations on bits.

use einjit_ir::{CompareOp, DType};

use super::code::{Arithmetic, Op, Reg};
use super::recipe::{Emit, Recipe};

/// The difference between the exponent biases of `f32` and `f16`, as a factor.
const REBIAS: f64 = (1_u128 << 112) as f64;
/// What `f16`'s infinity would be if its exponent were an ordinary one.
const F16_OVERFLOW: f64 = 65_536.0;

impl Recipe {
    /// To `f32`, exactly.
    pub(super) fn widen_half(&mut self, x: Reg, from: DType) -> Reg {
        let (float, bits) = (DType::F32, DType::U32);
        let wide = self.op(bits, Op::Convert(x, DType::U16));
        let high = self.op(bits, Op::ShiftLeft(wide, 16));
        if from == DType::BF16 {
            return high;
        }
        let magnitude = self.bitwise(bits, Arithmetic::And, wide, 0x7fff);
        let (aligned, rebias) = (self.op(bits, Op::ShiftLeft(magnitude, 13)), self.number(float, REBIAS));
        let value = self.apply(float, Arithmetic::Multiply, aligned, rebias);
        let overflow = self.number(float, F16_OVERFLOW);
        let is_finite = self.op(float, Op::Compare(CompareOp::Less, value, overflow));
        let special = self.bitwise(bits, Arithmetic::Or, value, 0x7f80_0000);
        let (value, sign) =
            (self.op(bits, Op::Select(is_finite, value, special)), self.bitwise(bits, Arithmetic::And, high, 1 << 31));
        self.apply(bits, Arithmetic::Or, value, sign)
    }

    /// Rounds to nearest, once.
    pub(super) fn round_to_half(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        let (double, float, bits) = (DType::F64, DType::F32, DType::U32);
        let (precision, smallest_normal, nan) = if to == DType::F16 { (10, -14, 0x7e00) } else { (7, -126, 0x7fc0) };
        let wide = self.cast(x, from, double);
        let size = self.bitwise(double, Arithmetic::And, wide, u64::MAX >> 1);
        // Adding a number whose last place is the half type's, and taking it away again, does the rounding.
        let (floor, ceiling) = (self.number(double, 2_f64.powi(smallest_normal)), self.number(double, 2_f64.powi(200)));
        let size = self.apply(double, Arithmetic::Min, size, ceiling);
        let normal = self.apply(double, Arithmetic::Max, size, floor);
        let power = self.bitwise(double, Arithmetic::And, normal, 0x7ff << 52);
        let magic = self.bitwise(double, Arithmetic::Add, power, (52 - precision) << 52);
        let sum = self.apply(double, Arithmetic::Add, size, magic);
        let rounded = self.apply(double, Arithmetic::Subtract, sum, magic);
        let mut single = self.cast(rounded, double, float);
        if to == DType::F16 {
            let (overflow, rebias) = (self.number(float, F16_OVERFLOW), self.number(float, 1.0 / REBIAS));
            let bounded = self.apply(float, Arithmetic::Min, single, overflow);
            single = self.apply(float, Arithmetic::Multiply, bounded, rebias);
        }
        let magnitude = self.op(bits, Op::ShiftRight(single, 23 - precision as u32));
        let magnitude = self.op(DType::U16, Op::Convert(magnitude, bits));
        let top = self.op(DType::U64, Op::ShiftRight(wide, 48));
        let top = self.op(DType::U16, Op::Convert(top, DType::U64));
        let sign = self.bitwise(to, Arithmetic::And, top, 0x8000);
        let value = self.apply(DType::U16, Arithmetic::Or, magnitude, sign);
        let (is_nan, nan) =
            (self.op(double, Op::Compare(CompareOp::NotEqual, wide, wide)), self.op(DType::U16, Op::Constant(nan)));
        self.op(DType::U16, Op::Select(is_nan, nan, value))
    }
}
