//! From a specialized program to an artifact: planning, scheduling and code generation. Nothing here runs code.
#![forbid(unsafe_code)]

pub mod cpu;
mod kernel;
mod plan;

pub use plan::Check;
