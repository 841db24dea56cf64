//! Trades time for memory where one scan stacks values only for a second to read them backwards, as in a gradient.
//!
//! Both are cut into segments of about √n steps. The first then stacks just the carry that each segment starts with, and
//! the second runs that segment again before it takes it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::rewriter::Rewriter;
use super::trim::{Need, Needs, trim_loops};
use crate::op::Repetition;
use crate::{BinaryOp, Instruction, Loop, Op, Result, ScanOptions, Specialized, Value};

/// A shorter scan would save little.
const FEWEST_STEPS: usize = 16;

/// How the rows of a pair of scans are cut. The first scan takes the whole segments, and then the rest.
#[derive(Clone, Copy)]
struct Cut {
    segments: usize,
    length: usize,
    rest: usize,
    rest_leads: bool,
}

/// What the second scan needs of the first.
struct Replay<'a> {
    first: &'a Loop,
    cut: Cut,
    /// The carries that the segments start with, and then their rows.
    by_segment: Vec<Value>,
    fixed: Vec<Value>,
    /// The results of the rest.
    rest: Vec<Value>,
}

/// The same function in less memory, if the program has such scans.
pub fn recompute_carries(old: &Specialized) -> Result<Option<Specialized>> {
    let pairs = pairs(old);
    if pairs.is_empty() {
        return Ok(None);
    }
    let (mut w, mut values, mut results) = (Rewriter::new(old), Vec::new(), None);
    let mut replays: FxHashMap<Value, Option<Replay>> = pairs.values().map(|&first| (first, None)).collect();
    for (value, instruction) in old.program().instructions() {
        let operands = w.operands(value, &values);
        w.set_origin(value);
        if let Op::Loop(repeated) = &instruction.op {
            results = None;
            if let Some(replay) = replays.get_mut(&value) {
                let (made, own) = first_scan(&mut w, repeated, old.shape(value)[0], &operands)?;
                (*replay, results) = (Some(made), Some(own));
            } else if let Some(first) = pairs.get(&value) {
                let sources: Vec<_> =
                    rows(instruction).iter().map(|&row| stacked_by(old, row).filter(|by| by.0 == *first)).collect();
                let replay = replays[first].as_ref().expect("it has come before");
                results = Some(second_scan(&mut w, repeated, &operands, replay, &sources)?);
            }
        }
        values.push(match (&instruction.op, &results) {
            (Op::Loop(_), Some(_)) => value,
            (&Op::LoopResult { index }, Some(results)) => results[index],
            _ => w.copy(value, &operands)?,
        });
    }
    let outputs: Vec<Value> = old.program().outputs().iter().map(|output| values[output.index()]).collect();
    let whole = w.finish(&outputs)?;
    Ok(Some(trim_loops(&whole)?.unwrap_or(whole)))
}

fn rows(instruction: &Instruction) -> &[Value] {
    let Op::Loop(repeated) = &instruction.op else { return &[] };
    &instruction.operands[repeated.carries..][..repeated.rows]
}

/// The scan that stacks `value`, and which of its results that is.
fn stacked_by(old: &Specialized, value: Value) -> Option<(Value, usize)> {
    let Instruction { op: Op::LoopResult { index }, operands, .. } = old.program().instruction(value) else {
        return None;
    };
    let Op::Loop(repeated) = &old.program().instruction(operands[0]).op else { return None };
    repeated.stacked().contains(index).then_some((operands[0], *index))
}

/// For each second scan, its first. No scan is in two pairs.
fn pairs(old: &Specialized) -> FxHashMap<Value, Value> {
    let (program, mut pairs, mut taken) = (old.program(), FxHashMap::default(), rustc_hash::FxHashSet::default());
    let needs = Needs::of(old, program.outputs().iter().copied());
    let needed = || program.instructions().filter(|(value, _)| needs.values[value.index()] != Need::None);
    let mut uses = vec![0; needs.values.len()];
    needed().flat_map(|(_, each)| &each.operands).chain(program.outputs()).for_each(|value| uses[value.index()] += 1);
    let is_reversed = |value| matches!(&program.instruction(value).op, Op::Loop(repeated) if repeated.is_reversed());
    for (second, instruction) in needed().filter(|(_, each)| !rows(each).is_empty()) {
        let sole_rows = rows(instruction).iter().filter(|row| uses[row.index()] == 1);
        let mut firsts = sole_rows.filter_map(|&row| Some(stacked_by(old, row)?.0));
        let first = firsts.find(|first| is_reversed(*first) != is_reversed(second) && !taken.contains(first));
        if let Some(first) = first.filter(|_| old.shape(second)[0] >= FEWEST_STEPS) {
            pairs.insert(second, first);
            taken.extend([first, second]);
        }
    }
    pairs
}

