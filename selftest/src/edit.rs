//! Making one case from another.

use std::collections::BTreeSet;

use crate::case::{Case, Input, Setup};
use crate::rewrite::traced;
use crate::{Builder, Extent, Interpreter, Op, Tensor, TensorType, Value};

/// How many other shapes a program is run on, and how many are tried for each. Many a program is valid for few.
const OTHER_SHAPES: usize = 2;
const ATTEMPTS: usize = 6;

/// One way to make a case simpler.
pub(crate) enum Edit {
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

impl Case {
    /// This case, and then the same program as one length of its axes after another gets shorter.
    pub fn on_changing_shapes(&self, oracle: Interpreter) -> impl Iterator<Item = Self> {
        let start: usize = self.choices.iter().copied().map(usize::from).sum();
        let next = move |case: &Self| {
            let edits = shorter_extents(case);
            let attempts = edits.iter().cycle().skip(start % edits.len().max(1)).step_by(7).take(ATTEMPTS);
            // Which of two errors comes first is open, so the shorter axis must not bring one in.
            attempts.filter_map(|edit| edited(case, edit, oracle)).find(|other| values(other, oracle).is_some())
        };
        let mut last: Option<Self> = None;
        (0..=OTHER_SHAPES).map_while(move |_| {
            last = Some(last.as_ref().map_or_else(|| Some(self.clone()), next)?);
            last.clone()
        })
    }
}

/// Every value of the program, unless it ends in an error.
pub(crate) fn values(case: &Case, oracle: Interpreter) -> Option<Vec<Tensor>> {
    oracle(&traced(&case.program), &case.inputs()).ok()
}

pub(crate) fn shorter_extents(case: &Case) -> Vec<Edit> {
    let shapes = case.program.instructions().flat_map(|(_, instruction)| instruction.ty.shape());
    let lengths: BTreeSet<usize> = shapes.flatten().filter(|&length| length > 1).collect();
    let edits = |from: usize| {
        let shorter = BTreeSet::from([1, from / 2, from - from / 4, from - from / 16, from - 1]);
        shorter.into_iter().filter(move |&to| to < from).map(move |to| Edit::Resize(from, to))
    };
    lengths.into_iter().rev().flat_map(edits).collect()
}

/// `None` if the edit leaves no valid program.
pub(crate) fn edited(case: &Case, edit: &Edit, oracle: Interpreter) -> Option<Case> {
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
