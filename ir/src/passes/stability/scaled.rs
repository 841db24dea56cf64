//! A value as `digits * exp(scale)`.
//!
//! Scales are detached, so gradients flow through the digits alone, and stay exact where a value is zero.

use crate::BinaryOp::{Add, ChainMultiply, Divide, Maximum, Minimum, Multiply, Subtract};
use crate::passes::rewriter::Rewriter;
use crate::{BinaryOp, CompareOp, DType, ReduceOp, Result, UnaryOp, Value};

/// Which entries share a scale.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grouping {
    /// Those along the last axis, in operands and results alike.
    Fibres,
    /// Those along the last axis of a contraction's operands, but not of its result.
    Results,
    /// None.
    Entries,
}

#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub digits: Value,
    /// It broadcasts to the digits. `None` is 0.
    pub scale: Option<Value>,
    /// Whether the digits can go into a product as they are: they are normalized, or a param's.
    pub is_ready: bool,
}

impl Scaled {
    pub fn new(digits: Value, scale: Option<Value>) -> Self {
        Self { digits, scale, is_ready: false }
    }

    /// `exp(log)`, with a scale for each entry. The digits are 1, but for their gradient and for infinities.
    pub fn entries_of_exp(w: &mut Rewriter, log: Value) -> Result<Self> {
        let scale = w.shift_from(log)?;
        Ok(Self { digits: w.exp_from(log, scale)?, scale: Some(scale), is_ready: true })
    }

    /// `exp(log)`, with a scale for each fibre.
    pub fn fibres_of_exp(w: &mut Rewriter, log: Value) -> Result<Self> {
        let scale = scale_of_fibres(w, log, log)?;
        // The cotangent of a 0 can overflow among large digits, and must not come back as NaN.
        let is_impossible = w.is(log, CompareOp::Equal, f64::NEG_INFINITY)?;
        let log = w.replace(is_impossible, f64::NEG_INFINITY, log)?;
        Ok(Self { digits: w.exp_from(log, scale)?, scale: Some(scale), is_ready: true })
    }

    pub fn is_ready_as_written(self) -> bool {
        self.is_ready && self.scale.is_none()
    }

    /// The same value with its digits divided by `norm`, unless that is 0 or not finite.
    pub fn divided(self, w: &mut Rewriter, norm: Value) -> Result<Self> {
        let norm = w.shift_from(norm)?;
        let is_blank = w.is(norm, CompareOp::Equal, 0.0)?;
        let norm = w.replace(is_blank, 1.0, norm)?;
        let log = w.unary(UnaryOp::Log, norm)?;
        let scale = combine_scales(w, Add, self.scale, Some(log))?;
        Ok(Self { digits: w.binary(Divide, self.digits, norm)?, scale, is_ready: true })
    }

    /// The same value with no digit above 1: each at that size, or if they share `fibres` the largest of each.
    pub fn near_one(self, w: &mut Rewriter, fibres: bool) -> Result<Self> {
        let (size, axes) =
            (detached_size(w, self.digits)?, if fibres { last_axis(w, self.digits) } else { Vec::new() });
        let norm = w.reduce(ReduceOp::Max, size, &axes)?;
        self.divided(w, norm)
    }

    pub fn scale_or_zero(self, w: &mut Rewriter) -> Result<Value> {
        self.scale.map_or_else(|| w.number(self.digits, 0.0), Ok)
    }

    /// `log |x|`, detached, at its largest along `axes`.
    pub fn magnitude(self, w: &mut Rewriter, axes: &[usize]) -> Result<Value> {
        let size = detached_size(w, self.digits)?;
        let size = w.reduce(ReduceOp::Max, size, axes)?;
        let log = w.unary(UnaryOp::Log, size)?;
        self.scale.map_or(Ok(log), |scale| w.binary(Add, log, scale))
    }

    /// The digits that this value has at another scale, which was chosen from its `magnitude` and others.
    pub fn digits_at(self, w: &mut Rewriter, scale: Value, magnitude: Value) -> Result<Value> {
        let own = self.scale_or_zero(w)?;
        let factor = conversion(w, [own, scale], magnitude, self.digits)?;
        w.binary(Multiply, self.digits, factor)
    }

    pub fn is_grouped(self, w: &Rewriter) -> bool {
        self.scale.is_none_or(|scale| w.shape(scale).last().is_none_or(|&extent| extent == 1))
    }

