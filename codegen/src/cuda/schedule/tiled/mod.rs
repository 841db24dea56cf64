//! The schedule of a contraction: two factors pass through tiles of shared memory, and each thread keeps a block of
//! totals in registers.

mod cost;
mod factors;

use std::fmt;

use einjit_ir::DType;

use super::WARP;
use crate::cuda::VECTOR_ALIGNMENT;
use crate::cuda::routine::Routine;
use crate::kernel::{Combine, Id, RESULT, Role, Write};
use cost::{FRAGMENT_GAIN, MAX_SUM_DEPTH, PRODUCTS_PER_CYCLE, Work};
use factors::{Factor, factors, halves};

/// The depth of a tile. Two buffers of the largest then fit the 48 KB of shared memory that any GPU gives a block.
const DEPTH_BYTES: usize = 64;
/// Where strides are arguments, each of a thread's loads keeps its address in registers. With more, tiles are half as deep.
const MOST_ADDRESSES: usize = 12;
/// Below these, direct loads find their reuse in the first-level cache, and need no barriers.
const MIN_SIDE: usize = 4;
const MIN_AREA: usize = 128;
const MIN_DEPTH: usize = 4;
/// The lengths of a stint, the best first. Eight `f32` are one sector of memory.
const STINTS: [usize; 7] = [8, 12, 10, 6, 9, 7, 4];

/// Axes that threads count through as one, outermost first.
pub(in crate::cuda) struct Walk {
    pub axes: Vec<usize>,
    /// If two arrays each need another axis innermost, the last goes only so many steps before the second last moves.
    pub stint: Option<usize>,
}

/// One factor, with the axes of the result along which only it moves.
pub(in crate::cuda) struct Side {
    pub node: Id,
    pub walk: Walk,
    /// The positions of a thread block, and of a thread.
    pub width: usize,
    pub per_thread: usize,
    /// The threads of a warp along this side. They take turns at runs of `run` positions.
    pub lanes: usize,
    pub run: usize,
    /// Whether adjacent threads load adjacent terms, or adjacent positions.
    pub loads_along_depth: bool,
    pub vector: usize,
}

pub(in crate::cuda) struct Tiled {
    pub batch: Vec<usize>,
    pub rows: Side,
    /// The side with the result's innermost axis.
    pub columns: Side,
    pub depth: Walk,
    /// The terms in one tile.
    pub step: usize,
    /// Whether the factors are of a half type, and tensor cores multiply them.
    pub in_fragments: bool,
    /// After how many tiles a thread sets its totals aside and starts anew, if its sums are that long.
    pub tiles_per_total: Option<usize>,
    /// The number of partial results that it would be best cut into.
    pub parts: usize,
}

impl Tiled {
    /// The positions and the terms that tensor cores take at once.
    pub const FRAGMENT: usize = 16;

    /// The schedule that planning counts on: the best for the kernel once it is cut into [`Self::parts`].
    pub fn planned(routine: &Routine) -> Option<Self> {
        Self::with(routine, true, true)
    }

    pub fn new(routine: &Routine, has_tensor_cores: bool) -> Option<Self> {
        Self::with(routine, has_tensor_cores, false)
    }

