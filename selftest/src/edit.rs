//! Making one case from another.

use std::collections::BTreeSet;

use crate::case::{Case, Input, Setup};
use crate::rewrite::{giving, repeat, unrolled};
use crate::stepwise::steps;
use crate::{Builder, Constant, Extent, Instruction, Interpreter, Op, Result, Specialized, TensorType, Value};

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
    /// An instruction of a body, counted among the nested ones, gives way to one of its operands, or else to a constant.
    InBody(usize, Option<usize>),
    /// Loops lose what nothing reads, as they do before they are compiled.
    Trim,
    Unroll,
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
            attempts.filter_map(|edit| edited(case, edit, oracle)).find(|other| !fails(other, oracle))
        };
        let mut last: Option<Self> = None;
        (0..=OTHER_SHAPES).map_while(move |_| {
            last = Some(last.as_ref().map_or_else(|| Some(self.clone()), next)?);
            last.clone()
        })
    }
}

pub(crate) fn fails(case: &Case, oracle: Interpreter) -> bool {
    oracle(&case.program, &case.inputs()).is_err()
}

pub(crate) fn shorter_extents(case: &Case) -> Vec<Edit> {
    let shapes = case.program.nested_instructions().flat_map(|instruction| instruction.ty.shape());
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
        Edit::Trim | Edit::Unroll => {
            let program = match edit {
                Edit::Trim => Specialized::of(case.program.clone()).ok()?.program().clone(),
                _ => unrolled(&case.program, &case.inputs(), oracle).ok()?,
            };
            let other = rebuilt(
                &Case { program: program.clone(), ..case.clone() },
                &Edit::Outputs(program.outputs().into()),
                oracle,
            )?;
            return (other.program != case.program).then_some(other);
        }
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
    let (mut new, mut results): (Vec<Option<Value>>, _) = (vec![None; is_needed.len()], Vec::new());
    let target =
        if let Edit::InBody(position, _) = *edit { case.program.nested_instructions().nth(position) } else { None };
    let mut in_body = |builder: &mut Builder, instruction: &Instruction, operands: &[Value]| {
        let (dtype, shape) =
            (instruction.ty.dtype, Vec::from_iter(instruction.ty.shape().unwrap().into_iter().map(resize)));
        let is_target = target.is_some_and(|target| std::ptr::eq(target, instruction));
        let bytes = match (edit, &instruction.op) {
            (Edit::InBody(_, Some(operand)), _) if is_target => return Ok(operands[*operand]),
            _ if is_target => Input::plain(dtype, &[]).bytes,
            (_, Op::Constant(constant)) => constant.bytes().to_vec(),
            (_, op) => return push_as(builder, op, operands, &shape),
        };
        let bytes: Vec<u8> = bytes.into_iter().cycle().take(dtype.size() * shape.iter().product::<usize>()).collect();
        Ok(builder.constant(Constant::new(dtype, &shape, bytes)?))
    };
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
        let operands = || instruction.operands.iter().map(|x| new[x.index()]).collect::<Option<Vec<Value>>>();
        new[value.index()] = Some(match (edit, &instruction.op) {
            (Edit::Cut(cut), _) if *cut == value => {
                declare(holding(oracle(&giving(&case.program, [value]), &case.inputs()).ok()?[0].to_bytes().ok()?))?
            }
            (Edit::Bypass(old, operand), _) if *old == value => new[operand.index()]?,
            (_, Op::Input { position, .. }) => declare(case.inputs[*position].clone())?,
            (_, Op::Constant(constant)) if constant.shape() != shape => declare(holding(constant.bytes().to_vec()))?,
            (_, Op::Loop(old)) => {
                results = repeat(&mut builder, old, resize(steps(instruction)), &operands()?, &mut in_body).ok()?;
                continue;
            }
            (_, Op::LoopResult { index }) => results[*index],
            (_, op) => push_as(&mut builder, op, &operands()?, &shape).ok()?,
        });
    }
    let outputs: Option<Vec<Value>> = outputs.iter().map(|output| new[output.index()]).collect();
    let program = builder.finish(&outputs?).ok()?;
    // An extent that follows from others, as a slice's does, stays as it is.
    (program != case.program || matches!(edit, Edit::Outputs(_))).then(|| Case { program, inputs, ..case.clone() })
}

/// Adds `op`. If it names the shape of its result, that becomes `shape`.
fn push_as(builder: &mut Builder, op: &Op, operands: &[Value], shape: &[usize]) -> Result<Value> {
    let mut op = op.clone();
    if let Op::Reshape { extents } | Op::BroadcastTo { extents } = &mut op {
        *extents = shape.iter().map(|&length| Extent::Known(length)).collect();
    }
    builder.push(op, operands)
}

/// A row-major input stays so, and any other keeps its strides.
fn resized(input: Input, shape: &[usize]) -> Input {
    let [before, after] = [&input.shape[..], shape].map(|shape| Input::plain(input.dtype, shape).strides);
    Input { shape: shape.to_vec(), strides: if input.strides == before { after } else { input.strides }, ..input }
}
