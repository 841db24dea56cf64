//! How long each kernel of a run takes.
//!
//! A group's kernels alternate block by block on every thread, so no one interval belongs to a kernel. Each thread
//! adds up its time in each kernel, and the calling thread also clocks the steps. A kernel then gets the share of its
//! step's time that it has of the step's work.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use einjit_codegen::cpu::Probe;
use einjit_codegen::description::Description;

/// The cost of a probe is the least mean of this many batches of this many.
const CALIBRATION: u32 = 64;

thread_local! {
    static LAST_PROBE: Cell<Instant> = Cell::new(Instant::now());
    /// The step that this thread is in, if it is the caller.
    static STEP: Cell<Option<usize>> = const { Cell::new(None) };
    static THREAD: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed)
    };
}

/// The clocks of a [timed](super::CpuExecutable::timed) executable.
pub struct Timer {
    description: Description,
    /// Each kernel's step, counted from 1 through all parts. Step 0 is the time before the first kernel.
    steps: Vec<usize>,
    /// Nanoseconds in each step.
    elapsed: Vec<AtomicU64>,
    /// Nanoseconds in each kernel. Threads have separate counters, so that they do not share cache lines.
    busy: Vec<Vec<AtomicU64>>,
    probe_nanoseconds: u64,
}

macro_rules! on_probe {
    ($convention:literal) => {
        /// # Safety
        /// `probe` points to one from [`Timer::probe`], whose timer is alive.
        unsafe extern $convention fn on_probe(_: usize, _: usize, _: usize, probe: *const Probe) {
            // SAFETY: the caller's promise.
            unsafe { (*std::ptr::with_exposed_provenance::<Timer>((*probe).host)).record((*probe).kernel) };
        }
    };
}

#[cfg(target_arch = "x86_64")]
on_probe!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
on_probe!("C");

impl Timer {
    pub(super) fn new(description: Description, threads: usize) -> Arc<Self> {
        let mut steps = Vec::new();
        for (step, groups) in (1..).zip(description.groups.chunk_by(|a, b| (a.part, a.step) == (b.part, b.step))) {
            groups.iter().for_each(|group| steps.resize(group.kernels.end, step));
        }
        let counters = |count: usize| (0..count).map(|_| AtomicU64::new(0)).collect();
        let mut timer = Self {
            elapsed: counters(steps.last().map_or(1, |last| last + 1)),
            busy: (0..threads.max(1)).map(|_| counters(steps.len())).collect(),
            probe_nanoseconds: 0,
            steps,
            description,
        };
        let batch = |_| {
            let start = Instant::now();
            timer.measure(|| (0..CALIBRATION).for_each(|_| timer.record(0)));
            (start.elapsed() / CALIBRATION).as_nanos() as u64
        };
        timer.probe_nanoseconds = (0..CALIBRATION).map(batch).min().unwrap_or(0);
        timer.take();
        Arc::new(timer)
    }

    /// The kernels that it times.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Calls `run`, which is to run the timed executable on this thread.
    pub fn measure<T>(&self, run: impl FnOnce() -> T) -> T {
        STEP.set(Some(0));
        LAST_PROBE.set(Instant::now());
        let result = run();
        self.record(Probe::BLOCK_STARTS);
        STEP.set(None);
        result
    }

    /// The seconds in each kernel over the runs that were measured since the last call, and then those in none.
    pub fn take(&self) -> Vec<f64> {
        let take = |counter: &AtomicU64| counter.swap(0, Relaxed) as f64 * 1e-9;
        let elapsed: Vec<f64> = self.elapsed.iter().map(take).collect();
        let busy: Vec<f64> =
            (0..self.steps.len()).map(|kernel| self.busy.iter().map(|thread| take(&thread[kernel])).sum()).collect();
        let mut work = vec![f64::MIN_POSITIVE; elapsed.len()];
        self.steps.iter().zip(&busy).for_each(|(&step, busy)| work[step] += busy);
        self.steps.iter().zip(busy).map(|(&step, busy)| busy / work[step] * elapsed[step]).chain([elapsed[0]]).collect()
    }

    pub(super) fn probe(self: &Arc<Self>, kernel: usize) -> Probe {
        Probe {
            function: (on_probe as *const ()).expose_provenance(),
            next: 0,
            host: Arc::as_ptr(self).expose_provenance(),
            kernel,
        }
    }

    /// The time before a block starts goes to the step that the caller was last in, since it may have waited there.
    fn record(&self, kernel: usize) {
        let now = Instant::now();
        let nanoseconds = (now - LAST_PROBE.replace(now)).as_nanos() as u64;
        // At least 1, so that every kernel that has run shows.
        let nanoseconds = nanoseconds.saturating_sub(self.probe_nanoseconds).max(1);
        if let Some(busy) = self.busy[THREAD.with(|thread| *thread) % self.busy.len()].get(kernel) {
            busy.fetch_add(nanoseconds, Relaxed);
        }
        if let Some(last) = STEP.get() {
            let step = self.steps.get(kernel).copied().unwrap_or(last);
            STEP.set(Some(step));
            if let Some(elapsed) = self.elapsed.get(step) {
                elapsed.fetch_add(nanoseconds, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use einjit_codegen::cpu::Isa;
    use einjit_ir::Specialized;

    use super::*;
    use crate::cpu::{CpuExecutable, CpuOptions};

    #[test]
    fn probes_change_no_result() {
        // A prime number of rows leaves the group a short last block.
        let text = "input x: f32[1009, 64]\noutput y=softmax(x - max(x, axis=0), axis=1)";
        let program = Arc::new(Specialized::of(text.parse().unwrap()).unwrap());
        let options = CpuOptions { isa: Isa::select(None), threads: 3, memory_limit: None };
        let run = |executable: &CpuExecutable| {
            let mut x: Vec<f32> = (0..1009 * 64).map(|index| (index % 97) as f32 / 9.0).collect();
            let mut y = vec![0.0_f32; x.len()];
            // SAFETY: these are the program's input and output.
            unsafe { executable.run(&[x.as_mut_ptr().cast(), y.as_mut_ptr().cast()], None) }.unwrap();
            y
        };
        let (timed, timer) = CpuExecutable::timed(&program, &[&[64, 1]], options).unwrap();
        assert_eq!(timer.measure(|| run(&timed)), run(&CpuExecutable::new(&program, &[&[64, 1]], options).unwrap()));
        assert_eq!(timer.take().len(), timed.kernels() + 1);
    }
}
