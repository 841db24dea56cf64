//! What another thread shares with a run.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use einjit_ir::{Error, ErrorKind, Result};

/// Stops one run, and tells how far it has come. Generated code knows the first two fields.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    cancel: AtomicBool,
    /// Each call into generated code counts from 0 here.
    done_cycles: AtomicU64,
    /// The most that is known to be done, over all calls of a sliced run.
    total_cycles: AtomicU64,
}

const _: () = assert!(std::mem::offset_of!(Control, cancel) == 0 && std::mem::offset_of!(Control, done_cycles) == 8);

impl Control {
    /// Makes the run end soon, with an error. It cannot be undone, since the run may already have skipped work.
    pub fn cancel(&self) {
        self.cancel.store(true, Relaxed);
    }

    /// The error of a cancelled run, if this one is.
    pub fn check(&self) -> Result<()> {
        if self.cancel.load(Relaxed) { Err(cancelled()) } else { Ok(()) }
    }

    /// The share of a run of `estimated_cycles` that is done, from 0 to 1. It never decreases.
    pub fn fraction(&self, estimated_cycles: u64) -> f64 {
        self.total_cycles.fetch_max(self.done_cycles.load(Relaxed), Relaxed);
        (self.total_cycles.load(Relaxed) as f64 / estimated_cycles.max(1) as f64).min(1.0)
    }

    /// Records the progress of a run that makes several calls.
    pub(super) fn set_done(&self, cycles: f64) {
        self.total_cycles.fetch_max(cycles as u64, Relaxed);
    }
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the run was cancelled")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_slice_does_not_set_progress_back() {
        let control = Control::default();
        control.done_cycles.store(10, Relaxed);
        assert_eq!(control.fraction(100), 0.1);
        control.set_done(50.0);
        control.done_cycles.store(3, Relaxed);
        assert_eq!(control.fraction(100), 0.5);
    }
}
