//! The elementary and special functions that are written in terms of other operations.

use super::{Builder, Operand};
use crate::{BinaryOp, CompareOp, Composite, DType, Op, Result, Value};

impl Builder {
    /// A function such as `erf` or `hypot`, of as many `operands` as it takes. They broadcast.
    pub fn composite(&mut self, op: Composite, operands: &[Operand]) -> Result<Value> {
        let dtype = match (op, self.result_type(operands)?, operands) {
            (Composite::Sign, dtype, &[Operand::Value(z)]) if dtype.is_complex() => return self.complex_sign(z),
            (Composite::Round, DType::Bool, _) => DType::F16,
            (Composite::Sign, DType::Bool, _) => DType::Bool,
            // Each becomes a float first, which may be smaller than that of their common integer type.
            (_, dtype, &[Operand::Value(x), Operand::Value(y)]) if !dtype.is_inexact() => {
                DType::promote_all([x, y].map(|x| op.domain().promote(self.ty(x).dtype)))
            }
            (_, dtype, _) => op.domain().promote(dtype),
        };
        let operands = self.convert_all(operands, dtype)?;
        self.push(Op::Composite(op), &operands)
    }

    /// The angle of `z` from the positive real axis, from `-pi` to `pi`.
    pub fn angle(&mut self, z: Value) -> Result<Value> {
        let dtype = self.checked_ty(z)?.dtype;
        if !dtype.is_complex() {
            return self.atan2(0, z);
        }
        let (real, imaginary) = (self.cast(z, dtype.real())?, self.imag(z)?);
        self.atan2(imaginary, real)
    }

    /// `z / |z|`, which unlike a real sign has a derivative.
    fn complex_sign(&mut self, z: Value) -> Result<Value> {
        let (size, real, imaginary) = (self.abs(z)?, self.cast(z, self.ty(z).dtype.real())?, self.imag(z)?);
        let is_zero = self.compare(CompareOp::Equal, size, 0)?;
        let mut unit = |own, other| {
            let (share, sign) = (self.divide(own, size)?, self.sign(own)?);
            let (is_infinite, is_other_infinite) = (self.isinf(own)?, self.isinf(other)?);
            let is_alone = self.compare(CompareOp::Greater, is_infinite, is_other_infinite)?;
            let is_on_axis = self.binary(BinaryOp::BitwiseOr, is_zero, is_alone)?;
            self.where_(is_on_axis, sign, share)
        };
        let parts = (unit(real, imaginary)?, unit(imaginary, real)?);
        self.complex(parts.0, parts.1)
    }
}
