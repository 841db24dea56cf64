//! Runs that report their progress, and can be cancelled.

use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use einjit_runtime::cpu::Control;

use crate::{Error, ErrorKind, Result};

/// How often the calling thread reports progress and looks at the cancel flag.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter run ends before its first report, and saves a thread.
const WATCHED_FROM_CYCLES: u64 = 20_000_000;

/// The choices that [`Compiled::run_with`](crate::Compiled::run_with) takes. Start from [`RunOptions::default`].
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Once this is set, the run ends with an error of kind `Cancelled`.
    pub cancel: Option<Arc<AtomicBool>>,
    /// Gets the share that is done, on the calling thread: about 20 times a second, and 1 at the end.
    pub progress: Option<Arc<dyn Fn(f64) + Send + Sync>>,
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions").field("cancel", &self.cancel).finish_non_exhaustive()
    }
}

impl RunOptions {
    /// Sets [`cancel`](Self#structfield.cancel).
    pub fn cancel(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Sets [`progress`](Self#structfield.progress).
    pub fn progress(self, callback: impl Fn(f64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(callback)), ..self }
    }

    pub(crate) fn check_cancel(&self) -> Result<()> {
        if self.cancel.as_ref().is_some_and(|cancel| cancel.load(Ordering::Relaxed)) {
            return Err(Error::new(ErrorKind::Cancelled, "the run was cancelled"));
        }
        Ok(())
    }

    pub(crate) fn report(&self, fraction: f64) {
        if let Some(progress) = &self.progress {
            progress(fraction);
        }
    }

    /// Does `work`, of about `cycles`, on another thread while this one watches it.
    pub(crate) fn watch<T: Send>(&self, cycles: u64, work: impl FnOnce(&Control) -> Result<T> + Send) -> Result<T> {
        let control = &Control::default();
        if cycles < WATCHED_FROM_CYCLES || (self.cancel.is_none() && self.progress.is_none()) {
            return work(control);
        }
        thread::scope(|scope| {
            let _cancel_on_leaving = CancelOnDrop(control);
            // Nothing is sent: the channel closes when the work ends.
            let (working, finished) = mpsc::channel::<()>();
            let worker = thread::Builder::new().name("einjit-call".into()).spawn_scoped(scope, move || {
                let _closed_at_the_end = working;
                work(control)
            });
            let worker =
                worker.map_err(|error| Error::new(ErrorKind::Memory, format!("cannot start a thread: {error}")))?;
            while finished.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                self.report(control.fraction(cycles));
                self.check_cancel()?;
            }
            worker.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

/// Stops the work on an error, or if the progress callback panics.
struct CancelOnDrop<'a>(&'a Control);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
