//! The inverses of `sin`, `cos` and `tan`.

use std::f64::consts::FRAC_PI_4;

use super::expr::Expr;
use super::fits::{ASIN, ATAN};

/// `pi / 4` as a number that this type holds even when it is tripled, and the rest.
fn eighth_turn(x: Expr) -> [f64; 2] {
    let head = f64::from_bits(FRAC_PI_4.to_bits() & (u64::MAX << x.by_type(31, 2)));
    [head, FRAC_PI_4 - head + 3.061616997868383e-17]
}

/// Whether `|x|` is under a half, and as a sum of two `asin(|x|)` if so, and else `acos(|x|) / 2`.
fn small_angle(x: Expr) -> (Expr, [Expr; 2]) {
    let (size, is_near) = (x.abs(), x.abs().lt(0.5));
    let square = is_near.pick(x * x, 0.5 - size * 0.5);
    let sine = is_near.pick(size, square.sqrt());
    (is_near, [sine, sine * square * square.fitted(ASIN)])
}

pub fn asin(x: Expr) -> Expr {
    let ((is_near, [head, rest]), eighth) = (small_angle(x), eighth_turn(x));
    // From three quarters, the difference is exact wherever its rounding would count double.
    let half = (0.75 - head) + ((eighth[0] - 0.75 + eighth[1]) - rest);
    is_near.pick(head + rest, half + half).signed_as(x)
}

pub fn acos(x: Expr) -> Expr {
    let ((is_near, [head, rest]), eighth) = (small_angle(x), eighth_turn(x));
    let is_left = x.lt(0.0);
    let eighths = is_near.pick(x.like(2.0), is_left.pick(x.like(4.0), 0.0));
    let factor = is_near.pick(x.like(-1.0), 2.0) * is_left.pick(x.like(-1.0), 1.0);
    (eighths * eighth[0] + factor * head) + (eighths * eighth[1] + factor * rest)
}

pub fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let (small, large) = (x.abs().min(y.abs()), x.abs().max(y.abs()));
    // The angle is measured from the nearest axis or diagonal. Scaling keeps the sum finite.
    let (is_by_axis, scale) = ((large - small).ge(small), large.gt(1.0).pick(x.like(0.5), 1.0));
    let rise = is_by_axis.pick(small, (small - large) * scale);
    let run = is_by_axis.pick(large, small * scale + large * scale);
    let (mut eighths, mut t) = (is_by_axis.pick(x.like(0.0), 1.0), small.eq(large).pick(x.like(0.0), rise / run));
    for (is_mirrored, mirror) in [(y.abs().gt(x.abs()), 2.0), (x.like(1.0).signed_as(x).lt(0.0), 4.0)] {
        (eighths, t) = (is_mirrored.pick(mirror - eighths, eighths), is_mirrored.pick(-t, t));
    }
    let eighth = eighth_turn(x);
    ((eighths * eighth[0] + t) + (eighths * eighth[1] + t * (t * t) * (t * t).fitted(ATAN))).signed_as(y)
}
