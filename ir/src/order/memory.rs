//! The memory that an order's intermediates take. The operands and the final result are the caller's, and do not count.

use super::Steps;
use super::graph::{Contraction, Graph};
use super::tree::post_order;

/// The same tree, depth first, and with the hungrier of two siblings first, which keeps the peak low.
pub(super) fn resequence(graph: &Graph, mut steps: Steps) -> Steps {
    let operands = graph.terms.len();
    if operands < 4 {
        return steps;
    }
    let mut sizes = Contraction::after(graph, &steps).sizes;
    sizes[..operands].fill(0.0);
    let mut peaks = vec![0.0; operands];
    for step in &mut steps {
        if peaks[step[0]] - sizes[step[0]] < peaks[step[1]] - sizes[step[1]] {
            step.swap(0, 1);
        }
        let [a, b] = *step;
        peaks.push(f64::max(peaks[a], sizes[a] + f64::max(peaks[b], sizes[b] + sizes[peaks.len()])));
    }
    post_order(&steps)
}

/// The elements that are live during each step, given the size of every value.
pub(super) fn live_elements(steps: &[[usize; 2]], sizes: &[f64]) -> Vec<f64> {
    let intermediates = steps.len() + 1..2 * steps.len();
    let held = |value: usize| if intermediates.contains(&value) { sizes[value] } else { 0.0 };
    let mut waiting = 0.0;
    let during = |(&[a, b], result): (&[usize; 2], usize)| {
        let live = waiting + held(result);
        waiting = live - held(a) - held(b);
        live
    };
    steps.iter().zip(intermediates.start..).map(during).collect()
}

pub(super) fn peak(live: &[f64]) -> f64 {
    live.iter().copied().fold(0.0, f64::max)
}
