//! Measures the effort that a search has spent, in counted work or by the clock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Effort in nanoseconds: real ones if there is a clock, and otherwise an estimate that depends on the input alone.
#[derive(Default)]
pub(super) struct Meter<'a> {
    work: u64,
    clock: Option<(Instant, &'a AtomicBool)>,
}

impl<'a> Meter<'a> {
    /// A meter that reads the time since `start`, and passes every limit once `stop` is set.
    pub fn timed(start: Instant, stop: &'a AtomicBool) -> Self {
        Self { work: 0, clock: Some((start, stop)) }
    }

    pub fn charge(&mut self, work: usize) {
        self.work += work as u64;
    }

    pub fn now(&self) -> f64 {
        match self.clock {
            None => self.work as f64,
            Some((_, stop)) if stop.load(Ordering::Relaxed) => f64::MAX,
            Some((start, _)) => start.elapsed().as_secs_f64() * 1e9,
        }
    }

    /// The reading at which `share` of the effort left before `limit` will be spent.
    pub fn part_way(&self, limit: f64, share: f64) -> f64 {
        let now = self.now().min(limit);
        now + (limit - now) * share
    }
}
