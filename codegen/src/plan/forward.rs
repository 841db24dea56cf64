//! Removes copies by having a value's producers write where the copy would put it: in an output, in a part of a
//! concatenation, or in the array that a scatter updates.

use super::Graph;
use super::locate::locate;
use crate::kernel::{Access, BufferId, Kernel, RESULT, Storage, Write};

pub(super) fn write_in_place(graph: &mut Graph) {
    let mut users: Vec<Vec<(usize, usize)>> = vec![Vec::new(); graph.buffers.len()];
    let mut updated = vec![false; graph.buffers.len()];
    for (index, kernel) in graph.kernels.iter().enumerate() {
        for (operand, access) in kernel.operands.iter().enumerate() {
            users[access.buffer.index()].push((index, operand));
        }
        updated[kernel.result().buffer.index()] |= kernel.write != Write::Fresh;
    }

    // Backwards, so that a copy's destination is final by the time its source moves there.
    let mut removed = vec![false; graph.kernels.len()];
    for index in (0..graph.kernels.len()).rev() {
        let copy = &graph.kernels[index];
        if !copy.is_copy() {
            continue;
        }
        let (source, target) = (copy.reads()[0].buffer, copy.result().buffer);
        let movers = &users[source.index()];
        let has_other_readers = || movers.iter().any(|&(user, operand)| operand != RESULT && user != index);
        if graph.buffer(source).storage != Storage::Shared || (updated[target.index()] && has_other_readers()) {
            continue;
        }
        let Some(moved) = moved_accesses(graph, copy, source, movers) else { continue };
        // A loop has been planned for the strides that its arrays have now.
        let is_pinned = |(&(user, operand), new): (&(usize, usize), &Access)| {
            let operands = &graph.kernels[user].operands;
            operands.iter().any(|access| graph.is_marker(access.buffer)) && operands[operand].strides != new.strides
        };
        if movers.iter().zip(&moved).any(is_pinned) {
            continue;
        }
        for ((user, operand), access) in std::mem::take(&mut users[source.index()]).into_iter().zip(moved) {
            graph.kernels[user].operands[operand] = access;
            users[target.index()].push((user, operand));
        }
        updated[target.index()] |= updated[source.index()];
        removed[index] = true;
    }
    let mut removed = removed.into_iter();
    graph.kernels.retain(|_| removed.next() == Some(false));
}

/// Every access to `source` as it would be with `source` stored where `copy` puts it, if the copy takes each
/// element exactly once.
fn moved_accesses(graph: &Graph, copy: &Kernel, source: BufferId, users: &[(usize, usize)]) -> Option<Vec<Access>> {
    let (from, to, buffer) = (&copy.reads()[0], copy.result(), graph.buffer(source));
    if copy.points() != buffer.elements() as f64 || copy.footprint(from) != copy.points() {
        return None;
    }
    let accesses = users.iter().map(|&(user, operand)| (&graph.kernels[user], &graph.kernels[user].operands[operand]));
    if from.strides == to.strides {
        let shifted =
            |access: &Access| Access { buffer: to.buffer, offset: access.offset + to.offset, ..access.clone() };
        return Some(accesses.map(|(_, access)| shifted(access)).collect());
    }
    let strides = locate(from, &copy.axes, &buffer.shape)?.strides_of(to, &copy.axes)?;
    accesses
        .map(|(kernel, access)| {
            Some(locate(access, &kernel.axes, &buffer.shape)?.within(to.buffer, to.offset, &strides))
        })
        .collect()
}
