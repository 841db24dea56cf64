//! The records of the steps that repeat: scans, and the slices of einsums.

use std::sync::Arc;

use super::{Builder, Machine, Runner, Scope};
use crate::cpu::clif::Walker;
use crate::cpu::functions::Function;
use crate::cpu::records::{Base, operand, part_call, repeat, scan, sharing};
use crate::cpu::recurrence::LoopCode;
use crate::cpu::{Probe, workers};
use crate::plan::recurrence::Scan;
use crate::plan::{Argument, Call, Loop};

/// The code of `scan` on as many threads as it has room for, and where its memory ends.
pub(in crate::cpu) fn code_of(scan: &Scan, machine: Machine, probe: Option<Probe>) -> (Arc<LoopCode>, usize) {
    let code = LoopCode::find_or_make(&scan.recurrence, Machine { limit: usize::MAX, ..machine }, probe);
    let end = code.memory.end.saturating_mul(scan.recurrence.blocks).saturating_add(scan.workspace);
    if end > machine.limit && machine.threads > 1 {
        code_of(scan, Machine { threads: 1, ..machine }, probe)
    } else {
        (code, end)
    }
}

impl Builder<'_> {
    /// Gives the record that takes a block through its steps, and the one that then stores its results.
    pub(super) fn add_scan(
        &mut self,
        scope: &Scope,
        scan: &Scan,
        code: Arc<LoopCode>,
        cycles_before: Option<f64>,
    ) -> [i64; 2] {
        let (position, first, memory) = (self.table.loops.len(), self.table.words.len(), code.memory);
        let mut record = [0; scan::WORDS];
        record[scan::TABLE] = self.add(&code.words).start;
        self.table
            .functions
            .extend(code.walkers.iter().map(|&(word, walker)| (first + word, Function::Walker(walker))));
        self.table
            .functions
            .extend(code.leaves.iter().map(|&(word, leaf)| (first + word, Function::OfLoop(position, leaf))));
        self.table.kernels.push(Runner::Loop(position));
        self.table.workers = self.table.workers.max(code.workers);
        self.probe = self.probe.map(|probe| Probe { kernel: probe.kernel + code.kernels.len(), ..probe });

        record[scan::STEPS] = scan.steps.map_or(i64::MAX, |steps| steps as i64);
        (record[scan::WORKSPACE], record[scan::BLOCK_BYTES]) = (scan.workspace as i64, memory.end as i64);
        (record[scan::BASES], record[scan::ARGUMENTS]) = (memory.bases as i64, memory.arguments as i64);
        record[scan::SCRATCH] = memory.scratch as i64;
        if let Some((before, _)) = cycles_before.zip(scan.steps) {
            (record[scan::PROGRESS], record[scan::CYCLES]) = (before as i64, scan.recurrence.cycles_per_step as i64);
        }
        let starts = [0, 1].map(|half| {
            (record[scan::CHUNKS], record[scan::CHUNKS_END]) = (code.chunks[half], code.chunks[half + 1]);
            record[scan::END] = self.end() + 8 * (scan::WORDS + scan.ports.len() * operand::STRIDES) as i64;
            let start = self.add(&record).start;
            record[scan::CYCLES] = 0;
            for port in &scan.ports {
                match *port {
                    Some((buffer, offset)) => self.add_address(scope, buffer, offset, std::iter::empty()),
                    None => drop(self.add(&[Base::Shared.slot(), 0])),
                }
            }
            start
        });
        self.table.loops.push(code);
        starts
    }

    pub(super) fn add_loop(&mut self, scope: &Scope, repeated: &Loop, cycles_before: f64) -> i64 {
        let mut plans = Vec::new();
        for (number, part) in repeated.parts.iter().enumerate() {
            let workers = workers::of_part(repeated, number, self.machine.threads);
            plans.push(self.add_plan(&part.plan, part.scratch, workers, false).0);
        }
        let calls = self.end();
        repeated.calls.iter().for_each(|call| self.add_part_call(scope, repeated, call, plans[call.part]));

        let (start, mut record) = (self.end(), [0; repeat::COUNTS]);
        record[repeat::ITERATIONS] = repeated.iterations();
        record[repeat::TERMS] = repeated.terms;
        record[repeat::WAVE] = repeated.wave;
        record[repeat::TERM_START] = repeated.total_start(repeated.totals);
        record[repeat::TERM_BYTES] = repeated.term_bytes;
        record[repeat::CALL_START] = repeated.calls_start();
        record[repeat::CALL_BYTES] = repeated.call_bytes;
        record[repeat::ADDRESS_BYTES] = repeated.address_bytes();
        record[repeat::PROGRESS] = cycles_before as usize;
        record[repeat::CYCLES] = (repeated.cycles() / repeated.iterations() as f64) as usize;
        (record[repeat::CALLS], record[repeat::CALLS_END]) = (calls as usize, start as usize);
        self.add_sharing(Walker::Part, repeated.at_once);
        let counts = repeated.axes.iter().rev().map(|axis| &axis.count);
        self.table.words.extend(record[sharing::WORDS..].iter().chain(counts).map(|&word| word as i64));
        start
    }

    fn add_part_call(&mut self, scope: &Scope, repeated: &Loop, call: &Call, plan: i64) {
        let moves = call.arguments.iter().any(|argument| matches!(argument, Argument::Moving { .. }));
        let (rank, mut record) = (if moves { repeated.axes.len() } else { 0 }, [0; part_call::WORDS]);
        record[part_call::PLAN] = plan;
        record[part_call::END] =
            self.end() + 8 * (part_call::WORDS + call.arguments.len() * (operand::STRIDES + rank)) as i64;
        record[part_call::MASK] = (call.period - 1) as i64;
        record[part_call::CLOSES] = call.closes.into();
        record[part_call::RANK] = rank as i64;
        self.add(&record);
        for argument in &call.arguments {
            let (base, offset) = match *argument {
                Argument::Moving { buffer, offset, ref strides } => {
                    self.add_address(scope, buffer, offset, strides.iter().copied());
                    continue;
                }
                Argument::Term => (Base::Own, 0),
                Argument::Total(index) => (Base::Shared, repeated.total_start(index)),
            };
            self.add(&[base.slot(), offset as i64]);
            self.table.words.extend(std::iter::repeat_n(0, rank));
        }
    }
}
