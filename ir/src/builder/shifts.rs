//! Moving elements along an axis.

use super::{Builder, Operand};
use crate::{BinaryOp, DType, Extent, Result, Value};

impl Builder {
    /// `x` with so many copies of `value` before and after it along `axis`. It keeps its element type.
    pub fn pad(&mut self, x: Value, before: i64, after: i64, axis: i64, value: impl Into<Operand>) -> Result<Value> {
        let along = self.axis_set(x, Some(&[axis]))?[0];
        let (Ok(before), Ok(after)) = (usize::try_from(before), usize::try_from(after)) else {
            return self.refuse(&[x], format!("the widths of `pad` cannot be negative, but are {before} and {after}"));
        };
        let (value, mut parts) = (self.convert(value, self.ty(x).dtype)?, vec![x]);
        if before > 0 {
            parts.insert(0, self.border(x, along, before, value)?);
        }
        if after > 0 {
            parts.push(self.border(x, along, after, value)?);
        }
        if parts.len() == 1 { Ok(x) } else { self.concat(&parts, axis) }
    }

    /// `value` in the shape of `x`, but for the `width` along `axis`.
    fn border(&mut self, x: Value, axis: usize, width: usize, value: Value) -> Result<Value> {
        let mut extents = self.ty(x).extents.clone();
        extents[axis] = Extent::Known(width);
        if !extents.contains(&Extent::Inferred) {
            return self.broadcast_to(value, extents);
        }
        let blank = self.blank_without(x, &[axis], true)?;
        let strip = self.where_(blank, value, value)?;
        let ones = extents.iter().enumerate().map(|(other, _)| if other == axis { width } else { 1 });
        let no = self.scalar(0.0, DType::Bool);
        let across = self.broadcast_to(no, ones)?;
        self.where_(across, strip, strip)
    }

    /// `x` with each element `shift` places further along `axis`. Those that leave at one end return at the other.
    pub fn roll(&mut self, x: Value, shift: i64, axis: i64) -> Result<Value> {
        let along = self.axis_set(x, Some(&[axis]))?[0];
        let Some(length) = self.ty(x).extents[along].known() else {
            let (positions, length) = (self.positions(x, along, DType::I64)?, self.length(x, along)?);
            let shift = self.binary(BinaryOp::Remainder, shift, length)?;
            // Those that are negative count from the end.
            let sources = self.subtract(positions, shift)?;
            return self.take(x, sources, axis);
        };
        let Some(shift @ 1..) = shift.checked_rem_euclid(length as i64) else { return Ok(x) };
        let parts = [self.slice(x, -shift, i64::MAX, axis)?, self.slice(x, 0, -shift, axis)?];
        self.concat(&parts, axis)
    }
}
