//! A sum and the squared distances from its mean, in one pass over an array that no cache holds.
//!
//! Each chunk gives its sum, and the squared distances from its own mean. Those from the whole mean follow from these, as
//! accurately as in two passes.

use einjit_ir::{Axes, BinaryOp, DType, Op, ReduceOp, Specialized, Value};
use rustc_hash::FxHashMap;

use super::arithmetic::{add_all, fold};
use super::view::View;
use crate::kernel::{Binary, BodyBuilder, Combine, Id};
use crate::plan::Graph;

/// A chunk is read again from the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;
/// With fewer rows, storing the chunks' results would cost what the second pass does.
const FEWEST_ROWS: usize = 32;

/// `sum((x - mean) ** 2)`, where `mean` is the sum of `x` over the same axes, divided by one number.
#[derive(Clone, Copy)]
pub(super) struct Variance {
    pub x: Value,
    pub mean: Value,
}

impl Variance {
    pub fn of(program: &Specialized, value: Value) -> Option<Self> {
        let parts = |value: Value| {
            let instruction = program.program().instruction(value);
            (&instruction.op, &instruction.operands[..])
        };
        let (Op::Reduce { op: ReduceOp::Sum, axes, .. }, &[squares]) = parts(value) else { return None };
        let (Op::Binary(BinaryOp::Multiply), &[distance, again]) = parts(squares) else { return None };
        let (Op::Binary(BinaryOp::Subtract), &[x, mean]) = parts(distance) else { return None };
        let (Op::Binary(BinaryOp::Divide), &[total, count]) = parts(mean) else { return None };
        let (Op::Reduce { op: ReduceOp::Sum, axes: own, .. }, &[summed]) = parts(total) else { return None };
        let (shape, of_mean) = (program.shape(x), program.shape(mean));
        // Without its axes, the mean lines up with `x` only if they came first.
        let lines_up = of_mean.len() == shape.len() || axes.iter().copied().eq(0..axes.len());
        let is_alike = (distance, summed, own) == (again, x, axes) && program.shape(count).is_empty();
        (is_alike && lines_up).then_some(Self { x, mean })
    }
}

/// For each array of `program`, the axes of its variances.
pub(super) fn variances(program: &Specialized) -> FxHashMap<Value, Vec<Axes>> {
    let mut all = FxHashMap::<_, Vec<_>>::default();
    for (value, instruction) in program.program().instructions() {
        if let Op::Reduce { axes, .. } = &instruction.op
            && let Some(Variance { x, .. }) = Variance::of(program, value)
        {
            all.entry(x).or_default().push(axes.clone());
        }
    }
    all
}

/// Chunks of one length, which go along a new axis.
struct Chunks {
    means: View,
    /// The sums of the distances from those, which are not 0 since a mean is rounded, and of their squares.
    residues: View,
    squares: View,
    /// The elements behind each of those.
    terms: f64,
}

pub(super) struct Moments {
    /// With the summed axes kept.
    pub sum: View,
    axis: usize,
    chunks: Vec<Chunks>,
}

impl Moments {
    /// `None` unless `x` has more than `least_bytes`, and is summed along its outermost axis. Along others, a group's
    /// blocks keep it in cache.
    pub fn of(graph: &mut Graph, x: &View, axes: &[usize], least_bytes: f64) -> Option<Self> {
        let axis = (0..x.shape.len()).max_by_key(|&axis| x.strides[axis].unsigned_abs())?;
        let bytes = x.shape.iter().product::<usize>() * x.dtype.size();
        if !matches!(x.dtype, DType::F32 | DType::F64) || bytes as f64 <= least_bytes || !axes.contains(&axis) {
            return None;
        }
        let (rows, row_bytes) = (x.shape[axis], bytes / x.shape[axis]);
        let row_terms: usize = axes.iter().filter(|&&other| other != axis).map(|&other| x.shape[other]).product();
        let length = (CHUNK_BYTES / row_bytes).max(FEWEST_ROWS.div_ceil(row_terms));
        let count = Some(rows / length).filter(|&count| count > 1)?;

        let within: Vec<usize> = axes.iter().map(|&each| each + usize::from(each >= axis)).collect();
        let (mut sums, mut chunks) = (Vec::new(), Vec::new());
        for (first, count, length) in [(0, count, length), (count * length, 1, rows % length)] {
            if length == 0 {
                continue;
            }
            let (x, terms) = (x.in_chunks(axis, first, count, length), (length * row_terms) as f64);
            let totals = fold(graph, Combine::Sum, &within, &x);
            let means = graph.map(&[&totals], |b, x| scaled(b, Binary::Divide, x[0], terms));
            let squares = graph.reduce(Combine::Sum, &within, graph.formula(&x.shape, &[&x, &means], squared_distance));
            let distances = graph.formula(&x.shape, &[&x, &means], |b, x| b.binary(Binary::Subtract, x[0], x[1]));
            let residues = graph.reduce(Combine::Sum, &within, distances);
            sums.push(fold(graph, Combine::Sum, &[axis], &totals).without(&[axis]));
            chunks.push(Chunks { means, residues, squares, terms });
        }
        Some(Self { sum: graph.map(&Vec::from_iter(&sums), add_all), axis, chunks })
    }

    /// The sum of the squared distances from `mean`, with the summed axes kept.
    pub fn squares(&self, graph: &mut Graph, mean: &View) -> View {
        let part = |Chunks { means, residues, squares, terms }: &Chunks| {
            let places = (0..means.shape.len()).filter(|&each| each != self.axis);
            let mean = mean.broadcast(&self.sum.shape).spread(&means.shape, places);
            // squares + shift * (2 * residues + terms * shift)
            let each = graph.formula(&means.shape, &[means, &mean, residues, squares], |b, x| {
                let shift = b.binary(Binary::Subtract, x[0], x[1]);
                let shifts = scaled(b, Binary::Multiply, shift, *terms);
                let factor = add_all(b, &[x[2], x[2], shifts]);
                let between = b.binary(Binary::Multiply, shift, factor);
                b.binary(Binary::Add, x[3], between)
            });
            graph.reduce(Combine::Sum, &[self.axis], each).without(&[self.axis])
        };
        let parts: Vec<View> = self.chunks.iter().map(part).collect();
        graph.map(&Vec::from_iter(&parts), add_all)
    }
}

fn scaled(b: &mut BodyBuilder, op: Binary, x: Id, number: f64) -> Id {
    let number = b.like(x, number);
    b.binary(op, x, number)
}

fn squared_distance(b: &mut BodyBuilder, x: &[Id]) -> Id {
    let distance = b.binary(Binary::Subtract, x[0], x[1]);
    b.binary(Binary::Multiply, distance, distance)
}
