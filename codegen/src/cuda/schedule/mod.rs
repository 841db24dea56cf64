//! How one kernel runs on a GPU. The choice follows from shapes and strides, for a GPU of typical size.
//!
//! A schedule lists axes outermost first, and threads count through each list as through one long axis. So no rank and
//! no order of strides has a path of its own. The constants come from published figures, and were tuned on an H100.

mod direct;
mod scatter;
mod tiled;
mod transposed;

use std::fmt;

use super::routine::Routine;
use super::{VECTOR_ALIGNMENT, small_loop};
use crate::kernel::{Access, Kernel, Role, Write};
use crate::plan::{Blocking, Group, Recurrences, Target};
pub(super) use direct::Direct;
pub(super) use scatter::Scatter;
pub(super) use tiled::{Side, Tiled, Walk};
pub(super) use transposed::Transposed;

pub(super) const WARP: usize = 32;
/// About the number of multiprocessors in a large GPU.
pub(super) const MULTIPROCESSORS: usize = 128;
/// With fewer threads than this, a GPU cannot hide the latency of its memory.
const BUSY_THREADS: usize = 1024 * MULTIPROCESSORS;
/// Storing and loading one value through global memory takes as long as about this many instructions.
const ROUND_TRIP_COST: f64 = 80.0;

/// What one multiprocessor does in a cycle: four warps' instructions, and its share of global memory's bytes.
const INSTRUCTIONS_PER_CYCLE: f64 = 4.0 * WARP as f64;
const BYTES_PER_CYCLE: f64 = 16.0;
/// Starting a kernel keeps the whole GPU waiting for about 2 microseconds.
const LAUNCH_CYCLES: f64 = 3_000.0 * MULTIPROCESSORS as f64;

/// With more instructions than this, a product or a transpose needs its own schedule.
const MOST_DIRECT_INSTRUCTIONS: f64 = 4e6;

/// A launch of about 100 microseconds gets a function for its own shape. A briefer one is too brief to repay that.
const LEAST_EXACT_CYCLES: f64 = 50.0 * LAUNCH_CYCLES;
/// A step that takes one multiprocessor longer than this, and than so much for each of its kernels, is better off as
/// launches on all of them. Two or three kernels would share one.
pub(super) const MOST_STEP_CYCLES: f64 = 10_000.0;
pub(super) const MOST_KERNEL_CYCLES: f64 = 2_000.0;

pub(super) const TARGET: Target = Target {
    recurrences: Recurrences { alternative: Some((&SMALL_LOOPS, small_loop::suits)), ..LAUNCHES.recurrences },
    ..LAUNCHES
};

/// For a loop that runs within thread blocks, one step and one whole kernel at a time.
static SMALL_LOOPS: Target = Target {
    absorbs: |_, _, _| false,
    partials: |_| 1,
    recurrences: Recurrences {
        device: "thread block",
        longest_chunk: 1,
        most_blocks: 2 * MULTIPROCESSORS,
        // As many as a GPU holds at once.
        most_long_blocks: 8 * MULTIPROCESSORS,
        block_cycles: [16.0, MOST_STEP_CYCLES / 4.0],
        ..LAUNCHES.recurrences
    },
    blocking: Blocking { most_kernels: 1, ..LAUNCHES.blocking },
    ..LAUNCHES
};

