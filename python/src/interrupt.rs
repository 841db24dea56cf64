//! Long work that answers Ctrl-C.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use einjit::ErrorKind;
use pyo3::prelude::*;

use crate::errors::exception;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Does `work` without the GIL. If a signal handler or `report` raises meanwhile, calls `cancel`, waits, and passes
/// that on.
///
/// The work gets a thread of its own, because Python runs handlers only on its main thread, which may be this one.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    cancel: impl FnOnce() + Send,
    report: impl Fn(Python<'_>) -> PyResult<()> + Send,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    py.detach(move || {
        thread::scope(move |scope| {
            let (working, finished) = mpsc::channel::<()>();
            let worker = thread::Builder::new().name("einjit-call".into()).spawn_scoped(scope, move || {
                let _closed_at_the_end = working;
                work()
            });
            let worker =
                worker.map_err(|error| exception(ErrorKind::Memory, format!("cannot start a thread: {error}")))?;
            let mut signals = Ok(());
            while signals.is_ok() && finished.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                signals = Python::try_attach(|py| py.check_signals().and_then(|()| report(py))).unwrap_or(Ok(()));
            }
            if signals.is_err() {
                cancel();
            }
            let result = worker.join().unwrap_or_else(|panic| resume_unwind(panic));
            signals.map(|()| result)
        })
    })
}
