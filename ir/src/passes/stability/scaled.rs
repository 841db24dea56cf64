//! Carries a value as `digits * exp(scale)`, with one scale per fibre along the last axis.
//!
//! Scales are detached, so gradients flow through the digits alone, and stay exact where a value is zero.

use super::scaled_contract::Grouping;
use super::{Mode, Use, can_carry, data_positions, is_product, one_hot};
use crate::BinaryOp::{Add, ChainMultiply, Divide, Maximum, Minimum, Multiply, Subtract};
use crate::passes::rewriter::{Labelled, Rewriter, plain_term};
use crate::{BinaryOp, CompareOp, DType, Op, ReduceOp, Result, Role, Semiring, Shape, Stability, Term, UnaryOp, Value};

pub(super) struct Scaling(pub Stability);

#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub digits: Value,
    /// It broadcasts to the digits. `None` is 0.
    pub scale: Option<Value>,
    /// Whether the digits can go into a product as they are: they are normalized, or a param's.
    pub is_ready: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Form {
    plain: Value,
    scaled: Scaled,
    /// The same before its entries were given one scale per fibre. A logarithm reads this, so that the rows of a
    /// batch may lie far apart even after their own last axis has gone.
    loose: Scaled,
}

impl Form {
    fn new(plain: Value, scaled: Scaled) -> Self {
        Self { plain, scaled, loose: scaled }
    }
}

impl Scaled {
    pub fn new(digits: Value, scale: Option<Value>) -> Self {
        Self { digits, scale, is_ready: false }
    }

