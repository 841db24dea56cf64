//! Finding the driver and its GPUs, and calling it without a panic.

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use einjit_ir::{Error, ErrorKind, Result};
use libloading::Library;

use super::loaded::Loaded;

/// The name without a number may be a toolkit's stub, which is only for linking.
const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
/// The oldest driver that has every entry point, as 1000 * major + 10 * minor.
const OLDEST_VERSION: i32 = 12_000;
/// The pool keeps this share of a GPU's memory for later calls, and gives the rest back to other libraries.
const KEPT_SHARE: usize = 8;

/// A `CUresult` as a number. Newer drivers add codes, and one that a Rust enum lacks would be undefined behaviour.
pub(super) type Status = c_uint;

/// After one of these, which any library's kernel may have caused, every call fails.
const LASTING_FAULTS: [CUresult; 13] = [
    CUresult::CUDA_ERROR_CONTAINED,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK,
    CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED,
    CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
];

/// Lists every entry point in use. The compiler checks their parameters against `cudarc`'s.
macro_rules! entry_points {
    ($($name:ident($($parameter:ty),*))*) => {
        $(const _: unsafe fn($($parameter),*) -> CUresult = sys::$name;)*

        #[allow(non_snake_case)]
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> Status,)*
            cuGetErrorName: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
            _library: Library,
        }

        impl Api {
            /// The error is the name of one that is missing.
            ///
            /// # Safety
            /// `library` is the driver.
            unsafe fn load(library: Library) -> Result<Self, &'static str> {
                // SAFETY: the caller's promise, and these are the signatures in cuda.h.
                unsafe {
                    Ok(Self {
                        $($name: entry_point(&library, stringify!($name))?,)*
                        cuGetErrorName: entry_point(&library, "cuGetErrorName")?,
                        _library: library,
                    })
                }
            }
        }
    };
}

entry_points! {
    cuCtxPopCurrent_v2(*mut sys::CUcontext)
    cuCtxPushCurrent_v2(sys::CUcontext)
    cuCtxSynchronize()
    cuDeviceGet(*mut sys::CUdevice, c_int)
    cuDeviceGetAttribute(*mut c_int, Attribute, sys::CUdevice)
    cuDeviceGetCount(*mut c_int)
    cuDeviceGetName(*mut c_char, c_int, sys::CUdevice)
    cuDevicePrimaryCtxRetain(*mut sys::CUcontext, sys::CUdevice)
    cuDeviceTotalMem_v2(*mut usize, sys::CUdevice)
    cuDriverGetVersion(*mut c_int)
    cuEventCreate(*mut sys::CUevent, c_uint)
    cuEventDestroy_v2(sys::CUevent)
    cuEventRecord(sys::CUevent, sys::CUstream)
    cuGraphAddEmptyNode(*mut sys::CUgraphNode, sys::CUgraph, *const sys::CUgraphNode, usize)
    cuGraphAddKernelNode_v2(
        *mut sys::CUgraphNode, sys::CUgraph, *const sys::CUgraphNode, usize, *const sys::CUDA_KERNEL_NODE_PARAMS
    )
    cuGraphCreate(*mut sys::CUgraph, c_uint)
    cuGraphDestroy(sys::CUgraph)
    cuGraphExecDestroy(sys::CUgraphExec)
    cuGraphExecKernelNodeSetParams_v2(sys::CUgraphExec, sys::CUgraphNode, *const sys::CUDA_KERNEL_NODE_PARAMS)
    cuGraphInstantiateWithFlags(*mut sys::CUgraphExec, sys::CUgraph, c_ulonglong)
    cuGraphLaunch(sys::CUgraphExec, sys::CUstream)
    cuInit(c_uint)
    cuLaunchKernel(
        sys::CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, sys::CUstream,
        *mut *mut c_void, *mut *mut c_void
    )
    cuMemAllocFromPoolAsync(*mut sys::CUdeviceptr, usize, sys::CUmemoryPool, sys::CUstream)
    cuMemFreeAsync(sys::CUdeviceptr, sys::CUstream)
    cuMemPoolCreate(*mut sys::CUmemoryPool, *const sys::CUmemPoolProps)
    cuMemPoolSetAttribute(sys::CUmemoryPool, sys::CUmemPool_attribute, *mut c_void)
    cuMemcpyDtoHAsync_v2(*mut c_void, sys::CUdeviceptr, usize, sys::CUstream)
    cuMemcpyHtoDAsync_v2(sys::CUdeviceptr, *const c_void, usize, sys::CUstream)
    cuMemsetD8Async(sys::CUdeviceptr, c_uchar, usize, sys::CUstream)
    cuModuleGetFunction(*mut sys::CUfunction, sys::CUmodule, *const c_char)
    cuModuleLoadData(*mut sys::CUmodule, *const c_void)
    cuModuleUnload(sys::CUmodule)
    cuStreamCreate(*mut sys::CUstream, c_uint)
    cuStreamDestroy_v2(sys::CUstream)
    cuStreamIsCapturing(sys::CUstream, *mut sys::CUstreamCaptureStatus)
    cuStreamSynchronize(sys::CUstream)
    cuStreamWaitEvent(sys::CUstream, sys::CUevent, c_uint)
}

