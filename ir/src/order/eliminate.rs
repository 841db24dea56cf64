//! Orders from variable elimination: sum next the label that links the fewest labels not linked before (min-fill).

use super::Steps;
use super::graph::{Contraction, Graph, rough_log2};
use super::greedy::contract_smallest_first;
use super::meter::Meter;
use super::random::Random;

/// The links are a dense matrix, and picking a label scans them all.
const MOST_LABELS: usize = 4096;

/// Returns `None` if there are too many labels, or if the meter reaches `limit`.
pub(super) fn order(graph: &Graph, limit: f64, random: &mut Random, meter: &mut Meter) -> Option<Steps> {
    let count = graph.extents.len();
    if count > MOST_LABELS {
        return None;
    }
    let mut links = Links::new(graph);
    let mut state = Contraction::new(graph);
    let mut holders = vec![Vec::new(); count];
    for (value, term) in graph.terms.iter().enumerate() {
        term.iter().for_each(|&label| holders[label as usize].push(value));
    }

    // Each run leans by its own amount towards small results, and has its own bias for each label.
    let size_weight = [0.0, 0.0, 1.0, 16.0][random.below(4)] * random.unit();
    let noise = 0.5 * random.mostly_small();
    let bias: Vec<f64> = (0..count).map(|_| 1.0 + noise * random.unit()).collect();
    let bits: Vec<f64> = graph.extents.iter().map(|&extent| rough_log2(extent)).collect();
    let score = |links: &Links, label: usize, meter: &mut Meter| {
        let (mut fill, mut size) = (0.0, 0.0);
        for other in members(links.row(label)) {
            fill += links.missing(label, other) as f64 * bits[other];
            size += bits[other];
            meter.charge(5 + links.words);
        }
        (1.0 + fill + size_weight * size * size) * bias[label]
    };

    let mut left: Vec<usize> = (0..count).filter(|&label| !graph.in_output[label]).collect();
    let mut scores = vec![None; count];
    while !left.is_empty() {
        let mut best = (f64::INFINITY, 0);
        for (at, &label) in left.iter().enumerate() {
            let score = match scores[label] {
                Some(score) => score,
                None if meter.now() >= limit => return None,
                None => *scores[label].insert(score(&links, label, meter)),
            };
            if score < best.0 {
                best = (score, at);
            }
        }
        meter.charge(500 + 2 * left.len());
        let label = left.swap_remove(best.1);
        members(&links.eliminate(label)).for_each(|changed| scores[changed] = None);

        let mut bucket = std::mem::take(&mut holders[label]);
        bucket.retain(|&value| state.alive[value]);
        meter.charge(200 * bucket.len());
        if bucket.len() > 1 {
            let value = contract_smallest_first(&mut state, &bucket)?;
            state.legs[value].iter().for_each(|&label| holders[label as usize].push(value));
        }
    }
    let rest = state.live_values();
    contract_smallest_first(&mut state, &rest);
    Some(state.steps)
}

/// Which labels occur together, as a row of bits for each. A label is linked to itself.
struct Links {
    words: usize,
    bits: Vec<u64>,
}

impl Links {
    fn new(graph: &Graph) -> Self {
        let words = graph.extents.len().div_ceil(64);
        let mut bits = vec![0; words * graph.extents.len()];
        for term in &graph.terms {
            for &a in term {
                term.iter().for_each(|&b| bits[a as usize * words + b as usize / 64] |= 1 << (b % 64));
            }
        }
        Self { words, bits }
    }

    fn row(&self, label: usize) -> &[u64] {
        &self.bits[label * self.words..][..self.words]
    }

    /// How many of `label`'s neighbours are not linked to `other`.
    fn missing(&self, label: usize, other: usize) -> u32 {
        self.row(label).iter().zip(self.row(other)).map(|(a, b)| (a & !b).count_ones()).sum()
    }

    /// Removes `label` and links its neighbours. Returns the labels whose fill may have changed.
    fn eliminate(&mut self, label: usize) -> Vec<u64> {
        let clique = self.row(label).to_vec();
        let mut changed = clique.clone();
        let mut near_a_new_link = vec![0; self.words];
        for neighbour in members(&clique) {
            let gains_links = self.missing(label, neighbour) > 0;
            let row = &mut self.bits[neighbour * self.words..][..self.words];
            for word in 0..self.words {
                if gains_links {
                    changed[word] |= near_a_new_link[word] & row[word];
                    near_a_new_link[word] |= row[word];
                }
                row[word] |= clique[word];
            }
            row[label / 64] &= !(1 << (label % 64));
        }
        changed
    }
}

fn members(set: &[u64]) -> impl Iterator<Item = usize> {
    set.iter().enumerate().flat_map(|(index, &word)| {
        let nonzero = |word: u64| (word != 0).then_some(word);
        std::iter::successors(nonzero(word), move |&word| nonzero(word & (word - 1)))
            .map(move |word| 64 * index + word.trailing_zeros() as usize)
    })
}
