//! Has the kernels that give a summed result, or a check's word, add to a running total in its place.

use einjit_ir::DType;

use super::Body;
use crate::kernel::{
    self, Access, Axis, Buffer, BufferId, Combine, Kernel, Node, Origin, Role, Storage, Write, row_major,
};
use crate::plan::Check;

/// A deeper sum is left whole, so that it can be cut into partial results.
const MOST_DEPTH: f64 = 16_384.0;

#[derive(Clone, Copy)]
pub(super) struct Total {
    pub buffer: BufferId,
    /// The position of its port among those of the results.
    pub result: usize,
    pub combine: Combine,
}

impl Body<'_> {
    /// Makes each total an output, and gives the checks whose words they are.
    pub fn accumulate_totals(&mut self) -> Vec<(Check, DType)> {
        let results = self.request.repeated.body().outputs().len();
        let (first_summed, mut checks) = (results - self.request.repeated.summed(), Vec::new());
        for id in self.buffers() {
            let (result, combine) = match *self.storage(id) {
                Storage::Output(position) if position >= first_summed => (position, Combine::Sum),
                Storage::Fault(check) => {
                    checks.push((self.graph.checks[check].clone(), self.graph.buffer(id).dtype));
                    (results + checks.len() - 1, Combine::Max)
                }
                _ => continue,
            };
            if self.graph.buffer(id).elements() > 0 {
                let buffer = self.accumulate(id, combine);
                self.graph.buffers[buffer.index()].storage = Storage::Output(result);
                self.totals.push(Total { buffer, result, combine });
            }
        }
        self.graph.checks.clear();
        checks
    }

    /// Gives the buffer of the total.
    fn accumulate(&mut self, id: BufferId, combine: Combine) -> BufferId {
        let kernels = &mut self.graph.kernels;
        let adds = |kernel: &Kernel| {
            let is_alike =
                kernel.is_map() || (kernel.combine == combine && kernel.points_of(Role::Reduced) <= MOST_DEPTH);
            is_alike && kernel.write != Write::Replace && kernel.guard.is_none()
        };
        let is_in_the_way = |kernel: &Kernel| {
            kernel.reads().iter().any(|read| read.buffer == id) || (kernel.result().buffer == id && !adds(kernel))
        };
        if kernels.iter().any(is_in_the_way) {
            let total = self.graph.add_buffer(self.graph.buffer(id).clone());
            self.graph.buffers[id.index()].storage = Storage::Shared;
            self.graph.kernels.push(adding(self.graph.buffer(id), total, id, combine));
            return total;
        }
        kernels
            .retain(|kernel| kernel.result().buffer != id || !matches!(kernel.body.nodes(), [(Node::Constant(0), _)]));
        for kernel in kernels.iter_mut().filter(|kernel| kernel.result().buffer == id) {
            (kernel.write, kernel.combine) = (Write::Accumulate, combine);
        }
        id
    }

    pub fn is_total(&self, id: BufferId) -> bool {
        self.totals.iter().any(|total| total.buffer == id)
    }
}

/// Copies `source` to `target`, which are both row-major and `like` this one.
pub(super) fn copying(like: &Buffer, target: BufferId, source: BufferId) -> Kernel {
    let access = |buffer| Access { buffer, offset: 0, strides: row_major(&like.shape), gather: None };
    Kernel {
        axes: like.shape.iter().map(|&extent| Axis { extent, role: Role::Parallel }).collect(),
        operands: vec![access(target), access(source)],
        body: kernel::Body::read(1, like.dtype),
        combine: Combine::Sum,
        write: Write::Fresh,
        guard: None,
        origin: Origin::default(),
    }
}

pub(super) fn adding(like: &Buffer, target: BufferId, source: BufferId, combine: Combine) -> Kernel {
    Kernel { write: Write::Accumulate, combine, ..copying(like, target, source) }
}

pub(super) fn clearing(like: &Buffer, target: BufferId) -> Kernel {
    let (mut kernel, mut zero) = (copying(like, target, target), kernel::BodyBuilder::default());
    let value = zero.push(Node::Constant(0), like.dtype);
    kernel.operands.pop();
    Kernel { body: zero.finish(value), ..kernel }
}