/// # Safety
/// `F` is the type of the function `name`, and is not called once `library` is dropped.
unsafe fn entry_point<F: Copy>(library: &Library, name: &'static str) -> Result<F, &'static str> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<F>(name.as_bytes()) }.map(|symbol| *symbol).map_err(|_| name)
}

static API: OnceLock<Api> = OnceLock::new();

/// The driver, which [`version`] must have found.
pub(super) fn api() -> &'static Api {
    API.get().expect("the driver is loaded before it is called")
}

/// Calls the driver, and turns its status into a `Result`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::check(($crate::cuda::driver::api().$name)($($argument),*), stringify!($name))
    };
}
pub(super) use call;

pub(super) fn check(status: Status, name: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS as Status {
        return Ok(());
    }
    if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status {
        return Err(Error::new(ErrorKind::Memory, "the GPU is out of memory"));
    }
    let mut message = format!("the CUDA driver answers {name} with {}", name_of(status));
    if LASTING_FAULTS.iter().any(|&fault| fault as Status == status) {
        message += "; an earlier kernel failed, and this process cannot use CUDA any more";
    }
    Err(Error::new(ErrorKind::Internal, message))
}

fn name_of(status: Status) -> String {
    let mut name: *const c_char = null();
    // SAFETY: it writes only to `name`, and what it puts there is null or a static text.
    unsafe {
        (api().cuGetErrorName)(status, &mut name);
        if name.is_null() { format!("status {status}") } else { CStr::from_ptr(name).to_string_lossy().into_owned() }
    }
}

pub(super) fn unavailable(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("no gpu can be used: {reason}"))
}

/// The newest CUDA that the driver runs, as major and minor.
pub(super) fn version() -> Result<(i32, i32)> {
    static VERSION: OnceLock<Result<i32>> = OnceLock::new();
    VERSION.get_or_init(load).clone().map(|version| (version / 1000, version % 1000 / 10))
}

fn load() -> Result<i32> {
    const ADVICE: &str = "install NVIDIA's driver, version 525 or newer";
    // SAFETY: this loads the system's CUDA driver, which is made to be loaded so.
    let Ok(loaded) = (unsafe { Library::new(LIBRARY).map(|library| Api::load(library)) }) else {
        return Err(unavailable(format!("the CUDA driver (libcuda) was not found; {ADVICE}")));
    };
    let loaded = loaded.map_err(|name| unavailable(format!("the CUDA driver lacks {name}; {ADVICE}")))?;
    API.get_or_init(|| loaded);
    let mut version = 0;
    // SAFETY: they write only to `version`.
    let started = unsafe { call!(cuDriverGetVersion(&mut version)).map(|()| (api().cuInit)(0)) };
    match started.map_err(|error| unavailable(error.message()))? {
        _ if version < OLDEST_VERSION => {
            Err(unavailable(format!("the driver is for CUDA {}; {ADVICE}", version / 1000)))
        }
        status if status == CUresult::CUDA_SUCCESS as Status => Ok(version),
        status if status == CUresult::CUDA_ERROR_NO_DEVICE as Status => {
            Err(unavailable("the CUDA driver sees none; check CUDA_VISIBLE_DEVICES"))
        }
        status => Err(unavailable(format!("the CUDA driver does not start ({}); {ADVICE}", name_of(status)))),
    }
}

