//! From a plan to its [`Description`].

use einjit_ir::internal::Statement;
use einjit_ir::{Specialized, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::loops::{Loop, Part};
use super::operations::Operations;
use super::{Plan, Scan, Step, display};
use crate::description::{self, Array, ArrayKind, Description, Operation};
use crate::kernel::{Access, Buffer, BufferId, Kernel, Node, Storage};

impl Plan {
    /// This plan of `program`. `schedules` has the device's text for each kernel: step by step, with a loop's parts in
    /// place of the loop, and group by group.
    pub fn describe(
        &self,
        program: &Specialized,
        scratch_bytes: usize,
        mut schedules: impl Iterator<Item = String>,
    ) -> Description {
        let program = self.rewritten.as_ref().unwrap_or(program);
        let mut description = Description::new(program, scratch_bytes);
        let (inputs, outputs) = (program.program().input_names().collect::<Vec<_>>(), program.program().output_names());
        let arrays = self.arrays(|position| inputs[position].to_owned(), |position| outputs[position].clone());
        self.add_to(&mut description, program, arrays, 1, &mut schedules);
        description
    }

    /// Adds a plan that runs `runs` times in a call.
    fn add_to(
        &self,
        description: &mut Description,
        program: &Specialized,
        arrays: Vec<Array>,
        runs: usize,
        schedules: &mut dyn Iterator<Item = String>,
    ) {
        let (operations, first_array) = (Operations::new(program, &self.provenance), description.arrays.len());
        let position = |access: &Access| first_array + access.buffer.index();
        let is_among_loops = !self.is_straight();
        description.arrays.extend(arrays);
        for steps in self.steps.chunk_by(are_both_groups) {
            if let [Step::Loop(repeated)] = steps {
                description.stages.push(stage(repeated, operations.statement(repeated.value), description.parts));
                for (number, Part { plan, .. }) in repeated.parts.iter().enumerate() {
                    let arrays = plan.arrays(|position| format!("operand{position}"), |_| "result".to_owned());
                    plan.add_to(description, program, arrays, repeated.runs(number), schedules);
                }
                continue;
            }
            if let [Step::Scan(scan)] = steps {
                description.stages.push(scan_stage(scan, operations.statement(scan.value), description.parts));
                for (number, part) in scan.recurrence.parts.iter().enumerate() {
                    let arrays = part
                        .plan
                        .arrays(|position| format!("operand{position}"), |position| format!("result{position}"));
                    let runs = runs.saturating_mul(scan.runs(number));
                    part.plan.add_to(description, program.body(scan.value), arrays, runs, schedules);
                }
                continue;
            }
            let part = description.parts;
            description.parts += 1;
            description.stages.extend(is_among_loops.then(|| format!("part {part} once")));
            for (step, group) in
                (0..).zip(steps).flat_map(|(step, all)| all.groups().iter().map(move |one| (step, one)))
            {
                let (first, mut touched) = (description.kernels.len(), FxHashMap::default());
                for kernel in group.members.iter().map(|member| &member.kernel) {
                    // A guarded kernel mends rare cases, and is skipped on ordinary data.
                    let runs = if kernel.guard.is_some() { 0.0 } else { runs as f64 };
                    let mut reads: Vec<usize> = kernel.reads().iter().map(position).collect();
                    reads.sort_unstable();
                    reads.dedup();
                    let operations = operations.of(kernel.origin);
                    description.kernels.push(description::Kernel {
                        title: title(kernel, &operations),
                        operations,
                        loops: display::loops(kernel),
                        formula: display::formula(kernel),
                        operands: display::operands(kernel, &description.arrays[first_array..]),
                        schedule: schedules.next().unwrap_or_default(),
                        flops: runs * flops(kernel),
                        bytes: runs * self.new_bytes(kernel, &mut touched),
                        reads,
                        writes: position(kernel.result()),
                    });
                }
                let blocks = group.grid.iter().map(|axis| (axis.block, axis.extent)).collect();
                let kernels = first..description.kernels.len();
                description.groups.push(description::Group { part, step, blocks, kernels });
            }
        }
        description.orders.extend(operations.into_orders());
    }

    fn arrays(&self, input_name: impl Fn(usize) -> String, output_name: impl Fn(usize) -> String) -> Vec<Array> {
        let array = |(id, buffer): (usize, &Buffer)| {
            let (name, kind) = match buffer.storage {
                Storage::Input(position) => (input_name(position), ArrayKind::Input),
                Storage::Output(position) => (output_name(position), ArrayKind::Output),
                Storage::Fault(position) => (format!("check{position}"), ArrayKind::Shared),
                Storage::Constant(_) => (format!("constant{id}"), ArrayKind::Constant),
                Storage::Shared | Storage::Kept => (format!("shared{id}"), ArrayKind::Shared),
                Storage::Local => (format!("local{id}"), ArrayKind::Local),
            };
            Array { name, ty: TensorType::new(buffer.dtype, &buffer.shape), kind }
        };
        self.buffers.iter().enumerate().map(array).collect()
    }

    /// `touched` counts the elements of each buffer that the kernel's group has touched, and has its accesses so far.
    fn new_bytes<'a>(
        &self,
        kernel: &'a Kernel,
        touched: &mut FxHashMap<BufferId, (f64, FxHashSet<&'a Access>)>,
    ) -> f64 {
        let mut bytes = 0.0;
        for access in &kernel.operands {
            let (buffer, (elements, accesses)) =
                (&self.buffers[access.buffer.index()], touched.entry(access.buffer).or_default());
            if buffer.storage != Storage::Local && accesses.insert(access) {
                let new = kernel.footprint(access).min(buffer.elements() as f64 - *elements);
                bytes += new * buffer.dtype.size() as f64;
                *elements += new;
            }
        }
        bytes
    }
}

/// A loop in one line. Its parts are numbered from `first`.
fn stage(repeated: &Loop, Statement { name, line, .. }: &Statement, first: usize) -> String {
    let line = line.map(|line| format!(" of line {line}")).unwrap_or_default();
    let (slices, at_once) = (repeated.iterations(), repeated.at_once);
    let labels =
        repeated.axes.iter().map(|axis| format!(", `{}` in {} ranges of {}", axis.label, axis.count, axis.length));
    let others = (first..).zip(&repeated.parts).skip(1).map(|(number, part)| format!("; part {number} {}", part.verb));
    let details: String = labels.chain(others).collect();
    format!("`{name}`{line}: part {first} on {slices} slices, {at_once} at once{details}")
}

/// The same for one of the program's own loops. A part with loops of its own has several numbers.
fn scan_stage(scan: &Scan, Statement { line, .. }: &Statement, mut first: usize) -> String {
    let line = line.map(|line| format!(" of line {line}")).unwrap_or_default();
    let mut text =
        scan.steps.map_or(format!("the while_loop{line}"), |steps| format!("the scan{line}, of {steps} steps"));
    if scan.recurrence.blocks > 1 {
        text += &format!(", on {} blocks of its batch", scan.recurrence.blocks);
    }
    for (number, part) in scan.recurrence.parts.iter().enumerate() {
        text += &format!("{} part {first} {}", if number == 0 { ":" } else { ";" }, part.verb);
        first += numbered_parts(&part.plan);
    }
    text
}

fn numbered_parts(plan: &Plan) -> usize {
    let count = |steps: &[Step]| match steps {
        [Step::Scan(scan)] => scan.recurrence.parts.iter().map(|part| numbered_parts(&part.plan)).sum(),
        _ => 1,
    };
    plan.steps.chunk_by(are_both_groups).map(count).sum()
}

fn are_both_groups(first: &Step, second: &Step) -> bool {
    matches!((first, second), (Step::Groups(_), Step::Groups(_)))
}

fn flops(kernel: &Kernel) -> f64 {
    let nodes = kernel.body.nodes().iter();
    let arithmetic = nodes.filter(|(node, _)| matches!(node, Node::Unary(..) | Node::Binary(..) | Node::Compare(..)));
    kernel.points() * (arithmetic.count() + usize::from(display::combination(kernel).is_some())) as f64
}

/// An operation such as `softmax` takes several kernels, which what they combine with tells apart.
fn title(kernel: &Kernel, operations: &[Operation]) -> String {
    let mut labels: Vec<&str> = Vec::new();
    for Operation { label, .. } in operations {
        labels.retain(|earlier| earlier != label);
        labels.push(label);
    }
    let is_plain =
        |name: &str| labels.last().is_some_and(|last| *last == name || (name == "sum" && last.contains('(')));
    let remark = match display::combination(kernel) {
        _ if kernel.guard.is_some() => " [rare cases]".to_owned(),
        Some(name) if !is_plain(name) => format!(" [{name}]"),
        _ => String::new(),
    };
    if labels.is_empty() {
        labels.push("copy");
    }
    labels.join(" ") + &remark
}
