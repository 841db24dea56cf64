//! A loop as a table of its own, with its code. It is made once, and is copied into the table of each program that has
//! that loop, at any length.

use std::convert::Infallible;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::clif::Walker;
use super::functions::{Function, Functions};
use super::joined::Joined;
use super::records::{argument, chunk, repeated_call};
use super::routines::{Requests, Routines};
use super::schedule::Thrift;
use super::table::{Builder, Machine};
use super::{Installed, Isa, Probe};
use crate::kernel::Storage;
use crate::memo::Memo;
use crate::plan::recurrence::{Call, Part, Recurrence};
use crate::plan::{ALIGNMENT, Step};

/// Code is worth its compilation as if a loop had so many steps, whatever its length is.
const USUAL_STEPS: usize = 4_096;

/// A tiny step is written out so many times, which keeps its carry in registers.
const UNROLLED_STEPS: usize = 8;

/// Threads that share a step also pass its carry from cache to cache, so a shorter one is faster alone.
const LEAST_SHARED_STEP_CYCLES: f64 = 3.0 * super::schedule::MIN_PARALLEL_CYCLES;

pub(super) static LOOPS: Memo<(Identity, Isa, usize), LoopCode> = Memo::new();

pub(super) struct Identity(Arc<Recurrence>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

pub(super) struct LoopCode {
    pub words: Vec<i64>,
    /// The words that hold the address of a function of the walker, and those that hold one of its own.
    pub walkers: Vec<(usize, Walker)>,
    pub leaves: Vec<(usize, usize)>,
    pub functions: Functions,
    pub installed: OnceLock<Installed>,
    /// For each kernel, part by part: the number of a leaf that runs it, and its schedule.
    pub kernels: Vec<(usize, String)>,
    /// Where the chunks start, where the one that closes starts, and where that ends.
    pub chunks: [i64; 3],
    pub memory: Layout,
    /// The most threads that any of its parts uses.
    pub workers: usize,
}

/// The memory of one block, in bytes from its start. The loop's own arrays come first.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub bases: usize,
    pub arguments: usize,
    pub scratch: usize,
    pub end: usize,
}

/// How a part is run.
enum Callee {
    /// By the walker, from this record of its plan.
    Plan(i64),
    /// By these of the table's joined leaves. Its constants start at these bytes of the table.
    /// One more leaf may take [`UNROLLED_STEPS`] at once.
    Leaves { leaves: std::ops::Range<usize>, unrolled: Option<usize>, constants: Vec<i64>, staging: usize },
}

impl LoopCode {
    pub fn find_or_make(recurrence: &Arc<Recurrence>, machine: Machine, probe: Option<Probe>) -> Arc<Self> {
        /// Its pieces, and their code.
        const BYTES_PER_KERNEL: usize = 4_000;
        let machine = Machine { threads: if recurrence.blocks > 1 { 1 } else { machine.threads }, ..machine };
        if probe.is_some() {
            return Arc::new(Self::new(recurrence, machine, probe));
        }
        let Ok(code) = LOOPS.get_or_make((Identity(recurrence.clone()), machine.isa, machine.threads), |_| {
            let code = Self::new(recurrence, machine, None);
            let bytes = size_of_val(&code.words[..]) + BYTES_PER_KERNEL * code.kernels.len();
            Ok::<_, Infallible>((code, bytes))
        });
        code
    }

