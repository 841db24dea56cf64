//! The kin of `exp`. They reduce their own argument, since the rounding of `exp` would grow in them.

use std::f64::consts::LOG2_E;

use super::bits::LN_2;
use super::expr::Expr;

/// `cosh(r) - 1` and `sinh(r) - r`, for `|r| <= ln(2) / 2`.
fn even_and_odd(r: Expr) -> [Expr; 2] {
    let (square, degree) = (r * r, r.by_type(8, 14));
    let terms = |first: u32| (first..degree + 1).step_by(2).map(|k| 1.0 / (1..=k).map(f64::from).product::<f64>());
    [square * square.polynomial(terms(2)), r * square * square.polynomial(terms(3))]
}

/// `exp(x)` is `2^n (1 + even + head + odd)`, in which `head` is exact and `even` is even in `x - n ln 2`.
struct Reduced<'a> {
    n: Expr<'a>,
    head: Expr<'a>,
    even: Expr<'a>,
    odd: Expr<'a>,
}

fn reduce(x: Expr) -> Reduced {
    let (n, ln2) = ((x * LOG2_E).nearest(), x.split(LN_2));
    let (head, rest) = (x - n * ln2[0], n * ln2[1]);
    let [even, odd] = even_and_odd(head - rest);
    Reduced { n, head, even, odd: odd - rest }
}

pub fn expm1(x: Expr) -> Expr {
    let Reduced { n, head, even, odd } = reduce(x.max(-40.0).min((x.bias() + 1.25) * LN_2[0]));
    // `2^n` can overflow where the result does not.
    let half = (n - 1.0).power_of_two();
    let value = ((half - 0.5) + half * head + half * (even + odd)) * 2.0;
    x.abs().lt(0.25 / x.coarse()).pick(x, value)
}

pub fn exp2(x: Expr) -> Expr {
    let x = x.max(-1.5 * x.bias()).min(1.5 * x.bias());
    let (n, half) = (x.nearest(), (x * 0.5).nearest());
    let r = (x - n) * LN_2[0];
    let [even, odd] = even_and_odd(r);
    // Two factors, so that subnormal results and those near overflow come out right.
    (r + (even + odd) + 1.0) * half.power_of_two() * (n - half).power_of_two()
}

/// `(exp(|x|) + sign exp(-|x|)) / 2`
fn hyperbolic(x: Expr, sign: f64) -> Expr {
    let Reduced { n, head, even, odd } = reduce(x.abs().min((x.bias() + 3.0) * LN_2[0]));
    // A part of a large exponent is kept for the end, so that nothing overflows early.
    let kept = n.gt(64.0).pick(x.like(32.0), 0.0);
    let (up, down) = ((n - kept - 1.0).power_of_two(), (kept - n - 1.0).power_of_two() * sign);
    let (value, slope) = (up + down, up - down);
    let lost = (up - value) + down;
    (value + (slope * head + (slope * odd + value * even + lost))) * kept.power_of_two()
}

pub fn sinh(x: Expr) -> Expr {
    hyperbolic(x, -1.0).signed_as(x)
}

pub fn cosh(x: Expr) -> Expr {
    hyperbolic(x, 1.0)
}

/// `exp(-|x|)`. Through `abs`, its derivative at 0 would be that of neither side.
pub fn decay(x: Expr) -> Expr {
    x.lt(0.0).pick(x, -x).exp()
}
