//! How a vector whose lanes lie anywhere in memory is loaded and stored. The cost model and the emitter share this.

use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::schedule::Registers;
use crate::kernel::{Access, Kernel};

/// Where an element is, relative to an operand's pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::cpu) struct Offset {
    pub element: i64,
    /// The element of the index operand, for a gather.
    pub index: i64,
}

impl Offset {
    pub fn plus(self, other: Self) -> Self {
        Self { element: self.element + other.element, index: self.index + other.index }
    }

    pub fn after(self, elements: usize) -> Self {
        Self { element: self.element + elements as i64, ..self }
    }
}

/// The offsets of `operand` at each point of these axes, with the first axis fastest.
pub(in crate::cpu) fn offsets(kernel: &Kernel, operand: usize, axes: &[(usize, usize)]) -> Vec<Offset> {
    let access = &kernel.operands[operand];
    let mut offsets = Vec::with_capacity(axes.iter().map(|&(_, count)| count).product());
    offsets.push(Offset::default());
    for &(axis, count) in axes {
        let index = access.gather.map_or(0, |gather| kernel.operands[gather.index].strides[axis]);
        let (step, inner) = (Offset { element: access.strides[axis], index }, offsets.len());
        (0..inner * (count - 1)).for_each(|earlier| offsets.push(offsets[earlier].plus(step)));
    }
    offsets
}

/// One load that supplies the lanes in `mask`.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Source {
    pub offset: Offset,
    pub lanes: usize,
    /// Whether its lanes repeat through the vector.
    pub repeats: bool,
    pub mask: u16,
}

fn is_run(offsets: &[Offset]) -> bool {
    offsets.windows(2).all(|pair| pair[1] == pair[0].after(1))
}

/// Loads that, blended, give a vector of `width` lanes whose first ones come from `offsets`.
pub(in crate::cpu) fn sources(offsets: &[Offset], width: usize) -> SmallVec<[Source; 4]> {
    let mut sources = SmallVec::new();
    if is_run(offsets) && (offsets.len() > 1 || width == 1) {
        sources.push(Source { offset: offsets[0], lanes: offsets.len(), repeats: false, mask: u16::MAX });
        return sources;
    }
    let mut covered = 0_u16;
    while let Some(lane) = Some(covered.trailing_ones() as usize).filter(|&lane| lane < offsets.len()) {
        let is_whole_run =
            |&lanes: &usize| lane.is_multiple_of(lanes) && offsets.get(lane..lane + lanes).is_some_and(is_run);
        let lanes = [8, 4, 2].into_iter().find(is_whole_run).unwrap_or(1);
        let supplied = (lane..offsets.len()).filter(|&other| offsets[other] == offsets[lane].after(other % lanes));
        let mask = supplied.fold(0, |mask, lane| mask | 1 << lane);
        sources.push(Source { offset: offsets[lane], lanes, repeats: true, mask });
        covered |= mask;
    }
    sources
}

/// The longest ranges of lanes whose addresses are adjacent.
pub(in crate::cpu) fn runs(offsets: &[Offset]) -> impl Iterator<Item = Range<usize>> {
    offsets.chunk_by(|a, b| *b == a.after(1)).scan(0, |start, run| {
        *start += run.len();
        Some(*start - run.len()..*start)
    })
}

/// `lanes` cut into aligned powers of two, which is what can be stored without a mask.
pub(in crate::cpu) fn aligned_parts(mut lanes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let length = 1 << lanes.len().checked_ilog2()?.min(lanes.start.trailing_zeros());
        lanes.start += length;
        Some(lanes.start - length..lanes.start)
    })
}

pub(in crate::cpu) fn store_count(offsets: &[Offset], registers: Registers) -> usize {
    let has_masks = registers.lanes * registers.size == 64;
    runs(offsets).map(|run| if has_masks { 1 } else { aligned_parts(run).count() }).sum()
}

/// Whether a tile whose first row axis is `axis`, and whose vectors would each take `accesses` instructions, is
/// better off moving squares of `access` along that axis and transposing them.
pub(in crate::cpu) fn transposes(access: &Access, axis: usize, accesses: usize, registers: Registers) -> bool {
    registers.lanes > 1
        && access.gather.is_none()
        && access.strides[axis] == 1
        && accesses > registers.lanes / registers.square()
}
