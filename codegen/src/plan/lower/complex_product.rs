//! A contraction of complex values as a real one with more axes, which runs on the same tiles.

use einjit_ir::{CompareOp, Shape};

use super::arithmetic::fold;
use super::complex::{map, multiply, table};
use super::semiring::{compact, size, sum_of_products};
use super::view::View;
use crate::kernel::Binary::{Add, Multiply, Subtract};
use crate::kernel::Combine;
use crate::plan::Graph;

/// A factor with this many elements for each of the result's is too large to turn into a matrix.
const MANY_TERMS: f64 = 8.0;

/// The smaller factor becomes the real matrix `[[re, im], [-im, re]]`, which the other's pairs multiply.
pub(super) fn contract(graph: &mut Graph, summed: &[usize], factors: &[View]) -> View {
    let dtype = factors[0].dtype;
    let elements = |view: &View| size(&compact(view).shape);
    let (large, small) = match factors {
        [z, w] if elements(z) >= elements(w) => (z, compact(w)),
        [z, w] => (w, compact(z)),
        _ => return fold(graph, Combine::Sum, summed, &factors[0].pairs()).unpaired(dtype),
    };
    let results = size(&large.without(summed).shape);
    // Such a factor is read only once, so it matters most that its pairs are loaded as they lie.
    let runs_across = (0..large.shape.len()).any(|axis| large.strides[axis] == 2 && !summed.contains(&axis));
    let is_streamed = runs_across && elements(large) == size(&large.shape) && MANY_TERMS * results <= elements(large);
    if summed.is_empty() {
        return map(graph, &[&factors[0], &factors[1]], |b, x| multiply(b, [x[0], x[1]], [x[2], x[3]]));
    } else if is_streamed || MANY_TERMS * results <= size(&small.shape) {
        return by_four_sums(graph, summed, &small.broadcast(&large.shape), large);
    }
    let (rank, [real, imaginary]) = (small.shape.len(), small.parts());
    // The matrix's rows are outermost, so that each is laid out like a complex array.
    let matrix = graph.temporary(dtype, &[&[2], &small.shape[..]].concat());
    let entries = matrix.pairs();
    // The sign of the imaginary part in each entry, or 0 for the real part.
    let signs = table(graph, dtype.real(), &[2, 2], &[0.0, 1.0, -1.0, 0.0]);
    let [real, imaginary] = [real, imaginary].map(|part| part.spread(&entries.shape, 1..));
    let entry =
        graph.formula(&entries.shape, &[&real, &imaginary, &signs.spread(&entries.shape, [0, rank + 1])], |b, x| {
            let (is_real, signed) = (b.compare_to(CompareOp::Equal, x[2], 0.0), b.binary(Multiply, x[1], x[2]));
            b.select(is_real, x[0], signed)
        });
    graph.write(&entries, entry);

    let shape: Shape = large.shape.iter().copied().chain([2, 2]).collect();
    let matrix = matrix.pairs().spread(&shape, [rank].into_iter().chain(0..rank).chain([rank + 1]));
    let product = sum_of_products(graph, &[summed, &[rank]].concat(), &[&large.pairs().spread(&shape, 0..), &matrix]);
    product.without(&[rank]).unpaired(dtype)
}

/// Sums the products of each part of `z` with each of `w`. That stores more of the result, and nothing of the factors.
fn by_four_sums(graph: &mut Graph, summed: &[usize], z: &View, w: &View) -> View {
    let (rank, shape) = (z.shape.len(), [&[2], &z.shape[..], &[2]].concat());
    let factors = [(z, 0), (w, rank + 1)].map(|(factor, own)| factor.pairs().spread(&shape, (1..=rank).chain([own])));
    let sums = sum_of_products(graph, &Vec::from_iter(summed.iter().map(|axis| axis + 1)), &factors.each_ref());
    let by_part = [0, 1].map(|part| sums.slice(0, part, 1).without(&[0]).unpaired(z.dtype));
    map(graph, &by_part.each_ref(), |b, x| [b.binary(Subtract, x[0], x[3]), b.binary(Add, x[1], x[2])])
}
