//! Computes a cheap value again where it is next needed, when that is long after its last use. Each copy can then
//! live in its reader's blocks, and none takes memory between a forward pass and its gradient.

use rustc_hash::FxHashMap;

use super::{Graph, Target};
use crate::kernel::{Access, BufferId, Kernel, RESULT, Storage};

/// A reader is distant if the kernels since the last use take this many times as long as the value's own.
const DISTANCE: f64 = 4.0;
/// A value must be this many times as large as what has to stay alive in its place.
const LEAST_SAVING: f64 = 1.5;

/// A value that could be computed again.
struct Recipe {
    kernel: Kernel,
    /// The copy that readers get now, and the cycles from the start of the program to the end of its last use.
    current: BufferId,
    last_use: f64,
}

pub(super) fn recompute_distant_values(graph: &mut Graph, target: &Target) {
    let blocking = &target.blocking;
    let (mut writers, mut last_reader) = (vec![0; graph.buffers.len()], vec![0; graph.buffers.len()]);
    for (index, kernel) in graph.kernels.iter().enumerate() {
        writers[kernel.result().buffer.index()] += 1;
        kernel.reads().iter().for_each(|read| last_reader[read.buffer.index()] = index);
    }
    let mut recipes: FxHashMap<BufferId, Recipe> = FxHashMap::default();
    let mut now = 0.0;
    for (index, mut kernel) in std::mem::take(&mut graph.kernels).into_iter().enumerate() {
        let end = now + (target.cycles)(&kernel);
        for read in &mut kernel.operands[RESULT + 1..] {
            let Some(recipe) = recipes.get_mut(&read.buffer) else { continue };
            // Nothing is saved if the recipe only keeps other large values alive instead.
            let dies_earlier = |source: &&Access| {
                let is_alive = last_reader.get(source.buffer.index()).is_some_and(|&last| last >= index);
                graph.buffer(source.buffer).storage == Storage::Shared && !is_alive
            };
            let size =
                |source: &Access| recipe.kernel.footprint(source).min(graph.buffer(source.buffer).elements() as f64);
            let kept: f64 = recipe.kernel.reads().iter().filter(dies_earlier).map(size).sum();
            let is_distant = now - recipe.last_use > DISTANCE * (target.cycles)(&recipe.kernel);
            if is_distant && LEAST_SAVING * kept < recipe.kernel.points() {
                recipe.current = graph.add_buffer(graph.buffer(read.buffer).clone());
                recipe.kernel.operands[RESULT].buffer = recipe.current;
                graph.kernels.push(recipe.kernel.clone());
            }
            (read.buffer, recipe.last_use) = (recipe.current, end);
        }
        let (id, buffer) = (kernel.result().buffer, graph.buffer(kernel.result().buffer));
        let is_large = buffer.storage == Storage::Shared && buffer.bytes() as f64 > blocking.cached_bytes;
        if is_large && writers[id.index()] == 1 && kernel.is_map() && kernel.body.cost() <= blocking.round_trip_cost {
            recipes.insert(id, Recipe { kernel: kernel.clone(), current: id, last_use: end });
        }
        graph.kernels.push(kernel);
        now = end;
    }
    graph.recomputed = writers.len()..graph.buffers.len();
}
