//! The most that this machine's CPU can do, measured with loops that owe nothing to the compiler.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use einjit_codegen::cpu::Isa;
use einjit_ir::{Error, ErrorKind, Result};

use super::pool;

/// Each figure is the best of this many trials, of a few milliseconds each.
const TRIALS: usize = 7;
/// Enough independent totals to fill two units that take six cycles each.
const TOTALS: usize = 12;
const ROUNDS: usize = 1 << 20;
/// Per thread, source and copy together: within any second-level cache.
const CACHE_BYTES: usize = 192 << 10;
const CACHE_COPIES: usize = 1024;
/// Over all threads: several times the usual last-level cache.
const MEMORY_BYTES: usize = 256 << 20;
/// The C library copies longer runs with stores that bypass the cache, which generated code does not have.
const RUN_BYTES: usize = 128 << 10;

/// Rates per second, on all threads together.
#[derive(Clone, Copy, Debug)]
pub struct Peak {
    /// Operations on `f32` in registers, with two to a multiply-add.
    pub flops: f64,
    /// Bytes read and written in copying within each core's cache.
    pub cache_bytes: f64,
    /// Bytes read and written in copying within main memory.
    pub memory_bytes: f64,
}

impl Peak {
    /// Measures them with `threads` threads, and the widest available instruction set up to `isa`.
    pub fn measure(isa: Isa, threads: usize) -> Result<Self> {
        let (isa, threads) = (Isa::select(Some(isa)), threads.clamp(1, pool::MAX_THREADS));
        Ok(Self {
            // SAFETY: `select` gives a set that this machine has.
            flops: best_rate(threads, |_| unsafe { multiply_adds(isa) }),
            cache_bytes: copy_rate(threads, CACHE_BYTES, CACHE_COPIES)?,
            memory_bytes: copy_rate(threads, MEMORY_BYTES / threads, 1)?,
        })
    }
}

/// `work` returns how much it did.
fn best_rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let trial = |_| {
        let (start, done) = (Instant::now(), AtomicUsize::new(0));
        pool::parallel_for(threads, threads, &|task, _| {
            done.fetch_add(work(task), Relaxed);
        });
        done.into_inner() as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}

fn copy_rate(threads: usize, bytes: usize, copies: usize) -> Result<f64> {
    let buffer = |_| {
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(bytes).map_err(|_| {
            Error::new(ErrorKind::Memory, format!("cannot allocate {bytes} bytes to measure the memory's speed"))
        })?;
        buffer.resize(bytes, 1_u8);
        Ok(Mutex::new(buffer))
    };
    let buffers = (0..threads).map(buffer).collect::<Result<Vec<_>>>()?;
    Ok(best_rate(threads, |task| {
        let mut buffer = buffers[task].lock().unwrap_or_else(PoisonError::into_inner);
        let (source, copy) = buffer.split_at_mut(bytes / 2);
        for _ in 0..copies {
            for (from, to) in source.chunks(RUN_BYTES).zip(copy.chunks_mut(RUN_BYTES)) {
                black_box(to)[..from.len()].copy_from_slice(from);
            }
        }
        bytes * copies
    }))
}

/// Returns the operations that it did.
///
/// # Safety
/// The machine has `isa`.
unsafe fn multiply_adds(isa: Isa) -> usize {
    #[cfg(target_arch = "x86_64")]
    macro_rules! in_registers {
        ($kind:literal) => {
            // SAFETY: it touches only registers that a call may, and the caller vouches for the instructions.
            unsafe {
                std::arch::asm!(
                    "vzeroall",
                    "2:",
                    ".irp total, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11",
                    concat!("vfmadd231ps ", $kind, "\\total, ", $kind, "14, ", $kind, "15"),
                    ".endr",
                    "dec rcx",
                    "jnz 2b",
                    "vzeroupper",
                    inout("rcx") ROUNDS => _,
                    clobber_abi("C"),
                    options(nomem, nostack),
                )
            }
        };
    }
    let lanes = match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => {
            in_registers!("ymm");
            8
        }
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => {
            in_registers!("zmm");
            16
        }
        _ => {
            let (mut totals, [factor, term]) = (black_box([0.0_f32; 4 * TOTALS]), black_box([0.5_f32; 2]));
            // Only x86's baseline has no fused instruction.
            let step = |x: f32| if cfg!(target_arch = "x86_64") { x * factor + term } else { x.mul_add(factor, term) };
            (0..ROUNDS).for_each(|_| totals.iter_mut().for_each(|total| *total = step(*total)));
            black_box(totals);
            4
        }
    };
    2 * lanes * TOTALS * ROUNDS
}
