//! The schedule that can run any kernel but a scatter: one thread or a team of them per result, reading global memory directly.

use std::fmt;

use super::{BUSY_THREADS, WARP};
use crate::cuda::numbers::Number;
use crate::cuda::routine::Routine;
use crate::kernel::{RESULT, Role};

/// Threads that read this many adjacent elements use whole sectors of memory.
const COALESCED_RUN: usize = 8;
/// A thread's share of a split sum should outweigh storing and adding its partial result.
const MIN_TERMS: usize = 32;

pub(in crate::cuda) struct Direct {
    pub results: Vec<usize>,
    pub depth: Vec<usize>,
    /// The threads that share a result's terms: a power of two up to a thread block.
    pub lanes: usize,
    /// A thread takes this many adjacent results if it is alone, and otherwise this many adjacent terms at a time.
    pub vector: usize,
}

impl Direct {
    pub const THREADS: usize = 256;

    pub fn new(routine: &Routine) -> Self {
        Self::for_threads(routine, BUSY_THREADS)
    }

    /// The schedule that tries to keep so many threads `busy`.
    pub fn for_threads(routine: &Routine, busy: usize) -> Self {
        let kernel = &routine.kernel;
        let depth: Vec<usize> = kernel.axes_of(Role::Reduced).collect();
        let leader = routine.largest(0..kernel.operands.len()).filter(|_| !depth.is_empty()).unwrap_or(RESULT);
        let results = routine.in_order_of(leader, kernel.axes_of(Role::Parallel));
        let depth = routine.in_order_of(leader, depth);
        let nearest = depth.iter().map(|&axis| routine.distance(leader, axis)).filter(|&distance| distance != 0).min();
        let is_inside = |axis: &usize| (1..nearest.unwrap_or(u64::MAX)).contains(&routine.distance(leader, *axis));
        let adjacent = routine.count(&results.iter().copied().filter(is_inside).collect::<Vec<_>>());
        let (count, terms) = (routine.count(&results), routine.count(&depth));
        if adjacent >= COALESCED_RUN || terms <= COALESCED_RUN {
            // Few results share out their terms, as far as a warp still reads whole sectors.
            let lanes = 1 << (busy / count).min(terms / COALESCED_RUN).clamp(1, WARP / COALESCED_RUN).ilog2();
            // A guard is tested per result, and a small reduction needs all its threads. A small map has threads to
            // spare, and one function then serves it whatever divides its extents.
            let may_pack = kernel.guard.is_none() && ((depth.is_empty() && routine.is_exact()) || count >= 2 * busy);
            let vector = if may_pack { routine.vector_length(leader, &results, 4) } else { 1 };
            return Self { results, depth, lanes, vector };
        }
        let vector = routine.vector_length(leader, &depth, 4);
        if routine.number(&depth).known().is_none() && count <= busy / Self::THREADS {
            // There are threads to spare, so one function may serve any number of terms.
            let vector = if terms > 4 * Self::THREADS { vector } else { 1 };
            return Self { results, depth, lanes: Self::THREADS, vector };
        }
        let loads = terms / vector;
        let beyond_warp = (busy / count).min(loads / 2).min(Self::THREADS);
        let lanes = 1 << loads.min(WARP).max(beyond_warp).ilog2();
        Self { results, depth, lanes, vector }
    }

    /// The results, or vectors of results, that are dealt out to threads.
    pub fn items(&self, routine: &Routine) -> Number {
        routine.number(&self.results).div_ceil(if self.lanes == 1 { self.vector } else { 1 })
    }

    pub fn threads(&self, routine: &Routine) -> Number {
        self.items(routine) * Number::literal(self.lanes)
    }

    pub fn blocks(&self, routine: &Routine) -> Number {
        self.threads(routine).div_ceil(Self::THREADS)
    }

    /// The number of partial results that would keep a GPU busy.
    pub fn parts(&self, routine: &Routine) -> usize {
        let terms = routine.count(&self.depth) / self.lanes;
        let parts = (BUSY_THREADS / self.threads(routine).value).min(terms / MIN_TERMS);
        // Fewer would not repay a second launch.
        if parts >= 4 { 1 << parts.ilog2() } else { 1 }
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "a thread per result, vectors of {}", self.vector),
            lanes => write!(f, "{lanes} threads per result, vectors of {}", self.vector),
        }
    }
}
