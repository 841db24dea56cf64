//! Einsum subscripts.

use smallvec::SmallVec;

/// The name of an einsum axis.
pub type Label = char;

/// The labels of one operand or of the result, one per axis.
pub type Term = SmallVec<[Label; 6]>;

/// Subscripts in explicit form: any ellipsis is expanded to fresh labels and the output is spelled out.
///
/// A label may repeat in an input (a diagonal) and in the output (zeros off the diagonal). An input's axis of
/// extent 1 stretches to its label's extent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subscripts {
    /// One term per operand.
    pub inputs: Vec<Term>,
    /// The result's term.
    pub output: Term,
}
