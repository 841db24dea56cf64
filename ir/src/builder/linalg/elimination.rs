//! Gaussian elimination with partial pivoting, and solving with its factors.

use super::grid::{Grid, Unused};
use crate::{Builder, CompareOp, Result, ScanOptions, Value};

/// What one step of the elimination finds.
pub(super) struct Step {
    position: Value,
    row: Value,
    pub pivot: Value,
    /// What its row gives the sign of the permutation.
    pub sign: Value,
    /// The column over the pivot, or over 1 if that is 0.
    multipliers: Value,
    pub marks: Value,
}

impl Step {
    /// Finds a pivot in the column `at` of `rest`, among the rows that `marks` leave.
    pub fn in_column(b: &mut Builder, grid: &Grid, rest: Value, marks: Value, at: Value) -> Result<Self> {
        let (column, unused) = (grid.column(b, rest, at)?, Unused { marks, positions: grid.rows, axis: 0 });
        let sizes = b.abs(column)?;
        let position = unused.best(b, sizes)?;
        let (sign, marks) = unused.take(b, position)?;
        let (row, pivot) = (grid.row(b, rest, position)?, grid.row(b, column, position)?);
        let is_zero = b.compare(CompareOp::Equal, pivot, 0)?;
        let divisor = b.where_(is_zero, 1, pivot)?;
        Ok(Self { position, row, pivot, sign, multipliers: b.divide(column, divisor)?, marks })
    }

    /// What is left of `rest`, with zeros in the pivot's row.
    pub fn eliminate(&self, b: &mut Builder, grid: &Grid, rest: Value) -> Result<Value> {
        let outer = b.multiply(self.multipliers, self.row)?;
        let (is_used, rest) = (b.compare(CompareOp::Equal, grid.rows, self.position)?, b.subtract(rest, outer)?);
        b.where_(is_used, 0, rest)
    }
}

/// The findings of all steps, each along a new first axis.
pub(super) struct Factors {
    /// Their product is the determinant.
    pub signed_pivots: Value,
    pivots: Value,
    positions: Value,
    multipliers: Value,
    rows: Value,
}

impl Factors {
    pub fn of(b: &mut Builder, grid: &Grid, a: Value) -> Result<Self> {
        let marks = Unused::first_marks(b, a, 0)?;
        let (_, found) = b.scan(&[a, marks], &[grid.steps], ScanOptions::default(), |b, carry, at| {
            let step = Step::in_column(b, grid, carry[0], carry[1], at[0])?;
            let next = vec![step.eliminate(b, grid, carry[0])?, step.marks];
            Ok((next, vec![b.multiply(step.pivot, step.sign)?, step.pivot, step.position, step.multipliers, step.row]))
        })?;
        let [signed_pivots, pivots, positions, multipliers, rows] = found[..] else {
            unreachable!("a step gives five")
        };
        Ok(Self { signed_pivots, pivots, positions, multipliers, rows })
    }

    pub fn solve(&self, b: &mut Builder, grid: &Grid, right: Value) -> Result<Value> {
        // A carry keeps its shape, so it starts with the whole stack.
        let blank = b.blank_without(self.pivots, &[0], false)?;
        let right = b.where_(blank, right, right)?;
        // The scan checks the length of the last, which a named extent leaves open until then.
        let forward = [self.positions, self.multipliers, b.positions(right, 0, b.ty(grid.rows).dtype)?];
        let middle = substitute(b, grid, right, &forward, false)?;
        let columns = b.permuted(self.rows, [2, 0, 1].into_iter().chain(3..b.ty(self.rows).rank()).collect())?;
        let solution = substitute(b, grid, middle, &[grid.steps, columns, self.pivots], true)?;
        let are_regular = b.compare(CompareOp::NotEqual, self.pivots, 0)?;
        b.nan_unless_all(are_regular, solution)
    }
}

/// Each step has a position and a column. It gives the row of `right` at that position, and takes that row's multiples
/// off the others. On the way back, it first divides the row by its pivot.
fn substitute(b: &mut Builder, grid: &Grid, right: Value, steps: &[Value; 3], is_back: bool) -> Result<Value> {
    let (_, rows) = b.scan(&[right], steps, ScanOptions::default().reverse(is_back), |b, rest, step| {
        let row = grid.row(b, rest[0], step[0])?;
        let row = if is_back { b.divide(row, step[2])? } else { row };
        let outer = b.multiply(step[1], row)?;
        Ok((vec![b.subtract(rest[0], outer)?], vec![row]))
    })?;
    b.select(rows[0], 1, 0)
}
