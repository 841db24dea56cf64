//! Bounded caches: the one that the process shares, and the small ones that a single object keeps.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use einjit_codegen::cpu::{bytes_of_forms, forget_forms};
use einjit_runtime::memory::{kept_bytes, release_kept};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::Result;
use crate::options::memory_cache_bytes;

/// One value per hash. The caller tells a collision from a hit, so a lookup needs no owned key.
///
/// When it is full, it forgets the older of two values that it picks at random. Forgetting the oldest of all would miss
/// every time in a cycle that is only one value too long.
pub struct Cache<T: ?Sized> {
    // Never held around other code. Python takes those of its own only with the GIL, so a fork finds them unlocked.
    table: Mutex<Table<T>>,
}

struct Table<T: ?Sized> {
    slots: IndexMap<u64, Slot<T>, FxBuildHasher>,
    info: CacheInfo,
    random: u64,
}

struct Slot<T: ?Sized> {
    value: Arc<T>,
    weight: usize,
    last_use: u64,
}

/// The state of the cache in which the process keeps the code of [`einsum`](crate::einsum()).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheInfo {
    /// The lookups that found their code.
    pub hits: u64,
    /// The entries that have been made.
    pub misses: u64,
    /// Those that were forgotten to make room.
    pub evictions: u64,
    /// Those that it has now.
    pub entries: usize,
    /// An estimate of their memory.
    pub bytes: usize,
    /// The bound on `bytes`, which `EINJIT_MEMORY_CACHE_BYTES` sets. Only the newest entry may exceed it.
    pub limit: usize,
    /// An estimate of the memory of the parts that programs of different shapes share, which is at most 48 MiB.
    pub parts_bytes: usize,
    /// The memory of freed results and scratch that is kept for reuse, which is at most 512 MiB.
    pub freed_bytes: usize,
}

impl<T> Cache<T> {
    /// The value under `hash` if it `fits`, or else a new one from `make`, which runs without the lock.
    #[inline]
    pub fn get_or_make<E>(
        &self,
        hash: u64,
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        match self.get(hash) {
            Some(value) if fits(&value) => Ok(value),
            _ => make().map(Arc::new).inspect(|value| self.insert(hash, value.clone(), 1)),
        }
    }
}

impl<T: ?Sized> Cache<T> {
    /// It keeps at most `capacity` values.
    pub const fn new(capacity: usize) -> Self {
        let info = CacheInfo {
            hits: 0,
            misses: 0,
            evictions: 0,
            entries: 0,
            bytes: 0,
            limit: capacity,
            parts_bytes: 0,
            freed_bytes: 0,
        };
        Self { table: Mutex::new(Table { slots: IndexMap::with_hasher(FxBuildHasher), info, random: 0 }) }
    }

    #[inline(always)]
    fn get(&self, hash: u64) -> Option<Arc<T>> {
        let Table { slots, info, .. } = &mut *self.lock();
        let slot = slots.get_mut(&hash)?;
        info.hits += 1;
        slot.last_use = info.hits + info.misses;
        Some(slot.value.clone())
    }

