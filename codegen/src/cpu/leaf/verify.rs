//! The invariants of a leaf's code, which both emitters rely on.
//!
//! 1. Loops and conditions nest, and a loop runs at least once.
//! 2. A pointer is set before it is used.
//! 3. A register is defined before it is used, and not inside a loop or condition that has ended.
//! 4. A register that is used inside a later loop is a running total: one that is defined again.
//! 5. Loads and stores stay within a vector's lanes. An operation is one that the registers have.

use super::code::{Address, Amount, Code, Inst, Op, Reg};
use crate::kernel::{MAX_OPERANDS, ensure};

impl Code {
    pub(in crate::cpu) fn verify(&self) -> Result<(), String> {
        let (width, mut is_set) = (self.registers.lanes, [false; MAX_OPERANDS]);
        self.record.into_iter().for_each(|pointer| is_set[pointer] = true);
        let mut definitions = vec![0; self.virtual_registers];
        for instruction in &self.instructions {
            if let Inst::Define(reg, ..) = instruction {
                definitions[*reg as usize] += 1;
            }
        }
        // A scope is named by the position of its first instruction. Each register has that of its first definition.
        let (mut scopes, mut homes) = (vec![(usize::MAX, false)], vec![None; self.virtual_registers]);
        for (position, instruction) in self.instructions.iter().enumerate() {
            let (mut used, mut addresses): (Vec<Reg>, Vec<Address>) = Default::default();
            match *instruction {
                Inst::Point { pointer, .. } => is_set[pointer] = true,
                Inst::Advance { pointer, .. } => ensure!(is_set[pointer], "{position} moves a pointer that is not set"),
                Inst::Loop(Amount::Fixed(count), may_skip) => {
                    ensure!(count >= i64::from(!may_skip), "the loop at {position} never runs")
                }
                Inst::Loop(Amount::Word(_), _) => ensure!(self.record.is_some(), "{position} has no record to read"),
                Inst::EndLoop | Inst::EndIf => {
                    let is_loop = matches!(instruction, Inst::EndLoop);
                    ensure!(
                        scopes.len() > 1 && scopes.pop().is_some_and(|scope| scope.1 == is_loop),
                        "{position} ends nothing"
                    );
                }
                Inst::IfAny(reg, _) => used.push(reg),
                Inst::Prefetch(address, _) => addresses.push(address),
                Inst::Define(_, _, op) => {
                    op.map_arguments(|reg| {
                        used.push(reg);
                        reg
                    });
                    if let Op::Load(address, lanes) | Op::Broadcast(address, lanes) = op {
                        ensure!((1..=width).contains(&lanes), "{position} loads {lanes} lanes");
                        addresses.push(address);
                    }
                    ensure!(
                        !matches!(op, Op::Permute(..) | Op::RoundToHalf(_)) || self.registers.is_wide(),
                        "{position} needs wide vectors"
                    );
                    ensure!(
                        !matches!(op, Op::Choose(..) | Op::KeepNan(..)) || self.registers.has_masks(),
                        "{position} needs masks"
                    );
                    ensure!(!matches!(op, Op::Circular(..)) || width == 1, "{position} is scalar");
                }
                Inst::Store(reg, _, ref runs) => {
                    ensure!(runs.iter().all(|run| run.first + run.lanes <= width), "{position} stores too many lanes");
                    used.push(reg);
                    addresses.extend(runs.iter().map(|run| run.address));
                }
            }
            let mut pointers =
                addresses.iter().flat_map(|at| at.index.map(|index| index.pointer).into_iter().chain([at.pointer]));
            ensure!(pointers.all(|pointer| is_set[pointer]), "{position} uses a pointer that is not set");
            for reg in used {
                let depth = scopes.iter().position(|scope| Some(scope.0) == homes[reg as usize]);
                let Some(depth) = depth else {
                    return Err(format!("{position} uses {reg}, which is not defined there"));
                };
                let is_in_later_loop = scopes[depth + 1..].iter().any(|scope| scope.1);
                ensure!(
                    !is_in_later_loop || definitions[reg as usize] > 1,
                    "{reg} lives into the loop around {position}"
                );
            }
            match *instruction {
                Inst::Define(reg, ..) => drop(homes[reg as usize].get_or_insert(scopes[scopes.len() - 1].0)),
                Inst::Loop(..) | Inst::IfAny(..) => scopes.push((position, matches!(instruction, Inst::Loop(..)))),
                _ => {}
            }
        }
        ensure!(scopes.len() == 1, "a loop or a condition never ends");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use einjit_ir::DType;

    use super::*;
    use crate::cpu::target::Registers;

    fn verdict(instructions: &[Inst]) -> Result<(), String> {
        let registers = Registers { lanes: 8, size: 4, count: 16 };
        Code { registers, instructions: instructions.to_vec(), virtual_registers: 2, pointers: 1, record: None }
            .verify()
    }

    #[test]
    fn damaged_code_is_refused() {
        let point = || Inst::Point { pointer: 0, argument: Some(0) };
        let load = |lanes| {
            Inst::Define(
                0,
                DType::F32,
                Op::Load(Address { pointer: 0, offset: 0, index: None, dtype: DType::F32 }, lanes),
            )
        };
        let twice = || Inst::Loop(Amount::Fixed(2), false);
        let root = || Inst::Define(1, DType::F32, Op::Sqrt(0));
        assert_eq!(verdict(&[point(), twice(), load(8), root(), Inst::EndLoop]), Ok(()));
        for (instructions, cause) in [
            (vec![load(8)], "not set"),
            (vec![point(), load(9)], "9 lanes"),
            (vec![point(), twice(), load(8), Inst::EndLoop, root()], "not defined"),
            (vec![point(), load(8), twice(), root(), Inst::EndLoop], "lives into"),
            (vec![twice(), Inst::EndIf], "ends nothing"),
            (vec![twice()], "never ends"),
        ] {
            assert!(verdict(&instructions).unwrap_err().contains(cause), "{cause}");
        }
    }
}
