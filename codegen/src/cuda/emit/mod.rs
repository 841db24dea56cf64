//! Writes a scheduled routine as CUDA C. The text holds numbers and fixed words, and nothing that a user wrote.

pub(super) mod chain;
mod direct;
mod factor;
mod scalar;
mod scatter;
mod tiled;
mod transposed;
mod writer;

use std::hash::BuildHasher;

use einjit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxBuildHasher;

use super::Function;
use super::routine::Routine;
use super::schedule::{Direct, Mapping, Scatter, Transposed};
use crate::kernel::{RESULT, Role};
use writer::Writer;

pub(super) const PRELUDE: &str = include_str!("prelude.cuh");

/// CUDA's limit on the first dimension of a grid.
const MAX_THREAD_BLOCKS: usize = i32::MAX as usize;

/// Also gives the number of blocks to launch.
pub(super) fn function(routine: &Routine, schedule: &Mapping) -> Result<(Function, u32)> {
    let (kernel, w) = (&routine.kernel, &mut Writer::new(routine));
    let (kind, blocks, threads) = match schedule {
        Mapping::Direct(direct) => {
            direct::emit(w, direct, "blockIdx.x");
            (direct::kind(direct), direct.blocks(routine), Direct::THREADS)
        }
        Mapping::Transposed(transposed) => ("transpose", transposed::emit(w, transposed), Transposed::THREADS),
        Mapping::Tiled(tiled) => ("contract", tiled::emit(w, tiled), tiled.threads()),
        Mapping::Scatter(scatter) => ("scatter", scatter::emit(w, scatter), Scatter::THREADS),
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
    definition.finish(blocks)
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
    fn finish(self, blocks: usize) -> Result<(Function, u32)> {
        if blocks > MAX_THREAD_BLOCKS {
            let message =
                format!("a kernel needs {blocks} blocks of threads, and a GPU runs at most {MAX_THREAD_BLOCKS}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (threads, definition) = (self.threads, format!("({}) {{\n{}}}\n", self.parameters.join(", "), self.body));
        // Left to aim at several blocks per multiprocessor, NVIDIA's compiler would spill a tile's registers to get there.
        let bounds = if self.is_tiled { format!("{threads}, 1") } else { threads.to_string() };
        let schedule = format!("{threads} threads; {}", self.schedule);
        let name = format!("{}_{:012x}", self.prefix, FxBuildHasher.hash_one((&schedule, &definition)) >> 16);
        let text =
            format!("// {schedule}\nextern \"C\" __global__ void __launch_bounds__({bounds})\n{name}{definition}");
        Ok((
            Function { name, threads: threads as u32, uses_tensor_cores: self.uses_tensor_cores, text, schedule },
            blocks as u32,
        ))
    }
}
