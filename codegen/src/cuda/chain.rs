//! A group of kernels as one CUDA function. Each thread block runs them all, in order, on its own block of the grid.

use einjit_ir::DType;

use super::VECTOR_ALIGNMENT;
use super::numbers::Literals;
use super::routine::Routine;
use crate::kernel::{Access, BufferId, Storage};
use crate::plan::{GridAxis, Group, Member, Plan};

/// The most shared memory of a chain or a loop, with room to align each array. Several thread blocks then share a
/// multiprocessor.
pub(super) const MOST_LOCAL_BYTES: usize = 36 << 10;

pub(super) struct Chain {
    pub grid: Vec<GridAxis>,
    pub parameters: Vec<Parameter>,
    /// The shared memory of a thread block.
    pub local_bytes: usize,
    pub links: Vec<Link>,
    /// The same kernels on a short last block, if there is one and their extents are literals.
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

/// So far past a parameter, and a step more for each block along each axis of the grid.
pub(super) struct Pointer {
    /// `None` for the shared memory, which counts in bytes.
    pub parameter: Option<usize>,
    pub offset: i64,
    pub steps: Vec<i64>,
}

impl Pointer {
    pub fn moved(self, by: i64) -> Self {
        Self { offset: self.offset + by, ..self }
    }
}

impl Chain {
    /// `is_aligned` says whether an element of a buffer is aligned for vectors.
    pub fn new(plan: &Plan, group: &Group, literals: &Literals, is_aligned: impl Fn(BufferId, i64) -> bool) -> Self {
        let grid = group.grid.to_vec();
        let mut chain = Self { grid, parameters: Vec::new(), local_bytes: 0, links: Vec::new(), last_links: None };
        let is_narrow = |member: &Member| Routine::of_kernel(&member.kernel).is_some_and(|whole| whole.is_narrow());
        let literals = if group.members.iter().all(is_narrow) { literals } else { &Literals::All };
        let mut links = |is_last: bool| -> Vec<Link> {
            let link = |member| chain.link(plan, group, member, literals, is_last, &is_aligned);
            group.members.iter().map(link).collect()
        };
        let is_ragged = group.grid.last().is_some_and(|axis| axis.last_block() < axis.block);
        (chain.links, chain.last_links) =
            (links(false), (is_ragged && *literals == Literals::All).then(|| links(true)));
        chain
    }

    fn link(
        &mut self,
        plan: &Plan,
        group: &Group,
        member: &Member,
        literals: &Literals,
        is_last: bool,
        is_aligned: impl Fn(BufferId, i64) -> bool,
    ) -> Link {
        let mut block = member.kernel.clone();
        for (&own, axis) in member.grid_axes.iter().zip(&group.grid) {
            block.axes[own].extent = if is_last { axis.last_block() } else { axis.block };
        }
        let routine = match member.grid_axes.last().zip(group.grid.last()) {
            Some((&own, axis)) if *literals != Literals::All => Routine::of_blocks(&block, own, axis.last_block()),
            _ => Routine::of_kernel(&block),
        };
        let mut routine = routine.expect("a larger kernel stays alone").with_literals(literals);
        let pointer = |access: &Access| self.pointer(plan, group, member, access);
        let operands: Vec<Pointer> = block.operands.iter().map(pointer).collect();
        let stays_aligned = |(pointer, access): (&Pointer, &Access)| match pointer.parameter {
            None => pointer.offset % VECTOR_ALIGNMENT as i64 == 0,
            Some(_) => pointer.steps.iter().chain(&[0]).all(|step| is_aligned(access.buffer, access.offset + step)),
        };
        routine.aligned = operands.iter().zip(&block.operands).map(stays_aligned).collect();
        Link { routine, operands }
    }

    fn pointer(&mut self, plan: &Plan, group: &Group, member: &Member, access: &Access) -> Pointer {
        let (id, buffer) = (access.buffer, &plan.buffers[access.buffer.index()]);
        if buffer.storage == Storage::Local {
            let start = plan.memory.offsets[id.index()];
            self.local_bytes = self.local_bytes.max(start + buffer.bytes());
            let offset = start as i64 + access.offset * buffer.dtype.size() as i64;
            return Pointer { parameter: None, offset, steps: Vec::new() };
        }
        // With their offsets in the arguments, the chains of an unrolled loop have the same text.
        let is_written = group.members.iter().any(|member| member.kernel.result().buffer == id);
        let offset = if is_written { 0 } else { access.offset };
        let new = Parameter { buffer: id, offset, dtype: buffer.dtype, is_written };
        let parameter = self.parameters.iter().position(|old| *old == new).unwrap_or(self.parameters.len());
        self.parameters.extend((parameter == self.parameters.len()).then_some(new));
        let steps =
            member.grid_axes.iter().zip(&group.grid).map(|(&own, axis)| access.strides[own] * axis.block as i64);
        Pointer { parameter: Some(parameter), offset: access.offset - offset, steps: steps.collect() }
    }
}
