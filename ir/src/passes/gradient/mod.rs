//! Reverse-mode differentiation.
//!
//! The forward program is copied, with a few operations written out so that their parts serve both directions. Then
//! cotangents flow back through the copy. A complex value's cotangent is not conjugated, so holomorphic functions
//! have the same rules as real ones.

mod cotangents;
mod einsum;
mod pair;
mod pullback;
mod rules;

use rustc_hash::FxHashMap;

use super::pairwise::{Purpose, split_einsums};
use super::rewriter::{Labelled, Rewriter, labelled};
use super::signs::Signs;
use crate::subscripts::distinct;
use crate::{BinaryOp, Op, ReduceOp, Result, Semiring, Specialized, UnaryOp, Value};
use cotangents::Cotangents;
pub use pullback::Pullback;

pub(super) fn value_and_grad(program: Specialized, names: &[String]) -> Result<Specialized> {
    let program = split_einsums(program, Purpose::Gradient)?;
    let mut tape = Tape::record(&program, names)?;
    let value = tape.outputs[0];
    let one = tape.w.number(value, 1.0)?;
    let gradients = tape.pull_back(&[(value, one)])?;
    tape.w.finish(&[&[value], &gradients[..]].concat())
}

/// The forward half of a differentiated program.
struct Tape<'a> {
    w: Rewriter<'a>,
    outputs: Vec<Value>,
    wanted: Vec<Value>,
    /// For each value so far, the old one whose place it has, if it depends smoothly on a wanted input.
    active: Vec<Option<Value>>,
    signs: Signs,
}

impl<'a> Tape<'a> {
    fn record(old: &'a Specialized, names: &[impl AsRef<str>]) -> Result<Self> {
        let program = old.program();
        let wanted = program.differentiable_inputs(names)?;
        let mut is_wanted = vec![false; program.instructions().len()];
        wanted.iter().for_each(|input| is_wanted[input.index()] = true);

        let mut tape = Self {
            w: Rewriter::new(old),
            outputs: Vec::new(),
            wanted: Vec::new(),
            active: Vec::new(),
            signs: Default::default(),
        };
        let is_needed = program.needed_by(&[program.outputs(), program.inputs()].concat());
        let mut values = vec![Value(0); is_needed.len()];
        for (value, _) in program.instructions().filter(|(value, _)| is_needed[value.index()]) {
            let operands = tape.w.operands(value, &values);
            let copy = tape.w.copy(value, &operands)?;
            let is_active = operands.iter().any(|operand| tape.active[operand.index()].is_some());
            values[value.index()] = if is_active { tape.write_out(copy, &operands)? } else { copy };
            tape.w.keep_name(value, values[value.index()]);
            for instruction in &tape.w.builder.program.instructions[tape.active.len()..] {
                let dtype = instruction.ty.dtype;
                let flows =
                    (dtype.is_float() || dtype.is_complex()) && instruction.op != Op::Unary(UnaryOp::StopGradient);
                let depends = is_wanted[value.index()]
                    || instruction.operands.iter().any(|operand| tape.active[operand.index()].is_some());
                tape.active.push((flows && depends).then_some(value));
            }
        }
        tape.outputs = program.outputs().iter().map(|output| values[output.index()]).collect();
        tape.wanted = wanted.iter().map(|input| values[input.index()]).collect();
        Ok(tape)
    }

    /// `value` in simpler operations, if it has no rule of its own.
    fn write_out(&mut self, value: Value, operands: &[Value]) -> Result<Value> {
        let (shape, w) = (self.w.shape(value), &mut self.w);
        if operands.iter().any(|&operand| w.shape(operand).contains(&0)) {
            return Ok(value);
        }
        let op = w.builder.instruction(value).op.clone();
        if let Op::Reduce { op: ReduceOp::LogSumExp, axes, .. } = op {
            let total = log_sum_exp(w, operands[0], &axes)?;
            return w.reshape(total, &shape);
        }
        let Op::Einsum { subscripts, semiring, .. } = op else { return Ok(value) };
        if semiring == Semiring::Sum || (semiring == Semiring::Log && operands.len() > 1) {
            return Ok(value);
        }
        let (operands, kept) = (labelled(operands, &subscripts), distinct(subscripts.output.clone()));
        let labels = distinct(kept.iter().chain(subscripts.inputs.iter().flatten()).copied());
        let mut terms = w.align(&operands[0], &labels)?;
        for operand in &operands[1..] {
            let aligned = w.align(operand, &labels)?;
            terms = w.binary(BinaryOp::Add, terms, aligned)?;
        }
        let axes: Vec<usize> = (kept.len()..labels.len()).collect();
        let total = if semiring == Semiring::Max {
            w.reduce(ReduceOp::Max, terms, &axes)?
        } else {
            log_sum_exp(w, terms, &axes)?
        };
        let total = w.reshape(total, &w.shape(total)[..kept.len()])?;
        // This only places a diagonal, which is all that the rule for such an einsum has to undo.
        w.einsum(semiring, &[Labelled { value: total, term: kept }], &subscripts.output)
    }

    fn is_active(&self, value: Value) -> bool {
        self.active.get(value.index()).is_some_and(Option::is_some)
    }

    /// The gradient for each wanted input, given cotangents for some values.
    fn pull_back(&mut self, seeds: &[(Value, Value)]) -> Result<Vec<Value>> {
        let mut cotangents = Cotangents::default();
        seeds.iter().for_each(|&(value, cotangent)| cotangents.add(value, cotangent));
        let mut gradients = FxHashMap::default();
        for value in (0..self.active.len() as u32).rev().map(Value) {
            let Some(origin) = self.active[value.index()] else { continue };
            self.w.builder.set_origin(origin);
            let Some(cotangent) = cotangents.total(&mut self.w, value)? else { continue };
            if let Op::Input { .. } = self.w.builder.instruction(value).op {
                gradients.insert(value, cotangent);
            } else if !self.w.shape(value).contains(&0) {
                self.propagate(value, cotangent, &mut cotangents)?;
            }
        }
        let gradient = |&input: &Value| {
            gradients.get(&input).map_or_else(|| self.w.zeros(input, &self.w.shape(input)), |&gradient| Ok(gradient))
        };
        self.wanted.clone().iter().map(gradient).collect()
    }
}

/// The exponentials are the gradient's weights too. A total of 0 passes no gradient.
fn log_sum_exp(w: &mut Rewriter, x: Value, axes: &[usize]) -> Result<Value> {
    let dtype = w.dtype(x);
    let x = w.cast(x, dtype.working())?;
    let top = w.reduce(ReduceOp::Max, x, axes)?;
    let shift = w.shift_from(top)?;
    let weights = w.exp_from(x, shift)?;
    let total = w.reduce(ReduceOp::Sum, weights, axes)?;
    let log = w.safe_log(total)?;
    let result = w.binary(BinaryOp::Add, log, shift)?;
    w.cast(result, dtype)
}
