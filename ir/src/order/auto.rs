//! The default order: deterministic, and found with an effort that follows the contraction's own cost.

use super::graph::Graph;
use super::meter::Meter;
use super::portfolio::{Candidate, FIRST_ROUND, ROUND_GROWTH, Searcher, round_end};
use super::random::Random;
use super::{Network, Objective, Steps, exact, memory};

/// A core does some 32 multiply-adds in a nanosecond, so a search takes about a quarter as long as one run.
const COST_PER_WORK: f64 = 128.0;

/// About a second.
const MOST_WORK: f64 = 1e9;

/// Small networks stop improving early, however costly they are.
const MOST_WORK_PER_SQUARED_OPERAND: f64 = 20_000.0;

/// An order with a short estimated run time. The same network always gets the same order.
pub fn auto(network: &Network) -> Steps {
    order(&Graph::new(network, Objective::Time))
}

pub(super) fn order(graph: &Graph) -> Steps {
    let operands = graph.terms.len();
    let steps = exact::is_affordable(operands, 0.0).then(|| exact::order(graph)).flatten();
    memory::resequence(graph, steps.unwrap_or_else(|| heuristic_order(graph)))
}

fn heuristic_order(graph: &Graph) -> Steps {
    let operands = graph.terms.len();
    let most_work = MOST_WORK.min(MOST_WORK_PER_SQUARED_OPERAND * operands as f64 * operands as f64);
    // The allowance shrinks as the order improves.
    let allowance = |best: &Candidate| most_work.min(best.cost / COST_PER_WORK);
    let mut searcher = Searcher { random: Random::new(0), meter: Meter::default() };
    let mut best = searcher.greedy(graph);
    if exact::is_affordable(operands, allowance(&best))
        && let Some(steps) = exact::order(graph)
    {
        return steps;
    }
    let mut length = FIRST_ROUND * operands as f64;
    let limit = allowance(&best).min(length / 2.0);
    best = searcher.polish(graph, best, limit);
    while searcher.meter.now() + length / 2.0 < allowance(&best) {
        let limit = round_end(searcher.meter.now(), length, allowance(&best));
        best = searcher.round(graph, best, limit);
        length *= ROUND_GROWTH;
    }
    best.steps
}
