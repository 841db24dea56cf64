//! A program's derivative as two programs, for callers that learn the cotangents only after the forward run.

use super::Tape;
use crate::names::UniqueNames;
use crate::passes::pairwise::{Purpose, split_einsums};
use crate::passes::rewriter::Rewriter;
use crate::{BackendProgram, Op, Result, Role, Specialized, Value};

impl Specialized {
    /// The programs `(forward, backward)` that give gradients for the named inputs, for any cotangents.
    ///
    /// `forward` takes this program's inputs, and gives its outputs followed by some saved values. `backward` takes
    /// the inputs, the saved values and a cotangent for each output, and gives one gradient per name. Both are
    /// ordinary programs, so they can be differentiated again.
    pub fn forward_backward(&self, names: &[impl AsRef<str>]) -> Result<(BackendProgram, BackendProgram)> {
        let program = split_einsums(self.with_composites().clone(), Purpose::Gradient)?;
        let joint = Joint::record(&program, names, &[], |_| true)?;
        let (saved, inputs) = (joint.worth_saving(|_| false), Vec::from_iter(0..joint.input_count));
        Ok((joint.forward(&saved)?, joint.backward(&inputs, &saved, names, &vec![true; names.len()])?))
    }
}

/// Both directions in one program, from the inputs and the cotangents to the gradients.
///
/// The forward half comes first. Its values have the same numbers whichever cotangents there are.
pub(super) struct Joint {
    pub program: Specialized,
    /// The outputs of the forward half.
    pub outputs: Vec<Value>,
    /// The inputs that the gradients are for.
    pub wanted: Vec<Value>,
    /// For each value of the forward half, whether it depends smoothly on a wanted input.
    pub is_active: Vec<bool>,
    input_count: usize,
    output_names: Vec<String>,
}

impl Joint {
    /// `is_seeded` says which have a cotangent, by position, of the outputs followed by `saved`.
    pub fn record(
        program: &Specialized,
        names: &[impl AsRef<str>],
        saved: &[Value],
        is_seeded: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut tape = Tape::record(program, names)?;
        let (mut taken, output_names) = (input_names(program), program.program().output_names());
        let saved_names = (0..saved.len()).map(|index| format!("saved{index}"));
        let results = tape.outputs.iter().chain(saved).zip(output_names.iter().cloned().chain(saved_names));
        let mut seeds = Vec::new();
        for (_, (&result, name)) in results.enumerate().filter(|pair| is_seeded(pair.0)) {
            let ty = tape.w.builder.ty(result).clone();
            seeds.push((result, tape.w.builder.declare(taken.claim(&format!("cotangent_{name}")), Role::Input, ty)?));
        }
        let gradients = tape.pull_back(&seeds)?;
        Ok(Self {
            program: tape.w.finish(&gradients)?,
            outputs: tape.outputs,
            wanted: tape.wanted,
            is_active: tape.active,
            input_count: program.program().inputs().len(),
            output_names,
        })
    }

    /// The backward program receives what the forward one computes anyway, unless that `is_remade`, or is a view, or
    /// an elementwise result larger than its operands: those are cheaper to make again than to store.
    pub fn worth_saving(&self, is_remade: impl Fn(Value) -> bool) -> Vec<Value> {
        let program = self.program.program();
        let (is_forward, size) = (program.needed_by(&self.outputs), |value| self.program.shape(value).iter().product());
        let is_received = |value: Value| {
            let instruction = program.instruction(value);
            let operands = instruction.operands.iter().map(|&operand| size(operand));
            let (op, is_spread) = (&instruction.op, operands.fold(0, usize::saturating_add) < size(value));
            let is_cheap = op.is_view()
                || matches!(op, Op::Input { .. } | Op::Constant(_) | Op::Unary(crate::UnaryOp::StopGradient))
                || (matches!(op, Op::Binary(_) | Op::Compare(_) | Op::Where) && is_spread);
            // What a loop saves comes with its other results.
            let source = if matches!(op, Op::LoopResult { .. }) { instruction.operands[0] } else { value };
            is_forward[source.index()] && !is_cheap && !is_remade(value)
        };
        self.read_backward(is_received).filter(|&value| is_received(value)).collect()
    }

