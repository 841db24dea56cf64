//! Casts, from the few conversions that every emitter has.

use einjit_ir::CompareOp::{Equal, Greater, GreaterEqual, Less};
use einjit_ir::DType::{self, F32, F64, I32, I64, U32, U64};

use super::code::Arithmetic::{Add, And, Max, Min, Multiply, Or, ShiftRight, Subtract, Xor};
use super::code::{Op, Reg};
use super::emit::Emit;
use super::recipe::Recipe;

/// From here to twice as much, the bits of an `f64` count in ones.
const ONES: f64 = (1_u64 << 52) as f64;
const WORD: f64 = (1_u64 << 32) as f64;

/// Whether this cast goes through 64 bits, though neither type has as many.
pub(in crate::cpu) fn needs_doubles(from: DType, to: DType) -> bool {
    (from.is_float() && to == U32) || (matches!(from, I32 | U32) && to.working() != to)
}

impl Recipe {
    /// Between numbers, of which neither is a half type. A narrow integer may come out with any higher bits.
    pub fn cast(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        match (from.is_float(), to.is_float()) {
            _ if from == to => x,
            (true, true) => {
                self.read_again(x, from, to).filter(|_| to == F64).unwrap_or_else(|| self.op(to, Op::Convert(x, from)))
            }
            (true, false) => self.saturate(x, from, to),
            (false, true) if to == F32 => self.single(x, from),
            (false, true) => self.double(x, from),
            (false, false) if from.size() == 8 && to.size() < 8 => self.op(U32, Op::Convert(x, U64)),
            (false, false) if from.size() < 8 && to.size() == 8 => self.widen(x, from),
            (false, false) => x,
        }
    }

    /// The integer whose bits are the lowest of `x`, which is a `held`.
    pub(super) fn extend(&mut self, x: Reg, dtype: DType, held: DType) -> Reg {
        let sign = 1 << (8 * dtype.size() - 1);
        let low = self.bitwise(held, And, x, 2 * sign - 1);
        if !dtype.is_signed() {
            return low;
        }
        let raised = self.bitwise(held, Xor, low, sign);
        self.bitwise(held, Subtract, raised, sign)
    }

    fn widen(&mut self, x: Reg, from: DType) -> Reg {
        self.read_again(x, from, U64).unwrap_or_else(|| {
            // A wide lane has the value twice.
            let wide = if self.registers().lanes > 1 { x } else { self.op(U64, Op::Convert(x, U32)) };
            self.extend(wide, self.holder(from), U64)
        })
    }

    fn single(&mut self, x: Reg, from: DType) -> Reg {
        if from.size() == 8 {
            // What an `f64` has no room for leaves a mark in its last place, so that the two roundings act as one.
            const LOST: u64 = 0x7ff;
            let lost = self.bitwise(from, And, x, LOST);
            let carry = self.bitwise(from, Add, lost, LOST);
            let marked = self.apply(U64, Or, x, carry);
            let marked = self.bitwise(from, And, marked, !LOST);
            let raised = self.bitwise(from, Add, x, u64::from(from.is_signed()) << 52);
            let excess = self.op(U64, Op::ShiftRight(raised, 53));
            let fits = self.is(U64, excess, Equal, 0.0);
            let exact = self.select(U64, fits, x, marked);
            let double = self.double(exact, from);
            return self.cast(double, F64, F32);
        } else if from != U32 {
            return self.op(F32, Op::Convert(x, I32));
        }
        let halves = [self.op(U32, Op::ShiftRight(x, 16)), self.bitwise(U32, And, x, 0xffff)];
        let [high, low] = halves.map(|half| self.op(F32, Op::Convert(half, I32)));
        self.scale_add(F32, high, 65_536.0, low)
    }

