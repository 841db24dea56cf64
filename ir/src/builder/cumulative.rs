//! Running sums and their kin, which are scans along an axis.

use super::Builder;
use crate::op::Cumulative;
use crate::{Axes, Constant, DType, Error, ErrorKind, Extent, Literal, Op, Result, ScanOptions, Value};

impl Builder {
    /// The running sum along `axis`, or along all elements for `None`. That of integers or `bool` has 64 bits.
    pub fn cumsum(&mut self, x: Value, axis: Option<i64>) -> Result<Value> {
        self.cumulative(Cumulative::Sum, x, axis)
    }

    /// The running product, like [`Self::cumsum`].
    pub fn cumprod(&mut self, x: Value, axis: Option<i64>) -> Result<Value> {
        self.cumulative(Cumulative::Product, x, axis)
    }

    /// The running maximum. From the first NaN on, it is NaN.
    pub fn cummax(&mut self, x: Value, axis: Option<i64>) -> Result<Value> {
        self.cumulative(Cumulative::Max, x, axis)
    }

    /// The running minimum. From the first NaN on, it is NaN.
    pub fn cummin(&mut self, x: Value, axis: Option<i64>) -> Result<Value> {
        self.cumulative(Cumulative::Min, x, axis)
    }

    /// `log(cumsum(exp(x)))`, without overflow.
    pub fn logcumsumexp(&mut self, x: Value, axis: Option<i64>) -> Result<Value> {
        self.cumulative(Cumulative::LogSumExp, x, axis)
    }

    pub(crate) fn cumulative(&mut self, op: Cumulative, x: Value, axis: Option<i64>) -> Result<Value> {
        let (x, axis) = self.along(x, axis)?;
        let dtype = match (op, self.ty(x).dtype) {
            (Cumulative::Sum | Cumulative::Product, dtype) => dtype.of_sums(),
            (_, dtype) => op.domain().promote(dtype),
        };
        if let Some(wanted) = op.domain().refuses(dtype) {
            let message = format!("`{}` takes {wanted}, not {dtype}", op.name());
            return self.refuse_with(&[x], Error::new(ErrorKind::Type, message));
        }
        let rank = self.ty(x).rank();
        let rows = self.permuted(x, [axis].into_iter().chain((0..rank).filter(|&other| other != axis)).collect())?;
        let start = self.neutral_row(op, rows, dtype.working())?;
        let (_, totals) = self.scan(&[start], &[rows], ScanOptions::default(), |b, total, row| {
            let (total, term) = (total[0], b.convert(row[0], dtype.working())?);
            let next = match op {
                Cumulative::Sum => b.add(total, term)?,
                Cumulative::Product => b.multiply(total, term)?,
                Cumulative::Max => b.maximum(total, term)?,
                Cumulative::Min => b.minimum(total, term)?,
                Cumulative::LogSumExp => b.logaddexp(total, term)?,
            };
            Ok((vec![next], vec![b.convert(next, dtype)?]))
        })?;
        self.permuted(totals[0], (1..=axis).chain([0]).chain(axis + 1..rank).collect())
    }

    /// `x` and its `axis`, or for `None` all its elements in one.
    pub(super) fn along(&mut self, x: Value, axis: Option<i64>) -> Result<(Value, usize)> {
        match axis {
            Some(axis) => Ok((x, self.axis_set(x, Some(&[axis]))?[0])),
            None if self.checked_ty(x)?.rank() == 1 => Ok((x, 0)),
            None => Ok((self.reshape(x, [self.elements(x)])?, 0)),
        }
    }

    /// The number of elements of `x`, as a target for `reshape`.
    fn elements(&self, x: Value) -> Extent {
        self.shape(x).map_or(Extent::Inferred, |shape| Extent::Known(shape.iter().product()))
    }

    pub(super) fn permuted(&mut self, x: Value, axes: Axes) -> Result<Value> {
        if axes.is_sorted() { Ok(x) } else { self.push(Op::Transpose { axes }, &[x]) }
    }

    /// What `op` leaves unchanged, in the shape of one of `rows`.
    pub(super) fn neutral_row(&mut self, op: Cumulative, rows: Value, dtype: DType) -> Result<Value> {
        let neutral = match op {
            // Adding a positive zero would lose the sign of a negative one.
            Cumulative::Sum => -0.0,
            Cumulative::Product => 1.0,
            Cumulative::Max if dtype == DType::Bool => 0.0,
            Cumulative::Max | Cumulative::LogSumExp => f64::NEG_INFINITY,
            Cumulative::Min => f64::INFINITY,
        };
        let neutral = self.constant(Constant::scalar(Literal::Float(neutral), dtype));
        let extents = self.ty(rows).extents[1..].to_vec();
        if !extents.contains(&Extent::Inferred) {
            return self.broadcast_to(neutral, extents);
        }
        let blank = self.blank_without(rows, &[0], false)?;
        self.where_(blank, neutral, neutral)
    }
}
