//! The gradient of a scan is a scan the other way. Each of its steps computes the forward step again, from the carry
//! that was saved for it, and passes cotangents back through that.

use std::sync::Arc;

use super::{Cotangents, Tape, flows};
use crate::names::UniqueNames;
use crate::op::Repetition;
use crate::{Error, ErrorKind, Loop, Op, Result, ScanOptions, Specialized, Value};

/// A loop of the tape that some gradient may pass through.
#[derive(Clone)]
pub(super) struct Recorded<'a> {
    old: &'a Loop,
    /// For each input of its body.
    is_active: Vec<bool>,
    /// What stands for each of the old loop's results.
    results: Vec<Value>,
    /// The stack of each carry, as the steps got it.
    saved: Vec<Value>,
}

impl<'a> Tape<'a> {
    /// Adds `old` on these operands, and gives its results.
    pub(super) fn record_loop(&mut self, old: &'a Loop, operands: &[Value]) -> Result<Vec<Value>> {
        let (is_active, active_results) = old.spread(operands.iter().map(|&x| self.is_active(x)).collect(), flows);
        let saves = old.flag().is_none() && active_results.contains(&true);
        let new = if saves { stacking_carries(old)? } else { old.clone() };
        let (added, end) = (new.results() - old.results(), old.stacked().end);
        let sources: Vec<Value> = new.body().outputs().to_vec();
        let whole = self.w.push(Op::Loop(Arc::new(new)), operands)?;

        let index_of = |old_index: usize| if old_index < end { old_index } else { old_index + added };
        let results: Vec<Value> = (0..old.results()).map(|index| whole.result(index_of(index))).collect();
        let stack_of = |carry: &Value| (old.carries..end + added).find(|&index| sources[index] == *carry);
        let saved: Vec<Value> =
            old.body().inputs()[..old.carries].iter().filter_map(stack_of).map(|at| whole.result(at)).collect();
        self.active.resize(self.w.builder.program.instructions.len(), false);
        for (value, &is_active) in results.iter().zip(&active_results).chain(saved.iter().zip(&is_active)) {
            self.active[value.index()] = is_active;
        }
        self.active[whole.index()] = active_results.contains(&true);
        self.loops.insert(whole, Recorded { old, is_active, results: results.clone(), saved });
        Ok(results)
    }

