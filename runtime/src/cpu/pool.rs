//! The process's thread pool. Workers spin briefly and then park, and the caller works too, so a fork and join
//! costs well under a microsecond. Each caller offers its tasks in a [slot](super::slot) of its own.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use einjit_codegen::Crew;

use super::cores::{cores, prefer_performance_cores};
use super::slot::{Padded, Seats, Slot, spin_until};
use super::{task_log, team};
use crate::StandardFloats;

/// The most threads that one call uses.
pub(super) const MAX_THREADS: usize = einjit_codegen::cpu::PARALLEL_WIDTH;
/// While so many calls share the workers, another runs on its own thread.
const MAX_CALLERS: usize = 32;
/// Waking a thread takes microseconds, so each thread of a job wakes only so many others.
const WAKES_EACH: usize = 8;

/// Longer than the gap between calls from a Python loop, and short beside another library's work.
const SPIN_TIME: Duration = Duration::from_micros(250);
/// The same once a compilation has begun. Its program runs next, and may be done before a parked worker is back.
const SPIN_TIME_FOR_COMPILER: Duration = Duration::from_millis(2);

/// Calls `(task, worker)`.
pub(super) type Body<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Default)]
struct Worker {
    /// It is set before `is_parked` ever is.
    thread: OnceLock<Thread>,
    is_parked: AtomicBool,
}

/// Since when a worker has had nothing to do.
struct Idle {
    since: Instant,
    compilations: usize,
}

impl Idle {
    fn new() -> Self {
        Self { since: Instant::now(), compilations: COMPILATIONS.load(Relaxed) }
    }

    fn expects_work(&self) -> bool {
        self.since.elapsed()
            < if COMPILATIONS.load(Relaxed) == self.compilations { SPIN_TIME } else { SPIN_TIME_FOR_COMPILER }
    }
}

struct Pool {
    /// They are made in order, as callers meet.
    slots: [OnceLock<Box<Slot>>; MAX_CALLERS],
    workers: [Padded<Worker>; MAX_THREADS - 1],
    started: AtomicUsize,
    starting: Mutex<()>,
}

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

static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);

/// The pool, for one compilation.
pub(crate) fn crew(threads: usize) -> Crew {
    COMPILATIONS.fetch_add(1, Relaxed);
    Crew { threads, run: |threads, tasks, body| parallel_for(threads, tasks, body) }
}

/// Calls `body(task, worker)` for each task, on up to `threads` threads with distinct `worker`s below that.
/// `body` must not unwind.
pub(super) fn parallel_for(threads: usize, tasks: usize, body: &Body) {
    if task_log::is_on() {
        return task_log::run(tasks, body);
    }
    let (pool, threads) = (Pool::get(), threads.min(tasks).min(thread_limit()).clamp(1, MAX_THREADS));
    let mut busy = 0;
    for slot in pool.slots.iter().take_while(|_| threads > 1) {
        match (slot.get_or_init(Slot::new).take(threads), team::current()) {
            (Err(theirs), _) => busy += theirs - 1,
            (Ok(owner), Some(team)) => return owner.hand_to(team, threads, tasks, body),
            (Ok(owner), None) => {
                let seats = pool.seats(threads, busy);
                return owner.share(seats, tasks, body, || pool.wake_after(seats, 0));
            }
        }
    }
    let _mode = StandardFloats::enter();
    (0..tasks).for_each(|task| body(task, 0));
}