    #[cold]
    fn insert(&self, hash: u64, value: Arc<T>, weight: usize) {
        let mut table = self.lock();
        let mut forgotten = Vec::from_iter(table.remove(hash));
        while !table.slots.is_empty() && table.info.bytes.saturating_add(weight) > table.info.limit {
            let [first, second] = [table.pick(), table.pick()];
            forgotten.extend(table.remove(first.min(second).1));
            table.info.evictions += 1;
        }
        table.info.misses += 1;
        table.info.bytes += weight;
        let last_use = table.info.hits + table.info.misses;
        table.slots.insert(hash, Slot { value, weight, last_use });
        // A destructor may come back here.
        drop(table);
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Table<T>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: ?Sized> Table<T> {
    /// The last use and the hash of a random value.
    fn pick(&mut self) -> (u64, u64) {
        let mut random = fastrand::Rng::with_seed(self.random);
        let (&hash, slot) = self.slots.get_index(random.usize(..self.slots.len())).expect("the index is in range");
        self.random = random.get_seed();
        (slot.last_use, hash)
    }

    fn remove(&mut self, hash: u64) -> Option<Arc<T>> {
        let slot = self.slots.swap_remove(&hash)?;
        self.info.bytes -= slot.weight;
        Some(slot.value)
    }
}

/// The cache that the process shares. Its values are of any type, and weigh their bytes.
pub struct Shared(Cache<dyn Any + Send + Sync>);

impl Shared {
    /// The one instance.
    #[inline]
    pub fn get() -> &'static Self {
        static SHARED: OnceLock<Shared> = OnceLock::new();
        // Compiling reports a bad setting.
        SHARED.get_or_init(|| Self(Cache::new(memory_cache_bytes().unwrap_or(0))))
    }

    /// What is under `hash`, if that is a `T`.
    #[inline(always)]
    pub fn find<T: Any + Send + Sync>(&self, hash: u64) -> Option<Arc<T>> {
        self.0.get(hash)?.downcast().ok()
    }

    /// Like [`Cache::get_or_make`]. With its value, `make` gives the bytes that this keeps alive.
    #[inline(always)]
    pub fn get_or_make<T: Any + Send + Sync, E>(
        &self,
        hash: u64,
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<(T, usize), E>,
    ) -> Result<Arc<T>, E> {
        match self.find::<T>(hash) {
            Some(value) if fits(&value) => Ok(value),
            _ => make().map(|(value, bytes)| self.insert(hash, value, bytes)),
        }
    }

    /// Keeps `value` under `hash`, in place of any other.
    pub fn insert<T: Any + Send + Sync>(&self, hash: u64, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.0.insert(hash, value.clone(), bytes + size_of::<T>());
        value
    }

    /// Forgets what is under `hash`.
    pub fn remove(&self, hash: u64) {
        let forgotten = self.0.lock().remove(hash);
        drop(forgotten);
    }

    /// Forgets each `T` that `is_chosen`.
    pub fn remove_each<T: Any>(&self, is_chosen: impl Fn(&T) -> bool) {
        let mut table = self.0.lock();
        let chosen = table.slots.iter().filter(|(_, slot)| slot.value.downcast_ref().is_some_and(&is_chosen));
        let hashes: Vec<u64> = chosen.map(|(&hash, _)| hash).collect();
        let forgotten: Vec<_> = hashes.into_iter().map(|hash| table.remove(hash)).collect();
        drop(table);
        drop(forgotten);
    }
}

/// How full the cache of [`einsum`](crate::einsum()) is, and how well it has done.
pub fn cache_info() -> CacheInfo {
    let table = Shared::get().0.lock();
    CacheInfo { entries: table.slots.len(), parts_bytes: bytes_of_forms(), freed_bytes: kept_bytes(), ..table.info }
}

/// Empties that cache, sets its counts to zero, and gives back the freed memory that is kept for reuse. Code that is
/// running, or that a [`Compiled`](crate::Compiled) has, stays alive.
pub fn clear_cache() {
    let mut table = Shared::get().0.lock();
    table.info = CacheInfo { limit: table.info.limit, ..CacheInfo::default() };
    let forgotten = std::mem::take(&mut table.slots);
    drop(table);
    drop(forgotten);
    forget_forms();
    release_kept();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the lookup missed.
    fn misses(cache: &Cache<u64>, key: u64) -> bool {
        let mut missed = false;
        let make = || {
            missed = true;
            Ok::<_, ()>(key)
        };
        assert_eq!(*cache.get_or_make(key, |&value| value == key, make).unwrap(), key);
        missed
    }

    #[test]
    fn a_cycle_that_is_one_too_long_mostly_hits() {
        let cache = Cache::new(100);
        let missed = (0..101).cycle().take(101 * 21).skip(101).filter(|&key| misses(&cache, key)).count();
        assert!((120..220).contains(&missed), "{missed} of 2020");
        assert_eq!(cache.lock().slots.len(), 100);
    }

    #[test]
    fn a_value_in_use_outlasts_a_stream_of_others() {
        let cache = Cache::new(100);
        let missed = (1..2000).filter(|&key| misses(&cache, key) && misses(&cache, 0)).count();
        assert!(missed <= 3, "{missed}");
    }
}
