//! What an order costs.

use super::graph::{Contraction, Graph};
use super::{Network, Objective, Steps, memory};

/// The cost of an order. Logarithms never overflow, and that of 0 is negative infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The base-2 logarithm of the multiply-adds of all steps.
    pub log2_multiply_adds: f64,
    /// The base-2 logarithm of the elements in the largest result of any step, the last included.
    pub log2_largest_intermediate: f64,
    /// The most elements in live intermediates at once, without the operands and the final result.
    /// An extent of 0 counts as 1.
    pub peak_elements: f64,
}

/// Costs `steps`. For one slice of a sliced network, set the sliced extents to 1.
pub fn summarize(network: &Network, steps: &Steps) -> Summary {
    // Unlike a search, the count must see the labels of extent 0.
    let terms = network.inputs.iter().map(|term| term.as_slice().into()).collect();
    let graph = Graph { terms, ..Graph::new(network, Objective::Flops) };
    let state = Contraction::after(&graph, steps);
    let bits =
        |labels: &[u32]| labels.iter().map(|&label| (network.extents[label as usize] as f64).log2()).sum::<f64>();
    let step_bits = |&[a, b]: &[usize; 2]| {
        let mut labels = [&state.legs[a][..], &state.legs[b]].concat();
        labels.sort_unstable();
        labels.dedup();
        bits(&labels)
    };
    let results = state.legs[network.inputs.len()..].iter().map(|legs| bits(legs));
    Summary {
        log2_multiply_adds: steps.iter().map(step_bits).fold(f64::NEG_INFINITY, log2_add),
        log2_largest_intermediate: results.fold(bits(&network.output), f64::max),
        peak_elements: memory::peak(&memory::live_elements(steps, &state.sizes)),
    }
}

fn log2_add(a: f64, b: f64) -> f64 {
    let (low, high) = (a.min(b), a.max(b));
    if low == f64::NEG_INFINITY { high } else { high + (1.0 + (low - high).exp2()).log2() }
}
