//! The code that walks a program's [table](crate::cpu::table). It is the same for every program, which is what
//! keeps compile time flat for programs of many thousands of kernels.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, Value};
use einjit_ir::Result;

use super::{Writer, function, signature, target};
use crate::cpu::table::{Base, call, header, job, operand, step, task};
use crate::cpu::{CANCELLED, FIRST_CHECK};
use crate::kernel::MAX_OPERANDS;
use crate::plan::GRID_RANK;

/// The words that a step passes to its tasks.
mod context {
    pub const OPERANDS: usize = 0;
    pub const SCRATCH: usize = 1;
    pub const TABLE: usize = 2;
    pub const CANCEL: usize = 3;
    pub const TASKS: usize = 4;
    pub const WORDS: usize = 5;
}

/// `parameters` words in, and a status out.
pub(in crate::cpu) fn status_signature(parameters: usize) -> Result<Signature> {
    Ok(Signature { returns: vec![AbiParam::new(I64)], ..signature(&target()?, parameters) })
}

fn is_cancelled(w: &mut Writer, flag: Value) -> Value {
    w.b.ins().atomic_load(I8, MemFlagsData::trusted(), flag)
}

/// The address of the part of the table that word `index` of `record` names.
fn follow(w: &mut Writer, table: Value, record: Value, index: usize) -> Value {
    let offset = w.get(record, index);
    w.b.ins().iadd(table, offset)
}

/// `(operands, scratch, parallel, cancel, table) -> status`
pub(in crate::cpu) fn run_steps() -> Result<Function> {
    function(status_signature(5)?, |w, parameters| {
        let &[operands, scratch, parallel, cancel, table] = parameters else { unreachable!("the signature has five") };
        let (shared, zero) = (w.array(context::WORDS), w.word(0));
        for (index, value) in [
            (context::OPERANDS, operands),
            (context::SCRATCH, scratch),
            (context::TABLE, table),
            (context::CANCEL, cancel),
        ] {
            w.put(shared, index, value);
        }
        let checks = w.get(table, header::CHECKS);
        w.count(zero, checks, |w, check| {
            let word = w.step(scratch, check, 8);
            w.put(word, 0, zero);
        });

        let (first, end) = (follow(w, table, table, header::STEPS), follow(w, table, table, header::STEPS_END));
        w.walk(first, end, |w, record| {
            let (tasks, count, body) =
                (follow(w, table, record, step::TASKS), w.get(record, step::COUNT), w.get(table, header::RUN_TASK));
            w.put(shared, context::TASKS, tasks);
            let wants_threads = w.get(record, step::IS_PARALLEL);
            let uses_threads = w.b.ins().select(wants_threads, parallel, zero);
            let (done, serial) = (w.b.create_block(), w.begin_if(uses_threads));
            let (parallel_for, host) = (w.get(parallel, 0), w.get(parallel, 1));
            w.call(parallel_for, &[host, body, shared, count]);
            w.b.ins().jump(done, &[]);
            w.b.switch_to_block(serial);
            w.count(zero, count, |w, index| w.call(body, &[shared, index, zero]));
            w.go_on(done);
            w.plus(record, 8 * step::WORDS as i64)
        });

        let (stopped, status) = (is_cancelled(w, cancel), w.word(CANCELLED as i64));
        w.return_if(stopped, &[status]);
        w.count(zero, checks, |w, check| {
            let word = w.step(scratch, check, 8);
            let (failed, status) = (w.get(word, 0), w.plus(check, FIRST_CHECK as i64));
            w.return_if(failed, &[status]);
        });
        vec![zero]
    })
}

/// `(context, task, worker)`
pub(in crate::cpu) fn run_task() -> Result<Function> {
    function(signature(&target()?, 3), |w, parameters| {
        let &[shared, index, worker] = parameters else { unreachable!("the signature has three") };
        let [operands, scratch, table, cancel, tasks] =
            [context::OPERANDS, context::SCRATCH, context::TABLE, context::CANCEL, context::TASKS]
                .map(|index| w.get(shared, index));
        let (workers, worker_bytes) = (follow(w, scratch, table, header::WORKERS), w.get(table, header::WORKER_BYTES));
        let own = w.b.ins().imul(worker, worker_bytes);
        let local = w.b.ins().iadd(workers, own);
        let staging = follow(w, local, table, header::STAGING);
        let (bases, arguments) = (w.array(Base::COUNT), w.array(MAX_OPERANDS));
        for (base, address) in [(Base::Shared, scratch), (Base::Local, local), (Base::Table, table)] {
            w.put(bases, base as usize, address);
        }
        let bases_end = w.plus(bases, 8 * Base::COUNT as i64);

        let record = w.step(tasks, index, 8 * task::WORDS as i64);
        let (job, first, end) =
            (follow(w, table, record, task::JOB), w.get(record, task::FIRST), w.get(record, task::END));
        w.count(first, end, |w, block| {
            let stopped = is_cancelled(w, cancel);
            w.return_if(stopped, &[]);
            let (position, is_short) = locate(w, job, block);
            let calls = w.step(job, is_short, 8 * (job::SHORT_CALLS - job::CALLS) as i64);
            let (first, end) = (follow(w, table, calls, job::CALLS), follow(w, table, calls, job::CALLS + 1));
            w.walk(first, end, |w, record| {
                let (first, end) = (w.plus(record, 8 * call::WORDS as i64), follow(w, table, record, call::END));
                let argument = w.b.declare_var(I64);
                w.b.def_var(argument, arguments);
                w.walk(first, end, |w, record| {
                    let slot = w.get(record, operand::BASE);
                    let is_ours = w.b.ins().icmp_imm_s(IntCC::SignedLessThan, slot, 0);
                    let array = w.b.ins().select(is_ours, bases_end, operands);
                    let slot = w.step(array, slot, 8);
                    let base = w.get(slot, 0);
                    let mut address = follow(w, base, record, operand::OFFSET);
                    for (axis, &index) in position.iter().enumerate() {
                        let stride = w.get(record, operand::STRIDES + axis);
                        let offset = w.b.ins().imul(index, stride);
                        address = w.b.ins().iadd(address, offset);
                    }
                    let place = w.b.use_var(argument);
                    w.put(place, 0, address);
                    let next = w.plus(place, 8);
                    w.b.def_var(argument, next);
                    w.plus(record, 8 * operand::WORDS as i64)
                });
                let functions = follow(w, table, record, call::FUNCTIONS);
                let routine = w.get(functions, 0);
                w.call(routine, &[arguments, block, staging, functions]);
                end
            });
        });
        Vec::new()
    })
}

/// A block's position in its job's grid, and 1 if it is the last along the innermost axis.
fn locate(w: &mut Writer, job: Value, block: Value) -> ([Value; GRID_RANK], Value) {
    let (mut position, mut rest) = ([block; GRID_RANK], block);
    for axis in (1..GRID_RANK).rev() {
        let count = w.get(job, job::COUNTS + axis);
        let outer = w.b.ins().udiv(rest, count);
        let whole = w.b.ins().imul(outer, count);
        (position[axis], rest) = (w.b.ins().isub(rest, whole), outer);
    }
    position[0] = rest;
    let (next, count) = (w.plus(position[GRID_RANK - 1], 1), w.get(job, job::COUNTS + GRID_RANK - 1));
    let is_last = w.b.ins().icmp(IntCC::Equal, next, count);
    (position, w.b.ins().uextend(I64, is_last))
}
