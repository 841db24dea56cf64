//! Lowering a program into your own Cranelift [`Module`], as one function that needs nothing of einjit's to run.
//!
//! [`lower`] defines the function and the constant data that it reads. It calls nothing outside them, allocates
//! nothing, keeps no state and starts no thread. `examples/host_module.rs` is a compiler that calls one.
//!
//! This module's types come from the Cranelift version that einjit depends on, which your compiler must use too.
//!
//! # Calling convention
//!
//! The function is an [`Entry`], or with [`workers`](LowerOptions::workers) a [`ParallelEntry`], in the platform's C
//! convention. Any number of calls may run at once, each with outputs and scratch memory of its own.
//!
//! | Argument | Points to |
//! |---|---|
//! | `inputs` | The address of each input's first element, in the order of their declarations. They are only read |
//! | `outputs` | The address of each output. They are row-major, and overlap nothing else |
//! | `scratch` | [`Lowered::scratch_bytes`] bytes with any contents, aligned to [`SCRATCH_ALIGNMENT`] |
//!
//! Arrays may have any alignment. The status is 0 for success, and [`Lowered::check`] explains any other. After a
//! failure, the outputs' contents are unspecified.

use std::ffi::c_void;

use cranelift_module::{FuncId, Linkage, Module};
use einjit_codegen::Check;
use einjit_codegen::cpu::Export;
use einjit_runtime::{Strides, byte_range, row_major_strides};

use crate::bugs::catch_bugs;
use crate::device::{normalize, slices};
use crate::options::MOST_THREADS;
use crate::{Error, ErrorKind, Isa, Result, Specialized};

/// What the address and the size of scratch memory are multiples of: 64.
pub const SCRATCH_ALIGNMENT: usize = Export::SCRATCH_ALIGNMENT;

/// A lowered function that runs on the calling thread.
pub type Entry =
    unsafe extern "C" fn(inputs: *const *const c_void, outputs: *const *mut c_void, scratch: *mut c_void) -> i32;

/// A lowered function that hands its larger steps to `parallel_for`, or runs them itself if that is null.
pub type ParallelEntry = unsafe extern "C" fn(
    inputs: *const *const c_void,
    outputs: *const *mut c_void,
    scratch: *mut c_void,
    parallel_for: Option<ParallelFor>,
    host: *mut c_void,
) -> i32;

/// The host's way to run tasks. `host` is what it passed to the [`ParallelEntry`].
///
/// It calls `task(context, index, worker)` once for each `index` below `count`, in any order and on any threads, and
/// returns when all have. `worker` is below [`LowerOptions::workers`], and no two tasks run at once with the same.
pub type ParallelFor = unsafe extern "C" fn(host: *mut c_void, task: Task, context: *mut c_void, count: usize);

/// One piece of a step, for a [`ParallelFor`] to call.
pub type Task = unsafe extern "C" fn(context: *mut c_void, index: usize, worker: usize);

/// The choices that [`lower`] takes. Start from [`LowerOptions::default`]. No environment variable has a say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LowerOptions {
    /// The instruction set, whether or not this machine has it. `None` is what the JIT uses here by default.
    pub isa: Option<Isa>,
    /// Makes the function a [`ParallelEntry`] for up to this many threads. Results do not depend on it.
    pub workers: Option<usize>,
    /// The strides of each input, in elements. `None` is row-major.
    pub strides: Option<Vec<Vec<isize>>>,
    /// Whether the function fails, in place of crashing, on an x86-64 processor that lacks the instruction set. It
    /// remembers a success in one byte of writable data.
    pub check_cpu: bool,
    /// A bound on [`Lowered::scratch_bytes`]. It is met with fewer workers, or else by slicing einsums.
    pub memory_limit: Option<usize>,
}

