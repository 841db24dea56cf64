//! Passes from program to program. They work on known shapes, and leave dead instructions for backends to skip.

mod gradient;
mod pairwise;
mod rewriter;
mod stability;

use crate::{Result, Specialized, Transform};

/// Carries out one transform.
pub(crate) fn apply(program: Specialized, transform: &Transform) -> Result<Specialized> {
    match transform {
        Transform::Stabilize(mode) => stability::stabilize(program, *mode),
        Transform::ValueAndGrad(names) => gradient::value_and_grad(program, names),
    }
}
