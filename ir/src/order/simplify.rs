//! Shrinks a network before a long search, by taking the steps that are cheap and make nothing larger.

use super::Steps;
use super::graph::{Contraction, Graph};
use super::greedy::Greedy;
use super::meter::Meter;
use super::random::Random;

/// The share of a known order's cost that all these steps together may take.
const NEGLIGIBLE: f64 = 1e-3;

/// A step that does more than this for each element of its larger operand is a real choice, as in a matrix chain.
const MOST_WORK_PER_ELEMENT: f64 = 4.0;

pub(super) struct Simplified {
    /// The network that is left.
    pub core: Graph,
    steps: Steps,
    /// The value that each operand of `core` stands for.
    values: Vec<usize>,
}

impl Simplified {
    pub fn new(graph: &Graph, known_cost: f64, meter: &mut Meter) -> Self {
        let cheap = NEGLIGIBLE * known_cost / graph.terms.len() as f64;
        let mut state = Contraction::new(graph);
        Greedy::PLAIN.contract_while(&mut state, &mut Random::new(0), meter, |state, a, b| {
            let (multiply_adds, size) = state.preview(a, b);
            let (a, b) = (state.sizes[a], state.sizes[b]);
            size <= a.max(b)
                && multiply_adds <= MOST_WORK_PER_ELEMENT * a.max(b)
                && graph.step_cost(multiply_adds, a + b + size) <= cheap
        });
        let values = state.live_values();
        Self { core: state.subgraph(&values), steps: state.steps, values }
    }

    /// The order of the whole network, given one of the core.
    pub fn expand(&self, core_steps: &[[usize; 2]]) -> Steps {
        let first_new = self.values.len() + 2 * self.steps.len();
        let whole =
            |value: usize| self.values.get(value).copied().unwrap_or_else(|| value - self.values.len() + first_new);
        self.steps.iter().copied().chain(core_steps.iter().map(|step| step.map(whole))).collect()
    }
}
