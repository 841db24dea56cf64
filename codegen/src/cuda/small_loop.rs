//! A `scan` or a `while_loop` with a small step, as one CUDA function. Each thread block takes one block of the batch
//! through all the steps.

use einjit_ir::Result;

use super::chain::{Link, MOST_LOCAL_BYTES, Pointer};
use super::numbers::Literals;
use super::routine::Routine;
use super::schedule::{MOST_KERNEL_CYCLES, MOST_STEP_CYCLES, MULTIPROCESSORS, cycles_in_one_block};
use super::{Argument, VECTOR_ALIGNMENT, element, place_buffers};
use crate::kernel::{Access, Axis, Kernel, RESULT, Role, Storage, Write};
use crate::plan::recurrence::{Call, Place, Recurrence, Scan};
use crate::plan::{ALIGNMENT, Group, Plan, Step};

/// NVRTC's time grows with a function's length, and each port is a parameter.
const MOST_GROUPS: usize = 96;
const MOST_PORTS: usize = 128;
/// What comes before and after the steps may take as long as so many of the longest.
const MOST_STEPS_AT_ENDS: f64 = 8.0;

/// Independent kernels, after which the threads meet.
pub(super) type Stage = Vec<Link>;

/// Its pointers count bytes, and move with the block and with the step.
pub(super) struct SmallLoop {
    pub arguments: Vec<Argument>,
    pub local_bytes: usize,
    pub blocks: usize,
    pub opening: Vec<Stage>,
    /// Each runs once in so many steps.
    pub repeated: Vec<(usize, Vec<Stage>)>,
    pub closing: Vec<Stage>,
    pub end: End,
    /// Later launches, each of which adds up the blocks' shares of one total.
    pub totals: Vec<(Routine, Vec<Argument>)>,
}

pub(super) enum End {
    AfterSteps(usize),
    /// When this byte is zero.
    AtFlag(Pointer),
}

/// A recurrence's calls, when it is taken one step at a time.
struct Calls<'a> {
    opening: &'a [Call],
    repeated: Vec<&'a Call>,
    closing: &'a [Call],
    /// It adds a block's totals to the results.
    summing: Option<&'a Call>,
}

impl<'a> Calls<'a> {
    fn of(recurrence: &'a Recurrence) -> Self {
        let (chunks, closing) = (&recurrence.chunks, &recurrence.closing);
        let periodic = chunks[1].calls.iter().filter(|call| call.period > 1);
        let each_step = chunks[chunks.len() - 1].calls.iter().filter(|call| call.period == 1);
        let clearing = closing.iter().position(|call| call.is_for_first_block);
        Self {
            opening: &chunks[0].calls,
            repeated: each_step.chain(periodic).collect(),
            closing: &closing[..clearing.unwrap_or(closing.len())],
            summing: clearing.map(|clearing| &closing[clearing + 1]),
        }
    }
}

fn groups(plan: &Plan) -> impl Iterator<Item = &Group> {
    plan.steps.iter().flat_map(Step::groups)
}

/// Whether `recurrence` can be one function, and is faster so than with launches for each step.
pub(super) fn suits(recurrence: &Recurrence) -> bool {
    let (calls, plan) = (Calls::of(recurrence), |call: &Call| &recurrence.parts[call.part].plan);
    let ends = || calls.opening.iter().chain(calls.closing);
    let all = || ends().chain(calls.repeated.iter().copied()).map(plan);
    let cycles = |call: &Call| -> f64 {
        let kernels = groups(plan(call)).flat_map(|group| &group.members).map(|member| &member.kernel);
        kernels.map(cycles_in_one_block).sum::<f64>() / call.period as f64
    };
    let kernels = calls.repeated.iter().filter(|call| call.period == 1).flat_map(|call| groups(plan(call))).count();
    let waves = recurrence.blocks.div_ceil(MULTIPROCESSORS) as f64;
    let most = MOST_STEP_CYCLES.max(kernels as f64 * MOST_KERNEL_CYCLES) / waves;
    all().all(|plan| plan.is_straight() && groups(plan).all(|group| group.members.len() == 1 || group.has_epilogue))
        && kernels > 0
        && all().flat_map(groups).count() <= MOST_GROUPS
        && recurrence.ports <= MOST_PORTS
        && calls.repeated.iter().copied().map(cycles).sum::<f64>() <= most
        && ends().map(cycles).sum::<f64>() <= MOST_STEPS_AT_ENDS * MOST_STEP_CYCLES
}

