//! The code that walks a program's [table](crate::cpu::records). It is the same for every program, so a new program costs
//! table entries and leaves, and no control code.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{AtomicRmwOp, Function, InstBuilder, MemFlagsData, Value};
use einjit_ir::Result;

use super::{Writer, function, host_signature, status_signature};
use crate::cpu::records::{Base, call, job, operand, plan, sharing, step, task};
use crate::kernel::MAX_OPERANDS;
use crate::plan::MAX_GRID_RANK;

/// The status of a run whose cancel flag was set.
pub const CANCELLED: usize = 1;
/// The status of a run whose check `i` failed is this plus `i`, and that check's word is the `i`th of the scratch.
pub const FIRST_CHECK: usize = 2;

/// Where a routine finds the address of the cancel flag: after those of its operands.
pub(super) const CONTROL_ARGUMENT: usize = MAX_OPERANDS;

/// The words that a step passes to its tasks. The first are the arguments of [`run_steps`].
pub(super) mod context {
    pub const OPERANDS: usize = 0;
    pub const SCRATCH: usize = 1;
    pub const PARALLEL: usize = 2;
    pub const CONTROL: usize = 3;
    pub const TABLE: usize = 4;
    pub const PLAN: usize = 5;
    pub const TASKS: usize = 6;
    /// In a loop: the call to make, and the first iteration of the wave.
    pub const CALL: usize = 7;
    pub const FIRST: usize = 8;
    pub const WORDS: usize = 9;
}

/// The words that workers share when they claim tasks.
mod claims {
    pub const BODY: usize = 0;
    pub const CONTEXT: usize = 1;
    pub const COUNT: usize = 2;
    pub const NEXT: usize = 3;
    pub const WORDS: usize = 4;
}

pub(super) fn is_cancelled(w: &mut Writer, flag: Value) -> Value {
    w.b.ins().atomic_load(I8, MemFlagsData::trusted(), flag)
}

/// `(operands, scratch, parallel, control, table, plan) -> status`
pub(super) fn run_steps() -> Result<Function> {
    function(status_signature(6)?, |w, parameters| {
        let &[_, scratch, parallel, control, table, plan] = parameters else { unreachable!("the signature has six") };
        let (context, zero) = (w.array(context::WORDS), w.word(0));
        parameters.iter().enumerate().for_each(|(index, &value)| w.put(context, index, value));
        let checks = w.get(plan, plan::CHECKS);
        w.count(zero, checks, |w, check| {
            let word = w.step(scratch, check, 8);
            w.put(word, 0, zero);
        });

        let (first, end) = (w.follow(table, plan, plan::STEPS), w.follow(table, plan, plan::STEPS_END));
        w.walk(first, end, |w, record| {
            let (tasks, count) = (w.follow(table, record, step::TASKS), w.get(record, step::COUNT));
            w.put(context, context::TASKS, tasks);
            share(w, record, parallel, context, count);
            let progress = w.get(record, step::PROGRESS);
            let after = w.begin_if(progress);
            w.put(control, 1, progress);
            w.go_on(after);
            w.plus(record, 8 * step::WORDS as i64)
        });

        let (stopped, status) = (is_cancelled(w, control), w.word(CANCELLED as i64));
        w.return_if(stopped, &[status]);
        w.count(zero, checks, |w, check| {
            let word = w.step(scratch, check, 8);
            let (failed, status) = (w.get(word, 0), w.plus(check, FIRST_CHECK as i64));
            w.return_if(failed, &[status]);
        });
        vec![zero]
    })
}

/// Runs `count` tasks as the first words of `record` say.
pub(super) fn share(w: &mut Writer, record: Value, parallel: Value, context: Value, count: Value) {
    let ([body, workers], zero) = ([sharing::BODY, sharing::WORKERS].map(|word| w.get(record, word)), w.word(0));
    let uses_threads = w.b.ins().select(workers, parallel, zero);
    let (done, serial) = (w.b.create_block(), w.begin_if(uses_threads));

    let (claim, claims) = (w.get(record, sharing::CLAIM), w.array(claims::WORDS));
    for (word, value) in
        [(claims::BODY, body), (claims::CONTEXT, context), (claims::COUNT, count), (claims::NEXT, zero)]
    {
        w.put(claims, word, value);
    }
    let [function, argument, tasks] =
        [(claim, body), (claims, context), (workers, count)].map(|(some, all)| w.b.ins().select(claim, some, all));
    let (parallel_for, host) = (w.get(parallel, 0), w.get(parallel, 1));
    w.call(parallel_for, &[host, function, argument, tasks]);
    w.b.ins().jump(done, &[]);

    w.b.switch_to_block(serial);
    w.count(zero, count, |w, index| w.call(body, &[context, index, zero]));
    w.go_on(done);
}

/// `(claims, worker, _)`. Where only some threads have memory, each task of the host's is one worker.
pub(super) fn run_claims() -> Result<Function> {
    function(host_signature(3)?, |w, parameters| {
        let &[claims, worker, _] = parameters else { unreachable!("the signature has three") };
        let [body, context, count] = [claims::BODY, claims::CONTEXT, claims::COUNT].map(|word| w.get(claims, word));
        let (next, one) = (w.plus(claims, 8 * claims::NEXT as i64), w.word(1));
        let claim = |w: &mut Writer| w.b.ins().atomic_rmw(I64, MemFlagsData::trusted(), AtomicRmwOp::Add, next, one);
        let first = claim(w);
        w.walk(first, count, |w, task| {
            w.call(body, &[context, task, worker]);
            claim(w)
        });
        Vec::new()
    })
}

