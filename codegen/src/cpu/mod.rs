//! The CPU back end: a plan becomes one entry function that calls nothing but generated code.

mod clif;
mod describe;
mod export;
mod functions;
mod isa;
mod joined;
mod lanes;
mod leaf;
mod leaves;
mod link;
mod probe;
mod records;
mod recurrence;
mod routines;
mod schedule;
mod table;
mod target;
mod workers;
mod x86;

use cranelift_module::{DataDescription, FuncId, Linkage, Module};
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use crate::Crew;
use crate::memo::AnyMemo;
use crate::plan::{self, Check, Limit, Plan, Scratch, SlicedLabel, Step};
pub use clif::walker::{CANCELLED, FIRST_CHECK};
use clif::{Walker, internal};
pub use clif::{position_independent_target, target};
pub use export::Export;
use functions::{Function, Functions};
pub use isa::Isa;
pub use link::{Install, Installed, Linked, prepare_for_first_program};
pub use probe::Probe;
use records::entry;
use routines::{GroupRoutines, Requests, Routines};
use table::{Machine, Table};
pub use target::PARALLEL_WIDTH;
#[cfg(test)]
pub(crate) use target::TARGET;

/// How to compile for the CPU.
#[derive(Clone, Copy, Debug)]
pub struct CpuOptions {
    /// The instruction set.
    pub isa: Isa,
    /// The most threads that a call uses, the caller's included.
    pub threads: usize,
    /// A bound on a call's scratch memory, in bytes. It is met with fewer threads, or else by slicing einsums.
    pub memory_limit: Option<usize>,
}

fn memos() -> [&'static dyn AnyMemo; 6] {
    [
        &plan::family::FAMILIES,
        &schedule::TILES,
        &leaves::FORMS,
        &x86::ROUTINES,
        &recurrence::LOOPS,
        &plan::recurrence::RECURRENCES,
    ]
}

/// About how much memory the plans, the tiles, the loops and the machine code take that are remembered for kernels of other shapes.
pub fn bytes_of_forms() -> usize {
    memos().iter().map(|memo| memo.bytes()).sum()
}

/// Forgets those.
pub fn forget_forms() {
    memos().iter().for_each(|memo| memo.clear());
}

const QUICK_CYCLES: f64 = 4e6;
const QUICK_KERNELS: usize = 32;

/// The words that an entry function's `control` points to.
const CONTROL_WORDS: usize = 2;

/// A program, planned and scheduled for one instruction set.
///
/// Its entry function is `(operands, scratch, parallel, control) -> status`, on 64-bit words:
/// - `operands` points to the addresses of the inputs, then of the outputs.
/// - `scratch` has [`Self::scratch_bytes`] and is aligned to 64.
/// - `parallel` is null, or points to a function and a word `host`. That function is
///   `(host, body, context, tasks)`. It calls `body(context, task, worker)` once for each task before it returns,
///   with a `worker` below the thread count that no concurrent call shares.
/// - `control` points to two words. The run stops once the first byte is not zero. After each step it sets the
///   second word to the share of [`Self::cycles`] that is done.
pub struct Artifact {
    plan: Plan,
    routines: Routines,
    /// For each group, with a loop's parts in place of the loop.
    calls: Vec<GroupRoutines>,
    table: Table,
    machine: Machine,
    /// One for each function, or none.
    names: Vec<String>,
}

impl Artifact {
    /// Plans `program` for inputs with these strides, in elements.
    pub fn new(
        program: &Specialized,
        input_strides: &[&[isize]],
        CpuOptions { isa, threads, memory_limit }: CpuOptions,
        crew: Crew,
    ) -> Result<Self> {
        let scratch = &|plan: &Plan| {
            let mut requests = Requests::default();
            plan.steps.iter().flat_map(Step::groups).for_each(|group| drop(requests.add_group(group, 1)));
            let routines = Routines::new(requests, isa, crew);
            let bytes_per_worker = plan.memory.local_bytes + routines.staging_bytes(routines.ids());
            Scratch { shared_bytes: plan.memory.shared_bytes, bytes_per_worker }
        };
        let (threads, limit) = (threads.max(1), memory_limit.unwrap_or(usize::MAX));
        let machine = Machine { isa, threads, limit, crew };
        let end_of_scan = &|scan: &_| table::code_of(scan, Machine { threads: 1, ..machine }, None).1;
        let (target, bound) =
            (target::for_threads(threads), memory_limit.map(|bytes| Limit { bytes, scratch, end_of_scan }));
        let shared = if bound.is_none() { plan::family::plan(program, input_strides, &target)? } else { None };
        let mut plan = shared.map_or_else(|| plan::plan(program, input_strides, &target, bound), Ok)?;

        let (mut requests, mut calls) = (Requests::with_capacity(plan.kernels()), Vec::new());
        for step in &mut plan.steps {
            calls.extend(step.groups().iter().map(|group| requests.add_group(group, threads)));
            let Step::Loop(repeated) = step else { continue };
            workers::widen(repeated, threads, limit);
            for (number, part) in repeated.parts.iter().enumerate() {
                let workers = workers::of_part(repeated, number, threads);
                calls.extend(
                    part.plan.steps.iter().flat_map(Step::groups).map(|group| requests.add_group(group, workers)),
                );
            }
        }
        // Little of such a compilation is new, and the rest would take longer to hand to another core.
        let is_quick = isa != Isa::Baseline && plan.cycles() < QUICK_CYCLES && plan.kernels() <= QUICK_KERNELS;
        let machine = Machine { crew: if is_quick { Crew::ALONE } else { crew }, ..machine };
        let routines = Routines::new(requests, isa, machine.crew).with_records(machine.crew);
        let table = table::build(&plan, &routines, &calls, machine, None);
        // Any new code is worth sharing, if the run is going to wake the threads anyway.
        let machine = if plan.cycles() < schedule::MIN_PARALLEL_CYCLES { machine } else { Machine { crew, ..machine } };
        Ok(Self { plan, routines, calls, table, machine, names: Vec::new() })
    }

