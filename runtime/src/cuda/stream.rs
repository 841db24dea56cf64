//! Queues of work on a GPU.

use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream, CUstream_flags, CUstreamCaptureStatus};
use einjit_ir::{Error, ErrorKind, Result};

use super::driver::{Gpu, Status, api, call, check};

/// `CU_STREAM_LEGACY`, another name for the default stream.
const LEGACY: usize = 1;
/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

/// A CUDA stream: a queue whose work runs in order on one GPU. Clones are the same stream.
#[derive(Clone)]
pub struct GpuStream(Arc<Handle>);

struct Handle {
    gpu: &'static Gpu,
    raw: CUstream,
    is_owned: bool,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: nobody has the stream any more, and the driver lets its queued work finish.
            let _ = self.gpu.enter(|| unsafe { call!(cuStreamDestroy_v2(self.raw)) });
        }
    }
}

impl GpuStream {
    /// The default stream of the GPU with this number. The error says what is missing, if there is no such GPU.
    pub fn default_of(ordinal: usize) -> Result<Self> {
        Ok(Self(Arc::new(Handle { gpu: Gpu::get(ordinal)?, raw: null_mut(), is_owned: false })))
    }

    /// A new stream on the GPU with this number, which does not wait for the default one.
    pub fn new(ordinal: usize) -> Result<Self> {
        let (gpu, mut raw) = (Gpu::get(ordinal)?, null_mut());
        // SAFETY: it writes only to `raw`.
        gpu.enter(|| unsafe { call!(cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) })?;
        Ok(Self(Arc::new(Handle { gpu, raw, is_owned: true })))
    }

    /// Another library's `CUstream`. `CU_STREAM_PER_THREAD` is refused, and so is a stream that is being captured.
    ///
    /// # Safety
    /// `raw` is null or a stream in that GPU's primary context. It outlives this value and every tensor on it.
    pub unsafe fn from_raw(ordinal: usize, raw: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let stream = unsafe { borrow_stream(ordinal, raw) }?;
        stream.refuse_capture()?;
        Ok(stream)
    }

    /// Captured work does not run, and the graph that it goes into would outlive the pool's memory that it uses.
    pub(super) fn refuse_capture(&self) -> Result<()> {
        match is_captured(self)? {
            true => Err(Error::new(ErrorKind::Unsupported, "this work of einjit's cannot be captured in a CUDA graph")),
            false => Ok(()),
        }
    }

    /// The `CUstream`.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.cast()
    }

    /// The number of its GPU.
    pub fn ordinal(&self) -> usize {
        self.0.gpu.ordinal()
    }

    /// Waits until the work queued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.gpu().enter(|| unsafe { call!(cuStreamSynchronize(self.raw())) })
    }

    /// Makes later work on this stream wait for what `other`, on the same GPU, has queued so far.
    pub(super) fn wait_for(&self, other: &Self) -> Result<()> {
        self.refuse_capture().and_then(|()| other.refuse_capture())?;
        let mut event = null_mut();
        // SAFETY: both streams are alive, and an event may be destroyed while it is waited for.
        self.gpu().enter(|| unsafe {
            call!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            let recorded = call!(cuEventRecord(event, other.raw()));
            let waited = recorded.and_then(|()| call!(cuStreamWaitEvent(self.raw(), event, 0)));
            waited.and(call!(cuEventDestroy_v2(event)))
        })
    }

    pub(super) fn gpu(&self) -> &'static Gpu {
        self.0.gpu
    }

    pub(super) fn raw(&self) -> CUstream {
        self.0.raw
    }
}

/// [`GpuStream::from_raw`], but the stream may be under capture.
///
/// # Safety
/// As there.
pub unsafe fn borrow_stream(ordinal: usize, raw: *mut c_void) -> Result<GpuStream> {
    match raw.addr() {
        LEGACY => GpuStream::default_of(ordinal),
        // A tensor that is dropped on another thread would be freed out of order.
        PER_THREAD => {
            let message = "CU_STREAM_PER_THREAD is another stream on each thread; create a stream instead";
            Err(Error::new(ErrorKind::Unsupported, message))
        }
        _ => Ok(GpuStream(Arc::new(Handle { gpu: Gpu::get(ordinal)?, raw: raw.cast(), is_owned: false }))),
    }
}

/// Whether work on `stream` would go into a CUDA graph, and not run.
pub fn is_captured(stream: &GpuStream) -> Result<bool> {
    let mut capture = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is alive, and it writes only to `capture`.
    let status = stream.gpu().enter(|| Ok(unsafe { (api().cuStreamIsCapturing)(stream.raw(), &mut capture) }))?;
    if status == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as Status {
        let message = "work on the default stream cannot be captured in a CUDA graph, and would wait for one that is";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    check(status, "cuStreamIsCapturing").map(|()| capture != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
}

impl PartialEq for GpuStream {
    fn eq(&self, other: &Self) -> bool {
        (self.ordinal(), self.raw()) == (other.ordinal(), other.raw())
    }
}

impl fmt::Debug for GpuStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuStream").field("ordinal", &self.ordinal()).field("raw", &self.raw()).finish()
    }
}
