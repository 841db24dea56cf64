//! From a specialized program to device-neutral kernels, grouped, ordered and given memory.

mod blocks;
mod check;
mod describe;
mod display;
mod epilogue;
pub(crate) mod family;
mod forward;
mod group;
mod inline;
mod locate;
mod long_rows;
mod loops;
mod lower;
mod memory;
mod operations;
mod pieces;
mod provenance;
mod recompute;
pub(crate) mod recurrence;
mod segments;
mod sharing;
mod slicing;
mod split;
mod steps;
mod target;
mod vast;
mod verify;

use einjit_ir::{Error, ErrorKind, Op, Result, Specialized, Value};
use smallvec::SmallVec;

use crate::kernel::{Access, Buffer, BufferId, Kernel, Storage};
use group::Cluster;
use lower::{Contraction, Repeated, Settings};
use recurrence::Scan;

pub use check::Check;
pub use loops::SlicedLabel;
pub(crate) use loops::{Argument, Call, Loop};
pub(crate) use memory::{ALIGNMENT, Memory};
pub(crate) use provenance::Provenance;
pub(crate) use slicing::Limit;
pub(crate) use target::{Blocking, Recurrences, Scratch, Target};

/// Kernels in an order that runs, with the buffers that they name.
#[derive(Default)]
pub(crate) struct Graph {
    inputs: usize,
    /// Whether it should take as little memory as it can.
    is_frugal: bool,
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// The buffers that hold a value computed a second time, so as to be close to their readers.
    recomputed: std::ops::Range<usize>,
    provenance: Provenance,
    checks: Vec<Check>,
    /// What its stand-ins stand for.
    repeated: Vec<Repeated>,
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
        let mut kernels = std::mem::take(&mut self.kernels);
        kernels.reverse();
        kernels.retain(|kernel| {
            // A scan writes all its results, whether they are read or not.
            let keep =
                needed[kernel.result().buffer.index()] || kernel.reads().iter().any(|read| self.is_marker(read.buffer));
            if keep {
                kernel.reads().iter().for_each(|read| needed[read.buffer.index()] = true);
            }
            keep
        });
        kernels.reverse();
        self.kernels = kernels;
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
    /// Whether its members are a reduction and the elementwise kernel that gets each total in a register.
    pub has_epilogue: bool,
    pub cycles: f64,
}

impl Group {
    pub fn blocks(&self) -> usize {
        self.grid.iter().map(|axis| axis.blocks()).fold(1, usize::saturating_mul)
    }
}

/// What runs after one barrier and before the next.
pub(crate) enum Step {
    /// They are independent.
    Groups(Vec<Group>),
    /// The slices of an einsum.
    Loop(Box<Loop>),
    Scan(Scan),
}

impl Step {
    /// A loop has none of its own.
    pub fn groups(&self) -> &[Group] {
        match self {
            Self::Groups(groups) => groups,
            Self::Loop(_) | Self::Scan(_) => &[],
        }
    }

    /// The plans that its loop calls.
    pub fn parts(&self) -> impl Iterator<Item = &Plan> {
        let slices = if let Self::Loop(repeated) = self { &repeated.parts[..] } else { &[] };
        let steps = if let Self::Scan(scan) = self { &scan.recurrence.parts[..] } else { &[] };
        slices.iter().map(|part| &part.plan).chain(steps.iter().map(|part| &part.plan))
    }

    /// Its own groups, or those of the parts that compute its slices.
    pub fn all_groups(&self) -> impl Iterator<Item = &Group> {
        let parts = if let Self::Loop(repeated) = self { &repeated.parts[..] } else { &[] };
        self.groups().iter().chain(parts.iter().flat_map(|part| &part.plan.steps).flat_map(Self::groups))
    }

    /// A rough time on one core.
    pub fn cycles(&self) -> f64 {
        match self {
            Self::Groups(groups) => groups.iter().map(|group| group.cycles).sum(),
            Self::Loop(repeated) => repeated.cycles(),
            Self::Scan(scan) => scan.cycles(),
        }
    }
}

/// Everything about a compilation but schedules and code.
pub(crate) struct Plan {
    /// The outputs follow so many inputs among a run's operands.
    pub inputs: usize,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    pub memory: Memory,
    pub checks: Vec<Check>,
    pub provenance: Provenance,
    /// The program that it is a plan of, if a memory limit has made that another than the given one.
    rewritten: Option<Specialized>,
}

