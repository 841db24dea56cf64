//! Writes einsums out as the plain operations that every array library has.

use super::rewriter::{Labelled, Rewriter, rewrite};
use crate::error::bail;
use crate::subscripts::distinct;
use crate::{Axes, BinaryOp, Label, Op, ReduceOp, Result, Semiring, Shape, Specialized, Term, Value, order};

/// Leaves only sums of products of one or two operands, in ASCII letters, with no axis of extent 1 and no label twice
/// in an output. The other semirings store all the terms of a pair at once.
pub fn plain_einsums(old: &Specialized) -> Result<Specialized> {
    rewrite(old, |w, value, operands| {
        let old = w.old;
        let (instruction, shape) = (old.program().instruction(value), old.shape(value));
        let Op::Einsum { subscripts, semiring, path } = &instruction.op else { return w.copy(value, operands) };
        let shapes: Vec<_> = instruction.operands.iter().map(|&operand| old.shape(operand)).collect();
        let nothing = w.number(operands[0], if *semiring == Semiring::Sum { 0.0 } else { f64::NEG_INFINITY })?;
        // With no terms there are no products either, so an infinite operand must not meet a zero.
        if shapes.iter().any(|shape| shape.contains(&0)) {
            return w.broadcast(nothing, shape);
        }
        let mut live = Vec::new();
        for ((&operand, term), shape) in operands.iter().zip(&subscripts.inputs).zip(&shapes) {
            let (term, shape) = without_unit_axes(term, shape);
            live.push(Labelled { value: w.reshape(operand, &shape)?, term });
        }
        let (output, extents) = without_unit_axes(&subscripts.output, shape);
        let (network, labels) = order::network(subscripts, &shapes)?;
        let steps = order::given_or_auto(&network, path.as_deref())?;
        let kept = &order::labels_of_values(&network, &steps)[operands.len()..];
        for (step, positions) in order::to_path(operands.len(), &steps).iter().enumerate() {
            let pair: Vec<_> = positions.iter().enumerate().map(|(removed, at)| live.remove(at - removed)).collect();
            let is_kept = |label: &Label| kept[step].iter().any(|&id| labels[id as usize] == *label);
            let term = distinct(if live.is_empty() { output.clone() } else { axes(&pair).filter(is_kept).collect() });
            live.push(Labelled { value: contract(w, *semiring, &pair, &term)?, term });
        }
        let result = on_diagonals(w, live[0].value, &output, &extents, nothing)?;
        w.reshape(result, shape)
    })
}

fn without_unit_axes(term: &Term, shape: &[usize]) -> (Term, Shape) {
    term.iter().copied().zip(shape.iter().copied()).filter(|&(_, extent)| extent != 1).unzip()
}

fn axes(operands: &[Labelled]) -> impl Iterator<Item = Label> {
    operands.iter().flat_map(|operand| operand.term.clone())
}

fn contract(w: &mut Rewriter, semiring: Semiring, pair: &[Labelled], kept: &Term) -> Result<Value> {
    let op = match semiring {
        Semiring::Sum => return in_letters(w, pair, kept),
        Semiring::Log => ReduceOp::LogSumExp,
        Semiring::Max => ReduceOp::Max,
    };
    let (labels, mut aligned) = (distinct(kept.iter().copied().chain(axes(pair))), Vec::new());
    for x in pair {
        let term: Term = labels.iter().copied().filter(|label| x.term.contains(label)).collect();
        let value = in_letters(w, std::slice::from_ref(x), &term)?;
        aligned.push(w.align(&Labelled { value, term }, &labels)?);
    }
    let terms = aligned[1..].iter().try_fold(aligned[0], |x, &y| w.binary(BinaryOp::Add, x, y))?;
    let axes: Axes = (kept.len()..labels.len()).collect();
    if axes.is_empty() { Ok(terms) } else { w.push(Op::Reduce { op, axes, keepdims: false }, &[terms]) }
}

fn in_letters(w: &mut Rewriter, operands: &[Labelled], output: &Term) -> Result<Value> {
    let (labels, letters): (Term, Term) = (distinct(axes(operands)), ('a'..='z').chain('A'..='Z').collect());
    if labels.len() > letters.len() {
        bail!(Unsupported, "one step of this einsum has {} labels, and there are too few letters", labels.len());
    }
    let letter = |label: &Label| letters[labels.iter().take_while(|&other| other != label).count()];
    let spelled = |x: &Labelled| Labelled { value: x.value, term: x.term.iter().map(letter).collect() };
    w.einsum(Semiring::Sum, &operands.iter().map(spelled).collect::<Vec<_>>(), &output.iter().map(letter).collect())
}

/// Repeats labels as `output` does, by padding, since a product with the identity would turn `inf` into NaN.
fn on_diagonals(w: &mut Rewriter, mut x: Value, output: &Term, extents: &[usize], filler: Value) -> Result<Value> {
    let count = |shape: &[usize]| shape.iter().product::<usize>();
    for (axis, label) in output.iter().enumerate() {
        let Some(first) = output[..axis].iter().position(|other| other == label) else { continue };
        let (outer, rows, extent) = (count(&extents[..first]), count(&extents[..axis]), extents[axis]);
        let inner = count(&w.shape(x)) / rows;
        // The entries go to index 0 of the new axis. Then each index of `first` pushes the rest one index further.
        for (rows, padding) in [(rows, (extent - 1) * inner), (outer * extent, inner)] {
            let parts = [w.reshape(x, &[rows, count(&w.shape(x)) / rows])?, w.broadcast(filler, &[rows, padding])?];
            x = w.push(Op::Concat { axis: 1 }, &parts)?;
        }
        let too_long = w.reshape(x, &[outer, count(&w.shape(x)) / outer])?;
        x = w.slice(too_long, 1, 0, rows / outer * extent * inner)?;
    }
    Ok(x)
}
