//! The invariants of a kernel.
//!
//! 1. No extent is zero, there are at most [`MAX_OPERANDS`] operands, and each has one stride per axis.
//! 2. The result moves along every parallel axis that has several steps, and along no reduced one.
//! 3. A gather's index and the guard are among the operands that are read. Indices are `i64`.
//! 4. A node's arguments come before it, and have the types that it asks for. No type is complex, and the half types
//!    are only read, chosen, cast and returned.

use einjit_ir::DType;

use super::{Kernel, MAX_OPERANDS, Node, RESULT, Role, Unary};

/// Returns the message as an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use ensure;

impl Kernel {
    pub fn verify(&self) -> Result<(), String> {
        let reads = RESULT + 1..self.operands.len();
        ensure!(self.operands.len() <= MAX_OPERANDS, "a kernel has {} operands", self.operands.len());
        ensure!(self.guard.is_none_or(|guard| reads.contains(&guard)), "the guard is not an operand");
        for access in &self.operands {
            ensure!(access.strides.len() == self.axes.len(), "an operand lacks a stride");
            let is_index = |index: usize| reads.contains(&index) && self.dtype_of(index) == DType::I64;
            ensure!(access.gather.is_none_or(|gather| is_index(gather.index)), "an index is not an operand of i64");
        }
        for (number, axis) in self.axes.iter().enumerate() {
            let moves = self.moves(self.result(), number);
            ensure!(axis.extent > 0, "axis {number} is empty");
            match axis.role {
                Role::Parallel => ensure!(moves || axis.extent == 1, "the result stays along parallel axis {number}"),
                Role::Reduced => ensure!(!moves, "the result moves along reduced axis {number}"),
                Role::Serial => {}
            }
        }
        let nodes = self.body.nodes();
        for (id, &(node, dtype)) in nodes.iter().enumerate() {
            ensure!(node.arguments().iter().all(|&argument| argument < id), "node {id} comes before its argument");
            let type_of = |argument: usize| nodes[argument].1;
            let is_working = |dtype: DType| dtype == dtype.working();
            let is_typed = match node {
                Node::Read(operand) => {
                    ensure!(reads.contains(&operand), "x{operand} is not an operand");
                    dtype == self.dtype_of(operand)
                }
                Node::Constant(_) | Node::Cast(_) => true,
                Node::Unary(Unary::Bits, x) => type_of(x).size() == dtype.size(),
                Node::Unary(_, x) => is_working(dtype) && type_of(x) == dtype,
                Node::Binary(_, x, y) => is_working(dtype) && [type_of(x), type_of(y)] == [dtype; 2],
                Node::Compare(_, x, y) => is_working(type_of(x)) && type_of(x) == type_of(y) && dtype == DType::Bool,
                Node::Select(mask, x, y) => [type_of(mask), type_of(x), type_of(y)] == [DType::Bool, dtype, dtype],
            };
            ensure!(is_typed && !dtype.is_complex(), "node {id} of `{}` has the wrong type", self.body);
        }
        Ok(())
    }
}
