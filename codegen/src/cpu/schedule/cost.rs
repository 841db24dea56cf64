//! Estimates the cycles that a kernel takes with a given tile, and so which operands are worth packing for it.

use smallvec::SmallVec;

use super::tile::{Tile, TileAxes, points};
use super::{Axes, Registers, Thrift, by_stride, lookahead};
use crate::cpu::lanes;
use crate::cpu::target::{
    self, CYCLES_PER_INSTRUCTION, FAR_BYTES, FIRST_LEVEL_BYTES, FIRST_LEVEL_WAYS, SHORT_BODY_COST,
};
use crate::kernel::{Access, Combine, Kernel, MAX_OPERANDS, RESULT, Role, Write};

/// Cycles from one step of a running total to the next, with a little slack.
const ADD_LATENCY: f64 = 4.5;
/// The same for a total in memory, which a scatter may meet again at once.
const UPDATE_LATENCY: f64 = 6.0;
/// Cycles to start and end a tile.
const TILE_OVERHEAD: f64 = 2.0;
/// Cycles to enter and leave the loop over a tile's terms.
const DEPTH_OVERHEAD: f64 = 6.0;
/// About how many terms one patch has.
const PATCH_DEPTH: f64 = 256.0;
/// Cycles to start a packing copy.
const STAGING_OVERHEAD: f64 = 40.0;
/// Its code, and the search for its tile, take as long as generating this many instructions.
const STAGING_INSTRUCTIONS: f64 = 100.0;
/// An operand this small is in the first-level cache, wherever its elements lie.
const NEAR_BYTES: f64 = 0.75 * FIRST_LEVEL_BYTES;
/// Cycles lost to each run of adjacent addresses that a tile starts, and more for a line that no prefetcher foresaw.
const RUN_CYCLES: f64 = 1.2;
const MISS_CYCLES: f64 = 8.0;
/// Prefetchers follow this many runs side by side.
const MAX_STREAMS: f64 = 16.0;
/// With more uses or in shorter rows, an operand is better packed than streamed.
const MOST_STREAMED_USES: usize = 4;
const STREAMED_ROW_BYTES: f64 = 4_096.0;
/// Addresses a multiple of this apart share a set of the first-level cache.
const CACHE_PERIOD: u64 = (FIRST_LEVEL_BYTES / FIRST_LEVEL_WAYS) as u64;
const LINE_BYTES: f64 = target::LINE_BYTES as f64;
/// An operand that is not held in cache is packed again after about this many uses.
const USES_PER_PACKING: f64 = 512.0;
/// With so many, packing one that is far costs too little to weigh. Terms along several axes then gain better patches.
const USES_OF_ALWAYS_PACKED: f64 = 1_000.0;
/// What a step waits for each line of vectors that earlier tiles have read in place, but that is no longer near.
const SPILLED_LINE_CYCLES: f64 = 0.7;
/// If it is read in place, about this many tiles use it before it leaves the cache.
const TILES_PER_FETCH: f64 = 8.0;
/// The share of [`RUN_CYCLES`] that a run costs: if its lines are still in cache, if a prefetcher follows it, and if the
/// runs of a tile evict each other. Runs of more lines than the last are too long for that to matter.
const CACHED_RUN_SHARE: f64 = 0.2;
const FOLLOWED_RUN_SHARE: f64 = 0.5;
const COLLIDING_RUN_SHARE: f64 = 2.0;
const COLLIDING_RUN_LINES: f64 = 8.0;
/// The cycles that a load takes of the caches' bandwidth. A whole vector takes more than a broadcast.
const VECTOR_LOAD_CYCLES: f64 = 0.16;
const BROADCAST_CYCLES: f64 = 0.06;
/// A shuffle counts as this much of an instruction, since some ports are free for it: among arithmetic, among the
/// stores that end a tile, and among the loads that packing would save.
const SHUFFLE_IN_STEP: f64 = 0.7;
const SHUFFLE_IN_STORE: f64 = 0.35;
const SHUFFLE_IN_LOAD: f64 = 0.5;
/// The shuffles of a transposition, for each vector and each row of its squares.
const SHUFFLES_PER_SQUARE_ROW: f64 = 0.6;
/// Packing takes this many cycles per vector, and more per element unless its loads are nearly all plain ones.
const PACKING_CYCLES_PER_VECTOR: f64 = 2.0;
const PACKING_CYCLES_PER_ELEMENT: f64 = 0.3;
/// The same if they have been fetched ahead.
const FETCHED_PACKING_CYCLES_PER_ELEMENT: f64 = 0.1;
const NEARLY_PLAIN_ACCESSES: f64 = 1.5;
/// With no more terms than this, the next tile starts early enough to hide the latency of adding.
const OVERLAPPED_DEPTH: f64 = 8.0;
/// No more steps than this are unrolled whole, and need no loop.
const UNROLLED_STEPS: f64 = 4.0;
/// Adding across lanes takes two shuffles and an addition for each merge, and a few stores.
const MERGE_CYCLES: f64 = 3.0 * CYCLES_PER_INSTRUCTION;
const MOST_MERGED_STORES: f64 = 4.0;
/// The most vectors that a tile of a short body evaluates: in scalar code, and in vectors unless it has more totals.
const SCALAR_TILE: usize = 8;
const VECTOR_TILE: usize = 16;
/// The same for brief elementwise work. A square of a transposition still fits.
const BRIEF_TILE: usize = 4;

