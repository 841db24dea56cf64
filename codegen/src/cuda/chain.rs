//! A group of kernels as one CUDA function. Each thread block runs them all, in order, on its own block of the grid.

use einjit_ir::DType;

use super::VECTOR_ALIGNMENT;
use super::routine::Routine;
use crate::kernel::{Access, BufferId, Storage};
use crate::plan::{GridAxis, Group, Member, Plan};

pub(super) struct Chain {
    pub grid: Vec<GridAxis>,
    pub parameters: Vec<Parameter>,
    /// The shared memory of a thread block.
    pub local_bytes: usize,
    pub links: Vec<Link>,
    /// The same kernels on a short last block, if there is one.
    pub last_links: Option<Vec<Link>>,
}

/// Each array that the chain writes has one pointer, so that none is reached through two.
#[derive(PartialEq)]
pub(super) struct Parameter {
    pub buffer: BufferId,
    pub offset: i64,
    pub dtype: DType,
    pub is_written: bool,
}

/// One kernel on one block.
pub(super) struct Link {
    pub routine: Routine,
    pub operands: Vec<Pointer>,
}

pub(super) enum Pointer {
    /// So many bytes into the shared memory.
    Local(usize),
    /// So many elements past a parameter, and a step more for each block along each axis of the grid.
    Moving { parameter: usize, offset: i64, steps: Vec<i64> },
}

impl Chain {
    /// `is_aligned` says whether an element of a buffer is aligned for vectors.
    pub fn new(plan: &Plan, group: &Group, is_aligned: impl Fn(BufferId, i64) -> bool) -> Self {
        let grid = group.grid.to_vec();
        let mut chain = Self { grid, parameters: Vec::new(), local_bytes: 0, links: Vec::new(), last_links: None };
        let mut links = |is_last: bool| -> Vec<Link> {
            group.members.iter().map(|member| chain.link(plan, group, member, is_last, &is_aligned)).collect()
        };
        let is_ragged = group.grid.last().is_some_and(|axis| axis.last_block() < axis.block);
        (chain.links, chain.last_links) = (links(false), is_ragged.then(|| links(true)));
        chain
    }

    fn link(
        &mut self,
        plan: &Plan,
        group: &Group,
        member: &Member,
        is_last: bool,
        is_aligned: impl Fn(BufferId, i64) -> bool,
    ) -> Link {
        let mut block = member.kernel.clone();
        for (&own, axis) in member.grid_axes.iter().zip(&group.grid) {
            block.axes[own].extent = if is_last { axis.last_block() } else { axis.block };
        }
        let mut routine = Routine::of_kernel(&block).expect("a larger kernel stays alone");
        let pointer = |access: &Access| self.pointer(plan, group, member, access);
        let operands: Vec<Pointer> = block.operands.iter().map(pointer).collect();
        let stays_aligned = |(pointer, access): (&Pointer, &Access)| match pointer {
            Pointer::Local(bytes) => bytes.is_multiple_of(VECTOR_ALIGNMENT),
            Pointer::Moving { steps, .. } => {
                steps.iter().chain(&[0]).all(|step| is_aligned(access.buffer, access.offset + step))
            }
        };
        routine.aligned = operands.iter().zip(&block.operands).map(stays_aligned).collect();
        Link { routine, operands }
    }

    fn pointer(&mut self, plan: &Plan, group: &Group, member: &Member, access: &Access) -> Pointer {
        let (id, buffer) = (access.buffer, &plan.buffers[access.buffer.index()]);
        if buffer.storage == Storage::Local {
            let start = plan.memory.offsets[id.index()];
            self.local_bytes = self.local_bytes.max(start + buffer.bytes());
            return Pointer::Local(start + access.offset as usize * buffer.dtype.size());
        }
        // With their offsets in the arguments, the chains of an unrolled loop have the same text.
        let is_written = group.members.iter().any(|member| member.kernel.result().buffer == id);
        let offset = if is_written { 0 } else { access.offset };
        let new = Parameter { buffer: id, offset, dtype: buffer.dtype, is_written };
        let parameter = self.parameters.iter().position(|old| *old == new).unwrap_or(self.parameters.len());
        self.parameters.extend((parameter == self.parameters.len()).then_some(new));
        let steps =
            member.grid_axes.iter().zip(&group.grid).map(|(&own, axis)| access.strides[own] * axis.block as i64);
        Pointer::Moving { parameter, offset: access.offset - offset, steps: steps.collect() }
    }
}
