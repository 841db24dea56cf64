//! Writes a plan as constant data, in the [records](super::records) that the walker follows.

mod loops;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clif::Walker;
use super::functions::{Function, Functions};
use super::joined::Joined;
use super::records::{Base, call, entry, job, link, operand, plan, sharing, step};
use super::recurrence::LoopCode;
use super::routines::{GroupRoutines, Record, RoutineId, Routines};
use super::schedule::{MIN_PARALLEL_CYCLES, Piece, most_tasks};
use super::target::Registers;
use super::{Isa, Probe, workers};
use crate::Crew;
use crate::kernel::{Access, BufferId, Storage};
use crate::plan::{Group, Loop, Member, Plan, Scratch, Step};
pub(super) use loops::code_of;

#[derive(Default)]
pub(super) struct Table {
    pub words: Vec<i64>,
    /// The words that hold the address of a function.
    pub functions: Vec<(usize, Function)>,
    pub joined: Vec<(Vec<Piece>, Registers)>,
    pub loops: Vec<Arc<LoopCode>>,
    /// What runs the kernels, in the order of their description.
    kernels: Vec<Runner>,
    pub scratch_bytes: usize,
    /// The most threads that a run has room for.
    pub workers: usize,
}

enum Runner {
    /// For a whole block, and for the last.
    Routines([RoutineId; 2]),
    /// With the kernel's schedule.
    Joined(usize, String),
    /// For all the kernels of a loop.
    Loop(usize),
}

/// What a table is for.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub isa: Isa,
    /// The threads and the bytes that a run may use.
    pub threads: usize,
    pub limit: usize,
    pub crew: Crew,
}

pub(super) struct Builder<'a> {
    routines: &'a Routines,
    /// Those of the groups that are still to come.
    calls: &'a [GroupRoutines],
    machine: Machine,
    table: Table,
    routine_records: Vec<i64>,
    /// The probe that follows the next kernel.
    probe: Option<Probe>,
}

/// What the records of one plan have in common.
struct Scope<'a> {
    plan: &'a Plan,
    workers: usize,
    constants: FxHashMap<BufferId, i64>,
}

/// `calls` has the routines of each group, with the parts that compute slices in place of their loop.
pub(super) fn build(
    plan: &Plan,
    routines: &Routines,
    calls: &[GroupRoutines],
    machine: Machine,
    probe: Option<Probe>,
) -> Table {
    let mut builder = Builder::new(routines, calls, machine, probe);
    (builder.table.words[entry::PLAN], builder.table.scratch_bytes) = builder.add_whole_plan(plan, true);
    builder.finish()
}

impl Table {
    /// All that it calls but the walker.
    pub fn own_functions(&self, routines: &Routines) -> Functions {
        let mut functions = Functions::default();
        self.add_own_functions(&mut functions, routines);
        functions
    }

    pub fn add_own_functions(&self, functions: &mut Functions, routines: &Routines) {
        routines
            .ids()
            .flat_map(|id| routines.leaves(id))
            .for_each(|(function, leaf)| functions.add_leaf(function, leaf));
        functions.add_joined(&self.joined);
        self.loops.iter().enumerate().for_each(|(position, code)| functions.add_loop(position, &code.functions));
    }

    /// For each kernel, its leaves and its schedule. The first leaf does most of its arithmetic.
    pub fn kernel_schedules(&self, routines: &Routines) -> impl Iterator<Item = (Vec<Function>, String)> {
        let leaves = |id| {
            let mut leaves: Vec<_> = routines.leaves(id).collect();
            leaves.sort_by_key(|(_, leaf)| leaf.only_packs());
            leaves.into_iter().map(|(function, _)| function)
        };
        self.kernels.iter().flat_map(move |runner| match *runner {
            Runner::Routines(ids) => {
                vec![(ids.into_iter().flat_map(leaves).collect(), routines.get(ids[0]).schedule.to_string())]
            }
            Runner::Joined(leaf, ref text) => vec![(vec![Function::Joined(leaf)], text.clone())],
            Runner::Loop(position) => {
                let kernels = self.loops[position].kernels.iter();
                kernels.map(|(leaf, text)| (vec![Function::OfLoop(position, *leaf)], text.clone())).collect()
            }
        })
    }
}

