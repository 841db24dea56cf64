//! Simulated annealing on a tree, by rotations from `(ab)c` to `(ac)b`.
//!
//! A rotation is judged by the ratio of its two steps' costs, not by the total, so cheap subtrees stay in good shape
//! and are ready when they come to matter.

use super::Steps;
use super::graph::rough_log2;
use super::meter::Meter;
use super::random::Random;
use super::tree::{Tree, post_order};

/// Rotations between two looks at the meter and at the total cost.
const ROTATIONS_PER_CHECK: usize = 256;

/// A cooling schedule. At a coldness of `c`, a rotation that doubles its steps' cost is taken with probability `2^-c`.
#[derive(Clone, Copy)]
pub(super) struct Cooling {
    pub from: f64,
    pub to: f64,
}

/// Anneals until the meter reads `limit`, and returns the best order seen.
pub(super) fn anneal(tree: &mut Tree, cooling: Cooling, limit: f64, random: &mut Random, meter: &mut Meter) -> Steps {
    let snapshot = |tree: &Tree| tree.inner_nodes().map(|node| tree.nodes[node].children).collect::<Vec<_>>();
    let (mut best, mut best_cost) = (snapshot(tree), tree.cost());
    let sweeps = ROTATIONS_PER_CHECK.div_ceil(best.len());
    let start = meter.now();
    let mut now = start;
    while now < limit {
        let progress = (now - start) / (limit - start);
        let temperature = 1.0 / (cooling.from + (cooling.to - cooling.from) * progress * progress);
        for _ in 0..sweeps {
            for node in tree.inner_nodes() {
                meter.charge(try_rotation(tree, node, temperature, random));
            }
        }
        let cost = tree.cost();
        if cost < best_cost {
            (best, best_cost) = (snapshot(tree), cost);
        }
        now = meter.now();
    }
    post_order(&best)
}

/// Returns the work done.
fn try_rotation(tree: &mut Tree, parent: usize, temperature: f64, random: &mut Random) -> usize {
    let choice = random.bits() as usize;
    let children = tree.nodes[parent].children;
    let side = (choice & 1) ^ usize::from(tree.is_operand(children[choice & 1]));
    let (inner, c) = (children[side], children[side ^ 1]);
    if tree.is_operand(inner) {
        return 10;
    }
    let grandchildren = tree.nodes[inner].children;
    let (a, b) = (grandchildren[(choice >> 1) & 1], grandchildren[(!choice >> 1) & 1]);

    let (size, summed) = tree.preview(a, c);
    let (top, old) = (&tree.nodes[parent], &tree.nodes[inner]);
    let top_summed = top.summed * old.summed / summed;
    let old_cost = tree.graph.step_cost(old.size * old.summed + top.size * top.summed, 2.0 * old.size);
    let new_cost = tree.graph.step_cost(size * summed + top.size * top_summed, 2.0 * size);
    let work = 30 + tree.nodes[a].legs.len() + tree.nodes[c].legs.len();
    if rough_log2(new_cost / old_cost) > temperature * random.exponential() {
        return work;
    }
    tree.join(inner, [a, c]);
    tree.nodes[parent].children = [inner, b];
    tree.nodes[parent].summed = top_summed;
    2 * work
}
