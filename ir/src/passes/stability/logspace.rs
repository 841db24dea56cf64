//! Carries logarithms, and contracts them in the exact log semiring.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Mode, Use, can_carry, data_positions, is_product, one_hot};
use crate::passes::rewriter::{Labelled, Rewriter};
use crate::{BinaryOp, CompareOp, Op, ReduceOp, Result, Semiring, UnaryOp, Value};

pub(super) struct Logspace;

#[derive(Clone)]
pub(super) struct Form {
    plain: Value,
    kind: Kind,
}

/// An error names at most this many inputs.
const NAMED_SOURCES: usize = 3;

#[derive(Clone)]
enum Kind {
    Log(Value),
    /// Plain, and not negative unless one of these inputs is.
    Unsigned(SmallVec<[Value; NAMED_SOURCES]>),
    /// Plain, and negative by its nature: a logarithm, a difference, or something made from one.
    Signed,
}

impl Mode for Logspace {
    type Form = Form;

    fn plain(form: &Form) -> Value {
        form.plain
    }

    fn step(&self, w: &mut Rewriter, value: Value, plain: Value, x: &[Form], used: Use) -> Result<Form> {
        let op = &w.old.program().instruction(value).op;
        let data: Vec<&Form> = data_positions(op, x.len()).map(|position| &x[position]).collect();
        let stays = |kind: Kind| Ok(Form { plain, kind });
        let is_signed = data.iter().any(|form| matches!(form.kind, Kind::Signed));
        let has_log = data.iter().any(|form| matches!(form.kind, Kind::Log(_)));
        let sources = || {
            let mut all: Vec<Value> = data
                .iter()
                .flat_map(|form| if let Kind::Unsigned(sources) = &form.kind { &sources[..] } else { &[] })
                .copied()
                .collect();
            all.sort_unstable();
            all.dedup();
            all.into_iter().take(NAMED_SOURCES).collect::<SmallVec<_>>()
        };
        let can_carry = can_carry(w.old, value);
        match op {
            Op::Input { .. } => stays(Kind::Unsigned([value].into_iter().collect())),
            _ if w.old.dtype(value).is_complex() => stays(Kind::Signed),
            Op::Constant(constant) if constant.to_f64s().iter().any(|&number| number < 0.0) => stays(Kind::Signed),
            Op::Unary(UnaryOp::Exp) if can_carry => stays(Kind::Log(x[0].plain)),
            Op::Softmax { axes } if can_carry => {
                // Shifted first, so that large entries do not round the result.
                let top = w.reduce(ReduceOp::Max, x[0].plain, axes)?;
                let top = w.unary(UnaryOp::StopGradient, top)?;
                let shifted = w.binary(BinaryOp::Subtract, x[0].plain, top)?;
                let weights = w.unary(UnaryOp::Exp, shifted)?;
                let total = w.reduce(ReduceOp::Sum, weights, axes)?;
                let log_total = w.unary(UnaryOp::Log, total)?;
                stays(Kind::Log(w.binary(BinaryOp::Subtract, shifted, log_total)?))
            }
            Op::Unary(UnaryOp::Log) if can_carry && has_log => {
                // An impossible entry passes no gradient, which would otherwise reach the factors that it shares.
                let log = logarithm(w, &x[0])?;
                let is_impossible = w.is(log, CompareOp::Equal, f64::NEG_INFINITY)?;
                Ok(Form { plain: w.replace(is_impossible, f64::NEG_INFINITY, log)?, kind: Kind::Signed })
            }
            Op::Unary(UnaryOp::Log) if can_carry => Ok(Form { plain: w.safe_log(x[0].plain)?, kind: Kind::Signed }),
            Op::Compare(op) if can_carry && has_log && !is_signed && sources().is_empty() => {
                let (left, right) = (logarithm(w, &x[0])?, logarithm(w, &x[1])?);
                Ok(Form { plain: w.compare(*op, left, right)?, kind: Kind::Unsigned(SmallVec::new()) })
            }
            Op::Unary(UnaryOp::Abs | UnaryOp::Conj) if can_carry && has_log => Ok(x[0].clone()),
            Op::Unary(UnaryOp::Abs | UnaryOp::Exp) | Op::Softmax { .. } | Op::Compare(_) => {
                stays(Kind::Unsigned(SmallVec::new()))
            }
            Op::Unary(UnaryOp::Sqrt) | Op::NonNegative { .. } if !has_log => stays(Kind::Unsigned(SmallVec::new())),
            Op::Unary(UnaryOp::Negate | UnaryOp::Log | UnaryOp::Tanh | UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan)
            | Op::Binary(BinaryOp::Subtract | BinaryOp::ChainMultiply | BinaryOp::ChainDivide)
            | Op::Reduce { op: ReduceOp::LogSumExp, .. }
            | Op::Einsum { semiring: Semiring::Log | Semiring::Max, .. } => stays(Kind::Signed),
            _ if is_signed => stays(Kind::Signed),
            // Sums and rearrangements of plain values cannot underflow, so they wait until a logarithm is needed.
            _ if !can_carry || used == Use::Exponent || !(has_log || is_product(op)) => {
                stays(Kind::Unsigned(sources()))
            }
            _ => {
                let mut operands: Vec<Value> = x.iter().map(|form| form.plain).collect();
                for position in data_positions(op, x.len()) {
                    operands[position] = logarithm(w, &x[position])?;
                }
                let log = in_logs(w, op, &operands)?;
                Ok(Form { plain: w.unary(UnaryOp::Exp, log)?, kind: Kind::Log(log) })
            }
        }
    }
}

