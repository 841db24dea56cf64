//! `pow`, in the arithmetic that every device has.
//!
//! A float's is `exp(y log x)`, with the exponent carried to about half as many bits again as the type has. So it is
//! within an ulp, and exact where the result is representable. No step needs a fused multiply-add: numbers are cut
//! into heads so short that their products are exact.

use std::f64::consts::{LN_2, LOG2_E};

use einjit_ir::{CompareOp, DType};

use super::complex::{is_negative, with};
use crate::kernel::Binary::{Add, Divide, Multiply, Subtract};
use crate::kernel::{BodyBuilder, Id, Node, Unary};

struct Format {
    /// Of the significand.
    bits: i32,
    /// `ln 2` in two parts. The first is short enough that its product with any exponent is exact.
    ln2: [f64; 2],
    /// Beyond this, `exp` gives 0 or infinity.
    limit: f64,
    /// The highest powers that count in the series of `atanh` and `exp`.
    degrees: [usize; 2],
}

const SINGLE: Format =
    Format { bits: 24, ln2: [0.693145751953125, 1.4286068203094173e-6], limit: 110.0, degrees: [13, 8] };
const DOUBLE: Format =
    Format { bits: 53, ln2: [0.6931471803691238, 1.9082149292705877e-10], limit: 760.0, degrees: [25, 14] };

/// A number as the sum of a short head and a small rest.
type Split = (Id, Id);

pub(super) fn power(b: &mut BodyBuilder, x: Id, y: Id) -> Id {
    match b.dtype(x) {
        DType::F32 => Floats { b, format: &SINGLE }.power(x, y),
        DType::F64 => Floats { b, format: &DOUBLE }.power(x, y),
        _ => of_integers(b, x, y),
    }
}

/// Squares and multiplies, from the highest bit of `y` down.
fn of_integers(b: &mut BodyBuilder, x: Id, y: Id) -> Id {
    let dtype = b.dtype(x);
    let bits = 8 * dtype.size() - usize::from(dtype.is_signed());
    // Only 1 and -1 have whole negative powers, and for those `-(y + 2)` will do, which cannot overflow.
    let (is_inverse, shifted) = (b.compare_to(CompareOp::Less, y, 0.0), with(b, Add, y, 2.0));
    let mirrored = if dtype.is_signed() { b.unary(Unary::Abs, shifted) } else { y };
    let (mut rest, mut result) = (b.select(is_inverse, mirrored, y), b.like(x, 1.0));
    for bit in (0..bits).rev() {
        let (weight, square) = (b.push(Node::Constant(1 << bit), dtype), b.binary(Multiply, result, result));
        let is_set = b.compare(CompareOp::GreaterEqual, rest, weight);
        let (raised, less) = (b.binary(Multiply, square, x), b.binary(Subtract, rest, weight));
        (result, rest) = (b.select(is_set, raised, square), b.select(is_set, less, rest));
    }
    let [above, below] = [1.0, -1.0].map(|unit| b.compare_to(CompareOp::NotEqual, x, unit));
    let is_no_unit = b.binary(Multiply, above, below);
    let is_fraction = b.binary(Multiply, is_inverse, is_no_unit);
    b.replace(is_fraction, 0.0, result)
}

struct Floats<'a> {
    b: &'a mut BodyBuilder,
    format: &'static Format,
}

