//! A kernel's axes, expression and operands as text.

use crate::description::Array;
use crate::kernel::{Access, Axis, Combine, Kernel, Role, Write};

pub(super) fn loops(kernel: &Kernel) -> String {
    let axis = |axis: &Axis| match axis.role {
        Role::Parallel => axis.extent.to_string(),
        Role::Reduced => format!("{} reduced", axis.extent),
        Role::Serial => format!("{} serial", axis.extent),
    };
    format!("{}[{}]", kernel.body.dtype(), kernel.axes.iter().map(axis).collect::<Vec<_>>().join(", "))
}

/// How it merges the values that land on one element, if more than one does.
pub(super) fn combination(kernel: &Kernel) -> Option<&'static str> {
    (kernel.write == Write::Accumulate || kernel.points_of(Role::Reduced) > 1.0).then_some(match kernel.combine {
        Combine::Sum => "sum",
        Combine::Max | Combine::Shift => "max",
        Combine::Min => "min",
    })
}

pub(super) fn formula(kernel: &Kernel) -> String {
    let combination = combination(kernel).map(|name| format!("{name} of ")).unwrap_or_default();
    let guard = kernel.guard.map(|guard| format!(" where x{guard}")).unwrap_or_default();
    format!("x0 <- {combination}{}{guard}", kernel.body)
}

/// `arrays` has one for each buffer of the plan.
pub(super) fn operands(kernel: &Kernel, arrays: &[Array]) -> String {
    let operand = |(position, access): (usize, &Access)| {
        let offset = if access.offset == 0 { String::new() } else { format!("{:+}", access.offset) };
        let gather = access.gather.map(|gather| format!("{:+}*x{}", gather.stride, gather.index)).unwrap_or_default();
        format!("x{position} = {}{offset}{gather}{:?}", arrays[access.buffer.index()].name, &access.strides[..])
    };
    kernel.operands.iter().enumerate().map(operand).collect::<Vec<_>>().join(", ")
}
