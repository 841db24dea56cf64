//! The process's thread pool. Workers spin briefly and then park, and the caller works too, so a fork and join
//! costs well under a microsecond.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, Once};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use einjit_codegen::Crew;

use crate::StandardFloats;

/// The most threads that one call uses.
pub(super) const MAX_THREADS: usize = 256;

/// Longer than the gap between calls from a Python loop, and short beside another library's work.
const SPIN_TIME: Duration = Duration::from_micros(250);
/// Spins between looks at the clock, each of which also offers the core to any thread that needs it.
const SPINS: u32 = 256;

/// The parts of [`Pool::state`]: the number of workers inside the job, whether more may enter, and a serial number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const SERIAL: u64 = 1 << 17;

/// Calls `(task, worker)`.
type Body<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Clone, Copy)]
struct Job {
    body: *const Body<'static>,
    tasks: usize,
    threads: usize,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

struct Pool {
    state: Padded<AtomicU64>,
    job: UnsafeCell<Option<Job>>,
    /// The next task of each thread's share. A thread has the same share in every call, so its data stays in its
    /// cache, and it takes from the others when its own is done.
    next: [Padded<AtomicUsize>; MAX_THREADS],
    is_parked: [Padded<AtomicBool>; MAX_THREADS],
    /// Worker `i + 1`. Whoever holds the lock owns the pool.
    workers: Mutex<Vec<Thread>>,
}

// SAFETY: `job` is written only by the owner of the lock while no worker is inside, and read only from inside.
unsafe impl Sync for Pool {}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

static THREAD_LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The most threads that any call uses from now on, whatever it was compiled for. No result depends on it.
pub fn set_thread_limit(threads: usize) {
    THREAD_LIMIT.store(threads, Relaxed);
}

/// What [`set_thread_limit`] has set, or `usize::MAX`.
pub fn thread_limit() -> usize {
    THREAD_LIMIT.load(Relaxed)
}

/// The pool, for compiling.
pub(crate) fn crew(threads: usize) -> Crew {
    Crew { threads, run: |threads, tasks, body| parallel_for(threads, tasks, body) }
}

/// Calls `body(task, worker)` for each task, on up to `threads` threads with distinct `worker`s below that.
/// While another call has the pool, this one runs on its own thread. `body` must not unwind.
pub(super) fn parallel_for(threads: usize, tasks: usize, body: &Body) {
    let pool = Pool::get();
    let Ok(mut workers) = pool.workers.try_lock() else { return (0..tasks).for_each(|task| body(task, 0)) };
    let (wanted, team) = (threads.min(tasks).min(thread_limit()).clamp(1, MAX_THREADS), super::team::current());
    while team.is_none() && workers.len() + 1 < wanted {
        let worker = workers.len() + 1;
        let Ok(handle) = thread::Builder::new().name(format!("einjit-{worker}")).spawn(move || pool.serve(worker))
        else {
            break;
        };
        workers.push(handle.thread().clone());
    }

    // SAFETY: only the lifetime changes, and this function does not return while a worker can reach `body`.
    let body = unsafe { std::mem::transmute::<*const Body, *const Body<'static>>(body) };
    let job = Job { body, tasks, threads: if team.is_some() { wanted } else { wanted.min(workers.len() + 1) } };
    (0..job.threads).for_each(|share| pool.next[share].store(job.start_of(share), Relaxed));
    // SAFETY: we hold the lock, and the last owner waited for every worker to leave.
    unsafe { *pool.job.get() = Some(job) };
    if let Some(team) = team {
        // SAFETY: the job stays as it is while we hold the lock.
        let work = |worker| unsafe { *pool.job.get() }.into_iter().for_each(|job| pool.work(job, worker));
        return team(job.threads, &work);
    }
    pool.state.fetch_add(SERIAL + OPEN, SeqCst);
    for worker in (1..job.threads).filter(|&worker| pool.is_parked[worker].load(SeqCst)) {
        workers[worker - 1].unpark();
    }

    pool.work(job, 0);
    pool.state.fetch_and(!OPEN, AcqRel);
    while !spin_until(|| pool.state.load(Acquire) & INSIDE == 0) {
        thread::yield_now();
    }
}

fn spin_until(mut is_done: impl FnMut() -> bool) -> bool {
    (0..SPINS).any(|_| {
        is_done() || {
            std::hint::spin_loop();
            false
        }
    })
}

impl Job {
    fn start_of(self, share: usize) -> usize {
        share * self.tasks / self.threads
    }
}

impl Pool {
    fn get() -> &'static Self {
        if POOL.load(Acquire).is_null() {
            forget_pool_in_forked_children();
            let pool = Box::into_raw(Box::new(Self {
                state: Padded::default(),
                job: UnsafeCell::new(None),
                next: std::array::from_fn(|_| Padded::default()),
                is_parked: std::array::from_fn(|_| Padded::default()),
                workers: Mutex::default(),
            }));
            if POOL.compare_exchange(std::ptr::null_mut(), pool, AcqRel, Acquire).is_err() {
                // SAFETY: it came from `into_raw` just now, and was never shared.
                drop(unsafe { Box::from_raw(pool) });
            }
        }
        // SAFETY: a published pool is never freed. Only a fork clears the pointer, and not during this function.
        unsafe { &*POOL.load(Acquire) }
    }

    fn work(&self, job: Job, worker: usize) {
        // A worker inherits the mode of the thread that started it, and a team's threads are another library's.
        let _mode = StandardFloats::enter();
        // SAFETY: the job's owner is this thread, or is waiting for it to leave.
        let body = unsafe { &*job.body };
        for share in (worker..job.threads).chain(0..worker) {
            let (next, end) = (&self.next[share], job.start_of(share + 1));
            while next.load(Relaxed) < end
                && let Some(task) = Some(next.fetch_add(1, Relaxed)).filter(|&task| task < end)
            {
                body(task, worker);
            }
        }
    }

    fn serve(&self, worker: usize) {
        let (mut last_serial, mut idle_since) = (0, Instant::now());
        loop {
            let is_new = |state: u64| state & OPEN != 0 && state / SERIAL != last_serial;
            let enter = |state: u64| is_new(state).then_some(state + 1);
            if spin_until(|| is_new(self.state.load(Relaxed)))
                && let Ok(state) = self.state.fetch_update(Acquire, Relaxed, enter)
            {
                last_serial = state / SERIAL;
                // SAFETY: this worker is inside, so the job stays as it is.
                let job = unsafe { *self.job.get() }.filter(|job| worker < job.threads);
                job.into_iter().for_each(|job| self.work(job, worker));
                self.state.fetch_sub(1, Release);
                if job.is_some() {
                    idle_since = Instant::now();
                    continue;
                }
            }
            if idle_since.elapsed() < SPIN_TIME {
                thread::yield_now();
                continue;
            }
            self.is_parked[worker].store(true, SeqCst);
            let state = self.state.load(SeqCst);
            if state & OPEN == 0 || state / SERIAL == last_serial {
                thread::park();
            }
            self.is_parked[worker].store(false, Relaxed);
            idle_since = Instant::now();
        }
    }
}

/// A forked child has none of its parent's workers, so it starts a pool of its own.
fn forget_pool_in_forked_children() {
    static REGISTERED: Once = Once::new();
    #[cfg(unix)]
    REGISTERED.call_once(|| {
        extern "C" fn forget() {
            POOL.store(std::ptr::null_mut(), Release);
        }
        // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_runs_once_and_no_worker_number_is_shared() {
        let call = |threads: usize, tasks: usize| {
            let runs: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let busy: Vec<AtomicBool> = (0..threads).map(|_| AtomicBool::new(false)).collect();
            let clashes = AtomicUsize::new(0);
            parallel_for(threads, tasks, &|task, worker| {
                let is_own = busy.get(worker).is_some_and(|busy| !busy.swap(true, SeqCst));
                clashes.fetch_add(usize::from(!is_own), SeqCst);
                runs[task].fetch_add(1, SeqCst);
                thread::yield_now();
                busy.get(worker).into_iter().for_each(|busy| busy.store(false, SeqCst));
            });
            assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
            assert_eq!(clashes.load(SeqCst), 0);
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..300).for_each(|round| call(1 + round % 5, round % 23)));
            }
        });
    }
}
