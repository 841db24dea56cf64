//! Hands values from one piece to the next in registers. A loop's step is one long chain, and a trip through memory
//! would be its slowest link.

use rustc_hash::FxHashMap;

use super::code::{Address, Code, Inst, Op, Reg};
use crate::kernel::MAX_OPERANDS;

/// Later broadcasts from one register can wait for memory, and leave the shuffle unit to others.
const MOST_SHUFFLES: u8 = 4;

/// An argument, or the staging buffer, and bytes from its start.
type Element = (Option<usize>, i64);

impl Code {
    /// Replaces the loads of what the same stretch of straight code has stored. No two arguments may overlap.
    pub(in crate::cpu) fn forward_stores(&mut self) {
        let is_held = self.rename_straight_totals();
        let (size, width) = (self.registers.size as i64, self.registers.lanes);
        // A pointer is `None` once it has moved.
        let (mut pointers, mut stored) = ([None; MAX_OPERANDS], FxHashMap::<Element, (Reg, usize)>::default());
        let (mut same, mut shuffles): (Vec<Reg>, _) = ((0..is_held.len() as Reg).collect(), vec![0; is_held.len()]);
        let mut old = std::mem::take(&mut self.instructions).into_iter();
        while let Some(mut instruction) = old.next() {
            let element = |at: Address, lane: usize| {
                let fills_lanes = at.index.is_none() && at.dtype.size() as i64 == size && size >= 4;
                Some((pointers[at.pointer].filter(|_| fills_lanes)?, at.offset + lane as i64 * size))
            };
            let find = |at, lane| stored.get(&element(at, lane)?).copied();
            match instruction {
                Inst::Point { pointer, argument } => {
                    pointers[pointer] = Some(argument);
                    // A guard relies on zeros in the lanes that it does not load.
                    let mut piece = old.as_slice().iter().skip_while(|next| matches!(next, Inst::Point { .. }));
                    if let Some(Inst::IfAny(..)) =
                        piece.find(|next| ends_stretch(next) || matches!(next, Inst::Point { .. }))
                    {
                        stored.clear();
                    }
                }
                Inst::Advance { pointer, .. } => {
                    pointers[pointer] = None;
                    stored.clear();
                }
                Inst::Define(target, _, ref mut op) => {
                    *op = op.map_arguments(|reg| same[reg as usize]);
                    if let Op::Load(at, count) | Op::Broadcast(at, count) = *op
                        && let Some((source, first)) = find(at, 0)
                        && (1..count).all(|lane| find(at, lane) == Some((source, first + lane)))
                    {
                        if first == 0 && matches!(op, Op::Load(..)) {
                            same[target as usize] = source;
                            continue;
                        }
                        if shuffles[source as usize] < MOST_SHUFFLES {
                            shuffles[source as usize] += 1;
                            *op = Op::Permute(
                                source,
                                (0..width).map(|lane| ((first + lane % count) as u64) << (4 * lane)).sum(),
                            );
                        }
                    }
                }
                Inst::Store(ref mut value, _, ref runs) => {
                    *value = same[*value as usize];
                    for (run, lane) in runs.iter().flat_map(|run| (0..run.lanes).map(move |lane| (run, lane))) {
                        match element(run.address, lane) {
                            Some(element) if is_held[*value as usize] && run.gaps == 0 => {
                                stored.insert(element, (*value, run.first + lane));
                            }
                            Some(element) => _ = stored.remove(&element),
                            None => stored.clear(),
                        }
                    }
                }
                Inst::Prefetch(..) => {}
                _ => {
                    if let Inst::IfAny(value, _) = &mut instruction {
                        *value = same[*value as usize];
                    }
                    stored.clear();
                }
            }
            self.instructions.push(instruction);
        }
    }

    /// Gives each definition of a total a register of its own, unless a loop needs the total. Says for each register
    /// whether a later piece may use it: a total would never give way, and a load is made where it is used.
    fn rename_straight_totals(&mut self) -> Vec<bool> {
        let (mut first_stretch, mut stays) = (vec![None; self.virtual_registers], vec![false; self.virtual_registers]);
        for (stretch, instructions) in self.instructions.split(ends_stretch).enumerate() {
            for instruction in instructions {
                if let Inst::Define(reg, ..) = *instruction {
                    stays[reg as usize] |= *first_stretch[reg as usize].get_or_insert(stretch) != stretch;
                }
            }
        }
        let (mut names, mut is_held): (Vec<Reg>, _) = ((0..stays.len() as Reg).collect(), vec![false; stays.len()]);
        for instruction in &mut self.instructions {
            match instruction {
                Inst::Define(reg, _, op) => {
                    *op = op.map_arguments(|reg| names[reg as usize]);
                    if !stays[*reg as usize] {
                        names[*reg as usize] = is_held.len() as Reg;
                        *reg = is_held.len() as Reg;
                        is_held.push(!matches!(op, Op::Load(..)));
                    }
                }
                Inst::Store(reg, ..) | Inst::IfAny(reg, _) => *reg = names[*reg as usize],
                _ => {}
            }
        }
        self.virtual_registers = is_held.len();
        is_held
    }
}

fn ends_stretch(instruction: &Inst) -> bool {
    !matches!(instruction, Inst::Point { .. } | Inst::Prefetch(..) | Inst::Define(..) | Inst::Store(..))
}
