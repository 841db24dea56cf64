//! Remembers the results of a pure function, for the whole process. A miss only costs time, so nobody waits for the
//! lock, and a child that was forked while it was held goes without.

use std::hash::Hash;
use std::sync::{Arc, RwLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Some thousands of entries.
const MOST_BYTES: usize = 8 << 20;
/// A full memo forgets one entry in so many, so a job that needs a little more than fits still finds most.
const FORGOTTEN: usize = 8;

pub(crate) struct Memo<K, V>(RwLock<Table<K, V>>);

struct Table<K, V> {
    /// Each with its bytes. Keys are large, and would make the table's empty places large too.
    entries: FxHashMap<Box<K>, (Arc<V>, usize)>,
    bytes: usize,
}

impl<K, V> Table<K, V> {
    const EMPTY: Self = Self { entries: FxHashMap::with_hasher(FxBuildHasher), bytes: 0 };
}

impl<K: Hash + Eq, V> Memo<K, V> {
    pub const fn new() -> Self {
        Self(RwLock::new(Table::EMPTY))
    }

    /// `make` also gives about how many bytes the entry takes.
    #[inline]
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce(&K) -> Result<(V, usize), E>) -> Result<Arc<V>, E> {
        match self.0.try_read().ok().and_then(|table| Some(table.entries.get(&key)?.0.clone())) {
            Some(known) => Ok(known),
            None => self.make(key, make),
        }
    }

    #[cold]
    fn make<E>(&self, key: K, make: impl FnOnce(&K) -> Result<(V, usize), E>) -> Result<Arc<V>, E> {
        let (value, bytes) = make(&key)?;
        let value = Arc::new(value);
        if let Ok(mut table) = self.0.try_write() {
            table.bytes += bytes;
            table.bytes -= table.entries.insert(Box::new(key), (value.clone(), bytes)).map_or(0, |(_, bytes)| bytes);
            while table.bytes > MOST_BYTES {
                let mut places = 0..;
                table.entries.retain(|_, _| places.next().is_some_and(|place: usize| !place.is_multiple_of(FORGOTTEN)));
                table.bytes = table.entries.values().map(|(_, bytes)| bytes).sum();
            }
        }
        Ok(value)
    }
}

/// A memo of any type.
pub(crate) trait AnyMemo {
    fn bytes(&self) -> usize;
    fn clear(&self);
}

impl<K, V> AnyMemo for Memo<K, V> {
    fn bytes(&self) -> usize {
        self.0.try_read().map_or(0, |table| table.bytes)
    }

    fn clear(&self) {
        if let Ok(mut table) = self.0.try_write() {
            *table = Table::EMPTY;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_a_little_longer_than_the_memo_mostly_hits() {
        let (memo, mut made) = (Memo::new(), 0);
        for key in (0..1001).cycle().take(10_010) {
            let value = memo.get_or_make(key, |key| {
                made += 1;
                Ok::<_, ()>((2 * key, MOST_BYTES / 1000))
            });
            assert_eq!(value, Ok(Arc::new(2 * key)));
            assert!(memo.0.read().unwrap().entries.len() <= 1000);
        }
        assert!(made < 3000, "{made} were made");
    }
}
