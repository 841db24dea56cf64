//! Deletes unfinished files when a signal ends the process, which no destructor would see.

#[cfg(unix)]
pub(super) use unix::RemoveOnSignal;

#[cfg(not(unix))]
pub(super) enum RemoveOnSignal {}

#[cfg(not(unix))]
impl RemoveOnSignal {
    pub fn new(_: &std::path::Path) -> Option<Self> {
        None
    }
}

#[cfg(unix)]
mod unix {
    use std::ffi::{CString, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::ptr;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::{Mutex, PoisonError};

    /// Ctrl-C, Ctrl-\, a closed terminal, `kill`, and the limits on processor time and on a file's size.
    const SIGNALS: [c_int; 6] =
        [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTERM, libc::SIGXCPU, libc::SIGXFSZ];

    /// More than any command writes at once. A path is never freed, since a handler may be reading it.
    static PATHS: [AtomicPtr<c_char>; 8] = [const { AtomicPtr::new(ptr::null_mut()) }; 8];
    /// The signals that have the handler. Whoever changes a path holds this lock.
    static HANDLED: Mutex<Vec<c_int>> = Mutex::new(Vec::new());

    extern "C" fn remove_and_end(signal: c_int) {
        // SAFETY: a handler may make all three calls, and the paths stay valid.
        unsafe {
            for path in PATHS.iter().map(|path| path.load(SeqCst)).filter(|path| !path.is_null()) {
                libc::unlink(path);
            }
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }

    /// While it lives, a signal that ends the process first deletes a file. Ignored and handled signals stay so.
    pub struct RemoveOnSignal(&'static AtomicPtr<c_char>);

    impl RemoveOnSignal {
        pub fn new(path: &Path) -> Option<Self> {
            let mut handled = HANDLED.lock().unwrap_or_else(PoisonError::into_inner);
            let slot = PATHS.iter().find(|slot| slot.load(SeqCst).is_null())?;
            slot.store(CString::new(path.as_os_str().as_bytes()).ok()?.into_raw(), SeqCst);
            // SAFETY: zeros are a valid `sigaction`, the first call only reads, and the handler is sound at any time.
            handled.extend(SIGNALS.into_iter().filter(|&signal| unsafe {
                let mut old: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut old) == 0
                    && old.sa_sigaction == libc::SIG_DFL
                    && libc::signal(signal, remove_and_end as *const () as libc::sighandler_t) != libc::SIG_ERR
            }));
            Some(Self(slot))
        }
    }

    impl Drop for RemoveOnSignal {
        fn drop(&mut self) {
            let mut handled = HANDLED.lock().unwrap_or_else(PoisonError::into_inner);
            self.0.store(ptr::null_mut(), SeqCst);
            if PATHS.iter().all(|slot| slot.load(SeqCst).is_null()) {
                for signal in handled.drain(..) {
                    // SAFETY: this is the action that it had.
                    unsafe { libc::signal(signal, libc::SIG_DFL) };
                }
            }
        }
    }
}
