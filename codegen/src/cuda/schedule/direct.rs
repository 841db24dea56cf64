//! The schedule that can run any kernel: one thread or a team of them per result, reading global memory directly.

use std::fmt;

use super::{MULTIPROCESSORS, WARP};
use crate::cuda::routine::Routine;
use crate::kernel::{RESULT, Role};

/// With fewer threads than this, a GPU cannot hide the latency of its memory.
const BUSY_THREADS: usize = 1024 * MULTIPROCESSORS;
/// Threads that read this many adjacent elements use whole sectors of memory.
const COALESCED_RUN: usize = 8;
/// A thread's share of a split sum should outweigh storing and adding its partial result.
const MIN_TERMS: usize = 32;
/// Every owner reads every index, so more of them would add work without saving time.
const MAX_OWNERS: usize = 1024;

pub(in crate::cuda) struct Direct {
    pub results: Vec<usize>,
    /// The reduced axes, or the serial ones.
    pub depth: Vec<usize>,
    /// The threads that share a result's terms: a power of two up to a warp, or a whole block.
    pub lanes: usize,
    /// A thread takes this many adjacent results if it is alone, and otherwise this many adjacent terms at a time.
    pub vector: usize,
    /// In a scatter, the threads that share a position. Each applies the indices of its own residue, in order, so no
    /// atomic operation is needed and the result is the same every time.
    pub owners: Option<usize>,
}

impl Direct {
    pub const THREADS: usize = 256;

    pub fn new(routine: &Routine) -> Self {
        let kernel = &routine.kernel;
        let depth: Vec<usize> =
            (0..kernel.axes.len()).filter(|&axis| kernel.axes[axis].role != Role::Parallel).collect();
        let leader = routine.largest(0..kernel.operands.len()).filter(|_| !depth.is_empty()).unwrap_or(RESULT);
        let results = routine.in_order_of(leader, kernel.axes_of(Role::Parallel));
        if let Some(gather) = kernel.result().gather {
            let wanted = (BUSY_THREADS / routine.count(&results)).min(routine.count(&depth)).min(gather.extent);
            return Self {
                results,
                depth,
                lanes: 1,
                vector: 1,
                owners: Some(1 << wanted.clamp(1, MAX_OWNERS).ilog2()),
            };
        }

        let depth = routine.in_order_of(leader, depth);
        let nearest = depth.iter().map(|&axis| routine.distance(leader, axis)).filter(|&distance| distance != 0).min();
        let is_inside = |axis: &usize| (1..nearest.unwrap_or(u64::MAX)).contains(&routine.distance(leader, *axis));
        let adjacent = routine.count(&results.iter().copied().filter(is_inside).collect::<Vec<_>>());
        let (count, terms) = (routine.count(&results), routine.count(&depth));
        if adjacent >= COALESCED_RUN || terms <= COALESCED_RUN {
            // A guard is tested per result, and a small reduction needs all its threads.
            let may_pack = kernel.guard.is_none() && (depth.is_empty() || count >= 4 * WARP);
            let vector = if may_pack { routine.vector_length(leader, &results, 4) } else { 1 };
            return Self { results, depth, lanes: 1, vector, owners: None };
        }
        let vector = routine.vector_length(leader, &depth, 4);
        let loads = terms / vector;
        let needs_block = count * WARP < BUSY_THREADS && loads >= 2 * Self::THREADS;
        let lanes = if needs_block { Self::THREADS } else { 1 << loads.min(WARP).ilog2() };
        Self { results, depth, lanes, vector, owners: None }
    }

    /// The results, or vectors of results, that are dealt out to threads.
    pub fn items(&self, routine: &Routine) -> usize {
        routine.count(&self.results) / if self.lanes == 1 { self.vector } else { 1 }
    }

    pub fn threads(&self, routine: &Routine) -> usize {
        self.items(routine) * self.lanes * self.owners.unwrap_or(1)
    }

    /// The number of partial results that would keep a GPU busy.
    pub fn parts(&self, routine: &Routine) -> usize {
        let terms = routine.count(&self.depth) / self.lanes;
        let parts = (BUSY_THREADS / self.threads(routine)).min(terms / MIN_TERMS);
        // Fewer would not repay a second launch.
        if parts >= 4 { 1 << parts.ilog2() } else { 1 }
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.owners, self.lanes) {
            (Some(owners), _) => write!(f, "indices dealt out to {owners} threads"),
            (None, 1) => write!(f, "a thread per result, vectors of {}", self.vector),
            (None, lanes) => write!(f, "{lanes} threads per result, vectors of {}", self.vector),
        }
    }
}
