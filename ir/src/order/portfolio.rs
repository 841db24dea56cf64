//! One round of search with every method. No method wins on every kind of network, so each gets a share.

use super::anneal::{Cooling, anneal};
use super::graph::Graph;
use super::greedy::Greedy;
use super::meter::Meter;
use super::random::Random;
use super::reconfigure::reconfigure;
use super::simplify::Simplified;
use super::tree::Tree;
use super::{Steps, eliminate, exact, partition};

/// The effort per operand of the shortest useful round: some hundred sweeps of annealing.
pub(super) const FIRST_ROUND: f64 = 20_000.0;

/// Each round is this much longer than the last.
pub(super) const ROUND_GROWTH: f64 = 3.0;

/// Hot enough to rebuild much of a tree.
const THOROUGH: Cooling = Cooling { from: 2.5, to: 20.0 };

/// Keeps the outline of a tree, and repairs its details.
const GENTLE: Cooling = Cooling { from: 6.0, to: 30.0 };

/// Local moves multiply sizes, so they need the square of any size to be finite.
const LARGEST_IMPROVABLE_COST: f64 = 1e140;

#[derive(Clone)]
pub(super) struct Candidate {
    pub steps: Steps,
    pub cost: f64,
}

impl Candidate {
    pub fn new(graph: &Graph, steps: Steps) -> Self {
        Self { cost: graph.cost(&steps), steps }
    }

    /// The cheaper of the two, or `self` on a tie.
    pub fn or(self, other: Self) -> Self {
        if other.cost < self.cost { other } else { self }
    }
}

/// One thread's search. Every `limit` is a reading of its meter.
pub(super) struct Searcher<'a> {
    pub random: Random,
    pub meter: Meter<'a>,
}

impl Searcher<'_> {
    pub fn greedy(&mut self, graph: &Graph) -> Candidate {
        Candidate::new(graph, Greedy::PLAIN.order(graph, &mut self.random, &mut self.meter))
    }

    /// Searches afresh, and then polishes the better of the result and `best`.
    pub fn round(&mut self, graph: &Graph, best: Candidate, limit: f64) -> Candidate {
        let simplified = Simplified::new(graph, best.cost, &mut self.meter);
        let steps = self.explore(&simplified.core, self.meter.part_way(limit, 0.85));
        let found = steps.map(|steps| Candidate::new(graph, simplified.expand(&steps)));
        self.polish(graph, found.into_iter().fold(best, Candidate::or), limit)
    }

    /// Anneals gently, and then reconfigures subtrees, wider ones as the narrow ones stop giving.
    pub fn polish(&mut self, graph: &Graph, start: Candidate, limit: f64) -> Candidate {
        let annealed = self.anneal(graph, start, GENTLE, self.meter.part_way(limit, 0.5));
        if annealed.cost > LARGEST_IMPROVABLE_COST || self.meter.now() >= limit {
            return annealed;
        }
        let mut tree = Tree::new(graph, &annealed.steps);
        let mut width = 6;
        while self.meter.now() < limit {
            if !reconfigure(&mut tree, width, limit, &mut self.random, &mut self.meter) {
                width = if width < 10 { width + 1 } else { 7 };
            }
        }
        annealed.or(self.candidate(graph, tree.steps()))
    }

    /// Builds trees by each method, anneals each method's best, and then anneals the winner for longer.
    fn explore(&mut self, graph: &Graph, limit: f64) -> Option<Steps> {
        if exact::is_affordable(graph.terms.len(), limit - self.meter.now()) {
            self.meter.charge(exact::work(graph.terms.len()));
            return exact::order(graph);
        }
        let starts = self.build(graph, self.meter.part_way(limit, 0.2));
        let (heats_end, count) = (self.meter.part_way(limit, 0.55), starts.len());
        let annealed = starts.into_iter().enumerate().map(|(index, start)| {
            self.anneal(graph, start, THOROUGH, self.meter.part_way(heats_end, 1.0 / (count - index) as f64))
        });
        let winner = annealed.reduce(Candidate::or)?;
        Some(self.anneal(graph, winner, THOROUGH, limit).steps)
    }

    /// The best tree from each method that finished one.
    fn build(&mut self, graph: &Graph, limit: f64) -> Vec<Candidate> {
        type Method = fn(&Graph, f64, &mut Random, &mut Meter) -> Option<Steps>;
        let greedy: Method = |graph, _, random, meter| Some(Greedy::random(random).order(graph, random, meter));
        let methods: [Method; 3] = [eliminate::order, greedy, partition::order];
        let mut bests = Vec::new();
        for (index, method) in methods.into_iter().enumerate() {
            let turn_end = self.meter.part_way(limit, 1.0 / (methods.len() - index) as f64);
            let mut best = None;
            while self.meter.now() < turn_end
                && let Some(steps) = method(graph, limit, &mut self.random, &mut self.meter)
            {
                best = Some(best.into_iter().fold(self.candidate(graph, steps), Candidate::or));
            }
            bests.extend(best);
        }
        bests
    }

    fn anneal(&mut self, graph: &Graph, start: Candidate, cooling: Cooling, limit: f64) -> Candidate {
        if start.cost > LARGEST_IMPROVABLE_COST || self.meter.now() >= limit {
            return start;
        }
        self.meter.charge(200 * graph.terms.len());
        let steps = anneal(&mut Tree::new(graph, &start.steps), cooling, limit, &mut self.random, &mut self.meter);
        start.or(self.candidate(graph, steps))
    }

    fn candidate(&mut self, graph: &Graph, steps: Steps) -> Candidate {
        self.meter.charge(150 * graph.terms.len());
        Candidate::new(graph, steps)
    }
}

/// The reading at which a round of about `length` ends. The last round takes all that is left.
pub(super) fn round_end(now: f64, length: f64, limit: f64) -> f64 {
    if now + 2.0 * length < limit { now + length } else { limit }
}
