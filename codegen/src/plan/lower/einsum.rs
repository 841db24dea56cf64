//! Einsums as a tree of pairwise contractions.

use std::cmp::Reverse;

use einjit_ir::{Label, Result, Shape, Subscripts};
use rustc_hash::FxHashMap;

use super::view::View;
use einjit_ir::order::{self, Network, Steps};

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

/// Contracts `operands` with `contract`, which gets factors spread over a pair's shape and keeps its summed axes with
/// extent 1. The result has one axis for each distinct label of the output, and comes with its order.
pub(super) fn lower(
    subscripts: &Subscripts,
    path: Option<&[Vec<usize>]>,
    operands: &[View],
    contract: impl FnMut(&Pair, &[View]) -> View,
) -> Result<(View, Steps)> {
    let mut ids: FxHashMap<Label, u32> = FxHashMap::default();
    let mut extents = Vec::new();
    for (term, operand) in subscripts.inputs.iter().zip(operands) {
        for (&label, &extent) in term.iter().zip(&operand.shape) {
            let id = *ids.entry(label).or_insert_with(|| {
                extents.push(1);
                extents.len() as u32 - 1
            });
            if extent != 1 {
                extents[id as usize] = extent;
            }
        }
    }
    let labelled = |(term, operand): (&einjit_ir::Term, &View)| {
        let axes: Vec<usize> = (0..term.len()).filter(|&axis| operand.shape[axis] != 1).collect();
        let (labels, places) = distinct(axes.iter().map(|&axis| ids[&term[axis]]));
        let shape: Shape = labels.iter().map(|&label| extents[label as usize]).collect();
        Labelled { factor: operand.pick(axes).spread(&shape, places), labels }
    };
    let terms: Vec<Labelled> = subscripts.inputs.iter().zip(operands).map(labelled).collect();
    let (full_output, _) = distinct(subscripts.output.iter().map(|label| ids[label]));
    let output: Vec<u32> = full_output.iter().copied().filter(|&label| extents[label as usize] != 1).collect();

    let network = Network { inputs: terms.iter().map(|term| term.labels.clone()).collect(), output, extents };
    let steps = match path {
        Some(path) => order::from_path(&network, path)?,
        None => order::auto(&network),
    };
    let mut tree = Tree {
        lifetimes: lifetimes(&network, &steps),
        users: vec![0; network.extents.len()],
        extents: network.extents,
        contract,
    };
    network.inputs.iter().flatten().chain(&network.output).for_each(|&label| tree.users[label as usize] += 1);

    let mut terms: Vec<Option<Labelled>> = terms.into_iter().map(Some).collect();
    for (index, step) in steps.iter().enumerate() {
        let pair = step.map(|term| tree.sum_own_labels(terms[term].take().expect("an order uses each term once")));
        pair.iter().flat_map(|term| &term.labels).for_each(|&label| tree.users[label as usize] -= 1);
        let kept = if index + 1 == steps.len() { network.output.clone() } else { tree.layout(&pair) };
        kept.iter().for_each(|&label| tree.users[label as usize] += 1);
        terms.push(Some(tree.contract(&pair, kept)));
    }
    let last = tree.sum_own_labels(terms.pop().flatten().expect("an einsum has an operand"));
    Ok((tree.spread(&last, &full_output), steps))
}

fn lifetimes(network: &Network, steps: &[[usize; 2]]) -> Vec<usize> {
    let (mut lifetimes, mut users) = (vec![0; network.extents.len()], vec![0; network.extents.len()]);
    network.inputs.iter().flatten().chain(&network.output).for_each(|&label| users[label as usize] += 1);
    let mut terms = network.inputs.clone();
    for (index, step) in steps.iter().enumerate() {
        let [mut labels, others] = step.map(|term| std::mem::take(&mut terms[term]));
        for label in others {
            if labels.contains(&label) { users[label as usize] -= 1 } else { labels.push(label) }
        }
        labels.iter().for_each(|&label| lifetimes[label as usize] = index);
        labels.retain(|&label| users[label as usize] > 1);
        terms.push(labels);
    }
    network.output.iter().rev().enumerate().for_each(|(place, &label)| lifetimes[label as usize] = steps.len() + place);
    lifetimes
}

/// The distinct items in order, and each item's place among them.
pub(super) fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> (Vec<T>, Vec<usize>) {
    let mut found = Vec::new();
    let place = |item: T| {
        found.iter().position(|old| *old == item).unwrap_or_else(|| {
            found.push(item);
            found.len() - 1
        })
    };
    let places = items.map(place).collect();
    (found, places)
}

impl<F: FnMut(&Pair, &[View]) -> View> Tree<F> {
    fn shape(&self, labels: &[u32]) -> Shape {
        labels.iter().map(|&label| self.extents[label as usize]).collect()
    }

    fn size(&self, labels: &[u32]) -> f64 {
        labels.iter().map(|&label| self.extents[label as usize] as f64).product()
    }

    fn spread(&self, term: &Labelled, labels: &[u32]) -> View {
        let place =
            |label: &u32| labels.iter().position(|other| other == label).expect("the term's labels are among them");
        term.factor.spread(&self.shape(labels), term.labels.iter().map(place))
    }

    fn contract(&mut self, terms: &[Labelled], kept: Vec<u32>) -> Labelled {
        let (labels, _) = distinct(kept.iter().chain(terms.iter().flat_map(|term| &term.labels)).copied());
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
