//! Reductions that are short for a few operations.

use super::{Builder, Operand};
use crate::op::{Cumulative, Domain};
use crate::{Axes, BinaryOp, CompareOp, DType, Extent, Result, ScanOptions, Value};

impl Builder {
    /// The product over some axes, or over all for `None`. That of integers or `bool` has 64 bits.
    pub fn prod(&mut self, x: Value, axes: Option<&[i64]>, keepdims: bool) -> Result<Value> {
        let (reduced, dtype) = (self.axis_set(x, axes)?, self.ty(x).dtype.of_sums());
        let factors = self.convert(x, dtype.working())?;
        let mut product = reduced.iter().try_rfold(factors, |x, &axis| self.product_along(x, axis))?;
        if dtype.is_inexact() {
            product = self.zero_despite_overflow(product, factors, axes)?;
        }
        if keepdims {
            product = reduced.iter().try_fold(product, |x, &axis| self.with_unit_axis(x, axis))?;
        }
        self.convert(product, dtype)
    }

    /// A tree of neighbours. Large and small factors that take turns would overflow in a tree of distant ones.
    fn product_along(&mut self, mut x: Value, axis: usize) -> Result<Value> {
        let (mut extents, along) = (self.ty(x).extents.clone(), axis as i64);
        let Some(mut length @ 1..) = extents[axis].known().filter(|_| !extents.contains(&Extent::Inferred)) else {
            return self.product_in_turn(x, axis);
        };
        extents.insert(axis + 1, Extent::Known(2));
        let mut unpaired = Vec::new();
        while length > 1 {
            if length % 2 == 1 {
                unpaired.push(self.select(x, along, -1)?);
                x = self.slice(x, 0, -1, along)?;
            }
            length /= 2;
            extents[axis] = Extent::Known(length);
            let pairs = self.reshape(x, extents.clone())?;
            let (left, right) = (self.select(pairs, along + 1, 0)?, self.select(pairs, along + 1, 1)?);
            x = self.multiply(left, right)?;
        }
        let first = self.select(x, along, 0)?;
        unpaired.into_iter().try_rfold(first, |product, factor| self.multiply(product, factor))
    }

    fn product_in_turn(&mut self, x: Value, axis: usize) -> Result<Value> {
        let others = (0..self.ty(x).rank()).filter(|&other| other != axis);
        let rows = self.permuted(x, [axis].into_iter().chain(others).collect())?;
        let ones = self.neutral_row(Cumulative::Product, rows, self.ty(x).dtype)?;
        let step = |b: &mut Self, product: &[Value], row: &[Value]| Ok((vec![b.multiply(product[0], row[0])?], vec![]));
        Ok(self.scan(&[ones], &[rows], ScanOptions::default(), step)?.0[0])
    }

    /// Finite factors of which one is 0 give 0, even if the others overflowed before they met it.
    fn zero_despite_overflow(&mut self, product: Value, factors: Value, axes: Option<&[i64]>) -> Result<Value> {
        let factors = self.stop_gradient(factors)?;
        let (is_zero, nan_unless_finite) = (self.compare(CompareOp::Equal, factors, 0)?, self.multiply(factors, 0)?);
        let marks = self.where_(is_zero, 1, nan_unless_finite)?;
        let marks = self.convert(marks, self.ty(marks).dtype.real())?;
        let zeros = self.sum(marks, axes, false)?;
        let has_zero = self.compare(CompareOp::Greater, zeros, 0)?;
        let is_nan = self.compare(CompareOp::NotEqual, product, product)?;
        let is_spoiled = self.multiply(has_zero, is_nan)?;
        self.where_(is_spoiled, 0, product)
    }

    /// The mean over some axes, or over all for `None`. That of integers is `f64`.
    pub fn mean(&mut self, x: Value, axes: Option<&[i64]>, keepdims: bool) -> Result<Value> {
        let (reduced, dtype) = (self.axis_set(x, axes)?, BinaryOp::Divide.domain().promote(self.ty(x).dtype));
        let total = self.sum_in(x, axes, keepdims, Some(dtype.working()))?;
        let count = self.count(x, &reduced, dtype.working())?;
        let mean = self.divide(total, count)?;
        self.convert(mean, dtype)
    }

    /// The sum of the squared distances from the mean, over their number less `correction`. It is real.
    pub fn var(
        &mut self,
        x: Value,
        axes: Option<&[i64]>,
        keepdims: bool,
        correction: impl Into<Operand>,
    ) -> Result<Value> {
        let (reduced, dtype) = (self.axis_set(x, axes)?, Domain::Quotients.promote(self.ty(x).dtype));
        let (x, real) = (self.convert(x, dtype.working())?, dtype.working().real());
        let mean = self.mean(x, axes, true)?;
        let distance = self.subtract(x, mean)?;
        let conjugate = if dtype.is_complex() { self.conj(distance)? } else { distance };
        let squares = self.multiply(distance, conjugate)?;
        let total = self.sum_in(squares, axes, keepdims, Some(real))?;

        let (count, correction) = (self.count(x, &reduced, real)?, self.convert(correction, real)?);
        if self.ty(correction).rank() > 0 {
            return self.refuse(&[correction], "the `correction` of `var` must be one number");
        }
        let freedom = self.subtract(count, correction)?;
        let freedom = self.maximum(freedom, 0)?;
        let variance = self.divide(total, freedom)?;
        self.convert(variance, dtype.real())
    }

    /// The number of elements along `axes` of `x`.
    fn count(&mut self, x: Value, axes: &Axes, dtype: DType) -> Result<Operand> {
        let extents: Vec<Extent> = axes.iter().map(|&axis| self.ty(x).extents[axis].clone()).collect();
        if let Some(count) = extents.iter().map(|extent| Some(extent.known()? as f64)).product::<Option<f64>>() {
            return Ok(count.into());
        }
        let mut count = self.scalar(1.0, DType::I64);
        for &axis in axes {
            let length = self.length(x, axis)?;
            count = self.multiply(count, length)?;
        }
        Ok(self.convert(count, dtype)?.into())
    }

    /// `log(softmax(x))`, which stays finite where the softmax underflows.
    pub fn log_softmax(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let (reduced, dtype) = (self.axis_set(x, Some(axes))?, Domain::Floats.promote(self.ty(x).dtype));
        if dtype.is_complex() || reduced.iter().any(|&axis| self.ty(x).extents[axis] == Extent::Known(0)) {
            // It refuses the one, and is just as empty for the other.
            return self.softmax(x, axes);
        }
        let x = self.convert(x, dtype.working())?;
        let top = self.max(x, Some(axes), true)?;
        let top = self.stop_gradient(top)?;
        let shifted = self.subtract(x, top)?;
        let weights = self.exp(shifted)?;
        let total = self.sum(weights, Some(axes), true)?;
        let log_total = self.log(total)?;
        let result = self.subtract(shifted, log_total)?;
        self.convert(result, dtype)
    }
}