impl<'a> Builder<'a> {
    pub fn new(routines: &'a Routines, calls: &'a [GroupRoutines], machine: Machine, probe: Option<Probe>) -> Self {
        /// Enough for most kernels, with their calls and tasks.
        const USUAL_WORDS: usize = 256;
        const USUAL_FUNCTIONS: usize = 8;
        let count = routines.ids().len();
        let (words, functions) = (Vec::with_capacity(USUAL_WORDS * count), Vec::with_capacity(USUAL_FUNCTIONS * count));
        let table = Table { words, functions, workers: 1, ..Table::default() };
        let mut builder = Self { routines, calls, machine, table, routine_records: Vec::with_capacity(count), probe };
        builder.add(&[0; entry::WORDS]);
        builder.table.functions.push((entry::RUN_STEPS, Function::Walker(Walker::Steps)));
        builder.add_routines();
        builder
    }

    pub fn finish(mut self) -> Table {
        self.table.words.shrink_to_fit();
        self.table
    }

    /// Where the next record will start.
    pub fn end(&self) -> i64 {
        8 * self.table.words.len() as i64
    }

    #[inline]
    pub fn add(&mut self, words: &[i64]) -> Range<i64> {
        let start = self.end();
        self.table.words.extend(words);
        start..self.end()
    }

    /// Adds a word with its address.
    pub fn add_function(&mut self, function: Function) {
        self.table.functions.push((self.table.words.len(), function));
        self.add(&[0]);
    }

    /// Gives the positions of its leaves among the table's.
    pub fn add_joined(&mut self, joined: Joined) -> Range<usize> {
        let first = self.table.joined.len();
        self.table.kernels.extend(joined.kernels.into_iter().map(|(leaf, text)| Runner::Joined(first + leaf, text)));
        self.table.joined.extend(joined.leaves);
        first..self.table.joined.len()
    }

    /// The same for a leaf that no description names.
    pub fn add_leaf(&mut self, leaf: (Vec<Piece>, Registers)) -> usize {
        self.table.joined.push(leaf);
        self.table.joined.len() - 1
    }

    /// Gives its record, and all the scratch memory that it needs.
    pub fn add_whole_plan(&mut self, plan: &Plan, reports_progress: bool) -> (i64, usize) {
        let (scratch, Machine { threads, limit, .. }) = (self.scratch(plan), self.machine);
        let workers = workers::fitting(scratch, threads, limit);
        let (record, bytes) = self.add_plan(plan, scratch, workers, reports_progress);
        let has_groups = plan.loops().count() < plan.steps.len().max(1);
        let in_loops = plan.loops().map(|repeated| repeated.at_once.max(workers::of_part(repeated, 0, threads)));
        self.table.workers = in_loops.chain(has_groups.then_some(workers)).fold(self.table.workers, usize::max);
        (record, plan.loops().map(Loop::end).fold(bytes, usize::max))
    }

    /// Gives where each starts.
    pub fn add_constants(&mut self, plan: &Plan) -> FxHashMap<BufferId, i64> {
        let mut starts = FxHashMap::default();
        for (index, buffer) in plan.buffers.iter().enumerate() {
            if let Storage::Constant(bytes) = &buffer.storage {
                starts.insert(BufferId(index as u32), self.end());
                let word = |bytes: &[u8]| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
                self.table.words.extend(bytes.chunks(8).map(word).map(i64::from_ne_bytes));
            }
        }
        starts
    }

    fn add_routines(&mut self) {
        for id in self.routines.ids() {
            let (first, routine) = (self.table.words.len(), self.routines.get(id));
            self.routine_records.push(self.end());
            let Record { words, leaves } = routine.record();
            self.table.words.extend(words);
            let leaves = leaves.iter().enumerate();
            self.table.functions.extend(leaves.map(|(number, (word, _))| (first + word, Function::Leaf(id, number))));
            if !routine.schedule.patches.is_single() {
                self.table.functions.push((first + link::FUNCTION, Function::Walker(Walker::Patches)));
            }
        }
    }