    fn double(&mut self, x: Reg, from: DType) -> Reg {
        if from.size() < 8 {
            let wide = self.widen(x, from);
            let raised = self.bitwise(F64, Add, wide, (1.5 * ONES).to_bits());
            return self.with(F64, Subtract, raised, 1.5 * ONES);
        }
        // Each half becomes the fraction of a float. Only their sum rounds.
        let (bias, high) = (u64::from(from.is_signed()) << 31, self.op(U64, Op::ShiftRight(x, 32)));
        let high = self.bitwise(F64, Xor, high, (ONES * WORD).to_bits() | bias);
        let high = self.with(F64, Subtract, high, (ONES + bias as f64) * WORD + ONES);
        let low = self.extend(x, U32, U64);
        let low = self.bitwise(F64, Or, low, ONES.to_bits());
        self.apply(F64, Add, high, low)
    }

    /// Toward zero, and to the nearest end of the type's range. NaN gives 0.
    fn saturate(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        if from == F32 && (to.size() == 8 || needs_doubles(from, to)) {
            let double = self.cast(x, F32, F64);
            return self.saturate(double, F64, to);
        }
        let highest = u64::MAX >> (64 - 8 * to.size() + usize::from(to.is_signed()));
        let end = 2.0 * (highest / 2 + 1) as f64;
        let last = if from == F32 { (end as f32).next_down().into() } else { end.next_down() };
        let (is_number, zero) = (self.compare(Equal, from, x, x), self.number(from, 0.0));
        let bounded = self.select(from, is_number, x, zero);
        let bounded = self.with(from, Max, bounded, if to.is_signed() { -end } else { 0.0 });
        let bounded = self.with(from, Min, bounded, last);
        let value = self.truncate(bounded, from, to);
        if last as u64 == highest {
            return value;
        }
        let (is_beyond, highest) =
            (self.is(from, x, GreaterEqual, end), self.op(self.holder(to), Op::Constant(highest)));
        self.select(self.holder(to), is_beyond, highest, value)
    }

    /// Of a float in the range of `to`.
    pub(super) fn truncate(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        if from == F32 || (to != U32 && to.size() < 8 && self.registers().is_wide()) {
            return self.op(I32, Op::Convert(x, from));
        } else if to == I64 && self.registers().has_masks() {
            return self.op(I64, Op::Convert(x, from));
        }
        let size = self.bitwise(F64, And, x, u64::MAX >> 1);
        let mut value = if to.size() < 8 {
            self.floor(size).1
        } else if self.registers().is_wide() {
            // The digits are moved to the top of the lane, and then down as far as the exponent says.
            let (bounded, is_whole) = (self.with(F64, Max, size, 1.0), self.is(F64, size, GreaterEqual, 1.0));
            let (fraction, exponent) =
                (self.op(U64, Op::ShiftLeft(bounded, 11)), self.op(U64, Op::ShiftRight(bounded, 52)));
            let (digits, highest) = (self.bitwise(U64, Or, fraction, 1 << 63), self.op(U64, Op::Constant(1023 + 63)));
            let places = self.apply(U64, Subtract, highest, exponent);
            let whole = self.apply(U64, ShiftRight, digits, places);
            self.apply(U64, And, whole, is_whole)
        } else {
            let words = self.with(F64, Multiply, size, 1.0 / WORD);
            let (words, high) = self.floor(words);
            let rest = self.scale_add(F64, words, -WORD, size);
            let (high, low) = (self.op(U64, Op::ShiftLeft(high, 32)), self.floor(rest).1);
            self.apply(U64, Or, high, low)
        };
        if to.is_signed() {
            let (is_negative, zero) = (self.is(F64, x, Less, 0.0), self.number(U64, 0.0));
            let negated = self.apply(U64, Subtract, zero, value);
            value = self.select(U64, is_negative, negated, value);
        }
        self.cast(value, I64, to)
    }

    /// The whole part of a small positive `f64`: as a float, and as an integer.
    fn floor(&mut self, x: Reg) -> (Reg, Reg) {
        let raised = self.with(F64, Add, x, ONES);
        let (nearest, lower) = (self.with(F64, Subtract, raised, ONES), self.with(F64, Subtract, raised, 1.0));
        let is_above = self.compare(Greater, F64, nearest, x);
        let raised = self.select(F64, is_above, lower, raised);
        (self.with(F64, Subtract, raised, ONES), self.bitwise(F64, Xor, raised, ONES.to_bits()))
    }
}
