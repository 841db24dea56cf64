//! Gives each group of a plan a function and a launch. Equal groups share their function.

use einjit_ir::Result;
use rustc_hash::FxHashMap;

use super::routine::Routine;
use super::{Argument, Function, Launch, VECTOR_ALIGNMENT, element, emit, place_buffers, schedule};
use crate::kernel::{Access, BufferId};
use crate::plan::{self, Plan, Step};

#[derive(Default)]
pub(super) struct Launches {
    pub functions: Vec<Function>,
    pub steps: Vec<Vec<Launch>>,
    pub constants: Vec<u8>,
    by_routine: FxHashMap<Routine, (usize, u32)>,
    by_text: FxHashMap<String, usize>,
}

impl Launches {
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
                let (routine, accesses) = Routine::of_group(group, |access| is_aligned(access.buffer, access.offset))?;
                let (function, thread_blocks) = self.function(routine)?;
                let argument = |access: &Access| element(plan, starts, access.buffer, access.offset);
                launches.push(Launch { function, thread_blocks, arguments: accesses.iter().map(argument).collect() });
            }
            self.steps.push(launches);
        }
        Ok(())
    }

    fn function(&mut self, routine: Routine) -> Result<(usize, u32)> {
        if let Some(&known) = self.by_routine.get(&routine) {
            return Ok(known);
        }
        let (new, thread_blocks) = emit::function(&routine, &schedule::choose(&routine))?;
        let position = *self.by_text.entry(new.text.clone()).or_insert(self.functions.len());
        self.functions.extend((position == self.functions.len()).then_some(new));
        self.by_routine.insert(routine, (position, thread_blocks));
        Ok((position, thread_blocks))
    }
}
