//! Kernels as text, for `explain`.

use crate::kernel::{Access, Buffer, Kernel, Role, Storage, Write};

/// Three lines, each starting with `indent`: the axes, the expression and the operands.
pub(crate) fn describe_kernel(kernel: &Kernel, buffers: &[Buffer], indent: &str) -> String {
    let axis = |axis: &crate::kernel::Axis| match axis.role {
        Role::Parallel => axis.extent.to_string(),
        Role::Reduced => format!("{} reduced", axis.extent),
        Role::Serial => format!("{} serial", axis.extent),
    };
    let axes: Vec<String> = kernel.axes.iter().map(axis).collect();
    let combines = kernel.write == Write::Accumulate || kernel.points_of(Role::Reduced) > 1.0;
    let combine = if combines { format!("{:?} of ", kernel.combine).to_lowercase() } else { String::new() };
    let guard = kernel.guard.map(|guard| format!(" where x{guard}")).unwrap_or_default();
    let operand = |(position, access): (usize, &Access)| format!("x{position} = {}", describe_access(access, buffers));
    let operands: Vec<String> = kernel.operands.iter().enumerate().map(operand).collect();
    format!(
        "{indent}kernel {}[{}]\n{indent}  x0 <- {combine}{}{guard}\n{indent}  {}\n",
        kernel.body.dtype(),
        axes.join(", "),
        kernel.body,
        operands.join(", ")
    )
}

fn describe_access(access: &Access, buffers: &[Buffer]) -> String {
    let id = access.buffer.index();
    let name = match buffers[id].storage {
        Storage::Input(position) => format!("input{position}"),
        Storage::Output(position) => format!("output{position}"),
        Storage::Fault(position) => format!("check{position}"),
        Storage::Constant(_) => format!("constant{id}"),
        Storage::Shared => format!("shared{id}"),
        Storage::Local => format!("local{id}"),
    };
    let offset = if access.offset == 0 { String::new() } else { format!("+{}", access.offset) };
    let gather = access.gather.map(|gather| format!("+{}*x{}", gather.stride, gather.index)).unwrap_or_default();
    format!("{name}{offset}{gather}{:?}", &access.strides[..])
}
