//! Lowers each instruction to views and kernels, one kernel per step of arithmetic. Later passes fuse them.

mod arithmetic;
mod complex;
mod complex_product;
mod division;
mod einsum;
mod emit;
mod indexing;
mod loops;
mod moments;
mod power;
mod scatter;
mod semiring;
mod slice;
mod view;

use std::fmt::Debug;

use einjit_ir::{
    Axes, Constant, DType, Error, ErrorKind, Op, ReduceOp, Result, Semiring, Specialized, Subscripts, UnaryOp, Value,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::check::Condition;
use super::{Check, Graph, Target};
use crate::kernel::{Combine, Node, Origin, Storage, Write};
pub(super) use loops::{Repeated, lower_step};
use moments::{Moments, Variance};
pub(super) use slice::Contraction;
use slice::Uncast;
use view::View;

type Lowered = Result<View>;

/// A loop reads a longer chain of casts from memory.
const MOST_CASTS: usize = 3;

fn unsupported(what: impl Debug) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the compiler does not support {what:?}"))
}

struct Lowering<'a> {
    program: &'a Specialized,
    input_strides: &'a [&'a [isize]],
    settings: Settings<'a>,
    graph: Graph,
    is_sliced: &'a dyn Fn(Value) -> bool,
    /// Indices that have been checked and clamped, by their value and extent.
    indices: FxHashMap<(Value, usize), View>,
    /// The values that are casts, or views of casts.
    uncast: FxHashMap<Value, Uncast>,
    /// What each reshape that takes a copy was made from.
    reshaped: FxHashMap<Value, View>,
    /// With their axes kept, so that a mean and a variance share their sum.
    reductions: FxHashMap<(ReduceOp, Vec<usize>, Value), View>,
    /// For each array, the axes of its variances.
    variances: FxHashMap<Value, Vec<Axes>>,
    /// By their axes and their array.
    moments: FxHashMap<(Vec<usize>, Value), Moments>,
    /// Those of each loop.
    results: FxHashMap<Value, Vec<View>>,
}

/// What a plan, and those of its loops, are made for.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub target: &'a Target,
    /// Whether they should take as little memory as they can.
    pub is_frugal: bool,
}

/// Each einsum that `is_sliced` is left to a loop.
pub(super) fn lower(
    program: &Specialized,
    input_strides: &[&[isize]],
    settings: Settings,
    is_sliced: &dyn Fn(Value) -> bool,
) -> Result<Graph> {
    let (mut graph, outputs) = lower_values(program, input_strides, settings, is_sliced)?;
    graph.store_outputs(program, &outputs);
    Ok(graph)
}

/// Also gives the values of the outputs.
fn lower_values(
    program: &Specialized,
    input_strides: &[&[isize]],
    settings: Settings,
    is_sliced: &dyn Fn(Value) -> bool,
) -> Result<(Graph, Vec<View>)> {
    let graph = Graph { inputs: input_strides.len(), is_frugal: settings.is_frugal, ..Graph::default() };
    let (indices, uncast, reshaped, reductions, moments, results) = Default::default();
    let variances = moments::variances(program);
    let mut lowering = Lowering {
        program,
        input_strides,
        settings,
        graph,
        is_sliced,
        indices,
        uncast,
        reshaped,
        reductions,
        variances,
        moments,
        results,
    };
    let is_needed = program.program().needed_by(program.program().outputs());
    // Equal instructions are lowered once: each value maps to the first that equals it.
    let mut firsts: Vec<Value> = program.program().instructions().map(|(value, _)| value).collect();
    let mut seen: FxHashMap<(&Op, SmallVec<[Value; 3]>), Value> = FxHashMap::default();
    let mut views: FxHashMap<Value, View> = FxHashMap::default();
    for (value, instruction) in program.program().instructions().filter(|(value, _)| is_needed[value.index()]) {
        let operands: SmallVec<[Value; 3]> =
            instruction.operands.iter().map(|operand| firsts[operand.index()]).collect();
        let first = match instruction.op {
            Op::Unary(UnaryOp::StopGradient) => operands[0],
            _ => *seen.entry((&instruction.op, operands.clone())).or_insert(value),
        };
        firsts[value.index()] = first;
        if first == value {
            let inputs: Vec<&View> = operands.iter().map(|operand| &views[operand]).collect();
            lowering.graph.provenance.begin(value, 0);
            let view = match lowering.variance(value, &instruction.op, &firsts, &views) {
                Some(view) => view,
                None => lowering.instruction(value, &instruction.op, &operands, &inputs)?,
            };
            lowering.see_through_casts(value, &instruction.op, &operands, &inputs);
            views.insert(value, lowering.graph.convert(&view, program.dtype(value)));
        }
    }
    let outputs = program.program().outputs().iter().map(|value| views[&firsts[value.index()]].clone());
    Ok((lowering.graph, outputs.collect()))
}

