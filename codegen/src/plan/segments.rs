//! Deals a graph's kernels out to the stretches between its loops.

use rustc_hash::FxHashMap;

use super::Graph;
use super::lower::Repeated;
use crate::kernel::{Kernel, Storage, Write};

/// Kernels that may be fused with each other, and the loop that follows them with the kernels that stand in for it.
#[derive(Default)]
pub(super) struct Segment {
    pub kernels: Vec<Kernel>,
    pub stand_ins: Vec<Kernel>,
    pub repeated: Option<Repeated>,
}

/// Each kernel runs as late as it can, so that few values wait in memory during a loop. Those that do become kept.
pub(super) fn cut(graph: &mut Graph) -> Vec<Segment> {
    let kernels = std::mem::take(&mut graph.kernels);
    if graph.repeated.is_empty() {
        return vec![Segment { kernels, ..Segment::default() }];
    }
    let last = graph.repeated.len();
    let markers: FxHashMap<_, usize> = graph.repeated.iter().map(|each| each.marker()).zip(0..).collect();
    let loops = graph.repeated.drain(..).map(Some).chain([None]);
    let mut segments: Vec<_> = loops.map(|repeated| Segment { repeated, ..Segment::default() }).collect();

    let (mut deadlines, mut users) = (vec![last; graph.buffers.len()], vec![None; graph.buffers.len()]);
    let mut next_loop = last;
    for kernel in kernels.into_iter().rev() {
        let stands_for = kernel.operands.iter().find_map(|access| markers.get(&access.buffer).copied());
        next_loop = stands_for.unwrap_or(next_loop);
        let result = kernel.result().buffer.index();
        // Nothing waits for a check, which would keep its operand alive to the end.
        let is_check = matches!(graph.buffers[result].storage, Storage::Fault(_));
        let segment = if is_check || stands_for.is_some() { next_loop } else { deadlines[result] };
        for access in if kernel.write == Write::Fresh { kernel.reads() } else { &kernel.operands } {
            deadlines[access.buffer.index()] = segment.min(deadlines[access.buffer.index()]);
        }
        for id in kernel.operands.iter().map(|access| access.buffer.index()) {
            let crosses = stands_for.is_some() || *users[id].get_or_insert(segment) != segment;
            if crosses && graph.buffers[id].storage == Storage::Shared {
                graph.buffers[id].storage = Storage::Kept;
            }
        }
        let Segment { kernels, stand_ins, .. } = &mut segments[segment];
        if stands_for.is_some() { stand_ins } else { kernels }.push(kernel);
    }
    for Segment { kernels, stand_ins, repeated } in &mut segments {
        kernels.reverse();
        stand_ins.reverse();
        // Without stand-ins, nothing reads its result.
        repeated.take_if(|_| stand_ins.is_empty());
        repeated.iter_mut().for_each(|repeated| repeated.follow(stand_ins));
    }
    segments
}
