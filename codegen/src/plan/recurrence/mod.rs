//! Plans the program's own loops. A plan of one follows from its step alone, so every length shares it.
//!
//! The steps are taken in *chunks*. Only what leads from one carry to the next runs step by step. What needs no carry
//! runs on a whole chunk beforehand, and what no carry needs on the whole chunk afterwards, as larger kernels.

mod batch;
mod homes;
mod packing;
mod parts;
mod phases;
mod totals;

use std::sync::Arc;

use einjit_ir::{DType, Loop, Result, Value};

use super::{Check, Graph, Plan, Target, forward, lower};
use crate::kernel::{BufferId, Storage, Strides};
use crate::memo::Memo;
use phases::Phase;

/// Shorter chunks would gain less than they cost in memory and in calls.
const SHORTEST_CHUNK: usize = 4;
/// Each length of chunk is this many times the next, and the last is 1. They take what the longer ones leave.
const CHUNK_RATIO: usize = 8;
/// So that a run of unknown length is watched, as any long one is.
const WHILE_LOOP_CYCLES: f64 = 2e7;

pub(crate) static RECURRENCES: Memo<Request, Recurrence> = Memo::new();

/// All that the plan of a loop follows from.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Request {
    /// Without its length.
    pub(super) repeated: Loop,
    /// For each operand: the strides of what a step reads, and how far that moves from step to step.
    pub(super) operands: Vec<(Strides, i64)>,
    pub(super) device: (&'static str, usize),
    pub(super) is_frugal: bool,
}

/// A loop in a plan.
pub(crate) struct Scan {
    pub value: Value,
    pub recurrence: Arc<Recurrence>,
    /// `None` for a `while_loop`.
    pub steps: Option<usize>,
    /// Where each port starts at the first step, in elements, unless it has none.
    pub ports: Vec<Option<(BufferId, i64)>>,
    /// The first so many are read, and the others written.
    pub operands: usize,
    /// Where its own memory starts in the plan's scratch memory.
    pub workspace: usize,
}

/// What runs a loop of any length. Its *ports* are the loop's operands, its results, and a word for each check.
pub(crate) struct Recurrence {
    pub parts: Vec<Part>,
    /// The batch is cut into so many blocks, which go through all the steps independently, each in memory of its own.
    pub blocks: usize,
    /// Each in turn takes as many of the steps that are left as it can. The first prepares, and takes none.
    pub chunks: Vec<Chunk>,
    /// Made for one block after the other, when all have ended.
    pub closing: Vec<Call>,
    /// For a `while_loop`, the byte of its own memory that is zero when it should end.
    pub flag: Option<usize>,
    /// The memory of one block, apart from that of the parts.
    pub own_bytes: usize,
    pub ports: usize,
    /// A rough time for one step of one block.
    pub cycles_per_step: f64,
    /// Each with the type of its word.
    pub(super) checks: Vec<(Check, DType)>,
}

pub(crate) struct Part {
    pub plan: Plan,
    /// What it does, for reports.
    pub verb: String,
    /// It is called once in so many steps, or with 0 a few times in all.
    pub period: usize,
    pub is_step: bool,
}

pub(crate) struct Chunk {
    pub steps: usize,
    pub calls: Vec<Call>,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub part: usize,
    pub arguments: Vec<Place>,
    /// It is made so many times in a row.
    pub rounds: usize,
    /// It is made only if the chunk ends at a multiple of this, which is a power of two.
    pub period: usize,
    pub is_for_first_block: bool,
}

/// An address, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    /// It counts from the start of this port, or else from that of the block's own memory.
    pub port: Option<usize>,
    pub offset: i64,
    pub per_block: i64,
    /// For each step before the chunk, and for each round of the call.
    pub per_step: i64,
    pub per_round: i64,
}

/// A loop's step as kernels, while they are being dealt out to parts.
struct Body<'a> {
    request: &'a Request,
    target: &'a Target,
    graph: Graph,
    totals: Vec<totals::Total>,
}

