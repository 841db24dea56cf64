//! Running CPU artifacts.

mod code;
mod control;
mod cores;
mod executable;
mod function;
mod peak;
pub(crate) mod pool;
mod slot;
mod task_log;
mod team;
mod timer;

pub use control::Control;
pub use cores::cores;
pub use einjit_codegen::SlicedLabel;
pub use einjit_codegen::cpu::CpuOptions;
pub use executable::CpuExecutable;
pub use function::prepare_in_background;
pub use peak::Peak;
pub use pool::{set_thread_limit, thread_limit};
pub use task_log::{time_barrier, time_tasks};
pub use team::{Team, with_team};
pub use timer::Timer;
