//! Finds chains of kernels that share parallel axes, so that they can run one cache-sized block at a time.
//!
//! Kernels are visited in order, and each merges with the clusters that it reads from if some of its axes line up
//! with theirs. No cycle can form: a cluster that others already read from is *pinned* to its place in the order, and
//! only what depends on nothing later may join it.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::locate::locate;
use super::sharing::{SharedAxes, SharedAxis, bytes, largest_operand, most_blocks, parallelism, shared_axes};
use super::{Blocking, Graph, Target};
use crate::kernel::{Access, BufferId, Kernel, Write};

/// A kernel that has looked at more writers of one buffer settles them, and later kernels only wait for those. Otherwise
/// an unrolled loop that writes and reads the rows of one array would be quadratic.
const MOST_OPEN_WRITERS: usize = 32;

/// Kernels that will form a group.
#[derive(Clone)]
pub(super) struct Cluster {
    pub axes: SharedAxes,
    /// Kernels in order, each with its own axis for each shared one.
    pub members: Vec<(usize, SmallVec<[usize; 4]>)>,
    pub has_epilogue: bool,
    pub cycles: f64,
}

#[derive(Clone, Default)]
struct Growing {
    axes: SharedAxes,
    kernels: Vec<usize>,
    /// How many more kernels it can take.
    room: usize,
    cycles: f64,
    /// The size of its largest array.
    bytes: f64,
    /// How many tasks it can be cut into.
    parallelism: f64,
    /// Clusters run in the order of their positions, which start at 1.
    position: usize,
    /// The position of the last cluster that it reads from.
    ready: usize,
    is_pinned: bool,
    /// Whether it makes or reads a vast value.
    is_vast: bool,
}

#[derive(Default)]
struct UnionFind(Vec<usize>);

impl UnionFind {
    fn add(&mut self) -> usize {
        self.0.push(self.0.len());
        self.0.len() - 1
    }

    fn find(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }
}

/// A cluster that the current kernel might join.
struct Candidate {
    cluster: usize,
    bytes: f64,
    is_producer: bool,
    /// Whether the kernel reads a vast value from it.
    is_vast: bool,
    /// For each axis of the kernel, the cluster's class that it lines up with.
    classes: SmallVec<[Option<usize>; 6]>,
}

struct Clustering<'a> {
    graph: &'a Graph,
    target: &'a Target,
    blocking: &'a Blocking,
    vast: &'a FxHashSet<BufferId>,
    /// Indexed by the kernel that is a cluster's root.
    clusters: Vec<Growing>,
    roots: UnionFind,
    classes: UnionFind,
    /// A kernel's axes have consecutive classes, from here.
    first_class: Vec<usize>,
    /// For each buffer: its writers that are not settled, and the position of the last cluster with one that is.
    writers: Vec<Vec<usize>>,
    settled: Vec<usize>,
    last_reader: Vec<Option<(usize, usize)>>,
}

/// The clusters, in an order that runs. Keeping the `vast` buffers within one comes before all else.
pub(super) fn cluster(graph: &Graph, target: &Target, vast: &FxHashSet<BufferId>) -> Vec<Cluster> {
    let mut clustering = Clustering {
        graph,
        target,
        blocking: &target.blocking,
        vast,
        clusters: Vec::new(),
        roots: UnionFind::default(),
        classes: UnionFind::default(),
        first_class: Vec::new(),
        writers: vec![Vec::new(); graph.buffers.len()],
        settled: vec![0; graph.buffers.len()],
        last_reader: vec![None; graph.buffers.len()],
    };
    (0..graph.kernels.len()).for_each(|index| clustering.place(index));
    clustering.finish()
}

