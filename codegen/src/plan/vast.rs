//! Keeps *vast* values out of memory: those that are far larger than what they are made from, such as all pairs of rows.
//!
//! Such a value only ever exists block by block, along an axis that the reductions which read it keep. Readers that keep
//! another axis, or that have to wait for a whole result of the first, get it computed again.

use rustc_hash::{FxHashMap, FxHashSet};

use super::group::{Cluster, cluster};
use super::{Graph, Target};
use crate::kernel::{Access, BufferId, Kernel, RESULT, Role, Storage, Write};

/// A vast value has at least this many times the elements of each other value that it is made from.
const LEAST_GROWTH: f64 = 64.0;
/// Less is enough for one that is huge. That is a multiple of the least size: if each element has so few terms that
/// computing it again is as quick as loading it, and if not.
const LEAST_GROWTH_IF_HUGE: f64 = 8.0;
const HUGE: [f64; 2] = [8.0, 64.0];
const FEW_TERMS: f64 = 16.0;
/// The same where memory is short.
const LEAST_FRUGAL_GROWTH: f64 = 2.0;
/// So many blocks of a vast value take the least memory that a whole one would.
const BLOCKS: f64 = 4.0;
/// With more readers, or more kernels behind it, a value is worth its memory.
const MOST_READERS: usize = 8;
const MOST_KERNELS: usize = 16;
/// How often a value may be computed. Attention with its gradients takes four times, and more if its rows are cut.
const MOST_PASSES: usize = 10;

fn least_bytes(graph: &Graph, target: &Target) -> f64 {
    target.blocking.vast_bytes[usize::from(graph.is_frugal)]
}

/// The bytes that a block of a vast value should fit in.
pub(super) fn room(graph: &Graph, target: &Target) -> f64 {
    least_bytes(graph, target) / BLOCKS
}

/// Like [`cluster`], but it may first add kernels to the graph.
pub(super) fn cluster_in_passes(graph: &mut Graph, target: &Target, mut vast: FxHashSet<BufferId>) -> Vec<Cluster> {
    if vast.is_empty() {
        return cluster(graph, target, &vast);
    }
    let original = graph.kernels.clone();
    for _ in 0..MOST_PASSES {
        let clusters = cluster(graph, target, &vast);
        if !recompute_for_outsiders(graph, &clusters, &mut vast) {
            return clusters;
        }
        graph.remove_dead_kernels();
    }
    graph.kernels = original;
    cluster(graph, target, &FxHashSet::default())
}

pub(super) fn find(graph: &Graph, target: &Target) -> FxHashSet<BufferId> {
    let least_bytes = least_bytes(graph, target);
    if graph.buffers.iter().all(|buffer| (buffer.bytes() as f64) < least_bytes) {
        return FxHashSet::default();
    }
    let (mut writers, mut readers) = (vec![0; graph.buffers.len()], vec![0; graph.buffers.len()]);
    for kernel in &graph.kernels {
        writers[kernel.result().buffer.index()] += 1;
        kernel.reads().iter().for_each(|read| readers[read.buffer.index()] += 1);
    }
    // The kernels that each takes.
    let mut vast = FxHashMap::<BufferId, usize>::default();
    for kernel in graph.kernels.iter().filter(|kernel| kernel.write == Write::Fresh) {
        let (id, buffer) = (kernel.result().buffer, graph.buffer(kernel.result().buffer));
        let huge_bytes = HUGE[usize::from(kernel.points_of(Role::Reduced) > FEW_TERMS)] * least_bytes;
        let growth = match buffer.bytes() as f64 >= huge_bytes {
            _ if graph.is_frugal => LEAST_FRUGAL_GROWTH,
            true => LEAST_GROWTH_IF_HUGE,
            false => LEAST_GROWTH,
        };
        let is_small = |read: &Access| {
            let elements = kernel.footprint(read).min(graph.buffer(read.buffer).elements() as f64);
            growth * elements <= buffer.elements() as f64
        };
        let behind = kernel.reads().iter().map(|read| vast.get(&read.buffer).copied().or(is_small(read).then_some(0)));
        if let Some(behind) = behind.sum::<Option<usize>>().filter(|&kernels| kernels < MOST_KERNELS)
            && buffer.storage == Storage::Shared
            && buffer.bytes() as f64 >= least_bytes
            && writers[id.index()] == 1
            && readers[id.index()] <= MOST_READERS
        {
            vast.insert(id, behind + 1);
        }
    }
    vast.into_keys().collect()
}

/// Gives the kernels that read a vast value from outside its cluster a copy to share. Says whether there were any.
fn recompute_for_outsiders(graph: &mut Graph, clusters: &[Cluster], vast: &mut FxHashSet<BufferId>) -> bool {
    let mut homes = vec![0; graph.kernels.len()];
    for (home, cluster) in clusters.iter().enumerate() {
        cluster.members.iter().for_each(|&(kernel, _)| homes[kernel] = home);
    }
    let mut copies = Copies::default();
    for (mut kernel, home) in std::mem::take(&mut graph.kernels).into_iter().zip(homes) {
        let is_foreign = |read: &Access| copies.makers.get(&read.buffer).is_some_and(|maker| maker.1 != home);
        if kernel.reads().iter().any(is_foreign) {
            copies.redirect(graph, &mut kernel);
        }
        if vast.contains(&kernel.result().buffer) {
            copies.makers.insert(kernel.result().buffer, (kernel.clone(), home));
        }
        graph.kernels.push(kernel);
    }
    vast.extend(copies.made.values());
    !copies.made.is_empty()
}

#[derive(Default)]
struct Copies {
    /// The kernel that makes each vast value, and its cluster.
    makers: FxHashMap<BufferId, (Kernel, usize)>,
    made: FxHashMap<BufferId, BufferId>,
}

impl Copies {
    /// Has `kernel` read copies, and adds the kernels for those that are new. There are at most [`MOST_KERNELS`] in a row.
    fn redirect(&mut self, graph: &mut Graph, kernel: &mut Kernel) {
        for read in &mut kernel.operands[RESULT + 1..] {
            let Some((maker, _)) = self.makers.get(&read.buffer) else { continue };
            if !self.made.contains_key(&read.buffer) {
                let mut again = maker.clone();
                self.redirect(graph, &mut again);
                again.operands[RESULT].buffer = graph.add_buffer(graph.buffer(read.buffer).clone());
                self.made.insert(read.buffer, again.result().buffer);
                graph.kernels.push(again);
            }
            read.buffer = self.made[&read.buffer];
        }
    }
}
