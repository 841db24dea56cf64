//! How many tasks to cut a kernel or a group into.

use super::patches::{Extents, Patches, halved};
use super::tile::Tile;
use crate::cpu::target::FEW_THREADS;
use crate::kernel::{Kernel, Role};

/// Shorter tasks, or more of them, only cost time to hand out.
pub(super) const MIN_TASK_CYCLES: f64 = 5_000.0;
/// Shorter work gains less from other patches than the search for them takes.
const MIN_RECUT_CYCLES: f64 = 16.0 * MIN_TASK_CYCLES;
const TASKS_PER_THREAD: usize = 16;
/// Longer tasks would be slow to cancel.
const MAX_TASK_CYCLES: f64 = 2e8;
/// Each task takes room in the table of steps. This many are enough for an hour's work.
const MAX_TASKS: f64 = 65_536.0;
/// What it costs to bring the held operand in again, and to move more of any.
const CYCLES_PER_HELD_ELEMENT: f64 = 0.5;
const BYTES_PER_CYCLE: f64 = 8.0;
/// Tasks differ in speed, so threads wait for the last for this part of one: if they are few, and if they are many.
const LATENESS: [f64; 2] = [0.08, 0.3];
/// Patches are shortened only while this part of the time is lost.
const TOLERATED_LOSS: f64 = 0.1;

/// How many tasks work of so many cycles needs, to be cancelled promptly.
pub(super) fn fewest_tasks(cycles: f64) -> usize {
    (cycles / MAX_TASK_CYCLES).min(MAX_TASKS) as usize + 1
}

/// The most tasks that the threads gain from, or that cancelling needs.
pub(in crate::cpu) fn most_tasks(cycles: f64, threads: usize) -> usize {
    let shared = if threads == 1 { 1 } else { (TASKS_PER_THREAD * threads).min((cycles / MIN_TASK_CYCLES) as usize) };
    shared.max(fewest_tasks(cycles))
}

/// Deals one kernel's patches out to threads.
pub(super) struct Sharing<'a> {
    pub kernel: &'a Kernel,
    pub tile: &'a Tile,
    pub is_brief: bool,
    pub threads: usize,
    pub cycles: f64,
    /// Each range of the sweep brings in so many again.
    pub held_elements: f64,
    /// The loops over patches of some extents, and the bytes that the kernel then moves.
    pub arrange: &'a dyn Fn(Extents) -> Patches,
    pub traffic: &'a dyn Fn(&[usize]) -> f64,
}

impl Sharing<'_> {
    /// Many threads get shorter patches than the `usual` ones. Those lose only whole tiles along parallel axes, so each
    /// result keeps its tile and the order of its terms.
    pub fn cut(&self, usual: Extents) -> Patches {
        let mut best = self.deal(usual, self.cycles);
        if self.threads <= FEW_THREADS || self.cycles < MIN_RECUT_CYCLES {
            return best.1;
        }
        let (usual_traffic, mut extents) = ((self.traffic)(&best.1.extents), best.1.extents.clone());
        let work =
            |extents: &[usize]| self.cycles + ((self.traffic)(extents) - usual_traffic).max(0.0) / BYTES_PER_CYCLE;
        // A short tile of brief work computes results of the tile before it again, if that is in its patch.
        let overlapping = self.tile.lanes.last().filter(|_| self.is_brief).map(|&(axis, _)| axis);
        // One cut may gain nothing where two do, so this goes on until the work alone takes too long.
        while work(&extents) / (self.threads as f64) < best.0 * (1.0 - TOLERATED_LOSS) {
            let axes = self.kernel.axes_of(Role::Parallel).filter(|&axis| Some(axis) != overlapping);
            let halves = axes.filter_map(|axis| halved(self.kernel, self.tile, &extents, axis));
            let dealt = halves.map(|extents| self.deal(extents.clone(), work(&extents)));
            let Some(next) = dealt.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let patches = next.1.count(self.kernel, &next.1.outer);
            extents = next.1.extents.clone();
            if next.0 < best.0 {
                best = next;
            }
            if patches >= most_tasks(self.cycles, self.threads) {
                break;
            }
        }
        best.1
    }

    /// The ranges that get `work` done soonest with such patches, and the cycles that this takes.
    fn deal(&self, extents: Extents, work: f64) -> (f64, Patches) {
        let (kernel, threads, mut patches) = (self.kernel, self.threads, (self.arrange)(extents));
        let (outer, sweep) = (patches.count(kernel, &patches.outer), patches.count(kernel, &patches.sweep));
        let (fewest, most) = (fewest_tasks(self.cycles), most_tasks(self.cycles, threads));
        let outer_ranges = outer.min(most);
        let share = |axis: usize| patches.extents[axis] as f64 / kernel.axes[axis].extent as f64;
        let share_of_patch: f64 = kernel.axes_of(Role::Parallel).map(share).product();
        let finish = |ranges: usize| {
            let (tasks, all) =
                (outer_ranges * ranges, work + CYCLES_PER_HELD_ELEMENT * self.held_elements * ranges as f64);
            let (task, waves) = (all / tasks as f64, tasks.div_ceil(threads) as f64);
            let longest = all * share_of_patch * outer.div_ceil(outer_ranges) as f64 * sweep.div_ceil(ranges) as f64;
            match threads {
                1 => task * waves,
                2..=FEW_THREADS => task * (waves + LATENESS[0]),
                _ => (task * waves).max(longest) + LATENESS[1] * longest,
            }
        };
        let choices = fewest.div_ceil(outer_ranges).min(sweep)..=most.div_ceil(outer_ranges).min(sweep);
        let sweep_ranges = choices.min_by(|&a, &b| finish(a).total_cmp(&finish(b))).unwrap_or(1);
        let cycles = finish(sweep_ranges);
        (patches.outer_ranges, patches.sweep_ranges) = (outer_ranges, sweep_ranges);
        (cycles, patches)
    }
}
