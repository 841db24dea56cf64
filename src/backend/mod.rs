//! Backends: an array type, functions on it, and optionally a compiler, under a name.

mod array;
mod check;
mod compiler;
mod functions;
mod interpret;
mod jit;
mod loops;
mod reference;
mod registry;
#[cfg(feature = "cuda")]
mod resident;

pub use array::BackendArray;
pub use check::{CheckOptions, CheckSummary, check_backend, check_compiler};
pub use compiler::{BackendCompiler, DefaultCompiler};
pub use functions::BackendFunctions;
pub use interpret::{CallOrder, run_program};
pub(crate) use jit::compile_on_device;
pub use reference::ReferenceFunctions;
pub(crate) use registry::{Backend, INTERPRETER, JIT, find_backend};
pub use registry::{register_backend, registered_backends};
