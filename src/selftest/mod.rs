//! Random programs, and a comparison of einjit's compiler with its interpreter.
//!
//! Any string of bytes describes a [`Case`], so property tests and the fuzzer share one generator. [`Expectation`]
//! holds what the interpreter computes for it, with a bound on each element's error.
//!
//! It is part of the library so that `einjit selftest` can run it on any machine. It is no stable API.

mod bounds;
mod case;
mod choices;
mod compiler;
mod crash;
mod expectation;
mod generate;
mod guarded;
pub mod rewrite;
mod schedules;

pub use bounds::apply;
pub use case::Case;
pub use choices::{CHOICES, Random};
pub use compiler::{check_compiler, check_on_gpu};
pub use crash::report_crashes;
pub use expectation::{Expectation, Tally};
pub use generate::Scope;
pub use schedules::PROGRAMS;
