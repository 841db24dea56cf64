//! Contractions through double-buffered tiles of shared memory.
//!
//! Each turn of the main loop fetches the next tiles into registers, and works through the previous ones while those
//! loads are in flight. It then puts the new ones in the other buffer, which needs one barrier per turn.

use super::factor::Factor;
use super::scalar;
use super::writer::{Vector, Writer, say};
use crate::cuda::schedule::{Tiled, WARP};
use crate::kernel::RESULT;

/// Returns the number of blocks.
pub(super) fn emit(w: &mut Writer, schedule: &Tiled) -> usize {
    let (routine, count, dtype) = (w.routine, w.count, w.routine.kernel.body.dtype());
    let (rows, columns) = (&schedule.rows, &schedule.columns);
    let factors = [("row", rows), ("column", columns)].map(|(name, side)| Factor::new(routine, name, side, schedule));
    let [down, across] = [rows, columns].map(|side| routine.number(&side.walk.axes).div_ceil(side.width));
    say!(w, "const {count} block = blockIdx.x;");
    say!(w, "const {count} first_row = {} * {};", w.remainder(&w.quotient("block", across), down), rows.width);
    say!(w, "const {count} first_column = {} * {};", w.remainder("block", across), columns.width);
    if !schedule.batch.is_empty() {
        say!(w, "const {count} batch = {};", w.quotient("block", down * across));
        w.coordinates(&schedule.batch, "batch");
    }
    place_threads(w, schedule);
    factors.iter().for_each(|factor| factor.declare(w));
    say!(w, "{dtype} totals[{}][{}];", rows.per_thread, columns.per_thread);
    for_totals(w, schedule, |w| say!(w, "totals[r][c] = {};", scalar::nothing(routine.kernel.combine, dtype)));
    if schedule.tiles_per_total.is_some() {
        // Being volatile keeps them in local memory, and out of the registers that the tile needs.
        say!(w, "volatile {dtype} earlier[{}][{}];", rows.per_thread, columns.per_thread);
        for_totals(w, schedule, |w| w.line("earlier[r][c] = 0;"));
    }
    run_turns(w, schedule, &factors);
    if schedule.tiles_per_total.is_some() {
        for_totals(w, schedule, |w| w.line("totals[r][c] += earlier[r][c];"));
    }
    store(w, &factors);
    (down * across * routine.number(&schedule.batch)).value
}

/// Gives each warp a rectangle of the tile, and each thread its place in that.
fn place_threads(w: &mut Writer, schedule: &Tiled) {
    let columns = &schedule.columns;
    let (lanes, warps) = (columns.lanes, columns.width / columns.per_thread / columns.lanes);
    say!(w, "const u32 warp = threadIdx.x / {WARP}, lane = threadIdx.x % {WARP};");
    say!(w, "const u32 row_warp = warp / {warps}, column_warp = warp % {warps};");
    if schedule.in_fragments {
        say!(w, "const u32 row_lane = lane / {lanes}, column_lane = lane % {lanes};");
    } else {
        // Shared memory serves vectors twice as fast to threads that read them in pairs.
        say!(w, "const u32 row_lane = lane / {} * 2 + lane % 2, column_lane = lane / 2 % {lanes};", 2 * lanes);
    }
}

fn run_turns(w: &mut Writer, schedule: &Tiled, factors: &[Factor; 2]) {
    let tiles = w.show(w.routine.number(&schedule.depth.axes).div_ceil(schedule.step));
    w.line("#pragma unroll 1");
    w.scope(format!("for ({} turn = 0; turn <= {tiles}; ++turn)", w.count), |w| {
        w.line("const u32 buffer = turn % 2;");
        w.scope(format!("if (turn < {tiles})"), |w| factors.iter().for_each(|factor| factor.fetch(w)));
        w.scope("if (turn > 0)", |w| w.unrolled("s", schedule.slices(), |w| multiply(w, schedule, factors)));
        w.scope(format!("if (turn < {tiles})"), |w| {
            factors.iter().for_each(|factor| factor.stash(w));
            w.line("__syncthreads();");
        });
        if let Some(period) = schedule.tiles_per_total {
            w.scope(format!("if (turn % {period} == {})", period - 1), |w| {
                for_totals(w, schedule, |w| w.line("earlier[r][c] = earlier[r][c] + totals[r][c]; totals[r][c] = 0;"))
            });
        }
    });
}

fn for_totals(w: &mut Writer, schedule: &Tiled, body: impl FnOnce(&mut Writer)) {
    w.unrolled("r", schedule.rows.per_thread, |w| w.unrolled("c", schedule.columns.per_thread, body));
}

/// Adds the terms of slice `s` of the tiles that the last turn stashed.
fn multiply(w: &mut Writer, schedule: &Tiled, [rows, columns]: &[Factor; 2]) {
    rows.load(w);
    columns.load(w);
    if schedule.in_fragments {
        let (totals, squares) = ("&totals[2 * r][2 * c], &totals[2 * r + 1][2 * c]", "columns[c / 2]");
        return w.unrolled("r", rows.side.per_thread / 2, |w| {
            w.unrolled("c", columns.side.per_thread / 2, |w| {
                say!(w, "multiply_{}({totals}, rows[r], {squares}[c % 2], {squares}[c % 2 + 2]);", rows.dtype)
            })
        });
    }
    let nodes = [schedule.rows.node, schedule.columns.node];
    // Past the last term both tiles hold zeros, which only a plain sum of products can take.
    let is_plain = w.summed_factors().is_some_and(|[x, y]| nodes == [x, y] || nodes == [y, x]);
    let term = format!("(turn - 1) * {} + s", schedule.step);
    let exists = if is_plain { None } else { w.within(&term, &schedule.depth.axes, schedule.step) };
    let value = |Factor { name, side, .. }: &Factor, index: &str| {
        (side.node, format!("{name}s[{index} / {0}].at[{index} % {0}]", side.run))
    };
    let given = [value(rows, "r"), value(columns, "c")];
    w.when(exists, |w| for_totals(w, schedule, |w| w.add_term("totals[r][c]", &given, None)));
}

fn store(w: &mut Writer, [rows, columns]: &[Factor; 2]) {
    let length = columns.side.walk.vector_length(w.routine, RESULT, columns.side.run);
    let vector = Vector::along(&columns.side.walk.axes, length);
    w.unrolled("r", rows.side.per_thread, |w| {
        w.unrolled("piece", columns.side.per_thread / length, |w| {
            say!(w, "const int c = piece * {length};");
            let bounds = [rows.own_position(w, "r"), columns.own_position(w, "c")];
            w.when(bounds.into_iter().flatten(), |w| {
                w.walk(&rows.side.walk, "row");
                w.walk(&columns.side.walk, "column");
                w.store_total(if vector.is_some() { "totals[r][c + v]" } else { "totals[r][c]" }, vector);
            });
        });
    });
}
