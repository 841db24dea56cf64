//! Reducing a failing case to a small file test.

use std::time::{Duration, Instant};

use crate::case::{Case, Input, Setup};
use crate::edit::{Edit, edited, fails, shorter_extents};
use crate::stepwise::steps;
use crate::{Instruction, Interpreter, Op, Tally, Value};

/// It settles for what it has after this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// The text of the simplest file test that edits of `case` lead to while `check` fails. It opens with the failure.
pub fn shrink(case: &Case, fault: &str, oracle: Interpreter, check: &dyn Fn(&Case) -> Result<Tally, String>) -> String {
    let (deadline, mut case, mut failure) = (Instant::now() + PATIENCE, case.clone(), fault.to_owned());
    let is_error = fails(&case, oracle);
    // Which of two errors comes first is open, so an edit must not bring one in.
    let attempt = |case: &Case, edit: &Edit| {
        let edited = edited(case, edit, oracle).filter(|edited| fails(edited, oracle) == is_error)?;
        check(&edited).err().map(|failure| (edited, failure))
    };
    let mut has_shrunk = true;
    while std::mem::take(&mut has_shrunk) {
        for edits in [fewer_outputs, shorter_extents, fewer_operations, plainer_loops, plainer_setup, plainer_inputs] {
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

/// A loop's own value is none.
fn arrays(case: &Case) -> impl DoubleEndedIterator<Item = (Value, &Instruction)> {
    case.program.instructions().filter(|(_, instruction)| !matches!(instruction.op, Op::Loop(_)))
}

/// The earliest values come first, since they leave the shortest program.
fn fewer_outputs(case: &Case) -> Vec<Edit> {
    let outputs = case.program.outputs();
    // A later result of the same loop would be no progress.
    let singles =
        arrays(case).filter(|(value, _)| outputs.len() > 1 || *value < outputs[0]).map(|(value, _)| vec![value]);
    let others =
        (0..outputs.len()).filter(|_| outputs.len() > 2).map(|at| [&outputs[..at], &outputs[at + 1..]].concat());
    singles.chain(others).map(Edit::Outputs).collect()
}

fn fewer_operations(case: &Case) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (value, instruction) in arrays(case).rev() {
        let alike = instruction.operands.iter().filter(|&&x| case.program.instruction(x).ty == instruction.ty);
        edits.extend((!matches!(instruction.op, Op::Input { .. })).then_some(Edit::Cut(value)));
        edits.extend(alike.map(|&operand| Edit::Bypass(value, operand)));
    }
    edits
}

fn plainer_loops(case: &Case) -> Vec<Edit> {
    let loops = || case.program.nested_instructions().filter(|instruction| matches!(instruction.op, Op::Loop(_)));
    let Some(longest) = loops().map(steps).max() else { return Vec::new() };
    let mut edits = Vec::from_iter([Edit::Trim].into_iter().chain((longest <= 2).then_some(Edit::Unroll)));
    for (position, each) in case.program.nested_instructions().enumerate().skip(case.program.instructions().len()) {
        // A count or a flag is left alone, since a `while_loop` must still end.
        let may_steer = each.ty.rank() == 0 && !each.ty.dtype.is_inexact();
        if may_steer || each.operands.is_empty() || matches!(each.op, Op::Loop(_) | Op::LoopResult { .. }) {
            continue;
        }
        let is_small = each.ty.shape().is_some_and(|shape| shape.iter().product::<usize>() <= 64);
        let choices = (0..each.operands.len()).map(Some).chain(is_small.then_some(None));
        edits.extend(choices.map(|operand| Edit::InBody(position, operand)));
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
