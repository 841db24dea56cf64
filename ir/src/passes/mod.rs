//! Passes from program to program. They work on known shapes, and leave dead instructions for backends to skip.
#![deny(clippy::wildcard_enum_match_arm, reason = "a new operation must not slip through a pass")]

mod batch;
mod checkpoint;
mod composite;
mod gradient;
mod pairwise;
mod plain;
mod rewriter;
mod signs;
mod stability;
mod trim;

pub(crate) use composite::decompose;
pub(crate) use trim::trim_loops;

use crate::{Result, Specialized, Transform};
pub use checkpoint::recompute_carries;
pub use gradient::Pullback;
pub use plain::plain_einsums;

/// Carries out one transform.
pub(crate) fn apply(program: Specialized, transform: &Transform) -> Result<Specialized> {
    match transform {
        Transform::Stabilize(mode) => stability::stabilize(program, *mode),
        Transform::ValueAndGrad(names) => gradient::value_and_grad(program, names),
    }
}
