//! How a tile goes through its terms.

use super::tile::{TileAxes, points, points_in_vector};
use super::{Piece, Registers};
use crate::kernel::Role;

/// A loop over terms is unrolled to about this many vector instructions, to hide its own. AVX-512's tiles are twice as
/// large, and get twice as many.
const UNROLLED_INSTRUCTIONS: usize = 48;
/// The same in brief work. The loop's own instructions then still run on idle ports.
const BRIEFLY_UNROLLED_INSTRUCTIONS: usize = 16;
/// The most terms in a step. In brief work, those that are left over wait for each other.
const MOST_TERMS: usize = 16;
const MOST_BRIEF_TERMS: usize = 8;
/// A loop of so few steps costs more to leave than to write out.
const SHORTEST_LOOP: usize = 3;
/// With this many terms, a tile's result arrives from memory while they are summed.
const PREFETCH_DEPTH: f64 = 48.0;

/// How the terms after the last whole step are added. Brief work has ways whose code serves many lengths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::cpu) enum Rest {
    #[default]
    Straight,
    /// In a loop that takes so many points at a time: one, or a vector of them. If that leaves any, one more vector
    /// `overlaps` it and ends at the last. Its lanes that repeat a term are left out.
    Looped { points: usize, overlaps: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::cpu) struct Terms {
    /// How many points of the first reduced axes one step of their loop takes.
    pub step: TileAxes,
    /// Whether those lie side by side in lanes, and not one after another.
    pub in_lanes: bool,
    pub rest: Rest,
    /// The running totals of each result. Several hide the latency of adding, when results are few and terms many.
    pub copies: usize,
    /// Before its terms, a tile asks for the lines of the results so many elements on.
    pub fetched_result: Option<i64>,
}

impl Terms {
    /// For a `piece` whose tile has these reduced axes in `lanes`, if any.
    pub(super) fn of(piece: &Piece, lanes: &[(usize, usize)], registers: Registers) -> Self {
        let (kernel, in_lanes, width) = (&piece.kernel, !lanes.is_empty(), registers.lanes);
        if piece.depth.is_empty() {
            return Self::default();
        }
        let count = |axes: &[usize]| axes.iter().map(|&axis| kernel.axes[axis].extent).product::<usize>();
        let (vectors, depth) =
            (count(&piece.rows) * count(&piece.lanes).div_ceil(width), kernel.points_of(Role::Reduced));
        let step: TileAxes = match in_lanes {
            true => lanes.iter().map(|&(axis, points)| (axis, points.min(count(&[axis])))).collect(),
            false => unrolled(piece, vectors, registers),
        };
        let independent = if in_lanes { points(&step).div_ceil(width) } else { points(&step) };
        let worthwhile = (depth as usize / if in_lanes { 2 * width } else { 4 }).min(8 / vectors);
        let copies = (registers.accumulators(kernel.body.cost()) / vectors).min(independent).min(worthwhile).max(1);
        let (axis, stride) = step[step.len() - 1];
        let rest = match count(&[axis]) % stride {
            0 => Rest::Straight,
            _ if !piece.is_brief => Rest::Straight,
            left if in_lanes => points_in_vector(&step, width)
                .map_or(Rest::Straight, |points| Rest::Looped { points, overlaps: !left.is_multiple_of(points) }),
            _ if stride > 2 => Rest::Looped { points: 1, overlaps: false },
            _ => Rest::Straight,
        };
        Self { step, in_lanes, rest, copies, fetched_result: (depth >= PREFETCH_DEPTH && !in_lanes).then_some(0) }
    }
}

/// The reduced axes to unroll under a tile of `vectors`, with how many of their points.
fn unrolled(piece: &Piece, vectors: usize, registers: Registers) -> TileAxes {
    let budget = match registers {
        registers if registers.lanes == 1 => UNROLLED_INSTRUCTIONS / 6,
        _ if piece.is_brief => BRIEFLY_UNROLLED_INSTRUCTIONS,
        registers if registers.count > 16 => 2 * UNROLLED_INSTRUCTIONS,
        _ => UNROLLED_INSTRUCTIONS,
    };
    let most = if piece.is_brief { MOST_BRIEF_TERMS } else { MOST_TERMS };
    let mut left = (budget / (vectors * piece.kernel.body.cost().max(1) as usize)).clamp(1, most);
    let mut unrolled = TileAxes::new();
    for &axis in &piece.depth {
        let extent = piece.kernel.axes[axis].extent;
        // A remainder would be more code than the whole of a short axis.
        let count = if extent < (2 * left).max(SHORTEST_LOOP) { extent } else { left };
        unrolled.push((axis, count));
        left /= count;
        if count < extent || left < 2 {
            break;
        }
    }
    unrolled
}
