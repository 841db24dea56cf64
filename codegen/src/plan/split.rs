//! Splits deep reductions into partial results and a final pass. That keeps long sums accurate, and gives a small
//! result work for every thread. The parts follow from the shapes alone, so the bits never depend on the threads.

use std::cmp::Reverse;

use einjit_ir::Shape;

use super::Graph;
use crate::kernel::{Access, Axis, Body, Buffer, Combine, Kernel, RESULT, Role, Storage, Write, row_major};

/// Results with more elements than this have enough parallel work of their own.
const SMALL_RESULT: f64 = 65_536.0;
const MAX_PARALLEL_PARTS: f64 = 32.0;
const MAX_PARTIAL_ELEMENTS: f64 = 524_288.0;
/// A part should outweigh the cost of handing it to a thread, and of storing and adding its result.
const MIN_PART_CYCLES: f64 = 20_000.0;
const MIN_PART_DEPTH: f64 = 256.0;
/// The most terms in one part of a sum. Schedules add blocks of at least 8, so no running total takes over 2,048.
const MAX_SUM_DEPTH: f64 = 16_384.0;
/// The same for large results, which are matrix products and add blocks of hundreds.
const MAX_PRODUCT_DEPTH: f64 = 262_144.0;
/// Parts hold whole vectors where they can.
const PART_MULTIPLE: usize = 16;

pub(super) fn split_deep_reductions(graph: &mut Graph, wanted_parts: fn(&Kernel) -> usize) {
    let mut pending = std::mem::take(&mut graph.kernels);
    pending.reverse();
    while let Some(kernel) = pending.pop() {
        match wanted_parts(&kernel) {
            0 | 1 => graph.kernels.push(kernel),
            parts => pending.push(split(graph, kernel, parts)),
        }
    }
}

pub(super) fn parts_for_threads(kernel: &Kernel) -> usize {
    let (depth, results) = (kernel.points_of(Role::Reduced), kernel.points_of(Role::Parallel));
    if depth < 2.0 * MIN_PART_DEPTH || kernel.write != Write::Fresh {
        return 1;
    }
    let max_depth = if results <= SMALL_RESULT { MAX_SUM_DEPTH } else { MAX_PRODUCT_DEPTH };
    let rounds = kernel.combine == Combine::Sum && kernel.body.dtype().is_float();
    let for_accuracy = if rounds { (depth / max_depth).ceil() } else { 1.0 };
    let for_threads = if results > SMALL_RESULT || has_independent_rows(kernel) {
        1.0
    } else {
        let most = (depth / MIN_PART_DEPTH).min(kernel.cycles() / MIN_PART_CYCLES).min(MAX_PARTIAL_ELEMENTS / results);
        most.clamp(1.0, MAX_PARALLEL_PARTS).log2().floor().exp2()
    };
    for_accuracy.max(for_threads) as usize
}

/// Whether the parallel axes already cut every large operand into many long, separate pieces.
fn has_independent_rows(kernel: &Kernel) -> bool {
    let largest = kernel.reads().iter().map(|read| kernel.footprint(read)).fold(0.0, f64::max);
    let mut large = kernel.reads().iter().filter(|read| 4.0 * kernel.footprint(read) > largest);
    let separates =
        |axis: &usize| large.clone().all(|read| read.strides[*axis].unsigned_abs() as f64 >= MIN_PART_DEPTH);
    let parallel = kernel.axes_of(Role::Parallel);
    let rows: f64 = parallel.filter(separates).map(|axis| kernel.axes[axis].extent as f64).product();
    large.next().is_some() && rows >= 8.0
}

/// Adds the kernels that give about `parts` partial results, and returns the one that combines them.
fn split(graph: &mut Graph, mut kernel: Kernel, parts: usize) -> Kernel {
    let largest = kernel.reads().iter().max_by(|a, b| kernel.footprint(a).total_cmp(&kernel.footprint(b)));
    let mut reduced: Vec<usize> = kernel.axes_of(Role::Reduced).collect();
    reduced.sort_by_key(|&axis| Reverse(largest.map(|read| read.strides[axis].abs())));

    // The outermost reduced axes become parallel whole, and the next is cut into chunks along a new axis.
    let kept: Vec<usize> = kernel.axes_of(Role::Parallel).collect();
    let (mut part_axes, mut parts, mut remainder) = (Vec::new(), parts, None);
    for axis in reduced {
        let extent = kernel.axes[axis].extent;
        if extent <= parts {
            kernel.axes[axis].role = Role::Parallel;
            part_axes.push(axis);
            parts = parts.div_ceil(extent);
        } else if parts > 1 {
            let chunk = chunk_length(extent, parts);
            kernel.axes[axis].extent = chunk;
            kernel.axes.push(Axis { extent: extent / chunk, role: Role::Parallel });
            kernel.operands.iter_mut().for_each(|access| access.strides.push(access.strides[axis] * chunk as i64));
            part_axes.push(kernel.axes.len() - 1);
            remainder = Some((axis, extent % chunk)).filter(|&(_, left)| left > 0);
            break;
        }
    }

    let stored: Vec<usize> = part_axes.iter().chain(&kept).copied().collect();
    let mut shape: Shape = stored.iter().map(|&axis| kernel.axes[axis].extent).collect();
    shape[part_axes.len() - 1] += usize::from(remainder.is_some());
    let (dtype, strides) = (kernel.body.dtype(), row_major(&shape));
    let buffer = graph.add_buffer(Buffer { dtype, shape: shape.clone(), storage: Storage::Shared });
    let role = |dimension: usize| if dimension < part_axes.len() { Role::Reduced } else { Role::Parallel };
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
    if let Some((axis, left)) = remainder {
        let (mut tail, chunks) = (kernel.clone(), kernel.axes.len() - 1);
        tail.operands
            .iter_mut()
            .for_each(|access| access.offset += access.strides[chunks] * kernel.axes[chunks].extent as i64);
        (tail.axes[axis].extent, tail.axes[chunks].extent) = (left, 1);
        graph.kernels.push(tail);
    }
    graph.kernels.push(kernel);
    last
}

/// About `extent / parts`, and a divisor of `extent` if one is near.
fn chunk_length(extent: usize, parts: usize) -> usize {
    let longest = extent / parts;
    let exact = (parts..parts + parts.min(64)).find(|&parts| extent.is_multiple_of(parts)).map(|parts| extent / parts);
    exact.unwrap_or(if longest >= 4 * PART_MULTIPLE { longest - longest % PART_MULTIPLE } else { longest })
}
