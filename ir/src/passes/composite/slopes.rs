//! The derivatives of composites. They keep composites whole, so they can be differentiated again.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

use super::exponentials::decay;
use super::expr::Expr;
use super::special::trigamma;
use crate::Composite;

impl Composite {
    /// The derivative for `x`, or for `y` if `position` is 1.
    pub(super) fn slope<'a>(self, x: Expr<'a>, y: Expr<'a>, position: usize) -> Expr<'a> {
        let (own, other) = if position == 0 { (x, y) } else { (y, x) };
        // Subtracting keeps the sign of a zero imaginary part, and with it the side of a branch cut.
        let (above, below) = (|| x - -1.0, || x - 1.0);
        let length = || x.whole(Self::Hypot, &[y]);
        match self {
            Self::Floor
            | Self::Ceil
            | Self::Trunc
            | Self::Round
            | Self::Sign
            | Self::SignBit
            | Self::IsNan
            | Self::IsInf
            | Self::IsFinite => unreachable!("no derivative passes through {self:?}"),
            Self::CopySign => x.whole(Self::Sign, &[]) * x.like(1.0).whole(self, &[y]),
            Self::NextAfter => x.like(1.0),
            Self::Log1p => 1.0 / above(),
            Self::Log2 => LOG2_E / x,
            Self::Log10 => LOG10_E / x,
            Self::Expm1 => x.exp(),
            Self::Exp2 => x.whole(self, &[]) * LN_2,
            Self::Cbrt => (1.0 / 3.0) / (x.whole(self, &[]) * x.whole(self, &[])),
            Self::Hypot => own.chain_divide(length()),
            Self::Asin => 1.0 / ((-below()).sqrt() * above().sqrt()),
            Self::Acos => -Self::Asin.slope(x, y, 0),
            Self::Atan => 1.0 / (x * x + 1.0),
            Self::Atan2 => (if position == 0 { y } else { -x }).chain_divide(length()).chain_divide(length()),
            Self::Sinh => x.whole(Self::Cosh, &[]),
            Self::Cosh => x.whole(Self::Sinh, &[]),
            Self::Asinh if x.dtype.is_complex() => 1.0 / x.whole(self, &[]).whole(Self::Cosh, &[]),
            Self::Asinh => 1.0 / x.whole(Self::Hypot, &[x.like(1.0)]),
            Self::Acosh => 1.0 / (below().sqrt() * above().sqrt()),
            Self::Atanh => 1.0 / ((1.0 - x) * above()),
            // Two of `inf` share the derivative. Two of `-inf` pass none, as in `logsumexp`.
            Self::LogAddExp => {
                let if_equal = x.is_infinite().pick(x.min(0.0), own - other);
                x.eq(y).pick(if_equal, own - other).whole(Self::Sigmoid, &[])
            }
            Self::Sigmoid => decay(x) / ((decay(x) + 1.0) * (decay(x) + 1.0)),
            Self::LogSigmoid => (-x).whole(Self::Sigmoid, &[]),
            Self::Logit => 1.0 / (x * (1.0 - x)),
            Self::XLogY if position == 0 => (x.eq(0.0) & (y.lt(0.0) | y.eq(0.0))).pick(x.like(0.0), y.log()),
            Self::XLogY => x.chain_divide(y),
            Self::Erf => (x * -x).exp() * FRAC_2_SQRT_PI,
            Self::Erfc => (x * -x).exp() * -FRAC_2_SQRT_PI,
            Self::Lgamma => x.whole(Self::Digamma, &[]),
            Self::Digamma => trigamma(x),
        }
    }
}
