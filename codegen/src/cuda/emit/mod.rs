//! Writes a scheduled routine as CUDA C. The text holds numbers and fixed words, and nothing that a user wrote.

pub(super) mod chain;
mod direct;
mod factor;
mod scalar;
mod scatter;
pub(super) mod small_loop;
mod tiled;
mod transposed;
mod writer;

use std::hash::BuildHasher;

use einjit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxBuildHasher;

use super::Function;
use super::numbers::Arguments;
use super::routine::Routine;
use super::schedule::{Direct, Mapping, Scatter, Transposed};
use crate::kernel::{RESULT, Role};
use writer::Writer;

pub(super) const PRELUDE: &str = include_str!("prelude.cuh");

/// CUDA's limit on the first dimension of a grid.
const MAX_THREAD_BLOCKS: usize = i32::MAX as usize;

/// A function, and what a launch of it needs beside addresses.
pub(super) struct Written {
    pub function: Function,
    pub thread_blocks: u32,
    pub numbers: Vec<i32>,
}

pub(super) fn function(routine: &Routine, schedule: &Mapping) -> Result<Written> {
    let numbers = Arguments::beside(routine.dtypes.len());
    let (kernel, w) = (&routine.kernel, &mut Writer::new(routine, &numbers));
    let (kind, blocks, threads) = match schedule {
        Mapping::Direct(direct) => {
            direct::emit(w, direct, "blockIdx.x");
            (direct::kind(direct), direct.blocks(routine).value, Direct::THREADS)
        }
        Mapping::Transposed(transposed) => ("transpose", transposed::emit(w, transposed), Transposed::THREADS),
        Mapping::Tiled(tiled) => ("contract", tiled::emit(w, tiled), tiled.threads()),
        Mapping::Scatter(scatter) => {
            scatter::emit(w, scatter, "blockIdx.x");
            ("scatter", scatter.blocks(routine).value, Scatter::THREADS)
        }
    };
    // An elementwise kernel may write over what it reads.
    let restrict = if kernel.axes.iter().all(|axis| axis.role == Role::Parallel) { "" } else { "__restrict__ " };
    let parameter =
        |(operand, &dtype)| format!("{}{restrict}x{operand}", scalar::pointer_type(dtype, operand == RESULT));
    let definition = Definition {
        prefix: format!("{kind}_{}", kernel.body.dtype()),
        parameters: routine.dtypes.iter().enumerate().map(parameter).collect(),
        body: w.text().to_owned(),
        threads,
        is_tiled: matches!(schedule, Mapping::Tiled(_)),
        uses_tensor_cores: matches!(schedule, Mapping::Tiled(tiled) if tiled.in_fragments),
        schedule: schedule.to_string(),
    };
    definition.finish(blocks, numbers)
}

/// A `__global__` function before it has its name.
struct Definition {
    prefix: String,
    parameters: Vec<String>,
    body: String,
    threads: usize,
    is_tiled: bool,
    uses_tensor_cores: bool,
    schedule: String,
}

impl Definition {
    fn finish(mut self, blocks: usize, numbers: Arguments) -> Result<Written> {
        if blocks > MAX_THREAD_BLOCKS {
            let message =
                format!("a kernel needs {blocks} blocks of threads, and a GPU runs at most {MAX_THREAD_BLOCKS}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let numbers = numbers.into_values();
        self.parameters.extend((!numbers.is_empty()).then(|| format!("const Numbers<{}> given", numbers.len())));
        let (threads, definition) = (self.threads, format!("({}) {{\n{}}}\n", self.parameters.join(", "), self.body));
        // Left to aim at several blocks per multiprocessor, NVIDIA's compiler would spill a tile's registers to get there.
        let bounds = if self.is_tiled { format!("{threads}, 1") } else { threads.to_string() };
        let schedule = format!("{threads} threads; {}", self.schedule);
        let name = format!("{}_{:012x}", self.prefix, FxBuildHasher.hash_one((&schedule, &definition)) >> 16);
        let text =
            format!("// {schedule}\nextern \"C\" __global__ void __launch_bounds__({bounds})\n{name}{definition}");
        let function =
            Function { name, threads: threads as u32, uses_tensor_cores: self.uses_tensor_cores, text, schedule };
        Ok(Written { function, thread_blocks: blocks as u32, numbers })
    }
}
