//! Numbers that have no element type yet.

use std::fmt;

use num_complex::Complex64;

use crate::{BinaryOp, DType};

/// A number as Python has it. Beside an array it takes the array's type, unless it is of a higher kind.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Literal {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(Complex64),
}

impl Literal {
    /// The type that it has on its own.
    pub(crate) fn default_dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(int) if int > i64::MAX.into() => DType::U64,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F64,
            Self::Complex(_) => DType::C128,
        }
    }

    /// The type in which it combines with an array of `dtype`.
    pub(crate) fn promote(self, dtype: DType) -> DType {
        match self {
            Self::Int(_) if dtype == DType::Bool => self.default_dtype(),
            Self::Float(_) if !dtype.is_inexact() => DType::F64,
            Self::Complex(_) if !dtype.is_inexact() => DType::C128,
            Self::Complex(_) => dtype.promote(DType::C64),
            _ => dtype,
        }
    }

    pub(crate) fn to_complex(self) -> Complex64 {
        match self {
            Self::Bool(flag) => f64::from(flag).into(),
            Self::Int(int) => (int as f64).into(),
            Self::Float(float) => float.into(),
            Self::Complex(complex) => complex,
        }
    }

    /// Rounds toward zero and saturates, with 0 for NaN.
    pub(crate) fn to_i128(self) -> i128 {
        match self {
            Self::Int(int) => int,
            other => other.to_complex().re as i128,
        }
    }

    /// `-self`, or `None` if it overflows.
    pub(crate) fn negate(self) -> Option<Self> {
        match self {
            Self::Bool(_) | Self::Int(_) => self.to_i128().checked_neg().map(Self::Int),
            Self::Float(float) => Some(Self::Float(-float)),
            Self::Complex(complex) => Some(Self::Complex(-complex)),
        }
    }

    /// One of `+ - * /`, or `None` if an integer overflows.
    pub(crate) fn combine(self, op: BinaryOp, other: Self) -> Option<Self> {
        fn apply<T: num_complex::ComplexFloat>(op: BinaryOp, x: T, y: T) -> T {
            match op {
                BinaryOp::Add => x + y,
                BinaryOp::Subtract => x - y,
                BinaryOp::Multiply => x * y,
                _ => x / y,
            }
        }
        let (x, y) = (self.to_complex(), other.to_complex());
        match (self, op, other) {
            (Self::Complex(_), _, _) | (_, _, Self::Complex(_)) => Some(Self::Complex(apply(op, x, y))),
            (Self::Float(_), _, _) | (_, _, Self::Float(_)) => Some(Self::Float(apply(op, x.re, y.re))),
            (_, BinaryOp::Add, _) => self.to_i128().checked_add(other.to_i128()).map(Self::Int),
            (_, BinaryOp::Subtract, _) => self.to_i128().checked_sub(other.to_i128()).map(Self::Int),
            (_, BinaryOp::Multiply, _) => self.to_i128().checked_mul(other.to_i128()).map(Self::Int),
            _ => Some(Self::Float(x.re / y.re)),
        }
    }

    /// Whether `dtype` holds it, up to a float's rounding.
    pub(crate) fn fits(self, dtype: DType) -> bool {
        let Complex64 { re, im } = self.to_complex();
        match dtype.integer_range() {
            Some(range) => im == 0.0 && re.fract() == 0.0 && range.contains(&self.to_i128()),
            None => im == 0.0 || dtype.is_complex(),
        }
    }
}

impl fmt::Display for Literal {
    /// Writes it as a program's text does.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(flag) => f.write_str(if flag { "True" } else { "False" }),
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(float) if float.is_nan() => f.write_str(if float.is_sign_negative() { "-nan" } else { "nan" }),
            Self::Float(float) => write!(f, "{float:?}"),
            // Arithmetic on `1j` would lose infinities and the signs of zeros.
            Self::Complex(complex) => write!(f, "complex({}, {})", Self::Float(complex.re), Self::Float(complex.im)),
        }
    }
}
