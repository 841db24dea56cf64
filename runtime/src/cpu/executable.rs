//! A program compiled for this machine's CPU.

use std::mem::MaybeUninit;
use std::sync::Arc;

use einjit_codegen::SlicedLabel;
use einjit_codegen::cpu::{Artifact, CpuOptions, Isa};
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::code::is_profiled;
use super::control::Control;
use super::function::Function;
use super::pool;
use super::timer::Timer;
use crate::StandardFloats;
use crate::memory::{Allocation, usual_scratch};

/// Scratch memory up to this size is on the caller's stack, which saves a tiny call an allocation.
#[repr(align(64))]
struct SmallScratch(MaybeUninit<[u8; 8192]>);

/// Native code for one program and one set of input strides. It is `Send + Sync`, and frees its code on drop.
pub struct CpuExecutable {
    function: Function,
    scratch_bytes: usize,
    /// What a call asks for to get that.
    allocated_bytes: usize,
    kernels: usize,
    cycles: u64,
    threads: usize,
    slices: usize,
    updates_in_place: bool,
    may_never_end: bool,
    sliced_labels: Vec<Vec<SlicedLabel>>,
    /// What its probes point to, if it has any.
    _timer: Option<Arc<Timer>>,
}

impl CpuExecutable {
    /// Plans `program` as [`Self::new`] would, and generates no code.
    pub fn plan(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<Artifact> {
        // Planning folds constants.
        let _mode = StandardFloats::enter();
        Artifact::new(
            program,
            strides,
            CpuOptions { threads: threads(options), ..options },
            pool::crew(options.threads),
        )
    }

    /// Compiles `program` for inputs with these `strides`, counted in elements.
    pub fn new(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<Self> {
        Self::load(program, Self::plan(program, strides, options)?, options)
    }

    /// Like [`Self::new`], with the same machine code, but its runs tell the timer how long each kernel takes.
    pub fn timed(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<(Self, Arc<Timer>)> {
        let mut artifact = Self::plan(program, strides, options)?;
        let timer = Timer::new(artifact.describe(program), options.threads);
        artifact.add_probes(timer.probe(0));
        Ok((Self { _timer: Some(timer.clone()), ..Self::load(program, artifact, options)? }, timer))
    }

    fn load(program: &Specialized, mut artifact: Artifact, options: CpuOptions) -> Result<Self> {
        if Isa::select(Some(options.isa)) != options.isa {
            return Err(Error::new(ErrorKind::Unsupported, format!("this processor cannot run {}", options.isa)));
        }
        if is_profiled() {
            artifact.name_functions("einjit", &artifact.describe(program));
        }
        let scratch_bytes = artifact.scratch_bytes();
        Ok(Self {
            scratch_bytes,
            allocated_bytes: if options.memory_limit.is_some() { scratch_bytes } else { usual_scratch(scratch_bytes) },
            kernels: artifact.kernels(),
            cycles: artifact.cycles(),
            threads: artifact.threads(),
            slices: artifact.slices(),
            updates_in_place: artifact.updates_in_place(),
            may_never_end: artifact.may_never_end(),
            sliced_labels: artifact.sliced_labels(),
            function: Function::load(artifact, threads(options))?,
            _timer: None,
        })
    }

    /// Runs the program. Through `control`, which must be new, another thread can watch it or stop it.
    ///
    /// # Safety
    /// `operands` holds the address of the first element of each input, then of each output, at any alignment.
    /// Inputs have the compiled types, shapes and strides, in native byte order. Outputs are row-major, writable,
    /// and overlap nothing else.
    #[inline]
    pub unsafe fn run(&self, operands: &[*mut u8], control: Option<&Control>) -> Result<()> {
        let mut small = SmallScratch(MaybeUninit::uninit());
        let large = if self.scratch_bytes > size_of::<SmallScratch>() {
            Some(Allocation::new(self.allocated_bytes)?)
        } else {
            None
        };
        let scratch = large.as_ref().map_or(small.0.as_mut_ptr().cast(), Allocation::as_ptr);
        // SAFETY: the caller vouches for the operands, and the scratch is large enough, aligned and this call's own.
        unsafe { self.run_in(operands, scratch, control) }
    }

    /// Like [`Self::run`], in the caller's scratch memory.
    ///
    /// # Safety
    /// As for [`Self::run`]. `scratch` has [`Self::scratch_bytes`], is aligned to 64 bytes, and is this call's own.
    #[inline]
    pub unsafe fn run_in(&self, operands: &[*mut u8], scratch: *mut u8, control: Option<&Control>) -> Result<()> {
        let _mode = StandardFloats::enter();
        // Not a static, since generated code writes to it.
        let unwatched = Control::default();
        let control = control.unwrap_or(&unwatched);
        // SAFETY: the caller's promise.
        unsafe { self.function.call(operands, scratch, control) }
    }

    /// The number of kernels. Those of a slice count once.
    pub fn kernels(&self) -> usize {
        self.kernels
    }

    /// Whether the first output may be the last input's own memory, which [`Self::run`] forbids otherwise.
    pub fn updates_in_place(&self) -> bool {
        self.updates_in_place
    }

    /// Whether it has a `while_loop`, so that no run's time says anything of the next one's.
    pub fn may_never_end(&self) -> bool {
        self.may_never_end
    }

    /// About how much memory its code and tables take.
    pub fn code_bytes(&self) -> usize {
        self.function.bytes()
    }

    /// The scratch memory of one call, in bytes.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// A rough estimate of a call's time on one core, in cycles.
    pub fn estimated_cycles(&self) -> u64 {
        self.cycles
    }

    /// The most threads that a call uses. A memory limit can make it fewer than were asked for.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// For each einsum that is sliced, its sliced labels, the one that changes slowest first.
    pub fn sliced_labels(&self) -> Vec<Vec<SlicedLabel>> {
        self.sliced_labels.clone()
    }

    /// The slices of all sliced einsums together, or 1 if there is none.
    pub fn slices(&self) -> usize {
        self.slices
    }
}

fn threads(options: CpuOptions) -> usize {
    options.threads.clamp(1, pool::MAX_THREADS)
}
