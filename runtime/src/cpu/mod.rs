//! Running CPU artifacts.

mod control;
mod executable;
mod function;
mod limited;
mod parts;
mod peak;
mod pool;
mod team;
mod timer;

pub use control::Control;
pub use executable::{CpuExecutable, CpuOptions};
pub use limited::SlicedLabel;
pub use peak::Peak;
pub use team::{Team, with_team};
pub use timer::Timer;
