//! Reducing a failing case to a small file test.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::case::{Case, Input, Setup};
use crate::rewrite::traced;
use crate::{Builder, Extent, Interpreter, Op, Tally, Tensor, TensorType, Value};

/// It settles for what it has after this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// One way to make a case simpler.
enum Edit {
    /// These become the outputs.
    Outputs(Vec<Value>),
    /// The value becomes an input, which holds what the interpreter computed for it.
    Cut(Value),
    /// The first value gives way to the second.
    Bypass(Value, Value),
    /// Every extent of the first length gets the second.
    Resize(usize, usize),
    Setup(Setup),
    Input(usize, Input),
}

/// The text of the simplest file test that edits of `case` lead to while `check` fails. It opens with the failure.
pub fn shrink(case: &Case, fault: &str, oracle: Interpreter, check: &dyn Fn(&Case) -> Result<Tally, String>) -> String {
    let (deadline, mut case, mut failure) = (Instant::now() + PATIENCE, case.clone(), fault.to_owned());
    let is_error = values(&case, oracle).is_none();
    // Which of two errors comes first is open, so an edit must not bring one in.
    let attempt = |case: &Case, edit: &Edit| {
        let edited = edited(case, edit, oracle).filter(|edited| values(edited, oracle).is_none() == is_error)?;
        check(&edited).err().map(|failure| (edited, failure))
    };
    let mut has_shrunk = true;
    while std::mem::take(&mut has_shrunk) {
        for edits in [fewer_outputs, shorter_extents, fewer_operations, plainer_setup, plainer_inputs] {
            // Edits that have just been tried in vain wait for the next round.
            let mut tried = 0;
            while let Some(edit) = edits(&case).get(tried).filter(|_| Instant::now() < deadline) {
                match attempt(&case, edit) {
                    Some(smaller) => ((case, failure), has_shrunk) = (smaller, true),
                    None => tried += 1,
                }
            }
        }
    }
    failure.lines().map(|line| format!("# {line}\n")).chain([case.file_test()]).collect()
}

/// Every value of the program, unless it ends in an error.
fn values(case: &Case, oracle: Interpreter) -> Option<Vec<Tensor>> {
    oracle(&traced(&case.program), &case.inputs()).ok()
}

/// The earliest values come first, since they leave the shortest program.
fn fewer_outputs(case: &Case) -> Vec<Edit> {
    let outputs = case.program.outputs();
    let singles = case.program.instructions().map(|(value, _)| vec![value]).filter(|single| single != outputs);
    let others =
        (0..outputs.len()).filter(|_| outputs.len() > 2).map(|at| [&outputs[..at], &outputs[at + 1..]].concat());
    singles.chain(others).map(Edit::Outputs).collect()
}

fn shorter_extents(case: &Case) -> Vec<Edit> {
    let shapes = case.program.instructions().flat_map(|(_, instruction)| instruction.ty.shape());
    let lengths: BTreeSet<usize> = shapes.flatten().filter(|&length| length > 1).collect();
    let edits = |from: usize| {
        let shorter = BTreeSet::from([1, from / 2, from - from / 4, from - from / 16, from - 1]);
        shorter.into_iter().filter(move |&to| to < from).map(move |to| Edit::Resize(from, to))
    };
    lengths.into_iter().rev().flat_map(edits).collect()
}

fn fewer_operations(case: &Case) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (value, instruction) in case.program.instructions().rev() {
        let alike = instruction.operands.iter().filter(|&&x| case.program.instruction(x).ty == instruction.ty);
        edits.extend((!matches!(instruction.op, Op::Input { .. })).then_some(Edit::Cut(value)));
        edits.extend(alike.map(|&operand| Edit::Bypass(value, operand)));
    }
    edits
}

fn plainer_setup(case: &Case) -> Vec<Edit> {
    let (setup, Setup { threads, memory, edge, shift }) = (case.setup, Setup::default());
    let setups =
        [Setup { threads, ..setup }, Setup { memory, ..setup }, Setup { edge, ..setup }, Setup { shift, ..setup }];
    setups.into_iter().filter(|other| *other != setup).map(Edit::Setup).collect()
}

