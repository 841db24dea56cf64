//! Bounds for elementwise operations on complex numbers, from bounds on their derivatives.

use crate::{BinaryOp, UnaryOp};
use num_complex::Complex64;

use super::format::{FUNCTION_ULPS, Format};
use super::{Ball, UNKNOWN};

/// A complex function takes a few real ones, in the interpreter too.
const ULPS: f64 = 4.0 * FUNCTION_ULPS;

/// Whether the square of `ball` neither overflows nor underflows. Libraries differ widely beyond that.
fn is_moderate(ball: Ball, format: Format) -> bool {
    let limit = format.largest.sqrt() / 16.0;
    ball.is_finite() && ball.size() + ball.radius < limit && (ball.size() == 0.0 || ball.size() > 1.0 / limit)
}

pub fn unary(op: UnaryOp, x: Ball, result: Complex64, format: Format) -> f64 {
    let (z, radius, size) = (x.center, x.radius, result.norm());
    // Each arm gives how far the true value can move, and the size that rounding errors are relative to.
    let (spread, scale) = match op {
        _ if !is_moderate(x, format) => return UNKNOWN,
        UnaryOp::Abs => (radius, size),
        UnaryOp::Exp => ((size + format.tiny) * radius.exp_m1(), size),
        UnaryOp::Log | UnaryOp::Sqrt if meets_cut(x) => return UNKNOWN,
        UnaryOp::Log => (radius / (x.size() - radius), size + 1.0),
        UnaryOp::Sqrt => (radius / (x.size() - radius).sqrt(), size),
        UnaryOp::Sin | UnaryOp::Cos => (radius * (z.im.abs() + radius).cosh(), z.im.cosh()),
        UnaryOp::Tan | UnaryOp::Tanh if radius * (1.0 + size) > 0.01 => return UNKNOWN,
        UnaryOp::Tan | UnaryOp::Tanh => (2.0 * radius * (1.0 + size * size), 1.0 + size * size),
        _ => panic!("{op:?} has no error bound yet"),
    };
    format.round(scale.max(size) * 2.0, spread, ULPS / 2.0)
}

pub fn binary(op: BinaryOp, x: Ball, y: Ball, result: Complex64, format: Format) -> f64 {
    let (exact, size) = (x.is_integer() && y.is_integer(), result.norm());
    match op {
        BinaryOp::ChainMultiply | BinaryOp::ChainDivide if x.is_exact() && x.size() == 0.0 => 0.0,
        _ if !is_moderate(x, format) || !is_moderate(y, format) => UNKNOWN,
        BinaryOp::Divide | BinaryOp::ChainDivide if y.size() <= 2.0 * y.radius => UNKNOWN,
        BinaryOp::Divide | BinaryOp::ChainDivide => {
            format.round(size, (x.radius + size * y.radius) / (y.size() - y.radius), 8.0)
        }
        BinaryOp::Power => power(x, y, size, format),
        _ if exact && format.holds_integers_to(size) => 0.0,
        BinaryOp::Add | BinaryOp::Subtract => format.round(size, x.radius + y.radius, 2.0),
        BinaryOp::Multiply | BinaryOp::ChainMultiply => {
            format.round(size, x.size() * y.radius + (y.size() + y.radius) * x.radius, 4.0)
        }
        _ => panic!("{op:?} has no error bound yet"),
    }
}

/// An error in `y log x` is a relative error in the power.
fn power(x: Ball, y: Ball, size: f64, format: Format) -> f64 {
    let (log, exponent) = (x.center.ln().norm() + 1.0, y.size() + y.radius);
    if meets_cut(x) || exponent * log > format.largest.ln() / 4.0 {
        return UNKNOWN;
    }
    let moved = exponent * x.radius / (x.size() - x.radius) + y.radius * log;
    format.round(size * (1.0 + exponent * log), size * moved.exp_m1(), ULPS)
}

/// Whether `x` may be 0, or on either side of the negative axis.
fn meets_cut(x: Ball) -> bool {
    x.center.re <= 2.0 * x.radius && x.center.im.abs() <= 2.0 * x.radius
}