/// One GPU, with its primary context, which PyTorch and JAX use too.
pub struct Gpu {
    ordinal: usize,
    name: String,
    architecture: u32,
    memory_bytes: usize,
    context: sys::CUcontext,
    pub(super) pool: sys::CUmemoryPool,
    pub(super) tensor_cores_work: OnceLock<bool>,
    pub(super) loaded: Loaded,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    fn slots() -> Result<&'static [OnceLock<Gpu>]> {
        static SLOTS: OnceLock<Vec<OnceLock<Gpu>>> = OnceLock::new();
        version()?;
        Ok(SLOTS.get_or_init(|| {
            let mut count = 0;
            // SAFETY: it writes only to `count`, which a failure leaves at 0.
            let _ = unsafe { call!(cuDeviceGetCount(&mut count)) };
            (0..count).map(|_| OnceLock::new()).collect()
        }))
    }

    /// The number of GPUs, or why the driver cannot be used.
    pub fn count() -> Result<usize> {
        Self::slots().map(<[_]>::len)
    }

    /// The GPU with this number. It stays open for the life of the process.
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        let slots = Self::slots()?;
        let missing = || unavailable(format!("GPU {ordinal} was asked for, and the driver sees {}", slots.len()));
        let slot = slots.get(ordinal).ok_or_else(missing)?;
        // A failure is not remembered, since memory that is short now may be free later.
        if let Some(gpu) = slot.get() {
            return Ok(gpu);
        }
        let gpu = Self::open(ordinal)?;
        Ok(slot.get_or_init(|| gpu))
    }

    fn open(ordinal: usize) -> Result<Self> {
        let (mut device, mut name, mut memory_bytes, mut context) = (0, [0_u8; 256], 0, null_mut());
        let (mut major, mut minor, mut has_pools) = (0, 0, 0);
        // SAFETY: each call writes only to the local that it is given, and the name keeps its last zero.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as c_int))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
            call!(cuDeviceGetAttribute(&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))?;
            call!(cuDeviceGetAttribute(&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))?;
            call!(cuDeviceGetAttribute(&mut has_pools, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        if has_pools == 0 {
            return Err(unavailable(format!("{name} has no stream-ordered memory pools")));
        }
        // SAFETY: it writes only to `context`.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        let architecture = (10 * major + minor) as u32;
        let gpu = Self {
            ordinal,
            name,
            architecture,
            memory_bytes,
            context,
            pool: null_mut(),
            tensor_cores_work: OnceLock::new(),
            loaded: Loaded::new(),
        };
        let pool = gpu.enter(|| create_pool(ordinal, memory_bytes / KEPT_SHARE))?;
        Ok(Self { pool, ..gpu })
    }

    /// Runs `work` with this GPU's context current, and then restores the caller's.
    pub(super) fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for ever.
        unsafe { call!(cuCtxPushCurrent_v2(self.context)) }?;
        let result = work();
        // SAFETY: this pops what was just pushed, into a temporary.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) };
        result.and_then(|value| popped.map(|()| value))
    }

    /// Waits for all work on all streams.
    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: it only waits.
        self.enter(|| unsafe { call!(cuCtxSynchronize()) })
    }

    /// Its number among the GPUs that the driver sees.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Its model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its compute capability, such as 90 for 9.0.
    pub fn architecture(&self) -> u32 {
        self.architecture
    }

    /// All its memory.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}

/// A pool of our own, because the default one returns its memory at every synchronization.
fn create_pool(ordinal: usize, kept_bytes: usize) -> Result<sys::CUmemoryPool> {
    let (mut pool, mut kept) = (null_mut(), kept_bytes as u64);
    // SAFETY: zero is valid for every property, and is what the unused ones must be. The threshold is a `u64`.
    unsafe {
        let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = ordinal as c_int;
        call!(cuMemPoolCreate(&mut pool, &properties))?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
    }
    Ok(pool)
}
