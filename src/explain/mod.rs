//! A compiled program's [`Description`] as text, as JSON and as a picture. None of them knows the device.

pub(crate) mod json;
mod svg;
mod text;
pub(crate) mod units;

use einjit_codegen::description::{Description, Group};

use crate::Stage;
use units::{counted, scaled};

/// Shows [`Stage::Svg`], [`Stage::Json`] or else [`Stage::Plan`].
pub(crate) fn render(description: &Description, stage: Stage) -> String {
    match stage {
        Stage::Svg => svg::draw(description),
        Stage::Json => format!("{:#}\n", json::plan(description)),
        _ => text::Plan(description).to_string(),
    }
}

/// The flops and the bytes of all kernels.
pub(crate) fn totals(description: &Description) -> (f64, f64) {
    description.kernels.iter().fold((0.0, 0.0), |(flops, bytes), kernel| (flops + kernel.flops, bytes + kernel.bytes))
}

fn work_summary(description: &Description) -> String {
    let ((flops, bytes), groups) = (totals(description), &description.groups);
    let steps = groups.chunk_by(|a, b| (a.part, a.step) == (b.part, b.step)).count();
    let [kernels, groups, steps] =
        [(description.kernels.len(), "kernel"), (groups.len(), "group"), (steps, "step")].map(counted);
    format!("{kernels} in {groups} and {steps}: {}, {} moved", scaled(flops, "FLOP"), scaled(bytes, "B"))
}

fn memory_summary(description: &Description) -> String {
    let Description { input_bytes, output_bytes, scratch_bytes, .. } = *description;
    let [total, inputs, outputs] =
        [input_bytes + output_bytes + scratch_bytes as f64, input_bytes, output_bytes].map(|bytes| scaled(bytes, "B"));
    format!("peak memory {total}: {inputs} of inputs, {outputs} of outputs and {scratch_bytes} bytes of scratch")
}

/// How a group of several kernels is cut.
fn blocks(group: &Group) -> String {
    let axes: Vec<String> = group.blocks.iter().map(|(block, extent)| format!("{block} of {extent}")).collect();
    if axes.is_empty() { "one block".to_owned() } else { format!("blocks of [{}]", axes.join(", ")) }
}
