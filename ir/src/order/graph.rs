//! A network in the form that the searches work on, and the cost model.

use smallvec::SmallVec;

use super::{Network, Objective};

/// The labels of an operand or intermediate.
pub(super) type Legs = SmallVec<[u32; 8]>;

/// About as many multiply-adds run in the time that one element takes to reach or leave memory.
const MULTIPLY_ADDS_PER_ELEMENT: f64 = 10.0;

/// Sizes saturate here, so that any sum of costs is finite.
pub(super) const LARGEST_SIZE: f64 = 1e280;

/// A network without the labels that cannot affect an order.
#[derive(Clone)]
pub(super) struct Graph {
    pub terms: Vec<Legs>,
    pub extents: Vec<f64>,
    pub in_output: Vec<bool>,
    /// The cost of reading or writing one element, in multiply-adds.
    pub traffic: f64,
}

impl Graph {
    /// An extent of 0 counts as 1, since intermediates without that label must still be small.
    pub fn new(network: &Network, objective: Objective) -> Self {
        let matters = |label: &u32| network.extents[*label as usize] > 1;
        let mut in_output = vec![false; network.extents.len()];
        for &label in &network.output {
            in_output[label as usize] = true;
        }
        let mut graph = Self {
            terms: network.inputs.iter().map(|term| term.iter().copied().filter(matters).collect()).collect(),
            extents: network.extents.iter().map(|&extent| extent.max(1) as f64).collect(),
            in_output,
            traffic: match objective {
                Objective::Flops => 0.0,
                Objective::Time => MULTIPLY_ADDS_PER_ELEMENT,
            },
        };
        if objective == Objective::Time {
            let users = graph.users();
            graph.terms.iter_mut().for_each(|term| term.retain(|label| users[*label as usize] > 1));
        }
        graph
    }

    /// For each label, how many operands have it. The output counts as one.
    pub fn users(&self) -> Vec<u32> {
        let mut users: Vec<u32> = self.in_output.iter().map(|&kept| u32::from(kept)).collect();
        for &label in self.terms.iter().flatten() {
            users[label as usize] += 1;
        }
        users
    }

    pub fn size(&self, legs: &[u32]) -> f64 {
        legs.iter().map(|&label| self.extents[label as usize]).product::<f64>().min(LARGEST_SIZE)
    }

    /// The cost of one step, given the number of elements that it reads and writes.
    pub fn step_cost(&self, multiply_adds: f64, elements: f64) -> f64 {
        multiply_adds + self.traffic * elements
    }

    /// The cost of a whole order.
    pub fn cost(&self, steps: &[[usize; 2]]) -> f64 {
        let mut state = Contraction::new(self);
        let mut total = 0.0;
        for &[a, b] in steps {
            let (multiply_adds, size) = state.preview(a, b);
            total += self.step_cost(multiply_adds, state.sizes[a] + state.sizes[b] + size);
            state.contract(a, b);
        }
        total
    }
}

/// A network part of the way through its contraction.
pub(super) struct Contraction<'a> {
    pub graph: &'a Graph,
    /// The labels of every value so far, dead or alive.
    pub legs: Vec<Legs>,
    pub sizes: Vec<f64>,
    pub alive: Vec<bool>,
    pub steps: Vec<[usize; 2]>,
    /// For each label, how many live values have it. The output counts as one.
    pub users: Vec<u32>,
    /// All zero between calls.
    marks: Vec<u32>,
}

impl<'a> Contraction<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let users = graph.users();
        Self {
            graph,
            legs: graph.terms.clone(),
            sizes: graph.terms.iter().map(|term| graph.size(term)).collect(),
            alive: vec![true; graph.terms.len()],
            steps: Vec::new(),
            marks: vec![0; users.len()],
            users,
        }
    }

    pub fn after(graph: &'a Graph, steps: &[[usize; 2]]) -> Self {
        let mut state = Self::new(graph);
        for &[a, b] in steps {
            state.contract(a, b);
        }
        state
    }

    /// Calls `visit(label, holders, users)` once for each label of `a` or `b`, where `holders` is 1 or 2.
    fn each_label(&mut self, a: usize, b: usize, mut visit: impl FnMut(u32, u32, &mut u32)) {
        for &label in &self.legs[b] {
            self.marks[label as usize] = 1;
        }
        for &label in &self.legs[a] {
            visit(label, 1 + std::mem::take(&mut self.marks[label as usize]), &mut self.users[label as usize]);
        }
        for &label in &self.legs[b] {
            if std::mem::take(&mut self.marks[label as usize]) == 1 {
                visit(label, 1, &mut self.users[label as usize]);
            }
        }
    }

    /// The multiply-adds of contracting `a` with `b`, and the size of the result.
    pub fn preview(&mut self, a: usize, b: usize) -> (f64, f64) {
        let extents = &self.graph.extents;
        let (mut multiply_adds, mut size) = (1.0, 1.0);
        self.each_label(a, b, |label, holders, users| {
            multiply_adds *= extents[label as usize];
            size *= if *users > holders { extents[label as usize] } else { 1.0 };
        });
        (f64::min(multiply_adds, LARGEST_SIZE), f64::min(size, LARGEST_SIZE))
    }

    /// Contracts two live values, and returns the new one.
    pub fn contract(&mut self, a: usize, b: usize) -> usize {
        debug_assert!(a != b && self.alive[a] && self.alive[b]);
        let mut legs = Legs::new();
        self.each_label(a, b, |label, holders, users| {
            *users -= holders;
            if *users > 0 {
                *users += 1;
                legs.push(label);
            }
        });
        (self.alive[a], self.alive[b]) = (false, false);
        self.steps.push([a, b]);
        self.sizes.push(self.graph.size(&legs));
        self.alive.push(true);
        self.legs.push(legs);
        self.legs.len() - 1
    }

    /// Contracts `values` by `steps`, whose operands are positions in `values`. Returns the last value.
    pub fn follow(&mut self, values: &[usize], steps: &[[usize; 2]]) -> usize {
        let mut values = values.to_vec();
        for &[a, b] in steps {
            values.push(self.contract(values[a], values[b]));
        }
        values[values.len() - 1]
    }

    pub fn live_values(&self) -> Vec<usize> {
        (0..self.alive.len()).filter(|&value| self.alive[value]).collect()
    }

    /// The network of some live values alone, with labels of its own. What others need is its output.
    pub fn subgraph(&mut self, values: &[usize]) -> Graph {
        let mut labels = Vec::new();
        let mut users_outside = Vec::new();
        let mut terms = Vec::with_capacity(values.len());
        for &value in values {
            let renumber = |&label: &u32| {
                let mark = &mut self.marks[label as usize];
                if *mark == 0 {
                    labels.push(label as usize);
                    users_outside.push(self.users[label as usize]);
                    *mark = labels.len() as u32;
                }
                users_outside[*mark as usize - 1] -= 1;
                *mark - 1
            };
            terms.push(self.legs[value].iter().map(renumber).collect());
        }
        for &label in &labels {
            self.marks[label] = 0;
        }
        Graph {
            terms,
            extents: labels.iter().map(|&label| self.graph.extents[label]).collect(),
            in_output: users_outside.iter().map(|&users| users > 0).collect(),
            traffic: self.graph.traffic,
        }
    }
}

/// An integer that sorts as `value` does.
pub(super) fn sort_key(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// A piecewise linear `log2` of a positive number: within 0.09, quick, and the same on every platform.
pub(super) fn rough_log2(value: f64) -> f64 {
    (value.to_bits() as i64 - 1f64.to_bits() as i64) as f64 / (1u64 << 52) as f64
}