impl LowerOptions {
    /// Sets [`isa`](Self#structfield.isa).
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Sets [`workers`](Self#structfield.workers).
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Sets [`strides`](Self#structfield.strides).
    pub fn strides(self, strides: &[&[isize]]) -> Self {
        Self { strides: Some(strides.iter().map(|strides| strides.to_vec()).collect()), ..self }
    }

    /// Sets [`check_cpu`](Self#structfield.check_cpu).
    pub fn check_cpu(self, check_cpu: bool) -> Self {
        Self { check_cpu, ..self }
    }

    /// Sets [`memory_limit`](Self#structfield.memory_limit).
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }
}

/// A function that [`lower`] has defined, and what its caller needs to know.
#[derive(Clone, Debug)]
pub struct Lowered {
    function: FuncId,
    scratch_bytes: usize,
    isa: Isa,
    checks: Vec<Check>,
}

/// Compiles `program`, on the calling thread, into a function called `name` in `module`.
///
/// The module must be for this machine's architecture and calling convention; its other settings are free. Nothing
/// falls back to the interpreter. An error may leave unused definitions in the module, which stays usable.
///
/// ```
/// use cranelift_jit::{JITBuilder, JITModule};
/// use cranelift_module::{Linkage, default_libcall_names};
/// use einjit::embed::{Entry, LowerOptions, lower};
/// use einjit::{BackendProgram, DType};
///
/// let program: BackendProgram = "input x: f32[n]\ny = sum(x * x)\noutput y".parse()?;
/// let program = program.specialize(&[(DType::F32, &[2])])?;
/// let mut module = JITModule::new(JITBuilder::new(default_libcall_names())?);
/// let lowered = lower(&mut module, "square_norm", Linkage::Export, &program, &LowerOptions::default())?;
/// module.finalize_definitions()?;
///
/// let mut memory = vec![0u8; lowered.scratch_bytes() + 64];
/// let start = memory.as_ptr().align_offset(64);
/// let (x, mut y, scratch) = ([3.0f32, 4.0], 0.0f32, &mut memory[start..]);
/// // SAFETY: the function is an `Entry`, and the arrays are as the program declares them.
/// let status = unsafe {
///     let entry: Entry = std::mem::transmute(module.get_finalized_function(lowered.function()));
///     entry([x.as_ptr().cast()].as_ptr(), [(&raw mut y).cast()].as_ptr(), scratch.as_mut_ptr().cast())
/// };
/// lowered.check(status, scratch)?;
/// assert_eq!(y, 25.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn lower(
    module: &mut dyn Module,
    name: &str,
    linkage: Linkage,
    program: &Specialized,
    options: &LowerOptions,
) -> Result<Lowered> {
    if let Some(workers) = options.workers.filter(|workers| !(1..=MOST_THREADS).contains(workers)) {
        return Err(Error::new(ErrorKind::Value, format!("workers must be from 1 to {MOST_THREADS}, not {workers}")));
    }
    let (isa, strides) = (options.isa.unwrap_or_else(|| Isa::select(None)), input_strides(program, options)?);
    catch_bugs(|| {
        let mut export = Export::new(program, &slices(&strides), isa, options.workers, options.memory_limit)?;
        Ok(Lowered {
            function: export.define(module, name, linkage, options.check_cpu)?,
            scratch_bytes: export.scratch_bytes(),
            isa,
            checks: export.checks().to_vec(),
        })
    })
}

fn input_strides(program: &Specialized, options: &LowerOptions) -> Result<Vec<Strides>> {
    let inputs = program.program().inputs();
    let Some(given) = &options.strides else {
        return Ok(inputs.iter().map(|&input| row_major_strides(program.shape(input))).collect());
    };
    let strides = normalize(program, &given.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    for (&input, strides) in inputs.iter().zip(&strides) {
        byte_range(program.dtype(input), program.shape(input), strides)
            .map_err(|error| program.program().locate(input, error))?;
    }
    Ok(strides)
}

impl Lowered {
    /// The function, whose signature the module knows.
    pub fn function(&self) -> FuncId {
        self.function
    }

    /// The scratch memory of one call, which is never 0.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Turns the status of a call into its error. With the `scratch` that the call left, that names a bad index.
    pub fn check(&self, status: i32, scratch: &[u8]) -> Result<()> {
        let check = usize::try_from(status).ok().and_then(|status| self.checks.get(status.checked_sub(1)?));
        Err(match (status, check) {
            (0, _) => return Ok(()),
            (Export::UNSUPPORTED_CPU, _) => {
                Error::new(ErrorKind::Unsupported, format!("this processor cannot run {} code", self.isa))
            }
            (Export::BAD_SCRATCH, _) => Error::new(
                ErrorKind::Value,
                format!("the scratch memory is null, or not aligned to {SCRATCH_ALIGNMENT} bytes"),
            ),
            (_, None) => Error::new(ErrorKind::Value, format!("this function has no status {status}")),
            (_, Some(check)) => {
                let error = match scratch.as_chunks().0.get(status as usize - 1) {
                    Some(&word) => check.error(i64::from_ne_bytes(word)),
                    None => Error::new(check.error(1).kind(), check.failure()),
                };
                check.locate(error)
            }
        })
    }

    /// Every status but 0 that the function can return, with its meaning.
    #[cfg(feature = "cli")]
    pub(crate) fn failures(&self) -> impl Iterator<Item = (i32, Error)> {
        let statuses = Export::BAD_SCRATCH..=self.checks.len() as i32;
        statuses.filter_map(|status| Some((status, self.check(status, &[]).err()?)))
    }
}
