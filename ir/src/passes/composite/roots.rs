//! Roots, and powers that are made of them.

use super::expr::Expr;

pub fn cbrt(x: Expr) -> Expr {
    // The cube of the estimate has to be a normal number.
    let is_small = x.abs().lt(1.0);
    let scale = |exponent: i32| is_small.pick(x.like(2_f64.powi(exponent)), 2_f64.powi(-exponent));
    let size = x.abs() * scale(60);
    let estimate = (size.log() * (1.0 / 3.0)).exp().head(3);
    let cube = estimate * estimate * estimate;
    let excess = (size - cube) / cube;
    let growth = excess * excess.polynomial([1.0 / 3.0, -1.0 / 9.0, 5.0 / 81.0, -10.0 / 243.0]);
    (x + x).eq(x).pick(x, ((estimate + estimate * growth) * scale(-20)).abs().signed_as(x))
}

pub fn hypot<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    // Scaling keeps the greater square a normal number.
    let (size, [limit, step]) = (x.abs() + y.abs(), x.by_type([50, 90], [400, 700]));
    let (is_large, is_small) = (size.gt(2_f64.powi(limit)), size.lt(2_f64.powi(-limit)));
    let scale = |step: i32| is_large.pick(x.like(2_f64.powi(-step)), is_small.pick(x.like(2_f64.powi(step)), 1.0));
    let [a, b] = [x, y].map(|side| side * scale(step));
    (x.is_infinite() | y.is_infinite()).pick(x.like(f64::INFINITY), (a * a + b * b).sqrt() * scale(-step))
}

/// `pow` for an `exponent` of -3/2, -1/2, 1/2 or 3/2. Higher ones would round too often.
pub fn half_power(x: Expr, exponent: f64) -> Expr {
    // Unlike `sqrt`, `pow` ignores the sign of a zero and of an infinity.
    let x = (x + x).eq(x).pick(x.abs(), x);
    match exponent {
        -1.5 => (1.0 / x).sqrt() / x,
        -0.5 => 1.0 / x.sqrt(),
        0.5 => x.sqrt(),
        _ => x * x.sqrt(),
    }
}
