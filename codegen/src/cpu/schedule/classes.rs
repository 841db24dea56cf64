//! Brief kernels of one size class share the search for a tile, which takes longer than they run.

use smallvec::SmallVec;

use super::Axes;
use crate::classes::{stands_for_itself, typical_extent};
use crate::kernel::{BufferId, Kernel, Origin};

/// Longer strides all cost the same, and could overflow.
const FARTHEST: u64 = 1 << 40;

/// The kernel that stands for the class of a brief `kernel`. Each operand has its axes in the same order, and adjacent
/// where they were.
pub(super) fn typical(kernel: &Kernel) -> Kernel {
    let mut typical = Kernel { origin: Origin::default(), ..kernel.clone() };
    typical.axes.iter_mut().for_each(|axis| axis.extent = typical_extent(axis.extent));
    let extents: SmallVec<[usize; 8]> = typical.axes.iter().map(|axis| axis.extent).collect();
    for (access, new) in kernel.operands.iter().zip(&mut typical.operands) {
        let mut order: Axes = (0..extents.len()).filter(|&axis| access.strides[axis] != 0).collect();
        order.sort_unstable_by_key(|&axis| access.strides[axis].unsigned_abs());
        // The stride that would continue the axes so far: in the kernel, and in the typical one.
        let (mut adjacent, mut typically_adjacent) = (1, 1);
        for axis in order {
            let stride = access.strides[axis].unsigned_abs();
            let typical_stride = match stride {
                _ if stride == adjacent => typically_adjacent,
                _ if stands_for_itself(stride) => stride,
                _ => stride.max(typically_adjacent).min(FARTHEST).next_power_of_two() + 1,
            }
            .min(FARTHEST);
            new.strides[axis] = access.strides[axis].signum().wrapping_mul(typical_stride as i64);
            adjacent = stride.saturating_mul(kernel.axes[axis].extent as u64);
            typically_adjacent = typical_stride.saturating_mul(extents[axis] as u64);
        }
        (new.buffer, new.offset) = (BufferId(0), 0);
        new.gather.iter_mut().for_each(|gather| gather.extent = typical_extent(gather.extent.min(FARTHEST as usize)));
    }
    typical
}
