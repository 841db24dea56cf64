//! A program compiled for this machine's CPU.

use std::sync::atomic::AtomicBool;

use einjit_codegen::cpu::Isa;
use einjit_ir::{Error, ErrorKind, Result, Specialized};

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

/// Native code for one program and one set of input strides. It is `Send + Sync`, and frees its code on drop.
pub struct CpuExecutable {}

impl CpuExecutable {
    /// Compiles `program` for inputs with these `strides`, counted in elements.
    pub fn new(_program: &Specialized, _strides: &[&[isize]], _options: CpuOptions) -> Result<Self> {
        Err(Error::new(ErrorKind::Unsupported, "the CPU compiler is not written yet"))
    }

    /// Shows one stage of what [`Self::new`] would make.
    pub fn explain(
        _program: &Specialized,
        _strides: &[&[isize]],
        _options: CpuOptions,
        _stage: Stage,
    ) -> Result<String> {
        Err(Error::new(ErrorKind::Unsupported, "the CPU compiler is not written yet"))
    }

    /// Runs the program. Setting `cancel` from another thread stops it soon, with an error.
    ///
    /// # Safety
    /// `operands` holds the address of the first element of each input, then of each output. Inputs have the
    /// compiled types, shapes and strides, in native byte order, at any alignment. Outputs are row-major, writable,
    /// and overlap nothing else.
    pub unsafe fn run(&self, _operands: &[*mut u8], _cancel: Option<&AtomicBool>) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "the CPU compiler is not written yet"))
    }

    /// The number of kernels that a call runs.
    pub fn kernels(&self) -> usize {
        0
    }

    /// The scratch memory of one call, in bytes.
    pub fn scratch_bytes(&self) -> usize {
        0
    }

    /// A rough estimate of a call's time on one core, in cycles.
    pub fn estimated_cycles(&self) -> u64 {
        0
    }
}
