//! The form in which back ends schedule a kernel.

use std::cmp::Reverse;

use super::{BufferId, Kernel, Role, Write};

/// `kernel` with its fewest axes in a fixed order, and operands named by position, so that equal work compares equal.
pub(crate) fn normal_form(kernel: &Kernel) -> Kernel {
    let mut normal = merge_axes(kernel);
    for (position, access) in normal.operands.iter_mut().enumerate() {
        (access.buffer, access.offset) = (BufferId(position as u32), 0);
    }
    if normal.write == Write::Replace {
        normal.write = Write::Fresh;
    }
    normal
}

pub(crate) fn merge_axes(kernel: &Kernel) -> Kernel {
    let mut order: Vec<usize> = (0..kernel.axes.len()).filter(|&axis| kernel.axes[axis].extent > 1).collect();
    order.sort_by_key(|&axis| {
        let first_stride = kernel
            .operands
            .iter()
            .map(|access| access.strides[axis].abs())
            .enumerate()
            .find(|&(_, stride)| stride != 0);
        (kernel.axes[axis].role == Role::Reduced, first_stride.map(|(operand, stride)| (operand, Reverse(stride))))
    });
    let mut merged = kernel.clone();
    merged.axes.clear();
    merged.operands.iter_mut().for_each(|access| access.strides.clear());
    let mut previous: Option<usize> = None;
    for axis in order {
        let mut new = kernel.axes[axis];
        let continues = |outer: usize| {
            let mut strides = kernel.operands.iter().map(|access| &access.strides);
            kernel.axes[outer].role == new.role
                && strides.all(|strides| strides[axis].checked_mul(new.extent as i64) == Some(strides[outer]))
        };
        if previous.is_some_and(continues)
            && let Some(extent) = merged.axes[merged.axes.len() - 1]
                .extent
                .checked_mul(new.extent)
                .filter(|&extent| extent <= i64::MAX as usize)
        {
            new.extent = extent;
            merged.axes.pop();
            merged.operands.iter_mut().for_each(|access| access.strides.truncate(merged.axes.len()));
        }
        merged.axes.push(new);
        merged
            .operands
            .iter_mut()
            .zip(&kernel.operands)
            .for_each(|(access, old)| access.strides.push(old.strides[axis]));
        previous = Some(axis);
    }
    merged
}