fn plainer_inputs(case: &Case) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (position, input) in case.inputs.iter().enumerate() {
        let Input { strides, shift, bytes, .. } = Input::plain(input.dtype, &input.shape);
        let (size, count) = (input.dtype.size(), input.bytes.len() / input.dtype.size());
        // The odd count keeps the pattern from lining up with rows and vectors.
        let kept = ((count / 2) | 1).min(count) * size;
        let parts = [&input.bytes[..kept], &input.bytes[count * size - kept..]].map(<[u8]>::to_vec);
        let patterns = (input.bytes != bytes).then(|| [bytes].into_iter().chain(parts)).into_iter().flatten();
        let layouts = [Input { strides, ..input.clone() }, Input { shift, ..input.clone() }];
        let others = layouts.into_iter().chain(patterns.map(|bytes| Input { bytes, ..input.clone() }));
        edits.extend(others.filter(|other| other != input).map(|other| Edit::Input(position, other)));
    }
    edits
}

/// `None` if the edit leaves no valid program.
fn edited(case: &Case, edit: &Edit, oracle: Interpreter) -> Option<Case> {
    let mut case = case.clone();
    match edit {
        Edit::Setup(setup) => case.setup = *setup,
        Edit::Input(position, input) => case.inputs[*position] = input.clone(),
        // The second pass drops what the first left unused.
        _ => {
            let case = rebuilt(&case, edit, oracle)?;
            return rebuilt(&case, &Edit::Outputs(case.program.outputs().into()), oracle);
        }
    }
    Some(case)
}

/// The values that the outputs need, with `edit` made to them.
fn rebuilt(case: &Case, edit: &Edit, oracle: Interpreter) -> Option<Case> {
    let outputs = if let Edit::Outputs(outputs) = edit { outputs } else { case.program.outputs() };
    let resize = |length: usize| {
        if let Edit::Resize(from, to) = *edit
            && length == from
        {
            to
        } else {
            length
        }
    };
    let (is_needed, mut builder, mut inputs) = (case.program.needed_by(outputs), Builder::new(), Vec::new());
    let mut new: Vec<Option<Value>> = vec![None; is_needed.len()];
    for (value, instruction) in case.program.instructions().filter(|(value, _)| is_needed[value.index()]) {
        let shape: Vec<usize> = instruction.ty.shape()?.into_iter().map(resize).collect();
        let mut declare = |mut input: Input| {
            if input.shape != shape {
                input = resized(input, &shape);
            }
            let declared = builder.input(format!("x{}", inputs.len()), TensorType::new(input.dtype, &shape));
            inputs.push(input);
            declared.ok()
        };
        let holding = |bytes| Input { bytes, ..Input::plain(instruction.ty.dtype, &shape) };
        new[value.index()] = Some(match (edit, instruction.op.clone()) {
            (Edit::Cut(cut), _) if *cut == value => {
                declare(holding(values(case, oracle)?[value.index()].to_bytes().ok()?))?
            }
            (Edit::Bypass(old, operand), _) if *old == value => new[operand.index()]?,
            (_, Op::Input { position, .. }) => declare(case.inputs[position].clone())?,
            (_, Op::Constant(constant)) if constant.shape() != shape => declare(holding(constant.bytes().to_vec()))?,
            (_, mut op) => {
                if let Op::Reshape { extents } | Op::BroadcastTo { extents } = &mut op {
                    *extents = shape.iter().map(|&length| Extent::Known(length)).collect();
                }
                let operands: Option<Vec<Value>> = instruction.operands.iter().map(|x| new[x.index()]).collect();
                builder.push(op, &operands?).ok()?
            }
        });
    }
    let outputs: Option<Vec<Value>> = outputs.iter().map(|output| new[output.index()]).collect();
    let program = builder.finish(&outputs?).ok()?;
    // An extent that follows from others, as a slice's does, stays as it is.
    (program != case.program || matches!(edit, Edit::Outputs(_))).then(|| Case { program, inputs, ..case.clone() })
}

/// A row-major input stays so, and any other keeps its strides.
fn resized(input: Input, shape: &[usize]) -> Input {
    let [before, after] = [&input.shape[..], shape].map(|shape| Input::plain(input.dtype, shape).strides);
    Input { shape: shape.to_vec(), strides: if input.strides == before { after } else { input.strides }, ..input }
}
