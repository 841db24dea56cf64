//! Stability modes: the same function, with products carried in a form that cannot underflow.
//!
//! Each value keeps its plain form too, computed from its carried one if it has one. Whichever form no later
//! instruction reads is dead, so `exp` of an input and `log` of a result cost nothing.

mod logspace;
mod scaled;
mod scaled_contract;

use super::pairwise::{Purpose, split_einsums};
use super::rewriter::{Labelled, Rewriter, plain_term};
use crate::{BinaryOp, CompareOp, DType, Op, ReduceOp, Result, Semiring, Specialized, Stability, UnaryOp, Value};

pub(super) fn stabilize(program: Specialized, mode: Stability) -> Result<Specialized> {
    match mode {
        Stability::Unstable => Ok(program),
        Stability::LogspaceMin | Stability::LogspaceMax => rewrite(&program, logspace::Logspace),
        Stability::ScaledMin | Stability::ScaledMax | Stability::ScaledSum => {
            rewrite(&split_einsums(program, Purpose::Scaling)?, scaled::Scaling(mode))
        }
    }
}

/// What the rest of the program does with a value, from least demanding to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Use {
    /// It only feeds `exp`, `softmax` or their like, so it is an exponent and stays as it is.
    Exponent,
    /// It is added up or returned.
    Plain,
    /// It goes into a product or a logarithm, where even a tiny value matters.
    Factor,
}

/// One way of carrying values.
trait Mode {
    type Form: Clone;

    /// A value that the program as written computes as `plain` from the plain forms of `operands`.
    fn step(
        &self,
        w: &mut Rewriter,
        value: Value,
        plain: Value,
        operands: &[Self::Form],
        used: Use,
    ) -> Result<Self::Form>;

    fn plain(form: &Self::Form) -> Value;
}

fn rewrite<M: Mode>(old: &Specialized, mode: M) -> Result<Specialized> {
    let (mut w, uses, mut forms) = (Rewriter::new(old), uses(old), Vec::<M::Form>::new());
    for (value, instruction) in old.program().instructions() {
        let operands = w.operands(value, &forms);
        // The only operation on an empty array whose result still holds carried values, apart from a join.
        if matches!(instruction.op, Op::ScatterAdd { .. }) && old.shape(instruction.operands[1]).contains(&0) {
            forms.push(operands[0].clone());
            continue;
        }
        let plain = w.copy(value, &operands.iter().map(M::plain).collect::<Vec<_>>())?;
        forms.push(mode.step(&mut w, value, plain, &operands, uses[value.index()])?);
    }
    let outputs: Vec<Value> = old.program().outputs().iter().map(|output| M::plain(&forms[output.index()])).collect();
    Specialized::of(w.finish(&outputs)?)
}

fn uses(old: &Specialized) -> Vec<Use> {
    let mut uses = vec![Use::Exponent; old.program().instructions().len()];
    old.program().outputs().iter().for_each(|output| uses[output.index()] = Use::Plain);
    for (value, instruction) in old.program().instructions().rev() {
        let own = uses[value.index()];
        let passed = match instruction.op {
            Op::Unary(UnaryOp::Log) => Use::Factor,
            Op::Unary(UnaryOp::Exp | UnaryOp::Tanh | UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan)
            | Op::Softmax { .. }
            | Op::Reduce { op: ReduceOp::LogSumExp, .. }
            | Op::Einsum { semiring: Semiring::Log | Semiring::Max, .. } => Use::Exponent,
            _ if is_product(&instruction.op) && own != Use::Exponent => Use::Factor,
            _ => own,
        };
        for operand in &instruction.operands {
            if passed > uses[operand.index()] {
                uses[operand.index()] = passed;
            }
        }
    }
    uses
}

fn is_product(op: &Op) -> bool {
    match op {
        Op::Einsum { subscripts, semiring, .. } => *semiring == Semiring::Sum && subscripts.inputs.len() > 1,
        Op::Binary(op) => matches!(op, BinaryOp::Multiply | BinaryOp::Divide),
        _ => false,
    }
}

/// Half precision has too few digits for a logarithm, and other types are not real numbers.
fn is_carried(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// Whether `value` and its numeric operands have elements, of types that modes carry.
fn can_carry(old: &Specialized, value: Value) -> bool {
    let instruction = old.program().instruction(value);
    let numbers =
        data_positions(&instruction.op, instruction.operands.len()).map(|position| instruction.operands[position]);
    let is_join = matches!(instruction.op, Op::Concat { .. });
    let has_elements = |value: Value| !old.shape(value).contains(&0);
    (is_carried(old.dtype(value)) || matches!(instruction.op, Op::Compare(_)))
        && has_elements(value)
        && numbers.clone().all(|operand| is_carried(old.dtype(operand)) && (is_join || has_elements(operand)))
}

/// The positions of the operands that are neither indices nor a condition.
fn data_positions(op: &Op, count: usize) -> impl Iterator<Item = usize> + Clone + use<> {
    let skipped = match op {
        Op::Where => Some(0),
        Op::Take { .. } | Op::TakeAlongAxis { .. } | Op::ScatterAdd { .. } => Some(1),
        _ => None,
    };
    (0..count).filter(move |&position| Some(position) != skipped)
}

/// A scatter as a contraction with a one-hot array, since its terms need a shift for each destination.
struct OneHot {
    /// Whether each index names each position along the axis.
    hits: Labelled,
    /// The labels of the scattered values, and of the result.
    values: crate::Term,
    result: crate::Term,
    values_shape: crate::Shape,
}

fn one_hot(w: &mut Rewriter, shape: &[usize], indices: Value, axis: usize) -> Result<OneHot> {
    let index_shape = w.shape(indices);
    let labels = plain_term(shape.len() + index_shape.len());
    let (result, index_labels) = labels.split_at(shape.len());
    // Through `take`, which wraps and checks the indices as the scatter would.
    let positions = w.ramp(shape[axis], 1, 1)?;
    let named = w.push(Op::Take { axis: 0 }, &[positions, indices])?;
    let named = w.reshape(named, &[&index_shape[..], &[1]].concat())?;
    Ok(OneHot {
        hits: Labelled {
            value: w.compare(CompareOp::Equal, named, positions)?,
            term: [index_labels, &result[axis..=axis]].concat().into(),
        },
        values: [&result[..axis], index_labels, &result[axis + 1..]].concat().into(),
        result: result.into(),
        values_shape: [&shape[..axis], &index_shape, &shape[axis + 1..]].concat().into(),
    })
}
