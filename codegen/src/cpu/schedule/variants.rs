//! The shapes that a kernel's patches can have. Each needs a leaf.

use super::patches::Extents;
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
    fn patch(&self, schedule: &Schedule, variant: usize) -> (Extents, bool) {
        let (mut extents, mut accumulates) =
            (Extents::from_slice(&schedule.patches.extents), variant >> self.ragged.len() == 1);
        for (_, &axis) in self.ragged.iter().enumerate().filter(|(bit, _)| variant >> bit & 1 == 1) {
            extents[axis] = schedule.kernel.axes[axis].extent % extents[axis];
            // The last of several patches is never the first, so that variant needs no code of its own.
            accumulates |= schedule.kernel.axes[axis].role == Role::Reduced;
        }
        (extents, accumulates)
    }
}

impl Schedule {
    /// Its patches run a chain of pieces for each variant, and one more that packs the held operand, if there is one.
    pub fn chains(&self) -> usize {
        Variants::of(self).count() << u8::from(self.patches.held.is_some())
    }

    /// Gives `each` piece with the number of its chain.
    pub fn for_each_piece(&self, each: &mut dyn FnMut(usize, &Piece)) {
        let variants = Variants::of(self);
        for variant in 0..variants.count() {
            let (extents, accumulates) = variants.patch(self, variant);
            let chain = |packs_held: bool| variant + usize::from(packs_held) * variants.count();
            self.pieces(&extents, accumulates, &mut |piece, packs_held| each(chain(packs_held), piece));
        }
    }

    /// The pieces of each chain.
    pub fn leaves(&self) -> Vec<Vec<Piece>> {
        let mut chains = vec![Vec::new(); self.chains()];
        self.for_each_piece(&mut |chain, piece| chains[chain].push(piece.clone()));
        chains
    }
}
