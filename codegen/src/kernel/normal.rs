//! The form in which back ends schedule a kernel.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Access, Axis, BufferId, Kernel, Role, Strides, Write};

/// `kernel` with its fewest axes in a fixed order, and operands named by position, so that equal work compares equal.
pub(crate) fn normal_form(kernel: &Kernel) -> Kernel {
    normal_form_over(kernel, &kernel.axes)
}

/// The same, had it these `axes`.
#[inline]
pub(crate) fn normal_form_over(kernel: &Kernel, axes: &[Axis]) -> Kernel {
    let mut normal = merged(kernel, axes);
    for (position, access) in normal.operands.iter_mut().enumerate() {
        (access.buffer, access.offset) = (BufferId(position as u32), 0);
    }
    if normal.write == Write::Replace {
        normal.write = Write::Fresh;
    }
    normal
}

pub(crate) fn merge_axes(kernel: &Kernel) -> Kernel {
    merged(kernel, &kernel.axes)
}

fn merged(kernel: &Kernel, old: &[Axis]) -> Kernel {
    let mut order = SmallVec::<[_; 8]>::new();
    for (axis, Axis { role, .. }) in old.iter().enumerate().filter(|(_, axis)| axis.extent > 1) {
        let mut strides = kernel.operands.iter().map(|access| Reverse(access.strides[axis].abs())).enumerate();
        order.push((*role == Role::Reduced, strides.find(|(_, stride)| stride.0 != 0), axis));
    }
    order.sort_unstable();
    // Each new axis, and the innermost of the old ones in it.
    let (mut axes, mut innermost) = (SmallVec::<[Axis; 8]>::new(), SmallVec::<[usize; 8]>::new());
    for &(.., axis) in &order {
        let Axis { extent, role } = old[axis];
        let continues =
            |strides: &[i64], outer: usize| strides[axis].checked_mul(extent as i64) == Some(strides[outer]);
        if let Some((last, outer)) = axes.last_mut().zip(innermost.last_mut())
            && last.role == role
            && kernel.operands.iter().all(|access| continues(&access.strides, *outer))
            && let Some(both) = last.extent.checked_mul(extent).filter(|&both| both <= i64::MAX as usize)
        {
            (last.extent, *outer) = (both, axis);
        } else {
            axes.push(old[axis]);
            innermost.push(axis);
        }
    }
    let access = |access: &Access| {
        let mut strides = Strides::new();
        innermost.iter().for_each(|&axis| strides.push(access.strides[axis]));
        Access { strides, ..*access }
    };
    Kernel { axes, operands: kernel.operands.iter().map(access).collect(), body: kernel.body.clone(), ..*kernel }
}
