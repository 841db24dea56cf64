//! How one kernel runs on a CPU: a register tile, patches that fit in cache, packed copies of some operands, and tasks.

mod classes;
mod cost;
mod lookahead;
mod patches;
mod pieces;
mod tasks;
mod terms;
mod tile;
mod variants;

use std::cmp::Reverse;
use std::fmt;

use super::Isa;
use super::target::{self, Registers};
use crate::kernel::Kernel;
pub(super) use patches::Patches;
pub(super) use pieces::{Piece, STAGING};
pub(super) use tasks::most_tasks;
pub(super) use terms::{Rest, Terms};
pub(super) use tile::TILES;
use tile::Tile;
pub(super) use variants::Variants;

/// Work below this, over all blocks, takes less time than its compilation. It gets less code, from a shorter search.
const BRIEF_CYCLES: f64 = 1e6;
const SLIGHT_CYCLES: f64 = 8e4;

/// What a call may lose to save one instruction of code. Generating it takes about a hundred times as long.
const CYCLES_FOR_AN_INSTRUCTION: f64 = 1.0;

/// Work below this is faster on one thread than handed to two.
pub(super) const MIN_PARALLEL_CYCLES: f64 = 12_000.0;

/// How much speed is given up for less code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Thrift {
    pub is_brief: bool,
    /// About how often the kernel runs in one call. Few values, so that programs can share routines.
    runs: u32,
}

impl Thrift {
    /// For a group of so many cycles and blocks.
    pub fn new(cycles: f64, blocks: usize) -> Self {
        Self { is_brief: cycles < BRIEF_CYCLES, runs: 1 }.times(blocks)
    }

    /// For a kernel that runs so many times in each run of this one.
    fn times(self, count: usize) -> Self {
        Self { runs: 1 << (count.saturating_mul(self.runs as usize).clamp(1, 1 << 10).ilog2() & !1), ..self }
    }

    /// The cycles that one run may lose for each instruction that need not be generated.
    fn cycles_per_instruction(self) -> f64 {
        CYCLES_FOR_AN_INSTRUCTION / f64::from(self.runs)
    }
}

pub(super) struct Schedule {
    pub kernel: Kernel,
    pub registers: Registers,
    thrift: Thrift,
    tile: Tile,
    pub patches: Patches,
    /// A rough time on one core.
    pub cycles: f64,
}

impl Schedule {
    /// Schedules a kernel in its normal form. It has its own tasks only if `threads` is given, and their number is
    /// all that the thread count decides.
    pub fn new(kernel: Kernel, isa: Isa, threads: Option<usize>, thrift: Thrift) -> Self {
        let registers = Registers::of(&kernel, isa);
        let tile = tile::choose(&kernel, registers, true, thrift);
        let cycles = tile.cycles.max(target::cycles(&kernel));
        let patches = patches::choose(&kernel, &tile, cycles, registers, threads, thrift);
        Self { kernel, registers, thrift, tile, patches, cycles }
    }

    pub fn is_brief(&self) -> bool {
        self.thrift.is_brief
    }

    /// Whether all its runs in a call take less time than generating a leaf.
    pub fn is_slight(&self) -> bool {
        self.cycles * f64::from(self.thrift.runs) < SLIGHT_CYCLES
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<usize> = self.kernel.axes.iter().map(|axis| axis.extent).collect();
        let show = |axes: &[(usize, usize)]| {
            axes.iter().map(|(axis, count)| format!("{count} of axis {axis}")).collect::<Vec<_>>().join(" x ")
        };
        write!(
            f,
            "{extents:?} in patches of {:?}, {} tasks, {} lanes",
            &self.patches.extents[..],
            self.patches.tasks(),
            self.registers.lanes
        )?;
        if !self.tile.lanes.is_empty() {
            write!(f, " over {}", show(&self.tile.lanes))?;
        }
        if !self.tile.rows.is_empty() {
            write!(f, ", rows {}", show(&self.tile.rows))?;
        }
        self.tile.staged.iter().try_for_each(|operand| write!(f, ", x{operand} packed"))
    }
}

type Axes = smallvec::SmallVec<[usize; 8]>;

/// Quicker than `collect` on so few.
#[inline]
fn axes_from(axes: impl Iterator<Item = usize>) -> Axes {
    let mut all = Axes::new();
    axes.for_each(|axis| all.push(axis));
    all
}

/// `axes` from the one along which `operand` moves least, with those along which it stands still before all.
fn by_stride(kernel: &Kernel, operand: usize, axes: impl Iterator<Item = usize>) -> Axes {
    let (mut sorted, access) = (axes_from(axes), &kernel.operands[operand]);
    let stride = |axis: usize| match access.strides[axis] {
        0 if kernel.moves(access, axis) => i64::MAX,
        stride => stride.abs(),
    };
    sorted.sort_unstable_by_key(|&axis| (stride(axis), Reverse(axis)));
    sorted
}
