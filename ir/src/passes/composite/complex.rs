//! Composites of complex numbers. The sign of a zero part says which side of a branch cut is meant.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use super::angles::atan2;
use super::bits::round;
use super::exponentials::{exp2, expm1};
use super::expr::Expr;
use super::logarithms::{asinh, log1p};
use super::roots::hypot;
use crate::Composite;

type Parts<'a> = [Expr<'a>; 2];

impl Composite {
    #[expect(clippy::wildcard_enum_match_arm, reason = "the table says which composites take complex numbers")]
    pub(super) fn complex_value(self, z: Expr) -> Expr {
        let [x, y] = z.parts();
        Expr::complex(match self {
            Self::IsNan => return x.ne(x) | y.ne(y),
            Self::IsInf => return x.is_infinite() | y.is_infinite(),
            Self::IsFinite => return x.is_finite() & y.is_finite(),
            Self::Cosh => return Expr::complex([-y, x]).cos(),
            Self::Sinh => swapped(Expr::complex([y, x]).sin().parts()),
            Self::Round => [x, y].map(round),
            Self::Log2 => z.log().parts().map(|part| part * LOG2_E),
            Self::Log10 => z.log().parts().map(|part| part * LOG10_E),
            Self::Log1p => {
                let [real, imaginary] = Expr::complex([x + 1.0, y]).log().parts();
                [z.abs().lt(0.5).pick(log1p(x * (x + 2.0) + y * y) * 0.5, real), imaginary]
            }
            Self::Expm1 => {
                let ([real, imaginary], sine) = (z.exp().parts(), (y * 0.5).sin());
                [x.abs().lt(1.0).pick(expm1(x) * y.cos() - sine * sine * 2.0, real - 1.0), imaginary]
            }
            Self::Exp2 => [exp2(x) * (y * LN_2).cos(), y.eq(0.0).pick(y, exp2(x) * (y * LN_2).sin())],
            Self::Asin => asin([x, y]),
            Self::Asinh => swapped(asin([y, x])),
            Self::Acos => [acos_real([x, y]), -height([x, y]).signed_as(y)],
            Self::Acosh => [height([x, y]), acos_real([x, y]).signed_as(y)],
            Self::Atanh => atanh([x, y]),
            Self::Atan => swapped(atanh([y, x])),
            _ => unreachable!("{self:?} takes no complex number"),
        })
    }
}

fn swapped([x, y]: Parts) -> Parts {
    [y, x]
}

/// Whether 1 is as nothing beside it.
fn is_far([x, y]: Parts) -> Expr {
    x.abs().gt(x.coarse()) | y.abs().gt(x.coarse())
}

/// `sqrt(1 - z)` and `sqrt(1 + z)` without their signs. In Kahan's formulas over them, nothing cancels.
fn roots([x, y]: Parts) -> [Parts; 2] {
    [1.0 - x, 1.0 + x].map(|real| Expr::complex([real, y.abs()]).sqrt().parts())
}

/// The size of the imaginary part of `asin` and of `acos`.
fn height(z: Parts) -> Expr {
    let [[a, b], [c, d]] = roots(z);
    is_far(z).pick(hypot(z[0] * 0.5, z[1] * 0.5).log() + 2.0 * LN_2, asinh(a * d + b * c))
}

fn asin(z @ [x, y]: Parts) -> Parts {
    let [[a, b], [c, d]] = roots(z);
    [x.eq(0.0).pick(x, atan2(x, is_far(z).pick(y.abs(), a * c + b * d))), height(z).signed_as(y)]
}

fn acos_real(z @ [x, y]: Parts) -> Expr {
    let ([[a, _], [c, _]], is_far) = (roots(z), is_far(z));
    let angle = atan2(is_far.pick(y.abs(), a), is_far.pick(x, c));
    x.eq(0.0).pick(x.like(FRAC_PI_2), is_far.pick(angle, angle + angle))
}

fn atanh(z @ [x, y]: Parts) -> Parts {
    let (size, is_far) = (x.abs(), is_far(z));
    let (gap, length) = (1.0 - size, hypot(x, y));
    // Beside the pole, the square of the distance would underflow.
    let is_at_pole = gap.eq(0.0) & y.abs().lt(1.0 / x.coarse());
    let near = is_at_pole.pick((LN_2 - y.abs().log()) * 0.5, log1p(size * 4.0 / (gap * gap + y * y)) * 0.25);
    let real = (x.eq(0.0) | length.is_infinite()).pick(x.like(0.0), is_far.pick(size / length / length, near));
    let angle = atan2(y + y, gap * (size + 1.0) - y * y) * 0.5;
    [real.signed_as(x), (is_far & y.eq(y)).pick(x.like(FRAC_PI_2).signed_as(y), angle)]
}
