//! A program compiled for this machine's CPU.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::AtomicBool;

use cranelift_jit::{JITBuilder, JITModule};
use einjit_codegen::Check;
use einjit_codegen::cpu::{Artifact, CANCELLED, FIRST_CHECK, Isa, target};
use einjit_ir::{BackendProgram, Error, ErrorKind, Result, Specialized};

use super::pool;
use crate::memory::Block;

/// How to compile for the CPU.
#[derive(Clone, Copy, Debug)]
pub struct CpuOptions {
    /// The instruction set, which must be available.
    pub isa: Isa,
    /// The most threads that a call uses, the caller's included.
    pub threads: usize,
    /// A bound on a call's scratch memory, in bytes.
    pub memory_limit: Option<usize>,
}

/// A stage of compilation that can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The kernels, their schedules and their memory.
    Plan,
    /// Cranelift's IR.
    Clif,
    /// The machine code, disassembled.
    Asm,
}

type Entry = unsafe extern "C" fn(*const *mut u8, *mut u8, *const Parallel, *const AtomicBool) -> usize;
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

/// Scratch memory up to this size is on the caller's stack, which saves a tiny call an allocation.
#[repr(align(64))]
struct SmallScratch(MaybeUninit<[u8; 8192]>);

/// Executable memory, which Cranelift would leak.
struct Code(ManuallyDrop<JITModule>);

// SAFETY: nothing touches the module between compiling and dropping.
unsafe impl Sync for Code {}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: every call borrows the executable that owns this, so none is running, and none can start.
        unsafe { ManuallyDrop::take(&mut self.0).free_memory() }
    }
}

/// Native code for one program and one set of input strides. It is `Send + Sync`, and frees its code on drop.
pub struct CpuExecutable {
    entry: Entry,
    parallel: Parallel,
    scratch_bytes: usize,
    kernels: usize,
    cycles: u64,
    /// The run-time checks, with the program whose lines their errors point at.
    checks: Option<(Vec<Check>, BackendProgram)>,
    _code: Code,
}

fn artifact(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<Artifact> {
    let artifact = Artifact::new(program, strides, options.isa, options.threads.min(pool::MAX_THREADS))?;
    match options.memory_limit {
        Some(limit) if artifact.scratch_bytes() > limit => Err(Error::new(
            ErrorKind::Memory,
            format!("the program needs {} bytes of scratch memory, and the limit is {limit}", artifact.scratch_bytes()),
        )),
        _ => Ok(artifact),
    }
}

impl CpuExecutable {
    /// Compiles `program` for inputs with these `strides`, counted in elements.
    pub fn new(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<Self> {
        if !Isa::available().contains(&options.isa) {
            return Err(Error::new(ErrorKind::Unsupported, format!("this processor cannot run {}", options.isa)));
        }
        let artifact = artifact(program, strides, options)?;
        let module = JITModule::new(JITBuilder::with_isa(target()?, cranelift_module::default_libcall_names()));
        let mut code = Code(ManuallyDrop::new(module));
        let entry = artifact.define(&mut *code.0)?;
        let refused = |cause| Error::new(ErrorKind::Unsupported, format!("executable memory was refused: {cause}"));
        code.0.finalize_definitions().map_err(refused)?;
        Ok(Self {
            // SAFETY: this is the signature that `Artifact` documents.
            entry: unsafe { std::mem::transmute::<*const u8, Entry>(code.0.get_finalized_function(entry)) },
            parallel: Parallel { run: run_tasks, threads: options.threads.clamp(1, pool::MAX_THREADS) },
            scratch_bytes: artifact.scratch_bytes(),
            kernels: artifact.kernels(),
            cycles: artifact.cycles(),
            checks: (!artifact.checks().is_empty()).then(|| (artifact.checks().to_vec(), program.program().clone())),
            _code: code,
        })
    }

    /// Shows one stage of what [`Self::new`] would make.
    pub fn explain(program: &Specialized, strides: &[&[isize]], options: CpuOptions, stage: Stage) -> Result<String> {
        let artifact = artifact(program, strides, options)?;
        match stage {
            Stage::Plan => Ok(artifact.describe()),
            Stage::Clif => artifact.clif(),
            Stage::Asm => artifact.assembly(),
        }
    }

    /// Runs the program. Setting `cancel` from another thread stops it soon, with an error.
    ///
    /// # Safety
    /// `operands` holds the address of the first element of each input, then of each output, at any alignment.
    /// Inputs have the compiled types, shapes and strides, in native byte order. Outputs are row-major, writable,
    /// and overlap nothing else.
    #[inline]
    pub unsafe fn run(&self, operands: &[*mut u8], cancel: Option<&AtomicBool>) -> Result<()> {
        static NEVER: AtomicBool = AtomicBool::new(false);
        let mut small = SmallScratch(MaybeUninit::uninit());
        let large =
            if self.scratch_bytes > size_of::<SmallScratch>() { Some(Block::new(self.scratch_bytes)?) } else { None };
        let scratch = large.as_ref().map_or(small.0.as_mut_ptr().cast(), Block::as_ptr);
        // SAFETY: the caller vouches for the operands, and the scratch is large enough, aligned and this call's own.
        match unsafe { (self.entry)(operands.as_ptr(), scratch, &self.parallel, cancel.unwrap_or(&NEVER)) } {
            0 => Ok(()),
            CANCELLED => Err(Error::new(ErrorKind::Cancelled, "the run was cancelled")),
            status => {
                let (checks, program) = self.checks.as_ref().expect("only a check gives any other status");
                // SAFETY: each check has a word at the start of the scratch, which the run has written.
                let (check, word) =
                    (&checks[status - FIRST_CHECK], unsafe { scratch.cast::<i64>().add(status - FIRST_CHECK).read() });
                Err(program.locate(check.value(), check.error(word)))
            }
        }
    }

    /// The number of kernels that a call runs.
    pub fn kernels(&self) -> usize {
        self.kernels
    }

    /// The scratch memory of one call, in bytes.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// A rough estimate of a call's time on one core, in cycles.
    pub fn estimated_cycles(&self) -> u64 {
        self.cycles
    }
}
