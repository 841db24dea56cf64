//! The order in which a tensor network is contracted, pair by pair.

mod anneal;
mod auto;
mod bisect;
mod constants;
mod eliminate;
mod exact;
mod graph;
mod greedy;
mod labels;
mod memory;
mod meter;
mod partition;
mod path;
mod portfolio;
mod random;
mod reconfigure;
mod search;
mod simplify;
mod slice;
mod summary;
#[cfg(test)]
mod tests;
mod tree;

pub use auto::auto;
pub use constants::{Subtree, around_constants, split_constants};
pub use labels::{labels_of_values, network};
pub use path::{from_path, given_or_auto, to_path};
pub use search::{ProgressCallback, SearchOptions, SearchProgress, search};
pub use slice::{Copies, slice, slice_evenly};
pub use summary::{Summary, summarize};

/// The labels of an einsum's operands and result.
///
/// Every label indexes `extents`, and none occurs twice in a term. A label may occur in any number of terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Network {
    /// The labels of each operand.
    pub inputs: Vec<Vec<u32>>,
    /// The labels of the result.
    pub output: Vec<u32>,
    /// The extent of each label.
    pub extents: Vec<usize>,
}

/// Pairwise contractions in SSA form: the operands are `0..n`, and step `k` of the `n - 1` defines `n + k`.
pub type Steps = Vec<[usize; 2]>;

/// What an order should minimise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Objective {
    /// Multiply-adds alone, counted as opt_einsum does: a step loops over all labels of both its operands.
    #[default]
    Flops,
    /// Estimated run time: multiply-adds, plus ten for each element that a step reads or writes. A label
    /// that nothing else has is summed out of its operand beforehand, as the compiler does.
    Time,
}
