//! Writes a scheduled routine as CUDA C. The text holds numbers and fixed words, and nothing that a user wrote.

mod direct;
mod scalar;
mod tiled;
mod transposed;
mod writer;

use std::hash::BuildHasher;

use einjit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxBuildHasher;

use super::Function;
use super::routine::Routine;
use super::schedule::{Direct, Mapping, Transposed};
use crate::kernel::{RESULT, Role};
use writer::Writer;

pub(super) const PRELUDE: &str = include_str!("prelude.cuh");

/// CUDA's limit on the first dimension of a grid.
const MAX_THREAD_BLOCKS: usize = i32::MAX as usize;

/// Also gives the number of blocks to launch.
pub(super) fn function(routine: &Routine, schedule: &Mapping) -> Result<(Function, u32)> {
    let (kernel, w) = (&routine.kernel, &mut Writer::new(routine));
    let (kind, blocks, threads) = match schedule {
        Mapping::Direct(direct) => (direct::kind(direct), direct::emit(w, direct), Direct::THREADS),
        Mapping::Transposed(transposed) => ("transpose", transposed::emit(w, transposed), Transposed::THREADS),
        Mapping::Tiled(tiled) => ("contract", tiled::emit(w, tiled), tiled.threads()),
    };
    if blocks > MAX_THREAD_BLOCKS {
        let message = format!("a kernel needs {blocks} blocks of threads, and a GPU runs at most {MAX_THREAD_BLOCKS}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }

    // An elementwise kernel may write over what it reads.
    let restrict = if kernel.axes.iter().all(|axis| axis.role == Role::Parallel) { "" } else { "__restrict__ " };
    let parameter = |(operand, &dtype)| {
        format!("{}{} *{restrict}x{operand}", if operand == RESULT { "" } else { "const " }, scalar::stored_type(dtype))
    };
    let parameters: Vec<String> = routine.dtypes.iter().enumerate().map(parameter).collect();
    let definition = format!("({}) {{\n{}}}\n", parameters.join(", "), w.text());
    // Left to aim at several blocks per multiprocessor, NVIDIA's compiler would spill a tile's registers to get there.
    let bounds = if matches!(schedule, Mapping::Tiled(_)) { format!("{threads}, 1") } else { threads.to_string() };
    let schedule = format!("{threads} threads; {schedule}");
    let name =
        format!("{kind}_{}_{:012x}", kernel.body.dtype(), FxBuildHasher.hash_one((&schedule, &definition)) >> 16);
    let text = format!("// {schedule}\nextern \"C\" __global__ void __launch_bounds__({bounds})\n{name}{definition}");
    Ok((Function { name, threads: threads as u32, text, schedule }, blocks as u32))
}