impl Recurrence {
    pub(super) fn find_or_plan(request: Request, target: &Target) -> Result<Arc<Self>> {
        /// Measured on small steps.
        const BYTES_PER_KERNEL: usize = 2_000;
        RECURRENCES.get_or_make(request, |request| {
            let preferred = |(other, suits)| Self::plan(request, other).ok().filter(suits);
            let recurrence =
                target.recurrences.alternative.and_then(preferred).map_or_else(|| Self::plan(request, target), Ok)?;
            let buffers = recurrence.parts.iter().flat_map(|part| &part.plan.buffers);
            let constants = buffers.filter(|buffer| matches!(buffer.storage, Storage::Constant(_)));
            let bytes =
                BYTES_PER_KERNEL * recurrence.kernels() + 2 * constants.map(|buffer| buffer.bytes()).sum::<usize>();
            Ok((recurrence, bytes))
        })
    }

    fn plan(request: &Request, target: &Target) -> Result<Self> {
        let mut body = Body { request, target, graph: lower::lower_step(request, target)?, totals: Vec::new() };
        body.graph.remove_dead_kernels();
        // Of two copies of a value, the later one is where its producer will write. That should be the carry.
        let mut kernels = std::mem::take(&mut body.graph.kernels);
        kernels.sort_by_key(|kernel| body.is_next_carry(kernel.result().buffer));
        body.graph.kernels = kernels;
        forward::write_in_place(&mut body.graph);
        body.fuse_within_phases();
        let checks = body.accumulate_totals();

        let may_spend = !request.is_frugal;
        let batch =
            (may_spend && request.repeated.flag().is_none()).then(|| body.cut_batch()).flatten().unwrap_or_default();
        if may_spend {
            body.pack_operands();
        }
        let mut phases = body.phases();
        let longest = body.longest_chunk(&phases);
        if longest < SHORTEST_CHUNK {
            phases.iter_mut().filter(|phase| **phase != Phase::Once).for_each(|phase| *phase = Phase::Step);
        }
        let lengths: Vec<usize> = match longest {
            _ if request.repeated.flag().is_some() => vec![1],
            ..SHORTEST_CHUNK => vec![2, 1],
            _ => std::iter::successors(Some(longest), |&last| (last > 1).then(|| last.div_ceil(CHUNK_RATIO))).collect(),
        };
        parts::assemble(body, &phases, &batch, &lengths, checks)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.chunks.iter().flat_map(|chunk| &chunk.calls).chain(&self.closing)
    }

    /// Those of a nested loop count once.
    pub fn kernels(&self) -> usize {
        self.parts.iter().map(|part| part.plan.kernels()).sum()
    }
}

impl Scan {
    pub fn cycles(&self) -> f64 {
        let per_step = self.recurrence.blocks as f64 * self.recurrence.cycles_per_step;
        self.steps.map_or(per_step.max(WHILE_LOOP_CYCLES), |steps| steps as f64 * per_step)
    }

    /// Whether it has a `while_loop`, or is one.
    pub fn may_never_end(&self) -> bool {
        self.steps.is_none() || self.recurrence.parts.iter().any(|part| part.plan.may_never_end())
    }

    /// How often a run calls `part`.
    pub fn runs(&self, part: usize) -> usize {
        let (mut done, mut runs, steps) = (0, 0, self.steps.unwrap_or(1));
        let rounds = |calls: &[Call], count: &dyn Fn(&Call) -> usize| -> usize {
            calls.iter().filter(|call| call.part == part).map(|call| call.rounds.saturating_mul(count(call))).sum()
        };
        for chunk in &self.recurrence.chunks {
            let count = (steps - done).checked_div(chunk.steps).unwrap_or(1);
            runs += rounds(&chunk.calls, &|call| if call.period == 1 { count } else { steps / call.period });
            done += count * chunk.steps;
        }
        (runs + rounds(&self.recurrence.closing, &|_| 1)).saturating_mul(self.recurrence.blocks)
    }
}

impl Body<'_> {
    fn storage(&self, id: BufferId) -> &Storage {
        &self.graph.buffer(id).storage
    }

    fn is_carry(&self, id: BufferId) -> bool {
        matches!(*self.storage(id), Storage::Input(position) if position < self.request.repeated.carries())
    }

    fn is_next_carry(&self, id: BufferId) -> bool {
        matches!(*self.storage(id), Storage::Output(position) if position < self.request.repeated.carries())
    }

    fn buffers(&self) -> impl Iterator<Item = BufferId> + use<> {
        (0..self.graph.buffers.len() as u32).map(BufferId)
    }
}
