//! Random programs from `einjit::selftest`, with shrinking.
#![cfg(unix)]

mod compiler;
mod harness;
mod limits;
mod search;
mod transforms;