    /// For the program's own groups, which lie between its loops' in `calls`.
    fn scratch(&self, plan: &Plan) -> Scratch {
        let (mut calls, mut staging) = (self.calls, 0);
        for step in &plan.steps {
            let own = calls[..step.groups().len()].iter().flatten().flatten().copied();
            staging = staging.max(self.routines.staging_bytes(own));
            calls = &calls[step.all_groups().count()..];
        }
        Scratch { shared_bytes: plan.memory.shared_bytes, bytes_per_worker: plan.memory.local_bytes + staging }
    }

    /// Gives its record, and the scratch memory of its groups and scans.
    fn add_plan(&mut self, plan: &Plan, scratch: Scratch, workers: usize, reports_progress: bool) -> (i64, usize) {
        let scope = Scope { plan, workers, constants: self.add_constants(plan) };
        let (mut steps, mut cycles, mut end_of_scans, mut sharers) = (SmallVec::<[_; 4]>::new(), 0.0, 0, 1);
        for step in &plan.steps {
            let before = cycles;
            cycles += step.cycles();
            let progress = if reports_progress { cycles as i64 } else { 0 };
            let (body, (tasks, count, workers)) = match step {
                Step::Groups(groups) => (Walker::Task, self.add_tasks(&scope, groups)),
                Step::Loop(repeated) => (Walker::Loop, (self.add_loop(&scope, repeated, before), 1, 1)),
                Step::Scan(scan) => {
                    let (code, end) = code_of(scan, self.machine, self.probe);
                    let [chunks, closing] = self.add_scan(&scope, scan, code, reports_progress.then_some(before));
                    let blocks = scan.recurrence.blocks;
                    let workers =
                        if blocks > 1 && step.cycles() >= MIN_PARALLEL_CYCLES { self.machine.threads } else { 1 };
                    steps.push((Walker::Scan, workers, [chunks, blocks as i64, progress]));
                    (end_of_scans, self.table.workers) =
                        (end.max(end_of_scans), self.table.workers.max(workers.min(blocks)));
                    (Walker::Scan, (closing, blocks, 1))
                }
            };
            sharers = workers.max(sharers);
            steps.push((body, workers, [tasks, count as i64, progress]));
        }
        let first = self.end();
        for &(body, workers, rest) in &steps {
            self.add_sharing(body, workers);
            self.add(&rest as &[i64; step::WORDS - sharing::WORDS]);
        }
        let mut record = [0; plan::WORDS];
        (record[plan::STEPS], record[plan::STEPS_END]) = (first, self.end());
        record[plan::CHECKS] = plan.checks.len() as i64;
        record[plan::WORKERS] = scratch.shared_bytes as i64;
        record[plan::WORKER_BYTES] = workers::bytes_each(scratch, sharers) as i64;
        record[plan::STAGING] = plan.memory.local_bytes as i64;
        (self.add(&record).start, workers::bytes_in_all(scratch, sharers).max(end_of_scans))
    }

    fn add_sharing(&mut self, body: Walker, workers: usize) {
        let first = self.table.words.len();
        self.add(&[0; sharing::WORDS]);
        self.table.functions.push((first + sharing::BODY, Function::Walker(body)));
        if workers > 1 {
            self.table.words[first + sharing::WORKERS] = workers as i64;
        }
        if workers > 1 && workers < self.machine.threads {
            self.table.functions.push((first + sharing::CLAIM, Function::Walker(Walker::Claims)));
        }
    }

    /// Gives where the tasks start, their number, and their workers.
    fn add_tasks(&mut self, scope: &Scope, groups: &[Group]) -> (i64, usize, usize) {
        let (mut tasks, mut cycles) = (SmallVec::<[_; 16]>::new(), 0.0);
        let (own, rest) = self.calls.split_at(groups.len());
        self.calls = rest;
        for (group, calls) in groups.iter().zip(own) {
            let job = self.add_job(scope, group, calls);
            self.table.kernels.extend(calls.iter().copied().map(Runner::Routines));
            // A lone kernel's own tasks stand in for blocks.
            let (blocks, own_cycles, most) = if let [[routine, _]] = calls[..] {
                let schedule = &self.routines.get(routine).schedule;
                (schedule.patches.tasks(), schedule.cycles, usize::MAX)
            } else {
                (group.blocks(), group.cycles, most_tasks(group.cycles, scope.workers))
            };
            let count = blocks.min(most);
            let edge = |task: usize| (task as u128 * blocks as u128 / count as u128) as i64;
            tasks.extend((0..count).map(|task| [job, edge(task), edge(task + 1)]));
            cycles += own_cycles;
        }
        let is_parallel = tasks.len() > 1 && cycles >= MIN_PARALLEL_CYCLES;
        (self.add(tasks.as_flattened()).start, tasks.len(), if is_parallel { scope.workers } else { 1 })
    }

