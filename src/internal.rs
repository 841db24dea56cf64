//! What einjit's own command, bindings, tests and fuzzers need. None of it is a stable interface.

pub use crate::backend::{CallOrder, check_compiler};
pub use crate::bugs::catch_bugs;
pub use crate::cache::{Cache, Shared};
#[cfg(feature = "cli")]
pub use crate::cli::main;
pub use crate::compile::compile_for_strides;
pub use crate::compiled::program_of;
pub use crate::device::cpu::{compile_bare, cpu_executable, memory_of};
#[cfg(feature = "cuda")]
pub use crate::device::gpu::{check_can_compile, gpu_executable};
pub use crate::expression::compiled_with_constants;
#[cfg(feature = "cuda")]
pub use crate::options::cuda::set_python_path;

#[cfg(feature = "cli")]
pub mod selftest {
    pub use crate::selftest::*;
}
