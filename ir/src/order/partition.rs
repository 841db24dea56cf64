//! Orders from the top down: cut the network in two through few labels, and order each half the same way.

use super::Steps;
use super::bisect::bisect;
use super::graph::{Contraction, Graph};
use super::greedy::Greedy;
use super::meter::Meter;
use super::random::Random;

/// Parts this small are ordered greedily.
const SMALLEST_CUT: usize = 12;

enum Task {
    Order(Vec<usize>),
    JoinLastTwo,
}

/// Returns `None` if the meter reaches `limit`.
pub(super) fn order(graph: &Graph, limit: f64, random: &mut Random, meter: &mut Meter) -> Option<Steps> {
    let least_share = 0.05 + 0.4 * random.unit();
    let mut state = Contraction::new(graph);
    let mut tasks = vec![Task::Order(state.live_values())];
    let mut results = Vec::new();
    while let Some(task) = tasks.pop() {
        let Task::Order(values) = task else {
            let (b, a) = (results.pop()?, results.pop()?);
            results.push(state.contract(a, b));
            continue;
        };
        if meter.now() >= limit {
            return None;
        }
        let part = state.subgraph(&values);
        if values.len() <= SMALLEST_CUT {
            results.push(state.follow(&values, &Greedy::PLAIN.order(&part, random, meter)));
            continue;
        }
        let sides = bisect(&part, least_share, random, meter);
        let half = |side| values.iter().zip(&sides).filter(|&(_, &at)| at == side).map(|(&value, _)| value).collect();
        tasks.extend([Task::JoinLastTwo, Task::Order(half(true)), Task::Order(half(false))]);
    }
    Some(state.steps)
}
