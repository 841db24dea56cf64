//! The GPU back end: a plan becomes CUDA C functions, and a list of launches.

mod chain;
mod emit;
mod launches;
mod numbers;
mod routine;
mod schedule;
mod sequence;
mod small_loop;

use einjit_ir::{Result, Specialized};

use crate::description::Description;
use crate::kernel::{BufferId, Storage};
use crate::plan::{self, Check, Limit, Plan, Scratch};
use launches::Launches;
pub use sequence::Queue;
use sequence::Sequence;

/// The alignment that vector loads need, in bytes.
pub const VECTOR_ALIGNMENT: usize = 16;

/// What NVRTC must be given. Only a reduction may round a product and a sum as one, and it asks for that by name.
pub const COMPILER_OPTIONS: &[&str] = &["--std=c++17", "--fmad=false", "--ftz=false"];

/// Where an input's elements lie.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// In elements.
    pub strides: Vec<isize>,
    /// Whether its address is a multiple of [`VECTOR_ALIGNMENT`].
    pub is_aligned: bool,
}

/// One `__global__` function, whose parameters are pointers, and then one structure of numbers if it takes any.
pub struct Function {
    /// Its name, which follows from its text.
    pub name: String,
    /// The length of its one-dimensional thread blocks.
    pub threads: u32,
    uses_tensor_cores: bool,
    text: String,
    schedule: String,
}

impl Function {
    /// Its own part of the source.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A whole translation unit, which includes no header.
    pub fn source(&self) -> String {
        format!("{}\n{}", emit::PRELUDE, self.text)
    }
}

/// An address: some bytes past one of a run's bases, which are its inputs, its outputs, its scratch and its constants.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// The position of the base.
    pub base: usize,
    /// In bytes.
    pub offset: i64,
}

/// One call of a function.
#[derive(Clone)]
pub struct Launch {
    /// Its position in [`Artifact::functions`].
    pub function: usize,
    /// The length of its one-dimensional grid.
    pub thread_blocks: u32,
    /// One per pointer.
    pub arguments: Vec<Argument>,
    /// The extents, strides and constants that are not in the function's text.
    pub numbers: Vec<i32>,
}

/// A program, planned and written as CUDA C. It is the same for every GPU with tensor cores, and for every one without.
///
/// Every base but an input is aligned to [`VECTOR_ALIGNMENT`]. The scratch begins with one 64-bit word per check, which
/// must be zero at the start of a run.
pub struct Artifact {
    plan: Plan,
    functions: Vec<Function>,
    sequence: Sequence,
    launches: usize,
    steps: Option<Vec<Vec<Launch>>>,
    constants: Vec<u8>,
}

impl Artifact {
    /// Plans `program` for inputs with these layouts, in at most `memory_limit` bytes of scratch memory.
    pub fn new(
        program: &Specialized,
        inputs: &[Layout],
        memory_limit: Option<usize>,
        has_tensor_cores: bool,
    ) -> Result<Self> {
        let strides: Vec<&[isize]> = inputs.iter().map(|input| &input.strides[..]).collect();
        let scratch = &|plan: &Plan| Scratch { shared_bytes: plan.memory.shared_bytes, bytes_per_worker: 0 };
        let limit = || memory_limit.map(|bytes| Limit { bytes, scratch, end_of_scan: &sequence::end_of_scan });
        let plan = plan::plan(program, &strides, &schedule::TARGET, limit()).or_else(|chained| {
            // A chain keeps all its arrays at once, so kernels that run one by one may need less.
            let Some(least) = chained.least_memory_limit() else { return Err(chained) };
            let mut one_by_one = schedule::TARGET;
            one_by_one.blocking.most_kernels = 1;
            plan::plan(program, &strides, &one_by_one, limit()).map_err(|error| {
                if error.least_memory_limit().is_some_and(|less| less < least) { error } else { chained }
            })
        })?;
        let mut writer = Launches::new(has_tensor_cores, numbers::is_round_call(program, inputs));
        let aligned = inputs.iter().map(|input| input.is_aligned);
        let aligned: Vec<bool> = aligned.chain(program.program().outputs().iter().map(|_| true)).collect();
        let sequence = writer.add(&plan, &aligned)?;
        let (launches, steps) = (sequence.count(), sequence.straight(&plan));
        Ok(Self { plan, functions: writer.functions, sequence, launches, steps, constants: writer.constants })
    }

    /// Whether any function needs tensor cores.
    pub fn uses_tensor_cores(&self) -> bool {
        self.functions.iter().any(|function| function.uses_tensor_cores)
    }

    /// The distinct functions.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Steps run in order; the launches of one step are independent. `None` if the host runs a loop.
    pub fn steps(&self) -> Option<&[Vec<Launch>]> {
        self.steps.as_deref()
    }

    /// Gives `queue` each launch of a run in order.
    pub fn run(&self, bases: &[u64], queue: &mut dyn Queue) -> Result<()> {
        self.sequence.run(&self.plan, bases, queue)
    }

    /// The slices of all sliced einsums together, or 1 if there is none.
    pub fn slices(&self) -> usize {
        self.plan.slices()
    }

    /// The bytes that the last base points to.
    pub fn constants(&self) -> &[u8] {
        &self.constants
    }

    /// The scratch memory of one run.
    pub fn scratch_bytes(&self) -> usize {
        sequence::scratch_bytes(&self.plan)
    }

    /// The run-time checks, in the order of their words.
    pub fn checks(&self) -> &[Check] {
        &self.plan.checks
    }

    /// The number of launches in a run. Those of a loop count once.
    pub fn kernels(&self) -> usize {
        self.launches
    }

    /// All functions as one translation unit.
    pub fn source(&self) -> String {
        self.functions.iter().fold(emit::PRELUDE.to_owned(), |text, function| text + "\n" + &function.text)
    }

    /// The kernels, with their schedules. It was made from `program`.
    pub fn describe(&self, program: &Specialized) -> Description {
        let schedules = self.sequence.groups(&self.plan).into_iter().flat_map(|(group, launch)| {
            let function = &self.functions[launch.function];
            let schedule = format!("{}: {} x {}", function.name, launch.thread_blocks, function.schedule);
            std::iter::repeat_n(schedule, group.members.len())
        });
        self.plan.describe(program, self.scratch_bytes(), schedules)
    }
}

/// Where each buffer starts. Its constants are appended to `constants`.
fn place_buffers(plan: &Plan, outputs: usize, constants: &mut Vec<u8>) -> Vec<Argument> {
    let scratch = plan.inputs + outputs;
    let starts = plan.buffers.iter().zip(&plan.memory.offsets).map(|(buffer, &planned)| {
        let (base, offset) = match &buffer.storage {
            Storage::Input(position) => (*position, 0),
            Storage::Output(position) => (plan.inputs + position, 0),
            Storage::Fault(check) => (scratch, 8 * check),
            Storage::Shared | Storage::Kept | Storage::Local => (scratch, planned),
            Storage::Constant(bytes) => {
                constants.resize(constants.len().next_multiple_of(VECTOR_ALIGNMENT), 0);
                constants.extend(bytes);
                (scratch + 1, constants.len() - bytes.len())
            }
        };
        Argument { base, offset: offset as i64 }
    });
    starts.collect()
}

/// The address of one element of a buffer.
fn element(plan: &Plan, starts: &[Argument], buffer: BufferId, offset: i64) -> Argument {
    let start = starts[buffer.index()];
    Argument { offset: start.offset + offset * plan.buffers[buffer.index()].dtype.size() as i64, ..start }
}