    fn scale_or_zero(self, w: &mut Rewriter) -> Result<Value> {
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
    fn digits_at(self, w: &mut Rewriter, scale: Value, magnitude: Value) -> Result<Value> {
        let own = self.scale_or_zero(w)?;
        let factor = conversion(w, own, scale, magnitude)?;
        w.binary(Multiply, self.digits, factor)
    }

    fn is_grouped(self, w: &Rewriter) -> bool {
        self.scale.is_none_or(|scale| w.shape(scale).last().is_none_or(|&extent| extent == 1))
    }

    /// With one scale per fibre again, after an operation that gave each entry its own.
    fn regrouped(self, w: &mut Rewriter) -> Result<Self> {
        if self.is_grouped(w) {
            return Ok(self);
        }
        let magnitude = self.magnitude(w, &[])?;
        let top = w.reduce(ReduceOp::Max, magnitude, &last_axis(w, magnitude))?;
        let scale = w.shift_from(top)?;
        Ok(Self { digits: self.digits_at(w, scale, magnitude)?, scale: Some(scale), is_ready: true })
    }

    /// The factor is applied in two halves, since it can be out of range when the value is not.
    fn plain(self, w: &mut Rewriter) -> Result<Value> {
        let Some(scale) = self.scale else { return Ok(self.digits) };
        let half = w.with(Multiply, scale, 0.5)?;
        let root = w.unary(UnaryOp::Exp, half)?;
        let once = w.binary(ChainMultiply, self.digits, root)?;
        w.binary(ChainMultiply, once, root)
    }
}

fn detached_size(w: &mut Rewriter, x: Value) -> Result<Value> {
    let x = w.unary(UnaryOp::StopGradient, x)?;
    w.unary(UnaryOp::Abs, x)
}

fn last_axis(w: &Rewriter, x: Value) -> Vec<usize> {
    w.shape(x).len().checked_sub(1).into_iter().collect()
}

/// `exp(from - to)`, kept finite. It gets that large only for digits that do not matter, or whose `magnitude` says that
/// they are zero. Those leave room for their cotangent, which would give NaN on meeting them if it overflowed.
pub(super) fn conversion(w: &mut Rewriter, from: Value, to: Value, magnitude: Value) -> Result<Value> {
    let (finite, roomy) = if w.dtype(from) == DType::F32 { (87.0, 30.0) } else { (708.0, 240.0) };
    let (finite, is_zero) = (w.number(from, finite)?, w.is(magnitude, CompareOp::Equal, f64::NEG_INFINITY)?);
    let (difference, limit) = (w.binary(Subtract, from, to)?, w.replace(is_zero, roomy, finite)?);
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

impl Mode for Scaling {
    type Form = Form;

    fn plain(form: &Form) -> Value {
        form.plain
    }

    fn step(&self, w: &mut Rewriter, value: Value, plain: Value, forms: &[Form], used: Use) -> Result<Form> {
        let op = &w.old.program().instruction(value).op;
        // Where each entry becomes a fibre, it can keep its own scale.
        let is_spread = matches!(op, Op::Reshape { .. }) && w.old.shape(value).last() == Some(&1);
        let x: Vec<Scaled> = forms.iter().map(|form| if is_spread { form.loose } else { form.scaled }).collect();
        let has_scale = data_positions(op, x.len()).any(|position| x[position].scale.is_some());
        let unscaled =
            |plain: Value, is_ready: bool| Ok(Form::new(plain, Scaled { digits: plain, scale: None, is_ready }));
        let is_view = matches!(
            op,
            Op::Select { .. } | Op::Slice { .. } | Op::Transpose { .. } | Op::Reshape { .. } | Op::BroadcastTo { .. }
        );
        match op {
            Op::Input { role, .. } => unscaled(plain, *role == Role::Param),
            _ if !can_carry(w.old, value) => unscaled(plain, false),
            Op::Unary(UnaryOp::Exp) => {
                let top = w.reduce(ReduceOp::Max, forms[0].plain, &last_axis(w, plain))?;
                let scale = w.shift_from(top)?;
                let digits = w.exp_from(forms[0].plain, scale)?;
                Ok(Form::new(plain, Scaled { digits, scale: Some(scale), is_ready: true }))
            }
            // Along the last axis alone, a softmax is normalized already.
            Op::Softmax { axes } if axes[..] == last_axis(w, plain) => unscaled(plain, true),
            Op::Softmax { axes } => {
                let top = w.reduce(ReduceOp::Max, forms[0].plain, axes)?;
                let top = w.unary(UnaryOp::StopGradient, top)?;
                let shifted = w.binary(Subtract, forms[0].plain, top)?;
                let fibre_top = w.reduce(ReduceOp::Max, shifted, &last_axis(w, plain))?;
                let (scale, weights) = (w.shift_from(fibre_top)?, w.unary(UnaryOp::Exp, shifted)?);
                let (digits, total) = (w.exp_from(shifted, scale)?, w.reduce(ReduceOp::Sum, weights, axes)?);
                let digits = w.binary(Divide, digits, total)?;
                Ok(Form::new(plain, Scaled { digits, scale: Some(scale), is_ready: true }))
            }
            Op::Unary(UnaryOp::Log) => {
                let log = w.safe_log(forms[0].loose.digits)?;
                unscaled(forms[0].loose.scale.map_or(Ok(log), |scale| w.binary(Add, log, scale))?, false)
            }
            Op::Compare(op) if has_scale => {
                let (_, [left, right]) = at_common_scale(w, [x[0], x[1]], false)?;
                unscaled(w.compare(*op, left, right)?, false)
            }
            _ if !(has_scale || (is_product(op) && used == Use::Factor)) => unscaled(plain, is_view && x[0].is_ready),
            _ if used == Use::Exponent => unscaled(plain, false),
            _ => {
                let shape = w.old.shape(value);
                let Some(mut loose) = self.carry(w, op, &x, shape, Grouping::Fibres)? else {
                    return unscaled(plain, false);
                };
                let scaled = loose.regrouped(w)?;
                // Whichever of the two einsums nothing reads is dead. Mostly they are the same.
                if let Op::Einsum { .. } = op {
                    loose = self.carry(w, op, &x, shape, Grouping::Entries)?.unwrap_or(loose);
                }
                Ok(Form { plain: loose.plain(w)?, scaled, loose })
            }
        }
    }
}

impl Scaling {
    /// `x` with digits that a product can take.
    pub(super) fn normalized(&self, w: &mut Rewriter, x: Scaled) -> Result<Scaled> {
        if x.is_ready {
            return Ok(x);
        }
        let (size, fibre) = (detached_size(w, x.digits)?, last_axis(w, x.digits));
        let mut norm =
            w.reduce(if self.0 == Stability::ScaledSum { ReduceOp::Sum } else { ReduceOp::Max }, size, &fibre)?;
        if self.0 == Stability::ScaledMin {
            // Never so far below the largest that a product of digits could overflow.
            let floor = w.with(Multiply, norm, if w.dtype(size) == DType::F32 { 1e-12 } else { 1e-100 })?;
            let is_zero = w.is(size, CompareOp::Equal, 0.0)?;
            let candidates = w.select(is_zero, norm, size)?;
            let smallest = w.reduce(ReduceOp::Min, candidates, &fibre)?;
            norm = w.binary(Maximum, smallest, floor)?;
        }
        let norm = w.shift_from(norm)?;
        let is_blank = w.is(norm, CompareOp::Equal, 0.0)?;
        let norm = w.replace(is_blank, 1.0, norm)?;
        let log = w.unary(UnaryOp::Log, norm)?;
        Ok(Scaled {
            digits: w.binary(Divide, x.digits, norm)?,
            scale: combine_scales(w, Add, x.scale, Some(log))?,
            is_ready: true,
        })
    }

    /// `op` on scaled values, if it has a rule. The result may have a scale per entry.
    fn carry(
        &self,
        w: &mut Rewriter,
        op: &Op,
        x: &[Scaled],
        shape: &[usize],
        grouping: Grouping,
    ) -> Result<Option<Scaled>> {
        Ok(Some(match *op {
            Op::Einsum { ref subscripts, semiring: Semiring::Sum, .. } => {
                self.contract(w, x, &subscripts.inputs, &subscripts.output, grouping)?
            }
            Op::Binary(op @ (Multiply | Divide)) => {
                let (left, right) = (self.normalized(w, x[0])?, self.normalized(w, x[1])?);
                let scale = combine_scales(w, if op == Multiply { Add } else { Subtract }, left.scale, right.scale)?;
                Scaled::new(w.binary(op, left.digits, right.digits)?, scale)
            }
            Op::Binary(op @ (Add | Subtract)) => add(w, op, x[0], x[1])?,
            Op::Binary(op @ (Maximum | Minimum)) => extreme_of_two(w, op, x[0], x[1])?,
            Op::Unary(op @ (UnaryOp::Negate | UnaryOp::Abs | UnaryOp::Conj | UnaryOp::StopGradient)) => {
                Scaled { digits: w.unary(op, x[0].digits)?, ..x[0] }
            }
            Op::NonNegative { .. } => Scaled { digits: w.push(op.clone(), &[x[0].digits])?, ..x[0] },
            Op::Unary(UnaryOp::Sqrt) => {
                // A zero passes no gradient, which would be infinite and then NaN.
                let (root, is_zero) = (w.unary(UnaryOp::Sqrt, x[0].digits)?, w.is(x[0].digits, CompareOp::Equal, 0.0)?);
                let scale = x[0].scale_or_zero(w)?;
                Scaled::new(w.replace(is_zero, 0.0, root)?, Some(w.with(Multiply, scale, 0.5)?))
            }
            Op::Cast(dtype) => {
                let x = self.normalized(w, x[0])?;
                Scaled::new(w.cast(x.digits, dtype)?, x.scale.map(|scale| w.cast(scale, dtype)).transpose()?)
            }
            Op::Reduce { op: ReduceOp::Sum, ref axes, .. } => {
                let term = plain_term(w.shape(x[0].digits).len());
                let kept: Term = (0..term.len()).filter(|axis| !axes.contains(axis)).map(|axis| term[axis]).collect();
                let total = self.contract(w, x, &[term], &kept, Grouping::Entries)?;
                reshaped(w, total, shape)?
            }
            Op::Reduce { op: op @ (ReduceOp::Max | ReduceOp::Min), ref axes, .. } => {
                let extreme = extreme(w, op, x[0], axes)?;
                reshaped(w, extreme, shape)?
            }
            Op::ScatterAdd { axis } => {
                let scatter = one_hot(w, shape, x[1].digits, axis)?;
                let Labelled { value: hits, term } = scatter.hits;
                let hits = Scaled { digits: w.cast(hits, w.dtype(x[0].digits))?, scale: None, is_ready: true };
                let values = Scaled { digits: w.broadcast(x[2].digits, &scatter.values_shape)?, ..x[2] };
                let added =
                    self.contract(w, &[hits, values], &[term, scatter.values], &scatter.result, Grouping::Fibres)?;
                add(w, Add, x[0], added)?
            }
            Op::BroadcastTo { .. } => Scaled { digits: w.broadcast(x[0].digits, shape)?, ..x[0] },
            Op::Reshape { .. } => reshaped(w, x[0], shape)?,
            Op::Where
            | Op::Transpose { .. }
            | Op::Stack { .. }
            | Op::Concat { .. }
            | Op::Take { .. }
            | Op::TakeAlongAxis { .. }
            | Op::Select { .. }
            | Op::Slice { .. } => rearranged(w, op, x)?,
            _ => return Ok(None),
        }))
    }
}

/// `shape` with one entry per fibre.
fn fibres(shape: &[usize]) -> Shape {
    (0..shape.len()).map(|axis| if axis + 1 == shape.len() { 1 } else { shape[axis] }).collect()
}

/// Applies an operation that only moves entries to the digits and to the scales alike.
fn rearranged(w: &mut Rewriter, op: &Op, x: &[Scaled]) -> Result<Scaled> {
    let mut operands: Vec<Value> = x.iter().map(|x| x.digits).collect();
    let (digits, rank) = (w.push(op.clone(), &operands)?, w.shape(operands[0]).len());
    let keeps_fibres = match *op {
        Op::Transpose { ref axes } => axes.last().is_none_or(|&axis| axis + 1 == rank),
        Op::Stack { axis } => axis < rank,
        Op::Concat { axis } | Op::Take { axis } | Op::Select { axis, .. } | Op::Slice { axis, .. } => axis + 1 < rank,
        _ => false,
    };
    for position in data_positions(op, x.len()) {
        let (scale, shape) = (x[position].scale_or_zero(w)?, w.shape(operands[position]));
        operands[position] = w.broadcast(scale, &if keeps_fibres { fibres(&shape) } else { shape })?;
    }
    let is_ready = keeps_fibres && data_positions(op, x.len()).all(|position| x[position].is_ready);
    Ok(Scaled { digits, scale: Some(w.push(op.clone(), &operands)?), is_ready })
}

fn reshaped(w: &mut Rewriter, x: Scaled, shape: &[usize]) -> Result<Scaled> {
    let old = w.shape(x.digits);
    let keeps_fibres = old.last() == shape.last() && x.is_grouped(w);
    let (from, to) = if keeps_fibres { (fibres(&old), fibres(shape)) } else { (old, shape.into()) };
    let scale = x.scale_or_zero(w)?;
    let scale = w.broadcast(scale, &from)?;
    Ok(Scaled::new(w.reshape(x.digits, shape)?, Some(w.reshape(scale, &to)?)))
}

/// The scale of the larger of two values, per fibre or per entry, and the digits of both at it.
fn at_common_scale(w: &mut Rewriter, [x, y]: [Scaled; 2], per_fibre: bool) -> Result<(Value, [Value; 2])> {
    let axes = |w: &Rewriter, x: Scaled| if per_fibre { last_axis(w, x.digits) } else { Vec::new() };
    let (left, right) = (x.magnitude(w, &axes(w, x))?, y.magnitude(w, &axes(w, y))?);
    let top = w.binary(Maximum, left, right)?;
    let scale = w.shift_from(top)?;
    Ok((scale, [x.digits_at(w, scale, left)?, y.digits_at(w, scale, right)?]))
}

fn add(w: &mut Rewriter, op: BinaryOp, x: Scaled, y: Scaled) -> Result<Scaled> {
    let (scale, [left, right]) = at_common_scale(w, [x, y], true)?;
    Ok(Scaled::new(w.binary(op, left, right)?, Some(scale)))
}

/// The winner keeps its own scale, since it may be far the smaller in magnitude.
fn extreme_of_two(w: &mut Rewriter, op: BinaryOp, x: Scaled, y: Scaled) -> Result<Scaled> {
    let (mut scale, [left, right]) = at_common_scale(w, [x, y], false)?;
    let mut digits = w.binary(op, left, right)?;
    let beats = if op == Maximum { CompareOp::Greater } else { CompareOp::Less };
    for (candidate, wins) in [(x, w.compare(beats, left, right)?), (y, w.compare(beats, right, left)?)] {
        let own = candidate.scale_or_zero(w)?;
        (digits, scale) = (w.select(wins, candidate.digits, digits)?, w.select(wins, own, scale)?);
    }
    Ok(Scaled::new(digits, Some(scale)))
}

/// A maximum or minimum over `axes`, taken at the scale of the entry that wins: the largest of the right sign if
/// there is one, and else the smallest.
fn extreme(w: &mut Rewriter, op: ReduceOp, x: Scaled, axes: &[usize]) -> Result<Scaled> {
    if axes == last_axis(w, x.digits) {
        return Ok(Scaled::new(w.reduce(op, x.digits, axes)?, x.scale));
    }
    let has_sign = w.is(x.digits, if op == ReduceOp::Max { CompareOp::Greater } else { CompareOp::Less }, 0.0)?;
    let magnitude = x.magnitude(w, &[])?;
    let signed = w.keep(has_sign, magnitude, f64::NEG_INFINITY)?;
    let (largest, smallest) = (w.reduce(ReduceOp::Max, signed, axes)?, w.reduce(ReduceOp::Min, magnitude, axes)?);
    let has_none = w.is(largest, CompareOp::Equal, f64::NEG_INFINITY)?;
    let winner = w.select(has_none, smallest, largest)?;
    let scale = w.shift_from(winner)?;
    let digits = x.digits_at(w, scale, magnitude)?;
    Ok(Scaled::new(w.reduce(op, digits, axes)?, Some(scale)))
}