impl Pool {
    fn get() -> &'static Self {
        if POOL.load(Acquire).is_null() {
            forget_pool_in_forked_children();
            let pool = Box::into_raw(Box::new(Self {
                slots: Default::default(),
                workers: std::array::from_fn(|_| Padded::default()),
                started: AtomicUsize::new(0),
                starting: Mutex::default(),
            }));
            if POOL.compare_exchange(std::ptr::null_mut(), pool, AcqRel, Acquire).is_err() {
                // SAFETY: it came from `into_raw` just now, and was never shared.
                drop(unsafe { Box::from_raw(pool) });
            }
        }
        // SAFETY: a published pool is never freed. Only a fork clears the pointer, and not during this function.
        unsafe { &*POOL.load(Acquire) }
    }

    /// Seats for a job beside others that want `busy` workers. It gets its own while there are cores for them.
    fn seats(&'static self, threads: usize, busy: usize) -> Seats {
        let helpers = threads - 1;
        let wanted = if busy == 0 { helpers } else { (busy + helpers).min(cores().min(MAX_THREADS) - 1).max(helpers) };
        if self.started.load(Acquire) < wanted {
            self.start(wanted);
        }
        let ring = self.started.load(Acquire).min(wanted);
        Seats { count: threads.min(ring + 1), first: busy.checked_rem(ring).unwrap_or(0), ring }
    }

    /// Starts workers until there are so many, or the system refuses.
    #[cold]
    fn start(&'static self, wanted: usize) {
        let _alone = self.starting.lock();
        for worker in self.started.load(Acquire)..wanted {
            if thread::Builder::new().name(format!("einjit-{}", worker + 1)).spawn(move || self.serve(worker)).is_err()
            {
                break;
            }
            self.started.store(worker + 1, Release);
        }
    }

    /// Wakes the workers that the thread in `seat` answers for.
    fn wake_after(&self, seats: Seats, seat: usize) {
        for seat in (WAKES_EACH * seat + 1..seats.count).take(WAKES_EACH) {
            let worker = &self.workers[seats.worker_in(seat)];
            if worker.is_parked.load(SeqCst) {
                worker.thread.get().into_iter().for_each(Thread::unpark);
            }
        }
    }

    fn serve(&self, worker: usize) {
        prefer_performance_cores();
        let own = &self.workers[worker];
        own.thread.get_or_init(thread::current);
        let (mut seen, mut idle) = ([0; MAX_CALLERS], Idle::new());
        let slots = || self.slots.iter().map_while(OnceLock::get);
        let has_news = |seen: &[u64]| slots().zip(seen).any(|(slot, &seen)| slot.has_news(seen));
        loop {
            if spin_until(|| has_news(&seen)) {
                // Every slot has its turn, so that no caller keeps the workers from another.
                let new = slots().zip(&mut seen).filter(|(slot, seen)| slot.has_news(**seen));
                let joined =
                    new.map(|(slot, seen)| slot.join(worker, seen, |seats, seat| self.wake_after(seats, seat)));
                if joined.filter(|&had_seat| had_seat).count() > 0 {
                    idle = Idle::new();
                    continue;
                }
            }
            if idle.expects_work() {
                thread::yield_now();
                continue;
            }
            own.is_parked.store(true, SeqCst);
            if !has_news(&seen) {
                thread::park();
            }
            own.is_parked.store(false, Relaxed);
            idle = Idle::new();
        }
    }
}

/// A forked child has none of its parent's workers, so it starts a pool of its own.
fn forget_pool_in_forked_children() {
    #[cfg(unix)]
    {
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        extern "C" fn forget() {
            POOL.store(std::ptr::null_mut(), Release);
        }
        // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
    }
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
            scope.spawn(|| (0..10).for_each(|round| call(20, 15 + round)));
        });
    }

    /// Whether so many tasks all run at the same time, which takes as many threads.
    fn tasks_meet(threads: usize) -> bool {
        let (arrived, all_met, start) = (AtomicUsize::new(0), AtomicBool::new(true), Instant::now());
        parallel_for(threads, threads, &|_, _| {
            arrived.fetch_add(1, SeqCst);
            // The limit only keeps a failure from hanging.
            while arrived.load(SeqCst) < threads && start.elapsed() < Duration::from_secs(60) {
                thread::sleep(Duration::from_millis(1));
            }
            all_met.fetch_and(arrived.load(SeqCst) == threads, SeqCst);
        });
        all_met.into_inner()
    }

    #[test]
    fn parked_workers_wake_each_other_and_help_a_second_caller() {
        let threads = 2 * WAKES_EACH + 3;
        for _ in 0..2 {
            assert!(tasks_meet(threads));
            thread::sleep(20 * SPIN_TIME);
        }
        let first_slot = Pool::get().slots[0].get_or_init(Slot::new);
        let _first_caller = std::iter::repeat_with(|| first_slot.take(2)).flatten().next();
        assert!(tasks_meet(threads));
    }
}