pub(super) struct Model<'a> {
    pub kernel: &'a Kernel,
    pub registers: Registers,
    pub thrift: Thrift,
    per_instruction: f64,
    packing_per_element: f64,
    points: f64,
    pub depth: f64,
    /// Instructions per vector of terms.
    arithmetic: f64,
    pub most_vectors: usize,
    pub operands: Vec<Operand>,
    /// The extent of each reduced axis, and 1 for the others.
    terms: Axes,
    /// For each axis, a bit for each operand that moves along it. Axes that agree in this play the same part.
    pub signatures: Axes,
    /// The product of the axes that every operand has.
    batches: f64,
}

pub(super) struct Operand {
    /// Its own axes in memory order, and how far apart its elements are along each.
    pub layout: Axes,
    strides: SmallVec<[u64; 8]>,
    footprint: f64,
    /// The terms that each element takes part in.
    uses: f64,
    /// The bytes of an element, and of all that it touches.
    size: f64,
    bytes: f64,
    /// Whether it may be packed for some tiles, and whether it then always is.
    may_stage: bool,
    is_cheap_to_stage: bool,
}

/// How the lanes or the rows of a tile divide a kernel, given that the last tile may be short.
#[derive(Clone, Copy)]
pub(super) struct Division {
    /// The points of a whole tile.
    whole: usize,
    /// The mean number of vectors or rows in a tile, and of points.
    groups: f64,
    points: f64,
    /// The vectors or rows of a whole tile and of a short one, which both have code of their own.
    code: usize,
}

/// What one row of a tile costs an operand.
#[derive(Clone, Copy)]
pub(super) struct RowCost {
    /// Memory instructions per vector.
    accesses: f64,
    /// How many of the lane axes it moves along.
    pub moving: usize,
}

/// For each operand, the memory instructions of the first whole vectors along one order of axes.
#[derive(Default)]
pub(super) struct VectorCosts([SmallVec<[u8; 16]>; MAX_OPERANDS]);

