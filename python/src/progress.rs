//! The `progress` argument: a function of the share that is done, or `True` for a bar.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use einjit::ErrorKind;
use pyo3::prelude::*;

use crate::errors::exception;
use crate::interrupt::interruptible;

pub struct Progress {
    callback: Py<PyAny>,
    is_bar: bool,
}

impl Progress {
    /// A bar is headed by `activity`.
    #[inline]
    pub fn new(argument: Option<&Bound<'_, PyAny>>, activity: &str) -> PyResult<Option<Self>> {
        let Some(argument) = argument else { return Ok(None) };
        match argument.extract::<bool>() {
            Ok(false) => Ok(None),
            Ok(true) => {
                let bar = argument.py().import("einjit._progress")?.call_method1("Bar", (activity,))?;
                Ok(Some(Self { callback: bar.unbind(), is_bar: true }))
            }
            Err(_) if argument.is_callable() => Ok(Some(Self { callback: argument.clone().unbind(), is_bar: false })),
            Err(_) => {
                let message = format!("progress must be a function or a bool, not {}", argument.get_type().name()?);
                Err(exception(ErrorKind::Type, message))
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_bar {
            // A closed standard error is no reason to fail.
            Python::attach(|py| drop(self.callback.call_method0(py, "erase")));
        }
    }
}

#[inline]
pub fn report(py: Python<'_>, progress: Option<&Progress>, fraction: f64) -> PyResult<()> {
    let Some(progress) = progress else { return Ok(()) };
    progress.callback.call1(py, (fraction,)).map(drop)
}

/// Carries progress from work on another thread to the one that called from Python, and Ctrl-C back.
#[derive(Clone, Default)]
pub struct Relay {
    pub cancel: Arc<AtomicBool>,
    fraction: Arc<AtomicU64>,
}

impl Relay {
    pub fn set(&self, fraction: f64) {
        self.fraction.store(fraction.to_bits(), Relaxed);
    }

    pub fn watch<T: Send>(
        &self,
        py: Python<'_>,
        progress: Option<&Progress>,
        work: impl FnOnce() -> T + Send,
    ) -> PyResult<T> {
        let report_now = |py: Python<'_>| report(py, progress, f64::from_bits(self.fraction.load(Relaxed)));
        interruptible(py, || self.cancel.store(true, Relaxed), report_now, work)
    }
}
