//! Operations on each element.

use std::cmp::Ordering;

use einjit_ir::{BinaryOp, CompareOp, DType, Error, ErrorKind, Result, UnaryOp};

use super::array::{Array, room_for};
use super::complex::{complex_divide, complex_function, complex_power};
use super::number::{Number, store, with_number};
use super::{broadcast_shapes, common_dtype, not_defined, value_error};
use crate::Tensor;
use crate::tensor::layout::zip_axes;
use crate::watch::Pace;

/// MinGW's is over 100 ulp off for most large results, and `libm`'s only for exponents beyond 2^31.
pub(super) fn pow(x: f64, y: f64) -> f64 {
    if cfg!(all(windows, target_env = "gnu")) { libm::pow(x, y) } else { x.powf(y) }
}

/// `op(x)`
pub fn unary(op: UnaryOp, x: &Tensor) -> Result<Tensor> {
    let dtype = x.dtype();
    let refuse = || not_defined(op, dtype);
    if op == UnaryOp::StopGradient {
        Ok(x.clone())
    } else if dtype.is_complex() {
        let result = match (op, dtype) {
            (UnaryOp::Abs, DType::C64) => DType::F32,
            (UnaryOp::Abs, _) => DType::F64,
            _ => dtype,
        };
        map(x, result, complex_function(op).ok_or_else(refuse)?)
    } else if dtype.is_float() {
        map(x, dtype, real_function(op).ok_or_else(refuse)?)
    } else {
        match op {
            UnaryOp::Negate if dtype != DType::Bool => map(x, dtype, i128::wrapping_neg),
            UnaryOp::Abs => map(x, dtype, i128::abs),
            UnaryOp::Conj => Ok(x.clone()),
            _ => Err(refuse()),
        }
    }
}

fn real_function(op: UnaryOp) -> Option<fn(f64) -> f64> {
    Some(match op {
        UnaryOp::Negate => |x| -x,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Log => f64::ln,
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Tanh => f64::tanh,
        // Some C libraries, such as MinGW's, are far off for large angles.
        UnaryOp::Sin => libm::sin,
        UnaryOp::Cos => libm::cos,
        UnaryOp::Tan => libm::tan,
        UnaryOp::Abs => f64::abs,
        UnaryOp::Conj => |x| x,
        _ => return None,
    })
}

fn integer_power(x: i128, y: i128) -> i128 {
    if y < 0 && x.abs() != 1 {
        return 0;
    }
    (0..=u64::BITS).rev().fold(1, |result: i128, bit| {
        result.wrapping_mul(result).wrapping_mul(if y.abs() >> bit & 1 == 1 { x } else { 1 })
    })
}

/// The result is cut to its type afterwards.
fn of_whole_numbers(op: BinaryOp) -> Option<fn(i128, i128) -> i128> {
    fn floor_divide(x: i128, y: i128) -> i128 {
        (x * y.signum()).checked_div_euclid(y.abs()).unwrap_or(0)
    }
    Some(match op {
        BinaryOp::FloorDivide => floor_divide,
        BinaryOp::Remainder => |x, y| if y == 0 { 0 } else { x - y * floor_divide(x, y) },
        BinaryOp::Fmod => |x, y| x.checked_rem(y).unwrap_or(0),
        BinaryOp::BitwiseAnd => |x, y| x & y,
        BinaryOp::BitwiseOr => |x, y| x | y,
        BinaryOp::BitwiseXor => |x, y| x ^ y,
        BinaryOp::LeftShift => |x, y| if (0..64).contains(&y) { x << y } else { 0 },
        BinaryOp::RightShift => |x, y| x >> if (0..64).contains(&y) { y } else { 64 },
        _ => return None,
    })
}

fn of_real_quotients(op: BinaryOp) -> Option<fn(f64, f64) -> f64> {
    fn is_past(rest: f64, y: f64) -> bool {
        rest != 0.0 && (rest < 0.0) != (y < 0.0)
    }
    Some(match op {
        BinaryOp::Fmod => |x, y| x % y,
        BinaryOp::Remainder => |x, y| if is_past(x % y, y) { x % y + y } else { (x % y).copysign(y) },
        BinaryOp::FloorDivide => |x, y| {
            let near = (x - x % y) / y - f64::from(is_past(x % y, y));
            if y == 0.0 { x / y } else { (near.floor() + f64::from(near - near.floor() > 0.5)).copysign(x / y) }
        },
        _ => return None,
    })
}

/// `op(x, y)`, with broadcasting.
pub fn binary(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let dtype = common_dtype([x, y])?;
    if let Some(function) = of_whole_numbers(op).filter(|_| !dtype.is_inexact()) {
        zip(x, y, dtype, &function)
    } else if let Some(function) = of_real_quotients(op).filter(|_| dtype.is_float()) {
        zip(x, y, dtype, &function)
    } else if dtype.is_complex() {
        arithmetic(op, x, y, Some(complex_divide), complex_power)
    } else if dtype.is_float() {
        arithmetic::<f64>(op, x, y, Some(|a, b| a / b), pow)
    } else {
        arithmetic::<i128>(op, x, y, None, integer_power)
    }
}

