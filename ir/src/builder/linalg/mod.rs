//! Linear algebra on stacks of small square matrices, as scans over their columns.
//!
//! Derivatives pass through the elimination itself, so they need no rules of their own and are right to any order.

mod determinant;
mod elimination;
mod grid;

use super::Builder;
use crate::op::Domain;
use crate::{Axes, CompareOp, DType, Extent, Result, ScanOptions, Value};
use elimination::Factors;
use grid::Grid;

impl Builder {
    /// The `x` for which `matmul(a, x)` is `b`, or NaN for a singular `a`. Leading axes broadcast.
    ///
    /// `b` is a vector if it has one axis, and otherwise a stack of matrices.
    pub fn solve(&mut self, a: Value, b: Value) -> Result<Value> {
        let dtype = self.square("solve", a)?.promote(Domain::Quotients.promote(self.checked_ty(b)?.dtype));
        let is_vector = self.ty(b).rank() == 1;
        let columns = if is_vector { self.with_unit_axis(b, 1)? } else { b };
        let (left, right) = (&self.ty(a).extents, &self.ty(columns).extents);
        if right.len() < 2 || differ(&left[left.len() - 2], &right[right.len() - 2]) {
            return self.refuse(&[a, b], "`solve` needs a right-hand side with as many rows as the matrix has");
        }
        let mut stacks = left.iter().rev().zip(right.iter().rev()).skip(2);
        if stacks.any(|(a, b)| differ(a, b) && ![a, b].contains(&&Extent::Known(1))) {
            return self.refuse(&[a, b], "the leading axes of the operands of `solve` do not broadcast");
        }
        let rank = left.len().max(right.len());
        let (a, columns) = (self.stack_last(a, rank, dtype)?, self.stack_last(columns, rank, dtype)?);
        let grid = Grid::of(self, a)?;
        let x = Factors::of(self, &grid, a)?.solve(self, &grid, columns)?;
        let x = self.stack_first(x, dtype)?;
        if is_vector { self.select(x, -1, 0) } else { Ok(x) }
    }

    /// The inverse of each matrix, or NaN for a singular one.
    pub fn inv(&mut self, a: Value) -> Result<Value> {
        let (a, grid, dtype) = self.matrices("inv", a)?;
        let identity = self.compare(CompareOp::Equal, grid.rows, grid.columns)?;
        let identity = self.convert(identity, dtype.working())?;
        let inverse = Factors::of(self, &grid, a)?.solve(self, &grid, identity)?;
        self.stack_first(inverse, dtype)
    }

    /// The lower triangular `l` whose product with its conjugate transpose is `a`, or NaN unless `a` is positive
    /// definite. It reads only the lower triangle of `a`, and only the real part of the diagonal.
    pub fn cholesky(&mut self, a: Value) -> Result<Value> {
        let (a, grid, dtype) = self.matrices("cholesky", a)?;
        let (_, found) = self.scan(&[a], &[grid.steps], ScanOptions::default(), |b, rest, step| {
            let (rest, step) = (rest[0], step[0]);
            let column = grid.column(b, rest, step)?;
            let square = grid.row(b, column, step)?;
            let square = b.convert(square, dtype.working().real())?;
            let root = b.sqrt(square)?;
            let (is_below, is_on) =
                (b.compare(CompareOp::Greater, grid.rows, step)?, b.compare(CompareOp::Equal, grid.rows, step)?);
            let (below, on) = (b.divide(column, root)?, b.where_(is_on, root, 0)?);
            let column = b.where_(is_below, below, on)?;
            let row = b.swap_axes(column, 0, 1)?;
            let row = if dtype.is_complex() { b.conj(row)? } else { row };
            let outer = b.multiply(column, row)?;
            Ok((vec![b.subtract(rest, outer)?], vec![column, root]))
        })?;
        let (lower, are_positive) = (self.swap_axes(found[0], 0, 2)?, self.compare(CompareOp::Greater, found[1], 0)?);
        let lower = self.select(lower, 0, 0)?;
        let lower = self.nan_unless_all(are_positive, lower)?;
        self.stack_first(lower, dtype)
    }

    /// The type of the results of `function`, if `a` is a stack of square matrices.
    fn square(&mut self, function: &str, a: Value) -> Result<DType> {
        match &self.checked_ty(a)?.extents[..] {
            [.., Extent::Known(rows), Extent::Known(columns)] if rows == columns => {}
            // Nothing reads the diagonal, but specializing checks that there is one.
            [.., rows, columns] if !differ(rows, columns) => _ = self.einsum("...ii->...i", &[a])?,
            _ => return self.refuse(&[a], format!("`{function}` takes square matrices, in the last two axes")),
        }
        Ok(Domain::Quotients.promote(self.ty(a).dtype))
    }

    /// `a` as the elimination wants it, its grid, and the type of the results.
    fn matrices(&mut self, function: &str, a: Value) -> Result<(Value, Grid, DType)> {
        let dtype = self.square(function, a)?;
        let a = self.stack_last(a, self.ty(a).rank(), dtype)?;
        Ok((a, Grid::of(self, a)?, dtype))
    }

    /// `x` with `rank` axes, of which the rows and columns come first, so that the stack fills the vector lanes.
    fn stack_last(&mut self, x: Value, rank: usize, dtype: DType) -> Result<Value> {
        let x = self.convert(x, dtype.working())?;
        let x = (self.ty(x).rank()..rank).try_fold(x, |x, _| self.with_unit_axis(x, 0))?;
        self.permuted(x, (rank - 2..rank).chain(0..rank - 2).collect())
    }

    fn stack_first(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let x = self.permuted(x, (2..self.ty(x).rank()).chain(0..2).collect())?;
        self.convert(x, dtype)
    }

    fn swap_axes(&mut self, x: Value, first: usize, second: usize) -> Result<Value> {
        let mut axes = Axes::from_iter(0..self.ty(x).rank());
        axes.swap(first, second);
        self.permuted(x, axes)
    }

    /// Spoils each matrix of `x` for which some step's condition fails. Unlike a `where`, it spoils the gradient too.
    fn nan_unless_all(&mut self, conditions: Value, x: Value) -> Result<Value> {
        let zero = self.scalar(0.0, self.ty(x).dtype.real());
        let marks = self.where_(conditions, zero, f64::NAN)?;
        let mark = self.sum(marks, Some(&[0]), false)?;
        let factor = self.add(mark, 1)?;
        self.multiply(x, factor)
    }
}

fn differ(a: &Extent, b: &Extent) -> bool {
    a.known().zip(b.known()).is_some_and(|(a, b)| a != b)
}
