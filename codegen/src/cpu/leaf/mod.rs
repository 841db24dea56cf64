//! Leaves: the functions that do a patch's arithmetic, as code that both the x86 and the Cranelift emitter take.

pub(super) mod circular;
pub(super) mod code;
mod convert;
mod emit;
mod form;
mod forward;
mod generate;
mod half;
mod math;
mod multipliers;
mod recipe;
mod reduce;
mod transfer;
mod verify;

pub(super) use convert::needs_doubles;
pub(super) use form::{Form, Number};
pub(super) use generate::generate;
