//! `tensordot`, `matmul` and `dot`. On two plain arrays each is an einsum, and the package takes any other call.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::einsum::contract_plain;

const LETTERS: &[u8; 52] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

type Axes = SmallVec<[usize; 8]>;
type Text = SmallVec<[u8; 64]>;
/// The subscripts for operands of these shapes, if they make an ordinary product.
type Spell<'a> = &'a dyn Fn([&[usize]; 2]) -> Option<Text>;

/// Sums products over pairs of axes, as `numpy.tensordot` does.
///
/// `axes` is a pair that lists them for `a` and for `b`, or a count of the last axes of `a` and the first of `b`. The
/// result has the other axes of `a`, and then those of `b`.
#[pyfunction]
#[pyo3(signature = (*arguments, **keywords), text_signature = "(a, b, axes=2)")]
pub fn tensordot<'py>(
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let spell = |shapes: [&[usize]; 2]| {
        let axes = match (arguments.len(), keywords) {
            (2, None) => return last_with_first(shapes, 2),
            (3, None) => arguments.get_item(2).ok()?,
            (2, Some(keywords)) if keywords.len() == 1 => {
                keywords.get_item(pyo3::intern!(keywords.py(), "axes")).ok()??
            }
            _ => return None,
        };
        if axes.is_exact_instance_of::<PyInt>() {
            return last_with_first(shapes, axes.extract().ok()?);
        }
        let [left, right] = &items(&axes)?[..] else { return None };
        summing(shapes, &read_axes(left, shapes[0].len())?, &read_axes(right, shapes[1].len())?)
    };
    product("tensordot", arguments, keywords, &spell)
}

/// The matrix product, as `numpy.matmul` gives it. Leading axes are a batch, and broadcast.
#[pyfunction]
#[pyo3(
    signature = (*arguments, **keywords),
    text_signature = "(x1, x2, /, out=None, *, casting='same_kind', order='K', dtype=None, **others)"
)]
pub fn matmul<'py>(
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let spell = |[left, right]: [&[usize]; 2]| {
        let is_ordinary = arguments.len() == 2 && keywords.is_none();
        let text = match (left.len(), right.len()) {
            (1, 1) => "j,j->",
            (1, _) => "j,...jk->...k",
            (_, 1) => "...ij,j->...i",
            _ => "...ij,...jk->...ik",
        };
        (is_ordinary && left.last()? == right.get(right.len().saturating_sub(2))?).then(|| text.as_bytes().into())
    };
    product("matmul", arguments, keywords, &spell)
}

/// Sums products over the last axis of `a` and the last but one of `b`, as `numpy.dot` does.
#[pyfunction]
#[pyo3(signature = (*arguments, **keywords), text_signature = "(a, b, out=None)")]
pub fn dot<'py>(arguments: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Bound<'py, PyAny>> {
    let spell = |shapes: [&[usize]; 2]| {
        let [left, right] = shapes.map(|shape| shape.len().checked_sub(1));
        summing(shapes, &[left?], &[right?.saturating_sub(1)]).filter(|_| arguments.len() == 2 && keywords.is_none())
    };
    product("dot", arguments, keywords, &spell)
}

#[inline]
fn product<'py>(
    name: &str,
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
    spell: Spell,
) -> PyResult<Bound<'py, PyAny>> {
    let array = |position: usize| arguments.get_item(position).ok()?.cast_into_exact::<PyUntypedArray>().ok();
    if let (Some(a), Some(b)) = (array(0), array(1))
        && let Some(text) = spell([a.shape(), b.shape()])
        && let Ok(text) = str::from_utf8(&text)
        && let Some(result) = contract_plain(a.py(), text, [a.clone().into_any(), b.into_any()])?
    {
        return Ok(result);
    }
    arguments.py().import("einjit._products")?.call_method(PyString::intern(arguments.py(), name), arguments, keywords)
}

fn items<'py>(sequence: &Bound<'py, PyAny>) -> Option<SmallVec<[Bound<'py, PyAny>; 4]>> {
    let list = || Some(sequence.cast_exact::<PyList>().ok()?.iter().collect());
    sequence.cast_exact::<PyTuple>().ok().map(|tuple| tuple.iter().collect()).or_else(list)
}

fn read_axes(axes: &Bound<'_, PyAny>, rank: usize) -> Option<Axes> {
    let axis = |axis: &Bound<'_, PyAny>| {
        let axis: isize = axis.cast_exact::<PyInt>().ok()?.extract().ok()?;
        (if axis < 0 { rank } else { 0 }).checked_add_signed(axis).filter(|&axis| axis < rank)
    };
    items(axes).map_or_else(|| Some(Axes::from_elem(axis(axes)?, 1)), |items| items.iter().map(axis).collect())
}

fn last_with_first(shapes: [&[usize]; 2], count: usize) -> Option<Text> {
    let rank = shapes[0].len();
    let last: Axes = (rank.checked_sub(count)?..rank).collect();
    summing(shapes, &last, &(0..count).collect::<Axes>())
}

/// `None` unless the axes are distinct and pair off with equal extents. An einsum would stretch an extent of 1.
fn summing([left, right]: [&[usize]; 2], in_left: &[usize], in_right: &[usize]) -> Option<Text> {
    let (letters, mut summed) = (LETTERS.get(..left.len() + right.len())?, 0_u64);
    let mut text = Text::new();
    text.extend_from_slice(&letters[..left.len()]);
    text.push(b',');
    text.extend_from_slice(&letters[left.len()..]);
    for (&own, &other) in in_left.iter().zip(in_right) {
        if left.get(own)? != right.get(other)? {
            return None;
        }
        text[left.len() + 1 + other] = letters[own];
        summed |= 1 << own | 1 << (left.len() + other);
    }
    text.extend_from_slice(b"->");
    text.extend((0..letters.len()).filter(|&axis| summed >> axis & 1 == 0).map(|axis| letters[axis]));
    (summed.count_ones() as usize == in_left.len() + in_right.len()).then_some(text)
}
