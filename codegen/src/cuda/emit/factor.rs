//! The way of one factor of a contraction: from global memory through registers into its tile, and out again.

use einjit_ir::DType;

use super::writer::{Vector, Writer, say};
use crate::cuda::VECTOR_ALIGNMENT;
use crate::cuda::routine::Routine;
use crate::cuda::schedule::{Side, Tiled};

pub(super) struct Factor<'a> {
    /// `row` or `column`, which all its variables are named after.
    pub name: &'static str,
    pub side: &'a Side,
    pub dtype: DType,
    schedule: &'a Tiled,
}

impl<'a> Factor<'a> {
    pub fn new(routine: &Routine, name: &'static str, side: &'a Side, schedule: &'a Tiled) -> Self {
        Self { name, side, schedule, dtype: routine.kernel.body.nodes()[side.node].1 }
    }

    /// Whether a position's terms are adjacent in the tile. Only tensor cores can read it either way.
    fn lies_along_depth(&self) -> bool {
        self.schedule.in_fragments && self.side.loads_along_depth
    }

    /// The element of the tile at a term and a place.
    fn element(&self, buffer: &str, term: &str, place: &str) -> String {
        let [outer, inner] = if self.lies_along_depth() { [place, term] } else { [term, place] };
        format!("{}_tile[{buffer}][{outer}][{inner}]", self.name)
    }

    /// The vectors in a tile.
    fn slots(&self) -> usize {
        self.side.width * self.schedule.step / self.side.vector
    }

    fn slots_per_thread(&self) -> usize {
        self.slots().div_ceil(self.schedule.threads())
    }

    pub fn declare(&self, w: &mut Writer) {
        let (Self { name, dtype, side, .. }, step) = (self, self.schedule.step);
        let [outer, inner] = if self.lies_along_depth() { [side.width, step] } else { [step, side.width] };
        // The padding spreads a column of the tile over banks.
        let padded = inner + VECTOR_ALIGNMENT / dtype.size();
        say!(w, "__shared__ __align__({VECTOR_ALIGNMENT}) {dtype} {name}_tile[2][{outer}][{padded}];");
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

    /// Reads the tile of this `turn` into registers.
    pub fn fetch(&self, w: &mut Writer) {
        let Self { name, side, schedule: Tiled { depth, step, .. }, .. } = self;
        let vector = Vector::along(if side.loads_along_depth { &depth.axes } else { &side.walk.axes }, side.vector);
        self.for_slots(w, |w| {
            say!(w, "const {} {name} = first_{name} + place, term = turn * {step} + k;", w.count);
            say!(w, "{name}_next[n] = {{}};");
            let bounds = [w.within(name, &side.walk.axes, side.width), w.within("term", &depth.axes, *step)];
            w.when(bounds.into_iter().flatten(), |w| {
                w.walk(&side.walk, name);
                w.walk(depth, "term");
                w.evaluate(&w.routine.kernel.body, &[side.node], &[], vector, |w| {
                    say!(w, "{name}_next[n].at[{}] = t{};", if vector.is_some() { "v" } else { "0" }, side.node);
                });
            });
        });
    }

    /// Writes those registers to `buffer`.
    pub fn stash(&self, w: &mut Writer) {
        let name = self.name;
        self.for_slots(w, |w| match self.side.loads_along_depth == self.lies_along_depth() {
            true => say!(w, "store(&{}, {name}_next[n]);", self.element("buffer", "k", "place")),
            false => w.unrolled("v", self.side.vector, |w| {
                say!(w, "{} = {name}_next[n].at[v];", self.element("buffer", "k + v", "place"))
            }),
        });
    }

    /// Reads a thread's part of slice `s` of the tile that the last turn stashed.
    pub fn load(&self, w: &mut Writer) {
        let Self { name, side, dtype, .. } = self;
        if !self.schedule.in_fragments {
            let (runs, run) = (side.per_thread / side.run, self.element("buffer ^ 1", "s", &self.place_of_run("n")));
            say!(w, "Pack<{dtype}, {}> {name}s[{runs}];", side.run);
            return w.unrolled("n", runs, |w| say!(w, "{name}s[n] = load<{}>(&{run});", side.run));
        }
        // The squares go along the positions first. Each lane names one row of one, as it lies in the tile.
        let (fragment, span) = (Tiled::FRAGMENT, side.per_thread * side.lanes);
        let [in_depth, in_place] = if self.lies_along_depth() { ["", " + lane % 8"] } else { [" + lane % 8", ""] };
        let term = format!("s * {fragment} + lane / 16 * 8{in_depth}");
        let place = format!("{name}_warp * {span} + n * {fragment} + lane / 8 % 2 * 8{in_place}");
        let (is_transposed, row) = (!self.lies_along_depth(), self.element("buffer ^ 1", &term, &place));
        say!(w, "u32 {name}s[{}][4];", span / fragment);
        w.unrolled("n", span / fragment, |w| say!(w, "load_squares<{is_transposed}>({name}s[n], &{row});"));
    }

    /// The place in the tile of a thread's run number `run`.
    fn place_of_run(&self, run: &str) -> String {
        let (name, Side { per_thread, lanes, run: length, .. }) = (self.name, self.side);
        format!("{name}_warp * {} + ({run} * {lanes} + {name}_lane) * {length}", per_thread * lanes)
    }

    /// Defines the position of a thread's total number `index`, and returns the condition that it exists.
    pub fn own_position(&self, w: &mut Writer, index: &str) -> Option<String> {
        let (name, run) = (self.name, self.side.run);
        let start = self.place_of_run(&format!("{index} / {run}"));
        say!(w, "const {} {name} = first_{name} + {start} + {index} % {run};", w.count);
        w.within(name, &self.side.walk.axes, self.side.width)
    }
}
