//! Another library's threads in place of the pool's workers. Two pools that both spin when idle slow each other.

use std::cell::Cell;

/// Calls `work(worker)` on each of up to `threads` threads.
pub type Team = fn(threads: usize, work: &(dyn Fn(usize) + Sync));

thread_local! {
    static TEAM: Cell<Option<Team>> = const { Cell::new(None) };
}

/// Calls `run`, and gives the parallel loops that this thread starts meanwhile to `team`.
///
/// # Safety
/// `team` calls its work at least once, with distinct workers below `threads`, and returns when all those calls have.
pub unsafe fn with_team<T>(team: Option<Team>, run: impl FnOnce() -> T) -> T {
    struct Restore(Option<Team>);
    impl Drop for Restore {
        fn drop(&mut self) {
            TEAM.set(self.0);
        }
    }
    let _restore = Restore(TEAM.replace(team));
    run()
}

pub(super) fn current() -> Option<Team> {
    TEAM.get()
}
