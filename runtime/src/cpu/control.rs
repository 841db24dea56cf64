//! What another thread shares with a run.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use einjit_ir::{Error, ErrorKind, Result};

/// Stops one run, and tells how far it has come. Generated code knows both fields.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    cancel: AtomicBool,
    done_cycles: AtomicU64,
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
        (self.done_cycles.load(Relaxed) as f64 / estimated_cycles.max(1) as f64).min(1.0)
    }
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the run was cancelled")
}
