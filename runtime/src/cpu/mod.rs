//! Running CPU artifacts.

mod executable;

pub use executable::{CpuExecutable, CpuOptions, Stage};
