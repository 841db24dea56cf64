//! Gives each group of a plan a function and a launch. Equal groups share their function.

use einjit_ir::Result;
use rustc_hash::FxHashMap;

use super::chain::Chain;
use super::routine::Routine;
use super::{Argument, Function, Launch, VECTOR_ALIGNMENT, element, emit, place_buffers, schedule};
use crate::kernel::BufferId;
use crate::plan::{self, Plan, Step};

#[derive(Default)]
pub(super) struct Launches {
    pub functions: Vec<Function>,
    pub steps: Vec<Vec<Launch>>,
    pub constants: Vec<u8>,
    has_tensor_cores: bool,
    by_routine: FxHashMap<Routine, (usize, u32)>,
    by_text: FxHashMap<String, usize>,
}

impl Launches {
    pub fn new(has_tensor_cores: bool) -> Self {
        Self { has_tensor_cores, ..Self::default() }
    }

    /// `aligned` says for the first bases whether they are aligned for vectors. All others are.
    pub fn add(&mut self, plan: &Plan, starts: &[Argument], aligned: &[bool]) -> Result<()> {
        let is_aligned = |buffer: BufferId, offset: i64| {
            let Argument { base, offset } = element(plan, starts, buffer, offset);
            offset % VECTOR_ALIGNMENT as i64 == 0 && aligned.get(base) != Some(&false)
        };
        let stays_aligned = |argument: &plan::Argument| match *argument {
            plan::Argument::Moving { buffer, offset, ref strides } => {
                is_aligned(buffer, offset) && strides.iter().all(|stride| is_aligned(buffer, offset + stride))
            }
            plan::Argument::Term | plan::Argument::Total(_) => true,
        };
        for step in &plan.steps {
            if let Step::Loop(repeated) = step {
                for (number, part) in repeated.parts.iter().enumerate() {
                    let calls = || repeated.calls.iter().filter(|call| call.part == number);
                    let is_always = |position: usize| calls().all(|call| stays_aligned(&call.arguments[position]));
                    let aligned: Vec<bool> = (0..=part.plan.inputs).map(is_always).collect();
                    let starts = place_buffers(&part.plan, 1, &mut self.constants);
                    self.add(&part.plan, &starts, &aligned)?;
                }
                continue;
            }
            let mut launches = Vec::new();
            for group in step.groups() {
                let ((function, thread_blocks), places) = if group.members.len() == 1 || group.has_epilogue {
                    let (routine, accesses) =
                        Routine::of_group(group, |access| is_aligned(access.buffer, access.offset))?;
                    (self.of_routine(routine)?, accesses.iter().map(|access| (access.buffer, access.offset)).collect())
                } else {
                    let chain = Chain::new(plan, group, is_aligned);
                    let places: Vec<_> = chain.parameters.iter().map(|each| (each.buffer, each.offset)).collect();
                    (self.intern(emit::chain::function(&chain)?), places)
                };
                let arguments = places.into_iter().map(|(buffer, offset)| element(plan, starts, buffer, offset));
                launches.push(Launch { function, thread_blocks, arguments: arguments.collect() });
            }
            self.steps.push(launches);
        }
        Ok(())
    }

    fn of_routine(&mut self, routine: Routine) -> Result<(usize, u32)> {
        if let Some(&known) = self.by_routine.get(&routine) {
            return Ok(known);
        }
        let new = self.intern(emit::function(&routine, &schedule::choose(&routine, self.has_tensor_cores))?);
        self.by_routine.insert(routine, new);
        Ok(new)
    }

    fn intern(&mut self, (new, thread_blocks): (Function, u32)) -> (usize, u32) {
        let position = *self.by_text.entry(new.text.clone()).or_insert(self.functions.len());
        self.functions.extend((position == self.functions.len()).then_some(new));
        (position, thread_blocks)
    }
}
