//! Timing single kernels. A probe is one more call in a job's list, so the machine code is that of any other run.

use super::Artifact;
use super::table::{Table, call, header, job, step, task};

/// What a probe's function finds behind the last of its four arguments. The others mean nothing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Probe {
    /// The function's own address.
    pub function: usize,
    /// Any word.
    pub host: usize,
    /// The number of the kernel that has just run on this thread, or [`Self::BLOCK_STARTS`].
    pub kernel: usize,
}

impl Probe {
    /// No kernel has run yet on this block.
    pub const BLOCK_STARTS: usize = usize::MAX;
}

impl Artifact {
    /// Has runs call `first.function` at the start of each block and after each kernel on it. Kernels are numbered
    /// from `first.kernel`, in the order of their description.
    pub fn add_probes(&mut self, first: Probe) {
        let (table, mut next) = (&mut self.table, first);
        let start = table.add_probe(Probe { kernel: Probe::BLOCK_STARTS, ..first });
        for (record, kernels) in table.jobs().into_iter().zip(self.calls.iter().flatten().map(Vec::len)) {
            let probes: Vec<i64> =
                (0..kernels).map(|member| table.add_probe(Probe { kernel: next.kernel + member, ..next })).collect();
            next.kernel += kernels;
            for list in [job::CALLS, job::SHORT_CALLS] {
                let (mut old, new) = (table.follow(record + list), table.next_offset());
                table.add_call(start, 0..0);
                for &probe in &probes {
                    let end = table.follow(old + call::END);
                    table.add_call(table.words[old + call::FUNCTIONS], old + call::WORDS..end);
                    table.add_call(probe, 0..0);
                    old = end;
                }
                (table.words[record + list], table.words[record + list + 1]) = (new, table.next_offset());
            }
        }
    }
}

impl Table {
    /// The position of the record that this word names.
    fn follow(&self, word: usize) -> usize {
        self.words[word] as usize / 8
    }

    fn next_offset(&self) -> i64 {
        8 * self.words.len() as i64
    }

    /// The position of each group's job, in order.
    fn jobs(&self) -> Vec<usize> {
        let steps = (self.follow(header::STEPS)..self.follow(header::STEPS_END)).step_by(step::WORDS);
        let tasks = |step: usize| {
            (self.follow(step + step::TASKS)..).step_by(task::WORDS).take(self.words[step + step::COUNT] as usize)
        };
        let mut jobs: Vec<usize> = steps.flat_map(tasks).map(|task| self.follow(task + task::JOB)).collect();
        jobs.dedup();
        jobs
    }

    fn add_probe(&mut self, probe: Probe) -> i64 {
        let offset = self.next_offset();
        self.words.extend([probe.function, probe.host, probe.kernel].map(|word| word as i64));
        offset
    }

    /// Adds a call of `functions`, with a copy of the `operands` at these positions.
    fn add_call(&mut self, functions: i64, operands: std::ops::Range<usize>) {
        let end = self.next_offset() + 8 * (call::WORDS + operands.len()) as i64;
        self.words.extend([functions, end]);
        self.words.extend_from_within(operands);
    }
}
