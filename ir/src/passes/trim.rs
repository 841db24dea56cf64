//! Takes out of each loop what no output needs, and adds up on the way the results that are only stacked to be summed.
#![allow(clippy::wildcard_enum_match_arm, reason = "every other operation is copied")]

use rustc_hash::FxHashMap;

use super::rewriter::Rewriter;
use crate::{Axes, Instruction, Loop, Op, ReduceOp, Result, Specialized, Value};

/// What becomes of a value, from least demanding to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    None,
    /// It is only ever summed along its first axis.
    Total,
    Whole,
}

pub(super) struct Needs {
    pub values: Vec<Need>,
    /// For each loop, the same of its results and of its body.
    loops: FxHashMap<Value, (Vec<Need>, Needs)>,
}

/// The trimmed program, unless there is nothing to trim.
pub(crate) fn trim_loops(old: &Specialized) -> Result<Option<Specialized>> {
    let program = old.program();
    if !program.instructions().any(|(_, instruction)| matches!(instruction.op, Op::Loop(_))) {
        return Ok(None);
    }
    let needs = Needs::of(old, program.outputs().iter().copied());
    if needs.is_trim(old) {
        return Ok(None);
    }
    let mut w = Rewriter::new(old);
    let inputs = w.copy_inputs()?;
    let values = copy_needed(&mut w, &needs, &inputs.into_iter().map(Some).collect::<Vec<_>>())?;
    let outputs: Vec<Value> = program.outputs().iter().filter_map(|output| values[output.index()]).collect();
    w.finish(&outputs).map(Some)
}

impl Needs {
    pub fn of(program: &Specialized, wanted: impl Iterator<Item = Value>) -> Self {
        let mut needs =
            Self { values: vec![Need::None; program.program().instructions().len()], loops: Default::default() };
        wanted.for_each(|value| needs.values[value.index()] = Need::Whole);
        for (value, instruction) in program.program().instructions().rev() {
            if needs.values[value.index()] == Need::None {
                continue;
            }
            if let Op::Loop(repeated) = &instruction.op {
                needs.add_loop(value, repeated, &instruction.operands);
                continue;
            }
            let need = if sums_rows(instruction) { Need::Total } else { Need::Whole };
            for operand in &instruction.operands {
                needs.values[operand.index()] = need.max(needs.values[operand.index()]);
            }
        }
        needs
    }

    fn add_loop(&mut self, value: Value, repeated: &Loop, operands: &[Value]) {
        let own = |index: usize| match self.values[value.result(index).index()] {
            _ if repeated.flag() == Some(index) => Need::Whole,
            Need::Total if !repeated.stacked().contains(&index) => Need::Whole,
            need => need,
        };
        let mut results: Vec<Need> = (0..repeated.results()).map(own).collect();
        let body = loop {
            let wanted = repeated.body().outputs().iter().zip(&results).filter(|pair| *pair.1 != Need::None);
            let body = Self::of(&repeated.body, wanted.map(|pair| *pair.0));
            let is_missed = |&carry: &usize| results[carry] == Need::None && body.values[carry] != Need::None;
            let missed: Vec<usize> = (0..repeated.carries).filter(is_missed).collect();
            if missed.is_empty() {
                break body;
            }
            missed.into_iter().for_each(|carry| results[carry] = Need::Whole);
        };
        for (position, operand) in operands.iter().enumerate() {
            if (if position < repeated.carries { results[position] } else { body.values[position] }) != Need::None {
                self.values[operand.index()] = Need::Whole;
            }
        }
        self.loops.insert(value, (results, body));
    }

    fn is_trim(&self, program: &Specialized) -> bool {
        self.loops.iter().all(|(&value, (results, body))| {
            let Instruction { op: Op::Loop(repeated), operands, .. } = program.program().instruction(value) else {
                unreachable!("only loops are listed")
            };
            results.iter().all(|&need| need == Need::Whole)
                && !body.values[repeated.carries..operands.len()].contains(&Need::None)
                && body.is_trim(&repeated.body)
        })
    }
}