impl Clustering<'_> {
    fn place(&mut self, index: usize) {
        let kernel = &self.graph.kernels[index];
        self.roots.add();
        self.first_class.push(self.classes.0.len());
        let cycles = (self.target.cycles)(kernel);
        let is_vast = kernel.operands.iter().any(|access| self.vast.contains(&access.buffer));
        let room = is_vast.then(|| super::vast::room(self.graph, self.target));
        let axes = shared_axes(kernel, cycles, self.classes.0.len(), room, self.blocking);
        let bytes = bytes(kernel, largest_operand(kernel));
        for _ in &kernel.axes {
            self.classes.add();
        }
        let parallelism = parallelism(kernel, &axes, cycles, self.blocking);
        let room = if (self.blocking.stays_alone)(kernel) { 0 } else { self.blocking.most_kernels - 1 };
        let ready = dependencies(kernel).iter().map(|access| self.settled[access.buffer.index()]).max().unwrap_or(0);
        let (position, empty) = (index + 1, Growing::default());
        let alone = Growing { axes, room, bytes, parallelism, cycles, position, ready, is_vast, ..empty };

        let mut candidates = self.candidates(index);
        candidates.sort_by(|a, b| b.is_producer.cmp(&a.is_producer).then(b.bytes.total_cmp(&a.bytes)));
        let attempt = |may_join_pinned| self.try_merge(index, &alone, &candidates, may_join_pinned);
        // Joining an earlier cluster would undo a recomputation.
        let may_join_pinned = !self.graph.recomputed.contains(&kernel.result().buffer.index());
        let (mut merged, joined) =
            attempt(may_join_pinned).or_else(|| attempt(false)).expect("the last position is always free");

        merged.kernels = vec![index];
        for (candidate, joined) in candidates.iter().zip(joined) {
            if !joined {
                self.clusters[candidate.cluster].is_pinned |= candidate.is_producer;
                continue;
            }
            let mut kernels = std::mem::take(&mut self.clusters[candidate.cluster].kernels);
            if kernels.len() > merged.kernels.len() {
                std::mem::swap(&mut kernels, &mut merged.kernels);
            }
            merged.kernels.extend(kernels);
            self.roots.0[candidate.cluster] = index;
            for axis in &merged.axes {
                let theirs = candidate.classes[axis.class - self.first_class[index]];
                self.classes.0[theirs.expect("a shared axis lines up with every part")] = axis.class;
            }
        }
        self.clusters.push(merged);
        dependencies(kernel).iter().for_each(|access| self.settle(access.buffer.index()));
        self.writers[kernel.result().buffer.index()].push(index);
        for (operand, read) in kernel.operands.iter().enumerate().skip(1) {
            self.last_reader[read.buffer.index()] = Some((index, operand));
        }
    }

    fn settle(&mut self, buffer: usize) {
        if self.writers[buffer].len() > MOST_OPEN_WRITERS {
            for writer in std::mem::take(&mut self.writers[buffer]) {
                let cluster = &mut self.clusters[self.roots.find(writer)];
                cluster.is_pinned = true;
                self.settled[buffer] = self.settled[buffer].max(cluster.position);
            }
        }
    }

    fn candidates(&mut self, index: usize) -> Vec<Candidate> {
        let graph = self.graph;
        let kernel = &graph.kernels[index];
        let mut found: Vec<Candidate> = Vec::new();
        let mut positions = rustc_hash::FxHashMap::default();
        for access in dependencies(kernel) {
            for writer in self.writers[access.buffer.index()].clone() {
                let axes = aligned_axes(graph, &graph.kernels[writer], kernel, access);
                let new = self.candidate(kernel, access, writer, &axes, true);
                match positions.get(&new.cluster).map(|&position: &usize| &mut found[position]) {
                    Some(old) => {
                        old.bytes += new.bytes;
                        old.is_vast |= new.is_vast;
                        old.classes
                            .iter_mut()
                            .zip(new.classes)
                            .filter(|(old, new)| **old != *new)
                            .for_each(|(old, _)| *old = None);
                    }
                    None => {
                        positions.insert(new.cluster, found.len());
                        found.push(new);
                    }
                }
            }
        }
        // Kernels that only read the same array merge if it would have left the cache for the second.
        let cached_bytes = self.blocking.cached_bytes;
        for access in kernel.reads().iter().filter(|access| bytes(kernel, access) >= cached_bytes) {
            let Some((reader, operand)) = self.last_reader[access.buffer.index()] else { continue };
            let (other, theirs) = (&graph.kernels[reader], &graph.kernels[reader].operands[operand]);
            let matching = |axis: usize| {
                let same = |&their: &usize| {
                    theirs.strides[their] == access.strides[axis] && other.axes[their] == kernel.axes[axis]
                };
                (0..other.axes.len()).find(same).filter(|_| access.strides[axis] != 0 && theirs.offset == access.offset)
            };
            let axes: SmallVec<[_; 6]> = (0..kernel.axes.len()).map(matching).collect();
            let new = self.candidate(kernel, access, reader, &axes, false);
            if positions.insert(new.cluster, found.len()).is_none() {
                found.push(new);
            }
        }
        found
    }

    fn candidate(
        &mut self,
        kernel: &Kernel,
        access: &Access,
        other: usize,
        axes: &[Option<usize>],
        is_producer: bool,
    ) -> Candidate {
        let mut classes: SmallVec<[_; 6]> =
            axes.iter().map(|axis| axis.map(|axis| self.classes.find(self.first_class[other] + axis))).collect();
        for axis in 1..classes.len() {
            if classes[..axis].contains(&classes[axis]) {
                classes[axis] = None;
            }
        }
        let is_vast = is_producer && self.vast.contains(&access.buffer);
        Candidate { cluster: self.roots.find(other), bytes: bytes(kernel, access), is_producer, is_vast, classes }
    }

    /// Merges greedily, and tells which candidates joined. Fails if a pinned cluster would run before something it needs.
    fn try_merge(
        &self,
        index: usize,
        alone: &Growing,
        candidates: &[Candidate],
        may_join_pinned: bool,
    ) -> Option<(Growing, Vec<bool>)> {
        let mut merged = alone.clone();
        let mut joined = vec![false; candidates.len()];
        // A pinned cluster before this could not have all that the kernel reads.
        let producers = candidates
            .iter()
            .filter(|candidate| candidate.is_producer)
            .map(|candidate| &self.clusters[candidate.cluster]);
        let earliest = producers.filter(|other| other.is_pinned).map(|other| other.position).max().unwrap_or(0);
        for (candidate, joined) in candidates.iter().zip(&mut joined) {
            let other = &self.clusters[candidate.cluster];
            let shared = |ours: &SharedAxis| {
                let class = candidate.classes[ours.class - self.first_class[index]]?;
                let theirs = other.axes.iter().find(|axis| axis.class == class)?;
                let run_block = if other.bytes > merged.bytes { theirs.run_block } else { ours.run_block };
                Some(SharedAxis { min_block: ours.min_block.max(theirs.min_block), run_block, ..*ours })
            };
            let axes: SharedAxes = merged.axes.iter().filter_map(shared).collect();
            let blocks = most_blocks(&axes);
            let loses_nothing = |part: &Growing| {
                let enough = (self.blocking.enough_blocks)(part.cycles).min(part.cycles / self.blocking.least_cycles);
                blocks >= part.parallelism.min(enough)
                    && blocks >= most_blocks(&part.axes).min(part.bytes / self.blocking.most_bytes)
            };
            let may_move = if other.is_pinned {
                may_join_pinned && !merged.is_pinned && other.position >= earliest
            } else {
                other.ready < merged.position
            };
            let fits = other.room > 0 && other.kernels.len() <= merged.room;
            let has_blocks = !axes.is_empty() || self.blocking.chains_whole_kernels;
            // Any other neighbour would only narrow the choice of axes that a vast value's readers have.
            let pays = candidate.is_vast
                || !(merged.is_vast || other.is_vast) && loses_nothing(&merged) && loses_nothing(other);
            *joined = may_move && fits && has_blocks && pays;
            if *joined {
                merged.room -= other.kernels.len();
                merged.axes = axes;
                merged.cycles += other.cycles;
                merged.ready = merged.ready.max(other.ready);
                merged.bytes = merged.bytes.max(other.bytes);
                merged.parallelism = blocks;
                if other.is_pinned {
                    (merged.position, merged.is_pinned) = (other.position, true);
                }
            } else if candidate.is_producer {
                merged.ready = merged.ready.max(other.position);
            }
        }
        (merged.ready < merged.position).then_some((merged, joined))
    }

    fn finish(mut self) -> Vec<Cluster> {
        let mut clusters = std::mem::take(&mut self.clusters);
        clusters.retain(|cluster| !cluster.kernels.is_empty());
        clusters.sort_by_key(|cluster| cluster.position);
        let finish = |Growing { axes, mut kernels, cycles, .. }| {
            kernels.sort_unstable();
            let member = |kernel: usize| {
                let own_axis = |shared: &SharedAxis| {
                    (0..self.graph.kernels[kernel].axes.len())
                        .find(|axis| self.classes.find(self.first_class[kernel] + axis) == shared.class)
                        .expect("every member has each shared axis")
                };
                (kernel, axes.iter().map(own_axis).collect())
            };
            Cluster { members: kernels.into_iter().map(member).collect(), axes, has_epilogue: false, cycles }
        };
        clusters.into_iter().map(finish).collect()
    }
}

fn dependencies(kernel: &Kernel) -> &[Access] {
    if kernel.write == Write::Fresh { kernel.reads() } else { &kernel.operands }
}

/// For each axis of `reader`, the axis of `writer` whose blocks hold exactly what its own blocks read.
fn aligned_axes(graph: &Graph, writer: &Kernel, reader: &Kernel, read: &Access) -> SmallVec<[Option<usize>; 6]> {
    let shape = &graph.buffer(read.buffer).shape;
    let locations = locate(writer.result(), &writer.axes, shape).zip(locate(read, &reader.axes, shape));
    let Some((written, read)) = locations else { return SmallVec::from_elem(None, reader.axes.len()) };
    let theirs: SmallVec<[_; 12]> =
        writer.axes.iter().enumerate().map(|(at, &axis)| (written.walked_by(at), axis)).collect();
    let aligned = |axis: usize| {
        let ours = (Some(read.walked_by(axis)?), reader.axes[axis]);
        theirs.iter().position(|&their| their == ours)
    };
    (0..reader.axes.len()).map(aligned).collect()
}