impl<'a> Model<'a> {
    pub fn new(kernel: &'a Kernel, registers: Registers, may_stage: bool, thrift: Thrift) -> Self {
        let (depth, cost) = (kernel.points_of(Role::Reduced), kernel.body.cost());
        let arithmetic = match kernel.combine {
            _ if depth == 1.0 => cost,
            Combine::Sum => cost.max(1),
            Combine::Shift => cost + 1,
            Combine::Max | Combine::Min => cost + 2,
        };
        let (points, has_deep_terms) = (kernel.points(), kernel.axes_of(Role::Reduced).count() > 1);
        let operand = |(operand, access): (usize, &Access)| {
            let layout = by_stride(kernel, operand, (0..kernel.axes.len()).filter(|&axis| kernel.moves(access, axis)));
            let strides: SmallVec<_> = layout.iter().map(|&axis| access.strides[axis].unsigned_abs()).collect();
            let (footprint, size) = (kernel.footprint(access), kernel.dtype_of(operand).size() as f64);
            let (uses, bytes) = (points / footprint, kernel.distinct_elements(access) * size);
            // Without reuse, packing only pays as the transposition of one operand among others.
            let may_pay = uses > 1.0 || (strides.first() == Some(&1) && kernel.operands.len() > 2);
            let may_stage = may_stage && may_pay && access.gather.is_none() && !kernel.is_index(operand);
            let is_cheap_to_stage = uses >= USES_OF_ALWAYS_PACKED && bytes > FAR_BYTES && has_deep_terms;
            Operand { layout, strides, footprint, uses, size, bytes, may_stage, is_cheap_to_stage }
        };
        let signature =
            |axis| kernel.operands.iter().fold(0, |bits, access| bits << 1 | usize::from(kernel.moves(access, axis)));
        Self {
            kernel,
            registers,
            thrift,
            per_instruction: thrift.cycles_per_instruction(),
            packing_per_element: match lookahead::pays(kernel, registers, thrift) {
                true => FETCHED_PACKING_CYCLES_PER_ELEMENT,
                false => PACKING_CYCLES_PER_ELEMENT,
            },
            points,
            depth,
            arithmetic: f64::from(arithmetic),
            most_vectors: match (registers.lanes, cost) {
                (1, 0..=SHORT_BODY_COST) => SCALAR_TILE,
                (1, _) => 1,
                _ if registers.is_narrow() || (thrift.is_brief && depth == 1.0) => BRIEF_TILE.min(registers.count / 4),
                (_, 0..=SHORT_BODY_COST) => VECTOR_TILE.max(registers.accumulators(cost)),
                _ => registers.count / 4,
            },
            operands: kernel.operands.iter().enumerate().map(operand).collect(),
            terms: kernel.axes.iter().map(|axis| if axis.role == Role::Reduced { axis.extent } else { 1 }).collect(),
            signatures: (0..kernel.axes.len()).map(signature).collect(),
            batches: kernel
                .axes_of(Role::Parallel)
                .filter(|&axis| kernel.is_batch(axis))
                .map(|axis| kernel.axes[axis].extent as f64)
                .product(),
        }
    }

    /// `known` is for lanes that start as these do.
    pub fn row_costs(&self, lanes: &TileAxes, known: &mut VectorCosts) -> SmallVec<[RowCost; MAX_OPERANDS]> {
        let (kernel, width, points) = (self.kernel, self.registers.lanes, points(lanes));
        let row_cost = |operand: usize| {
            let moving = lanes.iter().filter(|&&(axis, _)| kernel.moves(&kernel.operands[operand], axis)).count();
            if moving == 0 {
                return RowCost { accesses: 1.0, moving };
            }
            let is_run = matches!(lanes[..], [(axis, _)] if kernel.operands[operand].strides[axis] == 1)
                && kernel.operands[operand].gather.is_none();
            let accesses = |vector: usize| {
                if is_run && (operand != RESULT || (vector + 1) * width <= points) {
                    return 1;
                }
                let offsets =
                    lanes::offsets_of(kernel, operand, lanes, vector * width..points.min((vector + 1) * width));
                if operand == RESULT {
                    lanes::store_count(&offsets, self.registers)
                } else {
                    lanes::load_count(&offsets, self.registers)
                }
            };
            // Vectors repeat where the inner axes divide them.
            let (known, inner) = (&mut known.0[operand], points / lanes[lanes.len() - 1].1);
            for vector in known.len()..points / width {
                let earlier = (0..vector).find(|earlier| ((vector - earlier) * width).is_multiple_of(inner));
                known.push(earlier.map_or_else(|| accesses(vector) as u8, |earlier| known[earlier]));
            }
            let whole: usize = known[..points / width].iter().map(|&count| usize::from(count)).sum();
            let total = whole + if points.is_multiple_of(width) { 0 } else { accesses(points / width) };
            RowCost { accesses: total as f64 / points.div_ceil(width) as f64, moving }
        };
        (0..kernel.operands.len()).map(row_cost).collect()
    }

