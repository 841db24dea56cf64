//! Slicing: fix some labels to one value at a time, so that each run of the order needs less memory.

use super::graph::{Contraction, Graph, LARGEST_SIZE, Legs, rough_log2};
use super::{Network, Objective, Steps, memory};

/// The fixed cost of running a step once, in multiply-adds. It makes few large slices better than many small ones.
const STEP_OVERHEAD: f64 = 256.0;

/// The labels to slice, in ascending order, so that the live intermediates of one slice fit in `max_elements`, at
/// little added work. The operands and the final result do not count.
///
/// The number of slices always fits in a `usize`. If no such slicing is found that fits, the result is the one that
/// came closest, so check it with [`summarize`](super::summarize).
pub fn slice(network: &Network, steps: &Steps, max_elements: usize) -> Vec<u32> {
    choose(network, steps, max_elements, Copies::default()).0
}

/// What a slice holds besides its intermediates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Copies {
    /// How many copies of each operand, during the step that reads it.
    pub operands: f64,
    /// How many copies of its result, throughout.
    pub result: f64,
}

/// Like [`slice()`], but cuts labels into even ranges. Returns the length of each label's, and one slice's peak.
pub fn slice_evenly(network: &Network, steps: &Steps, max_elements: usize, copies: Copies) -> (Vec<usize>, f64) {
    // Each factor of an extent becomes a label, which is sliced whole or not at all.
    let (mut owners, mut extents, mut factors_of) = (Vec::new(), Vec::new(), Vec::new());
    for (label, &extent) in network.extents.iter().enumerate() {
        extents.extend(factors(extent));
        factors_of.push(owners.len() as u32..extents.len() as u32);
        owners.resize(extents.len(), label);
    }
    let expand = |term: &Vec<u32>| term.iter().flat_map(|&label| factors_of[label as usize].clone()).collect();
    let mut factored =
        Network { inputs: network.inputs.iter().map(expand).collect(), output: expand(&network.output), extents };
    // A lone operand's copies need a step to be counted in.
    let lone_step = vec![[0, 1]];
    factored.inputs.resize(network.inputs.len().max(2), Vec::new());
    let (sliced, peak) = choose(&factored, if steps.is_empty() { &lone_step } else { steps }, max_elements, copies);
    let mut blocks = network.extents.clone();
    sliced.iter().for_each(|&factor| blocks[owners[factor as usize]] /= factored.extents[factor as usize]);
    (blocks, peak)
}

/// Factors in ascending order, all prime but perhaps a huge last one.
fn factors(mut extent: usize) -> Vec<usize> {
    let (mut found, mut divisor) = (Vec::new(), 2);
    while divisor < 1 << 16 && divisor * divisor <= extent {
        if extent.is_multiple_of(divisor) {
            found.push(divisor);
            extent /= divisor;
        } else {
            divisor += 1;
        }
    }
    found.extend((extent > 1).then_some(extent));
    found
}

fn choose(network: &Network, steps: &Steps, max_elements: usize, copies: Copies) -> (Vec<u32>, f64) {
    let mut graph = Graph::new(network, Objective::Time);
    if copies.operands > 0.0 {
        // A copy also has the labels that only its operand has.
        graph.terms = Graph::new(network, Objective::Flops).terms;
    }
    let legs = Contraction::after(&graph, steps).legs;
    let join = |&[a, b]: &[usize; 2]| {
        let mut labels: Legs = legs[a].iter().chain(&legs[b]).copied().collect();
        labels.sort_unstable();
        labels.dedup();
        labels
    };
    let step_labels = steps.iter().map(join).collect();
    let max_elements = max_elements as f64;
    let slicer = Slicer { network, graph: &graph, steps, legs, step_labels, max_elements, copies };

    let mut best = slicer.complete(Vec::new(), None);
    // An early choice may be a poor one by the end, so try to do without each.
    for banned in if slicer.fits(&best) { best.labels.clone() } else { Vec::new() } {
        let others = best.labels.iter().copied().filter(|&label| label != banned).collect();
        let other = slicer.complete(others, Some(banned));
        if slicer.fits(&other) && other.work < best.work {
            best = other;
        }
    }
    best.labels.sort_unstable();
    (best.labels, memory::peak(&best.live))
}

struct Slicer<'a> {
    network: &'a Network,
    graph: &'a Graph,
    steps: &'a [[usize; 2]],
    legs: Vec<Legs>,
    step_labels: Vec<Legs>,
    max_elements: f64,
    copies: Copies,
}

/// A choice of labels, with the figures for one of its slices.
struct Slicing {
    labels: Vec<u32>,
    extents: Vec<f64>,
    sizes: Vec<f64>,
    live: Vec<f64>,
    multiply_adds: Vec<f64>,
    slices: usize,
    /// The cost of all slices together.
    work: f64,
}

