//! Programs made from others, through einjit's public builder alone.

use crate::{BackendProgram, Builder, Instruction, Op, Result, Value};

/// Adds `program` to `builder` through `step`, which gets each old value with its new operands. Gives all new values.
pub fn replay(
    builder: &mut Builder,
    program: &BackendProgram,
    mut step: impl FnMut(&mut Builder, Value, &[Value]) -> Result<Value>,
) -> Vec<Value> {
    let mut values: Vec<Value> = Vec::new();
    for (value, instruction) in program.instructions() {
        let operands: Vec<Value> = instruction.operands.iter().map(|operand| values[operand.index()]).collect();
        values.push(step(builder, value, &operands).unwrap());
    }
    values
}

/// The instruction `value` of `program` again, on new operands.
pub fn copy(builder: &mut Builder, program: &BackendProgram, value: Value, operands: &[Value]) -> Result<Value> {
    match program.instruction(value) {
        Instruction { op: Op::Input { role, .. }, ty, .. } => {
            builder.declare(program.name(value).unwrap(), *role, ty.clone())
        }
        Instruction { op, .. } => builder.push(op.clone(), operands),
    }
}

/// The outputs of `program`, among the values that [`replay`] gave.
pub fn outputs(program: &BackendProgram, values: &[Value]) -> Vec<Value> {
    program.outputs().iter().map(|output| values[output.index()]).collect()
}

/// `program` with each instruction replaced by what `step` makes of it.
pub fn rewritten(
    program: &BackendProgram,
    step: impl FnMut(&mut Builder, Value, &[Value]) -> Result<Value>,
) -> BackendProgram {
    let mut builder = Builder::new();
    let values = replay(&mut builder, program, step);
    builder.finish(&outputs(program, &values)).unwrap()
}

/// The same instructions, with every value as an output.
pub fn traced(program: &BackendProgram) -> BackendProgram {
    let mut builder = Builder::new();
    let values = replay(&mut builder, program, |builder, value, operands| copy(builder, program, value, operands));
    builder.finish(&values).unwrap()
}

/// `program` with all its inputs, and only those other instructions that an output needs.
pub fn pruned(program: &BackendProgram) -> BackendProgram {
    let is_live = program.needed_by(&[program.inputs(), program.outputs()].concat());
    // Nothing reads what stands for a dead value.
    rewritten(
        program,
        |builder, value, operands| {
            if is_live[value.index()] { copy(builder, program, value, operands) } else { Ok(value) }
        },
    )
}

/// The names of the inputs that have gradients.
pub fn real_inputs(program: &BackendProgram) -> Vec<&str> {
    let inputs = program.input_names().zip(program.inputs());
    inputs.filter(|&(_, &input)| program.instruction(input).ty.dtype.is_float()).map(|(name, _)| name).collect()
}