fn logarithm(w: &mut Rewriter, form: &Form) -> Result<Value> {
    match &form.kind {
        Kind::Log(log) => Ok(*log),
        Kind::Unsigned(sources) if !sources.is_empty() => {
            let names: Vec<&str> =
                sources.iter().map(|&input| w.old.program().name(input).unwrap_or_default()).collect();
            let checked = w.push(Op::NonNegative { name: Arc::from(names.join("` or `")) }, &[form.plain])?;
            w.safe_log(checked)
        }
        _ => w.safe_log(form.plain),
    }
}

/// The logarithm of `op`, from the logarithms of its operands.
fn in_logs(w: &mut Rewriter, op: &Op, x: &[Value]) -> Result<Value> {
    match op {
        Op::Einsum { subscripts, path, .. } => {
            w.push(Op::Einsum { subscripts: subscripts.clone(), semiring: Semiring::Log, path: path.clone() }, x)
        }
        Op::Binary(BinaryOp::Multiply) => w.binary(BinaryOp::Add, x[0], x[1]),
        Op::Binary(BinaryOp::Divide) => w.binary(BinaryOp::Subtract, x[0], x[1]),
        Op::Binary(BinaryOp::Add) => add(w, x[0], x[1]),
        Op::Unary(UnaryOp::Sqrt) => w.with(BinaryOp::Multiply, x[0], 0.5),
        Op::Reduce { op: ReduceOp::Sum, axes, keepdims } => {
            w.push(Op::Reduce { op: ReduceOp::LogSumExp, axes: axes.clone(), keepdims: *keepdims }, x)
        }
        Op::NonNegative { .. } => Ok(x[0]),
        Op::ScatterAdd { axis } => {
            let scatter = one_hot(w, &w.shape(x[0]), x[1], *axis)?;
            let zero = w.number(x[0], 0.0)?;
            let hits = Labelled { value: w.keep(scatter.hits.value, zero, f64::NEG_INFINITY)?, ..scatter.hits };
            let values = Labelled { value: w.broadcast(x[2], &scatter.values_shape)?, term: scatter.values };
            let added = w.einsum(Semiring::Log, &[hits, values], &scatter.result)?;
            add(w, x[0], added)
        }
        // The rest only choose among their operands' entries.
        _ => w.push(op.clone(), x),
    }
}

fn add(w: &mut Rewriter, x: Value, y: Value) -> Result<Value> {
    let top = w.binary(BinaryOp::Maximum, x, y)?;
    let shift = w.shift_from(top)?;
    let (x, y) = (w.exp_from(x, shift)?, w.exp_from(y, shift)?);
    let total = w.binary(BinaryOp::Add, x, y)?;
    let log = w.safe_log(total)?;
    w.binary(BinaryOp::Add, log, shift)
}