    fn with(routine: &Routine, has_tensor_cores: bool, may_split: bool) -> Option<Self> {
        let kernel = &routine.kernel;
        if kernel.guard.is_some() || kernel.write != Write::Fresh {
            return None;
        }
        let mut factors = factors(routine)?;
        let nearest = |factor: &Factor| factor.axes.iter().map(|&axis| routine.distance(RESULT, axis)).min();
        factors.sort_by_key(|factor| std::cmp::Reverse(nearest(factor)));
        let is_own = |axis: &usize| factors.iter().any(|factor| factor.axes.contains(axis));
        let batch: Vec<usize> = kernel.axes_of(Role::Parallel).filter(|axis| !is_own(axis)).collect();

        let inner = |factor: &Factor| routine.innermost_axis(factor.leader);
        let is_deep = |factor: &&Factor| inner(factor).is_some_and(|axis| kernel.axes[axis].role == Role::Reduced);
        let deep = routine.largest(factors.iter().filter(is_deep).map(|factor| factor.leader));
        let depth = routine.in_order_of(deep.unwrap_or(factors[0].leader), kernel.axes_of(Role::Reduced));
        let depth = Walk::new(routine, depth, factors.iter().filter_map(inner));

        let (sides, terms) = ([0, 1].map(|side| routine.count(&factors[side].axes)), routine.count(&depth.axes));
        let is_across_batch = factors.iter().all(|factor| inner(factor).is_some_and(|axis| batch.contains(&axis)));
        // Tiles cannot coalesce loads along a batch, so they must save more of them.
        let least = if is_across_batch && routine.count(&batch) >= MIN_AREA { 8 * MIN_SIDE } else { MIN_SIDE };
        if sides[0].min(sides[1]) < least || sides[0] * sides[1] < MIN_AREA || terms < MIN_DEPTH {
            return None;
        }

        let halves = halves(routine, &factors).filter(|_| has_tensor_cores);
        let (in_fragments, nodes) = (halves.is_some(), halves.unwrap_or(factors.each_ref().map(|factor| factor.node)));
        let sizes = nodes.map(|node| kernel.body.nodes()[node].1.size());
        let size = if in_fragments { sizes[0] } else { sizes[0].max(sizes[1]).max(kernel.body.dtype().size()) };
        let rounds = kernel.combine == Combine::Sum && kernel.body.dtype() == DType::F32;
        let work = Work { batch: routine.count(&batch), sides, terms, size, rounds, may_split, in_fragments };
        let (tile, parts) = work.best_tile();
        let column_lanes = if in_fragments { 4 } else { (tile.block[1] / tile.thread[1]).min(8) };

        let side = |index: usize| {
            let Factor { ref axes, leader, .. } = factors[index];
            let loads_along_depth = is_deep(&&factors[index]);
            // A scattered load may hit the first-level cache, and a scattered store never does.
            let has_stores = index == 1 && 4.0 * routine.bytes(RESULT) > routine.bytes(leader);
            let axes = routine.in_order_of(if loads_along_depth || has_stores { RESULT } else { leader }, axes.clone());
            let walk = Walk::new(routine, axes, inner(&factors[index]));
            let longest = VECTOR_ALIGNMENT / sizes[index];
            let vector = if loads_along_depth { &depth } else { &walk }.vector_length(routine, leader, longest);
            let (width, per_thread) = (tile.block[index], tile.thread[index]);
            let lanes = if index == 0 { WARP / column_lanes } else { column_lanes };
            let run = if in_fragments { index + 1 } else { per_thread.min(longest) };
            Side { node: nodes[index], walk, width, per_thread, lanes, run, loads_along_depth, vector }
        };
        let (rows, columns) = (side(0), side(1));
        let threads = tile.block[0] / tile.thread[0] * tile.block[1] / tile.thread[1];
        let loads = (rows.width / rows.vector + columns.width / columns.vector) * (DEPTH_BYTES / size) / threads;
        let bytes = if routine.is_exact() || loads <= MOST_ADDRESSES { DEPTH_BYTES } else { DEPTH_BYTES / 2 };
        let step = (bytes / size).min(terms.next_power_of_two());
        let step = if in_fragments { step.max(Self::FRAGMENT) } else { step };
        let tiles_per_total = (rounds && terms > MAX_SUM_DEPTH).then_some(MAX_SUM_DEPTH / step);
        Some(Self { batch, rows, columns, depth, step, in_fragments, tiles_per_total, parts })
    }

    /// How often a thread reads from one tile: for each term, or for each fragment.
    pub fn slices(&self) -> usize {
        if self.in_fragments { self.step / Self::FRAGMENT } else { self.step }
    }

    /// On one multiprocessor, at best.
    pub fn products_per_cycle(&self) -> f64 {
        PRODUCTS_PER_CYCLE * if self.in_fragments { FRAGMENT_GAIN } else { 1.0 }
    }

    pub fn threads(&self) -> usize {
        self.rows.width / self.rows.per_thread * self.columns.width / self.columns.per_thread
    }
}

impl Walk {
    /// `axes` in their order. One that some array has `innermost`, and that is not last, becomes the second last.
    fn new(routine: &Routine, mut axes: Vec<usize>, innermost: impl IntoIterator<Item = usize>) -> Self {
        let Some((&last, outer)) = axes.split_last() else { return Self { axes, stint: None } };
        let rival = innermost.into_iter().find_map(|inner| outer.iter().position(|&axis| axis == inner));
        let (Some(position), second_last) = (rival, outer.len().saturating_sub(1)) else {
            return Self { axes, stint: None };
        };
        axes[position..=second_last].rotate_left(1);
        Self { axes, stint: STINTS.into_iter().find(|&stint| routine.count(&[last]).is_multiple_of(stint)) }
    }

    /// The longest vectors, of at most `limit` elements, that `operand` has along it.
    pub fn vector_length(&self, routine: &Routine, operand: usize, limit: usize) -> usize {
        let within_stint = self.stint.map_or(limit, |stint| 1 << stint.trailing_zeros());
        routine.vector_length(operand, &self.axes, limit.min(within_stint))
    }
}

impl fmt::Display for Tiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns) = (&self.rows, &self.columns);
        write!(f, "tiles of {} x {} x {}, ", rows.width, columns.width, self.step)?;
        write!(f, "{} x {} per thread, ", rows.per_thread, columns.per_thread)?;
        write!(f, "vectors of {} and {}", rows.vector, columns.vector)?;
        f.write_str(if self.in_fragments { ", on tensor cores" } else { "" })
    }
}
