//! Running GPU artifacts: NVRTC, its disk cache, and the CUDA driver. No library is loaded until a GPU is asked for.

mod cache;
mod driver;
mod executable;
mod graph;
mod kernel;
mod loaded;
mod memory;
mod nvrtc;
mod probe;
mod stream;
mod tensor;

use std::path::PathBuf;

pub use driver::Gpu;
pub use executable::GpuExecutable;
pub use nvrtc::{Nvrtc, Output, Target};
pub use stream::{GpuStream, borrow_stream, is_captured};
pub use tensor::{GpuTensor, layout_of, uploaded_layout};

/// Where NVRTC and its results are found.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The files or names to try for NVRTC, in order.
    pub nvrtc_candidates: Vec<PathBuf>,
    /// The folder for compiled kernels, if they are to be kept.
    pub cache: Option<PathBuf>,
    /// The size that the cache is trimmed to.
    pub cache_bytes: u64,
    /// How many kernels are compiled at once.
    pub threads: usize,
}
