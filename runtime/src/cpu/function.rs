//! The entry point of generated code.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use einjit_codegen::Check;
use einjit_codegen::cpu::{Artifact, CANCELLED, FIRST_CHECK, Linked, prepare_for_first_program};
use einjit_ir::Result;

use super::control::{Control, cancelled};
use super::{code, pool};

type Entry =
    unsafe extern "C" fn(*const *mut u8, *mut u8, *const Parallel, *const Control, *const i64, *const i64) -> usize;
type Task = unsafe extern "C" fn(usize, usize, usize);

/// How generated code reaches the thread pool.
#[repr(C)]
struct Parallel {
    run: unsafe extern "C" fn(usize, Task, *const c_void, usize),
    threads: usize,
}

/// # Safety
/// `body` may be called with `context`, any task below `tasks` and any worker below `threads`, from any thread.
unsafe extern "C" fn run_tasks(threads: usize, body: Task, context: *const c_void, tasks: usize) {
    let context = context.expose_provenance();
    // SAFETY: the pool keeps to those ranges, and returns only when every call has.
    pool::parallel_for(threads, tasks, &|task, worker| unsafe { body(context, task, worker) });
}

/// Has another thread generate the code that a process's first program will need, for a caller who has other work first.
pub fn prepare_in_background() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if !HAS_STARTED.swap(true, Relaxed) {
        // Whatever fails here is tried again by the first compilation, which reports it.
        let _ = std::thread::Builder::new().spawn(|| prepare_for_first_program(code::install));
    }
}

/// The machine code of a program. What no other program shares is freed on drop.
pub(super) struct Function {
    linked: Linked,
    parallel: Parallel,
    checks: Vec<Check>,
}

impl Function {
    pub fn load(artifact: Artifact, threads: usize) -> Result<Self> {
        let checks = artifact.checks().to_vec();
        Ok(Self { linked: artifact.link(code::install)?, parallel: Parallel { run: run_tasks, threads }, checks })
    }

    pub fn bytes(&self) -> usize {
        self.linked.bytes()
    }

    /// # Safety
    /// `operands` are as [`CpuExecutable::run`](super::CpuExecutable::run) asks. `scratch` has the artifact's
    /// size, is aligned to 64 bytes, and is this call's own.
    #[inline]
    pub unsafe fn call(&self, operands: &[*mut u8], scratch: *mut u8, control: &Control) -> Result<()> {
        let (address, [table, plan]) = self.linked.entry();
        // SAFETY: this is the signature that `Linked` documents.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(std::ptr::with_exposed_provenance(address)) };
        // SAFETY: the caller's promise.
        match unsafe { entry(operands.as_ptr(), scratch, &self.parallel, control, table, plan) } {
            0 => Ok(()),
            CANCELLED => Err(cancelled()),
            status => {
                // SAFETY: each check has a word at the start of the scratch, which the run has written.
                let (check, word) = (&self.checks[status - FIRST_CHECK], unsafe {
                    scratch.cast::<i64>().add(status - FIRST_CHECK).read()
                });
                Err(check.locate(check.error(word)))
            }
        }
    }
}
