//! Subtree reconfiguration: cut a few connected steps out of a tree, and put their best order back.

use super::exact::{self, Solver};
use super::graph::Legs;
use super::meter::Meter;
use super::random::Random;
use super::tree::Tree;

/// A gain below this share of a piece's cost may be rounding.
const LEAST_GAIN: f64 = 1e-9;

/// Steps below this share of the average step's cost are not worth solving around.
const NEGLIGIBLE: f64 = 0.01;

/// Solves a piece with `width` inputs below each costly step, costliest first. Returns whether any improved.
pub(super) fn reconfigure(tree: &mut Tree, width: usize, limit: f64, random: &mut Random, meter: &mut Meter) -> bool {
    let threshold = NEGLIGIBLE * tree.cost() / tree.inner_nodes().len() as f64;
    let weight = |node: usize| {
        let below = tree.nodes[node].children.into_iter().filter(|&child| !tree.is_operand(child));
        tree.step_cost(node) + below.map(|child| tree.step_cost(child)).sum::<f64>()
    };
    let mut roots: Vec<(f64, usize)> = tree.inner_nodes().map(|node| (weight(node), node)).collect();
    meter.charge(40 * roots.len());
    roots.retain(|&(weight, _)| weight >= threshold);
    roots.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut solver = Solver::new(tree.graph);
    let mut improved = false;
    for (_, root) in roots {
        if meter.now() >= limit {
            break;
        }
        let piece = Piece::grow(tree, root, width, random);
        if piece.inputs.len() > 2 {
            meter.charge(exact::work(piece.inputs.len()) + 200 * piece.inputs.len());
            improved |= piece.improve(tree, &mut solver);
        }
    }
    improved
}

struct Piece {
    /// The piece's steps, starting with its root.
    inner: Vec<usize>,
    inputs: Vec<usize>,
}

impl Piece {
    /// Grows downwards at random, with a preference for costly steps.
    fn grow(tree: &Tree, root: usize, width: usize, random: &mut Random) -> Self {
        let mut piece = Self { inner: vec![root], inputs: tree.nodes[root].children.to_vec() };
        let by_cost = random.bits() & 1 == 0;
        while piece.inputs.len() < width {
            let scored = piece.inputs.iter().enumerate().filter(|&(_, &node)| !tree.is_operand(node));
            let scored =
                scored.map(|(at, &node)| (random.unit() * if by_cost { tree.step_cost(node) } else { 1.0 }, at));
            let Some((_, at)) = scored.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let node = piece.inputs.swap_remove(at);
            piece.inner.push(node);
            piece.inputs.extend(tree.nodes[node].children);
        }
        piece
    }

    fn improve(mut self, tree: &mut Tree, solver: &mut Solver) -> bool {
        let legs = |node: usize| match tree.graph.terms.get(node) {
            Some(term) => term.clone(),
            None => tree.nodes[node].legs.iter().map(|leg| leg.label).collect(),
        };
        let terms: Vec<Legs> = self.inputs.iter().map(|&node| legs(node)).collect();
        let old_cost: f64 = self.inner.iter().map(|&node| tree.step_cost(node)).sum();
        if !solver.solve(&terms, &legs(self.inner[0])).is_some_and(|cost| cost < old_cost * (1.0 - LEAST_GAIN)) {
            return false;
        }
        for ([a, b], &node) in solver.steps().into_iter().zip(self.inner.iter().rev()) {
            tree.join(node, [self.inputs[a], self.inputs[b]]);
            self.inputs.push(node);
        }
        true
    }
}
