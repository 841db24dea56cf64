//! Compiling several things at once.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

/// Calls `body(task, worker)` once for each of so many tasks, on up to so many threads, and waits for all.
pub type ParallelFor = fn(threads: usize, tasks: usize, body: &(dyn Fn(usize, usize) + Sync));

/// The threads that a compilation may use.
#[derive(Clone, Copy)]
pub struct Crew {
    /// The caller's included.
    pub threads: usize,
    /// How it reaches them.
    pub run: ParallelFor,
}

impl Crew {
    /// Only the calling thread.
    pub const ALONE: Self = Self { threads: 1, run: |_, tasks, body| (0..tasks).for_each(|task| body(task, 0)) };

    /// `f` of each item, in order.
    pub fn map<T: Send, U: Send>(
        self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        f: impl Fn(T) -> U + Sync,
    ) -> Vec<U> {
        let items = items.into_iter();
        if self.threads <= 1 || items.len() <= 1 {
            return items.map(f).collect();
        }
        let slots: Vec<_> = items.map(|item| Mutex::new((Some(item), None))).collect();
        (self.run)(self.threads, slots.len(), &|task, _| {
            let (item, outcome) = &mut *slots[task].lock().unwrap_or_else(PoisonError::into_inner);
            *outcome = item.take().map(|item| catch_unwind(AssertUnwindSafe(|| f(item))));
        });
        let outcomes = slots.into_iter().filter_map(|slot| slot.into_inner().unwrap_or_else(PoisonError::into_inner).1);
        outcomes.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }
}
