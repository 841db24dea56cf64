//! From a specialized program to device-neutral kernels, grouped, ordered and given memory.

mod blocks;
mod describe;
mod display;
mod epilogue;
mod forward;
mod group;
mod inline;
mod locate;
mod lower;
mod memory;
mod operations;
mod provenance;
mod recompute;
mod sharing;
mod split;
mod steps;

use std::sync::Arc;

use einjit_ir::{Error, ErrorKind, Result, Specialized, Value};
use smallvec::SmallVec;

use crate::kernel::{Access, Buffer, BufferId, Kernel, Storage};

pub(crate) use memory::{ALIGNMENT, Memory};
pub(crate) use provenance::Provenance;

/// Kernels in an order that runs, with the buffers that they name.
#[derive(Default)]
pub(crate) struct Graph {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// The buffers that hold a value computed a second time, so as to be close to their readers.
    recomputed: std::ops::Range<usize>,
    provenance: Provenance,
}

impl Graph {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.index()]
    }

    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() as u32 - 1)
    }

    /// Drops the kernels whose results nothing needs.
    fn remove_dead_kernels(&mut self) {
        let mut needed: Vec<bool> = self.buffers.iter().map(|buffer| buffer.storage != Storage::Shared).collect();
        self.kernels.reverse();
        self.kernels.retain(|kernel| {
            let keep = needed[kernel.result().buffer.index()];
            if keep {
                kernel.reads().iter().for_each(|read| needed[read.buffer.index()] = true);
            }
            keep
        });
        self.kernels.reverse();
    }
}

/// A condition on run-time values. Its kernel leaves a non-zero word when the condition fails.
#[derive(Clone, Debug)]
pub struct Check {
    value: Value,
    condition: Condition,
}

#[derive(Clone, Debug)]
enum Condition {
    /// The word is the offending index. With an extent of zero, an index of 0 is stored as `i64::MIN`.
    InRange {
        extent: usize,
        unsigned: bool,
    },
    NonNegative {
        name: Arc<str>,
    },
}

impl Check {
    /// The instruction that asked for it.
    pub fn value(&self) -> Value {
        self.value
    }

    /// The error that a non-zero `word` stands for.
    pub fn error(&self, word: i64) -> Error {
        match self.condition {
            Condition::InRange { extent: 0, .. } if word == i64::MIN => Error::index_out_of_range(0, 0),
            Condition::InRange { extent, unsigned: true } => Error::index_out_of_range((word as u64).into(), extent),
            Condition::InRange { extent, unsigned: false } => Error::index_out_of_range(word.into(), extent),
            Condition::NonNegative { .. } => Error::new(ErrorKind::Value, self.failure()),
        }
    }

    /// What a failure means, as far as that is known before a run.
    pub fn failure(&self) -> String {
        match &self.condition {
            Condition::InRange { extent, .. } => format!("an index is out of range for an axis of extent {extent}"),
            Condition::NonNegative { name } => format!("`{name}` has a negative entry, which has no logarithm"),
        }
    }
}

/// The most axes that a group is blocked along.
pub(crate) const MAX_GRID_RANK: usize = 32;

/// An axis that all kernels of a group share, cut into blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GridAxis {
    pub extent: usize,
    pub block: usize,
}

impl GridAxis {
    pub fn blocks(self) -> usize {
        self.extent.div_ceil(self.block)
    }

    pub fn last_block(self) -> usize {
        self.extent - (self.blocks() - 1) * self.block
    }
}

/// A kernel in its group.
pub(crate) struct Member {
    pub kernel: Kernel,
    /// The kernel's own axis for each axis of the grid. Local buffers hold one block, and do not move with the grid.
    pub grid_axes: SmallVec<[usize; 3]>,
}

/// Kernels that run in order on one block of their shared axes at a time. Blocks are independent.
pub(crate) struct Group {
    /// Outermost first. Only the last may end in a short block.
    pub grid: SmallVec<[GridAxis; 3]>,
    pub members: Vec<Member>,
    pub cycles: f64,
}

/// Everything about a compilation but schedules and code.
pub(crate) struct Plan {
    pub buffers: Vec<Buffer>,
    /// Steps run in order; the groups of one step are independent.
    pub steps: Vec<Vec<Group>>,
    pub memory: Memory,
    pub checks: Vec<Check>,
    pub provenance: Provenance,
}

/// The choices in planning that differ between devices.
pub(crate) struct Policy {
    /// Whether a producer and a consumer lose nothing by becoming the third kernel.
    pub keeps_speed: fn([&Kernel; 2], &Kernel) -> bool,
    /// Whether a producer should be fused into a consumer that reads each of its elements several times.
    pub absorbs: fn(&Kernel, &Kernel, &Access) -> bool,
    /// Whether a cheap value is computed again for a distant reader.
    pub recomputes: bool,
    /// The number of partial results to cut a reduction into.
    pub parts: fn(&Kernel) -> usize,
    pub grouping: Grouping,
}

/// How kernels are made to share a pass over memory.
pub(crate) enum Grouping {
    /// Chains run on one cache-sized block at a time.
    Blocks,
    /// A reduction hands each total to the elementwise kernel that reads it.
    Epilogues,
}

/// Plans `program` for inputs with these strides. The thread count has no say, so it cannot change a result.
pub(crate) fn plan(program: &Specialized, input_strides: &[&[isize]], policy: &Policy) -> Result<Plan> {
    let ranks = program.program().inputs().iter().map(|&input| program.shape(input).len());
    if !ranks.eq(input_strides.iter().map(|strides| strides.len())) {
        return Err(Error::new(ErrorKind::Value, "each input needs one stride per axis"));
    }
    einjit_ir::internal::check_room_for_constants(program.program())?;
    let (mut graph, checks) = lower::lower(program, input_strides)?;
    graph.remove_dead_kernels();
    graph.kernels.iter().try_for_each(|kernel| memory::check_addressable(graph.buffer(kernel.result().buffer)))?;
    // Before inlining, which would turn each copy into a second evaluation of its producer.
    forward::write_in_place(&mut graph);
    inline::inline_producers(&mut graph, policy);
    graph.remove_dead_kernels();
    if policy.recomputes {
        recompute::recompute_distant_values(&mut graph);
        graph.remove_dead_kernels();
    }
    split::split_deep_reductions(&mut graph, policy.parts)?;
    let provenance = std::mem::take(&mut graph.provenance);
    let (buffers, groups) = match policy.grouping {
        Grouping::Blocks => {
            let clusters = group::cluster(&graph);
            blocks::block(graph, clusters)
        }
        Grouping::Epilogues => epilogue::attach(graph),
    };
    let steps = steps::schedule(groups, buffers.len());
    let memory = memory::assign(&buffers, &steps, checks.len())?;
    Ok(Plan { buffers, steps, memory, checks, provenance })
}