    /// The positions of the inputs that the gradients need besides `saved`.
    pub fn inputs_read(&self, saved: &[Value]) -> Vec<usize> {
        let inputs = &self.program.program().inputs()[..self.input_count];
        let position = |value| inputs.binary_search(&value).ok();
        self.read_backward(|value| saved.binary_search(&value).is_ok()).filter_map(position).collect()
    }

    /// From the inputs to the outputs and `saved`.
    pub fn forward(&self, saved: &[Value]) -> Result<BackendProgram> {
        let (mut forward, mut values) = (Rewriter::new(&self.program), Vec::new());
        for (value, _) in self.program.program().instructions().take(self.is_active.len()) {
            let operands = forward.operands(value, &values);
            values.push(forward.copy(value, &operands)?);
        }
        let results = self.outputs.iter().chain(saved).map(|value| values[value.index()]);
        let names = self.output_names.iter().cloned().chain(self.saved_names(saved));
        forward.builder.finish_named(&names.zip(results).collect::<Vec<_>>())
    }

    /// From the inputs at `kept`, `saved` and the cotangents, to those gradients for `names` that are `given`.
    pub fn backward(
        &self,
        kept: &[usize],
        saved: &[Value],
        names: &[impl AsRef<str>],
        given: &[bool],
    ) -> Result<BackendProgram> {
        let program = self.program.program();
        let (mut backward, mut values) = (Rewriter::new(&self.program), vec![None; program.instructions().len()]);
        for input in kept.iter().map(|&position| program.inputs()[position]) {
            values[input.index()] = Some(backward.copy(input, &[])?);
        }
        for (&value, name) in saved.iter().zip(self.saved_names(saved)) {
            let ty = program.instruction(value).ty.clone();
            values[value.index()] = Some(backward.builder.declare(name, Role::Input, ty)?);
        }
        let cotangents = program.inputs()[self.input_count..].iter().copied();
        for value in cotangents.chain(self.read_backward(|value| saved.binary_search(&value).is_ok())) {
            if values[value.index()].is_none() {
                let operands: Vec<Value> = backward.operands(value, &values).into_iter().flatten().collect();
                values[value.index()] = Some(backward.copy(value, &operands)?);
            }
        }
        let results = names.iter().zip(program.outputs()).zip(given).filter(|pair| *pair.1).map(|pair| pair.0);
        let results = results.filter_map(|(name, x)| Some((format!("grad_{}", name.as_ref()), values[x.index()]?)));
        backward.builder.finish_named(&results.collect::<Vec<_>>())
    }

    /// In order, the values that the gradients are made from, back to those that are received.
    fn read_backward(&self, is_received: impl Fn(Value) -> bool) -> impl Iterator<Item = Value> {
        let program = self.program.program();
        let mut is_read = vec![false; program.instructions().len()];
        program.outputs().iter().for_each(|output| is_read[output.index()] = true);
        for (value, instruction) in program.instructions().rev() {
            if is_read[value.index()] && !is_received(value) {
                instruction.operands.iter().for_each(|operand| is_read[operand.index()] = true);
            }
        }
        (0..is_read.len() as u32).map(Value).filter(move |value| is_read[value.index()])
    }

    fn saved_names(&self, saved: &[Value]) -> impl Iterator<Item = String> {
        let mut taken = input_names(&self.program);
        (0..saved.len()).map(move |index| taken.claim(&format!("saved{index}")).to_string())
    }
}

fn input_names(program: &Specialized) -> UniqueNames {
    let mut taken = UniqueNames::default();
    program.program().input_names().for_each(|name| drop(taken.claim(name)));
    taken
}
