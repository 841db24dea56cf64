//! The words of each record in a program's table. The [table](super::table) writes them and the
//! [walker](super::clif::walker) reads them.
//!
//! A plan has steps, a step has tasks, a task is a range of blocks of a job, and a job makes a list of calls on each
//! block. A loop is a step with one task. Records name each other by their distance in bytes from the table's start.

/// The table's first words.
pub(super) mod entry {
    pub const RUN_STEPS: usize = 0;
    pub const PLAN: usize = 1;
    pub const WORDS: usize = 2;
}

pub(super) mod plan {
    pub const STEPS: usize = 0;
    pub const STEPS_END: usize = 1;
    pub const CHECKS: usize = 2;
    /// Where in scratch memory the workers' own memory starts, and the size of each one's.
    pub const WORKERS: usize = 3;
    pub const WORKER_BYTES: usize = 4;
    /// Where in a worker's memory its staging buffer starts.
    pub const STAGING: usize = 5;
    pub const WORDS: usize = 6;
}

/// How tasks are run. A step and a loop start with these words.
pub(super) mod sharing {
    /// The address of the function that runs one task.
    pub const BODY: usize = 0;
    /// 0 for the calling thread alone.
    pub const WORKERS: usize = 1;
    /// 0 if every thread is a worker. Otherwise the address of the function with which a worker claims tasks.
    pub const CLAIM: usize = 2;
    pub const WORDS: usize = 3;
}

pub(super) mod step {
    /// Its tasks, or its loop.
    pub const TASKS: usize = super::sharing::WORDS;
    pub const COUNT: usize = TASKS + 1;
    /// The estimated cycles of the steps up to and including this one, or 0 inside a loop.
    pub const PROGRESS: usize = TASKS + 2;
    pub const WORDS: usize = TASKS + 3;
}

pub(super) mod task {
    pub const JOB: usize = 0;
    pub const FIRST: usize = 1;
    pub const END: usize = 2;
    pub const WORDS: usize = 3;
}

pub(super) mod job {
    /// The start and end of the calls for a whole block, and of those for the last along the innermost axis.
    pub const CALLS: usize = 0;
    pub const SHORT_CALLS: usize = 2;
    /// The number of axes of the grid, and then of blocks along each, the innermost first.
    pub const RANK: usize = 4;
    pub const COUNTS: usize = 5;
}

/// Its operands follow it.
pub(super) mod call {
    pub const ROUTINE: usize = 0;
    pub const END: usize = 1;
    pub const WORDS: usize = 2;
}

pub(super) mod operand {
    /// The position of one of the plan's inputs and outputs, or a [`Base`](super::Base) less their count.
    pub const BASE: usize = 0;
    pub const OFFSET: usize = 1;
    /// Bytes per step along each axis of the grid, the innermost first.
    pub const STRIDES: usize = 2;
}

pub(super) mod repeat {
    pub const ITERATIONS: usize = super::sharing::WORDS;
    pub const TERMS: usize = ITERATIONS + 1;
    pub const WAVE: usize = ITERATIONS + 2;
    /// Where the first iteration's term starts, and the size of each.
    pub const TERM_START: usize = ITERATIONS + 3;
    pub const TERM_BYTES: usize = ITERATIONS + 4;
    /// The same for the memory of the calls that run at once, and how much of that is for addresses.
    pub const CALL_START: usize = ITERATIONS + 5;
    pub const CALL_BYTES: usize = ITERATIONS + 6;
    pub const ADDRESS_BYTES: usize = ITERATIONS + 7;
    /// The estimated cycles before it, and of each iteration.
    pub const PROGRESS: usize = ITERATIONS + 8;
    pub const CYCLES: usize = ITERATIONS + 9;
    pub const CALLS: usize = ITERATIONS + 10;
    pub const CALLS_END: usize = ITERATIONS + 11;
    /// The number of steps along each axis, the innermost first.
    pub const COUNTS: usize = ITERATIONS + 12;
}

/// A loop's call of one of its parts. Its operands follow it.
pub(super) mod part_call {
    pub const PLAN: usize = 0;
    pub const END: usize = 1;
    /// It is made when the number of the term, plus `CLOSES` and wrapped around, has none of the bits of `MASK`.
    pub const MASK: usize = 2;
    pub const CLOSES: usize = 3;
    /// The strides of each operand: as many as the loop has axes, or none.
    pub const RANK: usize = 4;
    pub const WORDS: usize = 5;
}

