//! Which axes a kernel can share with others, and how short a block along each it can bear.

use smallvec::SmallVec;

use super::Blocking;
use crate::kernel::{Access, Kernel, Role};

/// The rows in a block of a vast value. With fewer, a product waits for its other factor. More gain nothing.
const FEWEST_ROWS: usize = 4;
const MOST_ROWS: usize = 64;
/// An array of so few cache lines, such as one number for each head of an attention, may be cut anywhere.
const SHORT_LINES: usize = 4;
/// A product that waits for a large factor needs runs of it that are so many times the least.
const STREAMED_RUNS: usize = 8;

/// An axis that every kernel of a cluster has.
#[derive(Clone, Copy)]
pub(super) struct SharedAxis {
    pub class: usize,
    pub extent: usize,
    /// Shorter blocks would slow some kernel down.
    pub min_block: usize,
    /// Shorter blocks would cut the largest array into short runs.
    pub run_block: usize,
}

impl SharedAxis {
    pub fn shortest_block(&self) -> usize {
        self.min_block.max(self.run_block).min(self.extent)
    }
}

pub(super) type SharedAxes = SmallVec<[SharedAxis; 4]>;

pub(super) fn bytes(kernel: &Kernel, access: &Access) -> f64 {
    let elements = if access.gather.is_some() { kernel.distinct_elements(access) } else { kernel.footprint(access) };
    elements * kernel.body.dtype().size() as f64
}

pub(super) fn most_blocks(axes: &[SharedAxis]) -> f64 {
    axes.iter().map(|axis| (axis.extent / axis.shortest_block()).max(1) as f64).product()
}

pub(super) fn largest_operand(kernel: &Kernel) -> &Access {
    kernel.operands.iter().rev().max_by(|a, b| bytes(kernel, a).total_cmp(&bytes(kernel, b))).unwrap_or(kernel.result())
}

/// Axis `i` gets the class `first_class + i`. The kernel takes so many `cycles`. If it has a vast value, only blocks of
/// that will exist, which need no long runs and should fit the `room`.
pub(super) fn shared_axes(
    kernel: &Kernel,
    cycles: f64,
    first_class: usize,
    room: Option<f64>,
    blocking: &Blocking,
) -> SharedAxes {
    let largest = largest_operand(kernel);
    let most_bytes = bytes(kernel, largest);
    let is_streaming = room.is_some() || cycles < blocking.streaming_cycles_per_byte * most_bytes;
    let shared = |axis: usize| {
        let step = (largest.strides[axis].unsigned_abs() as usize).saturating_mul(kernel.body.dtype().size());
        let rows = kernel.axes_of(Role::Parallel).filter(|&other| other == axis || kernel.is_batch(other));
        let row_bytes = || most_bytes / rows.map(|axis| kernel.axes[axis].extent as f64).product::<f64>();
        let most_rows = room.map_or(usize::MAX, |room| ((room / row_bytes()) as usize).clamp(FEWEST_ROWS, MOST_ROWS));
        let streams_a_factor =
            is_streaming && most_bytes > blocking.most_bytes && shared_operands(kernel, axis).next().is_some();
        let run_bytes = blocking.least_run_bytes * if streams_a_factor { STREAMED_RUNS } else { 1 };
        let has_room_for_lines = room.is_none_or(|room| FEWEST_ROWS as f64 * step as f64 <= room);
        Some(SharedAxis {
            class: first_class + axis,
            extent: kernel.axes[axis].extent,
            min_block: min_block(kernel, axis, is_streaming, has_room_for_lines, blocking)?.min(most_rows),
            run_block: if step == 0 || room.is_some() { 1 } else { run_bytes.div_ceil(step) },
        })
    };
    kernel.axes_of(Role::Parallel).filter_map(shared).collect()
}

/// How many tasks `kernel` has alone, where its own schedule cuts it, whatever blocks of its `axes` it would take in a group.
pub(super) fn parallelism(kernel: &Kernel, axes: &[SharedAxis], cycles: f64, blocking: &Blocking) -> f64 {
    let [(near_bytes, _), (cached_bytes, _)] = blocking.rows_by_shared_bytes;
    let reused = kernel.axes_of(Role::Parallel).flat_map(|axis| shared_operands(kernel, axis)).map(|(_, bytes)| bytes);
    match reused.fold(0.0, f64::max) {
        bytes if bytes > cached_bytes => (blocking.enough_blocks)(cycles),
        bytes if bytes > near_bytes && cycles >= 2.0 * blocking.least_cycles => most_blocks(axes).max(2.0),
        _ => most_blocks(axes),
    }
}

/// The bytes of each operand of a contraction that blocks along `axis` would all read, per batch.
fn shared_operands(kernel: &Kernel, axis: usize) -> impl Iterator<Item = (&Access, f64)> {
    let batches: f64 = kernel
        .axes_of(Role::Parallel)
        .filter(|&axis| kernel.is_batch(axis))
        .map(|axis| kernel.axes[axis].extent as f64)
        .product();
    let is_cut = kernel.points_of(Role::Reduced) > 1.0 && kernel.axes[axis].extent > 1;
    let shared = kernel.reads().iter().filter(move |access| is_cut && !kernel.moves(access, axis));
    shared.map(move |access| (access, bytes(kernel, access) / batches))
}

/// The shortest block along a parallel `axis` that keeps `kernel` efficient, or `None` if it should not be cut there.
fn min_block(
    kernel: &Kernel,
    axis: usize,
    is_streaming: bool,
    fills_lines: bool,
    blocking: &Blocking,
) -> Option<usize> {
    let (extent, strides) = (kernel.axes[axis].extent, &kernel.result().strides);
    if extent == 1 {
        return None;
    }
    let is_long = |access: &Access| bytes(kernel, access) > (SHORT_LINES * blocking.line_bytes) as f64;
    let is_contiguous = kernel.operands.iter().any(|access| access.strides[axis].abs() == 1 && is_long(access));
    let mut block = if is_contiguous && fills_lines { blocking.line_bytes / kernel.body.dtype().size() } else { 1 };
    // One number for each result is not worth a longer block.
    let has_terms = |(access, _): &(&Access, f64)| kernel.axes_of(Role::Reduced).any(|term| kernel.moves(access, term));
    for (access, bytes) in shared_operands(kernel, axis).filter(has_terms) {
        let cached = blocking.rows_by_shared_bytes.iter().find(|&&(most_bytes, _)| bytes <= most_bytes);
        let rows = cached.map(|&(_, rows)| rows).or(is_streaming.then_some(blocking.rows_if_streaming))?;
        // Outer axes are cut first, so the inner ones already give this many rows.
        let inner = kernel
            .axes_of(Role::Parallel)
            .filter(|&other| strides[other] < strides[axis] && !kernel.moves(access, other));
        let inner_rows: f64 = inner.map(|other| kernel.axes[other].extent as f64).product();
        block = block.max((rows / inner_rows).ceil() as usize);
    }
    Some(block.min(extent))
}
