//! What a front end needs that builds programs from the functions of another language.

use std::sync::Arc;

use super::Builder;
use crate::source::{Location, Span};
use crate::{BackendProgram, Error, ErrorKind, Op, Result, Value};

impl Builder {
    /// Makes the errors of the instructions that follow point at `location`, now and when the program runs.
    pub fn set_location(&mut self, location: Option<&Location>) {
        self.span = location.and_then(|location| {
            let source = self.program.source.get_or_insert_default();
            source.quoted.get(location).copied().or_else(|| Arc::make_mut(source).quote(location))
        });
    }

    /// What makes empty builders for the same calls as this one has had. Their programs share the text of its locations.
    #[doc(hidden)]
    pub fn blanks(&self) -> impl Fn() -> Self + Send + Sync + use<> {
        let (source, instructions) = (self.program.source.clone(), self.program.instructions.len());
        move || {
            let mut blank = Self::new();
            blank.program.source.clone_from(&source);
            blank.program.instructions.reserve_exact(instructions);
            blank.program.origins.reserve_exact(instructions);
            blank
        }
    }

    /// Adds what `program` computes from `inputs`, with its transforms carried out, and returns its outputs.
    pub fn inline(&mut self, program: &BackendProgram, inputs: &[Value]) -> Result<Vec<Value>> {
        self.check_values(inputs)?;
        let unbound = || Error::new(ErrorKind::Value, "only arrays of known shapes can be passed to a program");
        let shapes = inputs.iter().map(|&input| self.shape(input).ok_or_else(unbound)).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> =
            inputs.iter().zip(&shapes).map(|(&input, shape)| (self.ty(input).dtype, &shape[..])).collect();
        let specialized = self.located(program.specialize(&types))?;
        let (program, caller) = (specialized.with_composites().program(), self.span);
        program.unprotected.iter().for_each(|note| self.program.note_unprotected(note.clone()));
        let outputs = self.copy_in(program, inputs, caller);
        self.span = caller;
        outputs
    }

    /// What has no place in the text of `program` gets that of the `caller`.
    fn copy_in(&mut self, program: &BackendProgram, inputs: &[Value], caller: Option<Span>) -> Result<Vec<Value>> {
        let is_needed = program.needed_by(program.outputs());
        let (mut copies, mut results) = (vec![Value(0); is_needed.len()], Vec::new());
        for (value, instruction) in program.instructions().filter(|(value, _)| is_needed[value.index()]) {
            if let Op::Input { position, .. } = instruction.op {
                copies[value.index()] = inputs[position];
                continue;
            }
            match program.place_of(value) {
                Some(place) => self.set_location(Some(&place.location())),
                None => self.span = caller,
            }
            let operands: Vec<Value> = instruction.operands.iter().map(|operand| copies[operand.index()]).collect();
            copies[value.index()] = match instruction.op {
                Op::Loop(ref repeated) => {
                    let (open, inputs) = self.reopen(repeated, &operands)?;
                    let outputs = self.copy_in(repeated.body(), &inputs, caller);
                    results = self.close_loop(open, outputs, repeated.repetition.clone())?;
                    Value(results[0].0 - 1)
                }
                Op::LoopResult { index } => results[index],
                _ => self.append(instruction.op.clone(), &operands, instruction.ty.clone()),
            };
        }
        Ok(program.outputs().iter().map(|output| copies[output.index()]).collect())
    }
}
