//! The launches of a plan in order. The host runs all loops but the small ones, and launches what their steps need.

use einjit_ir::Result;

use super::{Argument, Launch, element, small_loop};
use crate::plan::recurrence::{Call, Place, Scan};
use crate::plan::{self, ALIGNMENT, Group, Loop, Plan, Step};

/// What a run asks of the device.
pub trait Queue {
    /// Queues `launch`, whose arguments count from `bases`.
    fn launch(&mut self, launch: &Launch, bases: &[u64]) -> Result<()>;
    /// Waits for what is queued, and reads the byte at `address`.
    fn read(&mut self, address: u64) -> Result<u8>;
}

pub(super) struct Sequence {
    /// Where each of the plan's buffers starts.
    pub starts: Vec<Argument>,
    /// For each step of the plan, the launches of its groups or its small loop, and the parts of any other loop.
    pub launches: Vec<Vec<Launch>>,
    pub parts: Vec<Vec<Sequence>>,
}

pub(super) fn scratch_bytes(plan: &Plan) -> usize {
    plan.loops().map(Loop::end).chain(plan.scans().map(end_of_scan)).fold(plan.memory.shared_bytes, usize::max)
}

pub(super) fn end_of_scan(scan: &Scan) -> usize {
    if small_loop::suits(&scan.recurrence) {
        return scan.workspace.saturating_add(small_loop::scratch_bytes(&scan.recurrence));
    }
    let parts = scan.recurrence.parts.iter().map(|part| scratch_bytes(&part.plan));
    start_of_parts(scan).saturating_add(parts.max().unwrap_or(0))
}

fn start_of_parts(scan: &Scan) -> usize {
    scan.workspace.saturating_add(scan.recurrence.own_bytes.next_multiple_of(ALIGNMENT))
}

impl Sequence {
    /// Each group once, with its launch.
    pub fn groups<'a>(&'a self, plan: &'a Plan) -> Vec<(&'a Group, &'a Launch)> {
        let mut all = Vec::new();
        for ((step, launches), parts) in plan.steps.iter().zip(&self.launches).zip(&self.parts) {
            all.extend(step.groups().iter().zip(launches));
            all.extend(parts.iter().zip(step.parts()).flat_map(|(part, plan)| part.groups(plan)));
            if let Some(launch) = launches.first() {
                let in_small_loop = step.parts().flat_map(|part| &part.steps).flat_map(Step::groups);
                all.extend(in_small_loop.map(|group| (group, launch)));
            }
        }
        all
    }

    /// Those of a loop count once.
    pub fn count(&self) -> usize {
        self.launches.iter().map(Vec::len).chain(self.parts.iter().flatten().map(Self::count)).sum()
    }

    /// Steps of independent launches, unless the host runs a loop.
    pub fn straight(&self, plan: &Plan) -> Option<Vec<Vec<Launch>>> {
        let steps = plan.steps.iter().zip(&self.launches).flat_map(|(step, launches)| {
            let (small_loop, rest) = launches.split_at(usize::from(matches!(step, Step::Scan(_))).min(launches.len()));
            [small_loop, rest].into_iter().filter(|launches| !launches.is_empty()).map(<[_]>::to_vec)
        });
        self.parts.iter().all(Vec::is_empty).then(|| steps.collect())
    }

    /// The last two `bases` are the scratch memory and the constants.
    pub fn run(&self, plan: &Plan, bases: &[u64], queue: &mut dyn Queue) -> Result<()> {
        for ((step, launches), parts) in plan.steps.iter().zip(&self.launches).zip(&self.parts) {
            let address = |buffer, offset| {
                let Argument { base, offset } = element(plan, &self.starts, buffer, offset);
                bases[base].wrapping_add_signed(offset)
            };
            let &[.., scratch, constants] = bases else { unreachable!("a run has scratch memory and constants") };
            match step {
                Step::Loop(repeated) => run_slices(repeated, parts, &address, [scratch, constants], queue)?,
                Step::Scan(scan) if launches.is_empty() => {
                    let ports =
                        scan.ports.iter().map(|port| port.map_or(0, |(buffer, offset)| address(buffer, offset)));
                    run_scan(scan, parts, &ports.collect::<Vec<_>>(), [scratch, constants], queue)?;
                }
                _ => launches.iter().try_for_each(|launch| queue.launch(launch, bases))?,
            }
        }
        Ok(())
    }
}

fn run_slices(
    repeated: &Loop,
    parts: &[Sequence],
    address: &dyn Fn(crate::kernel::BufferId, i64) -> u64,
    [scratch, constants]: [u64; 2],
    queue: &mut dyn Queue,
) -> Result<()> {
    let total = |index: usize| scratch + repeated.total_start(index) as u64;
    let address = |argument: &plan::Argument, mut iteration: usize| match *argument {
        plan::Argument::Term => total(repeated.totals),
        plan::Argument::Total(index) => total(index),
        plan::Argument::Moving { buffer, mut offset, ref strides } => {
            for (axis, stride) in repeated.axes.iter().zip(strides).rev() {
                offset += (iteration % axis.count) as i64 * stride;
                iteration /= axis.count;
            }
            address(buffer, offset)
        }
    };
    for iteration in 0..repeated.iterations() {
        for call in repeated.calls.iter().filter(|call| call.is_due(iteration % repeated.terms, repeated.terms)) {
            let addresses = call.arguments.iter().map(|argument| address(argument, iteration));
            let bases: Vec<u64> = addresses.chain([scratch + repeated.calls_start() as u64, constants]).collect();
            parts[call.part].run(&repeated.parts[call.part].plan, &bases, queue)?;
        }
    }
    Ok(())
}

fn run_scan(
    scan: &Scan,
    parts: &[Sequence],
    ports: &[u64],
    [scratch, constants]: [u64; 2],
    queue: &mut dyn Queue,
) -> Result<()> {
    let (recurrence, own) = (&scan.recurrence, scratch + scan.workspace as u64);
    assert_eq!(recurrence.blocks, 1, "a launch takes the whole batch");
    let make = |calls: &[Call], done: usize, end: usize, queue: &mut dyn Queue| {
        for call in calls.iter().filter(|call| end.is_multiple_of(call.period)) {
            for round in 0..call.rounds as i64 {
                let address = |place: &Place| {
                    let offset = place.offset + done as i64 * place.per_step + round * place.per_round;
                    place.port.map_or(own, |port| ports[port]).wrapping_add_signed(offset)
                };
                let rest = [scratch + start_of_parts(scan) as u64, constants];
                let bases: Vec<u64> = call.arguments.iter().map(address).chain(rest).collect();
                parts[call.part].run(&recurrence.parts[call.part].plan, &bases, queue)?;
            }
        }
        Ok(())
    };
    let (opening, chunks) = recurrence.chunks.split_first().expect("the first chunk opens");
    make(&opening.calls, 0, 0, queue)?;
    let (mut done, steps) = (0, scan.steps.unwrap_or(usize::MAX));
    for chunk in chunks {
        while steps - done >= chunk.steps && recurrence.flag.map_or(Ok(1), |flag| queue.read(own + flag as u64))? != 0 {
            make(&chunk.calls, done, done + chunk.steps, queue)?;
            done += chunk.steps;
        }
    }
    make(&recurrence.closing, 0, 0, queue)
}