impl Plan {
    pub fn loops(&self) -> impl Iterator<Item = &Loop> {
        self.steps.iter().filter_map(|step| if let Step::Loop(repeated) = step { Some(&**repeated) } else { None })
    }

    pub fn outputs(&self) -> usize {
        self.buffers.iter().filter(|buffer| matches!(buffer.storage, Storage::Output(_))).count()
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.steps.iter().filter_map(|step| if let Step::Scan(scan) = step { Some(scan) } else { None })
    }

    /// Whether each of its kernels runs once.
    pub fn is_straight(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, Step::Groups(_)))
    }

    pub fn may_never_end(&self) -> bool {
        self.scans().any(Scan::may_never_end)
    }

    /// Whether the first output may lie in the last input's memory: each element is read only to give its successor.
    pub fn updates_in_place(&self) -> bool {
        let storage = |access: &Access| &self.buffers[access.buffer.index()].storage;
        let is_old =
            |access: &&Access| matches!(storage(access), &Storage::Input(position) if position + 1 == self.inputs);
        let is_harmless = |kernel: &Kernel| {
            let (result, mut old) = (kernel.result(), kernel.reads().iter().filter(is_old).peekable());
            let is_same =
                |read: &Access| (read.offset, &read.strides, read.gather) == (result.offset, &result.strides, None);
            match *storage(result) {
                Storage::Output(0) => kernel.is_map() && old.peek().is_some() && old.all(is_same),
                _ => old.peek().is_none(),
            }
        };
        let mut members = self.steps.iter().flat_map(Step::groups).flat_map(|group| &group.members);
        self.is_straight() && members.all(|member| is_harmless(&member.kernel))
    }

    pub fn sliced_labels(&self) -> Vec<Vec<SlicedLabel>> {
        self.loops().map(|repeated| repeated.axes.clone()).filter(|axes| !axes.is_empty()).collect()
    }

    pub fn slices(&self) -> usize {
        self.loops().map(Loop::iterations).filter(|&slices| slices > 1).fold(0, usize::saturating_add).max(1)
    }

    /// Those of a loop count once.
    pub fn kernels(&self) -> usize {
        let own = self.steps.iter().flat_map(Step::all_groups).map(|group| group.members.len());
        own.chain(self.scans().map(|scan| scan.recurrence.kernels())).sum()
    }

    pub fn cycles(&self) -> f64 {
        self.steps.iter().map(Step::cycles).sum()
    }

    /// With its checks pointed at their places in `program`.
    fn checked(mut self, program: &Specialized) -> Result<Self> {
        self.checks.iter_mut().for_each(|check| check.find_in(self.rewritten.as_ref().unwrap_or(program)));
        if cfg!(debug_assertions) {
            self.verify().map_err(|cause| Error::new(ErrorKind::Internal, format!("the plan is wrong: {cause}")))?;
        }
        Ok(self)
    }
}

/// Plans `program` for inputs with these strides. The thread count can change only the order of its groups.
pub(crate) fn plan(program: &Specialized, strides: &[&[isize]], target: &Target, limit: Option<Limit>) -> Result<Plan> {
    let ranks = program.program().inputs().iter().map(|&input| program.shape(input).len());
    if !ranks.eq(strides.iter().map(|strides| strides.len())) {
        return Err(Error::new(ErrorKind::Value, "each input needs one stride per axis"));
    }
    einjit_ir::internal::check_room_for_constants(program.program())?;
    // Slices and loops are chosen by the memory that they take, which depends on the order of their groups.
    let settings = Settings { target: &Target { full_step_cycles: 0.0, ..*target }, is_frugal: false };
    let plan = match limit {
        Some(limit) => within_limit(program, strides, settings.target, &limit)?,
        None => finish(lower::lower(program, strides, settings, &|_| false)?, target)?.plan,
    };
    plan.checked(program)
}

/// If slicing einsums is not enough, loops recompute their carries, and then the plan gives up speed for memory.
fn within_limit(program: &Specialized, strides: &[&[isize]], target: &Target, limit: &Limit) -> Result<Plan> {
    let attempt =
        |program: &Specialized, is_frugal| slicing::plan(program, strides, Settings { target, is_frugal }, limit);
    let has_loops = program.program().instructions().any(|(_, instruction)| matches!(instruction.op, Op::Loop(_)));
    let mut least = match attempt(program, false) {
        Err(error) if error.kind() == ErrorKind::Memory => error,
        planned => return planned,
    };
    let rewritten = if has_loops { einjit_ir::internal::recompute_carries(program)? } else { None };
    let attempts = rewritten.iter().flat_map(|rewritten| [(Some(rewritten), false), (Some(rewritten), true)]);
    for (rewritten, is_frugal) in attempts.chain([(None, true)]) {
        let bytes = |error: &Error| error.least_memory_limit().unwrap_or(usize::MAX);
        match attempt(rewritten.unwrap_or(program), is_frugal) {
            Err(error) if error.kind() == ErrorKind::Memory => least = std::cmp::min_by_key(least, error, bytes),
            planned => return Ok(Plan { rewritten: rewritten.cloned(), ..planned? }),
        }
    }
    Err(least)
}

