//! The processor that planning and scheduling assume: a recent x86-64 or Arm core.
//!
//! Nothing here is read from the machine, so a program has the same plan and the same bits on every processor with its
//! instruction set.

use einjit_ir::DType;

use super::{Isa, leaf};
use crate::kernel::{Access, Binary, Body, Combine, Kernel, Node, Role, Unary, Write};
use crate::plan::{Blocking, Recurrences, Target};

/// The threads that work is cut for. Where a cut decides the order of a sum, it cannot follow the real number.
pub const PARALLEL_WIDTH: usize = 256;
/// Up to so many threads are kept busy by any large kernel, cut as it would be anyway.
pub(super) const FEW_THREADS: usize = 4;
/// Few threads lose nothing if work is cut into shares this long for many.
const HARMLESS_SHARE_CYCLES: f64 = 500_000.0;
/// A shorter share is not worth a step and a trip through shared memory of its own.
const SEPARATE_SHARE_CYCLES: f64 = 125_000.0;
/// With this much for each thread, a step's barrier and its uneven end no longer count.
const FULL_STEP_CYCLES_PER_THREAD: f64 = 250_000.0;
/// Whether Cranelift's code has 32 vector registers and fused multiply-adds.
pub(super) const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub(super) const LINE_BYTES: usize = 64;
/// The first-level data cache. Addresses a multiple of a way's size apart share one of its sets.
pub(super) const FIRST_LEVEL_BYTES: f64 = 32_768.0;
pub(super) const FIRST_LEVEL_WAYS: f64 = 8.0;
/// The second-level cache of a core with 256-bit vectors. Those with 512 bits have twice as much.
pub(super) const SECOND_LEVEL_BYTES: f64 = 524_288.0;
/// An array larger than this comes from beyond it.
pub(super) const FAR_BYTES: f64 = 2.0 * SECOND_LEVEL_BYTES;
/// A core starts two vector instructions and two loads in a cycle.
pub(super) const CYCLES_PER_INSTRUCTION: f64 = 0.5;
/// What the first estimate of a kernel takes for a vector, and for the bandwidth of the outer caches.
const VECTOR_BYTES: f64 = 32.0;
const BYTES_PER_CYCLE: f64 = 24.0;

pub(crate) const TARGET: Target = Target {
    cycles,
    keeps_speed: keeps_lanes,
    // A producer runs on the same block while that is in cache, which leaves every register to the product.
    absorbs: |_, _, _| false,
    partials,
    // A second pass over less finds it in the last-level cache, and is quicker than the chunks' extra arithmetic.
    streamed_bytes: 32.0 * SECOND_LEVEL_BYTES,
    // Enough to keep a few dozen threads busy.
    small_group_cycles: 200_000.0,
    full_step_cycles: 0.0,
    // The walker finds each operand's address.
    cycles_per_slice: 200.0,
    cycles_per_kernel: 60.0,
    has_epilogues: false,
    recurrences: Recurrences {
        device: "cpu",
        // Deep enough that a sum of outer products runs as fast as any matrix product.
        longest_chunk: 64,
        chunk_bytes: SECOND_LEVEL_BYTES as usize,
        fills_lanes: |kernel| lane_size(&kernel.body).is_some(),
        // Each waits for what the one before has stored.
        cycles_per_kernel: 15.0,
        most_blocks: 32,
        most_long_blocks: PARALLEL_WIDTH,
        block_cycles: [1_000.0, 200_000.0],
        block_rows: [8, 64],
        alternative: None,
    },
    blocking: Blocking {
        stays_alone: |_| false,
        // The kernels of a group are rows of a table, and a step without threads costs next to nothing.
        most_kernels: usize::MAX,
        chains_whole_kernels: false,
        most_local_bytes: usize::MAX,
        line_bytes: LINE_BYTES,
        // A few such arrays fit the first-level cache together.
        wanted_bytes: FIRST_LEVEL_BYTES / 4.0,
        // A core's share of the last-level cache.
        most_bytes: 4.0 * SECOND_LEVEL_BYTES,
        // Prefetchers need a few lines to start.
        least_run_bytes: 16 * LINE_BYTES,
        // Worth a thread of its own, and worth a call.
        least_cycles: 8_000.0,
        least_kernel_cycles: 200.0,
        crowded_block_cycles: SEPARATE_SHARE_CYCLES,
        wanted_blocks: |cycles| shares(cycles, 2.0, HARMLESS_SHARE_CYCLES),
        // Keeping kernels apart costs few threads more than another cut does, and brief work most of all.
        enough_blocks: |cycles| {
            shares(
                cycles,
                (cycles / SEPARATE_SHARE_CYCLES).clamp(FEW_THREADS as f64, 16.0),
                8.0 * HARMLESS_SHARE_CYCLES,
            )
        },
        // An operand in the first-level cache needs no packing, and one in the second is packed cheaply.
        rows_by_shared_bytes: [(FIRST_LEVEL_BYTES / 2.0, 16.0), (SECOND_LEVEL_BYTES / 2.0, 64.0)],
        // Packing once more is then a few percent of the work.
        rows_if_streaming: 192.0,
        streaming_cycles_per_byte: 2.0,
        cached_bytes: SECOND_LEVEL_BYTES,
        // More than most last-level caches hold.
        vast_bytes: [64.0 * SECOND_LEVEL_BYTES, SECOND_LEVEL_BYTES / 2.0],
        round_trip_cost: 12,
    },
};

