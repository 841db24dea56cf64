//! What the whole process shares: the cache of code, and a limit on threads.

use std::ffi::c_int;
use std::hash::BuildHasher;

use einjit::Options;
use einjit::internal::Shared;
use einjit_runtime::cpu::{set_thread_limit, thread_limit};
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::compiled::Compiled;

/// A guess for what a backend in Python has compiled.
const FOREIGN_BYTES: usize = 64 << 10;

/// `(hits, misses, evictions, entries, bytes, limit, parts_bytes, freed_bytes)`
#[pyfunction]
pub fn cache_info() -> (u64, u64, u64, usize, usize, usize, usize, usize) {
    let info = einjit::cache_info();
    (info.hits, info.misses, info.evictions, info.entries, info.bytes, info.limit, info.parts_bytes, info.freed_bytes)
}

/// Empties the cache of compiled code that the process shares, sets its counts to zero, and gives back the freed
/// memory that is kept for reuse.
#[pyfunction]
pub fn clear_cache() {
    einjit::clear_cache();
}

/// Has the cache keep `ticket` alive, and count the memory of `compiled` for it. Gives a number for `release`.
#[pyfunction]
pub fn hold(ticket: Py<PyAny>, compiled: &Bound<'_, PyAny>) -> u64 {
    let hash = FxBuildHasher.hash_one(ticket.as_ptr());
    Shared::get().insert(hash, ticket, bytes_of(compiled));
    hash
}

pub fn bytes_of(compiled: &Bound<'_, PyAny>) -> usize {
    compiled.cast::<Compiled>().ok().and_then(|compiled| compiled.get().bytes()).unwrap_or(FOREIGN_BYTES)
}

/// Has the cache drop a ticket now.
#[pyfunction]
pub fn release(number: u64) {
    Shared::get().remove(number);
}

/// Calls `function`, with every parallel loop on one thread. Gives the seconds of each task of each loop.
#[pyfunction]
pub fn time_tasks(function: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<f64>>> {
    let (result, seconds) = einjit_runtime::cpu::time_tasks(|| function.call0());
    result.map(|_| seconds)
}

/// The seconds of an empty parallel loop on so many threads.
#[pyfunction]
pub fn time_barrier(threads: u8) -> f64 {
    einjit_runtime::cpu::time_barrier(threads.into())
}

/// Starts on what a first compilation needs, if the process may use another thread.
#[pyfunction]
pub fn prepare_in_background() {
    if einjit_get_num_threads() > 1 {
        einjit_runtime::cpu::prepare_in_background();
    }
}

fn default_threads() -> usize {
    Options::default().resolved().ok().and_then(|options| options.threads).unwrap_or(1)
}

// SAFETY: no other library has a symbol of this name. threadpoolctl finds and calls it.
#[unsafe(no_mangle)]
extern "C" fn einjit_get_num_threads() -> c_int {
    default_threads().min(thread_limit()) as c_int
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn einjit_set_num_threads(threads: c_int) {
    // threadpoolctl lifts a limit by setting the number that it read, and a call may have asked for more.
    let threads = threads.max(1) as usize;
    set_thread_limit(if threads < default_threads() { threads } else { usize::MAX });
}
