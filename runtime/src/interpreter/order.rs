//! The order in which the interpreter contracts an einsum's operands.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use einjit_ir::{Label, Result, Subscripts};

use super::value_error;

/// The most partners that a factor considers through one label. It keeps the search from being quadratic when a
/// label is in every operand.
const PARTNERS_PER_LABEL: usize = 8;

/// One or two factors become a new one. Operands are numbered first, then the results of steps.
pub(super) struct Step {
    pub first: usize,
    pub second: Option<usize>,
    /// The result's labels, sorted.
    pub kept: Vec<Label>,
}

/// Which factors hold which labels, as contraction goes on.
pub(super) struct Network<'a> {
    extents: &'a BTreeMap<Label, usize>,
    output: BTreeSet<Label>,
    labels: Vec<BTreeSet<Label>>,
    /// The factors that hold each label and have not been used yet.
    holders: BTreeMap<Label, BTreeSet<usize>>,
    steps: Vec<Step>,
}

impl<'a> Network<'a> {
    pub fn new(subscripts: &Subscripts, extents: &'a BTreeMap<Label, usize>) -> Self {
        let output = subscripts.output.iter().copied().collect();
        let mut network = Self { extents, output, labels: Vec::new(), holders: BTreeMap::new(), steps: Vec::new() };
        for term in &subscripts.inputs {
            network.add(term);
        }
        network
    }

    /// Steps that leave one factor, the newest, which holds just the output's labels.
    pub fn order(mut self, path: Option<&[Vec<usize>]>) -> Result<Vec<Step>> {
        let mut remaining: Vec<usize> = (0..self.labels.len()).map(|id| self.sum_private_labels(id)).collect();
        for positions in path.unwrap_or_default() {
            let distinct: BTreeSet<usize> = positions.iter().copied().collect();
            if distinct.len() != positions.len() || distinct.last().is_none_or(|&last| last >= remaining.len()) {
                return Err(value_error(format!("path step {positions:?} does not fit {} operands", remaining.len())));
            }
            let group = distinct.iter().rev().map(|&position| remaining.remove(position)).collect();
            remaining.push(self.contract_greedily(group));
        }
        self.contract_greedily(remaining.into_iter().collect());
        Ok(self.steps)
    }

    fn sum_private_labels(&mut self, id: usize) -> usize {
        if self.kept(id, None).len() < self.labels[id].len() { self.contract(id, None) } else { id }
    }

    /// Contracts `group` to one factor, each time taking the connected pair that adds the fewest elements.
    fn contract_greedily(&mut self, mut group: BTreeSet<usize>) -> usize {
        let mut candidates: BinaryHeap<_> = group.iter().flat_map(|&id| self.candidates(id, &group)).collect();
        while let Some(Reverse((_, a, b))) = candidates.pop() {
            if group.contains(&a) && group.contains(&b) {
                let result = self.contract(a, Some(b));
                group.remove(&a);
                group.remove(&b);
                candidates.extend(self.candidates(result, &group));
                group.insert(result);
            }
        }
        let mut unconnected: Vec<usize> = group.into_iter().collect();
        unconnected.sort_by_cached_key(|&id| self.size(&self.labels[id]));
        unconnected.into_iter().reduce(|a, b| self.contract(a, Some(b))).expect("a group is never empty")
    }

    fn candidates(&self, id: usize, group: &BTreeSet<usize>) -> Vec<Reverse<(i128, usize, usize)>> {
        let nearby = |label| self.holders[label].range(..id).rev().take(PARTNERS_PER_LABEL);
        let partners: BTreeSet<usize> = self.labels[id].iter().flat_map(nearby).copied().collect();
        let growth = |other| {
            self.size(&self.kept(other, Some(id))) - self.size(&self.labels[id]) - self.size(&self.labels[other])
        };
        partners.intersection(group).map(|&other| Reverse((growth(other), other, id))).collect()
    }

    /// The labels of these factors that the output or another factor needs.
    fn kept(&self, first: usize, second: Option<usize>) -> Vec<Label> {
        let needed = |label: &&Label| {
            self.output.contains(label) || self.holders[label].iter().any(|&id| id != first && Some(id) != second)
        };
        self.labels[first].union(&self.labels[second.unwrap_or(first)]).filter(needed).copied().collect()
    }

    fn size<'l>(&self, labels: impl IntoIterator<Item = &'l Label>) -> i128 {
        labels.into_iter().fold(1u64, |size, label| size.saturating_mul(self.extents[label] as u64)).into()
    }

    fn contract(&mut self, first: usize, second: Option<usize>) -> usize {
        let kept = self.kept(first, second);
        for id in [Some(first), second].into_iter().flatten() {
            for label in std::mem::take(&mut self.labels[id]) {
                self.holders.entry(label).or_default().remove(&id);
            }
        }
        let result = self.add(&kept);
        self.steps.push(Step { first, second, kept });
        result
    }

    fn add(&mut self, labels: &[Label]) -> usize {
        let id = self.labels.len();
        for &label in labels {
            self.holders.entry(label).or_default().insert(id);
        }
        self.labels.push(labels.iter().copied().collect());
        id
    }
}
