//! The exact operations on floats: rounding, signs, exponents, and cutting a number into parts.

use std::f64::consts::SQRT_2;

use super::expr::Expr;
use crate::{DType, Op};

/// A constant as the nearest `f64`, and what that misses.
pub type Precise = [f64; 2];

pub const LN_2: Precise = [std::f64::consts::LN_2, 2.3190468138462996e-17];

impl<'a> Expr<'a> {
    fn fraction_bits(self) -> u32 {
        self.by_type(f32::MANTISSA_DIGITS, f64::MANTISSA_DIGITS) - 1
    }

    /// From here on, every number of this type is whole.
    pub fn coarse(self) -> f64 {
        (1_u64 << self.fraction_bits()) as f64
    }

    /// The exponent of the greatest power of two.
    pub fn bias(self) -> f64 {
        self.by_type(127.0, 1023.0)
    }

    fn bits(self) -> Self {
        let unsigned = match self.dtype.size() {
            2 => DType::U16,
            4 => DType::U32,
            _ => DType::U64,
        };
        self.apply(Op::Bitcast(unsigned), &[])
    }

    /// The float of this type that has these `bits`.
    fn with_bits(self, bits: Self) -> Self {
        bits.apply(Op::Bitcast(self.dtype), &[])
    }

    /// This number, whose sign bit is clear, with that of `sign`.
    pub fn signed_as(self, sign: Self) -> Self {
        let bits = sign.bits();
        self.with_bits(self.bits() | (bits & bits.integer(1 << (8 * self.dtype.size() - 1))))
    }

    /// Its leading bits, so few that a product of this many `factors` is exact.
    pub fn head(self, factors: u32) -> Self {
        let (bits, digits) = (self.bits(), self.fraction_bits() + 1);
        let all = u64::MAX >> (64 - 8 * self.dtype.size());
        self.with_bits(bits & bits.integer(all & (all << (digits - digits / factors))))
    }

    /// A constant as a head of half this type's bits, and the rest.
    pub fn split(self, [nearest, missed]: Precise) -> [f64; 2] {
        let head = f64::from_bits(nearest.to_bits() & (u64::MAX << self.by_type(41, 27)));
        [head, nearest - head + missed]
    }

    /// The rounded sum, and what the rounding lost.
    pub fn two_sum(self, other: Self) -> [Self; 2] {
        let sum = self + other;
        let taken = sum - self;
        [sum, (self - (sum - taken)) + (other - taken)]
    }

    /// The whole number nearest to a small one. The sum has no room for a fraction.
    pub fn nearest(self) -> Self {
        self + 1.5 * self.coarse() - 1.5 * self.coarse()
    }

    /// `2^self`, for the exponent of a normal number.
    pub fn power_of_two(self) -> Self {
        self.with_bits((self + (self.coarse() + self.bias())).bits() << f64::from(self.fraction_bits()))
    }

    /// `[n, m]` for a positive `2^n m`, with `m` within a factor of `sqrt(2)` of 1.
    pub fn exponent_and_mantissa(self) -> [Self; 2] {
        let (is_small, width) = (self.lt(1.0), f64::from(self.fraction_bits()));
        let bits = is_small.pick(self * self.coarse(), self).bits();
        let mantissa = self.with_bits((bits & bits.integer((1 << self.fraction_bits()) - 1)) | self.like(1.0).bits());
        let (offset, is_high) = (self.coarse() + self.bias(), mantissa.gt(SQRT_2));
        let exponent = self.with_bits((bits >> width) | self.like(self.coarse()).bits())
            - is_small.pick(self.like(offset + width), offset);
        [is_high.pick(exponent + 1.0, exponent), is_high.pick(mantissa * 0.5, mantissa)]
    }
}

/// Ties go to the even neighbour.
pub fn round(x: Expr) -> Expr {
    let size = x.abs();
    size.lt(x.coarse()).pick((size + x.coarse() - x.coarse()).signed_as(x), x)
}

pub fn floor(x: Expr) -> Expr {
    let nearest = round(x);
    nearest.gt(x).pick(nearest - 1.0, nearest)
}

pub fn next_after<'a>(x: Expr<'a>, toward: Expr<'a>) -> Expr<'a> {
    let (bits, grows) = (x.bits(), x.gt(0.0).pick(toward.gt(x), toward.lt(x)));
    let neighbour = grows.pick(x.with_bits(bits + 1.0), x.with_bits(bits - 1.0));
    let next = x.eq(0.0).pick(x.with_bits(bits.integer(1)).signed_as(toward), neighbour);
    (x.lt(toward) | x.gt(toward)).pick(next, x.eq(x).pick(toward, x))
}