/// Where a block keeps the loop's own memory, and then that of its parts.
struct Memory {
    /// The own memory below this is in shared memory. If there is any, so is that of the parts.
    local_own_bytes: usize,
    local_bytes: usize,
    bytes_per_block: usize,
}

impl Memory {
    fn of(recurrence: &Recurrence) -> Self {
        let parts = recurrence.parts.iter().map(|part| part.plan.memory.shared_bytes).max().unwrap_or(0);
        let (own, parts) = (recurrence.own_bytes.next_multiple_of(ALIGNMENT), parts.next_multiple_of(ALIGNMENT));
        // The totals that outlive a thread block lie last.
        let shares = Calls::of(recurrence).summing.into_iter().flat_map(|call| &call.arguments);
        let private =
            shares.filter(|place| place.port.is_none()).map(|place| place.offset as usize).min().unwrap_or(own);
        match private > 0 && private + parts <= MOST_LOCAL_BYTES {
            true => Self { local_own_bytes: private, local_bytes: private + parts, bytes_per_block: own - private },
            false => Self { local_own_bytes: 0, local_bytes: 0, bytes_per_block: own + parts },
        }
    }
}

/// The global memory that `recurrence` needs as a small loop.
pub(super) fn scratch_bytes(recurrence: &Recurrence) -> usize {
    Memory::of(recurrence).bytes_per_block * recurrence.blocks
}

/// Gives the addresses of one scan.
struct Addresses<'a> {
    scan: &'a Scan,
    memory: Memory,
    ports: &'a [Option<Argument>],
    workspace: Argument,
    /// Where the constants of the parts begin.
    constants: Argument,
    is_aligned: &'a dyn Fn(Argument) -> bool,
    arguments: Vec<Argument>,
    /// For each port, then the workspace and the constants: its place among the arguments, once it is used.
    parameters: Vec<Option<usize>>,
}

impl SmallLoop {
    /// `scan` [suits]. `scratch` is the base of its plan's scratch memory, which that of the `constants` follows.
    pub fn new(
        scan: &Scan,
        ports: &[Option<Argument>],
        scratch: usize,
        constants: &mut Vec<u8>,
        is_aligned: &dyn Fn(Argument) -> bool,
    ) -> Result<Self> {
        let (recurrence, calls) = (&*scan.recurrence, Calls::of(&scan.recurrence));
        constants.resize(constants.len().next_multiple_of(VECTOR_ALIGNMENT), 0);
        let mut addresses = Addresses {
            scan,
            memory: Memory::of(recurrence),
            ports,
            workspace: Argument { base: scratch, offset: scan.workspace as i64 },
            constants: Argument { base: scratch + 1, offset: constants.len() as i64 },
            is_aligned,
            arguments: Vec::new(),
            parameters: vec![None; ports.len() + 2],
        };
        let mut stages = |calls: &[Call]| -> Result<Vec<Stage>> {
            calls
                .iter()
                .try_fold(Vec::new(), |mut all, call| addresses.add_stages(call, constants, &mut all).map(|()| all))
        };
        let (opening, closing) = (stages(calls.opening)?, stages(calls.closing)?);
        let repeated = calls.repeated.iter().map(|&call| Ok((call.period, stages(std::slice::from_ref(call))?)));
        let repeated = repeated.collect::<Result<_>>()?;
        let end = match recurrence.flag {
            Some(flag) => End::AtFlag(addresses.of_place(Place { offset: flag as i64, ..Place::default() })),
            None => End::AfterSteps(scan.steps.expect("a scan has a length")),
        };
        let totals = calls.summing.map(|call| addresses.totals(call)).unwrap_or_default();
        let (arguments, local_bytes) = (addresses.arguments, addresses.memory.local_bytes);
        Ok(Self { arguments, local_bytes, blocks: recurrence.blocks, opening, repeated, closing, end, totals })
    }
}

