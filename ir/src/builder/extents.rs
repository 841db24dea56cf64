//! What a function over the builder needs of an extent, whether that is known yet or not.

use super::Builder;
use crate::{Constant, DType, Extent, Literal, Op, ReduceOp, Result, Value};

impl Builder {
    /// 0, 1, 2 and so on, one for each position along `axis` of `x`.
    pub(super) fn positions(&mut self, x: Value, axis: usize, dtype: DType) -> Result<Value> {
        if let Some(length) = self.ty(x).extents[axis].known() {
            let positions: Vec<_> = (0..length).map(|position| Literal::Int(position as i128)).collect();
            return Ok(self.constant(Constant::from_literals(dtype, &[length], &positions)?));
        }
        let ones = self.ones_along(x, axis)?;
        let counts = self.cumsum(ones, None)?;
        let positions = self.subtract(counts, 1)?;
        self.convert(positions, dtype)
    }

    /// The extent of `axis` of `x`, as an `i64`.
    pub(super) fn length(&mut self, x: Value, axis: usize) -> Result<Value> {
        let ones = self.ones_along(x, axis)?;
        self.sum(ones, None, false)
    }

    fn ones_along(&mut self, x: Value, axis: usize) -> Result<Value> {
        let others: Vec<usize> = (0..self.ty(x).rank()).filter(|&other| other != axis).collect();
        let blank = self.blank_without(x, &others, false)?;
        self.where_(blank, 1, 1)
    }

    /// A `bool` in the shape of a reduction of `x` over `axes`, whose values mean nothing. No shape can name an
    /// inferred extent, but the sum of no elements has it.
    pub(super) fn blank_without(&mut self, x: Value, axes: &[usize], keepdims: bool) -> Result<Value> {
        let none = axes.iter().try_fold(x, |x, &axis| self.slice(x, 0, 0, axis as i64))?;
        let none = self.convert(none, DType::Bool)?;
        self.push(Op::Reduce { op: ReduceOp::Sum, axes: axes.into(), keepdims }, &[none])
    }

    /// `x` with a new `axis` of extent 1.
    pub(super) fn with_unit_axis(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut extents = self.ty(x).extents.clone();
        if extents.contains(&Extent::Inferred) {
            return self.push(Op::Stack { axis }, &[x]);
        }
        extents.insert(axis, Extent::Known(1));
        self.reshape(x, extents)
    }
}
