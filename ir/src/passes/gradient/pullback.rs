//! A program's derivative as a framework's autodiff needs it: little is kept, and any cotangent may be missing.

use super::pair::Joint;
use crate::passes::pairwise::{Purpose, split_einsums};
use crate::{BackendProgram, Op, Result, Specialized, Value};

/// Like [`Specialized::forward_backward`], with a backward program for each set of results that have cotangents.
///
/// The results are the outputs and then the saved values. Those can have cotangents too, which is how a second
/// derivative passes through them without the inputs that they were made from.
pub struct Pullback {
    program: Specialized,
    names: Vec<String>,
    saved: Vec<Value>,
    /// From the inputs to the results.
    pub forward: BackendProgram,
    /// The positions of the inputs that a backward program takes.
    pub kept: Vec<usize>,
    /// For each result, whether it depends smoothly on a named input.
    pub is_active: Vec<bool>,
}

impl Pullback {
    /// The derivative for the inputs called `names`.
    pub fn new(program: &Specialized, names: Vec<String>) -> Result<Self> {
        let program = split_einsums(program.with_composites().clone(), Purpose::Gradient)?;
        let mut joint = Joint::record(&program, &names, &[], |_| true)?;
        let saved = joint.worth_saving(|value| is_output_of_one_step(&joint, value));
        let forward = joint.forward(&saved)?;
        let is_active = joint.outputs.iter().chain(&saved).map(|value| joint.is_active[value.index()]).collect();
        if saved.iter().any(|value| joint.is_active[value.index()]) {
            joint = Joint::record(&program, &names, &saved, |_| true)?;
        }
        Ok(Self { kept: joint.inputs_read(&saved), program, names, saved, forward, is_active })
    }

    /// For each name, whether a `seeded` result depends smoothly on it, and the program that gives those gradients.
    ///
    /// The program takes the kept inputs, the saved values, and the cotangents of the `seeded` results.
    pub fn backward(&self, seeded: &[bool]) -> Result<(Vec<bool>, Option<BackendProgram>)> {
        let is_seeded = |result: usize| seeded.get(result) == Some(&true);
        let joint = Joint::record(&self.program, &self.names, &self.saved, is_seeded)?;
        let mut is_reached = vec![false; joint.is_active.len()];
        for (_, value) in joint.outputs.iter().chain(&self.saved).enumerate().filter(|pair| is_seeded(pair.0)) {
            is_reached[value.index()] = true;
        }
        for (value, instruction) in joint.program.program().instructions().take(is_reached.len()).rev() {
            if is_reached[value.index()] && joint.is_active[value.index()] {
                instruction.operands.iter().for_each(|operand| is_reached[operand.index()] = true);
            }
        }
        let given: Vec<bool> = joint.wanted.iter().map(|input| is_reached[input.index()]).collect();
        let program = given.contains(&true).then(|| joint.backward(&self.kept, &self.saved, &self.names, &given));
        Ok((given, program.transpose()?))
    }
}

/// An output that is saved is stored twice. One such as `exp(x)` needs no copy, since the input gives it again.
fn is_output_of_one_step(joint: &Joint, value: Value) -> bool {
    let program = joint.program.program();
    let instruction = program.instruction(value);
    matches!(instruction.op, Op::Unary(_))
        && matches!(program.instruction(instruction.operands[0]).op, Op::Input { .. })
        && joint.outputs.contains(&value)
}
