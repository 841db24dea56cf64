//! An order as a binary tree that can be changed locally.

use super::Steps;
use super::graph::{Graph, LARGEST_SIZE};

/// A label of a node, with the number of operands below the node that have it.
#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub label: u32,
    holders: u32,
}

#[derive(Clone, Default)]
pub(super) struct Node {
    pub children: [usize; 2],
    pub legs: Vec<Leg>,
    pub size: f64,
    /// The product of the extents that this step sums over.
    pub summed: f64,
    /// For an operand, the product of the extents of the labels that nothing else has. They are not among its legs.
    pub lone: f64,
}

#[derive(Clone, Copy)]
struct LabelState {
    extent: f64,
    /// The operands that have the label. The output counts as one.
    users: u32,
    /// The holders below the marked node, valid while `stamp` is the tree's.
    marked: u32,
    stamp: u64,
}

/// The operands come first among the nodes, and the root is last.
pub(super) struct Tree<'a> {
    pub graph: &'a Graph,
    pub nodes: Vec<Node>,
    labels: Vec<LabelState>,
    stamp: u64,
}

impl<'a> Tree<'a> {
    pub fn new(graph: &'a Graph, steps: &[[usize; 2]]) -> Self {
        let state = |(&extent, users)| LabelState { extent, users, marked: 0, stamp: 0 };
        let labels: Vec<LabelState> = graph.extents.iter().zip(graph.users()).map(state).collect();
        let mut nodes = Vec::with_capacity(graph.terms.len() + steps.len());
        for term in &graph.terms {
            let (lone, shared): (Vec<u32>, Vec<u32>) =
                term.iter().partition(|&&label| labels[label as usize].users == 1);
            let legs = shared.iter().map(|&label| Leg { label, holders: 1 }).collect();
            nodes.push(Node { children: [0; 2], legs, size: graph.size(term), summed: 1.0, lone: graph.size(&lone) });
        }
        nodes.resize(nodes.len() + steps.len(), Node { lone: 1.0, ..Node::default() });
        let mut tree = Self { graph, nodes, labels, stamp: 0 };
        for (node, &children) in tree.inner_nodes().zip(steps) {
            tree.join(node, children);
        }
        tree
    }

    pub fn inner_nodes(&self) -> std::ops::Range<usize> {
        self.graph.terms.len()..self.nodes.len()
    }

    pub fn is_operand(&self, node: usize) -> bool {
        node < self.graph.terms.len()
    }

    pub fn step_cost(&self, node: usize) -> f64 {
        let Node { children: [a, b], size, summed, .. } = self.nodes[node];
        self.graph.step_cost(size * summed, size + self.nodes[a].size + self.nodes[b].size)
    }

    pub fn cost(&self) -> f64 {
        self.inner_nodes().map(|node| self.step_cost(node)).sum()
    }

    fn mark(&mut self, node: usize) {
        self.stamp += 1;
        for leg in &self.nodes[node].legs {
            let label = &mut self.labels[leg.label as usize];
            (label.marked, label.stamp) = (leg.holders, self.stamp);
        }
    }

    /// The `size` and `summed` of a node with these children.
    pub fn preview(&mut self, a: usize, b: usize) -> (f64, f64) {
        self.mark(a);
        let (a, b) = (&self.nodes[a], &self.nodes[b]);
        let (mut shared, mut summed) = (1.0, a.lone * b.lone);
        for leg in &b.legs {
            let label = &self.labels[leg.label as usize];
            if label.stamp == self.stamp {
                shared *= label.extent;
                summed *= if label.marked + leg.holders == label.users { label.extent } else { 1.0 };
            }
        }
        (a.size * b.size / (shared * summed), summed)
    }

    /// Gives `node` new children, and works out its legs from theirs.
    pub fn join(&mut self, node: usize, [a, b]: [usize; 2]) {
        let mut legs = std::mem::take(&mut self.nodes[node].legs);
        legs.clear();
        self.mark(a);
        let (mut size, mut summed) = (1.0, self.nodes[a].lone * self.nodes[b].lone);
        for &leg in &self.nodes[b].legs {
            let label = &mut self.labels[leg.label as usize];
            if label.stamp == self.stamp {
                label.marked += leg.holders;
            } else {
                size *= label.extent;
                legs.push(leg);
            }
        }
        for leg in &self.nodes[a].legs {
            let label = &self.labels[leg.label as usize];
            if label.marked == label.users {
                summed *= label.extent;
            } else {
                size *= label.extent;
                legs.push(Leg { label: leg.label, holders: label.marked });
            }
        }
        let size = f64::min(size, LARGEST_SIZE);
        self.nodes[node] = Node { children: [a, b], legs, size, summed: summed.min(LARGEST_SIZE / size), lone: 1.0 };
    }

    pub fn steps(&self) -> Steps {
        let children: Vec<[usize; 2]> = self.inner_nodes().map(|node| self.nodes[node].children).collect();
        post_order(&children)
    }
}

/// The steps of the tree whose inner nodes have these children, finishing each first child before its sibling.
pub(super) fn post_order(children: &[[usize; 2]]) -> Steps {
    let operands = children.len() + 1;
    let mut steps = Vec::with_capacity(children.len());
    let mut values = Vec::new();
    let mut stack = vec![(2 * children.len(), false)];
    while let Some((node, children_done)) = stack.pop() {
        if node < operands {
            values.push(node);
        } else if children_done {
            let first = values.len() - 2;
            steps.push([values[first], values[first + 1]]);
            values.truncate(first);
            values.push(operands + steps.len() - 1);
        } else {
            let [a, b] = children[node - operands];
            stack.extend([(node, true), (b, false), (a, false)]);
        }
    }
    steps
}
