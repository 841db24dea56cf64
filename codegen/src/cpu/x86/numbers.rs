//! Keeps the numbers that a form's loops use most in the general registers that its operands leave free.

use iced_x86::{MemoryOperand, Register};
use smallvec::SmallVec;

use super::{ARGUMENTS, POINTERS, STAGING};
use crate::cpu::leaf::code::{Amount, Code, Inst, Op};

/// A use counts so many times more for each loop around it.
const USES_PER_LOOP: u64 = 8;

#[derive(Default)]
pub(super) struct Numbers {
    record: Register,
    /// Each by its place in the record.
    pub held: SmallVec<[(i64, Register); 8]>,
}

impl Numbers {
    pub fn of(code: &Code) -> Self {
        let Some(record) = code.record else { return Self::default() };
        let (mut uses, mut weight) = (SmallVec::<[(u64, i64); 32]>::new(), 1_u64);
        for instruction in &code.instructions {
            let mut note = |place: i64| match uses.iter_mut().find(|(_, old)| *old == place) {
                Some((count, _)) => *count = count.saturating_add(weight),
                None => uses.push((weight, place)),
            };
            match instruction {
                Inst::Advance { bytes: Amount::Word(place), .. } => note(*place),
                Inst::Define(_, _, Op::Load(address, _) | Op::Broadcast(address, _)) => {
                    address.index.filter(|index| index.pointer == record).into_iter().for_each(|at| note(at.offset));
                }
                Inst::Store(_, _, runs) => {
                    let indices = runs.iter().filter_map(|run| run.address.index);
                    indices.filter(|index| index.pointer == record).for_each(|at| note(at.offset));
                }
                Inst::Loop(..) => weight = weight.saturating_mul(USES_PER_LOOP),
                Inst::EndLoop => weight /= USES_PER_LOOP,
                _ => {}
            }
        }
        uses.retain(|(count, _)| *count >= USES_PER_LOOP);
        uses.sort_unstable_by(|a, b| b.cmp(a));
        // A form is one piece, so it needs its arguments only until its pointers are set.
        let free = [ARGUMENTS, STAGING].into_iter().chain(POINTERS[record + 1..].iter().copied());
        Self { record: POINTERS[record], held: uses.iter().map(|&(_, place)| place).zip(free).collect() }
    }

    pub fn register(&self, place: i64) -> Option<Register> {
        self.held.iter().find(|held| held.0 == place).map(|held| held.1)
    }

    pub fn in_memory(&self, place: i64) -> MemoryOperand {
        MemoryOperand::with_base_displ(self.record, place)
    }
}
