//! The choice of a tile, and of the number of partial results.

use crate::cuda::schedule::MULTIPROCESSORS;

/// The results of a thread block and of a thread, as rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub block: [usize; 2],
    pub thread: [usize; 2],
}

/// A tie goes to the earlier. The narrow ones serve skinny and batched products.
const TILES: &[([usize; 2], [usize; 2])] = &[
    ([128, 128], [8, 8]),
    ([128, 64], [8, 4]),
    ([64, 128], [4, 8]),
    ([64, 64], [4, 4]),
    ([128, 32], [4, 4]),
    ([32, 64], [4, 4]),
    ([128, 16], [4, 4]),
    ([16, 128], [4, 4]),
    ([128, 8], [4, 2]),
    ([8, 128], [2, 4]),
    ([32, 32], [4, 4]),
    ([16, 16], [2, 2]),
];
/// Those for tensor cores, where a warp has 8 threads along the rows and 4 along the columns.
const FRAGMENT_TILES: &[([usize; 2], [usize; 2])] = &[
    ([128, 128], [8, 16]),
    ([128, 64], [8, 8]),
    ([64, 128], [4, 16]),
    ([64, 64], [4, 8]),
    ([128, 16], [4, 4]),
    ([16, 128], [2, 8]),
    ([32, 32], [2, 4]),
];
/// A thread's totals take at most a quarter of its 255 registers, which leaves room for two stages of loads. Halves need
/// half that room, and have twice the totals.
const MAX_TOTAL_BYTES: usize = 256;
/// The most terms in one running total of floats, which keeps `f32` within 1e-4.
pub(super) const MAX_SUM_DEPTH: usize = 4096;
const MIN_PART_DEPTH: usize = 256;

// What one multiprocessor does in a cycle, and the cycles of a launch.
pub(super) const PRODUCTS_PER_CYCLE: f64 = 128.0;
const SHARED_LOADS_PER_CYCLE: f64 = 64.0;
const GLOBAL_BYTES_PER_CYCLE: f64 = 20.0;
const LAUNCH_CYCLES: f64 = 4000.0;
/// A tile's wait for memory, per term, in a block that has its multiprocessor to itself.
const LATENCY_CYCLES: f64 = 40.0;
/// Tensor cores do this many times the products, from as many times fewer loads.
pub(super) const FRAGMENT_GAIN: f64 = 12.0;

pub(super) struct Work {
    pub batch: usize,
    pub sides: [usize; 2],
    pub terms: usize,
    /// Of an element in a tile.
    pub size: usize,
    pub rounds: bool,
    pub may_split: bool,
    pub in_fragments: bool,
}

impl Work {
    /// With the number of parts that it assumes.
    pub fn best_tile(&self) -> (Tile, usize) {
        let tiles = if self.in_fragments { FRAGMENT_TILES } else { TILES };
        let fitting = tiles.iter().filter(|(_, thread)| thread[0] * thread[1] * self.size <= MAX_TOTAL_BYTES);
        let costed = fitting.map(|&(block, thread)| (self.cost(block, thread), Tile { block, thread }));
        let ((_, parts), tile) = costed.min_by(|a, b| a.0.0.total_cmp(&b.0.0)).expect("a small tile fits any type");
        (tile, parts)
    }

    /// The cycles with this tile, and the number of parts that they assume.
    fn cost(&self, block: [usize; 2], thread: [usize; 2]) -> (f64, usize) {
        let blocks = self.batch * self.sides[0].div_ceil(block[0]) * self.sides[1].div_ceil(block[1]);
        let threads = block[0] / thread[0] * block[1] / thread[1];
        let gain = if self.in_fragments { FRAGMENT_GAIN } else { 1.0 };
        let per_term = ((block[0] * block[1]) as f64 / PRODUCTS_PER_CYCLE / gain)
            .max((threads * (thread[0] + thread[1])) as f64 / SHARED_LOADS_PER_CYCLE / gain)
            .max(((block[0] + block[1]) * self.size) as f64 / GLOBAL_BYTES_PER_CYCLE);
        let result_bytes = (self.batch * self.sides[0] * self.sides[1]) as f64 * self.size.max(4) as f64;
        let cycles = |parts: usize| {
            let rounds = (blocks * parts).div_ceil(MULTIPROCESSORS) as f64;
            let per_term = (rounds * per_term).max((thread[0] * thread[1]) as f64 / gain).max(LATENCY_CYCLES);
            let adding = 2.0 * parts as f64 * result_bytes / (MULTIPROCESSORS as f64 * GLOBAL_BYTES_PER_CYCLE);
            (per_term * (self.terms / parts) as f64 + if parts > 1 { adding + LAUNCH_CYCLES } else { 0.0 }, parts)
        };
        if !self.may_split {
            return cycles(1);
        }
        let for_accuracy = if self.rounds { self.terms.div_ceil(MAX_SUM_DEPTH * MAX_SUM_DEPTH) } else { 1 };
        let for_speed = (2 * MULTIPROCESSORS / blocks).min(self.terms / MIN_PART_DEPTH).max(for_accuracy);
        let (few, many) = (cycles(for_accuracy), cycles(for_speed));
        if many.0 < few.0 { many } else { few }
    }
}
