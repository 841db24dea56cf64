//! A kernel's loop nest over its cache blocks, specialized to its shapes and strides.
//!
//! A driver is `(operands, task, staging, functions)`. Its leaves follow it in `functions`: one for each variant of
//! a block, and then, if an operand is held, one that packs it for each variant.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, InstBuilder, Value};
use einjit_ir::Result;

use super::{Writer, function, signature, target};
use crate::cpu::schedule::Schedule;
use crate::kernel::Role;

/// The shapes that a block can have. Bit `i` of a variant says that it is the short one along `ragged[i]`, and the
/// next bit that earlier blocks have added to its results.
pub(in crate::cpu) struct Variants {
    pub ragged: Vec<usize>,
    pub accumulates: bool,
}

impl Variants {
    pub fn of(schedule: &Schedule) -> Self {
        let is_reduced = |&axis: &usize| schedule.kernel.axes[axis].role == Role::Reduced;
        Self {
            ragged: schedule.blocks.ragged_axes(&schedule.kernel),
            accumulates: schedule.blocks.combined.iter().any(is_reduced),
        }
    }

    pub fn count(&self) -> usize {
        1 << (self.ragged.len() + usize::from(self.accumulates))
    }

    /// The extents of a block of this variant, and whether it accumulates.
    pub fn block(&self, schedule: &Schedule, variant: usize) -> (Vec<usize>, bool) {
        let (mut extents, mut accumulates) = (schedule.blocks.extents.to_vec(), variant >> self.ragged.len() == 1);
        for (_, &axis) in self.ragged.iter().enumerate().filter(|(bit, _)| variant >> bit & 1 == 1) {
            extents[axis] = schedule.kernel.axes[axis].extent % extents[axis];
            // The last of several blocks is never the first, so that variant needs no code of its own.
            accumulates |= schedule.kernel.axes[axis].role == Role::Reduced;
        }
        (extents, accumulates)
    }
}

/// A block, as far as the enclosing loops have fixed it.
#[derive(Clone)]
struct Position {
    pointers: Vec<Value>,
    variant: Value,
}

struct Driver<'a> {
    schedule: &'a Schedule,
    variants: Variants,
}

pub(in crate::cpu) fn build(schedule: &Schedule) -> Result<Function> {
    let (driver, blocks) = (Driver { schedule, variants: Variants::of(schedule) }, &schedule.blocks);
    function(signature(&target()?, 4), |w, parameters| {
        let &[operands, task, staging, functions] = parameters else { unreachable!("the signature has four") };
        let start = Position {
            pointers: (0..schedule.kernel.operands.len()).map(|operand| w.get(operands, operand)).collect(),
            variant: w.word(0),
        };
        let arguments = w.array(start.pointers.len());
        let call = |w: &mut Writer, block: &Position, first_leaf: usize| {
            block.pointers.iter().enumerate().for_each(|(operand, &pointer)| w.put(arguments, operand, pointer));
            let slot = w.step(functions, block.variant, 8);
            let leaf = w.get(slot, first_leaf);
            w.call(leaf, &[arguments, task, staging, functions]);
        };
        let sweeps = blocks.sweep_ranges as i64;
        let (outer_range, sweep_range) = (w.b.ins().udiv_imm_u(task, sweeps), w.b.ins().urem_imm_u(task, sweeps));
        driver.each_block(w, &start, &blocks.outer, (outer_range, blocks.outer_ranges), &|w, outer| {
            driver.each_block(w, outer, &blocks.combined, (task, 1), &|w, held| {
                if blocks.held.is_some() {
                    call(w, held, 1 + driver.variants.count());
                }
                driver.each_block(w, held, &blocks.sweep, (sweep_range, blocks.sweep_ranges), &|w, block| {
                    call(w, block, 1)
                });
            });
        });
        Vec::new()
    })
}

impl Driver<'_> {
    /// Runs `body` on the blocks along `axes` that lie in one of `ranges` even ranges.
    fn each_block(
        &self,
        w: &mut Writer,
        outer: &Position,
        axes: &[usize],
        (range, ranges): (Value, usize),
        body: &dyn Fn(&mut Writer, &Position),
    ) {
        if axes.is_empty() {
            return body(w, outer);
        }
        let count = self.schedule.blocks.count(&self.schedule.kernel, axes) as i64;
        let [start, end] = [0, 1].map(|edge| {
            if ranges == 1 {
                return w.word(edge * count);
            }
            let range = w.plus(range, edge);
            let scaled = w.b.ins().imul_imm_s(range, count);
            w.b.ins().udiv_imm_u(scaled, ranges as i64)
        });
        w.count(start, end, |w, index| {
            let block = self.locate(w, outer.clone(), axes, index);
            body(w, &block);
        });
    }

    fn locate(&self, w: &mut Writer, mut block: Position, axes: &[usize], mut rest: Value) -> Position {
        let (kernel, blocks) = (&self.schedule.kernel, &self.schedule.blocks);
        let mark = |w: &mut Writer, variant: Value, holds: Value, bit: usize| {
            let marked = w.b.ins().bor_imm_u(variant, 1_i64 << bit);
            w.b.ins().select(holds, marked, variant)
        };
        for &axis in axes {
            let (count, mut index) = (blocks.count(kernel, &[axis]) as i64, rest);
            if Some(&axis) != axes.last() {
                rest = w.b.ins().udiv_imm_u(index, count);
                index = w.step(index, rest, -count);
            }
            for (operand, pointer) in block.pointers.iter_mut().enumerate() {
                let bytes = kernel.operands[operand].strides[axis]
                    * (blocks.extents[axis] * kernel.dtype_of(operand).size()) as i64;
                *pointer = w.step(*pointer, index, bytes);
            }
            if let Some(bit) = self.variants.ragged.iter().position(|&ragged| ragged == axis) {
                let is_last = w.b.ins().icmp_imm_s(IntCC::Equal, index, count - 1);
                block.variant = mark(w, block.variant, is_last, bit);
            }
            if kernel.axes[axis].role == Role::Reduced {
                block.variant = mark(w, block.variant, index, self.variants.ragged.len());
            }
        }
        block
    }
}