impl Graph {
    fn store_outputs(&mut self, program: &Specialized, views: &[View]) {
        self.provenance.current = Origin::default();
        for (position, (&value, view)) in program.program().outputs().iter().zip(views).enumerate() {
            let output = self.allocate(program.dtype(value), program.shape(value), Storage::Output(position));
            self.copy(&output, view);
        }
    }
}

impl Lowering<'_> {
    /// The result may still be in its working type.
    fn instruction(&mut self, value: Value, op: &Op, operands: &[Value], x: &[&View]) -> Lowered {
        let (dtype, shape) = (self.program.dtype(value), self.program.shape(value));
        let is_complex = x.first().is_some_and(|x| x.dtype.is_complex());
        let graph = &mut self.graph;
        Ok(match *op {
            Op::Input { position, .. } => {
                let parts = if dtype.is_complex() { 2 } else { 1 };
                let stride = |(&stride, &extent): (&isize, &usize)| {
                    if extent <= 1 { 0 } else { (stride as i64).wrapping_mul(parts) }
                };
                let strides = self.input_strides[position].iter().zip(shape).map(stride).collect();
                View { strides, ..graph.allocate(dtype, shape, Storage::Input(position)) }
            }
            Op::Constant(ref constant) => lower_constant(graph, constant),
            // With no terms at all, not even an infinite factor counts.
            Op::Einsum { semiring, .. } if x.iter().any(|operand| operand.is_empty()) => {
                graph.fill(dtype.real(), &[], nothing(semiring)).broadcast(shape)
            }
            Op::Einsum { ref subscripts, semiring, ref path } => {
                let einsum = (&**subscripts, semiring, path.as_deref());
                if (self.is_sliced)(value) && !shape.contains(&0) {
                    let operands = operands.iter().zip(x).map(|(&operand, view)| self.uncast(operand, view)).collect();
                    let (whole, result) = diagonal(&mut self.graph, dtype, subscripts, shape, semiring);
                    let contraction = Contraction::new(&mut self.graph, value, einsum, operands, result)?;
                    self.graph.repeated.push(Repeated::Slices(contraction.into()));
                    return Ok(whole);
                }
                let result =
                    einsum::lower(graph, value, einsum, &x.iter().map(|&view| view.clone()).collect::<Vec<_>>())?;
                if result.shape.len() == shape.len() {
                    return Ok(result);
                }
                let (whole, target) = diagonal(graph, result.dtype, subscripts, shape, semiring);
                graph.copy(&target, &result).into_iter().for_each(|kernel| kernel.write = Write::Replace);
                whole
            }
            Op::Unary(op) if is_complex => complex::unary(graph, op, x[0])?,
            Op::Binary(op) if is_complex => complex::binary(graph, op, x[0], x[1])?,
            Op::Compare(op) if is_complex => complex::compare(graph, op, x[0], x[1]),
            Op::Unary(op) => arithmetic::unary(graph, op, x[0])?,
            Op::Binary(op) => arithmetic::binary(graph, op, x[0], x[1])?,
            Op::Compare(op) => graph.map(x, |b, x| b.compare(op, x[0], x[1])),
            Op::Where => arithmetic::select(graph, x[0], x[1], x[2]),
            Op::Cast(_) => x[0].clone(),
            Op::Bitcast(_) => arithmetic::bitcast(graph, x[0], dtype),
            Op::Reduce { op, ref axes, keepdims } => {
                let result = self.reduce(op, axes, operands[0], x[0])?;
                if keepdims { result } else { result.without(axes) }
            }
            Op::Softmax { ref axes } => arithmetic::softmax(graph, axes, x[0]),
            Op::Reshape { .. }
            | Op::BroadcastTo { .. }
            | Op::Transpose { .. }
            | Op::Select { .. }
            | Op::Stride { .. }
            | Op::Windows { .. }
            | Op::Slice { .. } => x[0].through(op, shape).unwrap_or_else(|| {
                self.reshaped.insert(value, x[0].clone());
                graph.copied(x[0], dtype).reshape(shape).expect("a row-major array takes any shape")
            }),
            Op::Stack { axis } | Op::Concat { axis } => {
                let (whole, mut start) = (graph.temporary(dtype, shape), 0);
                for part in x {
                    let is_stack = part.shape.len() < shape.len();
                    let length = if is_stack { 1 } else { part.shape[axis] };
                    let place = whole.slice(axis, start, length);
                    graph.copy(&if is_stack { place.without(&[axis]) } else { place }, part);
                    start += length;
                }
                whole
            }
            Op::Take { axis } | Op::TakeAlongAxis { axis } | Op::ScatterAdd { axis } | Op::ScatterMax { axis } => {
                let indices = self.safe_indices(value, operands[1], x[1], x[0].shape[axis]);
                let (graph, source) = (&mut self.graph, self.reshaped.get(&operands[0]));
                match op {
                    Op::Take { .. } => source
                        .and_then(|source| indexing::take_from_source(graph, source, &x[0].shape, &indices, axis))
                        .unwrap_or_else(|| indexing::take(graph, x[0], &indices, axis)),
                    Op::TakeAlongAxis { .. } => indexing::take_along_axis(graph, x[0], &indices, axis, shape),
                    Op::ScatterAdd { .. } => scatter::scatter(graph, Combine::Sum, x[0], [&indices, x[1]], x[2], axis),
                    _ => scatter::scatter(graph, Combine::Max, x[0], [&indices, x[1]], x[2], axis),
                }
            }
            Op::NonNegative { ref name } => {
                indexing::check_sign(graph, graph.checks.len(), x[0]);
                graph.checks.push(Check::new(value, Condition::NonNegative { name: name.clone() }));
                x[0].clone()
            }
            Op::Loop(ref repeated) => {
                let results = self.repeat(value, repeated, x)?;
                self.results.insert(value, results);
                self.graph.temporary(dtype, shape)
            }
            Op::LoopResult { index } => self.results[&operands[0]][index].clone(),
            _ => return Err(unsupported(op)),
        })
    }

    /// With `axes` kept. `view` is that of `x`.
    fn reduce(&mut self, op: ReduceOp, axes: &[usize], x: Value, view: &View) -> Lowered {
        let key = (op, axes.to_vec(), x);
        if let Some(known) = self.reductions.get(&key) {
            return Ok(known.clone());
        }
        let result = if op == ReduceOp::Sum
            && self.variances.get(&x).is_some_and(|all| all.iter().any(|own| own[..] == *axes))
            && let Some(moments) = Moments::of(&mut self.graph, view, axes, self.settings.target.streamed_bytes)
        {
            self.moments.entry((axes.to_vec(), x)).or_insert(moments).sum.clone()
        } else {
            arithmetic::reduce(&mut self.graph, op, axes, view)?
        };
        self.reductions.insert(key, result.clone());
        Ok(result)
    }

    /// The view of `value`, if it is a variance whose mean has left the moments for it.
    fn variance(&mut self, value: Value, op: &Op, firsts: &[Value], views: &FxHashMap<Value, View>) -> Option<View> {
        let Op::Reduce { axes, keepdims, .. } = op else { return None };
        let Variance { x, mean } = Variance::of(self.program, value).filter(|_| !self.moments.is_empty())?;
        let moments = self.moments.get(&(axes.to_vec(), firsts[x.index()]))?;
        let squares = moments.squares(&mut self.graph, &views[&firsts[mean.index()]]);
        Some(if *keepdims { squares } else { squares.without(axes) })
    }

    fn uncast(&self, value: Value, view: &View) -> Uncast {
        self.uncast.get(&value).cloned().unwrap_or_else(|| Uncast { view: view.clone(), casts: Vec::new() })
    }

    fn see_through_casts(&mut self, value: Value, op: &Op, operands: &[Value], x: &[&View]) {
        let source = operands.first().and_then(|operand| self.uncast.get(operand));
        let uncast = match *op {
            Op::Cast(dtype) if source.is_none_or(|source| source.casts.len() < MOST_CASTS) => {
                let mut uncast = self.uncast(operands[0], x[0]);
                uncast.casts.push(dtype);
                Some(uncast)
            }
            _ => source.and_then(|source| {
                Some(Uncast { view: source.view.through(op, self.program.shape(value))?, casts: source.casts.clone() })
            }),
        };
        self.uncast.extend(uncast.map(|uncast| (value, uncast)));
    }

    /// `indices`, for `user`, as `i64` in `0..extent`.
    fn safe_indices(&mut self, user: Value, indices: Value, view: &View, extent: usize) -> View {
        if let Some(known) = self.indices.get(&(indices, extent)) {
            return known.clone();
        }
        let in_range = |constant: &Constant| {
            let wrap = |index: i128| {
                Some(if index < 0 { index + extent as i128 } else { index })
                    .filter(|index| (0..extent as i128).contains(index))
            };
            constant
                .to_i128s()
                .into_iter()
                .map(|index| Some((wrap(index)? as i64).to_ne_bytes()))
                .collect::<Option<Vec<_>>>()
        };
        let safe = if let Op::Constant(constant) = &self.program.program().instruction(indices).op
            && let Some(words) = in_range(constant)
        {
            self.graph.allocate(DType::I64, &view.shape, Storage::Constant(words.into_flattened()))
        } else {
            let check = self.graph.checks.len();
            indexing::check_range(&mut self.graph, check, view, extent);
            self.graph.checks.push(Check::new(user, Condition::InRange { extent, unsigned: view.dtype.is_unsigned() }));
            indexing::clamp(&mut self.graph, view, extent)
        };
        self.indices.insert((indices, extent), safe.clone());
        safe
    }
}

