//! A patch is as much of a kernel as is computed while its operands are in cache.
//!
//! This chooses patches by growing them along whichever axis saves the most memory traffic, and cuts them into tasks.
//!
//! Patches run in three nested loops: over the parallel axes of the held operand, over the combined axes, and then
//! a sweep over the other parallel axes, during which the held operand's patch stays in cache.

use smallvec::SmallVec;

use super::lookahead::{self, is_far};
use super::tasks::{MIN_TASK_CYCLES, Sharing, fewest_tasks};
use super::tile::Tile;
use super::{Axes, MIN_PARALLEL_CYCLES, Registers, Thrift, by_stride};
use crate::cpu::target::{FEW_THREADS, SECOND_LEVEL_BYTES};
use crate::kernel::{Kernel, RESULT, Role};

pub(super) type Extents = SmallVec<[usize; 6]>;

/// All operands of one patch take at most this per 256 bits of vector, which leaves room in the second-level cache.
const PATCH_BYTES: f64 = 0.625 * SECOND_LEVEL_BYTES;
/// When both factors of a deep product are packed, the held one's patch may be this many times larger. It then comes
/// from the last-level cache, but the other is packed far less often.
const DEEP_HELD_FACTOR: f64 = 6.0;
/// An operand this small stays in cache from patch to patch.
const RESIDENT_BYTES: f64 = SECOND_LEVEL_BYTES / 8.0;
/// Starting a new run of addresses costs as much as this many more bytes: a part of a line, and a cold prefetcher.
const RUN_START_BYTES: f64 = 256.0;
/// The same if it has been fetched ahead.
const FETCHED_RUN_START_BYTES: f64 = 128.0;
/// Starting a patch costs as much as moving this many bytes.
const PATCH_START_BYTES: f64 = 1_500.0;
/// Terms per running total in one patch. It keeps sums accurate, and a tile's rows in the first-level cache.
const MAX_DEPTH: f64 = 512.0;
/// Rows of a streamed operand that are read side by side. Prefetchers follow no more.
const MAX_STREAMS: f64 = 8.0;
/// They reach their speed only on runs of pages.
const STREAMED_RUN_BYTES: f64 = 8_192.0;
/// Each axis that ends in a short patch doubles the number of leaves.
const MAX_RAGGED_AXES: usize = 3;
/// A kernel with tasks of its own has at least this many patches, if they can be large enough. More
/// threads than that suits get shorter ones. One that looks ahead has fewer, since each cut makes it read more.
const MIN_PATCHES: [f64; 2] = [32.0, 8.0];

pub(in crate::cpu) struct Patches {
    /// The patch's length along each axis.
    pub extents: Extents,
    /// The same on few threads. Whatever decides the order of a sum must follow these.
    pub usual_extents: Extents,
    /// The axes of each loop that have several patches, the fastest first.
    pub outer: Vec<usize>,
    pub combined: Vec<usize>,
    pub sweep: Vec<usize>,
    /// How many ranges the outer loop and the sweep are cut into. A task is one of each.
    pub outer_ranges: usize,
    pub sweep_ranges: usize,
    /// The staged operand that is packed once per sweep.
    pub held: Option<usize>,
    /// Whether its patch is too large for the second-level cache, so that tiles should finish with each of its
    /// panels before they go on to the next.
    pub is_held_far: bool,
    /// The inputs of which each fetches the next patch, for which it has left room in the cache.
    pub fetched: SmallVec<[usize; 2]>,
}

impl Patches {
    fn whole(kernel: &Kernel) -> Self {
        let extents: Extents = kernel.axes.iter().map(|axis| axis.extent).collect();
        let (outer, combined, sweep) = Default::default();
        let (usual_extents, held) = (extents.clone(), None);
        Self {
            extents,
            usual_extents,
            outer,
            combined,
            sweep,
            outer_ranges: 1,
            sweep_ranges: 1,
            held,
            is_held_far: false,
            fetched: SmallVec::new(),
        }
    }

    pub fn tasks(&self) -> usize {
        self.outer_ranges * self.sweep_ranges
    }