    /// With one scale per fibre again, after an operation that gave each entry its own.
    pub fn regrouped(self, w: &mut Rewriter) -> Result<Self> {
        if self.is_grouped(w) {
            return Ok(self);
        }
        let magnitude = self.magnitude(w, &[])?;
        let scale = scale_of_fibres(w, magnitude, self.digits)?;
        Ok(Self { digits: self.digits_at(w, scale, magnitude)?, scale: Some(scale), is_ready: true })
    }

    /// The factor is applied in two halves, since it can be out of range when the value is not.
    pub fn plain(self, w: &mut Rewriter) -> Result<Value> {
        let Some(scale) = self.scale else { return Ok(self.digits) };
        let half = w.with(Multiply, scale, 0.5)?;
        let root = w.unary(UnaryOp::Exp, half)?;
        let once = w.binary(ChainMultiply, self.digits, root)?;
        w.binary(ChainMultiply, once, root)
    }
}

/// The scale for entries whose sizes have the logarithms `magnitude`, and whose digits are of the type of `digits`.
///
/// Small ones are scaled up to 1. Large ones are scaled down only as far as a product of two needs, since that costs
/// the fibre small entries which the program as written would have kept.
fn scale_of_fibres(w: &mut Rewriter, magnitude: Value, digits: Value) -> Result<Value> {
    let top = w.reduce(ReduceOp::Max, magnitude, &last_axis(w, magnitude))?;
    let top = w.shift_from(top)?;
    let lowered = w.with(Subtract, top, if w.dtype(digits) == DType::F32 { 35.0 } else { 300.0 })?;
    let excess = w.with(Maximum, lowered, 0.0)?;
    w.binary(Minimum, top, excess)
}

pub(super) fn detached_size(w: &mut Rewriter, x: Value) -> Result<Value> {
    let x = w.unary(UnaryOp::StopGradient, x)?;
    w.unary(UnaryOp::Abs, x)
}

pub(super) fn last_axis(w: &Rewriter, x: Value) -> Vec<usize> {
    w.shape(x).len().checked_sub(1).into_iter().collect()
}

/// `exp(from - to)` in the type of `digits`, kept finite. It gets that large only for digits that do not matter, or whose `magnitude` says that
/// they are zero. Those leave room for their cotangent, which would give NaN on meeting them if it overflowed.
pub(super) fn conversion(w: &mut Rewriter, [from, to]: [Value; 2], magnitude: Value, digits: Value) -> Result<Value> {
    let (finite, roomy) = if w.dtype(digits) == DType::F32 { (87.0, 30.0) } else { (708.0, 240.0) };
    let (finite, is_zero) = (w.number(digits, finite)?, w.is(magnitude, CompareOp::Equal, f64::NEG_INFINITY)?);
    let (difference, limit) = (w.binary(Subtract, from, to)?, w.replace(is_zero, roomy, finite)?);
    let difference = w.cast(difference, w.dtype(digits))?;
    let bounded = w.binary(Minimum, difference, limit)?;
    w.unary(UnaryOp::Exp, bounded)
}

/// The sum or difference of two scales.
pub(super) fn combine_scales(
    w: &mut Rewriter,
    op: BinaryOp,
    x: Option<Value>,
    y: Option<Value>,
) -> Result<Option<Value>> {
    Ok(match (x, y) {
        (Some(x), Some(y)) => Some(w.binary(op, x, y)?),
        (None, Some(y)) if op == Subtract => Some(w.unary(UnaryOp::Negate, y)?),
        _ => x.or(y),
    })
}

/// The scale of the larger of two values, per fibre or per entry, and the digits of both at it.
pub(super) fn at_common_scale(
    w: &mut Rewriter,
    [x, y]: [Scaled; 2],
    grouping: Grouping,
) -> Result<(Value, [Value; 2])> {
    let axes =
        |w: &Rewriter, x: Scaled| if grouping == Grouping::Entries { Vec::new() } else { last_axis(w, x.digits) };
    let (left, right) = (x.magnitude(w, &axes(w, x))?, y.magnitude(w, &axes(w, y))?);
    let top = w.binary(Maximum, left, right)?;
    let scale = w.shift_from(top)?;
    Ok((scale, [x.digits_at(w, scale, left)?, y.digits_at(w, scale, right)?]))
}
