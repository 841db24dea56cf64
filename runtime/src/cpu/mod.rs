//! Running CPU artifacts.

mod control;
mod executable;
mod function;
mod limited;
mod pool;
mod team;

pub use control::Control;
pub use executable::{CpuExecutable, CpuOptions, Stage};
pub use limited::SlicedLabel;
pub use team::{Team, with_team};