/// [`TARGET`], for a run on so many threads.
pub(super) fn for_threads(threads: usize) -> Target {
    let full_step_cycles = if threads > FEW_THREADS { FULL_STEP_CYCLES_PER_THREAD * threads as f64 } else { 0.0 };
    Target { full_step_cycles, ..TARGET }
}

/// How many shares work of so many cycles is cut into for threads: a `few`, or up to the whole width if each then still
/// has its `least_cycles`. A power of two divides evenly among the usual numbers of threads.
fn shares(cycles: f64, few: f64, least_cycles: f64) -> f64 {
    (cycles / least_cycles).clamp(few, PARALLEL_WIDTH as f64).log2().floor().exp2()
}

/// The registers that a kernel's arithmetic runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Registers {
    /// Elements per register; 1 for scalar code.
    pub lanes: usize,
    /// Bytes per lane. Narrower elements are widened.
    pub size: usize,
    pub count: usize,
}

impl Registers {
    pub fn of(kernel: &Kernel, isa: Isa) -> Self {
        let (bytes, count) = match isa {
            Isa::Baseline if IS_ARM => (16, 32),
            // Cranelift spills beyond eight totals, which is what it is given of twelve registers.
            Isa::Baseline => (16, 12),
            Isa::Avx2 => (32, 16),
            Isa::Avx512 => (64, 32),
        };
        // Angles are reduced with fused multiply-adds, and Cranelift shifts all lanes alike.
        let needs_wide = |&(node, _): &(Node, DType)| match node {
            Node::Binary(Binary::ShiftLeft | Binary::ShiftRight, _, count) => {
                !matches!(kernel.body.nodes()[count].0, Node::Constant(_))
            }
            _ => !IS_ARM && matches!(node, Node::Unary(Unary::Sin | Unary::Cos | Unary::Tan, _)),
        };
        match lane_size(&kernel.body).filter(|_| bytes > 16 || !kernel.body.nodes().iter().any(needs_wide)) {
            Some(size) => {
                let size = narrow_lane_size(kernel, bytes).unwrap_or(size);
                Self { lanes: bytes / size, size, count }
            }
            None => Self { lanes: 1, size: kernel.body.dtype().size(), count: 10 },
        }
    }

    /// The lanes of 128 bits: the size of the squares that shuffles transpose cheaply.
    pub fn square(self) -> usize {
        (16 / self.size).min(self.lanes)
    }

    /// Whether any lanes can be loaded, stored or permuted in one instruction, as with AVX-512.
    pub fn has_masks(self) -> bool {
        self.lanes * self.size == 64
    }

    /// Lanes of under 32 bits are never shuffled, and all their values have their size.
    pub fn is_narrow(self) -> bool {
        self.lanes > 1 && self.size < 4
    }

    /// The type of the register that holds a number.
    pub fn holder(self, dtype: DType) -> DType {
        match (dtype.size().max(if self.is_narrow() { self.size } else { 4 }), dtype.is_signed()) {
            _ if dtype.size() >= 4 => dtype,
            (1, true) => DType::I8,
            (1, false) => DType::U8,
            (2, true) => DType::I16,
            (2, false) => DType::U16,
            (_, true) => DType::I32,
            (_, false) => DType::U32,
        }
    }

    /// Whether the x86 emitter has them, and not Cranelift.
    pub fn is_wide(self) -> bool {
        self.lanes * self.size > 16
    }

    /// AVX2 has only two comparisons of integers, and no maximum or product of 64 bits.
    pub fn lacks_integer_operations(self) -> bool {
        self.is_wide() && !self.has_masks()
    }

    /// How many running totals a loop can keep, and still have room to compute the terms.
    pub fn accumulators(self, body_cost: u32) -> usize {
        match body_cost {
            0..=1 => self.count - 4,
            2..=SHORT_BODY_COST => self.count / 2,
            _ => self.count / 4,
        }
    }
}

/// A body of more instructions keeps several values in registers at once.
pub(super) const SHORT_BODY_COST: u32 = 6;

/// The bytes of a lane that holds any of its values, if it can run in vector lanes.
fn lane_size(body: &Body) -> Option<usize> {
    let (mut size, mut circular) = (4, 8);
    for &(node, dtype) in body.nodes() {
        size = size.max(match node {
            Node::Binary(Binary::Fmod, ..) => return None,
            Node::Binary(Binary::Divide, ..) if !dtype.is_float() => 2 * dtype.size(),
            Node::Cast(x) if leaf::needs_doubles(body.nodes()[x].1, dtype) => 8,
            _ => dtype.size(),
        });
        if let Node::Unary(Unary::Sin | Unary::Cos | Unary::Tan, _) = node {
            circular = circular.min(dtype.size());
        }
    }
    // The repair of a large angle takes whole lanes.
    (size <= circular).then_some(size)
}

