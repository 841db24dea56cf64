//! How one kernel runs on a GPU. The choice follows from shapes and strides, for a GPU of typical size.
//!
//! A schedule lists axes outermost first, and threads count through each list as through one long axis. So no rank and
//! no order of strides has a path of its own. The constants are estimates from published figures, not measurements.

mod direct;
mod tiled;
mod transposed;

use std::fmt;

use super::routine::Routine;
use crate::kernel::{Access, Kernel, Role, Write};
use crate::plan::{Grouping, Target};
pub(super) use direct::Direct;
pub(super) use tiled::{Side, Tiled};
pub(super) use transposed::Transposed;

pub(super) const WARP: usize = 32;
/// About the number of multiprocessors in a large GPU.
const MULTIPROCESSORS: usize = 128;
/// Storing and loading one value through global memory takes as long as about this many instructions.
const ROUND_TRIP_COST: f64 = 80.0;

/// What one multiprocessor does in a cycle: four warps' instructions, and its share of global memory's bytes.
const INSTRUCTIONS_PER_CYCLE: f64 = 4.0 * WARP as f64;
const BYTES_PER_CYCLE: f64 = 16.0;
/// Starting a kernel keeps the whole GPU waiting for about 2 microseconds.
const LAUNCH_CYCLES: f64 = 3_000.0 * MULTIPROCESSORS as f64;

pub(super) const TARGET: Target = Target {
    cycles: |kernel| kernel.instructions() / INSTRUCTIONS_PER_CYCLE + kernel.traffic() / BYTES_PER_CYCLE,
    keeps_speed: |_, _| true,
    absorbs,
    partials,
    small_group_cycles: LAUNCH_CYCLES,
    cycles_per_slice: 0.0,
    cycles_per_kernel: LAUNCH_CYCLES,
    grouping: Grouping::Epilogues,
};

/// How a kernel's axes are dealt out to threads.
pub(super) enum Mapping {
    Direct(Direct),
    Transposed(Transposed),
    Tiled(Tiled),
}

pub(super) fn choose(routine: &Routine) -> Mapping {
    if let Some(tiled) = Tiled::new(routine, false) {
        Mapping::Tiled(tiled)
    } else if let Some(transposed) = Transposed::new(routine) {
        Mapping::Transposed(transposed)
    } else {
        Mapping::Direct(Direct::new(routine))
    }
}

fn partials(kernel: &Kernel) -> usize {
    let is_reduction = kernel.write == Write::Fresh && kernel.points_of(Role::Reduced) > 1.0;
    let Some(routine) = is_reduction.then(|| Routine::of_kernel(kernel)).flatten() else { return 1 };
    Tiled::new(&routine, true).map_or_else(|| Direct::new(&routine).parts(&routine), |tiled| tiled.parts)
}

/// A tiled product evaluates a fused producer once per tile that needs it, on the way to shared memory.
fn absorbs(producer: &Kernel, consumer: &Kernel, read: &Access) -> bool {
    let Some(tiled) = Routine::of_kernel(consumer).and_then(|routine| Tiled::new(&routine, true)) else { return false };
    let uses_per_tile = tiled.rows.width.max(tiled.columns.width) as f64;
    let repeats = (consumer.points() / consumer.footprint(read) / uses_per_tile).ceil() - 1.0;
    let read: f64 = producer.reads().iter().map(|read| producer.footprint(read)).sum();
    repeats == 0.0 || (repeats * f64::from(producer.body.cost()) <= ROUND_TRIP_COST && read < 1.5 * producer.points())
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct(direct) => direct.fmt(f),
            Self::Transposed(transposed) => transposed.fmt(f),
            Self::Tiled(tiled) => tiled.fmt(f),
        }
    }
}
