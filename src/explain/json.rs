//! The plan as JSON.

use einjit_codegen::description::{ArrayKind, Description, Group, Operation, Order, OrderStep};
use serde_json::{Value, json};

use super::totals;

/// Keys may be added under one version. It changes if one is dropped or takes another meaning.
pub(crate) const VERSION: u32 = 1;

pub(super) fn plan(description: &Description) -> Value {
    let (flops, bytes) = totals(description);
    json!({
        "version": VERSION,
        "flops": count(flops),
        "bytes": count(bytes),
        "input_bytes": count(description.input_bytes),
        "output_bytes": count(description.output_bytes),
        "scratch_bytes": description.scratch_bytes,
        "stages": description.stages,
        "unprotected": description.unprotected,
        "orders": Value::from_iter(description.orders.iter().map(order)),
        "groups": Value::from_iter(description.groups.iter().map(group)),
        "kernels": Value::from_iter((0..description.kernels.len()).map(|number| kernel(description, number))),
    })
}

pub(crate) fn kernel(description: &Description, number: usize) -> Value {
    let kernel = &description.kernels[number];
    let array = |&position: &usize| {
        let array = &description.arrays[position];
        let kind = match array.kind {
            ArrayKind::Input => "input",
            ArrayKind::Output => "output",
            ArrayKind::Constant => "constant",
            ArrayKind::Shared => "shared",
            ArrayKind::Local => "local",
        };
        json!({ "name": array.name, "kind": kind, "type": array.ty.to_string() })
    };
    json!({
        "name": format!("k{number}"),
        "title": kernel.title,
        "operations": Value::from_iter(kernel.operations.iter().map(operation)),
        "loops": kernel.loops,
        "formula": kernel.formula,
        "operands": kernel.operands,
        "schedule": kernel.schedule,
        "reads": Value::from_iter(kernel.reads.iter().map(array)),
        "writes": array(&kernel.writes),
        "flops": count(kernel.flops),
        "bytes": count(kernel.bytes),
    })
}

/// An integer, unless it is too large for one.
pub(crate) fn count(number: f64) -> Value {
    if number < u64::MAX as f64 { json!(number as u64) } else { json!(number) }
}

fn order(order: &Order) -> Value {
    let step = |step: &OrderStep| {
        let (operation, ty) = (operation(&step.operation), step.ty.to_string());
        json!({ "operation": operation, "type": ty, "multiply_adds": count(step.multiply_adds) })
    };
    let steps = Value::from_iter(order.steps.iter().map(step));
    json!({ "einsum": operation(&order.einsum), "path": order.path, "steps": steps })
}

fn group(group: &Group) -> Value {
    let blocks = group.blocks.iter().map(|(length, extent)| json!({ "length": length, "extent": extent }));
    let (blocks, kernels) = (Value::from_iter(blocks), Value::from_iter(group.kernels.clone()));
    json!({ "part": group.part, "step": group.step, "blocks": blocks, "kernels": kernels })
}

fn operation(operation: &Operation) -> Value {
    json!({ "name": operation.name, "expression": operation.expression, "line": operation.line })
}
