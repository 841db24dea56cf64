//! Saying which case was running when generated code crashed.

use std::sync::{Mutex, PoisonError};

static RUNNING: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Makes a crash print the cases that are running before it ends the process.
pub fn report_crashes() {
    extern "C" fn report(signal: libc::c_int) {
        if let Ok(running) = RUNNING.try_lock() {
            for text in running.iter() {
                // SAFETY: the bytes are valid, and a signal handler may call `write`.
                unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
            }
        }
        // SAFETY: a signal handler may call both.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
        // SAFETY: the handler never waits and never allocates.
        unsafe { libc::signal(signal, report as *const () as libc::sighandler_t) };
    }
}

/// Calls `run`, with `description` on record meanwhile.
pub(in crate::selftest) fn while_running<T>(description: &str, run: impl FnOnce() -> T) -> T {
    let lock = || RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    let text = format!("\nthe process crashed while running {description}");
    lock().push(text.clone());
    let result = run();
    lock().retain(|other| *other != text);
    result
}
