//! Random programs, and a comparison of einjit's compiler with its interpreter.
//!
//! Any string of bytes describes a [`Case`], so property tests and the fuzzer share one generator. [`Expectation`]
//! holds what the interpreter computes for it, with a bound on each element's error.
#![cfg(unix)]

mod bounds;
mod case;
mod choices;
mod compiler;
mod crash;
mod expectation;
mod generate;
mod guarded;
pub mod rewrite;

pub use bounds::apply;
pub use case::Case;
pub use choices::Random;
pub use compiler::check_compiler;
pub use crash::report_crashes;
pub use expectation::{Expectation, Tally};
pub use generate::Scope;
