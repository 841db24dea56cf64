//! The verifier. It checks that:
//!
//! - every operand is defined before the instruction that reads it;
//! - every instruction's type is the one that its operation and operands give, which also means that the
//!   operands' number, element types, ranks and known extents fit, and that axes, indices and paths are valid;
//! - every type is within the limits on rank and size;
//! - `inputs` lists exactly the `Input` instructions, in order, and each knows its position;
//! - inputs have distinct names, no operands and no inferred extent;
//! - every named extent comes from an earlier input;
//! - there is at least one output, and each is a value of the program with a distinct name;
//! - every instruction has an origin;
//! - a loop's results follow it in order, and its body keeps all of this too once its extents are known.

use rustc_hash::FxHashSet;

use crate::error::bail;
use crate::infer::{self, Operands};
use crate::{BackendProgram, Error, ErrorKind, Extent, Op, Result, Value};

/// What the inputs so far have declared.
#[derive(Default)]
struct Declared<'a> {
    inputs: FxHashSet<&'a str>,
    extents: FxHashSet<&'a str>,
}

impl BackendProgram {
    /// Checks the program's invariants. The builder keeps them, so a failure is a bug in einjit.
    pub fn verify(&self) -> Result<()> {
        if self.origins.len() != self.instructions.len() {
            bail!(Internal, "invalid program: the origins do not match the instructions");
        }
        let mut declared = Declared::default();
        for (value, _) in self.instructions() {
            self.verify_instruction(value, &mut declared).map_err(|error| {
                let message = format!("invalid program: instruction {}: {}", value.index(), error.message());
                self.locate(value, Error::new(ErrorKind::Internal, message))
            })?;
        }
        if declared.inputs.len() != self.inputs.len() {
            bail!(Internal, "invalid program: it lists an input that it does not declare");
        }
        if self.outputs.is_empty() || self.outputs.iter().any(|output| output.index() >= self.instructions.len()) {
            bail!(Internal, "invalid program: an output is missing");
        }
        if self.output_names.iter().collect::<FxHashSet<_>>().len() != self.outputs.len() {
            bail!(Internal, "invalid program: the outputs lack distinct names");
        }
        Ok(())
    }

    fn verify_instruction<'a>(&'a self, value: Value, declared: &mut Declared<'a>) -> Result<()> {
        let instruction = self.instruction(value);
        if instruction.operands.iter().any(|&operand| operand >= value) {
            bail!(Internal, "it reads a value that is not yet defined");
        }
        let mut named = instruction.ty.extents.iter().filter_map(|extent| match extent {
            Extent::Named(name) => Some(&**name),
            _ => None,
        });
        if let Op::Input { position, .. } = instruction.op {
            if position != declared.inputs.len() || self.inputs.get(position) != Some(&value) {
                bail!(Internal, "the input is not at position {position}");
            }
            if !self.name(value).is_some_and(|name| declared.inputs.insert(name)) {
                bail!(Internal, "the input lacks a distinct name");
            }
            if !instruction.operands.is_empty() || instruction.ty.extents.contains(&Extent::Inferred) {
                bail!(Internal, "the input has an operand or an inferred extent");
            }
            declared.extents.extend(named);
            return instruction.ty.check_size();
        }
        if let Some(name) = named.find(|name| !declared.extents.contains(name)) {
            bail!(Internal, "no input has the extent `{name}`");
        }
        if let Op::Loop(repeated) = &instruction.op {
            let op_of = |index| self.instructions.get(value.result(index).index()).map(|result| &result.op);
            if !(0..repeated.results()).all(|index| op_of(index) == Some(&Op::LoopResult { index })) {
                bail!(Internal, "its results do not follow it");
            }
            repeated.body.is_known().then(|| repeated.body().verify()).transpose()?;
        }
        let inferred = infer::result_type(&instruction.op, Operands::new(self, &instruction.operands))?;
        if inferred != instruction.ty {
            bail!(Internal, "its type is {}, but its operands give {inferred}", instruction.ty);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::{BackendProgram, DType, Semiring, TensorType, Value};

    #[test]
    fn each_broken_invariant_is_found() {
        let types = [TensorType::new(DType::F32, [2, 3]), TensorType::new(DType::F32, [3])];
        let sound = BackendProgram::einsum("ij,j", &types, Semiring::Sum, None).unwrap();
        sound.verify().unwrap();
        type Damage = fn(&mut BackendProgram);
        let cases: [(Damage, &str); 7] = [
            (|program| program.instructions[2].operands[0] = Value(2), "not yet defined"),
            (|program| program.instructions[2].ty.dtype = DType::F64, "operands give f32[2]"),
            (|program| program.instructions[2].ty.extents[0] = "n".into(), "no input has the extent `n`"),
            (|program| program.instructions[1].ty.extents[0] = 4.into(), "label `j`"),
            (|program| program.inputs.swap(0, 1), "not at position 0"),
            (|program| program.origins[1].name = Some("operand0".into()), "distinct name"),
            (|program| program.outputs[0] = Value(9), "an output is missing"),
        ];
        for (damage, words) in cases {
            let mut program = sound.clone();
            damage(&mut program);
            let error = program.verify().unwrap_err();
            assert!(error.message().contains(words), "{error}");
        }
    }
}