fn first_scan<'a>(
    w: &mut Rewriter,
    first: &'a Loop,
    steps: usize,
    operands: &[Value],
) -> Result<(Replay<'a>, Vec<Value>)> {
    let length = steps.isqrt();
    let cut = Cut { segments: steps / length, length, rest: steps % length, rest_leads: first.is_reversed() };
    let (init, (rows, fixed)) = (&operands[..first.carries], operands[first.carries..].split_at(first.rows));
    let (segments, rest): (Vec<_>, Vec<_>) = rows.iter().map(|&row| cut.apart(w, row)).collect::<Result<_>>()?;

    let scope = w.open(init, &segments)?;
    let inputs = scope.inputs();
    let mut outputs = run(w, first, cut.length, &[&inputs, fixed])?;
    outputs.splice(first.carries..first.carries, inputs[..first.carries].iter().copied());
    let mut main = w.close(scope, outputs, with_length(first, cut.segments))?;
    let starts: Vec<Value> = main.drain(first.carries..2 * first.carries).collect();

    let rest = run(w, first, cut.rest, &[&main[..first.carries], &rest, fixed])?;
    let results = cut.joined(w, first, &main, &rest, &rest)?;
    Ok((Replay { first, cut, by_segment: [starts, segments].concat(), fixed: fixed.to_vec(), rest }, results))
}

/// `sources` says for each of its rows which result of the first scan it is, if any.
fn second_scan(
    w: &mut Rewriter,
    second: &Loop,
    operands: &[Value],
    Replay { first, cut, by_segment, fixed: first_fixed, rest: first_rest }: &Replay,
    sources: &[Option<(Value, usize)>],
) -> Result<Vec<Value>> {
    let (init, (rows, fixed)) = (&operands[..second.carries], operands[second.carries..].split_at(second.rows));
    let (segments, rest): (Vec<_>, Vec<_>) = rows.iter().map(|&row| cut.apart(w, row)).collect::<Result<_>>()?;
    let rows_from = |own: &[Value], of_first: &[Value]| -> Vec<Value> {
        own.iter().zip(sources).map(|(&own, source)| source.map_or(own, |(_, index)| of_first[index])).collect()
    };
    let rest = run(w, second, cut.rest, &[init, &rows_from(&rest, first_rest), fixed])?;

    let scope = w.open(&rest[..second.carries], &[&segments[..], by_segment].concat())?;
    let inputs = scope.inputs();
    let (carries, (rows, for_first)) = (&inputs[..second.carries], inputs[second.carries..].split_at(second.rows));
    let again = run(w, first, cut.length, &[for_first, first_fixed])?;
    let outputs = run(w, second, cut.length, &[carries, &rows_from(rows, &again), fixed])?;
    let main = w.close(scope, outputs, with_length(second, cut.segments))?;
    cut.joined(w, second, &main, &rest, &main)
}

fn with_length(scan: &Loop, steps: usize) -> Repetition {
    Repetition::Scan(ScanOptions::default().length(steps).reverse(scan.is_reversed()).summed(scan.summed()))
}

/// The results of so many steps of `scan`.
fn run(w: &mut Rewriter, scan: &Loop, steps: usize, operands: &[&[Value]]) -> Result<Vec<Value>> {
    let shorter = Loop { repetition: with_length(scan, steps), ..scan.clone() };
    let whole = w.push(Op::Loop(Arc::new(shorter)), &operands.concat())?;
    Ok((0..scan.results()).map(|index| whole.result(index)).collect())
}

impl Cut {
    /// The rows of `x` by segment, and the rest of them.
    fn apart(self, w: &mut Rewriter, x: Value) -> Result<(Value, Value)> {
        let (shape, main) = (w.shape(x), self.segments * self.length);
        let (main_start, rest_start) = if self.rest_leads { (self.rest, 0) } else { (0, main) };
        let rows = w.slice(x, 0, main_start, main_start + main)?;
        let segments = w.reshape(rows, &[&[self.segments, self.length], &shape[1..]].concat())?;
        Ok((segments, w.slice(x, 0, rest_start, rest_start + self.rest)?))
    }

    /// The results of the whole scan. Its carries are those of the part that ran `last`.
    fn joined(
        self,
        w: &mut Rewriter,
        scan: &Loop,
        main: &[Value],
        rest: &[Value],
        last: &[Value],
    ) -> Result<Vec<Value>> {
        let result = |index: usize| {
            if index < scan.carries {
                return Ok(last[index]);
            } else if !scan.stacked().contains(&index) {
                return w.binary(BinaryOp::Add, main[index], rest[index]);
            }
            let rows =
                w.reshape(main[index], &[&[self.segments * self.length], &w.shape(rest[index])[1..]].concat())?;
            w.push(Op::Concat { axis: 0 }, &if self.rest_leads { [rest[index], rows] } else { [rows, rest[index]] })
        };
        (0..scan.results()).map(result).collect()
    }
}
