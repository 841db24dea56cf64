//! Rows and columns of matrices that are laid out as `[row, column, stack...]`.
//!
//! They are picked with masks. Each matrix has pivots of its own, so a gather would be scalar code, and its gradient a
//! scatter. Positions are floats, to share the lanes of the entries.

use crate::{Builder, CompareOp, Extent, Result, Value};

pub(super) struct Grid {
    /// The positions as a vector, which gives a scan its steps.
    pub steps: Value,
    /// The same, on their axes of the matrices.
    pub rows: Value,
    pub columns: Value,
}

impl Grid {
    pub fn of(b: &mut Builder, a: Value) -> Result<Self> {
        let (dtype, rank) = (b.ty(a).dtype.real(), b.ty(a).rank());
        let steps = b.positions(a, 0, dtype)?;
        let rows = (1..rank).try_fold(steps, |x, axis| b.with_unit_axis(x, axis))?;
        Ok(Self { steps, rows, columns: b.swap_axes(rows, 0, 1)? })
    }

    /// One row of each matrix of `x`. The axis stays.
    pub fn row(&self, b: &mut Builder, x: Value, position: Value) -> Result<Value> {
        pick(b, x, self.rows, position, 0)
    }

    pub fn column(&self, b: &mut Builder, x: Value, position: Value) -> Result<Value> {
        pick(b, x, self.columns, position, 1)
    }
}

fn pick(b: &mut Builder, x: Value, positions: Value, position: Value, axis: i64) -> Result<Value> {
    let is_picked = b.compare(CompareOp::Equal, positions, position)?;
    let picked = b.where_(is_picked, x, 0)?;
    b.sum(picked, Some(&[axis]), true)
}

/// The rows or the columns that have held no pivot yet. None is ever moved.
///
/// Each has a mark, which is 0 once it is taken. Until then it is the sign that taking it would give the permutation.
pub(super) struct Unused {
    pub marks: Value,
    pub positions: Value,
    pub axis: usize,
}

impl Unused {
    /// The marks before the first step.
    pub fn first_marks(b: &mut Builder, a: Value, axis: usize) -> Result<Value> {
        let (blank, one) = (b.blank_without(a, &[1 - axis], true)?, b.scalar(1.0, b.ty(a).dtype.real()));
        b.where_(blank, one, one)
    }

    /// The position of the first that has the greatest of `sizes`.
    pub fn best(&self, b: &mut Builder, sizes: Value) -> Result<Value> {
        let is_taken = b.compare(CompareOp::Equal, self.marks, 0)?;
        let scores = b.where_(is_taken, -1, sizes)?;
        if b.ty(scores).extents[self.axis] == Extent::Known(0) {
            // There will be no step, and only the type counts.
            return b.sum(scores, Some(&[self.axis as i64]), true);
        }
        let best = b.argmax(scores, Some(self.axis as i64), false)?;
        let best = b.cast(best, b.ty(scores).dtype)?;
        b.with_unit_axis(best, self.axis)
    }

    /// The sign that taking `position` gives, and the marks afterwards.
    pub fn take(&self, b: &mut Builder, position: Value) -> Result<(Value, Value)> {
        let sign = pick(b, self.marks, self.positions, position, self.axis as i64)?;
        let distance = b.subtract(self.positions, position)?;
        let side = b.minimum(distance, 1)?;
        let side = b.maximum(side, -1)?;
        Ok((sign, b.multiply(self.marks, side)?))
    }
}
