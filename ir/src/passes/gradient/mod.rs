//! Reverse-mode differentiation. Forward mode, in `tangent.rs`, shares its elementwise rules.
//!
//! The forward program is copied, with a few operations written out so that their parts serve both directions. Then
//! cotangents flow back through the copy. A complex value's cotangent is not conjugated, so holomorphic functions
//! have the same rules as real ones.

mod cotangents;
mod einsum;
mod loops;
mod pair;
mod pullback;
mod rules;
mod strides;
mod tangent;

use rustc_hash::FxHashMap;

use super::pairwise::{Purpose, split_einsums};
use super::rewriter::{Labelled, Rewriter, labelled};
use super::signs::Signs;
use crate::subscripts::distinct;
use crate::{BinaryOp, Instruction, Op, ReduceOp, Result, Semiring, Specialized, Subscripts, Term, UnaryOp, Value};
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
    /// For each value so far, whether it depends smoothly on a wanted input.
    active: Vec<bool>,
    loops: FxHashMap<Value, loops::Recorded<'a>>,
    signs: Signs,
}

/// Whether a derivative passes from its operands to its result.
fn flows(instruction: &Instruction) -> bool {
    instruction.ty.dtype.is_inexact()
        && !matches!(instruction.op, Op::Unary(UnaryOp::StopGradient) | Op::Binary(crate::BinaryOp::FloorDivide))
        && !matches!(instruction.op, Op::Composite(op) if !op.has_slope(0))
}

impl<'a> Tape<'a> {
    fn record(old: &'a Specialized, names: &[impl AsRef<str>]) -> Result<Self> {
        let program = old.program();
        let mut tape = Self {
            w: Rewriter::new(old),
            outputs: Vec::new(),
            wanted: program.differentiable_inputs(names)?,
            active: Vec::new(),
            loops: FxHashMap::default(),
            signs: Signs::default(),
        };
        let mut is_wanted = vec![false; program.instructions().len()];
        tape.wanted.iter().for_each(|input| is_wanted[input.index()] = true);
        let values = tape.copy_forward(None, &is_wanted)?;
        tape.outputs = program.outputs().iter().map(|output| values[output.index()]).collect();
        tape.wanted.iter_mut().for_each(|input| *input = values[input.index()]);
        Ok(tape)
    }

    /// Copies the rewriter's old program, and gives what stands for each of its values. A body is given its `inputs`.
    fn copy_forward(&mut self, inputs: Option<&[Value]>, is_wanted: &[bool]) -> Result<Vec<Value>> {
        let (program, mut results) = (self.w.old.program(), Vec::new());
        let is_needed = program.needed_by(&[program.outputs(), program.inputs()].concat());
        let mut values = vec![Value(0); is_needed.len()];
        for (value, instruction) in program.instructions().filter(|(value, _)| is_needed[value.index()]) {
            let operands = self.w.operands(value, &values);
            self.w.set_origin(value);
            values[value.index()] = match (&instruction.op, inputs) {
                (&Op::Input { position, .. }, Some(inputs)) => inputs[position],
                (&Op::LoopResult { index }, _) => results[index],
                (Op::Loop(repeated), _) => {
                    results = self.record_loop(repeated, &operands)?;
                    continue;
                }
                _ => {
                    let copy = self.w.copy(value, &operands)?;
                    if operands.iter().any(|&x| self.is_active(x)) { self.write_out(copy, &operands)? } else { copy }
                }
            };
            self.w.keep_name(value, values[value.index()]);
            for instruction in &self.w.builder.program.instructions[self.active.len()..] {
                let depends = is_wanted.get(value.index()) == Some(&true)
                    || instruction.operands.iter().any(|operand| self.active[operand.index()]);
                self.active.push(flows(instruction) && depends);
            }
        }
        Ok(values)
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
        let (terms, kept) = terms_of(w, &labelled(operands, &subscripts), &subscripts)?;
        let axes: Vec<usize> = (kept.len()..w.shape(terms).len()).collect();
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
        self.active.get(value.index()) == Some(&true)
    }

    /// The gradient for each wanted input, given cotangents for some values.
    fn pull_back(&mut self, seeds: &[(Value, Value)]) -> Result<Vec<Value>> {
        let mut cotangents = Cotangents::default();
        seeds.iter().for_each(|&(value, cotangent)| cotangents.add(value, cotangent));
        self.sweep(0, &mut cotangents)?;
        let wanted = self.wanted.clone();
        let gradient = |input: Value| {
            self.set_origin(input);
            cotangents.total(&mut self.w, input)?.map_or_else(|| self.w.zeros(input, &self.w.shape(input)), Ok)
        };
        wanted.into_iter().map(gradient).collect()
    }

    /// Passes cotangents back through the values from the position `first` on, as far as the inputs.
    fn sweep(&mut self, first: usize, cotangents: &mut Cotangents) -> Result<()> {
        for value in (first as u32..self.active.len() as u32).rev().map(Value) {
            let op = &self.w.builder.instruction(value).op;
            if !self.is_active(value) || matches!(op, Op::Input { .. } | Op::LoopResult { .. }) {
                continue;
            }
            let is_loop = matches!(op, Op::Loop(_));
            self.set_origin(value);
            if is_loop {
                self.propagate_through_loop(value, cotangents)?;
            } else if let Some(cotangent) = cotangents.total(&mut self.w, value)?
                && !self.w.shape(value).contains(&0)
            {
                self.propagate(value, cotangent, cotangents)?;
            }
        }
        Ok(())
    }

    /// Gives what follows the place of the tape's own `value`.
    fn set_origin(&mut self, value: Value) {
        self.w.builder.span = self.w.builder.program.origins[value.index()].span;
    }
}

/// The sums of `operands`, with an axis for each label of an einsum. Also gives those that it keeps, which come first.
fn terms_of(w: &mut Rewriter, operands: &[Labelled], subscripts: &Subscripts) -> Result<(Value, Term)> {
    let kept = distinct(subscripts.output.clone());
    let labels = distinct(kept.iter().chain(subscripts.inputs.iter().flatten()).copied());
    let mut terms = w.align(&operands[0], &labels)?;
    for operand in &operands[1..] {
        let aligned = w.align(operand, &labels)?;
        terms = w.binary(BinaryOp::Add, terms, aligned)?;
    }
    Ok((terms, kept))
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