    /// No choice of rows for the `lanes` of `tile` takes fewer cycles: its arithmetic, and its stores if they are known.
    pub fn least_cycles(&self, tile: &Tile, lanes: Division, costs: Option<&[RowCost]>) -> f64 {
        let (vectors, lane_points) = (lanes.groups, lanes.points);
        let transposed = (self.registers.lanes / self.registers.square()) as f64;
        let stores = costs.map_or(1.0, |costs| costs[RESULT].accesses.min(transposed));
        let finish = if tile.reduces_lanes(self.kernel) { MERGE_CYCLES / 2.0 } else { stores * vectors / lane_points };
        self.points * (vectors / lane_points * CYCLES_PER_INSTRUCTION * self.arithmetic + finish / self.depth)
    }

    /// What the arithmetic and the stores in the code of such a tile are worth.
    pub fn code_price(&self, [lanes, rows]: [Division; 2]) -> f64 {
        let ends = if self.depth > 1.0 { 2.0 } else { 1.0 };
        self.per_instruction * (lanes.code * rows.code) as f64 * (self.arithmetic + ends)
    }

    /// For a tile that takes the points of `axes` in groups of `per`.
    #[inline]
    pub fn division(&self, axes: &[(usize, usize)], per: usize) -> Division {
        let Some((&(axis, count), inner)) = axes.split_last() else {
            return Division { whole: 1, groups: 1.0, points: 1.0, code: 1 };
        };
        let (extent, inner) = (self.kernel.axes[axis].extent, points(inner));
        let (whole, short) = ((count * inner).div_ceil(per), (extent % count * inner).div_ceil(per));
        let (groups, tiles) = ((extent / count) as f64 * whole as f64 + short as f64, extent.div_ceil(count) as f64);
        let points = extent as f64 * inner as f64 / tiles;
        Division { whole: count * inner, groups: groups / tiles, points, code: whole + short }
    }

    /// Memory instructions and shuffles per vector, transposing squares of rows where that is cheaper.
    fn access_cost(&self, tile: &Tile, operand: usize, cost: RowCost) -> (f64, f64) {
        let (access, square) = (&self.kernel.operands[operand], self.registers.square());
        let plain = (cost.accesses, cost.accesses - 1.0);
        match tile.rows.first() {
            Some(&(axis, count))
                if lanes::transposes(access, axis, cost.accesses as usize, self.registers)
                    && !tile.reduces_lanes(self.kernel) =>
            {
                let pieces = (self.registers.lanes / square) as f64;
                let share = (count - count % square) as f64 / count as f64;
                (
                    share * pieces + (1.0 - share) * plain.0,
                    share * (pieces - 1.0 + SHUFFLES_PER_SQUARE_ROW * square as f64) + (1.0 - share) * plain.1,
                )
            }
            _ => plain,
        }
    }

