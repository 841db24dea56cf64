//! Which element types each operation takes and gives.

use super::Operands;
use crate::error::bail;
use crate::{DType, Op, Result, UnaryOp};

pub(super) fn result_dtype(op: &Op, operands: Operands) -> Result<DType> {
    let steering = op.steering_operand();
    match (op, steering.map(|position| operands.ty(position).dtype)) {
        (Op::Input { .. }, _) => bail!(Value, "an input is declared with its name and type, not pushed"),
        (Op::Constant(constant), _) => return Ok(constant.dtype()),
        (Op::Cast(dtype), _) => return Ok(*dtype),
        (&Op::Bitcast(to), _) => {
            let from = operands.ty(0).dtype;
            let is_number = |dtype: DType| dtype.is_integer() || dtype.is_float();
            let has_integer = from.size() == to.size() && (from.is_integer() || to.is_integer());
            if (has_integer && is_number(from) && is_number(to)) || (from != to && from.real() == to.real()) {
                return Ok(to);
            }
            bail!(
                Type,
                "`bitcast` cannot read {from} as {to}: it takes types of one size of which one is an integer, or a complex type and that of its parts"
            );
        }
        (Op::Where, Some(DType::Bool)) | (_, None) => {}
        (Op::Where, Some(dtype)) => bail!(Type, "the condition of `where` must be bool, not {dtype}"),
        (_, Some(dtype)) if dtype.is_integer() => {}
        (_, Some(dtype)) => bail!(Type, "the indices of `{}` must be integers, not {dtype}", op.name()),
    }
    let dtype = operands.ty(usize::from(steering == Some(0))).dtype;
    let mut supplying = operands.types().enumerate().filter(|&(position, _)| Some(position) != steering);
    if let Some((_, other)) = supplying.find(|(_, ty)| ty.dtype != dtype) {
        bail!(Type, "the operands of `{}` must have one element type, but are {dtype} and {}", op.name(), other.dtype);
    }
    match (op, op.signature().1.refuses(dtype)) {
        (Op::Einsum { semiring, .. }, Some(wanted)) => {
            bail!(Type, "the {semiring} semiring takes {wanted}, not {dtype}")
        }
        (_, Some(wanted)) => bail!(Type, "`{}` takes {wanted}, not {dtype}", op.name()),
        (Op::Compare(_), None) => Ok(DType::Bool),
        (Op::Composite(op), None) if op.is_predicate() => Ok(DType::Bool),
        (Op::Position { .. }, None) => Ok(DType::I64),
        (Op::Unary(UnaryOp::Abs), None) => Ok(dtype.real()),
        (_, None) => Ok(dtype),
    }
}
