//! Slow and plain counterparts of the library's calculations.

use std::collections::BTreeSet;

use crate::order::{Network, Objective, Steps};

#[derive(Debug, Default)]
pub struct Figures {
    pub multiply_adds: f64,
    pub accesses: f64,
    pub largest: f64,
    pub peak: f64,
}

/// Panics unless `steps` contract every operand exactly once.
pub fn figures(network: &Network, steps: &Steps) -> Figures {
    let operands = network.inputs.len();
    assert_eq!(steps.len(), operands - 1);
    let size = |term: &BTreeSet<u32>| term.iter().map(|&label| network.extents[label as usize] as f64).product::<f64>();
    let mut live: Vec<Option<BTreeSet<u32>>> =
        network.inputs.iter().map(|term| Some(term.iter().copied().collect())).collect();
    let mut figures = Figures::default();
    for &[a, b] in steps {
        let held: f64 = live[operands..].iter().flatten().map(size).sum();
        let (a, b) = (live[a].take().unwrap(), live[b].take().unwrap());
        let needed =
            |label: &u32| network.output.contains(label) || live.iter().flatten().any(|term| term.contains(label));
        let result: BTreeSet<u32> = a.union(&b).copied().filter(needed).collect();
        let is_last = live.len() == 2 * operands - 2;
        figures.multiply_adds += size(&(&a | &b));
        figures.accesses += size(&a) + size(&b) + size(&result);
        figures.largest = figures.largest.max(size(&result));
        figures.peak = figures.peak.max(held + if is_last { 0.0 } else { size(&result) });
        live.push(Some(result));
    }
    figures
}

pub fn cost(network: &Network, steps: &Steps, objective: Objective) -> f64 {
    if objective == Objective::Flops {
        return figures(network, steps).multiply_adds;
    }
    let figures = figures(&without_lone_labels(network), steps);
    figures.multiply_adds + 10.0 * figures.accesses
}

pub fn without_lone_labels(network: &Network) -> Network {
    let shared =
        |label: &u32| network.inputs.iter().chain([&network.output]).filter(|term| term.contains(label)).count() > 1;
    let inputs = network.inputs.iter().map(|term| term.iter().copied().filter(shared).collect()).collect();
    Network { inputs, ..network.clone() }
}

/// The least cost over every sequence of steps.
pub fn least_cost(network: &Network, objective: Objective) -> f64 {
    let operands = network.inputs.len();
    let mut least = f64::INFINITY;
    let mut partial: Vec<Steps> = vec![Vec::new()];
    while let Some(steps) = partial.pop() {
        let live: Vec<usize> =
            (0..operands + steps.len()).filter(|value| !steps.as_flattened().contains(value)).collect();
        if live.len() == 1 {
            least = least.min(cost(network, &steps, objective));
        }
        for (index, &a) in live.iter().enumerate() {
            partial.extend(live[..index].iter().map(|&b| [&steps[..], &[[a, b]]].concat()));
        }
    }
    least
}

/// The textbook recurrence for a product of matrices.
pub fn least_chain_cost(extents: &[usize]) -> f64 {
    let mut least = vec![vec![0; extents.len()]; extents.len()];
    for length in 2..extents.len() {
        for (from, to) in (length..extents.len()).enumerate() {
            let split = |at: usize| least[from][at] + least[at][to] + extents[from] * extents[at] * extents[to];
            least[from][to] = (from + 1..to).map(split).min().unwrap();
        }
    }
    least[0][extents.len() - 1] as f64
}

/// The same tree and sequence, whichever way round each step's operands are.
pub fn unordered(steps: &Steps) -> Steps {
    steps.iter().map(|&[a, b]| [a.min(b), a.max(b)]).collect()
}

#[track_caller]
pub fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-9 * expected, "{actual} should be {expected}");
}
