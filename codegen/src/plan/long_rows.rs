//! Cuts the rows of a vast value into chunks, if only a few of them fit in a block, as with a few queries and millions of
//! keys. A reduction along such a row gives a partial result for each chunk, so a group can take the chunks as its blocks.

use std::collections::BTreeMap;

use einjit_ir::{Result, Shape};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Graph, split};
use crate::kernel::{Access, Buffer, BufferId, Kernel, Role, Write, row_major};

/// In a block of fewer whole rows, a product waits so long for its other factor that computing twice is quicker.
const FEWEST_ROWS: usize = 16;
/// With fewer chunks, blocks of whole rows are hardly larger.
const FEWEST_CHUNKS: usize = 8;

/// Vast values and their kernels that share one long axis.
#[derive(Default)]
struct Row {
    /// The dimension of each value, and the axis of each kernel.
    dimensions: BTreeMap<BufferId, usize>,
    axes: FxHashMap<usize, usize>,
}

/// A block of a `vast` value has so many bytes of `room`. Those that are cut leave the set, and their chunks join it.
pub(super) fn cut(graph: &mut Graph, vast: &mut FxHashSet<BufferId>, room: f64) -> Result<()> {
    let mut users = FxHashMap::<BufferId, Vec<usize>>::default();
    for (index, kernel) in graph.kernels.iter().enumerate() {
        let own = kernel.operands.iter().filter(|access| vast.contains(&access.buffer));
        own.for_each(|access| users.entry(access.buffer).or_default().push(index));
    }
    // For each kernel its axis and the length of a chunk, and for each value the buffers of its chunks and of their tail.
    let (mut cuts, mut parts, mut seen) = (FxHashMap::default(), FxHashMap::default(), FxHashSet::<usize>::default());
    for index in 0..graph.kernels.len() {
        if seen.contains(&index) {
            continue;
        }
        let Some((axis, chunk)) = long_axis(graph, &graph.kernels[index], vast, room) else { continue };
        let (mut row, extent) = (Row::default(), graph.kernels[index].axes[axis].extent);
        let is_whole = row.follow(graph, &users, (index, axis)).is_some();
        let is_new = row.axes.keys().all(|kernel| !seen.contains(kernel));
        seen.extend(row.axes.keys());
        if !(is_whole && is_new) {
            continue;
        }
        cuts.extend(row.axes.into_iter().map(|(kernel, axis)| (kernel, (axis, chunk))));
        for (id, dimension) in row.dimensions {
            let new = [[extent / chunk, chunk], [1, extent % chunk]].map(|[count, length]| {
                let mut shape = graph.buffer(id).shape.clone();
                shape[dimension] = length;
                // Blocks are cut along the outermost axis first.
                shape.insert(0, count);
                graph.add_buffer(Buffer { shape, ..graph.buffer(id).clone() })
            });
            vast.remove(&id);
            vast.insert(new[0]);
            parts.insert(id, new);
        }
    }

    for (index, mut kernel) in std::mem::take(&mut graph.kernels).into_iter().enumerate() {
        let Some(&(axis, chunk)) = cuts.get(&index) else {
            graph.kernels.push(kernel);
            continue;
        };
        let walks: Vec<_> = kernel.operands.iter().map(|access| walks(graph, &kernel, access)).collect();
        let (first, chunks, left) = (graph.kernels.len(), kernel.axes.len(), split::cut(&mut kernel, axis, chunk));
        let last = match kernel.axes[axis].role {
            Role::Reduced => Some(split::in_partials(graph, kernel, &[chunks], left)?),
            _ => {
                split::add_with_tail(graph, kernel, left);
                None
            }
        };
        for kernel in &mut graph.kernels[first..] {
            let is_tail = kernel.axes[chunks].extent == 1;
            for (access, walks) in kernel.operands.iter_mut().zip(&walks) {
                let (Some(new), Some(walks)) = (parts.get(&access.buffer), walks) else { continue };
                let buffer = new[usize::from(is_tail)];
                let units = row_major(&graph.buffers[buffer.index()].shape);
                let stride = |walk: &Option<usize>| walk.map_or(0, |old| units[old + 1]);
                let strides = walks.iter().map(stride).chain([units[0]]).collect();
                *access = Access { buffer, offset: 0, strides, gather: None };
            }
        }
        graph.kernels.extend(last);
    }
    Ok(())
}

/// The axis along which `kernel` reduces rows of a vast value that are too long, and the length of a chunk.
fn long_axis(graph: &Graph, kernel: &Kernel, vast: &FxHashSet<BufferId>, room: f64) -> Option<(usize, usize)> {
    let read = kernel.reads().iter().find(|read| vast.contains(&read.buffer))?;
    let reduced = kernel.axes_of(Role::Reduced).filter(|&axis| read.strides[axis] != 0);
    let (axis, buffer) = (reduced.max_by_key(|&axis| kernel.axes[axis].extent)?, graph.buffer(read.buffer));
    let extent = kernel.axes[axis].extent;
    // A block and the partial results then both grow with the root of the value's size.
    let chunks = 2 * (extent / (buffer.elements() / extent).max(1)).isqrt();
    let is_long = (FEWEST_ROWS * buffer.dtype.size()) as f64 * extent as f64 > room;
    (is_long && chunks >= FEWEST_CHUNKS).then(|| (axis, split::chunk_length(extent, chunks)))
}

/// The dimension that each axis of `kernel` walks whole, if `access` does nothing else.
fn walks(graph: &Graph, kernel: &Kernel, access: &Access) -> Option<SmallVec<[Option<usize>; 6]>> {
    let shape: &Shape = &graph.buffer(access.buffer).shape;
    let units = row_major(shape);
    let walk = |axis: usize| match (access.strides[axis], kernel.axes[axis].extent) {
        (0, _) | (_, 1) => Some(None),
        walk => (0..shape.len()).find(|&dimension| (units[dimension], shape[dimension]) == walk).map(Some),
    };
    (access.offset == 0 && access.gather.is_none()).then(|| (0..kernel.axes.len()).map(walk).collect())?
}

impl Row {
    /// Adds all that shares the axis of one kernel. `None` if some kernel does not simply walk along it.
    fn follow(&mut self, graph: &Graph, users: &FxHashMap<BufferId, Vec<usize>>, start: (usize, usize)) -> Option<()> {
        let mut pending = vec![start];
        while let Some((index, axis)) = pending.pop() {
            if let Some(known) = self.axes.insert(index, axis) {
                (known == axis).then_some(())?;
                continue;
            }
            let kernel = &graph.kernels[index];
            let is_plain = kernel.write == Write::Fresh && kernel.guard.is_none() && kernel.result().gather.is_none();
            is_plain.then_some(())?;
            for access in kernel.operands.iter().filter(|access| users.contains_key(&access.buffer)) {
                let dimension = walks(graph, kernel, access)?[axis]?;
                if let Some(known) = self.dimensions.insert(access.buffer, dimension) {
                    (known == dimension).then_some(())?;
                    continue;
                }
                for &user in &users[&access.buffer] {
                    let other = &graph.kernels[user];
                    for theirs in other.operands.iter().filter(|theirs| theirs.buffer == access.buffer) {
                        let walks = walks(graph, other, theirs)?;
                        let mut along = (0..walks.len()).filter(|&axis| walks[axis] == Some(dimension));
                        pending.push((user, along.next().filter(|_| along.next().is_none())?));
                    }
                }
            }
        }
        Some(())
    }
}
