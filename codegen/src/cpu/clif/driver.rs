//! The loops over a kernel's patches. They read its extents and strides from its routine's record.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, InstBuilder, Value};
use einjit_ir::Result;

use super::walker::{CONTROL_ARGUMENT, is_cancelled};
use super::{Writer, function, signature, target};
use crate::cpu::records::{axis, nest, routine};
use crate::kernel::MAX_OPERANDS;

/// A patch, as far as the enclosing loops have fixed it.
#[derive(Clone, Copy)]
struct Position {
    /// An array with the address of each operand.
    pointers: Value,
    variant: Value,
}

struct Driver {
    record: Value,
    operands: Value,
}

/// `(operands, task, staging, routine)`
pub(super) fn run_patches() -> Result<Function> {
    function(signature(&target()?, 4), |w, parameters| {
        let &[pointers, task, staging, record] = parameters else { unreachable!("the signature has four") };
        let (driver, zero) = (Driver { record, operands: w.get(record, routine::OPERANDS) }, w.word(0));
        let call = |w: &mut Writer, leaves: Value, patch: Position| {
            let slot = w.step(leaves, patch.variant, 8);
            let chain = w.follow(record, slot, 0);
            w.call_chain(chain, [patch.pointers, task, staging]);
        };
        let sweeps = w.get(record, routine::SWEEP + nest::RANGES);
        let (outer_range, sweep_range) = w.divide(task, sweeps);
        let [outer, combined, sweep] =
            [(routine::OUTER, outer_range), (routine::COMBINED, zero), (routine::SWEEP, sweep_range)]
                .map(|(nest, range)| (nest, driver.edges(w, nest, range)));
        let (leaves, control) = (w.follow(record, record, routine::LEAVES), w.get(pointers, CONTROL_ARGUMENT));
        driver.each_patch(w, Position { pointers, variant: zero }, outer, &|w, position| {
            driver.each_patch(w, position, combined, &|w, position| {
                // A task takes the combined axes whole, however long they are.
                let stopped = is_cancelled(w, control);
                w.return_if(stopped, &[]);
                let packers = w.get(record, routine::PACKERS);
                let after = w.begin_if(packers);
                let packers = w.b.ins().iadd(record, packers);
                call(w, packers, position);
                w.go_on(after);
                driver.each_patch(w, position, sweep, &|w, patch| call(w, leaves, patch));
            });
        });
        Vec::new()
    })
}

impl Driver {
    /// Where one of a nest's even ranges of patches starts and ends.
    fn edges(&self, w: &mut Writer, nest: usize, range: Value) -> [Value; 2] {
        let [patches, ranges] = [nest::PATCHES, nest::RANGES].map(|word| w.get(self.record, nest + word));
        [0, 1].map(|edge| {
            let range = w.plus(range, edge);
            let scaled = w.b.ins().imul(range, patches);
            w.divide(scaled, ranges).0
        })
    }

    fn each_patch(
        &self,
        w: &mut Writer,
        outer: Position,
        (nest, [start, end]): (usize, [Value; 2]),
        body: &dyn Fn(&mut Writer, Position),
    ) {
        let (pointers, zero) = (w.array(MAX_OPERANDS), w.word(0));
        w.count(start, end, |w, index| {
            let [rest, variant, source] = [index, outer.variant, outer.pointers].map(|value| {
                let variable = w.b.declare_var(I64);
                w.b.def_var(variable, value);
                variable
            });
            let [first, last] =
                [nest::AXES, nest::AXES_END].map(|word| w.follow(self.record, self.record, nest + word));
            w.walk(first, last, |w, record| {
                let (patches, old) = (w.get(record, axis::PATCHES), w.b.use_var(rest));
                let (outside, index) = w.divide(old, patches);
                w.b.def_var(rest, outside);

                let (from, strides) = (w.b.use_var(source), w.plus(record, 8 * axis::STRIDES as i64));
                w.count(zero, self.operands, |w, operand| {
                    let [from, stride, to] = [from, strides, pointers].map(|array| w.step(array, operand, 8));
                    let (pointer, stride) = (w.get(from, 0), w.get(stride, 0));
                    let moved = w.multiply_add(index, stride, pointer);
                    w.put(to, 0, moved);
                });
                w.b.def_var(source, pointers);

                let next = w.plus(index, 1);
                let is_last = w.b.ins().icmp(IntCC::Equal, next, patches);
                for (holds, word) in [(is_last, axis::IF_LAST), (index, axis::IF_LATER)] {
                    let (bits, old) = (w.get(record, word), w.b.use_var(variant));
                    let bits = w.b.ins().select(holds, bits, zero);
                    let new = w.b.ins().bor(old, bits);
                    w.b.def_var(variant, new);
                }
                w.step(strides, self.operands, 8)
            });
            let position = Position { pointers: w.b.use_var(source), variant: w.b.use_var(variant) };
            body(w, position);
        });
    }
}