    pub fn is_single(&self) -> bool {
        self.outer.is_empty() && self.combined.is_empty() && self.sweep.is_empty()
    }

    pub fn count(&self, kernel: &Kernel, axes: &[usize]) -> usize {
        axes.iter().fold(1, |count, &axis| count.saturating_mul(kernel.axes[axis].extent.div_ceil(self.extents[axis])))
    }

    pub fn ragged_axes(&self, kernel: &Kernel) -> Vec<usize> {
        ragged(kernel, &self.extents).collect()
    }
}

fn ragged(kernel: &Kernel, extents: &[usize]) -> impl Iterator<Item = usize> {
    let pairs = kernel.axes.iter().zip(extents).enumerate();
    pairs.filter(|(_, (axis, patch))| !axis.extent.is_multiple_of(**patch)).map(|(axis, _)| axis)
}

/// Patches of whole tiles, about half as long along `axis`, if there are such.
pub(super) fn halved(kernel: &Kernel, tile: &Tile, extents: &Extents, axis: usize) -> Option<Extents> {
    let (whole, mut shorter) = (kernel.axes[axis].extent, extents.clone());
    let count = whole.div_ceil(extents[axis]).saturating_mul(2);
    shorter[axis] = whole.div_ceil(count).next_multiple_of(tile.count(axis));
    (shorter[axis] < extents[axis] && ragged(kernel, &shorter).count() <= MAX_RAGGED_AXES).then_some(shorter)
}

struct Traffic<'a> {
    kernel: &'a Kernel,
    tile: &'a Tile,
    /// Each operand's own axes, in memory order.
    orders: SmallVec<[Axes; 3]>,
    /// The bytes of each operand's elements, and of all that it touches.
    sizes: SmallVec<[f64; 4]>,
    whole_bytes: SmallVec<[f64; 4]>,
    /// The kernel's extents, and for each axis whether the held operand's sweep goes along it.
    whole: Extents,
    swept: SmallVec<[bool; 8]>,
    held: Option<usize>,
    is_held_far: bool,
    /// The inputs whose next patch is fetched ahead.
    fetched: SmallVec<[usize; 2]>,
}

