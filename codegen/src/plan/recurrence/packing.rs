//! Copies what steps read into the layout in which they read it fastest: the fixed factors of products once, and rows
//! that lie across memory a chunk at a time.

use std::cmp::Reverse;

use einjit_ir::Shape;
use rustc_hash::FxHashMap;

use super::Body;
use super::phases::{Phase, Source};
use super::totals::copying;
use crate::kernel::{Access, Buffer, Kernel, RESULT, Role, Storage, Strides, row_major};
use crate::plan::ALIGNMENT;

/// A factor of more chunks' room than this would be held twice for little gain.
const MOST_CHUNKS: usize = 4;
/// With fewer adjacent results than this, or than this share of the adjacent terms, the terms fill the lanes better.
const FEWEST_RESULTS: usize = 4;

impl Body<'_> {
    pub fn pack_operands(&mut self) {
        let (sources, phases, mut copies) = (self.sources(), self.phases(), FxHashMap::default());
        let most_bytes = (MOST_CHUNKS * self.target.recurrences.chunk_bytes) as f64;
        for mut kernel in std::mem::take(&mut self.graph.kernels) {
            // A nested loop has been planned for the strides that its operands have now.
            let is_nested = kernel.operands.iter().any(|access| self.graph.is_marker(access.buffer));
            let is_in_step = phases[kernel.result().buffer.index()] == Phase::Step && !is_nested;
            for operand in (RESULT + 1..kernel.operands.len()).filter(|_| is_in_step) {
                let (read, dtype) = (kernel.operands[operand].clone(), kernel.dtype_of(operand));
                let is_fixed = sources[read.buffer.index()] == Source::Fixed;
                let fits = kernel.footprint(&read) * dtype.size() as f64 <= most_bytes;
                let order =
                    if is_fixed { best_order(&kernel, &read) } else { self.order_of_crossing_row(&kernel, &read) };
                let Some(order) = order.filter(|_| fits) else { continue };
                let extents: Shape = order.iter().map(|&axis| kernel.axes[axis].extent).collect();
                let source = Access { strides: order.iter().map(|&axis| read.strides[axis]).collect(), ..read };
                let packed = *copies.entry((source.clone(), extents.clone())).or_insert_with(|| {
                    let (mut shape, line) = (extents.clone(), ALIGNMENT / dtype.size());
                    // Then no vector straddles two lines.
                    shape
                        .last_mut()
                        .filter(|last| **last > line)
                        .into_iter()
                        .for_each(|last| *last = last.next_multiple_of(line));
                    let strides = row_major(&shape);
                    let packed = self.graph.add_buffer(Buffer { dtype, shape, storage: Storage::Shared });
                    let mut copy =
                        copying(&Buffer { dtype, shape: extents, storage: Storage::Shared }, packed, source.buffer);
                    (copy.operands[RESULT].strides, copy.operands[RESULT + 1]) = (strides, source);
                    self.graph.kernels.push(copy);
                    packed
                });
                let mut strides = Strides::from_elem(0, kernel.axes.len());
                order
                    .iter()
                    .zip(row_major(&self.graph.buffer(packed).shape))
                    .for_each(|(&axis, stride)| strides[axis] = stride);
                kernel.operands[operand] = Access { buffer: packed, offset: 0, strides, gather: None };
            }
            self.graph.kernels.push(kernel);
        }
    }

    /// The axes of a row whose elements lie further from each other than from those of the next row.
    fn order_of_crossing_row(&self, kernel: &Kernel, read: &Access) -> Option<Vec<usize>> {
        let Storage::Input(position) = *self.storage(read.buffer) else { return None };
        let own: Vec<usize> = (0..kernel.axes.len()).filter(|&axis| read.strides[axis] != 0).collect();
        let (nearest, per_step) =
            (own.iter().map(|&axis| read.strides[axis].abs()).min()?, self.request.operands[position].1);
        ((1..nearest).contains(&per_step.abs()) && read.gather.is_none()).then_some(own)
    }
}

/// The axes of a factor, outermost first, such that it goes along the adjacent results for one term after the other.
fn best_order(kernel: &Kernel, read: &Access) -> Option<Vec<usize>> {
    let mut own: Vec<usize> = (0..kernel.axes.len()).filter(|&axis| read.strides[axis] != 0).collect();
    let is_reduced = |axis: usize| kernel.axes[axis].role == Role::Reduced;
    let results = *own.iter().find(|&&axis| kernel.result().strides[axis] == 1)?;
    let terms = own
        .iter()
        .find(|&&axis| is_reduced(axis) && read.strides[axis] == 1)
        .map_or(1, |&axis| kernel.axes[axis].extent);
    let fills_lanes = kernel.axes[results].extent >= FEWEST_RESULTS.max(terms / FEWEST_RESULTS);
    own.sort_by_key(|&axis| (axis == results, is_reduced(axis), Reverse(read.strides[axis].abs())));
    (fills_lanes && read.gather.is_none() && own.iter().any(|&axis| is_reduced(axis))).then_some(own)
}
