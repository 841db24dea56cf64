//! The threads of an OpenMP runtime that another library has loaded.
//!
//! They spin for milliseconds after each of that library's loops, on the cores that einjit's own workers would need.

use std::ffi::{c_int, c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use einjit_runtime::cpu::with_team;
use pyo3::prelude::*;

type Work<'a> = &'a (dyn Fn(usize) + Sync);
type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type ThreadNumber = extern "C" fn() -> c_int;

/// GNU's entry points, which LLVM's and Intel's runtimes have too.
struct Runtime {
    parallel: Parallel,
    thread_number: ThreadNumber,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Finds the OpenMP runtime, if any, that the loaded shared library `path` depends on.
#[pyfunction]
pub fn find_openmp(path: PathBuf) {
    if let Some(runtime) = runtime_of(path) {
        RUNTIME.get_or_init(|| runtime);
    }
}

#[cfg(unix)]
fn runtime_of(path: PathBuf) -> Option<Runtime> {
    use std::ffi::{CStr, CString};
    use std::mem::transmute;
    use std::ptr::NonNull;

    let path = CString::new(path.into_os_string().into_encoded_bytes()).ok()?;
    // SAFETY: with this flag nothing is loaded, so no code runs.
    let library = NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })?;
    // SAFETY: OpenMP's binary interface fixes these signatures, and the library is never closed.
    unsafe {
        let find = |name: &CStr| NonNull::new(libc::dlsym(library.as_ptr(), name.as_ptr()));
        Some(Runtime {
            parallel: transmute::<NonNull<c_void>, Parallel>(find(c"GOMP_parallel")?),
            thread_number: transmute::<NonNull<c_void>, ThreadNumber>(find(c"omp_get_thread_num")?),
        })
    }
}

#[cfg(not(unix))]
fn runtime_of(_path: PathBuf) -> Option<Runtime> {
    None
}

/// Calls `run`. With `wanted`, the parallel loops that it starts on this thread use the runtime that was found.
pub fn on_openmp<T>(wanted: bool, run: impl FnOnce() -> T) -> T {
    // SAFETY: a parallel region has at least one thread, numbers its threads from 0, and ends when all have.
    unsafe { with_team((wanted && RUNTIME.get().is_some()).then_some(team), run) }
}

fn team(threads: usize, work: Work<'_>) {
    /// # Safety
    /// `region` points to a live closure of this type.
    unsafe extern "C" fn enter(region: *mut c_void) {
        // SAFETY: the caller's promise.
        unsafe { (*region.cast::<&(dyn Fn() + Sync)>())() }
    }
    let Some(runtime) = RUNTIME.get().filter(|_| threads > 1) else { return work(0) };
    let mut region: &(dyn Fn() + Sync) = &|| {
        let worker = (runtime.thread_number)() as usize;
        if worker < threads {
            work(worker);
        }
    };
    // A count of 0 is the library's own. Any other would make the runtime end threads, or start new ones.
    // SAFETY: the closure outlives the region.
    unsafe { (runtime.parallel)(enter, (&raw mut region).cast(), 0, 0) }
}
