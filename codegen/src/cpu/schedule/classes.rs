//! Brief kernels of one size class share the search for a tile, which takes longer than they run.

use super::axes_from;
use crate::classes::{stands_for_itself, typical_extent};
use crate::kernel::{Axis, BufferId, FlatKernel, Kernel};

/// Longer strides all cost the same, and could overflow.
const FARTHEST: u64 = 1 << 40;

/// The kernel that stands for the class of a brief `kernel`. Each operand has its axes in the same order, and adjacent
/// where they were.
#[inline]
pub(super) fn typical(kernel: &Kernel) -> FlatKernel {
    let (axes, extents) = (&kernel.axes[..], axes_from(kernel.axes.iter().map(|axis| typical_extent(axis.extent))));
    let mut typical = FlatKernel::like(kernel, axes.len(), 0, |_| BufferId(0));
    axes.iter().zip(&extents).for_each(|(axis, &extent)| typical.axes.push(Axis { extent, ..*axis }));
    for (access, new) in kernel.operands.iter().zip(typical.strides_mut()) {
        let strides = &access.strides[..];
        let mut order = axes_from((0..strides.len()).filter(|&axis| strides[axis] != 0));
        order.sort_unstable_by_key(|&axis| strides[axis].unsigned_abs());
        // The stride that would continue the axes so far: in the kernel, and in the typical one.
        let (mut adjacent, mut typically_adjacent) = (1, 1);
        for &axis in &order {
            let stride = strides[axis].unsigned_abs();
            let typical_stride = match stride {
                _ if stride == adjacent => typically_adjacent,
                _ if stands_for_itself(stride) => stride,
                _ => stride.max(typically_adjacent).min(FARTHEST).next_power_of_two() + 1,
            }
            .min(FARTHEST);
            new[axis] = strides[axis].signum().wrapping_mul(typical_stride as i64);
            adjacent = stride.saturating_mul(axes[axis].extent as u64);
            typically_adjacent = typical_stride.saturating_mul(extents[axis] as u64);
        }
    }
    for gather in typical.gathers.iter_mut().flatten() {
        gather.extent = typical_extent(gather.extent.min(FARTHEST as usize));
    }
    typical
}
