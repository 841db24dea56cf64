//! Compiling several things at once.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Fewer schedules or leaves than this are done before another thread could start.
pub(crate) const ITEMS_PER_THREAD: usize = 24;

/// `f` of each item, in order, computed on up to `threads` threads.
pub(crate) fn in_parallel<T: Sync, U: Send>(items: &[T], threads: usize, f: impl Fn(&T) -> U + Sync) -> Vec<U> {
    if threads <= 1 {
        return items.iter().map(f).collect();
    }
    let next = AtomicUsize::new(0);
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed.map_while(|index| Some((index, f(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads.min(items.len())).filter_map(start).collect();
        let mut results = work();
        results.extend(
            helpers
                .into_iter()
                .flat_map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
