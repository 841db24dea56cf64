//! Leaves: the functions that do a block's arithmetic, as code that both the x86 and the Cranelift emitter take.

pub(super) mod code;
mod generate;
mod half;
pub(super) mod lanes;
mod math;
mod recipe;
mod reduce;
mod transfer;

pub(super) use generate::generate;
