//! Scatters. A long one goes into several partial results, which keeps sums accurate and gives every thread work.

use std::ops::Range;

use super::arithmetic::{add_all, fold};
use super::indexing::{clamp, spread_for_take};
use super::view::View;
use crate::kernel::{Combine, Gather, RESULT, Role, Write};
use crate::plan::Graph;

/// One partial result takes from so many indices to twice as many. The first also takes those that are left over.
const PART_LENGTH: usize = 2_048;
/// A part has at least this many indices per position of the axis, so that filling and adding parts costs little.
const INDICES_PER_POSITION: usize = 4;

/// `indices` are `i64`s within the axis. The parts of a long scatter clamp the `given` ones, so that none is stored.
pub(super) fn scatter(
    graph: &mut Graph,
    combine: Combine,
    x: &View,
    [indices, given]: [&View; 2],
    values: &View,
    axis: usize,
) -> View {
    let (dtype, lengths) = (x.dtype.working(), &indices.shape);
    let shortest = PART_LENGTH.max(x.shape[axis].saturating_mul(INDICES_PER_POSITION));
    let indices_from = |first: usize| lengths[first..].iter().product::<usize>();
    // The innermost axis of the indices that one part cannot hold whole.
    let cut = (0..lengths.len()).rfind(|&first| indices_from(first) / 2 >= shortest);
    let (x_pairs, serial) = (x.pairs(), axis..axis + lengths.len());
    let (_, indices) = spread_for_take(&x_pairs, indices, axis);
    let values = values.pairs().broadcast(&indices.shape);

    let Some(cut) = cut.filter(|_| !x.is_empty() && !indices.is_empty()) else {
        let total = graph.copied(x, dtype);
        if !total.is_empty() {
            let places = (0..axis).chain(serial.end..);
            accumulate(graph, combine, (&total.pairs(), axis), places, &indices, &values, serial);
        }
        return total;
    };
    // Equal parts leave little for the last, which runs alone.
    let count = lengths[cut] / (shortest / indices_from(cut + 1)).max(1);
    let (length, left) = (lengths[cut] / count, lengths[cut] % count);
    let shape = [&lengths[..cut], &[count], &x_pairs.shape].concat();
    // A maximum may meet the old entries any number of times.
    let is_sum = combine == Combine::Sum;
    let partials =
        if is_sum { graph.fill(dtype.real(), &shape, 0.0) } else { graph.copied(&x.broadcast(&shape), dtype) };
    for (first, count, length) in [(0, count, length), (count * length, 1, left)].into_iter().filter(|part| part.2 > 0)
    {
        let indices = clamp(graph, &given.in_chunks(cut, first, count, length), x.shape[axis]);
        let (_, indices) = spread_for_take(&x_pairs, &indices, axis);
        let values = values.in_chunks(axis + cut, first, count, length);
        let (target, inner) = (partials.slice(cut, 0, count), axis + cut + 1..serial.end + 1);
        let places = (axis..inner.start).chain(0..axis).chain(inner.end..);
        accumulate(graph, combine, (&target, cut + 1 + axis), places, &indices, &values, inner);
    }
    let parts: Vec<usize> = (0..=cut).collect();
    let total = fold(graph, combine, &parts, &partials).without(&parts);
    if is_sum { graph.map(&[&x_pairs, &total], add_all).unpaired(dtype) } else { total }
}

/// Combines `values` into `target` at `indices` along its `axis`, in order along the `serial` axes of those two. The
/// target's other axes walk with theirs at `places`.
fn accumulate(
    graph: &mut Graph,
    combine: Combine,
    (target, axis): (&View, usize),
    places: impl Iterator<Item = usize>,
    indices: &View,
    values: &View,
    serial: Range<usize>,
) {
    let mut formula = graph.formula(&indices.shape, &[values], |_, x| x[0]);
    formula.reads.push(indices.access());
    if let Some(kernel) = graph.write(&target.without(&[axis]).spread(&indices.shape, places), formula) {
        (kernel.write, kernel.combine) = (Write::Accumulate, combine);
        kernel.operands[RESULT].gather =
            Some(Gather { index: 2, stride: target.strides[axis], extent: target.shape[axis] });
        kernel.axes[serial].iter_mut().for_each(|axis| axis.role = Role::Serial);
    }
}
