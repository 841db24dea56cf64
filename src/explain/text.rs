//! The plan as text.

use std::fmt::{self, Formatter};

use einjit_codegen::description::{Description, Group, Operation, Order};

use super::units::scaled;
use super::{blocks, memory_summary, work_summary};

pub(super) struct Plan<'a>(pub &'a Description);

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let description = self.0;
        let is_cut = !description.stages.is_empty();
        if is_cut {
            writeln!(f, "in parts, with {} bytes of scratch", description.scratch_bytes)?;
            description.stages.iter().try_for_each(|stage| writeln!(f, "  {stage}"))?;
        }
        writeln!(f, "{}\n{}", work_summary(description), memory_summary(description))?;
        description.unprotected.iter().try_for_each(|note| writeln!(f, "unprotected: {note}"))?;
        description.orders.iter().try_for_each(|order| write_order(f, order))?;
        for step in description.groups.chunk_by(|a, b| (a.part, a.step) == (b.part, b.step)) {
            let part = if is_cut { format!(" of part {}", step[0].part) } else { String::new() };
            writeln!(f, "\nstep {}{part}", step[0].step)?;
            step.iter().try_for_each(|group| self.write_group(f, group))?;
        }
        Ok(())
    }
}

impl Plan<'_> {
    fn write_group(&self, f: &mut Formatter<'_>, group: &Group) -> fmt::Result {
        let indent = if group.kernels.len() > 1 { "    " } else { "  " };
        if group.kernels.len() > 1 {
            writeln!(f, "  group in {}", blocks(group))?;
        }
        for number in group.kernels.clone() {
            let kernel = &self.0.kernels[number];
            let (flops, bytes) = (scaled(kernel.flops, "FLOP"), scaled(kernel.bytes, "B"));
            writeln!(f, "{indent}kernel k{number} {}: {flops}, {bytes} moved", kernel.loops)?;
            kernel.operations.iter().try_for_each(|operation| writeln!(f, "{indent}  {}", statement(operation)))?;
            for detail in [&kernel.formula, &kernel.operands, &kernel.schedule] {
                writeln!(f, "{indent}  | {detail}")?;
            }
        }
        Ok(())
    }
}

fn write_order(f: &mut Formatter<'_>, order: &Order) -> fmt::Result {
    writeln!(f, "\norder of {}\n  path {}", statement(&order.einsum), format!("{:?}", order.path).replace(' ', ""))?;
    order.steps.iter().try_for_each(|step| {
        let Operation { name, expression, .. } = &step.operation;
        let flops = scaled(if step.ty.dtype.is_complex() { 8.0 } else { 2.0 } * step.multiply_adds, "FLOP");
        writeln!(f, "  {name} = {expression}: {}, {flops}", step.ty)
    })
}

fn statement(operation: &Operation) -> String {
    let line = operation.line.map(|line| format!("  # line {line}")).unwrap_or_default();
    format!("{} = {}{line}", operation.name, operation.expression)
}
