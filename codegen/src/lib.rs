//! From a specialized program to an artifact: planning, scheduling and code generation. Nothing here runs code.
#![forbid(unsafe_code)]

mod classes;
pub mod cpu;
pub mod cuda;
pub mod description;
mod kernel;
mod memo;
mod parallel;
mod plan;

pub use parallel::{Crew, ParallelFor};
pub use plan::{Check, SlicedLabel};