pub(super) fn choose(
    kernel: &Kernel,
    tile: &Tile,
    cycles: f64,
    registers: Registers,
    threads: Option<usize>,
    thrift: Thrift,
) -> Patches {
    let (operands, axes) = (0..kernel.operands.len(), 0..kernel.axes.len());
    let is_parallel = threads.is_some() && cycles >= MIN_PARALLEL_CYCLES;
    let is_cached = kernel.traffic() <= PATCH_BYTES && kernel.points_of(Role::Reduced) <= MAX_DEPTH;
    if is_cached && !is_parallel {
        return Patches::whole(kernel);
    }
    let (looks_ahead, is_brief) = (lookahead::pays(kernel, registers, thrift), thrift.is_brief);
    let own_axes = |operand: usize| {
        by_stride(kernel, operand, axes.clone().filter(|&axis| kernel.moves(&kernel.operands[operand], axis)))
    };
    let held = held_operand(kernel, tile);
    let sizes: SmallVec<_> = operands.clone().map(|operand| kernel.dtype_of(operand).size() as f64).collect();
    let is_swept = |axis: usize| {
        kernel.axes[axis].role == Role::Parallel && held.is_some_and(|held| !kernel.moves(&kernel.operands[held], axis))
    };
    let traffic = Traffic {
        kernel,
        tile,
        whole: kernel.axes.iter().map(|axis| axis.extent).collect(),
        swept: axes.clone().map(is_swept).collect(),
        orders: operands.clone().map(own_axes).collect(),
        whole_bytes: kernel.operands.iter().zip(&sizes).map(|(access, size)| kernel.footprint(access) * size).collect(),
        sizes,
        held,
        fetched: operands.clone().skip(1).filter(|&operand| looks_ahead && is_far(kernel, operand)).collect(),
        is_held_far: tile.staged.len() == 2
            && !looks_ahead
            && kernel
                .operands
                .iter()
                .all(|access| kernel.footprint(access) * registers.size as f64 > 4.0 * PATCH_BYTES),
    };
    let share = (MIN_TASK_CYCLES / cycles)
        .max(1.0 / MIN_PATCHES[usize::from(looks_ahead)])
        .min(1.0 / fewest_tasks(cycles) as f64);
    let most_points = if is_parallel { kernel.points() * share } else { f64::INFINITY };
    let usual = if is_cached { traffic.shrink(most_points) } else { traffic.grow(registers, most_points) };

    let largest = operands
        .rev()
        .max_by(|&a, &b| kernel.footprint(&kernel.operands[a]).total_cmp(&kernel.footprint(&kernel.operands[b])));
    let arrange = |extents: Extents| {
        let cut = axes.clone().filter(|&axis| extents[axis] < kernel.axes[axis].extent);
        let (parallel, combined): (Vec<usize>, _) = by_stride(kernel, largest.unwrap_or(RESULT), cut)
            .into_iter()
            .partition(|&axis| kernel.axes[axis].role == Role::Parallel);
        let (sweep, outer): (Vec<usize>, _) = parallel.into_iter().partition(|&axis| traffic.swept[axis]);
        Patches {
            held: traffic.held.filter(|held| tile.staged.contains(held) && !sweep.is_empty()),
            extents,
            usual_extents: usual.clone(),
            outer,
            combined,
            sweep,
            outer_ranges: 1,
            sweep_ranges: 1,
            is_held_far: traffic.is_held_far,
            fetched: traffic.fetched.clone(),
        }
    };
    let Some(threads) = threads.filter(|_| is_parallel) else { return arrange(usual.clone()) };
    let held_elements = traffic.held.map_or(0.0, |held| kernel.footprint(&kernel.operands[held]));
    let traffic = &|extents: &[usize]| traffic.cost(extents);
    Sharing { kernel, tile, is_brief, threads, cycles, held_elements, arrange: &arrange, traffic }.cut(usual.clone())
}

/// The reused operand that costs most to bring in again: a packed one, and else the one that fills the lanes.
fn held_operand(kernel: &Kernel, tile: &Tile) -> Option<usize> {
    let is_reused =
        |&operand: &usize| kernel.axes_of(Role::Parallel).any(|axis| !kernel.moves(&kernel.operands[operand], axis));
    let rank = |&operand: &usize| {
        let access = &kernel.operands[operand];
        (
            tile.staged.contains(&operand),
            tile.lanes.iter().any(|&(axis, _)| kernel.moves(access, axis)),
            kernel.footprint(access) as u64,
        )
    };
    (1..kernel.operands.len()).filter(is_reused).max_by_key(rank)
}