impl Slicer<'_> {
    fn evaluate(&self, labels: Vec<u32>) -> Slicing {
        let mut extents = self.graph.extents.clone();
        labels.iter().for_each(|&label| extents[label as usize] = 1.0);
        let size = |legs: &Legs| legs.iter().map(|&label| extents[label as usize]).product::<f64>().min(LARGEST_SIZE);
        let sizes: Vec<f64> = self.legs.iter().map(size).collect();
        let multiply_adds: Vec<f64> = self.step_labels.iter().map(size).collect();
        let slices: usize = labels.iter().map(|&label| self.network.extents[label as usize]).product();
        let accesses: f64 = sizes.iter().enumerate().map(|(value, size)| self.accesses(value) * size).sum();
        let one_slice = self.graph.step_cost(multiply_adds.iter().map(|count| count + STEP_OVERHEAD).sum(), accesses);
        let mut live = memory::live_elements(self.steps, &sizes);
        for (live, step) in live.iter_mut().zip(self.steps) {
            let read: f64 = step.iter().filter(|&&value| value <= self.steps.len()).map(|&value| sizes[value]).sum();
            *live += self.copies.operands * read + self.copies.result * sizes[sizes.len() - 1];
        }
        Slicing { labels, extents, sizes, live, multiply_adds, slices, work: slices as f64 * one_slice }
    }

    /// How many times each element of a value is read or written.
    fn accesses(&self, value: usize) -> f64 {
        if (self.steps.len() + 1..2 * self.steps.len()).contains(&value) { 2.0 } else { 1.0 }
    }

    fn fits(&self, slicing: &Slicing) -> bool {
        memory::peak(&slicing.live) <= self.max_elements
    }

    /// Adds labels until the slices fit, and then drops those that are not needed after all.
    fn complete(&self, labels: Vec<u32>, banned: Option<u32>) -> Slicing {
        let mut slicing = self.evaluate(labels);
        while !self.fits(&slicing) {
            let Some(label) = self.next_label(&slicing, banned) else { return slicing };
            slicing.labels.push(label);
            slicing = self.evaluate(slicing.labels);
        }
        for dropped in slicing.labels.clone() {
            let fewer = self.evaluate(slicing.labels.iter().copied().filter(|&label| label != dropped).collect());
            if self.fits(&fewer) {
                slicing = fewer;
            }
        }
        slicing
    }

    /// The label that relieves the overfull steps most for the work that it adds.
    fn next_label(&self, slicing: &Slicing, banned: Option<u32>) -> Option<u32> {
        let shares = self.shares_of_excess(slicing);
        let mut work_with = vec![0.0; slicing.extents.len()];
        for (labels, &count) in self.step_labels.iter().zip(&slicing.multiply_adds) {
            labels.iter().for_each(|&label| work_with[label as usize] += count);
        }
        for (value, legs) in self.legs.iter().enumerate() {
            let traffic = self.graph.step_cost(0.0, self.accesses(value) * slicing.sizes[value]);
            legs.iter().for_each(|&label| work_with[label as usize] += traffic);
        }
        let needed = memory::peak(&slicing.live) / self.max_elements.max(0.5);
        let merit = |label: usize| {
            let (extent, share) = (slicing.extents[label], shares[label].min(1.0));
            let shrinkage = needed.min(1.0 / (1.0 - share + share / extent));
            let share_of_work = (work_with[label] * slicing.slices as f64 / slicing.work).min(1.0);
            let growth = 1.0 + (extent - 1.0) * (1.0 - share_of_work);
            rough_log2(shrinkage) / (rough_log2(growth) + 1e-9)
        };
        (0..shares.len())
            .filter(|&label| shares[label] > 0.0 && slicing.extents[label] > 1.0 && banned != Some(label as u32))
            .filter(|&label| slicing.slices.checked_mul(self.network.extents[label]).is_some())
            .max_by(|&a, &b| merit(a).total_cmp(&merit(b)).then(b.cmp(&a)))
            .map(|label| label as u32)
    }

    /// For each label, the share of live memory that has it, on average over the overfull steps.
    fn shares_of_excess(&self, slicing: &Slicing) -> Vec<f64> {
        let operands = self.steps.len() + 1;
        let (mut overfull_before, mut total) = (vec![0.0], 0.0);
        for (step, &live) in slicing.live.iter().enumerate() {
            let overfull = if live > self.max_elements { 1.0 } else { 0.0 };
            overfull_before.push(overfull_before[step] + overfull);
            total += overfull * live;
        }
        let mut shares = vec![0.0; slicing.extents.len()];
        let mut add = |value: usize, copies: f64, first: usize, last: usize| {
            let share = copies * slicing.sizes[value] * (overfull_before[last + 1] - overfull_before[first]) / total;
            self.legs[value].iter().for_each(|&label| shares[label as usize] += share);
        };
        for (last, step) in self.steps.iter().enumerate() {
            for &value in step {
                match value.checked_sub(operands) {
                    Some(first) => add(value, 1.0, first, last),
                    None => add(value, self.copies.operands, last, last),
                }
            }
        }
        add(self.legs.len() - 1, self.copies.result, 0, self.steps.len() - 1);
        shares
    }
}
