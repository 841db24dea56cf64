//! Einsums as a tree of pairwise contractions.

use std::cmp::Reverse;

use einjit_ir::internal::distinct;
use einjit_ir::internal::order::{self, Network, Steps};
use einjit_ir::{Result, Semiring, Shape, Subscripts, Term, Value};

use super::view::View;
use crate::plan::Graph;

/// A contraction of one or two operands over `shape`, whose first `kept` axes stay and whose others are summed.
pub(super) struct Pair<'a> {
    pub shape: &'a [usize],
    pub kept: usize,
}

/// A factor with one distinct label per axis, and no axis of extent 1.
struct Labelled {
    factor: View,
    labels: Vec<u32>,
}

/// An intermediate is laid out so that at least this many adjacent elements come from one operand.
const LANE_RUN: usize = 16;

/// This many innermost elements keep their order from step to step, which makes reordering the others cheap.
const KEPT_RUN: f64 = 256.0;

struct Tree<F> {
    /// For each label, the step that sums it. The output's come after all steps, the outermost last.
    lifetimes: Vec<usize>,
    extents: Vec<usize>,
    /// How many live terms, the output included, have each label.
    users: Vec<usize>,
    contract: F,
}

/// Subscripts, a semiring and perhaps a path.
pub(super) type Einsum<'a> = (&'a Subscripts, Semiring, Option<&'a [Vec<usize>]>);

/// The kernels of `value`. Its view has one axis for each distinct label of the output.
pub(super) fn lower(graph: &mut Graph, value: Value, einsum: Einsum, operands: &[View]) -> Result<View> {
    let ((subscripts, semiring, path), mut step) = (einsum, 0);
    let (result, steps) = contract_in_pairs(subscripts, path, operands, |pair, factors| {
        graph.provenance.begin(value, step);
        step += factors.len() - 1;
        super::semiring::contract(graph, semiring, pair, factors)
    })?;
    if steps.len() > 1 {
        graph.provenance.orders.push((value, steps));
    }
    Ok(result)
}

/// `contract` gets factors spread over a pair's shape, and keeps its summed axes with extent 1.
fn contract_in_pairs(
    subscripts: &Subscripts,
    path: Option<&[Vec<usize>]>,
    operands: &[View],
    contract: impl FnMut(&Pair, &[View]) -> View,
) -> Result<(View, Steps)> {
    let shapes: Vec<&[usize]> = operands.iter().map(|operand| &operand.shape[..]).collect();
    let (network, names) = order::network(subscripts, &shapes)?;
    let steps = order::given_or_auto(&network, path)?;
    let labelled = |((term, operand), labels): ((&Term, &View), &Vec<u32>)| {
        let axes: Vec<usize> = (0..term.len()).filter(|&axis| operand.shape[axis] != 1).collect();
        let own: Term = labels.iter().map(|&label| names[label as usize]).collect();
        let shape: Shape = labels.iter().map(|&label| network.extents[label as usize]).collect();
        let factor =
            operand.pick(axes.iter().copied()).spread(&shape, axes.iter().map(|&axis| place(&own, &term[axis])));
        Some(Labelled { factor, labels: labels.clone() })
    };
    let mut terms: Vec<Option<Labelled>> =
        subscripts.inputs.iter().zip(operands).zip(&network.inputs).map(labelled).collect();
    let mut tree = Tree {
        lifetimes: lifetimes(&network, &steps),
        users: vec![0; network.extents.len()],
        extents: network.extents,
        contract,
    };
    network.inputs.iter().flatten().chain(&network.output).for_each(|&label| tree.users[label as usize] += 1);

    for (index, step) in steps.iter().enumerate() {
        let pair = step.map(|term| tree.sum_own_labels(terms[term].take().expect("an order uses each term once")));
        pair.iter().flat_map(|term| &term.labels).for_each(|&label| tree.users[label as usize] -= 1);
        let kept = if index + 1 == steps.len() { network.output.clone() } else { tree.layout(&pair) };
        kept.iter().for_each(|&label| tree.users[label as usize] += 1);
        terms.push(Some(tree.contract(&pair, kept)));
    }
    let last = tree.sum_own_labels(terms.pop().flatten().expect("an einsum has an operand"));
    let output = distinct(subscripts.output.clone());
    let places: Vec<usize> = last.labels.iter().map(|&label| place(&output, &names[label as usize])).collect();
    let mut shape = Shape::from_elem(1, output.len());
    places.iter().zip(&last.labels).for_each(|(&place, &label)| shape[place] = tree.extents[label as usize]);
    Ok((last.factor.spread(&shape, places), steps))
}

