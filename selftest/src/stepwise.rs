//! Running a program one operation at a time, and its loops step by step. It shares nothing with the interpreter's loops.

use std::borrow::Borrow;

use crate::{BackendProgram, BinaryOp, Constant, DType, Instruction, Loop, Op, ReduceOp, Result, Tensor, Value};

/// What an operation makes of its operands. It is also told the element type of its result.
pub type Operation<'a, T> = &'a mut dyn FnMut(&Op, &[T], DType) -> Result<T>;

/// The outputs of `program`, which has no named extent. `apply` sees no loop, and nothing that no output needs.
pub fn evaluate<T: Clone + Borrow<Tensor>>(
    program: &BackendProgram,
    inputs: &[T],
    apply: Operation<T>,
) -> Result<Vec<T>> {
    let is_needed = program.needed_by(program.outputs());
    let (mut values, mut results) = (vec![None; is_needed.len()], Vec::new());
    let read = |values: &[Option<T>], wanted: &[Value]| -> Vec<T> {
        wanted.iter().map(|value| values[value.index()].clone().expect("it is needed")).collect()
    };
    for (value, instruction) in program.instructions().filter(|(value, _)| is_needed[value.index()]) {
        let Instruction { op, operands, ty, .. } = instruction;
        values[value.index()] = Some(match op {
            Op::Input { position, .. } => inputs[*position].clone(),
            Op::Loop(repeated) => {
                results = match repeated.flag() {
                    Some(flag) => while_loop(repeated, flag, read(&values, operands), apply)?,
                    None => scan(repeated, steps(instruction), &read(&values, operands), apply)?,
                };
                continue;
            }
            Op::LoopResult { index } => results[*index].clone(),
            _ => apply(op, &read(&values, operands), ty.dtype)?,
        });
    }
    Ok(read(&values, program.outputs()))
}

/// The length of a scan.
pub(crate) fn steps(scan: &Instruction) -> usize {
    scan.ty.extents[0].known().expect("every extent is known")
}

fn scan<T: Clone + Borrow<Tensor>>(scan: &Loop, steps: usize, operands: &[T], apply: Operation<T>) -> Result<Vec<T>> {
    let (body, carries, mut inputs) = (scan.body(), scan.carries(), operands.to_vec());
    let mut by_row = vec![Vec::new(); steps];
    for step in 0..steps {
        let row = if scan.is_reversed() { steps - 1 - step } else { step };
        for at in carries..carries + scan.rows() {
            let dtype = body.instruction(body.inputs()[at]).ty.dtype;
            inputs[at] = apply(&Op::Select { axis: 0, index: row as i64 }, &operands[at..=at], dtype)?;
        }
        by_row[row] = evaluate(body, &inputs, apply)?;
        inputs.splice(..carries, by_row[row].drain(..carries));
    }
    inputs.truncate(carries);
    let further = &body.outputs()[carries..];
    for (position, &y) in further.iter().enumerate() {
        let (ty, rows) = (&body.instruction(y).ty, Vec::from_iter(by_row.iter().map(|ys| ys[position].clone())));
        let op = match steps {
            0 => Op::Constant(Constant::new(ty.dtype, &[&[0][..], &ty.shape().unwrap()].concat(), Vec::new())?),
            _ => Op::Stack { axis: 0 },
        };
        let (stacked, sum) = (apply(&op, &rows, ty.dtype)?, ReduceOp::Sum);
        inputs.push(match position + scan.summed() < further.len() {
            true => stacked,
            false => apply(&Op::Reduce { op: sum, axes: [0][..].into(), keepdims: false }, &[stacked], ty.dtype)?,
        });
    }
    Ok(inputs)
}

fn while_loop<T: Clone + Borrow<Tensor>>(
    repeated: &Loop,
    flag: usize,
    mut inputs: Vec<T>,
    apply: Operation<T>,
) -> Result<Vec<T>> {
    let (body, mut flags) = (repeated.body(), inputs[flag].clone());
    while inputs[flag].borrow().to_vec::<bool>()?[0] {
        let next = evaluate(body, &inputs, apply)?;
        inputs.splice(..repeated.carries(), next);
        flags = apply(&Op::Binary(BinaryOp::Add), &[flags, inputs[flag].clone()], DType::Bool)?;
    }
    // This changes no value, but passes any doubt about a flag on to the results.
    let result = |(last, &output): (T, &Value)| {
        apply(&Op::Where, &[flags.clone(), last.clone(), last], body.instruction(output).ty.dtype)
    };
    inputs.into_iter().zip(body.outputs()).map(result).collect()
}