    /// The cycles per element that a tile waits for `operand` where it lies, given how many `tiles` use each element. Over
    /// all its terms, the tile takes so many `counts` of each axis.
    fn stall(&self, tile: &Tile, counts: &[usize], operand: usize, tiles: f64) -> f64 {
        let (kernel, &Operand { ref layout, ref strides, size, bytes, .. }) = (self.kernel, &self.operands[operand]);
        if bytes <= NEAR_BYTES {
            return 0.0;
        }
        // What one tile touches over all its terms: `streams` runs of `run` elements, a multiple of `spacing` apart.
        let (mut run, mut streams, mut spacing, mut span) = (1, 1.0, CACHE_PERIOD, 0.0);
        for (count, &stride) in layout.iter().map(|&axis| counts[axis]).zip(strides).filter(|&(count, _)| count > 1) {
            span += stride as f64 * (count - 1) as f64 * size;
            // A shorter stride is that of windows, which overlap.
            if (1..=run).contains(&stride) {
                run = run.saturating_add(stride.saturating_mul(count as u64 - 1));
            } else {
                streams *= count as f64;
                spacing = spacing.min(1 << (stride.wrapping_mul(size as u64) | CACHE_PERIOD).trailing_zeros());
            }
        }
        let run_bytes = run as f64 * size;
        // Within a small slab, neighbouring tiles use the rest of each line before long.
        if span <= NEAR_BYTES / 4.0 || (bytes / self.batches <= NEAR_BYTES && span <= NEAR_BYTES) {
            return CACHED_RUN_SHARE * RUN_CYCLES / run as f64;
        }
        let sets = (CACHE_PERIOD as f64 / (spacing as f64).max(LINE_BYTES)).max(1.0);
        let collides = streams > FIRST_LEVEL_WAYS * sets && run_bytes < COLLIDING_RUN_LINES * LINE_BYTES;
        // What one tile reads alone, in runs along its lanes, gets patches of a few long rows.
        let is_along =
            |&(axis, _): &(usize, usize)| [operand, RESULT].map(|each| kernel.operands[each].strides[axis]) == [1, 1];
        let is_read_once = operand != RESULT && tiles <= 1.0 && points(&tile.rows) <= MOST_STREAMED_USES;
        let is_streamed =
            is_read_once && span >= streams * STREAMED_ROW_BYTES && tile.lanes.first().is_some_and(is_along);
        let misses = if bytes > FAR_BYTES && streams > MAX_STREAMS && !is_streamed {
            MISS_CYCLES * (run_bytes / LINE_BYTES).min(1.0) / tiles.min(TILES_PER_FETCH)
        } else {
            0.0
        };
        let is_followed = streams <= MAX_STREAMS && run_bytes >= LINE_BYTES;
        let share = match (collides, is_followed) {
            (true, _) => COLLIDING_RUN_SHARE,
            (false, true) => FOLLOWED_RUN_SHARE,
            (false, false) => 1.0,
        };
        (RUN_CYCLES * share + misses) / run as f64
    }

