//! From a plan to its [`Description`].

use einjit_ir::{Specialized, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::operations::Operations;
use super::{Plan, display};
use crate::description::{self, Array, ArrayKind, Description, Operation};
use crate::kernel::{Access, Buffer, BufferId, Kernel, Node, Storage};

impl Plan {
    /// Adds this plan of `program` to `description`, as a part that runs `runs` times in a call. `schedules` has the
    /// device's text for each kernel, step by step and group by group.
    pub fn describe(
        &self,
        program: &Specialized,
        runs: usize,
        schedules: impl IntoIterator<Item = String>,
        description: &mut Description,
    ) {
        let (operations, arrays) = (Operations::new(program, &self.provenance), self.arrays(program));
        let part = description.parts;
        let position = |access: &Access| description.arrays.len() + access.buffer.index();
        let mut schedules = schedules.into_iter();
        for (step, group) in
            self.steps.iter().enumerate().flat_map(|(step, all)| all.iter().map(move |one| (step, one)))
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
                    operands: display::operands(kernel, &arrays),
                    schedule: schedules.next().unwrap_or_default(),
                    flops: runs * flops(kernel),
                    bytes: runs * self.new_bytes(kernel, &mut touched),
                    reads,
                    writes: position(kernel.result()),
                });
            }
            let blocks = group.grid.iter().map(|axis| (axis.block, axis.extent)).collect();
            description.groups.push(description::Group {
                part,
                step,
                blocks,
                kernels: first..description.kernels.len(),
            });
        }
        description.parts += 1;
        description.orders.extend(operations.into_orders());
        description.arrays.extend(arrays);
    }

    fn arrays(&self, program: &Specialized) -> Vec<Array> {
        let (inputs, outputs) = (program.program().input_names().collect::<Vec<_>>(), program.program().output_names());
        let array = |(id, buffer): (usize, &Buffer)| {
            let (name, kind) = match buffer.storage {
                Storage::Input(position) => (inputs[position].to_owned(), ArrayKind::Input),
                Storage::Output(position) => (outputs[position].clone(), ArrayKind::Output),
                Storage::Fault(position) => (format!("check{position}"), ArrayKind::Shared),
                Storage::Constant(_) => (format!("constant{id}"), ArrayKind::Constant),
                Storage::Shared => (format!("shared{id}"), ArrayKind::Shared),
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