    /// Has runs call `first.function` at the start of each block and after each kernel on it. Kernels are numbered
    /// from `first.kernel`, in the order of their description.
    pub fn add_probes(&mut self, first: Probe) {
        self.table = table::build(&self.plan, &self.routines, &self.calls, self.machine, Some(first));
    }

    /// All that it calls: the walker's first two, the leaves, and then the rest of the walker.
    fn functions(&self) -> Functions {
        let mut functions = Functions::default();
        [Walker::Steps, Walker::Task].into_iter().for_each(|walker| functions.add_walker(walker));
        self.table.add_own_functions(&mut functions, &self.routines);
        for &(_, function) in &self.table.functions {
            if let Function::Walker(walker) = function {
                functions.add_walker(walker);
            }
        }
        functions
    }

    /// Generates the code into `module`, which must be for [`target`]'s machine, and returns the entry function.
    pub fn define(&self, module: &mut dyn Module) -> Result<FuncId> {
        let routine_signature = clif::signature(&target()?, 4);
        let (numbered, mut functions) = (self.functions(), Vec::new());
        self.routines.check_size()?;
        for bytes in numbered.compile(self.machine.crew)? {
            // Only their addresses are taken, so one signature serves for all.
            let function = match self.names.get(functions.len()) {
                Some(name) => module.declare_function(name, Linkage::Local, &routine_signature).map_err(internal)?,
                None => module.declare_anonymous_function(&routine_signature).map_err(internal)?,
            };
            module.define_function_bytes(function, plan::ALIGNMENT as u64, &bytes, &[]).map_err(out_of_code_memory)?;
            functions.push(function);
        }

        let mut description = DataDescription::new();
        description.set_align(plan::ALIGNMENT as u64);
        description.define(self.table.words.iter().flat_map(|word| word.to_ne_bytes()).collect());
        let references: Vec<_> =
            functions.iter().map(|&function| module.declare_func_in_data(function, &mut description)).collect();
        self.table.functions.iter().for_each(|&(word, function)| {
            description.write_function_addr(8 * word as u32, references[numbered.number(function)])
        });
        let data = module.declare_anonymous_data(false, false).map_err(internal)?;
        module.define_data(data, &description).map_err(out_of_code_memory)?;

        let mut context = module.make_context();
        context.func = clif::function(clif::status_signature(4)?, |w, parameters| {
            let table = w.data_address(module, data);
            let (run_steps, plan) = (w.get(table, entry::RUN_STEPS), w.follow(table, table, entry::PLAN));
            vec![w.call_for_word(run_steps, &[parameters, &[table, plan]].concat())]
        })?;
        let entry = module.declare_anonymous_function(&context.func.signature).map_err(internal)?;
        module.define_function(entry, &mut context).map_err(out_of_code_memory)?;
        Ok(entry)
    }

    /// The scratch memory of one run.
    pub fn scratch_bytes(&self) -> usize {
        self.table.scratch_bytes
    }

    /// The run-time checks, in the order of their statuses.
    pub fn checks(&self) -> &[Check] {
        &self.plan.checks
    }

    /// The number of kernels that a run executes. Those of a loop count once.
    pub fn kernels(&self) -> usize {
        self.plan.kernels()
    }

    /// A rough time on one core, in cycles.
    pub fn cycles(&self) -> u64 {
        self.plan.cycles() as u64
    }

    /// Whether it has a `while_loop`.
    pub fn may_never_end(&self) -> bool {
        self.plan.may_never_end()
    }

    /// The most threads that a run uses. A memory limit can make it fewer than were asked for.
    pub fn threads(&self) -> usize {
        self.table.workers
    }

    /// For each einsum that is sliced, its sliced labels, the one that changes slowest first.
    pub fn sliced_labels(&self) -> Vec<Vec<SlicedLabel>> {
        self.plan.sliced_labels()
    }

    /// Whether the first output may lie in the memory of the last input, if that has its type and is row-major.
    pub fn updates_in_place(&self) -> bool {
        self.plan.updates_in_place()
    }

    /// The slices of all sliced einsums together, or 1 if there is none.
    pub fn slices(&self) -> usize {
        self.plan.slices()
    }

    /// Cranelift's IR for each function.
    pub fn clif(&self) -> Result<String> {
        self.functions().listing(|listing| &listing.clif)
    }

    /// The machine code of each function, as text.
    pub fn assembly(&self) -> Result<String> {
        self.functions().listing(|listing| &listing.assembly)
    }
}

fn out_of_code_memory(cause: cranelift_module::ModuleError) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the code could not be installed: {cause}"))
}
