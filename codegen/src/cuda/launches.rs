//! Gives each group of a plan a function and a launch. Equal groups share their function.

use einjit_ir::Result;
use rustc_hash::FxHashMap;

use super::chain::Chain;
use super::emit::Written;
use super::numbers::Literals;
use super::routine::Routine;
use super::sequence::Sequence;
use super::small_loop::{self, SmallLoop};
use super::{Argument, Function, Launch, VECTOR_ALIGNMENT, element, emit, place_buffers, schedule};
use crate::kernel::BufferId;
use crate::plan::recurrence::{Place, Scan};
use crate::plan::{self, Plan, Step};

#[derive(Default)]
pub(super) struct Launches {
    pub functions: Vec<Function>,
    pub constants: Vec<u8>,
    has_tensor_cores: bool,
    /// Whether the call is one of few, so that all its functions may be for its own shapes.
    is_round: bool,
    /// Each without its arguments.
    by_routine: FxHashMap<Routine, Launch>,
    by_text: FxHashMap<String, usize>,
}

impl Launches {
    pub fn new(has_tensor_cores: bool, is_round: bool) -> Self {
        Self { has_tensor_cores, is_round, ..Self::default() }
    }

    /// `aligned` says for each input and output whether it is aligned for vectors. All other bases are.
    pub fn add(&mut self, plan: &Plan, aligned: &[bool]) -> Result<Sequence> {
        let starts = &place_buffers(plan, aligned.len() - plan.inputs, &mut self.constants);
        let is_aligned_at =
            |Argument { base, offset }| offset % VECTOR_ALIGNMENT as i64 == 0 && aligned.get(base) != Some(&false);
        let is_aligned = |buffer: BufferId, offset: i64| is_aligned_at(element(plan, starts, buffer, offset));
        let stays_aligned = |argument: &plan::Argument| match *argument {
            plan::Argument::Moving { buffer, offset, ref strides } => {
                is_aligned(buffer, offset) && strides.iter().all(|stride| is_aligned(buffer, offset + stride))
            }
            plan::Argument::Term | plan::Argument::Total(_) => true,
        };
        let (mut steps, mut parts, round) = (Vec::new(), Vec::new(), Literals::round_in(plan));
        for step in &plan.steps {
            if let Step::Scan(scan) = step
                && small_loop::suits(&scan.recurrence)
            {
                let port = |port: &Option<_>| port.map(|(buffer, offset)| element(plan, starts, buffer, offset));
                let ports: Vec<_> = scan.ports.iter().map(port).collect();
                steps.push(self.of_small_loop(scan, &ports, aligned.len(), &is_aligned_at)?);
                parts.push(Vec::new());
                continue;
            }
            let aligned_in_calls = |part: usize| -> Vec<Vec<bool>> {
                match step {
                    Step::Groups(_) => Vec::new(),
                    Step::Loop(repeated) => {
                        let calls = repeated.calls.iter().filter(|call| call.part == part);
                        calls.map(|call| call.arguments.iter().map(stays_aligned).collect()).collect()
                    }
                    Step::Scan(scan) => {
                        let stays_aligned = |place: &Place| {
                            [place.offset, place.per_step, place.per_round]
                                .iter()
                                .all(|bytes| bytes % VECTOR_ALIGNMENT as i64 == 0)
                                && place
                                    .port
                                    .and_then(|port| scan.ports[port])
                                    .is_none_or(|(buffer, offset)| is_aligned(buffer, offset))
                        };
                        let calls = scan.recurrence.calls().filter(|call| call.part == part);
                        calls.map(|call| call.arguments.iter().map(stays_aligned).collect()).collect()
                    }
                }
            };
            let add = |(number, part): (usize, &Plan)| {
                let both = |all: Vec<bool>, one: Vec<bool>| all.iter().zip(one).map(|(&all, one)| all && one).collect();
                let uncalled = || vec![true; part.inputs + part.outputs()];
                self.add(part, &aligned_in_calls(number).into_iter().reduce(both).unwrap_or_else(uncalled))
            };
            parts.push(step.parts().enumerate().map(add).collect::<Result<_>>()?);
            let mut launches = Vec::new();
            for group in step.groups() {
                let is_exact = self.is_round || schedule::is_long(group);
                let literals = if is_exact { &Literals::All } else { &round };
                let (launch, places) = if group.members.len() == 1 || group.has_epilogue {
                    let (routine, accesses) =
                        Routine::of_group(group, |access| is_aligned(access.buffer, access.offset))?;
                    let places = accesses.iter().map(|access| (access.buffer, access.offset)).collect();
                    (self.of_routine(routine.with_literals(literals))?, places)
                } else {
                    let chain = Chain::new(plan, group, literals, is_aligned);
                    let places: Vec<_> = chain.parameters.iter().map(|each| (each.buffer, each.offset)).collect();
                    (self.intern(emit::chain::function(&chain)?), places)
                };
                let arguments = places.into_iter().map(|(buffer, offset)| element(plan, starts, buffer, offset));
                launches.push(Launch { arguments: arguments.collect(), ..launch });
            }
            steps.push(launches);
        }
        Ok(Sequence { starts: starts.clone(), launches: steps, parts })
    }

    /// The loop's launch, and then those that add up its totals.
    fn of_small_loop(
        &mut self,
        scan: &Scan,
        ports: &[Option<Argument>],
        scratch: usize,
        is_aligned: &dyn Fn(Argument) -> bool,
    ) -> Result<Vec<Launch>> {
        let small = SmallLoop::new(scan, ports, scratch, &mut self.constants, is_aligned)?;
        let launch = self.intern(emit::small_loop::function(&small)?);
        let mut launches = vec![Launch { arguments: small.arguments, ..launch }];
        for (routine, arguments) in small.totals {
            launches.push(Launch { arguments, ..self.of_routine(routine)? });
        }
        Ok(launches)
    }

    fn of_routine(&mut self, routine: Routine) -> Result<Launch> {
        if let Some(known) = self.by_routine.get(&routine) {
            return Ok(known.clone());
        }
        let new = self.intern(emit::function(&routine, &schedule::choose(&routine, self.has_tensor_cores))?);
        self.by_routine.insert(routine, new.clone());
        Ok(new)
    }

    fn intern(&mut self, Written { function: new, thread_blocks, numbers }: Written) -> Launch {
        let function = *self.by_text.entry(new.text.clone()).or_insert(self.functions.len());
        self.functions.extend((function == self.functions.len()).then_some(new));
        Launch { function, thread_blocks, arguments: Vec::new(), numbers }
    }
}