/// The size of its elements, if it does simple work on narrow ones that lie side by side, for `bytes` or more.
fn narrow_lane_size(kernel: &Kernel, bytes: usize) -> Option<usize> {
    let (size, last) = (kernel.body.dtype().size(), kernel.axes.len().checked_sub(1)?);
    let is_simple = |&(node, dtype): &(Node, DType)| match node {
        Node::Compare(..) => true,
        Node::Binary(..) if dtype == DType::Bool => true,
        Node::Cast(_) | Node::Binary(Binary::Divide | Binary::ShiftLeft | Binary::ShiftRight, ..) => false,
        _ => dtype.size() == size,
    };
    let is_plain = |access: &Access| access.gather.is_none() && (0..=1).contains(&access.strides[last]);
    let fits = size < 4 && kernel.is_map() && kernel.axes[last].extent >= bytes / size;
    (fits && kernel.operands.iter().all(is_plain) && kernel.body.nodes().iter().all(is_simple)).then_some(size)
}

/// The share of a vector instruction that one element takes.
fn lane_share(body: &Body) -> f64 {
    lane_size(body).map_or(1.0, |size| size as f64 / VECTOR_BYTES)
}

pub(super) fn cycles(kernel: &Kernel) -> f64 {
    kernel.instructions() * CYCLES_PER_INSTRUCTION * lane_share(&kernel.body) + kernel.traffic() / BYTES_PER_CYCLE
}

/// One step must not drag much arithmetic into wider lanes, or out of them: not more than a trip through memory costs.
fn keeps_lanes(apart: [&Kernel; 2], fused: &Kernel) -> bool {
    let share = lane_share(&fused.body);
    apart
        .iter()
        .all(|one| f64::from(one.body.cost()) * (share / lane_share(&one.body) - 1.0) <= f64::from(SHORT_BODY_COST))
}

/// Results with more elements than this have enough parallel work of their own.
const SMALL_RESULT: f64 = 65_536.0;
const FEW_PARTIALS: f64 = 32.0;
const MOST_PARTIAL_ELEMENTS: f64 = 524_288.0;
/// A partial result should outweigh the cost of handing it to a thread, and of storing and adding it.
const LEAST_PARTIAL_CYCLES: f64 = 20_000.0;
const LEAST_PARTIAL_DEPTH: f64 = 256.0;
const LEAST_PARTIAL_RUN: f64 = 16.0;
/// The most terms in a partial sum. Schedules add patches of at least 8, so no running total takes over 2,048.
const MOST_SUM_DEPTH: f64 = 16_384.0;
/// The same for large results, which are matrix products and add patches of hundreds.
const MOST_PRODUCT_DEPTH: f64 = 262_144.0;

fn partials(kernel: &Kernel) -> usize {
    let (depth, results) = (kernel.points_of(Role::Reduced), kernel.points_of(Role::Parallel));
    if depth < 2.0 * LEAST_PARTIAL_DEPTH || kernel.write != Write::Fresh {
        return 1;
    }
    let most_depth = if results <= SMALL_RESULT { MOST_SUM_DEPTH } else { MOST_PRODUCT_DEPTH };
    let rounds = kernel.combine == Combine::Sum && kernel.body.dtype().is_float();
    let for_accuracy = if rounds { (depth / most_depth).ceil() } else { 1.0 };
    let for_threads = if results > SMALL_RESULT || has_independent_rows(kernel) {
        1.0
    } else {
        let worthwhile = (depth / LEAST_PARTIAL_DEPTH).min(cycles(kernel) / LEAST_PARTIAL_CYCLES);
        let worthwhile = worthwhile.min(most_runs(kernel));
        let most = shares(cycles(kernel), FEW_PARTIALS, HARMLESS_SHARE_CYCLES);
        worthwhile.min(MOST_PARTIAL_ELEMENTS / results).clamp(1.0, most).log2().floor().exp2()
    };
    for_accuracy.max(for_threads) as usize
}

/// How many partial results still read long runs, if every reduced axis is some operand's innermost.
fn most_runs(kernel: &Kernel) -> f64 {
    let runs = |axis: usize| match kernel.reads().iter().any(|read| read.strides[axis].abs() == 1) {
        true => kernel.axes[axis].extent as f64 / LEAST_PARTIAL_RUN,
        false => f64::INFINITY,
    };
    kernel.axes_of(Role::Reduced).map(runs).fold(1.0, f64::max)
}

/// Whether the parallel axes already cut every large operand into many long, separate pieces.
fn has_independent_rows(kernel: &Kernel) -> bool {
    let largest = kernel.reads().iter().map(|read| kernel.footprint(read)).fold(0.0, f64::max);
    let mut large = kernel.reads().iter().filter(|read| 4.0 * kernel.footprint(read) > largest);
    let separates =
        |axis: &usize| large.clone().all(|read| read.strides[*axis].unsigned_abs() as f64 >= LEAST_PARTIAL_DEPTH);
    let parallel = kernel.axes_of(Role::Parallel);
    let rows: f64 = parallel.filter(separates).map(|axis| kernel.axes[axis].extent as f64).product();
    large.next().is_some() && rows >= 8.0
}
