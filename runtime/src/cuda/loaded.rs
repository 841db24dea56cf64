//! The functions that a GPU has loaded. Programs share them, and they outlive their programs for a while.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use einjit_codegen::cuda::Function;
use einjit_ir::Result;

use super::cache::Cache;
use super::driver::Gpu;
use super::kernel::Kernel;
use super::{Nvrtc, Settings};
use crate::cpu::pool::crew;

/// So many functions that no program has are kept. Their code takes some tens of megabytes.
const MOST_IDLE: usize = 1024;

pub(super) struct Loaded<T = Kernel>(Mutex<Table<T>>);

struct Table<T> {
    /// By text, each with the time of its last use.
    kernels: HashMap<String, (Arc<T>, u64)>,
    time: u64,
}

impl<T> Loaded<T> {
    pub fn new() -> Self {
        Self(Mutex::new(Table { kernels: HashMap::new(), time: 0 }))
    }

    fn table(&self) -> MutexGuard<'_, Table<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Table<T> {
    fn find(&mut self, text: &str) -> Option<Arc<T>> {
        let (kernel, used) = self.kernels.get_mut(text)?;
        self.time += 1;
        *used = self.time;
        Some(kernel.clone())
    }

    /// If another thread has entered the same text meanwhile, its kernel stays.
    fn enter(&mut self, text: &str, kernel: T) -> Arc<T> {
        self.time += 1;
        self.kernels.entry(text.to_owned()).or_insert((Arc::new(kernel), self.time)).0.clone()
    }

    /// Unloads the idle ones that were used longest ago. None has a launch queued, since its programs have waited.
    fn trim(&mut self, most_idle: usize) {
        let is_idle = |kernel: &Arc<T>| Arc::strong_count(kernel) == 1;
        let mut times: Vec<u64> = self.kernels.values().filter(|each| is_idle(&each.0)).map(|each| each.1).collect();
        if let Some(excess) = times.len().checked_sub(most_idle + 1) {
            let newest = *times.select_nth_unstable(excess).1;
            self.kernels.retain(|_, (kernel, used)| *used > newest || !is_idle(kernel));
        }
    }
}

/// Finds each of `functions` on `gpu`, or else on disk, or else compiles it.
pub(super) fn load(gpu: &'static Gpu, functions: &[Function], settings: &Settings) -> Result<Vec<Arc<Kernel>>> {
    let found: Vec<_> = functions.iter().map(|function| gpu.loaded.table().find(function.text())).collect();
    let missing: Vec<&Function> =
        functions.iter().zip(&found).filter(|each| each.1.is_none()).map(|each| each.0).collect();
    if missing.is_empty() {
        return Ok(found.into_iter().flatten().collect());
    }
    let ((nvrtc, target), cache) = (Nvrtc::for_gpu(gpu, settings)?, Cache::new(settings));
    let made = crew(settings.threads).map(&missing, |function: &&Function| {
        let source = function.source();
        let compile = || Ok(nvrtc.compile(&source, target, &[])?.code);
        let cubin = cache.get_or_make(&format!("{}\n{source}", nvrtc.identity(target)), compile)?;
        // SAFETY: the cache checks both the whole source and the cubin's checksum.
        let kernel = unsafe { Kernel::load(gpu, function, &cubin) }?;
        Ok(gpu.loaded.table().enter(function.text(), kernel))
    });
    cache.trim();
    gpu.loaded.table().trim(MOST_IDLE);
    let mut made = made.into_iter();
    found.into_iter().map(|kernel| kernel.map_or_else(|| made.next().expect("each missing one is made"), Ok)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_idle_functions_go_and_the_oldest_first() {
        let loaded = Loaded::new();
        let mut table = loaded.table();
        let held = table.enter("held", 0);
        assert_eq!(["a", "b", "c", "a"].map(|text| *table.enter(text, text.len())), [1; 4]);
        assert_eq!((table.enter("held", 1), table.find("a").is_some()), (held.clone(), true));
        table.trim(2);
        assert_eq!(["held", "a", "b", "c"].map(|text| table.find(text).is_some()), [true, true, false, true]);
    }
}
