//! Gathers and run-time checks.
//!
//! Indices are clamped before any use, so a bad one cannot touch memory out of bounds. The check that reports it
//! runs beside the rest.

use einjit_ir::{CompareOp, DType, Shape};

use super::emit::Formula;
use super::semiring::size;
use super::view::View;
use crate::kernel::{Binary, Body, BodyBuilder, Buffer, Combine, Gather, Id, Node, Storage};
use crate::plan::Graph;

/// From so many indices on, only the farthest is tested. That takes one more kernel, and far less for each index.
const MANY_INDICES: f64 = 4_096.0;

/// `indices` as `i64` in `0..extent`. One that is out of range gives any of those.
pub(super) fn clamp(graph: &mut Graph, indices: &View, extent: usize) -> View {
    graph.map(&[indices], |b, x| {
        // Every vector unit has a minimum of 32 bits. Without a sign, a negative index is the larger until it has wrapped.
        let dtype = if i32::try_from(extent).is_ok() { DType::U32 } else { DType::U64 };
        let [length, last] =
            [extent, extent.saturating_sub(1)].map(|number| b.push(Node::Constant(number as u64), dtype));
        let mut index = b.cast(x[0], dtype);
        if indices.dtype.is_signed() {
            let wrapped = b.binary(Binary::Add, index, length);
            index = b.binary(Binary::Min, index, wrapped);
        }
        let safe = b.binary(Binary::Min, index, last);
        b.cast(safe, DType::I64)
    })
}

pub(super) fn check_range(graph: &mut Graph, check: usize, indices: &View, extent: usize) {
    // This moves the indices that are in range to the lowest `i64`s.
    let before = if indices.dtype.is_signed() { extent as u64 } else { 0 };
    let (shift, limit) = (before ^ 1 << 63, (before + extent as u64) ^ 1 << 63);
    let moved = |b: &mut BodyBuilder, index: Id| {
        let (index, shift) = (b.cast(index, DType::I64), b.push(Node::Constant(shift), DType::I64));
        b.binary(Binary::Add, index, shift)
    };
    let offender = |b: &mut BodyBuilder, moved: Id| {
        let [shift, limit, zero, least] =
            [shift, limit, 0, 1 << 63].map(|bits| b.push(Node::Constant(bits), DType::I64));
        let (index, is_good) = (b.binary(Binary::Subtract, moved, shift), b.compare(CompareOp::Less, moved, limit));
        let word = match extent {
            0 => {
                let is_zero = b.compare(CompareOp::Equal, index, zero);
                b.select(is_zero, least, index)
            }
            _ => b.select(is_good, zero, index),
        };
        b.cast(word, DType::U64)
    };
    let formula = if size(&indices.shape) >= MANY_INDICES {
        let (axes, all) =
            (Vec::from_iter(0..indices.shape.len()), graph.formula(&indices.shape, &[indices], |b, x| moved(b, x[0])));
        let farthest = graph.reduce(Combine::Max, &axes, all);
        graph.formula(&farthest.shape, &[&farthest], |b, x| offender(b, x[0]))
    } else {
        graph.formula(&indices.shape, &[indices], |b, x| {
            let moved = moved(b, x[0]);
            offender(b, moved)
        })
    };
    report(graph, check, Combine::Max, formula);
}

pub(super) fn check_sign(graph: &mut Graph, check: usize, x: &View) {
    let is_negative = graph.formula(&x.shape, &[x], |b, x| {
        let is_negative = b.compare_to(CompareOp::Less, x[0], 0.0);
        b.cast(is_negative, b.dtype(x[0]))
    });
    report(graph, check, Combine::Max, is_negative);
}

fn report(graph: &mut Graph, check: usize, combine: Combine, formula: Formula) {
    if formula.shape.contains(&0) {
        return;
    }
    let axes: Vec<usize> = (0..formula.shape.len()).collect();
    let word = graph.reduce(combine, &axes, formula);
    let buffer = &mut graph.buffers[word.buffer.index()];
    *buffer = Buffer { storage: Storage::Fault(check), ..buffer.clone() };
}