/// A plan with an empty step in place of the slices of each einsum.
struct Outline {
    plan: Plan,
    gaps: Vec<Gap>,
}

struct Gap {
    step: usize,
    contraction: Contraction,
    /// The scratch memory from here on is free during that step.
    workspace: usize,
}

fn outline(
    program: &Specialized,
    strides: &[&[isize]],
    settings: Settings,
    is_sliced: &dyn Fn(Value) -> bool,
) -> Result<Outline> {
    finish(lower::lower(program, strides, settings, is_sliced)?, settings.target)
}

/// Runs the passes that follow lowering.
fn finish(mut graph: Graph, target: &Target) -> Result<Outline> {
    prepare(&mut graph)?;
    let (mut steps, mut gaps, mut stand_ins) = (Vec::new(), Vec::new(), Vec::new());
    for segment in segments::cut(&mut graph) {
        graph.kernels = segment.kernels;
        let clusters = fuse(&mut graph, target)?;
        steps.extend(arrange(clusters, &mut graph, target));
        let Some(repeated) = segment.repeated else { continue };
        stand_ins.push((steps.len(), segment.stand_ins));
        match repeated {
            Repeated::Scan(scan, _) => steps.push(Step::Scan(scan)),
            Repeated::Slices(contraction) => {
                gaps.push(Gap { step: steps.len(), contraction: *contraction, workspace: 0 });
                steps.push(Step::Groups(Vec::new()));
            }
        }
    }
    assemble(graph, steps, gaps, &stand_ins)
}

fn prepare(graph: &mut Graph) -> Result<()> {
    graph.remove_dead_kernels();
    graph.kernels.iter().try_for_each(|kernel| memory::check_addressable(graph.buffer(kernel.result().buffer)))?;
    // Before inlining, which would turn each copy into a second evaluation of its producer.
    forward::write_in_place(graph);
    Ok(())
}

/// Gives the steps their memory.
fn assemble(
    graph: Graph,
    mut steps: Vec<Step>,
    mut gaps: Vec<Gap>,
    stand_ins: &[(usize, Vec<Kernel>)],
) -> Result<Outline> {
    let (memory, workspaces) = memory::assign(&graph.buffers, &steps, stand_ins, graph.checks.len())?;
    let mut next_gap = gaps.iter_mut();
    for (&(step, _), workspace) in stand_ins.iter().zip(workspaces) {
        match &mut steps[step] {
            Step::Scan(scan) => scan.workspace = workspace,
            _ => next_gap.next().expect("each other loop has a gap").workspace = workspace,
        }
    }
    let Graph { inputs, buffers, checks, provenance, .. } = graph;
    Ok(Outline { plan: Plan { inputs, buffers, steps, memory, checks, provenance, rewritten: None }, gaps })
}

/// Turns the graph's kernels into clusters, in an order that runs.
fn fuse(graph: &mut Graph, target: &Target) -> Result<Vec<Cluster>> {
    inline::inline_producers(graph, target);
    graph.remove_dead_kernels();
    inline::inline_shared_producers(graph, target);
    pieces::cut_readers(graph, target);
    recompute::recompute_distant_values(graph, target);
    graph.remove_dead_kernels();
    let mut vast = vast::find(graph, target);
    if !vast.is_empty() {
        long_rows::cut(graph, &mut vast, vast::room(graph, target))?;
    }
    split::split_deep_reductions(graph, target.partials)?;
    let mut clusters = vast::cluster_in_passes(graph, target, vast);
    if target.has_epilogues {
        epilogue::attach(&mut clusters, graph);
    }
    Ok(clusters)
}

/// Cuts the clusters into blocks, and puts them into steps.
fn arrange(clusters: Vec<Cluster>, graph: &mut Graph, target: &Target) -> impl Iterator<Item = Step> + use<> {
    let groups = blocks::block(clusters, graph, &target.blocking);
    steps::order(groups, graph.buffers.len(), target).into_iter().map(Step::Groups)
}
