//! Everything that planning knows of a device. Each back end fills it in once, and gives the reasons for its numbers.

use super::recurrence::Recurrence;
use crate::kernel::{Access, Kernel};

pub(crate) struct Target {
    /// A rough time on one core: enough to tell tiny from worth a thread.
    pub cycles: fn(&Kernel) -> f64,
    /// Whether a producer and a consumer lose nothing by becoming the third kernel.
    pub keeps_speed: fn([&Kernel; 2], &Kernel) -> bool,
    /// Whether a producer should be fused into a consumer that reads each of its elements several times.
    pub absorbs: fn(&Kernel, &Kernel, &Access) -> bool,
    /// The number of partial results to cut a reduction into.
    pub partials: fn(&Kernel) -> usize,
    /// A larger array comes from far each time that it is read, so its mean and its variance share one pass.
    pub streamed_bytes: f64,
    /// A larger group fills the device alone. Running it early would only keep its results alive longer.
    pub small_group_cycles: f64,
    /// But while a step has fewer cycles than this, it leaves threads idle, and takes in independent groups of any size.
    /// This alone may follow the thread count, since the order of groups changes no result.
    pub full_step_cycles: f64,
    /// What a slice, and each kernel in it, costs beside its arithmetic.
    pub cycles_per_slice: f64,
    pub cycles_per_kernel: f64,
    /// Chains of kernels run on one block of their shared axes at a time.
    pub blocking: Blocking,
    /// Whether a reduction outside any chain hands each total to the elementwise kernel that reads it.
    pub has_epilogues: bool,
    pub recurrences: Recurrences,
}

/// What makes a good plan for a program's own loop.
#[derive(Clone, Copy)]
pub(crate) struct Recurrences {
    /// Tells the plans of one back end from another's.
    pub device: &'static str,
    /// The most steps in a chunk, and the room for all that those leave in memory.
    pub longest_chunk: usize,
    pub chunk_bytes: usize,
    /// Whether a kernel runs in vector lanes.
    pub fills_lanes: fn(&Kernel) -> bool,
    /// What a kernel of a step costs beside its arithmetic.
    pub cycles_per_kernel: f64,
    /// A batch is cut into at most so many blocks, or so many more to shorten them. A block's step has between so many
    /// cycles.
    pub most_blocks: usize,
    pub most_long_blocks: usize,
    pub block_cycles: [f64; 2],
    /// The rows that repay reading a shared factor again in each block: if that stays in cache, and if not.
    pub block_rows: [usize; 2],
    /// Another target to plan a loop for first. That plan is taken if it passes the test.
    pub alternative: Option<Alternative>,
}

pub(crate) type Alternative = (&'static Target, fn(&Recurrence) -> bool);

/// What makes a good block.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    /// Whether a kernel would lose too much by running block by block.
    pub stays_alone: fn(&Kernel) -> bool,
    /// The longest chain.
    pub most_kernels: usize,
    /// Whether brief kernels form a chain even if they share no axis.
    pub chains_whole_kernels: bool,
    /// The room for the values that never leave a block. Any more stay in shared buffers.
    pub most_local_bytes: usize,
    pub line_bytes: usize,
    /// Blocks grow until their largest array has this size.
    pub wanted_bytes: f64,
    /// Grouping may not force larger blocks than this.
    pub most_bytes: f64,
    /// The least run of adjacent addresses in a block of the largest array.
    pub least_run_bytes: usize,
    /// The least work in a block, and in one kernel's share of it.
    pub least_cycles: f64,
    pub least_kernel_cycles: f64,
    /// A group of many kernels gets shorter blocks than they would like, if each block would take longer than this.
    pub crowded_block_cycles: f64,
    /// A chain of so many cycles is cut into at least so many blocks, whatever their size, if it has the work for it.
    pub wanted_blocks: fn(f64) -> f64,
    /// Grouping may not leave such a chain fewer blocks than this, unless it had fewer before.
    pub enough_blocks: fn(f64) -> f64,
    /// For a contraction's operand that every block reads again, the rows that repay it: if it has at most so many
    /// bytes, in ascending order, and then if it is larger but the kernel waits for memory anyway.
    pub rows_by_shared_bytes: [(f64, f64); 2],
    pub rows_if_streaming: f64,
    /// A kernel with fewer cycles per byte of its largest operand waits for memory.
    pub streaming_cycles_per_byte: f64,
    /// A larger array has left the cache by the time another kernel wants it.
    pub cached_bytes: f64,
    /// From this size, a value that is cheap to make exists only in blocks: as a rule, and where memory is short.
    pub vast_bytes: [f64; 2],
    /// The instructions that storing and loading a vector through memory is worth.
    pub round_trip_cost: u32,
}

/// The scratch memory that a back end needs for a plan's groups.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scratch {
    pub shared_bytes: usize,
    pub bytes_per_worker: usize,
}

impl Scratch {
    pub fn on_one_thread(self) -> usize {
        self.shared_bytes.saturating_add(self.bytes_per_worker)
    }
}
