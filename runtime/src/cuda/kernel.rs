//! A compiled function, loaded on a GPU.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUfunction, CUmodule};
use einjit_codegen::cuda::{Argument, Function, Launch};
use einjit_ir::Result;
use smallvec::SmallVec;

use super::GpuStream;
use super::driver::{Gpu, call};

/// Whoever launches it waits for those launches before letting go of it.
pub(super) struct Kernel {
    gpu: &'static Gpu,
    module: CUmodule,
    function: CUfunction,
    threads: u32,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Kernel {}
// SAFETY: as for `Send`.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// # Safety
    /// `cubin` is what NVRTC made of `function`, whole: the driver is not told its length.
    pub unsafe fn load(gpu: &'static Gpu, function: &Function, cubin: &[u8]) -> Result<Self> {
        let name = CString::new(function.name.as_str()).expect("a generated name has no zero byte");
        gpu.enter(|| {
            let mut module = null_mut();
            // SAFETY: the caller's promise.
            unsafe { call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast())) }?;
            let mut kernel = Self { gpu, module, function: null_mut(), threads: function.threads };
            // SAFETY: the module is loaded, and the name ends in zero.
            unsafe { call!(cuModuleGetFunction(&mut kernel.function, module, name.as_ptr())) }?;
            Ok(kernel)
        })
    }

    /// Lends the description of one launch to `consume`.
    pub fn describe<T>(
        &self,
        launch: &Launch,
        bases: &[u64],
        consume: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> T,
    ) -> T {
        let address = |argument: &Argument| bases[argument.base].wrapping_add_signed(argument.offset);
        let mut addresses: SmallVec<[u64; 20]> = launch.arguments.iter().map(address).collect();
        let mut pointers: SmallVec<[*mut c_void; 20]> =
            addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast()).collect();
        // The driver only reads them.
        pointers.extend((!launch.numbers.is_empty()).then(|| launch.numbers.as_ptr().cast_mut().cast()));
        consume(&CUDA_KERNEL_NODE_PARAMS {
            func: self.function,
            gridDimX: launch.thread_blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }

    /// # Safety
    /// The GPU's context is current, and `launch` and `bases` give the operands that the function was written for.
    pub unsafe fn launch(&self, launch: &Launch, bases: &[u64], stream: &GpuStream) -> Result<()> {
        let (function, blocks, threads) = (self.function, launch.thread_blocks, self.threads);
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        self.describe(launch, bases, |launch| unsafe {
            call!(cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream.raw(),
                launch.kernelParams,
                null_mut()
            ))
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: no launch of it is pending.
        let _ = self.gpu.enter(|| unsafe { call!(cuModuleUnload(self.module)) });
    }
}
