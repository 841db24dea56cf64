//! The entry point of generated code.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use cranelift_jit::{JITBuilder, JITModule};
use einjit_codegen::Check;
use einjit_codegen::cpu::{Artifact, CANCELLED, FIRST_CHECK, target};
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::control::{Control, cancelled};
use super::pool;

type Entry = unsafe extern "C" fn(*const *mut u8, *mut u8, *const Parallel, *const Control) -> usize;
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

/// Whether Cranelift lists each function for `perf`, which it does if this variable is set. `perf record` sets it.
pub(super) fn is_profiled() -> bool {
    static IS_PROFILED: OnceLock<bool> = OnceLock::new();
    *IS_PROFILED.get_or_init(|| std::env::var_os("PERF_BUILDID_DIR").is_some())
}

/// Executable memory, which Cranelift would leak.
struct Code(ManuallyDrop<JITModule>);

// SAFETY: nothing touches the module between compiling and dropping.
unsafe impl Sync for Code {}

impl Drop for Code {
    fn drop(&mut self) {
        // `perf` cannot tell apart two functions that have had the same address.
        if is_profiled() {
            return;
        }
        // SAFETY: every call borrows the function that owns this, so none is running, and none can start.
        unsafe { ManuallyDrop::take(&mut self.0).free_memory() }
    }
}

/// The machine code of a program, which is freed on drop.
pub(super) struct Function {
    entry: Entry,
    parallel: Parallel,
    /// The run-time checks, with the program whose lines their errors point at.
    checks: Option<(Vec<Check>, Arc<Specialized>)>,
    _code: Code,
}

impl Function {
    pub fn load(artifact: &Artifact, program: &Arc<Specialized>, threads: usize) -> Result<Self> {
        let module = JITModule::new(JITBuilder::with_isa(target()?, cranelift_module::default_libcall_names()));
        let mut code = Code(ManuallyDrop::new(module));
        let entry = artifact.define(&mut *code.0)?;
        let refused = |cause| Error::new(ErrorKind::Unsupported, format!("executable memory was refused: {cause}"));
        code.0.finalize_definitions().map_err(refused)?;
        Ok(Self {
            // SAFETY: this is the signature that `Artifact` documents.
            entry: unsafe { std::mem::transmute::<*const u8, Entry>(code.0.get_finalized_function(entry)) },
            parallel: Parallel { run: run_tasks, threads },
            checks: (!artifact.checks().is_empty()).then(|| (artifact.checks().to_vec(), program.clone())),
            _code: code,
        })
    }

    /// # Safety
    /// `operands` are as [`CpuExecutable::run`](super::CpuExecutable::run) asks. `scratch` has the artifact's
    /// size, is aligned to 64 bytes, and is this call's own.
    #[inline]
    pub unsafe fn call(&self, operands: &[*mut u8], scratch: *mut u8, control: &Control) -> Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { (self.entry)(operands.as_ptr(), scratch, &self.parallel, control) } {
            0 => Ok(()),
            CANCELLED => Err(cancelled()),
            status => {
                let (checks, program) = self.checks.as_ref().expect("only a check gives any other status");
                // SAFETY: each check has a word at the start of the scratch, which the run has written.
                let (check, word) =
                    (&checks[status - FIRST_CHECK], unsafe { scratch.cast::<i64>().add(status - FIRST_CHECK).read() });
                Err(program.program().locate(check.value(), check.error(word)))
            }
        }
    }
}
