//! A kernel as the key of a memo. Each new shape looks up many, so they are quick to make, hash and compare.

use smallvec::SmallVec;

use super::{Access, Axis, Body, BufferId, Combine, Gather, Kernel, Origin, Write};

/// A kernel without its offsets, in one piece of memory.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FlatKernel {
    body: Body,
    combine: Combine,
    write: Write,
    guard: Option<usize>,
    pub axes: SmallVec<[Axis; 8]>,
    /// For each operand, its buffer and then its strides.
    accesses: SmallVec<[i64; 32]>,
    /// One for each operand, or none.
    pub gathers: Vec<Option<Gather>>,
}

impl FlatKernel {
    /// It does the arithmetic of `kernel` on `renamed` buffers. It is to get `rank` axes, and has `stride` along all.
    #[inline]
    pub fn like(kernel: &Kernel, rank: usize, stride: i64, renamed: impl Fn(BufferId) -> BufferId) -> Self {
        let (operands, gather) = (&kernel.operands[..], |access: &Access| access.gather);
        let mut accesses = SmallVec::from_elem(stride, operands.len() * (1 + rank));
        accesses.iter_mut().step_by(1 + rank).zip(operands).for_each(|(new, old)| *new = renamed(old.buffer).0.into());
        let has_gathers = operands.iter().any(|access| access.gather.is_some());
        Self {
            body: kernel.body.clone(),
            combine: kernel.combine,
            write: kernel.write,
            guard: kernel.guard,
            axes: SmallVec::new(),
            accesses,
            gathers: if has_gathers { operands.iter().map(gather).collect() } else { Vec::new() },
        }
    }

    /// The strides of each operand, once it has its axes.
    #[inline]
    pub fn strides_mut(&mut self) -> impl Iterator<Item = &mut [i64]> {
        self.accesses.chunks_exact_mut(1 + self.axes.len()).map(|access| &mut access[1..])
    }

    pub fn kernel(&self) -> Kernel {
        let access = |(operand, numbers): (usize, &[i64])| Access {
            buffer: BufferId(numbers[0] as u32),
            offset: 0,
            strides: numbers[1..].into(),
            gather: self.gathers.get(operand).copied().flatten(),
        };
        Kernel {
            axes: self.axes.clone(),
            operands: self.accesses.chunks_exact(1 + self.axes.len()).enumerate().map(access).collect(),
            body: self.body.clone(),
            combine: self.combine,
            write: self.write,
            guard: self.guard,
            origin: Origin::default(),
        }
    }
}
