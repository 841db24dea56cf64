//! Running CPU artifacts.

mod executable;
mod pool;

pub use executable::{CpuExecutable, CpuOptions, Stage};
