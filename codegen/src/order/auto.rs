//! The default order: deterministic, and found with an effort that follows the contraction's own cost.

use super::graph::Graph;
use super::greedy::Greedy;
use super::meter::Meter;
use super::random::Random;
use super::{Network, Objective, Steps, exact};

/// An order with a short estimated run time. The same network always gets the same order.
pub fn auto(network: &Network) -> Steps {
    order(&Graph::new(network, Objective::Time))
}

pub(super) fn order(graph: &Graph) -> Steps {
    let operands = graph.terms.len();
    match operands {
        0 | 1 => return Vec::new(),
        2 => return vec![[0, 1]],
        _ => {}
    }
    let greedy = Greedy::PLAIN.order(graph, &mut Random::new(0), &mut Meter::default());
    let affordable = operands <= 8
        || operands <= exact::MOST_OPERANDS && (exact::work(operands) as f64) < graph.cost(&greedy) / 64.0;
    affordable.then(|| exact::order(graph)).flatten().unwrap_or(greedy)
}
