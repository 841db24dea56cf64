//! What a compilation can tell about itself.

use std::str::FromStr;

use crate::{Device, Error, ErrorKind, Isa};

/// How a program was compiled.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The backend that runs it, which is `interpreter` after a fallback.
    pub backend: String,
    /// Where it runs.
    pub device: Device,
    /// The instruction set of generated CPU code.
    pub isa: Option<Isa>,
    /// The most threads that a call uses.
    pub threads: usize,
    /// The kernels that a call runs. When interpreting, the operations.
    pub kernels: usize,
    /// The scratch memory of a call. When interpreting, the most that intermediate values take at once, which leaves
    /// out what each operation uses internally.
    pub peak_bytes: usize,
    /// The slices that a call runs to keep to its memory limit, in all einsums together. It is 1 if none is sliced.
    pub slices: usize,
    /// The time that compiling took.
    pub compile_seconds: f64,
    /// Why the interpreter runs the program in place of the chosen compiler, if it does.
    pub fallback: Option<String>,
    /// Where and why a stability mode cannot keep a value in range.
    pub unprotected: Vec<String>,
}

impl Report {
    pub(crate) fn new() -> Self {
        Self {
            backend: String::new(),
            device: Device::Cpu,
            isa: None,
            threads: 1,
            kernels: 0,
            peak_bytes: 0,
            slices: 1,
            compile_seconds: 0.0,
            fallback: None,
            unprotected: Vec::new(),
        }
    }
}

/// A stage of compilation that can be shown as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The specialized program.
    Ir,
    /// The order of each einsum, and the kernels with their operations, schedules, flops and memory.
    Plan,
    /// The same as JSON.
    Json,
    /// A picture of the kernels, their groups and what flows between them.
    Svg,
    /// Cranelift's IR.
    Clif,
    /// The machine code, disassembled.
    Asm,
    /// The CUDA C for a GPU.
    Cuda,
    /// What NVRTC makes of that.
    Ptx,
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "ir" => Ok(Self::Ir),
            "plan" => Ok(Self::Plan),
            "json" => Ok(Self::Json),
            "svg" => Ok(Self::Svg),
            "clif" => Ok(Self::Clif),
            "asm" => Ok(Self::Asm),
            "cuda" => Ok(Self::Cuda),
            "ptx" => Ok(Self::Ptx),
            _ => Err(Error::new(
                ErrorKind::Value,
                format!("unknown stage `{name}`; expected ir, plan, json, svg, clif, asm, cuda or ptx"),
            )),
        }
    }
}
