//! Which element types each operation takes and gives.

use super::Operands;
use crate::error::bail;
use crate::{BinaryOp, CompareOp, DType, Op, ReduceOp, Result, Semiring, UnaryOp};

/// The element types that an operation computes on.
#[derive(Clone, Copy)]
enum Domain {
    Any,
    Numbers,
    Ordered,
    Inexact,
    Floats,
}

pub(super) fn result_dtype(op: &Op, operands: Operands) -> Result<DType> {
    // The operand that steers, rather than supplies, the result.
    let steering = match op {
        Op::Input { .. } => bail!(Value, "an input is declared with its name and type, not pushed"),
        Op::Constant(constant) => return Ok(constant.dtype()),
        Op::Cast(dtype) => return Ok(*dtype),
        Op::Where => {
            if operands.ty(0).dtype != DType::Bool {
                bail!(Type, "the condition of `where` must be bool, not {}", operands.ty(0).dtype);
            }
            Some(0)
        }
        Op::Take { .. } | Op::TakeAlongAxis { .. } | Op::ScatterAdd { .. } => {
            if !operands.ty(1).dtype.is_integer() {
                bail!(Type, "the indices of `{}` must be integers, not {}", op.name(), operands.ty(1).dtype);
            }
            Some(1)
        }
        _ => None,
    };
    let dtype = operands.ty(usize::from(steering == Some(0))).dtype;
    let mut supplying = operands.types().enumerate().filter(|&(position, _)| Some(position) != steering);
    if let Some((_, other)) = supplying.find(|(_, ty)| ty.dtype != dtype) {
        bail!(Type, "the operands of `{}` must have one element type, but are {dtype} and {}", op.name(), other.dtype);
    }

    let (allowed, wanted) = match domain(op) {
        Domain::Any => (true, ""),
        Domain::Numbers => (dtype != DType::Bool, "numbers"),
        Domain::Ordered => (!dtype.is_complex(), "real operands"),
        Domain::Inexact => (dtype.is_inexact(), "floating-point operands"),
        Domain::Floats => (dtype.is_float(), "real floating-point operands"),
    };
    match op {
        Op::Einsum { semiring, .. } if !allowed => bail!(Type, "the {semiring} semiring takes {wanted}, not {dtype}"),
        _ if !allowed => bail!(Type, "`{}` takes {wanted}, not {dtype}", op.name()),
        Op::Compare(_) => Ok(DType::Bool),
        Op::Unary(UnaryOp::Abs) => Ok(dtype.real()),
        _ => Ok(dtype),
    }
}

fn domain(op: &Op) -> Domain {
    match op {
        Op::Unary(UnaryOp::Negate) | Op::Binary(BinaryOp::Subtract) => Domain::Numbers,
        Op::Unary(UnaryOp::Abs | UnaryOp::Conj | UnaryOp::StopGradient)
        | Op::Compare(CompareOp::Equal | CompareOp::NotEqual) => Domain::Any,
        Op::Unary(_) | Op::Binary(BinaryOp::Divide | BinaryOp::ChainMultiply | BinaryOp::ChainDivide) => {
            Domain::Inexact
        }
        Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum)
        | Op::Compare(_)
        | Op::Reduce { op: ReduceOp::Max | ReduceOp::Min, .. }
        | Op::NonNegative { .. } => Domain::Ordered,
        Op::Einsum { semiring: Semiring::Log | Semiring::Max, .. }
        | Op::Reduce { op: ReduceOp::LogSumExp, .. }
        | Op::Softmax { .. } => Domain::Floats,
        _ => Domain::Any,
    }
}
