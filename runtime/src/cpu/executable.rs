//! A program compiled for this machine's CPU.

use std::mem::MaybeUninit;
use std::sync::Arc;

use einjit_codegen::cpu::{Artifact, Isa};
use einjit_codegen::description::Description;
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::control::Control;
use super::function::{Blueprint, Function, is_profiled};
use super::limited::SlicedLabel;
use super::parts::Parts;
use super::timer::Timer;
use crate::StandardFloats;
use crate::memory::Block;

/// How to compile for the CPU.
#[derive(Clone, Copy, Debug)]
pub struct CpuOptions {
    /// The instruction set, which must be available.
    pub isa: Isa,
    /// The most threads that a call uses, the caller's included.
    pub threads: usize,
    /// A bound on a call's scratch memory, in bytes. It is met with fewer threads, or else by slicing einsums.
    pub memory_limit: Option<usize>,
}

/// Scratch memory up to this size is on the caller's stack, which saves a tiny call an allocation.
#[repr(align(64))]
struct SmallScratch(MaybeUninit<[u8; 8192]>);

/// Native code for one program and one set of input strides. It is `Send + Sync`, and frees its code on drop.
pub struct CpuExecutable {
    parts: Parts<Function>,
    scratch_bytes: usize,
    kernels: usize,
    cycles: u64,
    threads: usize,
    /// What its probes point to, if it has any.
    _timer: Option<Arc<Timer>>,
}

impl CpuExecutable {
    /// Compiles `program` for inputs with these `strides`, counted in elements.
    pub fn new(program: &Arc<Specialized>, strides: &[&[isize]], options: CpuOptions) -> Result<Self> {
        // Planning folds constants.
        let _mode = StandardFloats::enter();
        Self::load(program, Parts::plan(program, strides, options)?, options.isa)
    }

    /// Like [`Self::new`], with the same machine code, but its runs tell the timer how long each kernel takes.
    pub fn timed(program: &Arc<Specialized>, strides: &[&[isize]], options: CpuOptions) -> Result<(Self, Arc<Timer>)> {
        let mut parts = Parts::plan(program, strides, options)?;
        let timer = Timer::new(parts.describe(program), options.threads);
        parts.edit(|artifact, first| artifact.add_probes(timer.probe(first)));
        Ok((Self { _timer: Some(timer.clone()), ..Self::load(program, parts, options.isa)? }, timer))
    }

    fn load(program: &Specialized, mut parts: Parts<Blueprint>, isa: Isa) -> Result<Self> {
        if !Isa::available().contains(&isa) {
            return Err(Error::new(ErrorKind::Unsupported, format!("this processor cannot run {isa}")));
        }
        if is_profiled() {
            let description = parts.describe(program);
            parts.edit(|artifact, first| artifact.name_functions("einjit", &description, first));
        }
        Ok(match parts {
            Parts::Whole(whole) => Self {
                scratch_bytes: whole.scratch_bytes(),
                kernels: whole.artifact.kernels(),
                cycles: whole.artifact.cycles(),
                threads: whole.threads,
                parts: Parts::Whole(whole.load()?),
                _timer: None,
            },
            Parts::Cut(pipeline, parts) => Self {
                scratch_bytes: pipeline.scratch_bytes(),
                kernels: parts.iter().map(|part| part.artifact.kernels()).sum(),
                cycles: pipeline.cycles(),
                threads: parts.iter().map(|part| part.threads).fold(pipeline.lanes(), usize::max),
                parts: Parts::Cut(pipeline, parts.into_iter().map(Blueprint::load).collect::<Result<_>>()?),
                _timer: None,
            },
        })
    }

    /// The kernels of what [`Self::new`] would make.
    pub fn describe(program: &Arc<Specialized>, strides: &[&[isize]], options: CpuOptions) -> Result<Description> {
        Ok(Parts::plan(program, strides, options)?.describe(program))
    }

    /// The code of what [`Self::new`] would make, as `list` shows it.
    pub fn listing(
        program: &Arc<Specialized>,
        strides: &[&[isize]],
        options: CpuOptions,
        list: fn(&Artifact) -> Result<String>,
    ) -> Result<String> {
        Parts::plan(program, strides, options)?.listing(list)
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
        let large =
            if self.scratch_bytes > size_of::<SmallScratch>() { Some(Block::new(self.scratch_bytes)?) } else { None };
        let scratch = large.as_ref().map_or(small.0.as_mut_ptr().cast(), Block::as_ptr);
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
        unsafe {
            match &self.parts {
                Parts::Whole(function) => function.call(operands, scratch, control),
                Parts::Cut(pipeline, functions) => pipeline.run(functions, operands, scratch, control),
            }
        }
    }

    /// The number of kernels. Those of a slice count once.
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

    /// The most threads that a call uses. A memory limit can make it fewer than were asked for.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// For each einsum that is sliced, its sliced labels, the one that changes slowest first.
    pub fn sliced_labels(&self) -> Vec<Vec<SlicedLabel>> {
        match &self.parts {
            Parts::Whole(_) => Vec::new(),
            Parts::Cut(pipeline, _) => pipeline.sliced_labels(),
        }
    }

    /// The slices of all sliced einsums together, or 1 if there is none.
    pub fn slices(&self) -> usize {
        let slices = |labels: &Vec<SlicedLabel>| labels.iter().map(|label| label.blocks).product();
        self.sliced_labels().iter().map(slices).fold(0, usize::saturating_add).max(1)
    }
}
