//! The CPU back end.

mod isa;

pub use isa::Isa;
