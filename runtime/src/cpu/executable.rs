//! A program compiled for this machine's CPU.

use std::mem::MaybeUninit;

use einjit_codegen::cpu::{Artifact, Isa};
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::control::Control;
use super::function::{Blueprint, Function};
use super::limited::{self, Pipeline, SlicedLabel};
use super::pool;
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

/// Scratch memory up to this size is on the caller's stack, which saves a tiny call an allocation.
#[repr(align(64))]
struct SmallScratch(MaybeUninit<[u8; 8192]>);

/// A program as blueprints or as functions: one, or the several that a pipeline calls.
pub(super) enum Parts<F> {
    Whole(F),
    Cut(Box<Pipeline>, Vec<F>),
}

/// Native code for one program and one set of input strides. It is `Send + Sync`, and frees its code on drop.
pub struct CpuExecutable {
    parts: Parts<Function>,
    scratch_bytes: usize,
    kernels: usize,
    cycles: u64,
    threads: usize,
}

fn plan(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<Parts<Blueprint>> {
    let threads = options.threads.clamp(1, pool::MAX_THREADS);
    match options.memory_limit {
        None => Blueprint::new(program, strides, options.isa, threads).map(Parts::Whole),
        Some(limit) => limited::plan(program, strides, options.isa, threads, limit),
    }
}

impl CpuExecutable {
    /// Compiles `program` for inputs with these `strides`, counted in elements.
    pub fn new(program: &Specialized, strides: &[&[isize]], options: CpuOptions) -> Result<Self> {
        if !Isa::available().contains(&options.isa) {
            return Err(Error::new(ErrorKind::Unsupported, format!("this processor cannot run {}", options.isa)));
        }
        Ok(match plan(program, strides, options)? {
            Parts::Whole(whole) => Self {
                scratch_bytes: whole.scratch_bytes(),
                kernels: whole.artifact.kernels(),
                cycles: whole.artifact.cycles(),
                threads: whole.threads,
                parts: Parts::Whole(whole.load()?),
            },
            Parts::Cut(pipeline, parts) => Self {
                scratch_bytes: pipeline.scratch_bytes(),
                kernels: parts.iter().map(|part| part.artifact.kernels()).sum(),
                cycles: pipeline.cycles(),
                threads: parts.iter().map(|part| part.threads).fold(pipeline.lanes(), usize::max),
                parts: Parts::Cut(pipeline, parts.into_iter().map(Blueprint::load).collect::<Result<_>>()?),
            },
        })
    }

    /// Shows one stage of what [`Self::new`] would make.
    pub fn explain(program: &Specialized, strides: &[&[isize]], options: CpuOptions, stage: Stage) -> Result<String> {
        let show = |artifact: &Artifact| match stage {
            Stage::Plan => Ok(artifact.describe()),
            Stage::Clif => artifact.clif(),
            Stage::Asm => artifact.assembly(),
        };
        match plan(program, strides, options)? {
            Parts::Whole(whole) => show(&whole.artifact),
            Parts::Cut(pipeline, parts) => {
                let (mut text, mark) =
                    if stage == Stage::Plan { (pipeline.to_string(), "\n") } else { (String::new(), "; ") };
                for (number, part) in parts.iter().enumerate() {
                    text += &format!("{mark}part {number}\n{}", show(&part.artifact)?);
                }
                Ok(text)
            }
        }
    }

    /// Runs the program. Through `control`, which must be new, another thread can watch it or stop it.
    ///
    /// # Safety
    /// `operands` holds the address of the first element of each input, then of each output, at any alignment.
    /// Inputs have the compiled types, shapes and strides, in native byte order. Outputs are row-major, writable,
    /// and overlap nothing else.
    #[inline]
    pub unsafe fn run(&self, operands: &[*mut u8], control: Option<&Control>) -> Result<()> {
        // Not a static, since generated code writes to it.
        let unwatched = Control::default();
        let control = control.unwrap_or(&unwatched);
        let mut small = SmallScratch(MaybeUninit::uninit());
        let large =
            if self.scratch_bytes > size_of::<SmallScratch>() { Some(Block::new(self.scratch_bytes)?) } else { None };
        let scratch = large.as_ref().map_or(small.0.as_mut_ptr().cast(), Block::as_ptr);
        // SAFETY: the caller vouches for the operands, and the scratch is large enough, aligned and this call's own.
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
