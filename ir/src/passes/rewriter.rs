//! Builds one program from another, in terms of known shapes. Equal instructions are made once.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::builder::OpenLoop;
use crate::op::Repetition;
use crate::subscripts::distinct;
use crate::{
    BinaryOp, Builder, CompareOp, Constant, DType, Extent, Literal, Op, ReduceOp, Result, ScanOptions, Semiring, Shape,
    Specialized, Subscripts, Term, UnaryOp, Value,
};

/// A longer ramp is computed when the program runs, so that compiling takes no memory in proportion to an extent.
const LONGEST_STORED_RAMP: usize = 1 << 16;

pub(super) struct Rewriter<'a> {
    /// The program that is being read, or the body of one of its loops.
    pub old: &'a Specialized,
    pub builder: Builder,
    /// Whether an operation may mix `f32` and `f64`, and then is done in `f64`.
    pub promotes: bool,
    known: Known,
}

type Known = FxHashMap<(Op, SmallVec<[Value; 3]>), Value>;

/// An einsum's operand.
#[derive(Clone)]
pub(super) struct Labelled {
    pub value: Value,
    pub term: Term,
}

fn extents(shape: &[usize]) -> SmallVec<[Extent; 4]> {
    shape.iter().map(|&extent| Extent::Known(extent)).collect()
}

/// A term of `rank` distinct labels.
pub(super) fn plain_term(rank: usize) -> Term {
    ('a'..='z').chain('\u{4e00}'..).take(rank).collect()
}

/// A loop whose body is being built.
pub(super) struct Scope {
    open: OpenLoop,
    /// The instructions outside it. Sharing one with the body would make a constant an operand.
    known: Known,
}

impl Scope {
    /// The stand-ins for the carries, and then for the rows.
    pub fn inputs(&self) -> Vec<Value> {
        self.open.inputs()
    }

    /// The position of its first value.
    pub fn start(&self) -> usize {
        self.open.start
    }
}

type Replace<'r> = &'r mut dyn FnMut(&mut Rewriter, Value, &[Value]) -> Result<Value>;

/// The program in which `replace(w, value, new operands)` stands for each value of `old`, and of the bodies within it.
/// The value is one of `w.old`. Inputs and loops are copied.
pub(super) fn rewrite(
    old: &Specialized,
    mut replace: impl FnMut(&mut Rewriter, Value, &[Value]) -> Result<Value>,
) -> Result<Specialized> {
    let mut w = Rewriter::new(old);
    let outputs = rewrite_outputs(&mut w, None, &mut replace)?;
    w.finish(&outputs)
}

/// A body is given its `inputs`.
fn rewrite_outputs(w: &mut Rewriter, inputs: Option<&[Value]>, replace: Replace) -> Result<Vec<Value>> {
    let (program, mut values) = (w.old.program(), Vec::new());
    for (value, instruction) in program.instructions() {
        w.set_origin(value);
        let operands = w.operands(value, &values);
        values.push(match (&instruction.op, inputs) {
            (&Op::Input { position, .. }, Some(inputs)) => inputs[position],
            (Op::Input { .. } | Op::LoopResult { .. }, _) => w.copy(value, &operands)?,
            (Op::Loop(repeated), _) => {
                let (moving, fixed) = operands.split_at(repeated.carries + repeated.rows);
                let scope = w.open(&moving[..repeated.carries], &moving[repeated.carries..])?;
                let inputs = [&scope.inputs()[..], fixed].concat();
                let outputs = w.within(&repeated.body, |w| rewrite_outputs(w, Some(&inputs), replace))?;
                Value(w.close(scope, outputs, repeated.repetition.clone())?[0].0 - 1)
            }
            _ => replace(w, value, &operands)?,
        });
        w.keep_name(value, values[value.index()]);
    }
    Ok(program.outputs().iter().map(|output| values[output.index()]).collect())
}

impl<'a> Rewriter<'a> {
    pub fn new(old: &'a Specialized) -> Self {
        Self { old, builder: Builder::deriving(old.program()), promotes: false, known: Known::default() }
    }

    /// Gives what follows the place of the old program's `value` in the text.
    pub fn set_origin(&mut self, value: Value) {
        self.builder.span = self.old.program().origins[value.index()].span;
    }

    pub fn copy_inputs(&mut self) -> Result<Vec<Value>> {
        self.old.program().inputs().iter().map(|&input| self.copy(input, &[])).collect()
    }

    /// Starts a loop with these first carries, over the rows of `xs`.
    pub fn open(&mut self, init: &[Value], xs: &[Value]) -> Result<Scope> {
        Ok(Scope { open: self.builder.open_loop(init, xs)?, known: std::mem::take(&mut self.known) })
    }

    /// Ends a loop, and gives its results.
    pub fn close(&mut self, scope: Scope, outputs: Vec<Value>, repetition: Repetition) -> Result<Vec<Value>> {
        self.known = scope.known;
        self.builder.close_loop(scope.open, Ok(outputs), repetition)
    }

