//! A scatter as a contraction with a one-hot array, since its terms need a shift for each destination.

use crate::passes::rewriter::{Labelled, Rewriter, plain_term};
use crate::{CompareOp, Op, Result, Shape, Term, Value};

pub(super) struct OneHot {
    /// Whether each index names each position along the axis.
    pub hits: Labelled,
    /// The labels of the scattered values, and of the result.
    pub values: Term,
    pub result: Term,
    pub values_shape: Shape,
}

pub(super) fn one_hot(w: &mut Rewriter, shape: &[usize], indices: Value, axis: usize) -> Result<OneHot> {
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
