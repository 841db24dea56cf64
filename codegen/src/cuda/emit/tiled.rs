//! Contractions through double-buffered tiles of shared memory.
//!
//! Each turn of the main loop fetches the next tiles into registers, works through the previous ones while those loads
//! are in flight, and then puts the new ones in the other buffer. That needs one barrier per turn.

use einjit_ir::DType;

use super::scalar;
use super::writer::{Vector, Writer, say};
use crate::cuda::VECTOR_ALIGNMENT;
use crate::cuda::schedule::{Side, Tiled};
use crate::kernel::RESULT;

/// A side as the text has it.
struct Factor<'a> {
    /// `row` or `column`, which all its variables are named after.
    name: &'static str,
    side: &'a Side,
    schedule: &'a Tiled,
    dtype: DType,
    /// A thread's positions come in runs of this many, and adjacent threads take adjacent runs.
    run: usize,
}

/// Returns the number of blocks.
pub(super) fn emit(w: &mut Writer, schedule: &Tiled) -> usize {
    let (routine, count, step) = (w.routine, w.count, schedule.step);
    let factors = [("row", &schedule.rows), ("column", &schedule.columns)].map(|(name, side)| {
        let dtype = routine.kernel.body.nodes()[side.node].1;
        Factor { name, side, schedule, dtype, run: side.per_thread.min(VECTOR_ALIGNMENT / dtype.size()) }
    });
    let (rows, columns) = (&schedule.rows, &schedule.columns);
    let [down, across] = [rows, columns].map(|side| routine.count(&side.axes).div_ceil(side.width));
    say!(w, "const {count} block = blockIdx.x;");
    say!(
        w,
        "const {count} first_row = block / {across} % {down} * {}, first_column = block % {across} * {};",
        rows.width,
        columns.width
    );
    if !schedule.batch.is_empty() {
        say!(w, "const {count} batch = block / {};", down * across);
        w.coordinates(&schedule.batch, "batch");
    }
    say!(w, "const u32 row_thread = threadIdx.x / {0}, column_thread = threadIdx.x % {0};", columns.threads());
    factors.iter().for_each(|factor| factor.declare(w));
    let dtype = routine.kernel.body.dtype();
    say!(w, "{dtype} totals[{}][{}];", rows.per_thread, columns.per_thread);
    for_totals(w, schedule, |w| say!(w, "totals[r][c] = {};", scalar::nothing(routine.kernel.combine, dtype)));
    if schedule.tiles_per_total.is_some() {
        // Being volatile keeps them in local memory, and out of the registers that the tile needs.
        say!(w, "volatile {dtype} earlier[{}][{}];", rows.per_thread, columns.per_thread);
        for_totals(w, schedule, |w| w.line("earlier[r][c] = 0;"));
    }

    let tiles = routine.count(&schedule.depth).div_ceil(step);
    w.line("#pragma unroll 1");
    w.scope(format!("for ({count} turn = 0; turn <= {tiles}; ++turn)"), |w| {
        w.line("const u32 buffer = turn % 2;");
        w.scope(format!("if (turn < {tiles})"), |w| factors.iter().for_each(|factor| factor.fetch(w)));
        w.scope("if (turn > 0)", |w| multiply(w, schedule, &factors));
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
    if schedule.tiles_per_total.is_some() {
        for_totals(w, schedule, |w| w.line("totals[r][c] += earlier[r][c];"));
    }
    store(w, &factors);
    down * across * routine.count(&schedule.batch)
}

fn for_totals(w: &mut Writer, schedule: &Tiled, body: impl FnOnce(&mut Writer)) {
    w.unrolled("r", schedule.rows.per_thread, |w| w.unrolled("c", schedule.columns.per_thread, body));
}

/// Adds the terms of the tiles that the last turn stashed.
fn multiply(w: &mut Writer, schedule: &Tiled, factors: &[Factor; 2]) {
    let nodes = [schedule.rows.node, schedule.columns.node];
    // Past the last term both tiles hold zeros, which only a plain sum of products can take.
    let is_plain = w.summed_factors().is_some_and(|[x, y]| nodes == [x, y] || nodes == [y, x]);
    let exists = w.within(&format!("(turn - 1) * {} + k", schedule.step), &schedule.depth, schedule.step);
    w.unrolled("k", schedule.step, |w| {
        if let Some(exists) = exists.filter(|_| !is_plain) {
            say!(w, "if (!({exists})) continue;");
        }
        factors.iter().for_each(|factor| factor.load_runs(w));
        let value = |factor: &Factor, index: &str| {
            (factor.side.node, format!("{}s[{index} / {1}].at[{index} % {1}]", factor.name, factor.run))
        };
        let given = [value(&factors[0], "r"), value(&factors[1], "c")];
        for_totals(w, schedule, |w| w.add_term("totals[r][c]", &given, None));
    });
}

fn store(w: &mut Writer, [rows, columns]: &[Factor; 2]) {
    let length = w.routine.vector_length(RESULT, &columns.side.axes, columns.run);
    let vector = Vector::along(&columns.side.axes, length);
    w.unrolled("r", rows.side.per_thread, |w| {
        w.unrolled("piece", columns.side.per_thread / length, |w| {
            say!(w, "const int c = piece * {length};");
            let bounds = [rows.own_position(w, "r"), columns.own_position(w, "c")];
            w.when(bounds.into_iter().flatten(), |w| {
                w.coordinates(&rows.side.axes, "row");
                w.coordinates(&columns.side.axes, "column");
                w.store_total(if vector.is_some() { "totals[r][c + v]" } else { "totals[r][c]" }, vector);
            });
        });
    });
}

impl Factor<'_> {
    /// The vectors in a tile.
    fn slots(&self) -> usize {
        self.side.width * self.schedule.step / self.side.vector
    }

    fn slots_per_thread(&self) -> usize {
        self.slots().div_ceil(self.schedule.threads())
    }

    fn declare(&self, w: &mut Writer) {
        let Self { name, dtype, side, .. } = self;
        // The padding spreads the stores of one position's terms over banks.
        let padded = side.width + VECTOR_ALIGNMENT / dtype.size();
        say!(w, "__shared__ __align__({VECTOR_ALIGNMENT}) {dtype} {name}_tile[2][{}][{padded}];", self.schedule.step);
        say!(w, "Pack<{dtype}, {}> {name}_next[{}];", side.vector, self.slots_per_thread());
    }

    /// Runs `body` for each vector that a thread moves: number `n`, at term `k` and position `place` of the tile.
    fn for_slots(&self, w: &mut Writer, body: impl FnOnce(&mut Writer)) {
        let (threads, vector) = (self.schedule.threads(), self.side.vector);
        let (inner, outer, extent) = if self.side.loads_along_depth {
            ("k", "place", self.schedule.step)
        } else {
            ("place", "k", self.side.width)
        };
        w.unrolled("n", self.slots_per_thread(), |w| {
            say!(w, "const u32 slot = n * {threads} + threadIdx.x;");
            if !self.slots().is_multiple_of(threads) {
                say!(w, "if (slot >= {}) continue;", self.slots());
            }
            say!(w, "const u32 {inner} = slot % {0} * {vector}, {outer} = slot / {0};", extent / vector);
            body(w);
        });
    }

    fn fetch(&self, w: &mut Writer) {
        let Self { name, side, schedule, .. } = *self;
        let vector = Vector::along(if side.loads_along_depth { &schedule.depth } else { &side.axes }, side.vector);
        self.for_slots(w, |w| {
            say!(w, "const {} {name} = first_{name} + place, term = turn * {} + k;", w.count, schedule.step);
            say!(w, "{name}_next[n] = {{}};");
            let bounds = [w.within(name, &side.axes, side.width), w.within("term", &schedule.depth, schedule.step)];
            w.when(bounds.into_iter().flatten(), |w| {
                w.coordinates(&side.axes, name);
                w.coordinates(&schedule.depth, "term");
                w.evaluate(&w.routine.kernel.body, &[side.node], &[], vector, |w| {
                    say!(w, "{name}_next[n].at[{}] = t{};", if vector.is_some() { "v" } else { "0" }, side.node);
                });
            });
        });
    }

    fn stash(&self, w: &mut Writer) {
        let name = self.name;
        self.for_slots(w, |w| match self.side.loads_along_depth {
            true => w.unrolled("v", self.side.vector, |w| {
                say!(w, "{name}_tile[buffer][k + v][place] = {name}_next[n].at[v];")
            }),
            false => say!(w, "store(&{name}_tile[buffer][k][place], {name}_next[n]);"),
        });
    }

    /// The place in the tile of a thread's run number `run`.
    fn place_of_run(&self, run: &str) -> String {
        format!("({run} * {} + {}_thread) * {}", self.side.threads(), self.name, self.run)
    }

    fn load_runs(&self, w: &mut Writer) {
        let (Self { name, dtype, run, .. }, runs) = (self, self.side.per_thread / self.run);
        say!(w, "Pack<{dtype}, {run}> {name}s[{runs}];");
        w.unrolled("n", runs, |w| {
            say!(w, "{name}s[n] = load<{run}>(&{name}_tile[buffer ^ 1][k][{}]);", self.place_of_run("n"))
        });
    }

    /// Defines the position of a thread's total number `index`, and returns the condition that it exists.
    fn own_position(&self, w: &mut Writer, index: &str) -> Option<String> {
        let (Self { name, run, .. }, start) = (self, self.place_of_run(&format!("{index} / {}", self.run)));
        say!(w, "const {} {name} = first_{name} + {start} + {index} % {run};", w.count);
        w.within(name, &self.side.axes, self.side.width)
    }
}
