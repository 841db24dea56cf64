//! Finds the two factors of a contraction. A factor is any part of the body that stands still along some of the result's
//! axes.

use einjit_ir::DType;

use crate::cuda::routine::Routine;
use crate::kernel::{Binary, Combine, Id, Node, Role};

pub(super) struct Factor {
    pub node: Id,
    /// The axes of the result along which only it moves.
    pub axes: Vec<usize>,
    /// The largest operand that it reads.
    pub leader: usize,
}

/// The two values that the body combines, if each moves along axes of the result that the other does not.
pub(super) fn factors(routine: &Routine) -> Option<[Factor; 2]> {
    let (kernel, nodes) = (&routine.kernel, routine.kernel.body.nodes());
    // For each node, as bits: the result's axes that it moves along, and the operands that it reads.
    let mut uses: Vec<(u64, u64)> = Vec::new();
    for &(node, _) in nodes {
        uses.push(match node {
            Node::Read(operand) => {
                let moving = kernel.axes_of(Role::Parallel).filter(|&axis| routine.distance(operand, axis) != 0);
                (moving.map(|axis| 1 << axis).sum(), 1 << operand)
            }
            _ => node.arguments().iter().fold((0, 0), |all, &id| (all.0 | uses[id].0, all.1 | uses[id].1)),
        });
    }
    let all_axes = uses.last()?.0;
    let mut found = Vec::new();
    for (&(node, _), _) in nodes.iter().zip(&uses).filter(|(_, uses)| uses.0 == all_axes) {
        if matches!(node, Node::Read(_)) {
            return None;
        }
        found.extend(node.arguments().into_iter().filter(|&id| uses[id].0 != all_axes && uses[id].1 != 0));
    }
    found.sort_unstable();
    found.dedup();
    let [first, second] = found[..] else { return None };
    let members = |bits: u64| (0..u64::BITS as usize).filter(move |member| bits >> member & 1 == 1);
    let factor = |node: Id, other: Id| {
        let (axes, leader) =
            (members(uses[node].0 & !uses[other].0).collect(), routine.largest(members(uses[node].1))?);
        (nodes[node].1.size() >= 4).then_some(Factor { node, axes, leader })
    };
    Some([factor(first, second)?, factor(second, first)?])
}

/// The values of one half type that `factors` widen, if the kernel sums their products.
pub(super) fn halves(routine: &Routine, factors: &[Factor; 2]) -> Option<[Id; 2]> {
    let nodes = routine.kernel.body.nodes();
    let &(Node::Binary(Binary::Multiply, x, y), DType::F32) = nodes.last()? else { return None };
    let [Node::Cast(first), Node::Cast(second)] = factors.each_ref().map(|factor| nodes[factor.node].0) else {
        return None;
    };
    let is_plain = routine.kernel.combine == Combine::Sum && factors.iter().all(|factor| [x, y].contains(&factor.node));
    let are_halves = matches!([nodes[first].1, nodes[second].1], [DType::F16, DType::F16] | [DType::BF16, DType::BF16]);
    (is_plain && are_halves).then_some([first, second])
}