const LAUNCHES: Target = Target {
    cycles: |kernel| kernel.instructions() / INSTRUCTIONS_PER_CYCLE + kernel.traffic() / BYTES_PER_CYCLE,
    keeps_speed: |_, _| true,
    absorbs,
    partials,
    full_step_cycles: 0.0,
    small_group_cycles: LAUNCH_CYCLES,
    cycles_per_slice: 0.0,
    cycles_per_kernel: LAUNCH_CYCLES,
    has_epilogues: true,
    // Chunks have been tuned for no GPU.
    streamed_bytes: f64::INFINITY,
    // Every launch costs microseconds, so chunks are long, and a batch stays whole.
    recurrences: Recurrences {
        device: "gpu",
        longest_chunk: 512,
        chunk_bytes: 32 << 20,
        fills_lanes: |_| true,
        cycles_per_kernel: 5_000.0,
        most_blocks: 1,
        most_long_blocks: 1,
        block_cycles: [1.0; 2],
        block_rows: [1; 2],
        alternative: None,
    },
    // A block is the work of one thread block.
    blocking: Blocking {
        stays_alone,
        // NVRTC's time grows with a function's length, and a function takes at most 512 pointers.
        most_kernels: 32,
        chains_whole_kernels: true,
        // Several thread blocks then share a multiprocessor.
        most_local_bytes: 32_768,
        line_bytes: 1,
        // Four vectors for each thread.
        wanted_bytes: (4 * VECTOR_ALIGNMENT * Direct::THREADS) as f64,
        most_bytes: 262_144.0,
        least_run_bytes: 128,
        // A block that takes this long alone has cost about as much as the launch that it saves.
        least_cycles: 1_000.0,
        least_kernel_cycles: 1.0,
        crowded_block_cycles: f64::INFINITY,
        wanted_blocks: |_| (BUSY_THREADS / Direct::THREADS) as f64,
        enough_blocks: |_| (2 * MULTIPROCESSORS) as f64,
        // The contractions that need their reuse stay alone.
        rows_by_shared_bytes: [(f64::INFINITY, 1.0); 2],
        rows_if_streaming: 1.0,
        streaming_cycles_per_byte: 0.0,
        // No value is computed twice, since that could take another launch.
        cached_bytes: f64::INFINITY,
        // A chain has no room for whole rows of such a value.
        vast_bytes: [f64::INFINITY; 2],
        round_trip_cost: 0,
    },
};

/// Whether `group` is long enough for a function of its own.
pub(super) fn is_long(group: &Group) -> bool {
    // A tile evaluates its factors far less often than a plan's estimate has it.
    let cycles = |kernel: &Kernel| match Routine::of_kernel(kernel).and_then(|routine| Tiled::planned(&routine)) {
        Some(tiled) => kernel.points() / tiled.products_per_cycle() + kernel.traffic() / BYTES_PER_CYCLE,
        None => (TARGET.cycles)(kernel),
    };
    group.cycles >= LEAST_EXACT_CYCLES
        && group.members.iter().map(|member| cycles(&member.kernel)).sum::<f64>() >= LEAST_EXACT_CYCLES
}

/// The time of `kernel` in a small loop. Each of its instructions waits for loads, and a guarded one is mostly skipped.
pub(super) fn cycles_in_one_block(kernel: &Kernel) -> f64 {
    let cycles = kernel.instructions() / WARP as f64 + kernel.traffic() / BYTES_PER_CYCLE;
    if kernel.guard.is_some() { cycles / WARP as f64 } else { cycles }
}

/// In a chain every kernel is direct, which a product or a transpose can afford only if it is small.
fn stays_alone(kernel: &Kernel) -> bool {
    let Some(routine) = Routine::of_kernel(kernel).filter(|_| kernel.result().gather.is_none()) else { return true };
    kernel.instructions() > MOST_DIRECT_INSTRUCTIONS && !matches!(choose(&routine, true), Mapping::Direct(_))
}

/// How a kernel's axes are dealt out to threads.
pub(super) enum Mapping {
    Direct(Direct),
    Transposed(Transposed),
    Tiled(Tiled),
    Scatter(Scatter),
}

pub(super) fn choose(routine: &Routine, has_tensor_cores: bool) -> Mapping {
    if let Some(scatter) = Scatter::new(routine) {
        Mapping::Scatter(scatter)
    } else if let Some(tiled) = Tiled::new(routine, has_tensor_cores) {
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
    Tiled::planned(&routine).map_or_else(|| Direct::new(&routine).parts(&routine), |tiled| tiled.parts)
}

/// A tiled product evaluates a fused producer once per tile that needs it, on the way to shared memory.
fn absorbs(producer: &Kernel, consumer: &Kernel, read: &Access) -> bool {
    let Some(tiled) = Routine::of_kernel(consumer).and_then(|routine| Tiled::planned(&routine)) else { return false };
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
            Self::Scatter(scatter) => scatter.fmt(f),
        }
    }
}