impl Floats<'_> {
    fn power(&mut self, x: Id, y: Id) -> Id {
        let size = self.b.unary(Unary::Abs, x);
        let rough_log = self.b.unary(Unary::Log, size);
        let log = self.log(size, rough_log);
        let exponent = self.times(y, log);
        let ordinary = self.exp(exponent);

        let rough = self.multiply(y, rough_log);
        let (distance, overflow) = (self.b.unary(Unary::Abs, rough), self.scale(rough, f64::INFINITY));
        let is_in_range = self.b.compare_to(CompareOp::Less, distance, self.format.limit);
        let vanishes = self.b.compare_to(CompareOp::Less, rough, 0.0);
        let extreme = self.b.replace(vanishes, 0.0, overflow);
        let magnitude = self.b.select(is_in_range, ordinary, extreme);
        let (is_unit, is_empty) = (self.is(size, 1.0), self.is(y, 0.0));
        let is_one = self.b.binary(Add, is_unit, is_empty);
        let magnitude = self.b.replace(is_one, 1.0, magnitude);
        self.signed(magnitude, x, y)
    }

    /// Odd powers keep the sign of `x`, and a finite negative `x` has only whole ones.
    fn signed(&mut self, magnitude: Id, x: Id, y: Id) -> Id {
        let half = self.scale(y, 0.5);
        let (is_whole, is_even, negated) =
            (self.is_whole(y), self.is_whole(half), self.b.unary(Unary::Negate, magnitude));
        let whole_power = self.b.select(is_even, magnitude, negated);
        let (is_zero, is_infinite) = (self.is(x, 0.0), self.is(x, f64::NEG_INFINITY));
        let (has_roots, nan) = (self.b.binary(Add, is_zero, is_infinite), self.b.like(x, f64::NAN));
        let root = self.b.select(has_roots, magnitude, nan);
        let (of_negative, is_negative) = (self.b.select(is_whole, whole_power, root), is_negative(self.b, x));
        self.b.select(is_negative, of_negative, magnitude)
    }

    /// `n ln 2 + 2 atanh(s)`, where `x = 2^n m` and `s = (m - 1) / (m + 1)`.
    fn log(&mut self, x: Id, rough_log: Id) -> Split {
        let n = self.nearest_multiple_of_ln2(rough_log);
        let down = self.b.unary(Unary::Negate, n);
        let m = self.times_two_to(x, down);
        let (f, divisor) = (with(self.b, Subtract, m, 1.0), with(self.b, Add, m, 1.0));
        let s = self.b.binary(Divide, f, divisor);
        // So short that its cube is exact.
        let head = self.split(s, self.format.bits / 3).0;
        let (twice, (f_head, f_rest)) = (self.add(head, head), self.halves(f));
        let taken = [twice, self.multiply(head, f_head), self.multiply(head, f_rest)];
        let residual = taken.into_iter().fold(f, |left, part| self.subtract(left, part));

        // atanh(s) = atanh(head) + atanh(q)
        let (overlap, one) = (self.multiply(s, head), self.b.like(s, 1.0));
        let stretch = self.subtract(one, overlap);
        let divisor = self.multiply(divisor, stretch);
        let q = self.b.binary(Divide, residual, divisor);
        let q_squared = self.multiply(q, q);
        let of_rest = self.series(q, q_squared, [2.0, 2.0 / 3.0]);

        let square = self.multiply(head, head);
        let cube = self.multiply(square, twice);
        let third = self.scale(cube, 1.0 / 3.0);
        let third = self.halves(third).0;
        let thrice = self.scale(third, 3.0);
        let lost = self.subtract(cube, thrice);
        let fifth = self.multiply(cube, square);
        let higher = self.series(fifth, square, (5..=self.format.degrees[0]).step_by(2).map(|k| 1.0 / k as f64));
        let small = [self.scale(lost, 1.0 / 3.0), higher, self.scale(n, self.format.ln2[1])];
        let small = small.into_iter().fold(of_rest, |sum, part| self.add(sum, part));
        let whole = self.scale(n, self.format.ln2[0]);
        self.sum(&[whole, twice, third, small])
    }

    fn times(&mut self, y: Id, (head, rest): Split) -> Split {
        let (y_head, y_rest) = self.halves(y);
        let crossed = [self.multiply(y_rest, head), self.multiply(y, rest)];
        (self.multiply(y_head, head), self.add(crossed[0], crossed[1]))
    }

    fn exp(&mut self, (head, rest): Split) -> Id {
        let rough = self.add(head, rest);
        let n = self.nearest_multiple_of_ln2(rough);
        let taken = self.format.ln2.map(|part| self.scale(n, part));
        let parts = [self.subtract(head, taken[0]), self.subtract(rest, taken[1])];
        let (r, (head, rest)) = (self.add(parts[0], parts[1]), self.sum(&parts));
        let factorial = |k: usize| (1..=k).map(|factor| factor as f64).product::<f64>();
        let square = self.multiply(r, r);
        let higher = self.series(square, r, (2..=self.format.degrees[1]).map(|k| 1.0 / factorial(k)));
        let one = self.b.like(r, 1.0);
        let leading = self.add(one, head);
        let moved = self.subtract(one, leading);
        let small = [head, rest, higher, leading].into_iter().fold(moved, |sum, part| self.add(sum, part));
        self.times_two_to(small, n)
    }

    /// The sum of `parts`, which come largest first.
    fn sum(&mut self, parts: &[Id]) -> Split {
        let total = parts[1..].iter().fold(parts[0], |sum, &part| self.add(sum, part));
        let head = self.halves(total).0;
        let first = self.subtract(parts[0], head);
        (head, parts[1..].iter().fold(first, |sum, &part| self.add(sum, part)))
    }

    /// `x 2^n`, rounded once. The factor comes in halves, since it may be out of range itself.
    fn times_two_to(&mut self, x: Id, n: Id) -> Id {
        let half = self.scale(n, 0.5);
        let half = self.round(half);
        let (exponent, twice) = (self.scale(half, LN_2), self.add(half, half));
        let (near_root, odd) = (self.b.unary(Unary::Exp, exponent), self.subtract(n, twice));
        let root = self.split(near_root, 4).0;
        // This is 1/2, 1 and 2 at -1, 0 and 1.
        let adjusted = self.series(root, odd, [1.0, 0.75, 0.25]);
        let once = self.multiply(x, adjusted);
        self.multiply(once, root)
    }

    /// `factor` times a polynomial in `x`, lowest power first.
    fn series(&mut self, factor: Id, x: Id, coefficients: impl IntoIterator<Item = f64>) -> Id {
        let mut coefficients: Vec<f64> = coefficients.into_iter().collect();
        let highest = self.b.like(x, coefficients.pop().unwrap_or_default());
        let sum = coefficients.into_iter().rfold(highest, |sum, coefficient| {
            let product = self.multiply(sum, x);
            with(self.b, Add, product, coefficient)
        });
        self.multiply(factor, sum)
    }

    /// Veltkamp's splitting, with a head of `bits`.
    fn split(&mut self, x: Id, bits: i32) -> Split {
        let spread = self.scale(x, 2_f64.powi(self.format.bits - bits) + 1.0);
        let excess = self.subtract(spread, x);
        let head = self.subtract(spread, excess);
        (head, self.subtract(x, head))
    }

    fn halves(&mut self, x: Id) -> Split {
        self.split(x, self.format.bits / 2)
    }

    fn nearest_multiple_of_ln2(&mut self, x: Id) -> Id {
        let count = self.scale(x, LOG2_E);
        self.round(count)
    }

    /// For a small `x`. Adding this number leaves no room for a fraction.
    fn round(&mut self, x: Id) -> Id {
        let rounder = 1.5 * 2_f64.powi(self.format.bits - 1);
        let raised = with(self.b, Add, x, rounder);
        with(self.b, Subtract, raised, rounder)
    }

    /// Infinity is whole, and NaN is not.
    fn is_whole(&mut self, x: Id) -> Id {
        let (size, coarse) = (self.b.unary(Unary::Abs, x), 2_f64.powi(self.format.bits - 1));
        let raised = with(self.b, Add, size, coarse);
        let rounded = with(self.b, Subtract, raised, coarse);
        let is_unchanged = self.b.compare(CompareOp::Equal, rounded, size);
        let is_coarse = self.b.compare_to(CompareOp::GreaterEqual, size, coarse);
        self.b.binary(Add, is_unchanged, is_coarse)
    }

    fn is(&mut self, x: Id, number: f64) -> Id {
        self.b.compare_to(CompareOp::Equal, x, number)
    }

    fn add(&mut self, x: Id, y: Id) -> Id {
        self.b.binary(Add, x, y)
    }

    fn subtract(&mut self, x: Id, y: Id) -> Id {
        self.b.binary(Subtract, x, y)
    }

    fn multiply(&mut self, x: Id, y: Id) -> Id {
        self.b.binary(Multiply, x, y)
    }

    fn scale(&mut self, x: Id, factor: f64) -> Id {
        with(self.b, Multiply, x, factor)
    }
}