fn lifetimes(network: &Network, steps: &Steps) -> Vec<usize> {
    let (labels, mut lifetimes) = (order::labels_of_values(network, steps), vec![0; network.extents.len()]);
    for (index, step) in steps.iter().enumerate() {
        step.iter().flat_map(|&value| &labels[value]).for_each(|&label| lifetimes[label as usize] = index);
    }
    network.output.iter().rev().enumerate().for_each(|(place, &label)| lifetimes[label as usize] = steps.len() + place);
    lifetimes
}

/// The position of `label`, which is among `labels`.
pub(super) fn place<T: PartialEq>(labels: &[T], label: &T) -> usize {
    labels.iter().position(|other| other == label).expect("the label is among them")
}

impl<F: FnMut(&Pair, &[View]) -> View> Tree<F> {
    fn shape(&self, labels: &[u32]) -> Shape {
        labels.iter().map(|&label| self.extents[label as usize]).collect()
    }

    fn size(&self, labels: &[u32]) -> f64 {
        labels.iter().map(|&label| self.extents[label as usize] as f64).product()
    }

    fn spread(&self, term: &Labelled, labels: &[u32]) -> View {
        term.factor.spread(&self.shape(labels), term.labels.iter().map(|label| place(labels, label)))
    }

    fn contract(&mut self, terms: &[Labelled], kept: Vec<u32>) -> Labelled {
        let mut labels = kept.clone();
        for &label in terms.iter().flat_map(|term| &term.labels) {
            labels.extend(Some(label).filter(|label| !labels.contains(label)));
        }
        let factors: Vec<View> = terms.iter().map(|term| self.spread(term, &labels)).collect();
        let shape = self.shape(&labels);
        let result = (self.contract)(&Pair { shape: &shape, kept: kept.len() }, &factors);
        Labelled { factor: result.pick(0..kept.len()), labels: kept }
    }

    /// Sums the labels that nothing else has.
    fn sum_own_labels(&mut self, term: Labelled) -> Labelled {
        let kept: Vec<u32> = in_memory_order(&term).filter(|&label| self.users[label as usize] > 1).collect();
        if kept.len() == term.labels.len() { term } else { self.contract(&[term], kept) }
    }

    /// The labels that outlive this pair, in the order that its result is stored in.
    ///
    /// The larger operand keeps its order, so that it is read and written in the same runs. The smaller one's own
    /// labels go innermost if they fill vectors and the larger one ends in a summed label, and else just outside
    /// the larger one's innermost run. Outside the innermost few, the labels that live longest in the whole tree go
    /// first: chains of steps can be blocked along those, and the last step finds them in the output's order.
    fn layout(&self, pair: &[Labelled; 2]) -> Vec<u32> {
        let [large, small] = if self.size(&pair[0].labels) >= self.size(&pair[1].labels) {
            [&pair[0], &pair[1]]
        } else {
            [&pair[1], &pair[0]]
        };
        let is_kept = |label: &u32| self.users[*label as usize] > 0;
        let mut order: Vec<u32> = in_memory_order(large).filter(is_kept).collect();
        let own: Vec<u32> =
            in_memory_order(small).filter(|label| is_kept(label) && !large.labels.contains(label)).collect();
        let is_vector_like = |label: u32| is_kept(&label) && !small.labels.contains(&label);
        let ends_well = in_memory_order(large).next_back().is_some_and(is_vector_like);
        let mut place = order.len();
        if ends_well || self.size(&own) < LANE_RUN as f64 {
            while place > 0
                && (self.size(&order[place..]) < LANE_RUN as f64 || !small.labels.contains(&order[place - 1]))
            {
                place -= 1;
            }
        }
        order.splice(place..place, own);
        let outer = (0..order.len()).rfind(|&start| self.size(&order[start..]) >= KEPT_RUN).unwrap_or(0);
        order[..outer].sort_by_key(|&label| Reverse(self.lifetimes[label as usize]));
        order
    }
}

fn in_memory_order(term: &Labelled) -> impl DoubleEndedIterator<Item = u32> {
    let mut axes: Vec<usize> = (0..term.labels.len()).collect();
    let strides = &term.factor.strides;
    axes.sort_by_key(|&axis| Reverse(strides[axis].unsigned_abs().wrapping_sub(1)));
    axes.into_iter().map(|axis| term.labels[axis])
}
