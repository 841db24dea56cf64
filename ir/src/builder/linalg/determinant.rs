//! Determinants, as products of pivots.

use super::elimination::{Factors, Step};
use super::grid::{Grid, Unused};
use crate::{BinaryOp, Builder, CompareOp, Extent, Result, ScanOptions, Value};

/// Those of the steps, and of each step's one row and one column.
const PIVOT_AXES: Option<&[i64]> = Some(&[0, 1, 2]);
/// The determinant puts off a column whose entries are all this many times smaller than some other entry.
const NEGLIGIBLE: f64 = 256.0;

impl Builder {
    /// The determinant of each matrix. Its first two derivatives are right at singular matrices too.
    pub fn det(&mut self, a: Value) -> Result<Value> {
        let (a, grid, dtype) = self.matrices("det", a)?;
        let factors = determinant_factors(self, &grid, a)?;
        let product = self.prod(factors, PIVOT_AXES, false)?;
        // Logarithms round more, so they serve only where a part of the product has left the range of the type.
        let (sign, log) = (sign_of_product(self, factors)?, log_of_product(self, factors)?);
        let size = self.exp(log)?;
        let (is_kept, is_found) = (is_ordinary(self, product)?, is_ordinary(self, size)?);
        let from_logs = self.multiply(sign, size)?;
        let rescued = self.where_(is_found, from_logs, product)?;
        let det = self.where_(is_kept, product, rescued)?;
        // A singular matrix would otherwise give zeros of either sign.
        let det = self.add(det, 0)?;
        self.convert(det, dtype)
    }

    /// `log(abs(det(a)))` without overflow, which is `-inf` for a singular matrix.
    pub fn logabsdet(&mut self, a: Value) -> Result<Value> {
        let (a, grid, dtype) = self.matrices("logabsdet", a)?;
        let pivots = Factors::of(self, &grid, a)?.signed_pivots;
        let log = log_of_product(self, pivots)?;
        self.convert(log, dtype.real())
    }

    /// `det(a) / abs(det(a))` without overflow, or 0 for a singular matrix. It shares the work of [`Self::logabsdet`].
    pub fn det_sign(&mut self, a: Value) -> Result<Value> {
        let (a, grid, dtype) = self.matrices("det_sign", a)?;
        let pivots = Factors::of(self, &grid, a)?.signed_pivots;
        let sign = sign_of_product(self, pivots)?;
        let sign = self.add(sign, 0)?;
        self.convert(sign, dtype)
    }
}

fn log_of_product(b: &mut Builder, pivots: Value) -> Result<Value> {
    // At 0, the slope of `abs` would hide that the logarithm's is infinite.
    let (is_zero, zero) = (b.compare(CompareOp::Equal, pivots, 0)?, b.convert(pivots, b.ty(pivots).dtype.real())?);
    let sizes = b.abs(pivots)?;
    let sizes = b.where_(is_zero, zero, sizes)?;
    let logs = b.log(sizes)?;
    b.sum(logs, PIVOT_AXES, false)
}

fn sign_of_product(b: &mut Builder, mut pivots: Value) -> Result<Value> {
    if b.ty(pivots).dtype.is_float() {
        // An infinite pivot has a sign too.
        pivots = b.stop_gradient(pivots)?;
        pivots = b.minimum(pivots, 1)?;
        pivots = b.maximum(pivots, -1)?;
    }
    let sizes = b.abs(pivots)?;
    let signs = b.binary(BinaryOp::ChainDivide, pivots, sizes)?;
    b.prod(signs, PIVOT_AXES, false)
}

/// Whether `x` is finite and not 0.
fn is_ordinary(b: &mut Builder, x: Value) -> Result<Value> {
    let size = b.abs(x)?;
    let (is_positive, is_finite) =
        (b.compare(CompareOp::Greater, size, 0)?, b.compare(CompareOp::Less, size, f64::INFINITY)?);
    b.multiply(is_positive, is_finite)
}

/// Numbers whose product is the determinant, and has its first two derivatives whatever the rank of `a`.
///
/// No derivative passes a division by 0, and a second one is lost in a division by nearly 0. So small columns wait, and
/// a pivot is 0 only when all that is left is. From there on the steps do not divide, which is exact for two rows. With
/// more rows of zeros, the first two derivatives are 0 either way.
fn determinant_factors(b: &mut Builder, grid: &Grid, a: Value) -> Result<Value> {
    if b.ty(a).extents[..2].contains(&Extent::Known(0)) {
        return Ok(Factors::of(b, grid, a)?.signed_pivots);
    }
    let first = [a, Unused::first_marks(b, a, 0)?, Unused::first_marks(b, a, 1)?];
    let (_, factors) = b.scan(&first, &[grid.steps], ScanOptions::default(), |b, carry, _| {
        let (rest, columns) = (carry[0], Unused { marks: carry[2], positions: grid.columns, axis: 1 });
        let sizes = b.abs(rest)?;
        let sizes = b.max(sizes, Some(&[0]), true)?;
        let (favoured, largest) = (b.multiply(sizes, NEGLIGIBLE)?, b.max(sizes, Some(&[1]), true)?);
        let scores = b.minimum(favoured, largest)?;
        let at = columns.best(b, scores)?;
        let (step, (sign, marks)) = (Step::in_column(b, grid, rest, carry[1], at)?, columns.take(b, at)?);

        let (is_zero, is_left) =
            (b.compare(CompareOp::Equal, step.pivot, 0)?, b.compare(CompareOp::NotEqual, marks, 0)?);
        let scale = b.where_(is_zero, step.pivot, 1)?;
        let rest = b.multiply(rest, scale)?;
        let rest = step.eliminate(b, grid, rest)?;
        let rest = b.where_(is_left, rest, 0)?;

        let left = b.abs(marks)?;
        let left = b.max(left, Some(&[1]), true)?;
        let is_not_last = b.compare(CompareOp::Greater, left, 0)?;
        let is_passed_on = b.multiply(is_zero, is_not_last)?;
        let (factor, sign) = (b.where_(is_passed_on, 1, step.pivot)?, b.multiply(sign, step.sign)?);
        Ok((vec![rest, step.marks, marks], vec![b.multiply(factor, sign)?]))
    })?;
    Ok(factors[0])
}