impl Traffic<'_> {
    fn bytes(&self, operand: usize, extents: &[usize]) -> f64 {
        self.orders[operand].iter().map(|&axis| extents[axis] as f64).product::<f64>() * self.sizes[operand]
    }

    /// How many bytes of `operand` count as one against the budget of a patch.
    fn allowance(&self, operand: usize) -> f64 {
        match operand {
            RESULT if self.is_held_far => f64::INFINITY,
            _ if self.is_held_far && self.held == Some(operand) => 2.0 * DEEP_HELD_FACTOR,
            // This patch, the next and any packed copy. Two such inputs would be read again and again in so little room.
            _ if self.fetched.contains(&operand) => {
                self.fetched.len() as f64 / if self.tile.staged.contains(&operand) { 3.0 } else { 2.0 }
            }
            RESULT if !self.fetched.is_empty() && is_far(self.kernel, RESULT) => 0.5,
            _ => 1.0,
        }
    }

    /// What the length of a patch along `axis` is a multiple of.
    fn unit(&self, axis: usize, registers: Registers) -> usize {
        let is_packed_along =
            |operand| self.fetched.contains(operand) && self.kernel.operands[*operand].strides[axis] == 1;
        match self.tile.count(axis) {
            // Packing is slow on parts of a vector.
            1 if self.tile.staged.iter().any(is_packed_along) => registers.lanes.min(self.kernel.axes[axis].extent),
            count => count,
        }
    }

    /// The length of the runs of adjacent addresses in a patch of `operand`, in bytes.
    fn run_bytes(&self, operand: usize, extents: &[usize]) -> f64 {
        let mut run = 1;
        for &axis in &self.orders[operand] {
            if self.kernel.operands[operand].strides[axis].unsigned_abs() != run {
                break;
            }
            run *= extents[axis] as u64;
        }
        run as f64 * self.sizes[operand]
    }

    /// The bytes that the whole kernel moves with these patches, overheads included.
    fn cost(&self, extents: &[usize]) -> f64 {
        let whole = &self.whole[..];
        // The axes that are cut, with their patches.
        let mut cuts = SmallVec::<[(usize, f64); 8]>::new();
        for (axis, (&whole, &patch)) in
            whole.iter().zip(extents).enumerate().filter(|(_, (whole, patch))| whole > patch)
        {
            cuts.push((axis, whole.div_ceil(patch) as f64));
        }
        let count =
            |along: &dyn Fn(usize) -> bool| cuts.iter().filter(|cut| along(cut.0)).map(|cut| cut.1).product::<f64>();
        let mut cost = PATCH_START_BYTES * count(&|_| true);
        for (operand, access) in self.kernel.operands.iter().enumerate() {
            let is_held = self.held == Some(operand);
            let passes = count(&|axis| !(self.kernel.moves(access, axis) || (is_held && self.swept[axis])));
            let bytes = self.whole_bytes[operand];
            let weight = match operand {
                RESULT => 2.0,
                _ if self.tile.staged.contains(&operand) => 2.0,
                _ if bytes <= RESIDENT_BYTES => 0.05,
                _ => 1.0,
            };
            let sweep = || count(&|axis| self.swept[axis]);
            if self.is_held_far && is_held {
                cost += 0.5 * bytes * sweep();
            } else if is_held && self.fetched.contains(&operand) {
                // Each patch of a sweep fetches it again.
                cost += passes * bytes * sweep();
            }
            let start = if self.fetched.is_empty() { RUN_START_BYTES } else { FETCHED_RUN_START_BYTES };
            cost += weight * passes * bytes * (1.0 + start / self.run_bytes(operand, extents));
        }
        cost
    }

    /// How many terms of each total one patch may take.
    fn most_depth(&self, registers: Registers) -> f64 {
        let kernel = self.kernel;
        if self.tile.reduces_lanes(kernel) {
            return MAX_DEPTH * registers.lanes as f64;
        }
        let tile: Extents = (0..self.whole.len()).map(|axis| self.tile.count(axis)).collect();
        let tile_points: f64 = tile.iter().map(|&count| count as f64).product();
        let is_streamed_in_rows = |operand: usize| {
            let (access, bytes) = (&kernel.operands[operand], self.whole_bytes[operand]);
            let nearest = kernel.axes_of(Role::Reduced).map(|axis| access.strides[axis].abs()).min().unwrap_or(0);
            let is_read_once = kernel.points() / kernel.footprint(access)
                <= tile_points * self.sizes[operand] / self.bytes(operand, &tile);
            is_read_once
                && self.tile.lanes.first().is_some_and(|&(axis, _)| {
                    access.strides[axis].abs() == 1 && kernel.operands[RESULT].strides[axis] == 1
                })
                && bytes > PATCH_BYTES
                && !self.tile.staged.contains(&operand)
                && nearest as f64 * self.sizes[operand] >= (2.0 * self.run_bytes(operand, &tile)).max(512.0)
        };
        if (1..kernel.operands.len()).any(is_streamed_in_rows) { MAX_STREAMS } else { MAX_DEPTH }
    }

    /// For a kernel that fits in cache, and is cut only for threads. That takes far fewer steps from the top.
    fn shrink(&self, most_points: f64) -> Extents {
        let mut extents = self.whole.clone();
        while extents.iter().map(|&extent| extent as f64).product::<f64>() > most_points {
            let halves =
                self.kernel.axes_of(Role::Parallel).filter_map(|axis| halved(self.kernel, self.tile, &extents, axis));
            let costs = halves.map(|half| (self.cost(&half), half));
            let Some((_, half)) = costs.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            extents = half;
        }
        extents
    }

    fn grow(&self, registers: Registers, most_points: f64) -> Extents {
        let (kernel, whole) = (self.kernel, &self.whole[..]);
        let budget = PATCH_BYTES * (registers.lanes * registers.size / 32).max(1) as f64;
        let most_depth = self.most_depth(registers);
        let allowances: SmallVec<[f64; 4]> =
            (0..kernel.operands.len()).map(|operand| self.allowance(operand)).collect();
        let bytes = |extents: &[usize]| {
            allowances
                .iter()
                .enumerate()
                .map(|(operand, allowance)| self.bytes(operand, extents) / allowance)
                .sum::<f64>()
        };
        let points = |extents: &[usize], role| kernel.axes_of(role).map(|axis| extents[axis] as f64).product::<f64>();
        // Only the parallel axes can give threads work.
        let most_results = most_points / kernel.points() * points(whole, Role::Parallel);
        let units: Extents = (0..whole.len()).map(|axis| self.unit(axis, registers)).collect();
        let mut extents = units.clone();
        let row = self.tile.lanes.first().filter(|_| most_depth == MAX_STREAMS).map_or(0, |&(axis, _)| whole[axis]);
        let streamed = (row as f64).min(STREAMED_RUN_BYTES / registers.size as f64);
        let for_few_threads = points(whole, Role::Parallel) / FEW_THREADS as f64;
        let most_results = most_results.max(points(&extents, Role::Parallel)).max(streamed.min(for_few_threads));
        let size_if_fit = |extents: &[usize]| {
            let is_short =
                points(extents, Role::Reduced) <= most_depth && points(extents, Role::Parallel) <= most_results;
            let size = is_short.then(|| bytes(extents));
            size.filter(|&size| size <= budget && ragged(kernel, extents).count() <= MAX_RAGGED_AXES)
        };
        if size_if_fit(whole).is_some() {
            return whole.into();
        }
        let (mut cost, mut size) = (self.cost(&extents), bytes(&extents));
        loop {
            let longer = |axis: usize| {
                let (mut grown, old) = (Extents::from_slice(&extents), extents[axis]);
                let lengths =
                    [2.0, 1.25].into_iter().filter_map(|factor| longer_patch(whole[axis], old, units[axis], factor));
                let new_size = lengths.chain([whole[axis]]).filter(|&length| length != old).find_map(|length| {
                    grown[axis] = length;
                    size_if_fit(&grown)
                })?;
                let new_cost = self.cost(&grown);
                Some(((cost - new_cost) / ((new_size / size).ln() + 0.05), (axis, grown[axis]), (new_cost, new_size)))
            };
            let Some((_, (axis, length), new)) = (0..whole.len()).filter_map(longer).max_by(|a, b| a.0.total_cmp(&b.0))
            else {
                return extents;
            };
            (extents[axis], (cost, size)) = (length, new);
        }
    }
}

/// A multiple of `unit` about `factor` times `patch`, that cuts `extent` evenly or nearly so.
fn longer_patch(extent: usize, patch: usize, unit: usize, factor: f64) -> Option<usize> {
    let longest = ((patch as f64 * factor) as usize).max(patch + unit);
    if longest >= extent {
        return Some(extent);
    }
    let longest = longest - longest % unit;
    let near = (patch + unit..=longest).rev().step_by(unit).take(64).take_while(|&length| 4 * length >= 3 * longest);
    let even = extent.div_ceil(extent.div_ceil(longest)).next_multiple_of(unit);
    near.chain([2 * longest - patch].into_iter().filter(|_| patch == 1))
        .find(|&length| extent.is_multiple_of(length))
        .or((even > patch).then_some(even))
}