    /// Fills in what `tile` packs and its cycles.
    pub fn estimate(&self, tile: &mut Tile, divisions @ [of_lanes, of_rows]: [Division; 2], costs: &[RowCost]) {
        let (kernel, registers) = (self.kernel, self.registers);
        let reduces_lanes = tile.reduces_lanes(kernel);
        let (vectors, lane_points, rows) = (of_lanes.groups, of_lanes.points, of_rows.groups);
        let mut counts = Axes::from_slice(&self.terms);
        let counts = &mut counts[..];
        tile.rows.iter().for_each(|&(axis, count)| counts[axis] = count);
        tile.lanes.iter().filter(|_| !reduces_lanes).for_each(|&(axis, count)| counts[axis] = count);
        let steps = self.points / (lane_points * rows);
        let tiles = self.points / self.depth / if reduces_lanes { rows } else { rows * lane_points };

        tile.staged.clear();
        let mut staging_cycles = 0.0;
        let (mut loads, mut shuffles, mut waiting, mut kept) = (0.0, 0.0, 0.0, 0);
        for (operand, access) in
            kernel.operands.iter().enumerate().skip(1).filter(|&(operand, _)| kernel.guard != Some(operand))
        {
            let (cost, own @ &Operand { uses, footprint, .. }) = (costs[operand], &self.operands[operand]);
            let own_rows: usize =
                tile.rows.iter().filter(|&&(axis, _)| kernel.moves(access, axis)).map(|&(_, count)| count).product();
            let own_vectors = if cost.moving > 0 { vectors } else { 1.0 };
            let count = own_vectors * if own_rows > 1 { own_rows as f64 * rows / of_rows.whole as f64 } else { 1.0 };
            let (mut accesses, mut mixes) = self.access_cost(tile, operand, cost);
            let elements = count * if cost.moving > 0 { lane_points / vectors } else { 1.0 };
            let mut wait = elements * self.stall(tile, counts, operand, uses * elements / (lane_points * rows));
            if cost.moving > 0 && own_rows == 1 && uses > rows && !reduces_lanes && !self.thrift.is_brief {
                // Its runs seldom start where a line does.
                let lines = lane_points * own.size / LINE_BYTES + 1.0;
                let spills = lines * LINE_BYTES * self.depth.min(PATCH_DEPTH) > NEAR_BYTES;
                wait += if spills { lines * SPILLED_LINE_CYCLES } else { 0.0 };
            }
            if own.may_stage && (cost.moving == 0 || cost.moving == tile.lanes.len()) {
                let repeats = if cost.moving == 0 { (uses / USES_PER_PACKING).max(1.0) } else { 1.0 };
                let is_straight = cost.moving > 0 && cost.accesses < NEARLY_PLAIN_ACCESSES;
                let per_vector = PACKING_CYCLES_PER_VECTOR / registers.lanes as f64;
                let per_element = if is_straight { per_vector } else { self.packing_per_element + per_vector };
                let staging = STAGING_OVERHEAD + footprint * per_element * repeats;
                let saved = count * CYCLES_PER_INSTRUCTION * (accesses - 1.0 + SHUFFLE_IN_LOAD * mixes);
                if own.is_cheap_to_stage
                    || staging + self.per_instruction * STAGING_INSTRUCTIONS < steps * (wait + saved)
                {
                    tile.staged.push(operand);
                    staging_cycles += staging;
                    (accesses, mixes, wait) = (1.0, 0.0, 0.0);
                }
            }
            waiting += wait + count * if cost.moving > 0 { VECTOR_LOAD_CYCLES } else { BROADCAST_CYCLES };
            loads += count * accesses;
            shuffles += count * mixes;
            if own_rows < of_rows.whole || cost.moving == 0 {
                kept += 1;
            }
        }

        let (full_vectors, full_rows) = (of_lanes.whole.div_ceil(registers.lanes), of_rows.whole);
        let totals = full_rows * if reduces_lanes { 1 } else { full_vectors };
        // Operands that several totals share wait in registers, and are loaded again if there are too few.
        let waiting_registers = if reduces_lanes || kept < 2 { kept } else { full_vectors.min(full_rows) + kept - 1 };
        if self.depth > 1.0 && totals + waiting_registers > registers.count {
            loads += vectors * rows;
        }
        let copies = (registers.accumulators(kernel.body.cost()) / totals).max(1) as f64;
        let latency = match reduces_lanes {
            true => ADD_LATENCY * vectors / copies.min(vectors),
            false if self.depth > OVERLAPPED_DEPTH => ADD_LATENCY / copies,
            false if kernel.result().gather.is_some() && tile.lanes.is_empty() => UPDATE_LATENCY,
            false => 0.0,
        };
        let instructions = (vectors * rows * self.arithmetic + SHUFFLE_IN_STEP * shuffles).max(loads);
        let step = (CYCLES_PER_INSTRUCTION * instructions).max(latency) + waiting;

        let finish = if reduces_lanes {
            let levels = f64::from(registers.lanes.ilog2());
            rows * (copies.min(vectors) - 1.0) * CYCLES_PER_INSTRUCTION
                + MERGE_CYCLES * (rows - 1.0 + (levels - rows.log2()).max(0.0))
                + rows.min(MOST_MERGED_STORES)
                + steps / tiles
        } else {
            let (stores, mixes) = self.access_cost(tile, RESULT, costs[RESULT]);
            // Each patch of terms after the first loads the tile and stores it again.
            let reloads =
                2.0 * (self.depth / PATCH_DEPTH).ceil() - if kernel.write == Write::Accumulate { 0.5 } else { 1.0 };
            (vectors * (stores + SHUFFLE_IN_STORE * mixes) + lane_points * self.stall(tile, counts, RESULT, 1.0))
                * rows
                * reloads
        };
        let overhead = TILE_OVERHEAD + if steps / tiles > UNROLLED_STEPS { DEPTH_OVERHEAD } else { 0.0 };
        tile.cycles = steps * step + tiles * (finish + overhead) + staging_cycles;
        let moving = (loads + shuffles) * (of_lanes.code * of_rows.code) as f64 / (vectors * rows);
        let staging = tile.staged.len() as f64 * STAGING_INSTRUCTIONS;
        tile.price = tile.cycles + self.code_price(divisions) + self.per_instruction * (moving + staging);
    }
}