/// The sum of no terms.
fn nothing(semiring: Semiring) -> f64 {
    if semiring == Semiring::Sum { 0.0 } else { f64::NEG_INFINITY }
}

fn lower_constant(graph: &mut Graph, constant: &Constant) -> View {
    let (dtype, shape, bytes) = (constant.dtype(), constant.shape(), constant.bytes());
    let mut elements = bytes.chunks(dtype.size());
    if let Some(first) = elements.next().filter(|_| !dtype.is_complex())
        && elements.all(|element| element == first)
    {
        let word = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits =
            if cfg!(target_endian = "little") { first.iter().rev().fold(0, word) } else { first.iter().fold(0, word) };
        let bits = if dtype == DType::Bool { bits.min(1) } else { bits };
        return graph.map(&[], |b, _| b.push(Node::Constant(bits), dtype)).broadcast(shape);
    }
    graph.allocate(dtype, shape, Storage::Constant(bytes.to_vec()))
}

/// A new array for an einsum's result, and its diagonal, with one axis for each distinct label. The rest is filled.
fn diagonal(
    graph: &mut Graph,
    dtype: DType,
    subscripts: &Subscripts,
    shape: &[usize],
    semiring: Semiring,
) -> (View, View) {
    let (output, whole) = (&subscripts.output, graph.temporary(dtype, shape));
    let labels = einjit_ir::internal::distinct(output.clone());
    if labels.len() < shape.len() {
        let nothing = graph.fill(dtype.real(), &whole.pairs().shape, nothing(semiring));
        graph.copy(&whole.pairs(), &nothing);
    }
    let extents: Vec<usize> = labels.iter().map(|label| shape[einsum::place(output, label)]).collect();
    let diagonal = whole.spread(&extents, output.iter().map(|label| einsum::place(&labels, label)));
    (whole, diagonal)
}
