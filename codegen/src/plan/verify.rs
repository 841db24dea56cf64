//! The invariants of a plan. Builds with debug assertions check every plan, so the tests and the fuzzer do.
//!
//! 1. Each kernel keeps [its own](Kernel::verify).
//! 2. A member has each axis of its group's grid as a parallel axis, and only the last ends in a short block.
//! 3. An access has its buffer's type and stays inside it. Inputs are the caller's business.
//! 4. No kernel writes an input or a constant, and each output with elements is written.
//! 5. Scratch memory is read only after an earlier step, or an earlier member of the same group, has written it.
//! 6. Shared buffers lie inside the scratch memory. Those that are alive together are apart, unless an elementwise
//!    kernel writes one over the other. A loop's workspace lies above them.
//! 7. A loop's calls give each part its inputs and its output, and its first call is made in every iteration.
//! 8. A scan's calls do the same, and write none of its operands. The parts of both keep all of this.

use std::collections::BTreeMap;

use super::loops::{Argument, Loop};
use super::recurrence::{Place, Scan};
use super::{Group, Plan, Step};
use crate::kernel::{Access, BufferId, Kernel, Role, Storage, ensure};

impl Plan {
    pub(super) fn verify(&self) -> Result<(), String> {
        let mut is_written = vec![false; self.buffers.len()];
        let mut lifetimes = vec![None; self.buffers.len()];
        for (number, step) in self.steps.iter().enumerate() {
            let (mut read, mut written) = (Vec::new(), Vec::new());
            for group in step.groups() {
                let first = written.len();
                self.verify_group(group).map_err(|cause| format!("step {number}: {cause}"))?;
                for kernel in group.members.iter().map(|member| &member.kernel) {
                    let reads = kernel.reads().iter().map(|access| access.buffer);
                    read.extend(reads.filter(|id| !written[first..].contains(id)));
                    written.push(kernel.result().buffer);
                }
            }
            if let Step::Loop(repeated) = step {
                verify_calls(repeated)?;
                for call in &repeated.calls {
                    for (position, argument) in call.arguments.iter().enumerate() {
                        let &Argument::Moving { buffer, .. } = argument else { continue };
                        if position + 1 == call.arguments.len() { &mut written } else { &mut read }.push(buffer);
                    }
                }
            }
            if let Step::Scan(scan) = step {
                verify_scan(scan)?;
                for (ports, ids) in
                    [(&scan.ports[..scan.operands], &mut read), (&scan.ports[scan.operands..], &mut written)]
                {
                    ids.extend(ports.iter().flatten().map(|port| port.0));
                }
            }
            for id in &read {
                let is_scratch = matches!(self.storage(*id), Storage::Shared | Storage::Kept | Storage::Local);
                ensure!(!is_scratch || is_written[id.index()], "step {number} reads {id:?} before it is written");
            }
            for id in &written {
                let is_fixed = matches!(self.storage(*id), Storage::Input(_) | Storage::Constant(_));
                ensure!(!is_fixed, "step {number} writes {id:?}, which is read-only");
                is_written[id.index()] = true;
            }
            for id in read.iter().chain(&written) {
                lifetimes[id.index()].get_or_insert((number, number)).1 = number;
            }
        }
        for (buffer, is_written) in self.buffers.iter().zip(is_written) {
            let is_needed = matches!(buffer.storage, Storage::Output(_)) && buffer.elements() > 0;
            ensure!(is_written || !is_needed, "{:?} is never written", buffer.storage);
        }
        self.verify_memory(&lifetimes)
    }

    fn storage(&self, id: BufferId) -> &Storage {
        &self.buffers[id.index()].storage
    }

    fn verify_group(&self, group: &Group) -> Result<(), String> {
        let is_even = group.grid.iter().rev().skip(1).all(|axis| axis.extent.is_multiple_of(axis.block));
        ensure!(is_even, "an outer axis of the grid ends in a short block");
        for member in &group.members {
            let kernel = &member.kernel;
            let mut block = kernel.clone();
            for (&own, axis) in member.grid_axes.iter().zip(&group.grid) {
                let is_shared = kernel.axes_of(Role::Parallel).any(|axis| axis == own);
                ensure!(is_shared && kernel.axes[own].extent == axis.extent, "axis {own} is not the grid's");
                block.axes[own].extent = axis.block;
            }
            block.verify()?;
            for (operand, access) in kernel.operands.iter().enumerate() {
                let buffer = &self.buffers[access.buffer.index()];
                ensure!(buffer.dtype == kernel.dtype_of(operand), "x{operand} is not of its buffer's type");
                let is_inside = match buffer.storage {
                    Storage::Input(_) => true,
                    // An epilogue's is a register.
                    Storage::Local => group.has_epilogue || stays_within(&block, access, buffer.elements()),
                    _ => stays_within(kernel, access, buffer.elements()),
                };
                ensure!(is_inside, "x{operand} leaves its buffer of shape {:?}", buffer.shape);
            }
        }
        Ok(())
    }