    pub fn abandon(&mut self, scope: Scope) {
        self.known = scope.known;
        self.builder.abandon_loop(&scope.open);
    }

    /// Does `work` with `body` as the old program.
    pub fn within<T>(&mut self, body: &'a Specialized, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.old, body);
        let result = work(self);
        self.old = outer;
        result
    }

    /// For a loop with the steps of the old program's loop `value`. A `while_loop` has a `flag`.
    pub fn repetition(&self, value: Value, flag: Option<usize>, summed: usize) -> Repetition {
        let is_reversed = matches!(&self.old.program().instruction(value).op, Op::Loop(old) if old.is_reversed());
        let options = ScanOptions::default().length(self.old.shape(value)[0]).reverse(is_reversed).summed(summed);
        flag.map_or(Repetition::Scan(options), Repetition::While)
    }

    /// The old program's `value` again, on new `operands`. What follows has its place in the text.
    pub fn copy(&mut self, value: Value, operands: &[Value]) -> Result<Value> {
        self.set_origin(value);
        let instruction = self.old.program().instruction(value);
        let Op::Input { role, .. } = instruction.op else { return self.push(instruction.op.clone(), operands) };
        self.builder.declare(self.old.program().name(value).unwrap_or_default(), role, instruction.ty.clone())
    }

    /// Gives `new` the name of the old program's `value`, which it equals, unless it has one.
    pub fn keep_name(&mut self, value: Value, new: Value) {
        let name = &mut self.builder.program.origins[new.index()].name;
        if name.is_none() {
            name.clone_from(&self.old.program().origins[value.index()].name);
        }
    }

    /// The operands of the old program's `value`, through a table indexed by old values.
    pub fn operands<T: Clone>(&self, value: Value, table: &[T]) -> Vec<T> {
        self.old.program().instruction(value).operands.iter().map(|operand| table[operand.index()].clone()).collect()
    }