/// One of the program's own loops. An operand for each of its ports follows it, without strides.
///
/// The loop has a table of its own within the program's, and its other records count from the start of that.
pub(super) mod scan {
    pub const END: usize = 0;
    pub const TABLE: usize = 1;
    pub const CHUNKS: usize = 2;
    pub const CHUNKS_END: usize = 3;
    pub const STEPS: usize = 4;
    /// Where in scratch memory the first block's memory starts, and the size of each one's.
    pub const WORKSPACE: usize = 5;
    pub const BLOCK_BYTES: usize = 6;
    /// Where in that are the addresses of the bases, those of a call's arguments, and the parts' scratch memory.
    pub const BASES: usize = 7;
    pub const ARGUMENTS: usize = 8;
    pub const SCRATCH: usize = 9;
    /// The estimated cycles before it, and of each step, or 0 if it reports none.
    pub const PROGRESS: usize = 10;
    pub const CYCLES: usize = 11;
    pub const WORDS: usize = 12;
}

/// It repeats while so many steps are left, or runs once if it takes none.
pub(super) mod chunk {
    pub const STEPS: usize = 0;
    pub const CALLS: usize = 1;
    pub const CALLS_END: usize = 2;
    /// It runs only if the word at this place of the block's memory has some of these bits.
    pub const FLAG: usize = 3;
    pub const FLAG_BITS: usize = 4;
    pub const WORDS: usize = 5;
}

/// A chunk's call of one part. Its arguments follow it, those that move first, and then the addresses of any leaves.
pub(super) mod repeated_call {
    pub const MOVING_END: usize = 0;
    pub const LEAVES: usize = 1;
    pub const END: usize = 2;
    /// The plan to walk, or 0 if the leaves do all.
    pub const PLAN: usize = 3;
    /// Where the leaves' staging buffer starts in the parts' scratch memory.
    pub const STAGING: usize = 4;
    pub const ROUNDS: usize = 5;
    /// It is made if the steps at the end of the chunk have none of these bits, and the block's number none of these.
    pub const STEP_MASK: usize = 6;
    pub const BLOCK_MASK: usize = 7;
    pub const WORDS: usize = 8;
}

/// All in bytes.
pub(super) mod argument {
    /// Where its address goes among those of the call.
    pub const SLOT: usize = 0;
    /// The number of one of the bases below.
    pub const BASE: usize = 1;
    pub const OFFSET: usize = 2;
    pub const PER_BLOCK: usize = 3;
    pub const PER_STEP: usize = 4;
    pub const PER_ROUND: usize = 5;
    pub const WORDS: usize = 6;

    pub const OWN: usize = 0;
    pub const TABLE: usize = 1;
    pub const FIRST_PORT: usize = 2;
}

/// One function of a chain that runs in order. What the function reads follows these words.
pub(super) mod link {
    pub const FUNCTION: usize = 0;
    /// The bytes from here to the next link, or 0.
    pub const NEXT: usize = 1;
    pub const WORDS: usize = 2;
}

/// A kernel of one patch is run by a chain of leaves, and any other by this link to the driver. Its offsets count from
/// its own start.
pub(super) mod routine {
    pub const OPERANDS: usize = super::link::WORDS;
    /// Where a chain starts for each variant of a patch, and one that packs the held operand, if there is one.
    pub const LEAVES: usize = OPERANDS + 1;
    pub const PACKERS: usize = OPERANDS + 2;
    /// Three nests of loops, the outermost first.
    pub const OUTER: usize = OPERANDS + 3;
    pub const COMBINED: usize = OUTER + super::nest::WORDS;
    pub const SWEEP: usize = COMBINED + super::nest::WORDS;
    pub const WORDS: usize = SWEEP + super::nest::WORDS;
}

pub(super) mod nest {
    pub const PATCHES: usize = 0;
    /// A task takes one of so many even ranges of them.
    pub const RANGES: usize = 1;
    pub const AXES: usize = 2;
    pub const AXES_END: usize = 3;
    pub const WORDS: usize = 4;
}

pub(super) mod axis {
    pub const PATCHES: usize = 0;
    /// The bits that the last patch along it sets in the variant, and those that all but the first do.
    pub const IF_LAST: usize = 1;
    pub const IF_LATER: usize = 2;
    /// Bytes per patch, for each operand.
    pub const STRIDES: usize = 3;
}

/// The memory that is not a plan's inputs and outputs.
#[derive(Clone, Copy)]
pub(super) enum Base {
    Shared,
    /// A worker's own memory, or an iteration's own term.
    Own,
    Table,
}

impl Base {
    pub const COUNT: usize = 3;

    pub fn slot(self) -> i64 {
        self as i64 - Self::COUNT as i64
    }
}