    /// `lifetimes` has the first and the last step that uses each buffer.
    fn verify_memory(&self, lifetimes: &[Option<(usize, usize)>]) -> Result<(), String> {
        let (mut born, mut dead) = (vec![Vec::new(); self.steps.len()], vec![Vec::new(); self.steps.len()]);
        for (id, (buffer, lifetime)) in self.buffers.iter().zip(lifetimes).enumerate() {
            if let (Storage::Shared | Storage::Kept, Some((first, last)), 1..) =
                (&buffer.storage, lifetime, buffer.bytes())
            {
                born[*first].push(id);
                dead[*last].push(id);
            }
        }
        // By start: the end and the owner.
        let mut alive = BTreeMap::<usize, (usize, usize)>::new();
        for (number, step) in self.steps.iter().enumerate() {
            let may_overwrite =
                matches!(step.groups(), [Group { members, .. }] if members.len() == 1 && members[0].kernel.is_map());
            for &id in &born[number] {
                let start = self.memory.offsets[id];
                let end = start + self.buffers[id].bytes();
                ensure!(start >= 8 * self.checks.len() && end <= self.memory.shared_bytes, "buffer {id} is misplaced");
                if let Some((&other_start, &(other_end, other))) = alive.range(..end).next_back() {
                    let replaces =
                        may_overwrite && (other_start, other_end) == (start, end) && dead[number].contains(&other);
                    ensure!(other_end <= start || replaces, "buffers {other} and {id} overlap in step {number}");
                }
                alive.insert(start, (end, id));
            }
            let workspace = match step {
                Step::Groups(_) => usize::MAX,
                Step::Loop(repeated) => repeated.workspace,
                Step::Scan(scan) => scan.workspace,
            };
            let end = alive.last_key_value().map_or(8 * self.checks.len(), |(_, &(end, _))| end);
            ensure!(end <= workspace, "the workspace of step {number} overlaps a buffer");
            for id in &dead[number] {
                let start = self.memory.offsets[*id];
                if alive.get(&start).is_some_and(|(_, owner)| owner == id) {
                    alive.remove(&start);
                }
            }
        }
        Ok(())
    }
}

fn stays_within(kernel: &Kernel, access: &Access, elements: usize) -> bool {
    let steps = access.strides.iter().zip(&kernel.axes).map(|(&stride, axis)| (stride, axis.extent));
    let steps = steps.chain(access.gather.map(|gather| (gather.stride, gather.extent)));
    let reaches = steps.map(|(stride, extent)| i128::from(stride) * (extent as i128 - 1));
    let start = i128::from(access.offset);
    let (first, last) =
        reaches.fold((start, start), |(first, last), reach| (first + reach.min(0), last + reach.max(0)));
    first >= 0 && last < elements as i128
}

fn verify_calls(repeated: &Loop) -> Result<(), String> {
    ensure!(repeated.calls.first().is_some_and(|call| call.period == 1), "a loop's first call skips iterations");
    ensure!(repeated.iterations().is_multiple_of(repeated.terms), "a loop ends within a sum");
    for call in &repeated.calls {
        ensure!(call.arguments.len() == repeated.parts[call.part].plan.inputs + 1, "a call lacks an argument");
        ensure!(call.period.is_power_of_two(), "a call has a period of {}", call.period);
    }
    repeated.parts.iter().try_for_each(|part| part.plan.verify())
}

fn verify_scan(scan: &Scan) -> Result<(), String> {
    let recurrence = &scan.recurrence;
    ensure!(scan.ports.len() == recurrence.ports, "a scan lacks a port");
    ensure!(recurrence.chunks.last().is_some_and(|chunk| chunk.steps == 1), "a scan cannot take every length");
    for call in recurrence.calls() {
        let plan = &recurrence.parts[call.part].plan;
        ensure!(call.arguments.len() == plan.inputs + plan.outputs(), "a call lacks an argument");
        let is_operand = |place: &Place| place.port.is_some_and(|port| port < scan.operands);
        ensure!(!call.arguments[plan.inputs..].iter().any(is_operand), "a part writes an operand of its scan");
    }
    recurrence.parts.iter().try_for_each(|part| part.plan.verify())
}

#[cfg(test)]
mod tests {
    use einjit_ir::Specialized;

    use super::*;

    fn verdict(damage: impl FnOnce(&mut Plan)) -> String {
        let text = "input x: f32[64, 64]\nh = exp(matmul(x, x))\ng = matmul(h, h)\noutput y = matmul(matmul(g, h), g)";
        let program = Specialized::of(text.parse().unwrap()).unwrap();
        let mut plan = crate::plan::plan(&program, &[&[64, 1]], &crate::cpu::TARGET, None).unwrap();
        damage(&mut plan);
        plan.verify().unwrap_err()
    }

    fn last_kernel(plan: &mut Plan) -> &mut Kernel {
        let Some(Step::Groups(groups)) = plan.steps.last_mut() else { panic!("there is no loop") };
        &mut groups[0].members.last_mut().unwrap().kernel
    }

    #[test]
    fn damaged_plans_are_refused() {
        assert!(verdict(|plan| plan.steps.reverse()).contains("before it is written"));
        assert!(verdict(|plan| drop(plan.steps.pop())).contains("never written"));
        assert!(verdict(|plan| plan.memory.offsets.fill(0)).contains("overlap"));
        assert!(verdict(|plan| plan.memory.shared_bytes -= 64).contains("misplaced"));
        assert!(verdict(|plan| last_kernel(plan).operands[0].offset += 1).contains("leaves its buffer"));
        assert!(verdict(|plan| last_kernel(plan).operands[0].strides.fill(1)).contains("reduced axis"));
        assert!(verdict(|plan| last_kernel(plan).operands[0].strides.fill(0)).contains("parallel axis"));
        assert!(verdict(|plan| drop(last_kernel(plan).operands.pop())).contains("not an operand"));
    }
}
