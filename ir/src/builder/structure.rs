//! The operations that move elements, and how axes are counted.

use super::{Builder, Operand};
use crate::types::counted;
use crate::{Axes, Extent, Op, Result, Value};

impl Builder {
    /// The same elements, row-major, in another shape. One extent may be [`Extent::Inferred`].
    pub fn reshape(&mut self, x: Value, extents: impl IntoIterator<Item: Into<Extent>>) -> Result<Value> {
        self.push(Op::Reshape { extents: extents.into_iter().map(Into::into).collect() }, &[x])
    }

    /// `x`, repeated along new leading axes and along those of extent 1.
    pub fn broadcast_to(&mut self, x: Value, extents: impl IntoIterator<Item: Into<Extent>>) -> Result<Value> {
        self.push(Op::BroadcastTo { extents: extents.into_iter().map(Into::into).collect() }, &[x])
    }

    /// Axis `i` of the result is axis `axes[i]` of `x`.
    pub fn transpose(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let axes = axes.iter().map(|&axis| self.axis(x, axis)).collect::<Result<_>>()?;
        self.push(Op::Transpose { axes }, &[x])
    }

    /// Joins arrays of one shape along a new axis.
    pub fn stack(&mut self, arrays: &[Value], axis: i64) -> Result<Value> {
        let axis = arrays.first().map_or(Ok(0), |&first| self.axis_among(first, axis, 1))?;
        let arrays = self.convert_all(arrays, self.result_type(arrays)?)?;
        self.push(Op::Stack { axis }, &arrays)
    }

    /// Joins arrays along an existing axis.
    pub fn concat(&mut self, arrays: &[Value], axis: i64) -> Result<Value> {
        let axis = arrays.first().map_or(Ok(0), |&first| self.axis(first, axis))?;
        let arrays = self.convert_all(arrays, self.result_type(arrays)?)?;
        self.push(Op::Concat { axis }, &arrays)
    }

    /// The entries of `x` at `indices`, whose axes replace `axis`.
    pub fn take(&mut self, x: Value, indices: Value, axis: i64) -> Result<Value> {
        self.push(Op::Take { axis: self.axis(x, axis)? }, &[x, indices])
    }

    /// The entries of `x` at `indices` along `axis`, matching positions along the other axes.
    pub fn take_along_axis(&mut self, x: Value, indices: Value, axis: i64) -> Result<Value> {
        self.push(Op::TakeAlongAxis { axis: self.axis(x, axis)? }, &[x, indices])
    }

    /// `x` with `values` added at `indices`: the adjoint of [`Self::take`].
    pub fn scatter_add(&mut self, x: Value, indices: Value, values: impl Into<Operand>, axis: i64) -> Result<Value> {
        let (axis, summands) = (self.axis(x, axis)?, [x.into(), values.into()]);
        let summands = self.convert_all(&summands, self.result_type(&summands)?)?;
        self.push(Op::ScatterAdd { axis }, &[summands[0], indices, summands[1]])
    }

    /// One position along `axis`, which is dropped.
    pub fn select(&mut self, x: Value, axis: i64, index: i64) -> Result<Value> {
        self.push(Op::Select { axis: self.axis(x, axis)?, index }, &[x])
    }

    /// The positions `start..stop` along `axis`, with Python's negative and clamped bounds.
    pub fn slice(&mut self, x: Value, start: i64, stop: i64, axis: i64) -> Result<Value> {
        self.push(Op::Slice { axis: self.axis(x, axis)?, start, stop }, &[x])
    }

    /// Sorted and distinct axes of `x`; all of them for `None`.
    pub(crate) fn axis_set(&self, x: Value, axes: Option<&[i64]>) -> Result<Axes> {
        let rank = self.checked_ty(x)?.rank();
        let Some(axes) = axes else { return Ok((0..rank).collect()) };
        let mut axes = axes.iter().map(|&axis| self.axis(x, axis)).collect::<Result<Axes>>()?;
        axes.sort_unstable();
        match axes.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => self.refuse(&[x], format!("axis {} is listed twice", pair[0])),
            None => Ok(axes),
        }
    }

    fn axis(&self, x: Value, axis: i64) -> Result<usize> {
        self.axis_among(x, axis, 0)
    }

    /// Resolves a negative `axis` among those of `x` and `added` new ones.
    fn axis_among(&self, x: Value, axis: i64, added: usize) -> Result<usize> {
        let rank = self.checked_ty(x)?.rank() + added;
        match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
            Ok(resolved) if resolved < rank => Ok(resolved),
            _ => self.refuse(&[x], format!("axis {axis} is out of range for {}", counted(rank, "axis"))),
        }
    }
}
