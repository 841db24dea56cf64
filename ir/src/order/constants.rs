//! Orders for networks with constant operands. A step that has only constants is taken once, ahead of every call.

use super::graph::{Contraction, Graph};
use super::{Network, Objective, Steps, auto};
use crate::Result;

/// An order with cheap calls. `order` finds that of the network, or of what is left of it once each connected set
/// of constants is contracted.
pub fn around_constants(
    network: &Network,
    is_constant: &[bool],
    order: impl FnOnce(&Network) -> Result<Steps>,
) -> Result<Steps> {
    if !is_constant.contains(&true) {
        return order(network);
    }
    let graph = Graph::new(network, Objective::Time);
    let mut state = Contraction::new(&graph);
    for members in connected_constants(&graph, is_constant) {
        let part = state.subgraph(&members);
        // A larger result would take more memory, and longer to read in each call.
        if part.size(&as_network(&part).output) <= members.iter().map(|&member| state.sizes[member]).sum() {
            state.follow(&members, &auto::order(&part));
        }
    }
    if state.steps.is_empty() {
        return order(network);
    }
    let left = state.live_values();
    let rest = state.subgraph(&left);
    let finished = |steps: &Steps| {
        let mut whole = Contraction::after(&graph, &state.steps);
        whole.follow(&left, steps);
        whole.steps
    };
    let cost = |steps: &Steps| cost_of_a_call(&graph, steps, is_constant);
    if cost(&auto::order(&graph)) < cost(&finished(&auto::order(&rest))) {
        return order(network);
    }
    Ok(finished(&order(&as_network(&rest))?))
}

fn as_network(graph: &Graph) -> Network {
    Network {
        inputs: graph.terms.iter().map(|term| term.to_vec()).collect(),
        output: (0..graph.extents.len() as u32).filter(|&label| graph.in_output[label as usize]).collect(),
        extents: graph.extents.iter().map(|&extent| extent as usize).collect(),
    }
}

fn connected_constants(graph: &Graph, is_constant: &[bool]) -> Vec<Vec<usize>> {
    let constants = || (0..is_constant.len()).filter(|&operand| is_constant[operand]);
    let mut holders = vec![Vec::new(); graph.extents.len()];
    for operand in constants() {
        graph.terms[operand].iter().for_each(|&label| holders[label as usize].push(operand));
    }
    let (mut is_seen, mut sets) = (vec![false; is_constant.len()], Vec::new());
    for first in constants() {
        let (mut pending, mut members) = (vec![first], Vec::new());
        while let Some(operand) = pending.pop() {
            if !std::mem::replace(&mut is_seen[operand], true) {
                members.push(operand);
                graph.terms[operand].iter().for_each(|&label| pending.append(&mut holders[label as usize]));
            }
        }
        sets.extend((members.len() > 1).then_some(members));
    }
    sets
}

/// For each operand and each step's result, whether it is constant.
fn constant_values(steps: &Steps, is_constant: &[bool]) -> Vec<bool> {
    let mut values = is_constant.to_vec();
    for &[a, b] in steps {
        values.push(values[a] && values[b]);
    }
    values
}

fn cost_of_a_call(graph: &Graph, steps: &Steps, is_constant: &[bool]) -> f64 {
    let (is_constant, mut state) = (constant_values(steps, is_constant), Contraction::new(graph));
    let cost = |&[a, b]: &[usize; 2]| {
        let (multiply_adds, size) = state.preview(a, b);
        let cost = graph.step_cost(multiply_adds, state.sizes[a] + state.sizes[b] + size);
        if is_constant[state.contract(a, b)] { 0.0 } else { cost }
    };
    steps.iter().map(cost).sum()
}

/// Some operands of a network, and the steps among them, which number them in this order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subtree {
    /// Their positions in the network.
    pub operands: Vec<usize>,
    /// The steps that contract them.
    pub steps: Steps,
}

/// The largest subtrees that are constant, lone operands included, and the steps that are left. The operands of
/// those are the variable ones, and then the subtrees' results.
pub fn split_constants(steps: &Steps, is_constant: &[bool]) -> (Vec<Subtree>, Steps) {
    let (operands, is_constant) = (is_constant.len(), constant_values(steps, is_constant));
    let mut roots: Vec<usize> = (0..is_constant.len()).collect();
    for (index, step) in steps.iter().enumerate().rev().filter(|(index, _)| is_constant[operands + index]) {
        step.iter().for_each(|&value| roots[value] = roots[operands + index]);
    }
    // Each value's number in its own subtree, and its number among the steps that are left.
    let (mut inner, mut outer) = (vec![0; roots.len()], vec![0; roots.len()]);
    let variables: Vec<usize> = (0..operands).filter(|&value| !is_constant[value]).collect();
    let tops = (0..roots.len()).filter(|&value| is_constant[value] && roots[value] == value);
    let mut leaves = 0;
    for value in variables.iter().copied().chain(tops) {
        (outer[value], leaves) = (leaves, leaves + 1);
    }
    let (mut subtrees, mut rest) = (vec![Subtree::default(); leaves - variables.len()], Steps::new());
    for value in 0..roots.len() {
        let step = value.checked_sub(operands).map(|index| steps[index]);
        if is_constant[value] {
            let subtree = &mut subtrees[outer[roots[value]] - variables.len()];
            inner[value] = subtree.operands.len() + subtree.steps.len();
            match step {
                Some(step) => subtree.steps.push(step.map(|operand| inner[operand])),
                None => subtree.operands.push(value),
            }
        } else if let Some(step) = step {
            outer[value] = leaves + rest.len();
            rest.push(step.map(|operand| outer[operand]));
        }
    }
    (subtrees, rest)
}
