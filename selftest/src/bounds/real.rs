//! Bounds for elementwise operations on real floats, from their values at the ends of their operands' intervals.

use crate::{BinaryOp, UnaryOp};

use super::format::{FUNCTION_ULPS, Format};
use super::{Ball, UNKNOWN, same};

/// The furthest that any of `values` is from `center`.
pub fn spread(center: f64, values: impl IntoIterator<Item = f64>) -> f64 {
    let distance = |value: f64| match same(value, center) {
        true => 0.0,
        false if (value - center).is_nan() => UNKNOWN,
        false => (value - center).abs(),
    };
    values.into_iter().map(distance).fold(0.0, f64::max)
}

pub fn unary(op: UnaryOp, x: Ball, result: f64, format: Format) -> f64 {
    if !x.is_known() || op == UnaryOp::Abs {
        return x.radius;
    }
    let ends = x.ends();
    let around = |value: f64| [value - x.radius, value + x.radius];
    let (values, ulps) = match op {
        UnaryOp::Exp => (ends.map(f64::exp), FUNCTION_ULPS),
        UnaryOp::Log => (ends.map(f64::ln), FUNCTION_ULPS),
        UnaryOp::Sqrt => (ends.map(f64::sqrt), 1.0),
        UnaryOp::Tanh => (ends.map(f64::tanh), FUNCTION_ULPS),
        UnaryOp::Sin => (around(libm::sin(x.center.re)), FUNCTION_ULPS),
        UnaryOp::Cos => (around(libm::cos(x.center.re)), FUNCTION_ULPS),
        UnaryOp::Tan if ends[1] - ends[0] > 1.0 || libm::tan(ends[0]) > libm::tan(ends[1]) => return UNKNOWN,
        UnaryOp::Tan => (ends.map(libm::tan), 2.0 * FUNCTION_ULPS),
        _ => panic!("{op:?} has no error bound yet"),
    };
    // A 16-bit float that overflows may live on in f32.
    let overflows = op == UnaryOp::Exp && values[0] / 2.0 > format.accumulator().largest;
    match spread(result, values) {
        _ if overflows => 0.0,
        spread if result.is_finite() => format.round(result, spread, ulps),
        spread => spread,
    }
}

pub fn binary(op: BinaryOp, x: Ball, y: Ball, result: f64, format: Format) -> f64 {
    let is_zero = |ball: Ball| ball.is_exact() && ball.center.re == 0.0;
    if matches!(op, BinaryOp::ChainMultiply | BinaryOp::ChainDivide) && is_zero(x) {
        return 0.0;
    }
    if !x.is_known() || !y.is_known() {
        return UNKNOWN;
    }
    if op == BinaryOp::Power {
        return power(x, y, result, format);
    }
    if matches!(op, BinaryOp::FloorDivide | BinaryOp::Remainder | BinaryOp::Fmod) {
        // These jump, and the sign of a zero divisor is not tracked.
        return match op {
            _ if !x.is_exact() || !y.is_exact() || is_zero(y) => UNKNOWN,
            BinaryOp::Fmod => 0.0,
            _ if !result.is_finite() => UNKNOWN,
            BinaryOp::FloorDivide if format.holds_integers_to(4.0 * result.abs()) => 0.0,
            BinaryOp::FloorDivide => format.round(result, 1.0, 2.0),
            _ => format.round(result, 0.0, 1.0),
        };
    }
    let divides = matches!(op, BinaryOp::Divide | BinaryOp::ChainDivide);
    let function: fn(f64, f64) -> f64 = match op {
        BinaryOp::Add => |a, b| a + b,
        BinaryOp::Subtract => |a, b| a - b,
        BinaryOp::Multiply | BinaryOp::ChainMultiply => |a, b| a * b,
        _ if divides && is_zero(x) && is_zero(y) => return 0.0,
        _ if divides && y.size() <= 2.0 * y.radius => return UNKNOWN,
        _ if divides => |a, b| a / b,
        BinaryOp::Maximum => |a, b| if a > b || a.is_nan() { a } else { b },
        BinaryOp::Minimum => |a, b| if a < b || a.is_nan() { a } else { b },
        _ => panic!("{op:?} has no error bound yet"),
    };
    let spread = spread(result, x.ends().into_iter().flat_map(|a| y.ends().map(|b| function(a, b))));
    let may_be_zero = !x.is_exact() && x.size() <= 2.0 * x.radius;
    if matches!(op, BinaryOp::Maximum | BinaryOp::Minimum) {
        spread
    } else if !x.is_finite() || !y.is_finite() {
        if may_be_zero && matches!(op, BinaryOp::ChainMultiply | BinaryOp::ChainDivide) { UNKNOWN } else { spread }
    } else if !divides && x.is_integer() && y.is_integer() && format.holds_integers_to(result.abs()) {
        0.0
    } else {
        // A quotient may be a product with a reciprocal.
        format.round(result, spread, if divides { 2.0 } else { 1.0 })
    }
}

/// Away from a base of 0, a power is monotonic in each operand.
fn power(x: Ball, y: Ball, result: f64, format: Format) -> f64 {
    // The sign of a zero is not tracked, and a negative base has only whole powers.
    let is_near_zero = x.size() <= 2.0 * x.radius;
    if (is_near_zero && !(x.is_exact() && y.center.re >= 2.0 * y.radius)) || (x.center.re < 0.0 && !y.is_exact()) {
        return UNKNOWN;
    }
    match spread(result, x.ends().into_iter().flat_map(|a| y.ends().map(|b| a.powf(b)))) {
        0.0 if x.is_integer() && y.is_integer() && y.center.re >= 0.0 && format.holds_integers_to(result.abs()) => 0.0,
        spread if x.is_finite() && y.is_finite() && !result.is_nan() => format.round(result, spread, FUNCTION_ULPS),
        spread => spread,
    }
}
