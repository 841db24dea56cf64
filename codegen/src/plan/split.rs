//! Splits deep reductions into partial results and a final pass. That keeps long sums accurate, and gives a small
//! result work for every thread. They follow from the shapes alone, so the bits never depend on the threads.

use std::cmp::Reverse;

use einjit_ir::{Result, Shape};

use super::{Graph, memory};
use crate::kernel::{Access, Axis, Body, Buffer, Kernel, RESULT, Role, Storage, row_major};

/// Partial results take whole vectors where they can.
const TERM_MULTIPLE: usize = 16;
/// A single total takes a partial result from each row this long. It can then share its blocks with other kernels.
const LEAST_ROW_TERMS: f64 = 512.0;

pub(super) fn split_deep_reductions(graph: &mut Graph, wanted_partials: fn(&Kernel) -> usize) -> Result<()> {
    let mut pending = std::mem::take(&mut graph.kernels);
    pending.reverse();
    while let Some(kernel) = pending.pop() {
        match wanted_partials(&kernel) {
            0 | 1 => graph.kernels.push(kernel),
            partials => pending.push(split(graph, kernel, partials)?),
        }
    }
    Ok(())
}

/// Adds the kernels that give about so many partial results, and returns the one that combines them.
fn split(graph: &mut Graph, mut kernel: Kernel, partials: usize) -> Result<Kernel> {
    let largest = kernel.reads().iter().max_by(|a, b| kernel.footprint(a).total_cmp(&kernel.footprint(b)));
    let mut reduced: Vec<usize> = kernel.axes_of(Role::Reduced).collect();
    reduced.sort_by_key(|&axis| Reverse(largest.map(|read| read.strides[axis].abs())));

    // The outermost reduced axes become parallel whole, and the next is cut into chunks along a new axis.
    let (is_single, terms) = (kernel.points_of(Role::Parallel) == 1.0, kernel.points());
    let (mut partial_axes, mut partials, mut remainder) = (Vec::new(), partials, None);
    for axis in reduced {
        let extent = kernel.axes[axis].extent;
        let is_by_rows = partial_axes.is_empty() && is_single && terms >= LEAST_ROW_TERMS * extent as f64;
        if extent <= partials || (is_by_rows && partials > 1) {
            kernel.axes[axis].role = Role::Parallel;
            partial_axes.push(axis);
            partials = partials.div_ceil(extent);
        } else if partials > 1 {
            partial_axes.push(kernel.axes.len());
            remainder = cut(&mut kernel, axis, chunk_length(extent, partials));
            break;
        }
    }
    in_partials(graph, kernel, &partial_axes, remainder)
}

/// An axis, and its points that are left after its last whole chunk.
type Remainder = Option<(usize, usize)>;

/// Gives `kernel` a new last axis, which steps along `axis` from chunk to chunk.
pub(super) fn cut(kernel: &mut Kernel, axis: usize, chunk: usize) -> Remainder {
    let extent = std::mem::replace(&mut kernel.axes[axis].extent, chunk);
    kernel.axes.push(Axis { extent: extent / chunk, role: Role::Parallel });
    kernel.operands.iter_mut().for_each(|access| access.strides.push(access.strides[axis] * chunk as i64));
    Some((axis, extent % chunk)).filter(|&(_, left)| left > 0)
}

/// Adds a kernel that has been cut, and before it one for what that has left.
pub(super) fn add_with_tail(graph: &mut Graph, kernel: Kernel, remainder: Remainder) {
    if let Some((axis, left)) = remainder {
        let (mut tail, chunks) = (kernel.clone(), kernel.axes.len() - 1);
        tail.operands
            .iter_mut()
            .for_each(|access| access.offset += access.strides[chunks] * kernel.axes[chunks].extent as i64);
        (tail.axes[axis].extent, tail.axes[chunks].extent) = (left, 1);
        graph.kernels.push(tail);
    }
    graph.kernels.push(kernel);
}

/// Adds the kernels that give a partial result for each point of the `partial_axes`, and returns the one that combines them.
pub(super) fn in_partials(
    graph: &mut Graph,
    mut kernel: Kernel,
    partial_axes: &[usize],
    remainder: Remainder,
) -> Result<Kernel> {
    let kept = kernel.axes_of(Role::Parallel).filter(|axis| !partial_axes.contains(axis));
    let stored: Vec<usize> = partial_axes.iter().copied().chain(kept).collect();
    let mut shape: Shape = stored.iter().map(|&axis| kernel.axes[axis].extent).collect();
    shape[partial_axes.len() - 1] += usize::from(remainder.is_some());
    let (dtype, strides) = (kernel.body.dtype(), row_major(&shape));
    let buffer = graph.add_buffer(Buffer { dtype, shape: shape.clone(), storage: Storage::Shared });
    memory::check_addressable(graph.buffer(buffer))?;
    let role = |dimension: usize| if dimension < partial_axes.len() { Role::Reduced } else { Role::Parallel };
    let result = kernel.result();
    let last = Kernel {
        axes: shape.iter().enumerate().map(|(dimension, &extent)| Axis { extent, role: role(dimension) }).collect(),
        operands: vec![
            Access { strides: stored.iter().map(|&axis| result.strides[axis]).collect(), ..result.clone() },
            Access { buffer, offset: 0, strides: strides.clone(), gather: None },
        ],
        body: Body::read(1, dtype),
        guard: None,
        ..kernel
    };

    let partial = &mut kernel.operands[RESULT];
    (partial.buffer, partial.offset) = (buffer, 0);
    stored.iter().zip(strides).for_each(|(&axis, stride)| partial.strides[axis] = stride);
    add_with_tail(graph, kernel, remainder);
    Ok(last)
}

/// About `extent / partials`, and a divisor of `extent` if one is near.
pub(super) fn chunk_length(extent: usize, partials: usize) -> usize {
    let longest = extent / partials;
    let exact = (partials..partials + partials.min(64))
        .find(|&partials| extent.is_multiple_of(partials))
        .map(|partials| extent / partials);
    exact.unwrap_or(if longest >= 4 * TERM_MULTIPLE { longest - longest % TERM_MULTIPLE } else { longest })
}