fn arithmetic<N: Number>(
    op: BinaryOp,
    x: &Tensor,
    y: &Tensor,
    divide: Option<fn(N, N) -> N>,
    power: fn(N, N) -> N,
) -> Result<Tensor> {
    let dtype = x.dtype();
    let (function, zero_wins): (fn(N, N) -> N, bool) = match (op, divide) {
        (BinaryOp::Add, _) => (N::plus, false),
        (BinaryOp::Subtract, _) if dtype != DType::Bool => (N::minus, false),
        (BinaryOp::Multiply, _) => (N::times, false),
        (BinaryOp::Divide, Some(divide)) => (divide, false),
        (BinaryOp::Power, _) if dtype != DType::Bool => (power, false),
        (BinaryOp::Maximum, _) => (N::maximum, false),
        (BinaryOp::Minimum, _) => (N::minimum, false),
        (BinaryOp::ChainMultiply, Some(_)) => (N::times, true),
        (BinaryOp::ChainDivide, Some(divide)) => (divide, true),
        _ => return Err(not_defined(op, dtype)),
    };
    zip(x, y, dtype, &|a, b| if zero_wins && a == N::ZERO { N::ZERO } else { function(a, b) })
}

/// `x op y`, with broadcasting.
pub fn compare(op: CompareOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let dtype = common_dtype([x, y])?;
    let holds: fn(Ordering) -> bool = match op {
        CompareOp::Equal => Ordering::is_eq,
        CompareOp::NotEqual => Ordering::is_ne,
        CompareOp::Less => Ordering::is_lt,
        CompareOp::LessEqual => Ordering::is_le,
        CompareOp::Greater => Ordering::is_gt,
        CompareOp::GreaterEqual => Ordering::is_ge,
        _ => return Err(not_defined(op, dtype)),
    };
    with_number!(dtype, N => zip(x, y, DType::Bool, &|a: N, b| {
        if a.order(b).map_or(op == CompareOp::NotEqual, holds) { Number::ONE } else { Number::ZERO }
    }))
}

/// `x` where `condition` is true and `y` elsewhere, with broadcasting.
pub fn where_(condition: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    if condition.dtype() != DType::Bool {
        return Err(Error::new(ErrorKind::Type, format!("a condition must be bool, not {}", condition.dtype())));
    }
    let dtype = common_dtype([x, y])?;
    let shape = broadcast_shapes(condition.shape(), &broadcast_shapes(x.shape(), y.shape())?)?;
    let condition = Array::<i128>::load(condition)?;
    with_number!(dtype, N => {
        let (x, y) = (Array::<N>::load(x)?, Array::<N>::load(y)?);
        let strides = [condition.strides_for(&shape)?, x.strides_for(&shape)?, y.strides_for(&shape)?];
        let mut values = room_for(&shape)?;
        Pace::default().walk(&zip_axes(&shape, strides.each_ref().map(|strides| &strides[..])), [0; 3], |[c, i, j]| {
            values.push(if condition.at(c) != 0 { x.at(i) } else { y.at(j) });
        })?;
        store(&values, dtype, &shape)
    })
}

/// `x` as `dtype`. Integers wrap; floats go to integers toward zero and saturate, with 0 for NaN.
pub fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x.clone()) } else { with_number!(x.dtype(), N => map(x, dtype, |value: N| value)) }
}

/// An error that quotes `name`, if an entry of `x` is negative.
pub fn check_non_negative(x: &Tensor, name: &str) -> Result<()> {
    let negative = with_number!(x.dtype(), N => {
        Array::<N>::load(x)?.values.iter().any(|value| value.order(Number::ZERO) == Some(Ordering::Less))
    });
    if negative { Err(value_error(format!("`{name}` has a negative entry, which has no logarithm"))) } else { Ok(()) }
}

fn map<N: Number>(x: &Tensor, dtype: DType, function: fn(N) -> N) -> Result<Tensor> {
    let (mut values, pace) = (N::load(x, x.shape())?, Pace::default());
    values.iter_mut().try_for_each(|value| pace.step().map(|()| *value = function(*value)))?;
    store(&values, dtype, x.shape())
}

fn zip<N: Number>(x: &Tensor, y: &Tensor, dtype: DType, function: &dyn Fn(N, N) -> N) -> Result<Tensor> {
    let shape = broadcast_shapes(x.shape(), y.shape())?;
    let mut values = room_for(&shape)?;
    let (x, y) = (Array::<N>::load(x)?, Array::<N>::load(y)?);
    let axes = zip_axes(&shape, [&x.strides_for(&shape)?, &y.strides_for(&shape)?]);
    Pace::default().walk(&axes, [0; 2], |[i, j]| values.push(function(x.at(i), y.at(j))))?;
    store(&values, dtype, &shape)
}