    /// Passes the cotangents of the results of `whole` on to its operands.
    pub(super) fn propagate_through_loop(&mut self, whole: Value, cotangents: &mut Cotangents) -> Result<()> {
        let (recorded, operands) = (self.loops[&whole].clone(), self.w.builder.instruction(whole).operands.clone());
        let Recorded { old, is_active, results, saved } = &recorded;
        let (mut seeds, mut seeds_of_saved) = (Vec::new(), Vec::new());
        for (values, totals) in [(results, &mut seeds), (saved, &mut seeds_of_saved)] {
            for &value in values {
                totals.push(if self.is_active(value) { cotangents.total(&mut self.w, value)? } else { None });
            }
        }
        if seeds.iter().chain(&seeds_of_saved).all(Option::is_none) {
            return Ok(());
        } else if old.flag().is_some() {
            let message =
                "a gradient cannot pass back through `while_loop`; use `scan`, `stop_gradient` or forward mode";
            return Err(self.w.builder.program.locate(whole, Error::new(ErrorKind::Value, message)));
        }

        // A cotangent that stays 0 would be wasted work, and NaN where it meets an infinity.
        let reaches_a_seed = |carry: usize| {
            let (inputs, results) = old.spread((0..operands.len()).map(|at| at == carry).collect(), flows);
            let mut all = results.iter().zip(&seeds).chain(inputs.iter().zip(&seeds_of_saved));
            all.any(|(&is_reached, seed)| is_reached && seed.is_some())
        };
        let matters = |at: usize| at >= old.carries || seeds[at].is_some() || reaches_a_seed(at);
        let is_active = &Vec::from_iter((0..operands.len()).map(|at| is_active[at] && matters(at)));
        let carried: Vec<usize> = (0..old.carries).filter(|&carry| is_active[carry]).collect();
        let last = |&carry: &usize| {
            seeds[carry].map_or_else(|| self.w.zeros(operands[carry], &self.w.shape(operands[carry])), Ok)
        };
        let init = carried.iter().map(last).collect::<Result<Vec<_>>>()?;
        // Each with the value of the body that it is for.
        let (body_inputs, body_outputs) = (old.body().inputs(), old.body().outputs());
        let with_seed = |(value, seed): (&Value, &Option<Value>)| Some((*value, (*seed)?));
        let stacked = body_outputs[old.stacked()]
            .iter()
            .zip(&seeds[old.stacked()])
            .chain(body_inputs.iter().zip(&seeds_of_saved));
        let (stacked, stacked_seeds): (Vec<_>, Vec<_>) = stacked.filter_map(with_seed).unzip();
        let summed: Vec<_> = body_outputs.iter().zip(&seeds).skip(old.stacked().end).filter_map(with_seed).collect();

        let (moving, fixed) = (old.carries + old.rows, &operands[old.carries + old.rows..]);
        let rows = [saved, &operands[old.carries..moving], &stacked_seeds].concat();
        let mut signs: Vec<_> = init.iter().chain(&rows).map(|&x| self.signs.of(&self.w.builder.program, x)).collect();
        let (scope, outputs, owners, sums) = loop {
            let (scope, recorded_before) = (self.w.open(&init, &rows)?, self.active.len());
            let stand_ins = scope.inputs();
            let (carried_seeds, (inputs, row_seeds)) =
                (&stand_ins[..init.len()], stand_ins[init.len()..].split_at(moving));
            self.signs.assume(&self.w.builder.program, scope.start(), &signs);
            self.active.resize(self.w.builder.program.instructions.len(), false);
            inputs.iter().zip(is_active).for_each(|(input, &is_active)| self.active[input.index()] = is_active);

            let outer = std::mem::replace(&mut self.w.old, &old.body);
            let (first, values) = (self.active.len(), self.copy_forward(Some(&[inputs, fixed].concat()), &[])?);
            self.w.old = outer;
            let seeded = carried.iter().map(|&carry| body_outputs[carry]).chain(stacked.iter().copied());
            let mut inner = Cotangents::default();
            for (value, seed) in
                seeded.zip(carried_seeds.iter().chain(row_seeds).copied()).chain(summed.iter().copied())
            {
                self.is_active(values[value.index()]).then(|| inner.add(values[value.index()], seed));
            }
            self.sweep(first, &mut inner)?;

            let (mut outputs, mut owners) = (Vec::new(), Vec::new());
            for (position, &input) in inputs.iter().enumerate().filter(|pair| is_active[pair.0]) {
                let zeros = (position < old.carries).then(|| self.w.zeros(input, &self.w.shape(input))).transpose()?;
                outputs.extend(inner.total(&mut self.w, input)?.or(zeros));
                owners.resize(outputs.len(), operands[position]);
            }
            let unsummed = outputs.len();
            for &operand in fixed {
                // Apart, so that each product of a step's factors can become one product of all the steps' factors.
                outputs.extend(inner.terms(&mut self.w, operand)?);
                owners.resize(outputs.len(), operand);
            }
            let next = outputs[..init.len()].iter().map(|&next| self.signs.of(&self.w.builder.program, next));
            let widened = signs.iter_mut().zip(next).fold(false, |widened, (sign, next)| sign.include(next) | widened);
            self.signs.forget_from(scope.start());
            self.active.truncate(recorded_before);
            if !widened {
                break (scope, outputs, owners, unsummed);
            }
            self.w.abandon(scope);
        };
        let options = ScanOptions::default().length(self.w.shape(whole)[0]).reverse(!old.is_reversed());
        let repetition = Repetition::Scan(options.summed(outputs.len() - sums));
        for (owner, gradient) in owners.into_iter().zip(self.w.close(scope, outputs, repetition)?) {
            self.is_active(owner).then(|| cotangents.add(owner, gradient));
        }
        Ok(())
    }
}

/// `old`, which also stacks each carry as its steps get it.
fn stacking_carries(old: &Loop) -> Result<Loop> {
    let (mut body, mut names) = (old.body().clone(), UniqueNames::default());
    body.output_names.iter().for_each(|name| drop(names.claim(name)));
    let missing: Vec<Value> = body.inputs[..old.carries]
        .iter()
        .copied()
        .filter(|carry| !body.outputs[old.stacked()].contains(carry))
        .collect();
    let end = old.stacked().end;
    body.output_names.splice(end..end, missing.iter().map(|_| names.claim("saved")));
    body.outputs.splice(end..end, missing);
    Ok(Loop { body: Arc::new(Specialized::transformed(body)?), repetition: old.repetition.clone(), ..*old })
}