    pub fn finish(self, outputs: &[Value]) -> Result<Specialized> {
        Specialized::transformed(self.builder.finish(outputs)?)
    }

    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let mut key = (op, SmallVec::from_slice(operands));
        if self.promotes && !matches!(key.0, Op::Loop(_)) && operands.iter().any(|&x| self.dtype(x) == DType::F64) {
            for operand in &mut key.1 {
                *operand = if self.dtype(*operand) == DType::F32 { self.cast(*operand, DType::F64)? } else { *operand };
            }
        }
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        let value = self.builder.push(key.0.clone(), &key.1)?;
        self.known.insert(key, value);
        Ok(value)
    }

    pub fn shape(&self, x: Value) -> Shape {
        self.builder.shape(x).expect("a specialized program has no named extents")
    }

    pub fn dtype(&self, x: Value) -> DType {
        self.builder.ty(x).dtype
    }

    /// `number` in the type of `like`.
    pub fn number(&mut self, like: Value, number: f64) -> Result<Value> {
        self.push(Op::Constant(Constant::scalar(Literal::Float(number), self.dtype(like))), &[])
    }

    /// The value of `x`, if it is a real constant of rank 0.
    pub fn known_number(&self, x: Value) -> Option<f64> {
        let Op::Constant(constant) = &self.builder.instruction(x).op else { return None };
        constant.real_parts().next().filter(|_| constant.shape().is_empty() && constant.dtype().is_float())
    }

    pub fn zeros(&mut self, like: Value, shape: &[usize]) -> Result<Value> {
        let zero = self.number(like, 0.0)?;
        self.broadcast(zero, shape)
    }

    /// The `i64`s `0, step, 2 step` and so on, along the first of `rank` axes.
    pub fn ramp(&mut self, length: usize, step: usize, rank: usize) -> Result<Value> {
        self.ramp_of(DType::I64, length, step, rank)
    }

    /// The same in a type that holds them all.
    pub fn ramp_of(&mut self, dtype: DType, length: usize, step: usize, rank: usize) -> Result<Value> {
        let shape: Shape = (0..rank).map(|axis| if axis == 0 { length } else { 1 }).collect();
        if length <= LONGEST_STORED_RAMP {
            let numbers: Vec<Literal> = (0..length).map(|index| Literal::Int((index * step) as i128)).collect();
            return self.push(Op::Constant(Constant::from_literals(dtype, &shape, &numbers)?), &[]);
        }
        let starts = self.ramp_of(dtype, length.div_ceil(LONGEST_STORED_RAMP), LONGEST_STORED_RAMP * step, 2)?;
        let (rows, row) = (self.shape(starts)[0], self.ramp_of(dtype, LONGEST_STORED_RAMP, step, 1)?);
        let table = self.binary(BinaryOp::Add, starts, row)?;
        let flat = self.reshape(table, &[rows * LONGEST_STORED_RAMP])?;
        let cut = self.slice(flat, 0, 0, length)?;
        self.reshape(cut, &shape)
    }

    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.push(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
        self.push(Op::Binary(op), &[x, y])
    }

    pub fn with(&mut self, op: BinaryOp, x: Value, number: f64) -> Result<Value> {
        let y = self.number(x, number)?;
        self.binary(op, x, y)
    }

    pub fn compare(&mut self, op: CompareOp, x: Value, y: Value) -> Result<Value> {
        self.push(Op::Compare(op), &[x, y])
    }

    pub fn is(&mut self, x: Value, op: CompareOp, number: f64) -> Result<Value> {
        let y = self.number(x, number)?;
        self.compare(op, x, y)
    }

    pub fn select(&mut self, condition: Value, x: Value, y: Value) -> Result<Value> {
        self.push(Op::Where, &[condition, x, y])
    }

    /// `number` where `condition` holds, and `x` elsewhere.
    pub fn replace(&mut self, condition: Value, number: f64, x: Value) -> Result<Value> {
        let number = self.number(x, number)?;
        self.select(condition, number, x)
    }

    /// `x` where `condition` holds, and `number` elsewhere.
    pub fn keep(&mut self, condition: Value, x: Value, number: f64) -> Result<Value> {
        let number = self.number(x, number)?;
        self.select(condition, x, number)
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.push(Op::Cast(dtype), &[x]) }
    }

    /// The reduced axes stay, with extent 1.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        if axes.is_empty() { Ok(x) } else { self.push(Op::Reduce { op, axes: axes.into(), keepdims: true }, &[x]) }
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(x)[..] == *shape { Ok(x) } else { self.push(Op::Reshape { extents: extents(shape) }, &[x]) }
    }

    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(x)[..] == *shape { Ok(x) } else { self.push(Op::BroadcastTo { extents: extents(shape) }, &[x]) }
    }

    pub fn slice(&mut self, x: Value, axis: usize, start: usize, stop: usize) -> Result<Value> {
        if stop - start == self.shape(x)[axis] {
            return Ok(x);
        }
        self.push(Op::Slice { axis, start: start as i64, stop: stop as i64 }, &[x])
    }

    /// `x` summed down to a `shape` that broadcasts to its own.
    pub fn sum_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let own = self.shape(x);
        let wanted = |axis: usize| (axis + shape.len()).checked_sub(own.len()).map_or(1, |axis| shape[axis]);
        let axes: Vec<usize> = (0..own.len()).filter(|&axis| own[axis] != wanted(axis)).collect();
        let total = self.reduce(ReduceOp::Sum, x, &axes)?;
        self.reshape(total, shape)
    }

    pub fn einsum(&mut self, semiring: Semiring, operands: &[Labelled], output: &Term) -> Result<Value> {
        if let [Labelled { value, term }] = operands
            && term == output
            && distinct(term.clone()) == *term
        {
            return Ok(*value);
        }
        let subscripts = Arc::new(Subscripts {
            inputs: operands.iter().map(|operand| operand.term.clone()).collect(),
            output: output.clone(),
        });
        self.push(
            Op::Einsum { subscripts, semiring, path: None },
            &operands.iter().map(|operand| operand.value).collect::<Vec<_>>(),
        )
    }

    /// `x` with an axis for each of `labels`, which include its own. New axes have extent 1.
    pub fn align(&mut self, x: &Labelled, labels: &Term) -> Result<Value> {
        let own: Term = labels.iter().copied().filter(|label| x.term.contains(label)).collect();
        let ordered = self.einsum(Semiring::Sum, std::slice::from_ref(x), &own)?;
        let mut extents = self.shape(ordered).into_iter();
        let shape: Shape =
            labels.iter().map(|label| if own.contains(label) { extents.next().unwrap_or(1) } else { 1 }).collect();
        self.reshape(ordered, &shape)
    }

    /// A maximum made safe to subtract: detached, and 0 where it is not finite.
    pub fn shift_from(&mut self, top: Value) -> Result<Value> {
        let top = self.unary(UnaryOp::StopGradient, top)?;
        let size = self.unary(UnaryOp::Abs, top)?;
        let is_finite = self.is(size, CompareOp::Less, f64::INFINITY)?;
        self.keep(is_finite, top, 0.0)
    }

    /// `exp(x - shift)`
    pub fn exp_from(&mut self, x: Value, shift: Value) -> Result<Value> {
        let difference = self.binary(BinaryOp::Subtract, x, shift)?;
        self.unary(UnaryOp::Exp, difference)
    }

    /// `log(x)`, with no gradient where `x` is 0.
    pub fn safe_log(&mut self, x: Value) -> Result<Value> {
        let (log, is_zero) = (self.unary(UnaryOp::Log, x)?, self.is(x, CompareOp::Equal, 0.0)?);
        self.replace(is_zero, f64::NEG_INFINITY, log)
    }
}

pub(super) fn labelled(values: &[Value], subscripts: &Subscripts) -> Vec<Labelled> {
    values.iter().zip(&subscripts.inputs).map(|(&value, term)| Labelled { value, term: term.clone() }).collect()
}