    fn new(recurrence: &Recurrence, machine: Machine, probe: Option<Probe>) -> Self {
        let runs = |part: &Part| USUAL_STEPS.checked_div(part.period).unwrap_or(1);
        let thrift = |part: &Part, cycles: f64, blocks: usize| match part.period {
            1 if part.is_step => Thrift::new(f64::INFINITY, USUAL_STEPS),
            _ => Thrift::new(cycles * runs(part) as f64, blocks.saturating_mul(runs(part))),
        };
        let join = |part: &Part| {
            Joined::of(&part.plan, machine, |group| thrift(part, group.cycles, 1)).filter(|_| probe.is_none())
        };
        let joined = machine.crew.map(&recurrence.parts, join);
        let (mut requests, mut calls) = (Requests::default(), Vec::new());
        for (part, _) in recurrence.parts.iter().zip(&joined).filter(|(_, joined)| joined.is_none()) {
            let groups = part.plan.steps.iter().flat_map(Step::groups);
            calls.extend(groups.map(|group| {
                let is_short = part.is_step && group.cycles < LEAST_SHARED_STEP_CYCLES;
                requests.add_group_as(
                    group,
                    if is_short { 1 } else { machine.threads },
                    thrift(part, group.cycles, group.blocks()),
                )
            }));
        }
        let routines = Routines::new(requests, machine.isa, machine.crew).with_records(machine.crew);

        let (mut builder, mut scratch) = (Builder::new(&routines, &calls, machine, probe), 0);
        let mut callee = |(number, (part, joined)): (usize, (&Part, Option<Joined>))| {
            let Some(joined) = joined else {
                let (record, bytes) = builder.add_whole_plan(&part.plan, false);
                scratch = bytes.max(scratch);
                return Callee::Plan(record);
            };
            scratch = scratch.max(joined.scratch.on_one_thread());
            let (starts, staging) = (builder.add_constants(&part.plan), joined.staging);
            let ids =
                (0..).zip(&part.plan.buffers).filter(|(_, buffer)| matches!(buffer.storage, Storage::Constant(_)));
            let constants = ids.map(|(id, _)| starts[&crate::kernel::BufferId(id)]).collect();
            let repeated = recurrence.calls().find(|call| call.part == number && call.rounds >= UNROLLED_STEPS);
            let unrolled = repeated.and_then(|call| joined.unrolled(&call.arguments, UNROLLED_STEPS));
            let leaves = builder.add_joined(joined);
            Callee::Leaves { leaves, unrolled: unrolled.map(|leaf| builder.add_leaf(leaf)), constants, staging }
        };
        let callees: Vec<Callee> = recurrence.parts.iter().zip(joined).enumerate().map(&mut callee).collect();

        let extra = |call: &Call| {
            if let Callee::Leaves { constants, .. } = &callees[call.part] { 1 + constants.len() } else { 0 }
        };
        let most_arguments = recurrence.calls().map(|call| call.arguments.len() + extra(call)).max().unwrap_or(0);
        let (bases, arguments) =
            (recurrence.own_bytes, recurrence.own_bytes + 8 * (argument::FIRST_PORT + recurrence.ports));
        let parts_start = (arguments + 8 * most_arguments).next_multiple_of(ALIGNMENT);
        let end = parts_start.saturating_add(scratch).saturating_add(if recurrence.blocks > 1 {
            super::workers::WORKER_ALIGNMENT
        } else {
            0
        });
        let memory = Layout { bases, arguments, scratch: parts_start, end };

        let mut records = Vec::new();
        for (steps, calls) in
            recurrence.chunks.iter().map(|chunk| (chunk.steps, &chunk.calls)).chain([(0, &recurrence.closing)])
        {
            let mut record = [0; chunk::WORDS];
            (record[chunk::STEPS], record[chunk::CALLS]) = (steps as i64, builder.end());
            calls.iter().for_each(|call| add_call(&mut builder, call, &callees[call.part], memory));
            record[chunk::CALLS_END] = builder.end();
            (record[chunk::FLAG], record[chunk::FLAG_BITS]) = match recurrence.flag.filter(|_| steps > 0) {
                Some(flag) => (flag as i64, u8::MAX.into()),
                None => ((bases + 8 * argument::OWN) as i64, -1),
            };
            records.push(record);
        }
        let all = builder.add(records.as_flattened());
        let table = builder.finish();

        let functions = table.own_functions(&routines);
        let (mut walkers, mut leaves) = (Vec::new(), Vec::new());
        for &(word, function) in &table.functions {
            match function {
                Function::Walker(walker) => walkers.push((word, walker)),
                _ => leaves.push((word, functions.number(function))),
            }
        }
        let kernels =
            table.kernel_schedules(&routines).map(|(leaves, text)| (functions.number(leaves[0]), text)).collect();
        let (chunks, installed) = ([all.start, all.end - 8 * chunk::WORDS as i64, all.end], OnceLock::new());
        Self {
            words: table.words,
            workers: table.workers,
            walkers,
            leaves,
            functions,
            installed,
            kernels,
            chunks,
            memory,
        }
    }
}

fn add_call(builder: &mut Builder, call: &Call, callee: &Callee, memory: Layout) {
    let record = |slot: usize, base: usize, offset: i64| {
        let mut record = [0; argument::WORDS];
        (record[argument::SLOT], record[argument::BASE], record[argument::OFFSET]) =
            (8 * slot as i64, base as i64, offset);
        record
    };
    let unrolled = if let Callee::Leaves { unrolled, .. } = *callee { unrolled } else { None };
    let unrolled = unrolled.filter(|_| call.rounds.is_multiple_of(UNROLLED_STEPS));
    let (at_once, mut arguments) = (if unrolled.is_some() { UNROLLED_STEPS } else { 1 }, Vec::new());
    for place in &call.arguments {
        let mut own =
            record(arguments.len(), place.port.map_or(argument::OWN, |port| argument::FIRST_PORT + port), place.offset);
        (own[argument::PER_BLOCK], own[argument::PER_STEP]) = (place.per_block, place.per_step);
        own[argument::PER_ROUND] = if call.rounds > at_once { place.per_round.wrapping_mul(at_once as i64) } else { 0 };
        arguments.push(own);
    }
    let (mut head, mut leaves) = ([0; repeated_call::WORDS], 0..0);
    match callee {
        Callee::Plan(plan) => head[repeated_call::PLAN] = *plan,
        Callee::Leaves { leaves: own, constants, staging, .. } => {
            arguments.push(record(arguments.len(), argument::OWN, memory.scratch as i64));
            constants.iter().for_each(|&start| arguments.push(record(arguments.len(), argument::TABLE, start)));
            (head[repeated_call::STAGING], leaves) =
                (*staging as i64, unrolled.map_or(own.clone(), |leaf| leaf..leaf + 1));
        }
    }
    arguments.sort_by_key(|record| record[argument::PER_ROUND] == 0);
    let after = |count: usize| builder.end() + 8 * (repeated_call::WORDS + count * argument::WORDS) as i64;
    head[repeated_call::MOVING_END] = after(arguments.partition_point(|record| record[argument::PER_ROUND] != 0));
    head[repeated_call::LEAVES] = after(arguments.len());
    head[repeated_call::END] = after(arguments.len()) + 8 * leaves.len() as i64;
    head[repeated_call::ROUNDS] = (call.rounds / at_once) as i64;
    head[repeated_call::STEP_MASK] = call.period as i64 - 1;
    head[repeated_call::BLOCK_MASK] = -i64::from(call.is_for_first_block);
    builder.add(&head);
    builder.add(arguments.as_flattened());
    leaves.for_each(|leaf| builder.add_function(Function::Joined(leaf)));
}