/// `x` and `indices` as views of the shape that `take` gives. `x` stays at the start of `axis`.
pub(super) fn spread_for_take(x: &View, indices: &View, axis: usize) -> (View, View) {
    let rank = indices.shape.len();
    let shape: Shape = x.shape[..axis].iter().chain(&indices.shape).chain(&x.shape[axis + 1..]).copied().collect();
    (x.without(&[axis]).spread(&shape, (0..axis).chain(axis + rank..)), indices.spread(&shape, axis..))
}

pub(super) fn take(graph: &mut Graph, x: &View, indices: &View, axis: usize) -> View {
    let (start, indices) = spread_for_take(&x.pairs(), indices, axis);
    gather(graph, &x.pairs(), axis, &start, &indices).unpaired(x.dtype)
}

/// A `take` from `source` reshaped to `shape`, without the copy that the reshape needs. `None` unless that is cheaper.
pub(super) fn take_from_source(
    graph: &mut Graph,
    source: &View,
    shape: &[usize],
    indices: &View,
    axis: usize,
) -> Option<View> {
    let ends_at = |end: usize| {
        let elements: usize = shape[..end].iter().product();
        (0..=source.shape.len()).find(|&own| source.shape[..own].iter().product::<usize>() == elements)
    };
    let merged: Vec<usize> = (ends_at(axis)?..ends_at(axis + 1)?).collect();
    let mut rest = source.without(&merged).reshape(&[&shape[..axis], &[1], &shape[axis + 1..]].concat())?;
    if size(&indices.shape) >= shape[axis] as f64 {
        return None;
    }
    // The axis becomes the stretch of memory that the merged ones cover, and each index a place in it.
    let reaches = merged.iter().map(|&own| source.strides[own] * (source.shape[own] as i64 - 1));
    let (before, span) = (reaches.clone().filter(|&reach| reach < 0).sum::<i64>(), reaches.map(i64::abs).sum::<i64>());
    (rest.offset, rest.shape[axis], rest.strides[axis]) = (rest.offset + before, span as usize + 1, 1);
    let places = graph.map(&[indices], |b, x| {
        let narrow = if i32::try_from(shape[axis]).is_ok() { DType::I32 } else { DType::I64 };
        let (mut left, mut place) = (b.cast(x[0], narrow), b.push(Node::Constant(-before as u64), DType::I64));
        for &own in merged.iter().rev() {
            let extent = b.push(Node::Constant(source.shape[own] as u64), narrow);
            let outer = b.binary(Binary::Divide, left, extent);
            let whole = b.binary(Binary::Multiply, outer, extent);
            let digit = b.binary(Binary::Subtract, left, whole);
            let (digit, stride) =
                (b.cast(digit, DType::I64), b.push(Node::Constant(source.strides[own] as u64), DType::I64));
            let step = b.binary(Binary::Multiply, digit, stride);
            (left, place) = (outer, b.binary(Binary::Add, place, step));
        }
        place
    });
    Some(take(graph, &rest, &places, axis))
}

pub(super) fn take_along_axis(graph: &mut Graph, x: &View, indices: &View, axis: usize, shape: &[usize]) -> View {
    let start = x.slice(axis, 0, 1).broadcast(shape).pairs();
    gather(graph, &x.pairs(), axis, &start, &indices.spread(&start.shape, 0..)).unpaired(x.dtype)
}

fn gather(graph: &mut Graph, x: &View, axis: usize, start: &View, indices: &View) -> View {
    if x.is_empty() {
        return graph.fill(x.dtype, &start.shape, 0.0);
    }
    let mut source = start.access();
    source.gather = Some(Gather { index: 2, stride: x.strides[axis], extent: x.shape[axis] });
    let body = Body::read(1, graph.buffer(x.buffer).dtype);
    View {
        dtype: x.dtype,
        ..graph.store(Formula { shape: start.shape.clone(), reads: vec![source, indices.access()], body })
    }
}
