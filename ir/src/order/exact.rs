//! The best order of a few operands, outer products included, by dynamic programming over their subsets.

use super::Steps;
use super::graph::{Graph, LARGEST_SIZE, Legs};

/// The most operands that are solved exactly: 21 million splits.
const MOST_OPERANDS: usize = 16;

/// This many take about ten microseconds, which no other method would beat.
const ALWAYS_SOLVED: usize = 8;

pub(super) fn is_affordable(operands: usize, allowance: f64) -> bool {
    operands <= ALWAYS_SOLVED || operands <= MOST_OPERANDS && work(operands) as f64 <= allowance
}

/// The work that solving for this many operands takes.
pub(super) fn work(operands: usize) -> usize {
    3usize.pow(operands as u32) + (operands << operands) * 2 + 200
}

/// Solves a whole graph. Returns `None` if its sizes are too large to compare.
pub(super) fn order(graph: &Graph) -> Option<Steps> {
    match graph.terms.len() {
        0 | 1 => return Some(Vec::new()),
        2 => return Some(vec![[0, 1]]),
        _ => {}
    }
    let output: Vec<u32> = (0..graph.extents.len() as u32).filter(|&label| graph.in_output[label as usize]).collect();
    let mut solver = Solver::new(graph);
    solver.solve(&graph.terms, &output)?;
    Some(solver.steps())
}

/// The tables of the search, indexed by subsets of the operands, and kept between problems.
pub(super) struct Solver<'a> {
    graph: &'a Graph,
    /// For each label, the operands that have it. All zero between calls.
    holders: Vec<u32>,
    /// The product of the extents of the labels that no operand outside the subset has.
    private: Vec<f64>,
    subsets: Vec<Subset>,
    operands: usize,
}

#[derive(Clone, Copy)]
struct Subset {
    /// The least cost of making the subset's intermediate and reading it again.
    cost: f64,
    /// One over the product of the extents of the labels that are summed within the subset.
    shrink: f64,
    /// The product of the extents of all the subset's labels.
    span: f64,
}

impl<'a> Solver<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, holders: vec![0; graph.extents.len()], private: Vec::new(), subsets: Vec::new(), operands: 0 }
    }

    /// The least cost of contracting `terms` to `output`, or `None` if the sizes are too large to compare.
    pub fn solve(&mut self, terms: &[Legs], output: &[u32]) -> Option<f64> {
        debug_assert!((2..=MOST_OPERANDS).contains(&terms.len()));
        self.multiply_extents(terms, output);
        let all = self.subsets.len() - 1;
        if self.private[all] >= LARGEST_SIZE {
            return None;
        }
        for set in 1..=all {
            let span = self.private[all] / self.private[all ^ set];
            self.subsets[set].span = span;
            if set.is_power_of_two() {
                // A label that one operand has alone is summed by the step that first reads it.
                self.subsets[set] = Subset { cost: self.graph.traffic * span, shrink: 1.0, span };
            } else {
                let accesses = if set == all { 1.0 } else { 2.0 };
                let elements = accesses * span * self.subsets[set].shrink;
                self.subsets[set].cost = self.graph.step_cost(self.best_split(set).0, elements);
            }
        }
        Some(self.subsets[all].cost)
    }

    /// Fills in `private` and `shrink`, which give the cost of any step in two multiplications.
    fn multiply_extents(&mut self, terms: &[Legs], output: &[u32]) {
        const OUTPUT: u32 = 1 << MOST_OPERANDS;
        self.operands = terms.len();
        let count = 1 << terms.len();
        self.private.clear();
        self.private.resize(count, 1.0);
        self.subsets.clear();
        self.subsets.resize(count, Subset { cost: 0.0, shrink: 1.0, span: 1.0 });
        let with_bits = terms.iter().enumerate().map(|(index, term)| (&term[..], 1 << index)).chain([(output, OUTPUT)]);
        for (term, bit) in with_bits {
            term.iter().for_each(|&label| self.holders[label as usize] |= bit);
        }
        for &label in terms.iter().flatten().chain(output) {
            let holders = std::mem::take(&mut self.holders[label as usize]);
            let (set, extent) = ((holders & !OUTPUT) as usize, self.graph.extents[label as usize]);
            if set != 0 {
                self.private[set] *= extent;
                if holders & OUTPUT == 0 {
                    self.subsets[set].shrink /= extent;
                }
            }
        }
        for bit in (0..terms.len()).map(|index| 1 << index) {
            for block in (0..count).step_by(2 * bit) {
                for set in block..block + bit {
                    self.private[set + bit] *= self.private[set];
                    self.subsets[set + bit].shrink *= self.subsets[set].shrink;
                }
            }
        }
    }

    /// The least cost of splitting `set` in two, and the part without its first operand.
    fn best_split(&self, set: usize) -> (f64, usize) {
        let (span, rest) = (self.subsets[set].span, set & (set - 1));
        let mut best = (f64::INFINITY, rest);
        let mut part = rest;
        while part != 0 {
            let (a, b) = (&self.subsets[set ^ part], &self.subsets[part]);
            let cost = a.cost + b.cost + span * a.shrink * b.shrink;
            if cost <= best.0 {
                best = (cost, part);
            }
            part = (part - 1) & rest;
        }
        best
    }

    /// The order that the last `solve` found.
    pub fn steps(&self) -> Steps {
        let mut steps = Vec::with_capacity(self.operands - 1);
        self.emit(self.subsets.len() - 1, &mut steps);
        steps
    }

    fn emit(&self, set: usize, steps: &mut Steps) -> usize {
        if set.is_power_of_two() {
            return set.trailing_zeros() as usize;
        }
        let part = self.best_split(set).1;
        let step = [self.emit(set ^ part, steps), self.emit(part, steps)];
        steps.push(step);
        self.operands + steps.len() - 1
    }
}