    fn add_job(&mut self, scope: &Scope, group: &Group, calls: &GroupRoutines) -> i64 {
        let probes = self.add_probes(group.members.len());
        let whole = self.add_calls(scope, group, calls, 0, &probes);
        let is_even = calls.iter().all(|[whole, short]| whole == short);
        let short = if is_even { whole.clone() } else { self.add_calls(scope, group, calls, 1, &probes) };
        let record: [i64; job::COUNTS] = [whole.start, whole.end, short.start, short.end, group.grid.len() as i64];
        let job = self.add(&record);
        self.table.words.extend(group.grid.iter().rev().map(|axis| axis.blocks() as i64));
        job.start
    }

    /// One for the start of a block and one for each of its kernels, or none.
    fn add_probes(&mut self, kernels: usize) -> Vec<i64> {
        let Some(Probe { function, next, host, kernel }) = self.probe else { return Vec::new() };
        self.probe = Some(Probe { function, next, host, kernel: kernel + kernels });
        let numbers = [Probe::BLOCK_STARTS].into_iter().chain(kernel..kernel + kernels);
        numbers.map(|number| self.add(&[function, next, host, number].map(|word| word as i64)).start).collect()
    }

    fn add_calls(
        &mut self,
        scope: &Scope,
        group: &Group,
        calls: &GroupRoutines,
        variant: usize,
        probes: &[i64],
    ) -> Range<i64> {
        let (start, mut probes) = (self.end(), probes.iter());
        let mut add_probe = |this: &mut Self| probes.next().map(|&probe| this.add_call(probe, 0));
        add_probe(self);
        for (member, routines) in group.members.iter().zip(calls) {
            let words = member.kernel.operands.len() * (operand::STRIDES + group.grid.len());
            self.add_call(self.routine_records[routines[variant].0], words);
            member.kernel.operands.iter().for_each(|access| self.add_operand(scope, group, member, access));
            add_probe(self);
        }
        start..self.end()
    }

    fn add_call(&mut self, routine: i64, operand_words: usize) {
        let mut record = [routine; call::WORDS];
        record[call::END] = self.end() + 8 * (call::WORDS + operand_words) as i64;
        self.add(&record);
    }

    fn add_operand(&mut self, scope: &Scope, group: &Group, member: &Member, access: &Access) {
        let moves = i64::from(scope.plan.buffers[access.buffer.index()].storage != Storage::Local);
        let axes = member.grid_axes.iter().zip(&group.grid);
        let strides = axes.map(|(&own, axis)| moves * access.strides[own] * axis.block as i64);
        self.add_address(scope, access.buffer, access.offset, strides);
    }

    /// `offset` and `strides` are in elements, and the innermost axis comes last.
    fn add_address(&mut self, scope: &Scope, id: BufferId, offset: i64, strides: impl DoubleEndedIterator<Item = i64>) {
        let (buffer, planned) = (&scope.plan.buffers[id.index()], scope.plan.memory.offsets[id.index()] as i64);
        let (base, start) = match buffer.storage {
            Storage::Input(position) => (position as i64, 0),
            Storage::Output(position) => ((scope.plan.inputs + position) as i64, 0),
            Storage::Constant(_) => (Base::Table.slot(), scope.constants[&id]),
            Storage::Fault(check) => (Base::Shared.slot(), 8 * check as i64),
            Storage::Shared | Storage::Kept => (Base::Shared.slot(), planned),
            Storage::Local => (Base::Own.slot(), planned),
        };
        let size = buffer.dtype.size() as i64;
        self.add(&[base, start + offset * size]);
        self.table.words.extend(strides.rev().map(|stride| stride * size));
    }
}
