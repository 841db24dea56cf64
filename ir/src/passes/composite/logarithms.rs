//! The kin of `log`.

use std::f64::consts::{LOG2_E, LOG10_2, LOG10_E};

use super::bits::{LN_2, Precise};
use super::exponentials::decay;
use super::expr::Expr;
use super::fits::ATANH;

/// `2 atanh(s) / s - 2`
fn atanh_excess(s: Expr) -> Expr {
    s * s * (s * s).fitted(ATANH)
}

/// A logarithm of a positive, finite `x` as a sum of two, given those of 2 and of `e` in that base.
fn logarithm(x: Expr, of_two: Precise, of_e: Precise) -> [Expr; 2] {
    let [n, mantissa] = x.exponent_and_mantissa();
    // log(1 + f) = 2 atanh(s), and 2 s = f - f^2 / 2 + s f^2 / 2
    let f = mantissa - 1.0;
    let (s, half_square) = (f / (f + 2.0), f * f * 0.5);
    let head = (f - half_square).head(2);
    let rest = (f - head - half_square) + s * (half_square + atanh_excess(s));
    let ([two_head, two_rest], [e_head, e_rest]) = (x.split(of_two), x.split(of_e));
    let (head, rest) = if e_head == 1.0 { (head, rest) } else { (head * e_head, head * e_rest + rest * of_e[0]) };
    let whole = n * two_head;
    let sum = whole + head;
    [sum, (whole - sum + head) + (rest + n * two_rest)]
}

/// `log(x)` as a sum of two, which is more precise than the primitive.
pub fn log_parts(x: Expr) -> [Expr; 2] {
    logarithm(x, LN_2, [1.0, 0.0])
}

/// The sum of the parts of a logarithm of `x`, or its value where `x` is not positive and finite.
fn completed<'a>(x: Expr<'a>, [head, rest]: [Expr<'a>; 2]) -> Expr<'a> {
    let of_others = x.eq(0.0).pick(x.like(f64::NEG_INFINITY), x.lt(0.0).pick(x.like(f64::NAN), x));
    (x.gt(0.0) & x.lt(f64::INFINITY)).pick(head + rest, of_others)
}

pub fn log2(x: Expr) -> Expr {
    completed(x, logarithm(x, [1.0, 0.0], [LOG2_E, 2.0355273740931033e-17]))
}

pub fn log10(x: Expr) -> Expr {
    completed(x, logarithm(x, [LOG10_2, -2.8037281277851704e-18], [LOG10_E, 1.098319650216765e-17]))
}

pub fn log1p(x: Expr) -> Expr {
    let sum = x + 1.0;
    let value = sum.log() + (x - (sum - 1.0)).chain_divide(sum);
    // The zeros and infinity are their own results.
    (x.abs() + x).eq(x).pick(x, value)
}

/// `log(1 + x + y)`, as if the sums were exact.
fn log1p_of_sum<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [inner, first_loss] = x.two_sum(y);
    let [sum, second_loss] = inner.two_sum(x.like(1.0));
    let [head, rest] = log_parts(sum);
    completed(sum, [head, rest + (first_loss + second_loss) / sum])
}

/// `log(1 + x + y)`, where `y` approaches `x` and may overflow.
fn log1p_of_near_double<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let is_large = x.gt(x.coarse() * 8.0);
    log1p_of_sum(x, is_large.pick(x.like(0.0), y)) + is_large.pick(x.like(LN_2[0]), 0.0)
}

pub fn asinh(x: Expr) -> Expr {
    log1p_of_near_double(x.abs(), x * x / ((x * x + 1.0).sqrt() + 1.0)).signed_as(x)
}

pub fn acosh(x: Expr) -> Expr {
    let t = x - 1.0;
    x.lt(1.0).pick(x.like(f64::NAN), log1p_of_near_double(t, (t + t + t * t).sqrt()))
}

pub fn atanh(x: Expr) -> Expr {
    let size = x.abs();
    let value = log1p_of_sum(size + size, (size + size) * size / (1.0 - size)) * 0.5;
    size.gt(1.0).pick(x.like(f64::NAN), value.signed_as(x))
}

/// `log1p` from 0 to 1, which needs no reduction.
fn log1p_of_fraction(x: Expr) -> Expr {
    let s = x / (x + 2.0);
    x - s * (x - atanh_excess(s))
}

pub fn log_add_exp<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    // Equal infinities have no difference.
    let gap = x.eq(y).pick(x.like(0.0), -(x - y).abs());
    x.gt(y).pick(x, y) + log1p_of_fraction(gap.exp())
}

pub fn log_sigmoid(x: Expr) -> Expr {
    x.lt(0.0).pick(x, -0.0) - log1p_of_fraction(decay(x))
}

pub fn logit(p: Expr) -> Expr {
    // From a quarter on, `2 p - 1` is exact.
    p.lt(0.25).pick((p / (1.0 - p)).log(), log1p((p + p - 1.0) / (1.0 - p)))
}
