//! The reference backend.

use einjit_runtime::interpreter;

use crate::{BackendFunctions, BinaryOp, CompareOp, DType, ReduceOp, Result, Semiring, Subscripts, Tensor, UnaryOp};

/// Every operation on every element type, in plain loops over [`Tensor`]s. It keeps the defaults of `add`, `subtract`,
/// `multiply`, `divide`, `select`, `slice`, `softmax` and `stop_gradient`.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReferenceFunctions;

impl BackendFunctions for ReferenceFunctions {
    type Array = Tensor;

    fn exp(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Exp, x)
    }

    fn log(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Log, x)
    }

    fn sum(&self, x: &Tensor, axes: &[usize], keepdims: bool) -> Result<Tensor> {
        interpreter::reduce(ReduceOp::Sum, x, axes, keepdims)
    }

    fn max(&self, x: &Tensor, axes: &[usize], keepdims: bool) -> Result<Tensor> {
        interpreter::reduce(ReduceOp::Max, x, axes, keepdims)
    }

    fn min(&self, x: &Tensor, axes: &[usize], keepdims: bool) -> Result<Tensor> {
        interpreter::reduce(ReduceOp::Min, x, axes, keepdims)
    }

    fn logsumexp(&self, x: &Tensor, axes: &[usize], keepdims: bool) -> Result<Tensor> {
        interpreter::reduce(ReduceOp::LogSumExp, x, axes, keepdims)
    }

    fn maximum(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        interpreter::binary(BinaryOp::Maximum, x, y)
    }

    fn minimum(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        interpreter::binary(BinaryOp::Minimum, x, y)
    }

    fn chain_multiply(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        interpreter::binary(BinaryOp::ChainMultiply, x, y)
    }

    fn chain_divide(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        interpreter::binary(BinaryOp::ChainDivide, x, y)
    }

    fn reshape(&self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        x.reshape(shape)
    }

    fn broadcast_to(&self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        x.broadcast_to(shape)
    }

    fn transpose(&self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        x.transpose(axes)
    }

    fn stack(&self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        interpreter::stack(parts, axis)
    }

    fn concat(&self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        interpreter::concat(parts, axis)
    }

    fn take(&self, x: &Tensor, indices: &Tensor, axis: usize) -> Result<Tensor> {
        interpreter::take(x, indices, axis)
    }

    fn take_along_axis(&self, x: &Tensor, indices: &Tensor, axis: usize) -> Result<Tensor> {
        interpreter::take_along_axis(x, indices, axis)
    }

    fn scatter_add(&self, x: &Tensor, indices: &Tensor, values: &Tensor, axis: usize) -> Result<Tensor> {
        interpreter::scatter_add(x, indices, values, axis)
    }

    fn einsum(&self, subscripts: &Subscripts, operands: &[Tensor], path: Option<&[Vec<usize>]>) -> Result<Tensor> {
        interpreter::einsum(subscripts, operands, Semiring::Sum, path)
    }

    fn semiring_einsum(
        &self,
        semiring: Semiring,
        subscripts: &Subscripts,
        operands: &[Tensor],
        path: Option<&[Vec<usize>]>,
    ) -> Result<Tensor> {
        interpreter::einsum(subscripts, operands, semiring, path)
    }

    fn negate(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Negate, x)
    }

    fn conj(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Conj, x)
    }

    fn abs(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Abs, x)
    }

    fn sqrt(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Sqrt, x)
    }

    fn tanh(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Tanh, x)
    }

    fn sin(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Sin, x)
    }

    fn cos(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Cos, x)
    }

    fn tan(&self, x: &Tensor) -> Result<Tensor> {
        interpreter::unary(UnaryOp::Tan, x)
    }

    fn compare(&self, op: CompareOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        interpreter::compare(op, x, y)
    }

    fn where_(&self, condition: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        interpreter::where_(condition, x, y)
    }

    fn cast(&self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        interpreter::cast(x, dtype)
    }

    fn finish_output(&self, x: &Tensor) -> Result<Tensor> {
        x.to_row_major()
    }
}
