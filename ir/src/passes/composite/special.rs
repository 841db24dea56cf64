//! The error function, the gamma function, and their kin.

use std::f64::consts::PI;

use super::bits::round;
use super::expr::Expr;
use super::fits::{DIGAMMA, ERF_NEAR_ZERO, ERF_TAIL, ERFC, LGAMMA};
use super::logarithms::log_parts;
use crate::Composite;

/// `B(2)`, `B(4)` and so on.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];

/// From here on, the asymptotic series of `lgamma` and `digamma` are precise enough.
const FAR: u32 = 8;

pub fn erf(x: Expr) -> Expr {
    let size = x.abs().min(x.by_type(4.0, 6.0));
    let (near, far) = (x + x * (size * size).fitted(ERF_NEAR_ZERO), 1.0 - (size - 1.0).fitted(ERF_TAIL).exp());
    size.lt(1.0).pick(near, x.lt(0.0).pick(-far, far))
}

pub fn erfc(x: Expr) -> Expr {
    let size = x.abs().min(x.by_type(10.1, 27.3));
    let (square, head, divisor) = (size * size, size.head(2), size + size + 1.0);
    // By this share, the roundings of the square and of the divisor make the quotient too large.
    let error = (head * head - square) + (size - head) * (size + head) + (size + size - (divisor - 1.0)) / divisor;
    let (quotient, excess) = ((-square).exp() / divisor, ((size - 3.0) / (size + 3.0)).fitted(ERFC));
    let tail = quotient + quotient * (excess - error * (excess + 1.0));
    let near = (1.0 - x) - x * square.fitted(ERF_NEAR_ZERO);
    size.lt(0.5).pick(near, x.lt(0.0).pick(2.0 - tail, tail))
}

/// The sum of `B(k) / (divisor(k) x^(k - 2))` over the even `k`.
fn asymptotic(x: Expr, divisor: fn(f64) -> f64) -> Expr {
    let terms = BERNOULLI[..x.by_type(4, 9)].iter().enumerate();
    (1.0 / x / x).polynomial(terms.map(|(index, number)| number / divisor(2.0 * (index + 1) as f64)))
}

/// Lowers `x` by whole steps until it is under 3, and passes `total` through `gather` with each value that it takes.
/// Gives its distance from 2 and the total. An `x` under 1 counts as `x + 1`.
fn descend<'a>(x: Expr<'a>, total: f64, gather: fn(Expr<'a>, Expr<'a>) -> Expr<'a>) -> [Expr<'a>; 2] {
    let [x, total] = (3..FAR).fold([x, x.like(total)], |[x, total], _| {
        [x.lt(3.0).pick(x, x - 1.0), x.lt(3.0).pick(total, gather(total, x - 1.0))]
    });
    [x - x.lt(1.0).pick(x.like(1.0), 2.0), total]
}

pub fn lgamma(x: Expr) -> Expr {
    let size = x.abs();
    let ([t, product], is_low, is_near) = (descend(size, 1.0, |a, b| a * b), size.lt(1.0), size.lt(f64::from(FAR)));
    let [log_head, log_rest] = log_parts(is_near.pick(is_low.pick(size, product), size));
    let middle = t * is_low.pick(size, t + 1.0) * t.fitted(LGAMMA);
    let near = is_low.pick(middle - log_rest - log_head, middle + log_rest + log_head);
    // Stirling's series, whose constant is `(log(2 pi) - 1) / 2`.
    let series = asymptotic(size, |k| k * (k - 1.0)) / size + 0.4189385332046727;
    let of_size = is_near.pick(near, (size - 0.5) * (log_head - 1.0 + log_rest) + series);

    let fraction = (size - round(size)).abs();
    let reflected = -(size * (fraction * PI).sin() * (1.0 / PI)).log() - of_size;
    let value = x.lt(-0.125 / x.coarse()).pick(reflected, of_size);
    let is_pole = x.lt(0.5) & fraction.eq(0.0);
    x.is_finite().pick(is_pole.pick(x.like(f64::INFINITY), value), x)
}

pub fn digamma(x: Expr) -> Expr {
    let is_negative = x.lt(0.0);
    let y = is_negative.pick(1.0 - x, x);
    let ([t, sum], is_low) = (descend(y, 0.0, |sum, y| sum + 1.0 / y), y.lt(1.0));
    // The root, less 2.
    let root = x.split([-0.5383678550316376, -1.5522348162858677e-17]);
    let near = (t - root[0] - root[1]) * t.fitted(DIGAMMA) + is_low.pick(-1.0 / y, sum);
    let far = y.log() - (asymptotic(y, |k| k) / y + 0.5) / y;
    let value = y.lt(f64::from(FAR)).pick(near, far);

    let fraction = x - round(x);
    let reflected = fraction.eq(0.0).pick(x.like(f64::NAN), value - PI / (fraction * PI).tan());
    is_negative.pick(reflected, value)
}

/// The derivative of `digamma`. Its own derivatives follow from this formula.
pub fn trigamma(x: Expr) -> Expr {
    let (is_negative, steps) = (x.lt(0.0), x.by_type(6, 12));
    let y = is_negative.pick(1.0 - x, x);
    let far = y + f64::from(steps);
    let series = ((asymptotic(far, |_| 1.0) / far + 0.5) / far + 1.0) / far;
    let value = (0..steps).rev().map(|step| y + f64::from(step)).fold(series, |sum, y| sum + 1.0 / (y * y));
    let cosecant = PI / ((x - x.whole(Composite::Round, &[])) * PI).sin();
    is_negative.pick(cosecant * cosecant - value, value)
}
