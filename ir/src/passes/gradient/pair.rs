//! A program's derivative as two programs, for callers that learn the cotangents only after the forward run.

use super::Tape;
use crate::passes::pairwise::{Purpose, split_einsums};
use crate::passes::rewriter::Rewriter;
use crate::{BackendProgram, Op, Result, Role, Specialized, Value};

/// What the backward program does about a value of the joint one.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    Compute,
    Receive,
}

impl Specialized {
    /// The programs `(forward, backward)` that give gradients for the named inputs, for any cotangents.
    ///
    /// `forward` takes this program's inputs, and gives its outputs followed by some saved values. `backward` takes
    /// the inputs, the saved values and a cotangent for each output, and gives one gradient per name. Both are
    /// ordinary programs, so they can be differentiated again.
    pub fn forward_backward(&self, names: &[impl AsRef<str>]) -> Result<(BackendProgram, BackendProgram)> {
        let program = split_einsums(self.with_composites().clone(), Purpose::Gradient)?;
        let mut tape = Tape::record(&program, names)?;
        let (outputs, first_backward) = (tape.outputs.clone(), tape.active.len());
        let mut taken = crate::names::UniqueNames::default();
        self.program().input_names().for_each(|name| drop(taken.claim(name)));
        let mut seeds = Vec::new();
        for (&output, name) in outputs.iter().zip(self.program().output_names()) {
            let ty = tape.w.builder.ty(output).clone();
            seeds.push((output, tape.w.builder.declare(taken.claim(&format!("cotangent_{name}")), Role::Input, ty)?));
        }
        let gradients = tape.pull_back(&seeds)?;
        let joint = tape.w.finish(&gradients)?;

        let is_forward = joint.program().needed_by(&outputs);
        let needs = backward_needs(&joint, &is_forward);
        let saved: Vec<Value> = joint
            .program()
            .instructions()
            .map(|(value, _)| value)
            .filter(|value| needs[value.index()] == Need::Receive)
            .collect();
        let saved_names: Vec<String> =
            (0..saved.len()).map(|index| taken.claim(&format!("saved{index}")).to_string()).collect();

        let (mut forward, mut values) = (Rewriter::new(&joint), Vec::new());
        for (value, _) in joint.program().instructions().take(first_backward) {
            let operands = forward.operands(value, &values);
            values.push(forward.copy(value, &operands)?);
        }
        let results = outputs.iter().chain(&saved).map(|value| values[value.index()]);
        let mut unique = crate::names::UniqueNames::default();
        let result_names =
            self.program().output_names().into_iter().chain(saved_names.clone()).map(|name| unique.claim(&name));
        let forward = forward.builder.finish_named(&result_names.zip(results).collect::<Vec<_>>())?;

        let (mut backward, mut values) = (Rewriter::new(&joint), vec![Value(0); needs.len()]);
        let (inputs, cotangents) = joint.program().inputs().split_at(self.program().inputs().len());
        for &input in inputs {
            values[input.index()] = backward.copy(input, &[])?;
        }
        for (&value, name) in saved.iter().zip(&saved_names) {
            values[value.index()] =
                backward.builder.declare(name, Role::Input, joint.program().instruction(value).ty.clone())?;
        }
        for value in cotangents
            .iter()
            .copied()
            .chain((0..needs.len() as u32).map(Value).filter(|value| needs[value.index()] == Need::Compute))
        {
            let operands = backward.operands(value, &values);
            values[value.index()] = backward.copy(value, &operands)?;
        }
        let mut unique = crate::names::UniqueNames::default();
        let results = names
            .iter()
            .zip(&gradients)
            .map(|(name, gradient)| (unique.claim(&format!("grad_{}", name.as_ref())), values[gradient.index()]));
        Ok((forward, backward.builder.finish_named(&results.collect::<Vec<_>>())?))
    }
}

/// The backward program receives what the forward one computes anyway, unless that is a view, or an elementwise
/// result larger than its operands: those are cheaper to make again than to store.
fn backward_needs(joint: &Specialized, is_forward: &[bool]) -> Vec<Need> {
    let size = |value: Value| joint.shape(value).iter().product::<usize>();
    let mut needs = vec![Need::Nothing; is_forward.len()];
    joint.program().outputs().iter().for_each(|output| needs[output.index()] = Need::Compute);
    for (value, instruction) in joint.program().instructions().rev() {
        if needs[value.index()] == Need::Nothing {
            continue;
        }
        let operands = instruction.operands.iter().map(|&operand| size(operand));
        let (op, read) = (&instruction.op, operands.fold(0, usize::saturating_add));
        let is_cheap = op.is_view()
            || matches!(op, Op::Constant(_) | Op::Unary(crate::UnaryOp::StopGradient))
            || (matches!(op, Op::Binary(_) | Op::Compare(_) | Op::Where) && read < size(value));
        needs[value.index()] = if matches!(op, Op::Input { .. }) {
            Need::Nothing
        } else if is_forward[value.index()] && !is_cheap {
            Need::Receive
        } else {
            instruction.operands.iter().for_each(|operand| needs[operand.index()] = Need::Compute);
            Need::Compute
        };
    }
    needs
}
