//! Greedy orders: always contract the pair that shrinks the network most.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Steps;
use super::graph::{Contraction, Graph, rough_log2, sort_key};
use super::meter::Meter;
use super::random::Random;

/// A value is paired with only this many holders of each label, or a batch label would make the search quadratic.
const PARTNERS_PER_LABEL: usize = 12;

/// The same bound over all the labels of a value.
const PARTNERS: usize = 64;

/// How pairs are scored.
#[derive(Clone, Copy)]
pub(super) struct Greedy {
    /// The weight of the operands' sizes against the result's.
    pub reward: f64,
    /// The scale of the noise on the logarithm of each score.
    pub noise: f64,
}

impl Greedy {
    pub const PLAIN: Self = Self { reward: 1.0, noise: 0.0 };

    pub fn random(random: &mut Random) -> Self {
        Self { reward: 4.0 * random.unit() * random.unit(), noise: random.mostly_small() }
    }

    pub fn order(self, graph: &Graph, random: &mut Random, meter: &mut Meter) -> Steps {
        let mut state = Contraction::new(graph);
        self.contract_while(&mut state, random, meter, |_, _, _| true);
        let rest = state.live_values();
        contract_smallest_first(&mut state, &rest);
        state.steps
    }

    /// Contracts pairs that share a label and that `allowed` accepts, until there are none.
    pub fn contract_while(
        self,
        state: &mut Contraction,
        random: &mut Random,
        meter: &mut Meter,
        allowed: impl Fn(&mut Contraction, usize, usize) -> bool,
    ) {
        let mut holders = vec![Vec::new(); state.users.len()];
        let mut pairs = BinaryHeap::new();
        let mut partners = Vec::new();
        let mut fresh = state.live_values().into_iter();
        loop {
            let value = match fresh.next() {
                Some(value) => value,
                None => match pairs.pop() {
                    Some(Reverse((_, a, b))) if state.alive[a as usize] && state.alive[b as usize] => {
                        state.contract(a as usize, b as usize)
                    }
                    Some(_) => continue,
                    None => return,
                },
            };
            find_partners(state, value, &mut holders, &mut partners);
            meter.charge(150 + 30 * state.legs[value].len());
            for &partner in &partners {
                meter.charge(100 + 2 * (state.legs[value].len() + state.legs[partner].len()));
                if allowed(state, partner, value) {
                    let growth =
                        state.preview(partner, value).1 - self.reward * (state.sizes[partner] + state.sizes[value]);
                    let score = rough_log2(1.0 + growth.abs()).copysign(growth) - self.noise * random.exponential();
                    pairs.push(Reverse((sort_key(score), partner as u32, value as u32)));
                }
            }
        }
    }
}

/// Lists the newest live values that share a label with `value`, and records it among the holders.
fn find_partners(state: &Contraction, value: usize, holders: &mut [Vec<usize>], partners: &mut Vec<usize>) {
    partners.clear();
    for &label in &state.legs[value] {
        let holders = &mut holders[label as usize];
        let first = partners.len();
        while partners.len() - first < PARTNERS_PER_LABEL
            && let Some(holder) = holders.pop()
        {
            if state.alive[holder] {
                partners.push(holder);
            }
        }
        holders.extend(partners[first..].iter().rev());
        holders.push(value);
    }
    partners.sort_unstable_by_key(|&partner| Reverse(partner));
    partners.dedup();
    partners.truncate(PARTNERS);
}

/// Contracts `values` into one, always taking the two smallest. Returns `None` if there are no values.
pub(super) fn contract_smallest_first(state: &mut Contraction, values: &[usize]) -> Option<usize> {
    // The rank keeps the tree balanced once sizes saturate.
    let entry =
        |state: &Contraction, value: usize| Reverse((sort_key(state.sizes[value]), state.legs[value].len(), value));
    let mut queue: BinaryHeap<_> = values.iter().map(|&value| entry(state, value)).collect();
    loop {
        let Reverse((.., a)) = queue.pop()?;
        let Some(Reverse((.., b))) = queue.pop() else { return Some(a) };
        let value = state.contract(a, b);
        queue.push(entry(state, value));
    }
}
