//! The adjoints of stepped slices and of windows.

use crate::passes::rewriter::{Labelled, Rewriter, labelled};
use crate::subscripts::all_labels;
use crate::{Op, Result, Semiring, Subscripts, Term, Value};

/// `g` with zeros where a slice with this `step` has left out entries of an axis of this `extent`.
pub(super) fn spread(w: &mut Rewriter, g: Value, axis: usize, step: i64, extent: usize) -> Result<Value> {
    let (mut shape, gap) = (w.shape(g), (step.unsigned_abs() as usize).min(extent));
    let mut spread = g;
    if gap > 1 {
        let column = w.push(Op::Stack { axis: axis + 1 }, &[g])?;
        let rows = padded(w, column, axis + 1, [0, gap - 1])?;
        shape[axis] *= gap;
        let whole = w.reshape(rows, &shape)?;
        spread = w.slice(whole, axis, 0, extent)?;
    }
    if step < 0 { w.push(Op::Stride { axis, step: -1 }, &[spread]) } else { Ok(spread) }
}

/// Adds up the entries of `g` that lie on one another, where `g` is shaped as windows along `axis`.
///
/// That is a sum over windows again. If `g` is a product, its factors get those, so a convolution's gradient is a
/// convolution, and the windows' own cotangent is never stored.
pub(super) fn overlap(w: &mut Rewriter, g: Value, axis: usize) -> Result<Value> {
    let (shape, product) = (w.shape(g), w.builder.instruction(g).clone());
    let (mut factors, mut output) = if let Op::Einsum { subscripts, semiring: Semiring::Sum, .. } = &product.op
        && is_plain(w, subscripts, &product.operands, &shape)
    {
        (labelled(&product.operands, subscripts), subscripts.output.clone())
    } else {
        let term: Term = all_labels().take(shape.len()).collect();
        (vec![Labelled { value: g, term: term.clone() }], term)
    };
    // An entry is at the sum of two positions. Summing over the shorter range adds the fewest zeros.
    let last = shape.len() - 1;
    let (kept, summed) = if shape[last] <= shape[axis] { (axis, last) } else { (last, axis) };
    let (size, labels) = (shape[summed], [output[kept], output[summed]]);
    for factor in &mut factors {
        let Some(along) = factor.term.iter().position(|&label| label == labels[0]) else { continue };
        let whole = padded(w, factor.value, along, [size - 1; 2])?;
        let windows = w.push(Op::Windows { axis: along, size }, &[whole])?;
        factor.value = w.push(Op::Stride { axis: factor.term.len(), step: -1 }, &[windows])?;
        factor.term.push(labels[1]);
    }
    output[axis] = labels[0];
    w.einsum(Semiring::Sum, &factors, &output[..last].into())
}

/// Whether no label of the result repeats within a term, or is stretched.
fn is_plain(w: &Rewriter, subscripts: &Subscripts, operands: &[Value], shape: &[usize]) -> bool {
    subscripts.output.iter().zip(shape).all(|(label, &extent)| {
        let is_whole = |(term, shape): (&[_], &[usize])| {
            let mut own = term.iter().zip(shape).filter(|pair| pair.0 == label);
            own.next().is_none_or(|pair| *pair.1 == extent) && own.next().is_none()
        };
        is_whole((&subscripts.output, shape))
            && subscripts.inputs.iter().zip(operands).all(|(term, &operand)| is_whole((term, &w.shape(operand))))
    })
}

fn padded(w: &mut Rewriter, x: Value, axis: usize, counts: [usize; 2]) -> Result<Value> {
    let [before, after] = counts.map(|count| {
        let mut shape = w.shape(x);
        shape[axis] = count;
        w.zeros(x, &shape)
    });
    w.push(Op::Concat { axis }, &[before?, x, after?])
}