impl Addresses<'_> {
    fn add_stages(&mut self, call: &Call, constants: &mut Vec<u8>, stages: &mut Vec<Stage>) -> Result<()> {
        let plan = &self.scan.recurrence.parts[call.part].plan;
        let (operands, literals) = (call.arguments.len(), Literals::round_in(plan));
        let starts = place_buffers(plan, operands - plan.inputs, constants);
        for step in &plan.steps {
            let mut stage = Stage::new();
            for group in step.groups() {
                let (mut routine, accesses) = Routine::of_group(group, |_| true)?;
                let pointer = |access: &Access| {
                    let Argument { base, offset } = element(plan, &starts, access.buffer, access.offset);
                    match call.arguments.get(base) {
                        Some(&place) => self.of_place(place).moved(offset),
                        None if base == operands => self.of_parts().moved(offset),
                        None => self.of_constants(offset),
                    }
                };
                let operands: Vec<Pointer> = accesses.iter().map(pointer).collect();
                routine.aligned = operands.iter().map(|pointer| self.stays_aligned(pointer)).collect();
                stage.push(Link { routine: routine.with_literals(&literals), operands });
            }
            stages.push(stage);
        }
        Ok(())
    }

    fn parameter(&mut self, key: usize, argument: Argument) -> Option<usize> {
        Some(*self.parameters[key].get_or_insert_with(|| {
            self.arguments.push(argument);
            self.arguments.len() - 1
        }))
    }

    fn of_place(&mut self, Place { port, offset, per_block, per_step, .. }: Place) -> Pointer {
        let Memory { local_own_bytes, bytes_per_block, .. } = self.memory;
        let (parameter, offset, per_block) = match port {
            Some(port) => {
                (self.parameter(port, self.ports[port].expect("a used port has elements")), offset, per_block)
            }
            None if offset < local_own_bytes as i64 => (None, offset, per_block),
            None => {
                let parameter = self.parameter(self.ports.len(), self.workspace);
                (parameter, offset - local_own_bytes as i64, per_block + bytes_per_block as i64)
            }
        };
        Pointer {
            parameter,
            offset,
            steps: vec![if self.scan.recurrence.blocks > 1 { per_block } else { 0 }, per_step],
        }
    }

    fn of_parts(&mut self) -> Pointer {
        let own = self.scan.recurrence.own_bytes.next_multiple_of(ALIGNMENT) as i64;
        match self.memory.local_own_bytes {
            0 => self.of_place(Place { offset: own, ..Place::default() }),
            offset => Pointer { parameter: None, offset: offset as i64, steps: Vec::new() },
        }
    }

    fn of_constants(&mut self, offset: i64) -> Pointer {
        let parameter = self.parameter(self.ports.len() + 1, self.constants);
        Pointer { parameter, offset: offset - self.constants.offset, steps: Vec::new() }
    }

    fn stays_aligned(&self, Pointer { parameter, offset, steps }: &Pointer) -> bool {
        steps.iter().chain([offset]).all(|bytes| bytes % VECTOR_ALIGNMENT as i64 == 0)
            && parameter.is_none_or(|parameter| (self.is_aligned)(self.arguments[parameter]))
    }

    /// Each kernel of `call` adds one block's share to a result. With an axis more, it adds those of all blocks.
    fn totals(&self, call: &Call) -> Vec<(Routine, Vec<Argument>)> {
        let (recurrence, memory) = (&self.scan.recurrence, &self.memory);
        let plan = &recurrence.parts[call.part].plan;
        let address = |access: &Access| {
            let place = match plan.buffers[access.buffer.index()].storage {
                Storage::Input(position) => call.arguments[position],
                Storage::Output(position) => call.arguments[plan.inputs + position],
                _ => unreachable!("totals are added straight from their shares"),
            };
            let own = Argument { offset: self.workspace.offset - memory.local_own_bytes as i64, ..self.workspace };
            let start = place.port.map_or(own, |port| self.ports[port].expect("a total has elements"));
            Argument { offset: start.offset + place.offset, ..start }
        };
        let total = |adding: &Kernel| {
            let (mut kernel, arguments) = (adding.clone(), adding.operands.iter().map(address).collect::<Vec<_>>());
            kernel.axes.push(Axis { extent: recurrence.blocks, role: Role::Reduced });
            kernel.operands[RESULT].strides.push(0);
            kernel.operands[RESULT + 1].strides.push((memory.bytes_per_block / adding.body.dtype().size()) as i64);
            let mut routine = Routine::of_kernel(&Kernel { write: Write::Fresh, ..kernel }).expect("it fits memory");
            routine.aligned = arguments.iter().copied().map(self.is_aligned).collect();
            (routine.with_literals(&Literals::round_in(plan)), arguments)
        };
        groups(plan).flat_map(|group| &group.members).map(|member| total(&member.kernel)).collect()
    }
}
