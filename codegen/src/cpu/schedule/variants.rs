//! The shapes that a kernel's patches can have. Each needs a leaf.

use super::{Piece, Schedule};
use crate::kernel::Role;

/// Bit `i` of a variant says that the patch is the short one along `ragged[i]`, and the next bit that earlier patches have
/// added to its results.
pub(in crate::cpu) struct Variants {
    pub ragged: Vec<usize>,
    accumulates: bool,
}

impl Variants {
    pub fn of(schedule: &Schedule) -> Self {
        let is_reduced = |&axis: &usize| schedule.kernel.axes[axis].role == Role::Reduced;
        Self {
            ragged: schedule.patches.ragged_axes(&schedule.kernel),
            accumulates: schedule.patches.combined.iter().any(is_reduced),
        }
    }

    pub fn count(&self) -> usize {
        1 << (self.ragged.len() + usize::from(self.accumulates))
    }

    /// The extents of a patch of this variant, and whether it accumulates.
    fn patch(&self, schedule: &Schedule, variant: usize) -> (Vec<usize>, bool) {
        let (mut extents, mut accumulates) = (schedule.patches.extents.to_vec(), variant >> self.ragged.len() == 1);
        for (_, &axis) in self.ragged.iter().enumerate().filter(|(bit, _)| variant >> bit & 1 == 1) {
            extents[axis] = schedule.kernel.axes[axis].extent % extents[axis];
            // The last of several patches is never the first, so that variant needs no code of its own.
            accumulates |= schedule.kernel.axes[axis].role == Role::Reduced;
        }
        (extents, accumulates)
    }
}

impl Schedule {
    /// The pieces of a leaf for each variant, and then of one that packs the held operand for each, if there is one.
    pub fn leaves(&self) -> Vec<Vec<Piece>> {
        let variants = Variants::of(self);
        let pieces = |variant: usize| {
            let (extents, accumulates) = variants.patch(self, variant);
            self.pieces(&extents, accumulates)
        };
        let (held, mut leaves): (Vec<_>, Vec<_>) = (0..variants.count()).map(pieces).unzip();
        if self.patches.held.is_some() {
            leaves.extend(held);
        }
        leaves
    }
}
