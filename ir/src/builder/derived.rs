//! NumPy's functions that are short for a few operations.

use super::{Builder, Operand};
use crate::infer::Operands;
use crate::{BinaryOp, DType, Error, ErrorKind, Literal, Op, ReduceOp, Result, Value};

/// Multiplying out a higher power of a real float would round too often.
const MOST_FLOAT_FACTORS: i128 = 4;
/// As far as NumPy multiplies out complex powers.
const MOST_COMPLEX_FACTORS: i128 = 100;

impl Builder {
    /// `x` to the power `y`, exact wherever a real result is representable.
    pub fn pow(&mut self, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
        let (x, y) = (x.into(), y.into());
        let promoted = self.result_type(&[x, y])?;
        let dtype = if promoted == DType::Bool { DType::I8 } else { promoted };
        let x = self.convert(x, dtype)?;
        let Operand::Literal(literal) = y else { return self.binary(BinaryOp::Power, x, y) };
        if literal == Literal::Float(0.5) {
            return self.sqrt(x);
        }
        let multiplied = match dtype {
            _ if dtype.is_complex() => -MOST_COMPLEX_FACTORS..=MOST_COMPLEX_FACTORS,
            _ if dtype.is_float() => -2..=MOST_FLOAT_FACTORS,
            _ if literal.to_i128() < 0 => return self.refuse(&[x], "integers have no negative powers"),
            _ => 0..=u64::MAX.into(),
        };
        match (literal.to_i128(), self.shape(x)) {
            (count, _) if !multiplied.contains(&count) || !literal.fits(DType::I64) => {
                self.binary(BinaryOp::Power, x, y)
            }
            (0, None) => self.binary(BinaryOp::Power, x, y),
            (0, Some(shape)) => {
                let one = self.scalar(1.0, dtype);
                self.broadcast_to(one, shape)
            }
            (count, _) => self.multiply_out(x, count),
        }
    }

    fn multiply_out(&mut self, x: Value, count: i128) -> Result<Value> {
        let dtype = self.ty(x).dtype;
        let mut factor = if (-1..=2).contains(&count) { x } else { self.convert(x, dtype.working())? };
        if count < 0 {
            factor = self.divide(1, factor)?;
        }
        let mut result = factor;
        for bit in (0..count.abs().ilog2()).rev() {
            result = self.multiply(result, result)?;
            if count.abs() >> bit & 1 == 1 {
                result = self.multiply(result, factor)?;
            }
        }
        self.convert(result, dtype)
    }

    /// NumPy's `x @ y`.
    pub fn matmul(&mut self, x: Value, y: Value) -> Result<Value> {
        let (left, right) = (&self.checked_ty(x)?.extents, &self.checked_ty(y)?.extents);
        let (rows, columns) = (if left.len() > 1 { "i" } else { "" }, if right.len() > 1 { "k" } else { "" });
        // An einsum would stretch an inner extent of 1.
        match (left.last(), right.get(right.len().saturating_sub(2))) {
            (Some(inner), Some(other)) if inner.known().zip(other.known()).is_none_or(|(a, b)| a == b) => {
                self.einsum(&format!("...{rows}j,...j{columns}->...{rows}{columns}"), &[x, y])
            }
            _ => self.refuse(&[x, y], "a matrix product needs equal inner extents"),
        }
    }

    /// A sum that is taken in `dtype`, if one is given.
    pub(crate) fn sum_in(
        &mut self,
        x: Value,
        axes: Option<&[i64]>,
        keepdims: bool,
        dtype: Option<DType>,
    ) -> Result<Value> {
        let Some(dtype) = dtype else { return self.sum(x, axes, keepdims) };
        let (axes, x) = (self.axis_set(x, axes)?, self.convert(x, dtype)?);
        self.push(Op::Reduce { op: ReduceOp::Sum, axes, keepdims }, &[x])
    }

    pub(crate) fn reverse_axes(&mut self, x: Value) -> Result<Value> {
        let axes = (0..self.checked_ty(x)?.rank()).rev().collect();
        self.push(Op::Transpose { axes }, &[x])
    }

    /// An error that shows the types of `operands`.
    pub(super) fn refuse<T>(&self, operands: &[Value], message: impl Into<String>) -> Result<T> {
        self.refuse_with(operands, Error::new(ErrorKind::Value, message))
    }

    pub(super) fn refuse_with<T>(&self, operands: &[Value], error: Error) -> Result<T> {
        self.located(Err(Operands::new(&self.program, operands).annotate(error)))
    }
}