/// `(context, task, worker)`
pub(super) fn run_task() -> Result<Function> {
    function(host_signature(3)?, |w, parameters| {
        let &[context, index, worker] = parameters else { unreachable!("the signature has three") };
        let [scratch, table, control, plan, tasks] =
            [context::SCRATCH, context::TABLE, context::CONTROL, context::PLAN, context::TASKS]
                .map(|word| w.get(context, word));
        let (workers, worker_bytes) = (w.follow(scratch, plan, plan::WORKERS), w.get(plan, plan::WORKER_BYTES));
        let own = w.multiply_add(worker, worker_bytes, workers);
        let staging = w.follow(own, plan, plan::STAGING);
        let (addresses, arguments) = (Addresses::new(w, context, own, MAX_GRID_RANK), w.array(CONTROL_ARGUMENT + 1));
        w.put(arguments, CONTROL_ARGUMENT, control);

        let record = w.step(tasks, index, 8 * task::WORDS as i64);
        let (job, first, end) =
            (w.follow(table, record, task::JOB), w.get(record, task::FIRST), w.get(record, task::END));
        let (rank, counts) = (w.get(job, job::RANK), w.plus(job, 8 * job::COUNTS as i64));
        w.count(first, end, |w, block| {
            let is_short = addresses.locate(w, block, counts, rank);
            let calls = w.step(job, is_short, 8 * (job::SHORT_CALLS - job::CALLS) as i64);
            let (first, end) = (w.follow(table, calls, job::CALLS), w.follow(table, calls, job::CALLS + 1));
            w.walk(first, end, |w, record| {
                // A routine may stop midway, and nothing must run on what it has left.
                let stopped = is_cancelled(w, control);
                w.return_if(stopped, &[]);
                let (first, end) = (w.plus(record, 8 * call::WORDS as i64), w.follow(table, record, call::END));
                addresses.resolve(w, [first, end], rank, arguments);
                let routine = w.follow(table, record, call::ROUTINE);
                w.call_chain(routine, [arguments, block, staging]);
                end
            });
        });
        Vec::new()
    })
}

/// Turns operands' records into addresses, for one point of a grid at a time.
pub(super) struct Addresses {
    operands: Value,
    /// The end of an array with each [`Base`].
    bases: Value,
    /// An array with the point's place along each axis.
    position: Value,
}

impl Addresses {
    pub fn new(w: &mut Writer, context: Value, own: Value, most_rank: usize) -> Self {
        let [operands, scratch, table] =
            [context::OPERANDS, context::SCRATCH, context::TABLE].map(|word| w.get(context, word));
        let bases = w.array(Base::COUNT);
        for (base, address) in [(Base::Shared, scratch), (Base::Own, own), (Base::Table, table)] {
            w.put(bases, base as usize, address);
        }
        Self { operands, bases: w.plus(bases, 8 * Base::COUNT as i64), position: w.array(most_rank) }
    }

    /// Moves to point number `point` of a grid with these `counts`. Gives 1 if that is the last along the innermost axis.
    pub fn locate(&self, w: &mut Writer, point: Value, counts: Value, rank: Value) -> Value {
        let (rest, zero) = (w.b.declare_var(I64), w.word(0));
        w.b.def_var(rest, point);
        w.put(self.position, 0, zero);
        w.count(zero, rank, |w, axis| {
            let [count, place] = [counts, self.position].map(|array| w.step(array, axis, 8));
            let (count, old) = (w.get(count, 0), w.b.use_var(rest));
            let (outer, own) = w.divide(old, count);
            w.put(place, 0, own);
            w.b.def_var(rest, outer);
        });
        // Without axes this reads the next record, and the answer does not matter.
        let (innermost, count) = (w.get(self.position, 0), w.get(counts, 0));
        let next = w.plus(innermost, 1);
        let is_last = w.b.ins().icmp(IntCC::Equal, next, count);
        w.b.ins().uextend(I64, is_last)
    }

    /// Fills the array `arguments` from the records between `first` and `end`.
    pub fn resolve(&self, w: &mut Writer, [first, end]: [Value; 2], rank: Value, arguments: Value) {
        let (argument, address, zero) = (w.b.declare_var(I64), w.b.declare_var(I64), w.word(0));
        w.b.def_var(argument, arguments);
        w.walk(first, end, |w, record| {
            let slot = w.get(record, operand::BASE);
            let is_ours = w.b.ins().icmp_imm_s(IntCC::SignedLessThan, slot, 0);
            let array = w.b.ins().select(is_ours, self.bases, self.operands);
            let slot = w.step(array, slot, 8);
            let base = w.get(slot, 0);
            let (start, strides) =
                (w.follow(base, record, operand::OFFSET), w.plus(record, 8 * operand::STRIDES as i64));
            w.b.def_var(address, start);
            w.count(zero, rank, |w, axis| {
                let [place, stride] = [self.position, strides].map(|array| w.step(array, axis, 8));
                let (place, stride, old) = (w.get(place, 0), w.get(stride, 0), w.b.use_var(address));
                let new = w.multiply_add(place, stride, old);
                w.b.def_var(address, new);
            });
            let (place, address) = (w.b.use_var(argument), w.b.use_var(address));
            w.put(place, 0, address);
            let next = w.plus(place, 8);
            w.b.def_var(argument, next);
            w.step(strides, rank, 8)
        });
    }
}