/// A half type is left alone, since its sum along other axes too would be rounded twice.
fn sums_rows(instruction: &Instruction) -> bool {
    let dtype = instruction.ty.dtype;
    matches!(&instruction.op, Op::Reduce { op: ReduceOp::Sum, axes, .. } if axes.first() == Some(&0))
        && dtype == dtype.working()
}

/// Copies the needed values of the rewriter's old program. In place of a result that is only summed stands its total.
fn copy_needed(w: &mut Rewriter, needs: &Needs, inputs: &[Option<Value>]) -> Result<Vec<Option<Value>>> {
    let (old, mut results) = (w.old, Vec::new());
    let (mut values, mut is_total) = (vec![None; needs.values.len()], vec![false; needs.values.len()]);
    for (value, instruction) in old.program().instructions().filter(|pair| needs.values[pair.0.index()] != Need::None) {
        let operands = w.operands(value, &values);
        w.set_origin(value);
        let new = match instruction.op {
            Op::Input { position, .. } => inputs[position],
            Op::Loop(ref repeated) => {
                results = copy_loop(w, value, repeated, &needs.loops[&value], &operands)?;
                None
            }
            Op::LoopResult { index } => {
                is_total[value.index()] = needs.loops[&instruction.operands[0]].0[index] == Need::Total;
                results[index]
            }
            Op::Reduce { ref axes, .. } if is_total[instruction.operands[0].index()] => {
                let others: Axes = axes[1..].iter().map(|axis| axis - 1).collect();
                let total = w.reduce(ReduceOp::Sum, operands[0].expect("it is needed"), &others)?;
                Some(w.reshape(total, old.shape(value))?)
            }
            _ => Some(w.copy(value, &operands.into_iter().flatten().collect::<Vec<_>>())?),
        };
        new.into_iter().for_each(|new| w.keep_name(value, new));
        values[value.index()] = new;
    }
    Ok(values)
}

fn copy_loop<'a>(
    w: &mut Rewriter<'a>,
    value: Value,
    repeated: &'a Loop,
    (results, body): &(Vec<Need>, Needs),
    operands: &[Option<Value>],
) -> Result<Vec<Option<Value>>> {
    let with_need = |range: std::ops::Range<usize>, need: Need| range.filter(move |&index| results[index] == need);
    let carries: Vec<usize> = with_need(0..repeated.carries, Need::Whole).collect();
    let rows = (repeated.carries..repeated.carries + repeated.rows).filter(|&row| body.values[row] != Need::None);
    let moving: Vec<usize> = carries.iter().copied().chain(rows).collect();
    let summed: Vec<usize> = with_need(repeated.stacked(), Need::Total)
        .chain(with_need(repeated.stacked().end..results.len(), Need::Whole))
        .collect();
    let kept: Vec<usize> = carries
        .iter()
        .copied()
        .chain(with_need(repeated.stacked(), Need::Whole))
        .chain(summed.iter().copied())
        .collect();

    let given: Vec<Value> = moving.iter().filter_map(|&position| operands[position]).collect();
    let scope = w.open(&given[..carries.len()], &given[carries.len()..])?;
    let mut inputs = operands.to_vec();
    moving.iter().zip(scope.inputs()).for_each(|(&position, stand_in)| inputs[position] = Some(stand_in));
    let values = w.within(&repeated.body, |w| copy_needed(w, body, &inputs))?;
    let outputs = kept.iter().filter_map(|&index| values[repeated.body().outputs()[index].index()]).collect();
    let flag = repeated.flag().map(|flag| carries.partition_point(|&carry| carry < flag));
    let new = w.close(scope, outputs, w.repetition(value, flag, summed.len()))?;

    let mut results = vec![None; results.len()];
    kept.into_iter().zip(new).for_each(|(index, result)| results[index] = Some(result));
    Ok(results)
}
