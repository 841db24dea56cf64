//! Programs made from others, through einjit's public builder alone.

use std::borrow::Borrow;

use crate::stepwise::steps;
use crate::{
    BackendProgram, Builder, Instruction, Interpreter, Loop, Op, Result, ScanOptions, Tensor, Value, apply, evaluate,
};

/// What takes the place of an instruction within a loop, given its new operands.
pub type Replace<'a> = &'a mut dyn FnMut(&mut Builder, &Instruction, &[Value]) -> Result<Value>;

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

/// The outputs of a program that reads these `inputs`, with `replace` for each instruction of it and of its loops.
pub fn replay_within(
    builder: &mut Builder,
    program: &BackendProgram,
    inputs: &[Value],
    replace: Replace,
) -> Result<Vec<Value>> {
    let is_needed = program.needed_by(program.outputs());
    let (mut values, mut results) = (vec![None; is_needed.len()], Vec::new());
    for (value, instruction) in program.instructions().filter(|(value, _)| is_needed[value.index()]) {
        let operands: Vec<Value> = instruction.operands.iter().filter_map(|operand| values[operand.index()]).collect();
        values[value.index()] = Some(match &instruction.op {
            Op::Input { position, .. } => inputs[*position],
            Op::Loop(repeated) => {
                results = repeat(builder, repeated, steps(instruction), &operands, replace)?;
                continue;
            }
            Op::LoopResult { index } => results[*index],
            _ => replace(builder, instruction, &operands)?,
        });
    }
    Ok(program.outputs().iter().filter_map(|output| values[output.index()]).collect())
}

/// The results of a loop like `old` on new operands. A scan without rows takes so many `steps`.
pub(crate) fn repeat(
    builder: &mut Builder,
    old: &Loop,
    steps: usize,
    operands: &[Value],
    replace: Replace,
) -> Result<Vec<Value>> {
    let (init, (xs, fixed)) = (&operands[..old.carries()], operands[old.carries()..].split_at(old.rows()));
    let mut body = |builder: &mut Builder, carries: &[Value], rows: &[Value]| {
        replay_within(builder, old.body(), &[carries, rows, fixed].concat(), replace)
    };
    if let Some(flag) = old.flag() {
        return builder.while_loop(
            init,
            |_, carries| Ok(carries[flag]),
            |builder, carries| body(builder, carries, &[]),
        );
    }
    let options = ScanOptions::default().reverse(old.is_reversed()).summed(old.summed());
    let options = if xs.is_empty() { options.length(steps) } else { options };
    let (last, ys) = builder.scan(init, xs, options, |builder, carries, rows| {
        let mut next = body(builder, carries, rows)?;
        let ys = next.split_off(carries.len());
        Ok((next, ys))
    })?;
    Ok([last, ys].concat())
}

/// A value of the program that is being written, and what it holds.
#[derive(Clone)]
struct Written(Value, Tensor);

impl Borrow<Tensor> for Written {
    fn borrow(&self) -> &Tensor {
        &self.1
    }
}

/// `program` without loops: it has every step that they take on these `inputs`.
pub fn unrolled(program: &BackendProgram, inputs: &[Tensor], interpret: Interpreter) -> Result<BackendProgram> {
    let mut builder = Builder::new();
    let declare = |(&input, x): (_, &Tensor)| Ok(Written(copy(&mut builder, program, input, &[])?, x.clone()));
    let inputs = program.inputs().iter().zip(inputs).map(declare).collect::<Result<Vec<_>>>()?;
    let outputs = evaluate(program, &inputs, &mut |op, operands, _| {
        let (values, tensors): (Vec<_>, Vec<_>) = operands.iter().map(|x| (x.0, x.1.clone())).unzip();
        Ok(Written(builder.push(op.clone(), &values)?, apply(op, &tensors, interpret)?))
    })?;
    builder.finish(&Vec::from_iter(outputs.iter().map(|output| output.0)))
}

/// The same instructions, with the `wanted` values as outputs.
pub fn giving(program: &BackendProgram, wanted: impl IntoIterator<Item = Value>) -> BackendProgram {
    let mut builder = Builder::new();
    let values = replay(&mut builder, program, |builder, value, operands| copy(builder, program, value, operands));
    builder.finish(&Vec::from_iter(wanted.into_iter().map(|value| values[value.index()]))).unwrap()
}

/// The same instructions, of which none is a loop, with every value as an output.
pub fn traced(program: &BackendProgram) -> BackendProgram {
    giving(program, program.instructions().map(|(value, _)| value))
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
