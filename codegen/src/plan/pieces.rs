//! Fuses a concatenation into its reader, by cutting the reader where the parts meet. So `pad` and `roll` copy nothing.

use smallvec::SmallVec;

use super::inline::{MAX_NODES, fuse, is_free};
use super::locate::locate;
use super::{Graph, Target};
use crate::kernel::{Access, BufferId, Kernel, Role, Storage, Strides, Write, row_major};

/// Enough for a stencil in three dimensions.
const MOST_PIECES: usize = 27;

pub(super) fn cut_readers(graph: &mut Graph, target: &Target) {
    let (mut writers, mut readers) =
        (vec![SmallVec::<[usize; 2]>::new(); graph.buffers.len()], vec![0; graph.buffers.len()]);
    for (index, kernel) in graph.kernels.iter().enumerate() {
        writers[kernel.result().buffer.index()].push(index);
        kernel.reads().iter().for_each(|read| readers[read.buffer.index()] += 1);
    }
    // A small copy costs less than the code of the pieces.
    let is_joined = |read: &Access| {
        let (buffer, writers) = (graph.buffer(read.buffer), &writers[read.buffer.index()]);
        let parts = || writers.iter().map(|&writer| &graph.kernels[writer]);
        (2..=MOST_PIECES).contains(&writers.len())
            && buffer.storage == Storage::Shared
            && buffer.bytes() as f64 > target.blocking.cached_bytes
            && parts().all(|part| part.is_map() && (is_free(part) || readers[read.buffer.index()] == 1))
    };
    let mut cuts = Vec::new();
    for (index, kernel) in graph.kernels.iter().enumerate().filter(|(_, kernel)| kernel.write == Write::Fresh) {
        let mut pieces = Vec::new();
        for operand in (1..kernel.operands.len()).filter(|&operand| is_joined(&kernel.operands[operand])) {
            let joined = kernel.operands[operand].buffer;
            let parts: Vec<&Kernel> = writers[joined.index()].iter().map(|&writer| &graph.kernels[writer]).collect();
            let cut = |piece: &Kernel| {
                let read = piece.reads().iter().find(|read| read.buffer == joined)?;
                cut(piece, read, &parts, &graph.buffer(joined).shape, target)
            };
            let all =
                if pieces.is_empty() { cut(kernel).map(|all| vec![all]) } else { pieces.iter().map(cut).collect() };
            pieces = all.map(|all: Vec<_>| all.concat()).filter(|all| all.len() <= MOST_PIECES).unwrap_or(pieces);
        }
        cuts.extend((!pieces.is_empty()).then_some((index, pieces)));
    }
    if cuts.is_empty() {
        return;
    }
    let mut cuts = cuts.into_iter().peekable();
    for (index, kernel) in std::mem::take(&mut graph.kernels).into_iter().enumerate() {
        graph.kernels.extend(cuts.next_if(|cut| cut.0 == index).map_or_else(|| vec![kernel], |cut| cut.1));
    }
    graph.remove_dead_kernels();
}

/// For each of the `parts` that `read` reaches, the piece of `reader` that computes it in place of reading it.
fn cut(reader: &Kernel, read: &Access, parts: &[&Kernel], shape: &[usize], target: &Target) -> Option<Vec<Kernel>> {
    let operand = reader.operands.iter().position(|other| other == read)?;
    let (along, first) = locate(read, &reader.axes, shape)?.as_box(&reader.axes)?;
    if reader.footprint(read) < reader.points() {
        return None;
    }
    let mut pieces = Vec::new();
    'parts: for part in parts {
        let (own, start) = locate(part.result(), &part.axes, shape)?.as_box(&part.axes)?;
        let units = row_major(&part.axes.iter().map(|axis| axis.extent).collect::<Vec<_>>());
        let mut piece = reader.clone();
        // As if the part had a buffer of its own.
        let mut inner = Access { offset: 0, strides: Strides::from_elem(0, reader.axes.len()), ..read.clone() };
        for dimension in 0..shape.len() {
            let extent = |kernel: &Kernel, axis: Option<usize>| axis.map_or(1, |axis| kernel.axes[axis].extent as i64);
            let low = first[dimension].max(start[dimension]);
            let high = (first[dimension] + extent(reader, along[dimension]))
                .min(start[dimension] + extent(part, own[dimension]));
            if low >= high {
                continue 'parts;
            }
            let unit = own[dimension].map_or(0, |axis| units[axis]);
            inner.offset += (low - start[dimension]) * unit;
            let Some(axis) = along[dimension] else { continue };
            if high - low < reader.axes[axis].extent as i64 && reader.axes[axis].role != Role::Parallel {
                return None;
            }
            (piece.axes[axis].extent, inner.strides[axis]) = ((high - low) as usize, unit * i64::from(high - low > 1));
            for access in &mut piece.operands {
                access.offset += (low - first[dimension]) * access.strides[axis];
                access.strides[axis] *= i64::from(high - low > 1);
            }
        }
        // No other read of the buffer may be taken for it.
        inner.buffer = BufferId(u32::MAX);
        piece.operands[operand] = inner.clone();
        pieces.push(fuse(part, &piece, &inner, MAX_NODES).filter(|fused| (target.keeps_speed)([part, &piece], fused))?);
    }
    Some(pieces)
}
