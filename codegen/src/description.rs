//! What a program compiles to, as plain data for reports. Only a kernel's schedule depends on the device.

use std::ops::Range;

use einjit_ir::{Specialized, TensorType, Value};

/// The kernels of a program, with what they compute and what that costs.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The size of all inputs.
    pub input_bytes: f64,
    /// The size of all outputs.
    pub output_bytes: f64,
    /// The scratch memory of one run.
    pub scratch_bytes: usize,
    /// The number of stretches of steps: those between loops, and the loops' own. It is 1 unless a memory limit has cut the program.
    pub parts: usize,
    /// How the parts run if the program is cut, a line for each stage.
    pub stages: Vec<String>,
    /// Where and why a stability mode cannot keep a value in range.
    pub unprotected: Vec<String>,
    /// The einsums of more than two operands.
    pub orders: Vec<Order>,
    /// In the order that they run in.
    pub groups: Vec<Group>,
    /// Group by group.
    pub kernels: Vec<Kernel>,
    /// What the kernels read and write.
    pub arrays: Vec<Array>,
}

/// An operation of the program, or one step of an einsum, as `--emit ir` would spell it.
#[derive(Clone, Debug)]
pub struct Operation {
    /// The name of its result.
    pub name: String,
    /// Such as `exp(x)`.
    pub expression: String,
    /// Such as `exp`, or `einsum(ij,jk->ik)`.
    pub label: String,
    /// The line of the program's text that it comes from.
    pub line: Option<usize>,
}

/// An einsum as pairwise steps.
#[derive(Clone, Debug)]
pub struct Order {
    /// The whole einsum.
    pub einsum: Operation,
    /// In opt_einsum's convention.
    pub path: Vec<Vec<usize>>,
    /// In the same order.
    pub steps: Vec<OrderStep>,
}

/// One contraction of two arrays.
#[derive(Clone, Debug)]
pub struct OrderStep {
    /// Its operands and subscripts.
    pub operation: Operation,
    /// The type of its result.
    pub ty: TensorType,
    /// The products that it forms.
    pub multiply_adds: f64,
}

/// Kernels that run in order on one block of their shared axes at a time, or a lone kernel.
#[derive(Clone, Debug)]
pub struct Group {
    /// The part of a cut program that it is in, or 0.
    pub part: usize,
    /// Its step in that part. The groups of one step are independent.
    pub step: usize,
    /// The length of a block along each shared axis, and the extent of that axis.
    pub blocks: Vec<(usize, usize)>,
    /// Positions in [`Description::kernels`].
    pub kernels: Range<usize>,
}

/// One nest of loops.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its operations in a few words.
    pub title: String,
    /// What it computes, alone or with other kernels. Views and copies into an output are not listed.
    pub operations: Vec<Operation>,
    /// Its element type and axes, such as `f32[4, 8 reduced]`.
    pub loops: String,
    /// What it does at each point, to the operands `x0`, `x1` and so on.
    pub formula: String,
    /// The array, offset and strides of each operand.
    pub operands: String,
    /// How the device runs it.
    pub schedule: String,
    /// Its arithmetic in one call of the program. A multiply-add is two, and any other function is one.
    pub flops: f64,
    /// The memory that it is the first in its group to touch, without arrays that hold only a block.
    pub bytes: f64,
    /// Positions in [`Description::arrays`], without repeats.
    pub reads: Vec<usize>,
    /// The position of its result there.
    pub writes: usize,
}

/// Memory that kernels name.
#[derive(Clone, Debug)]
pub struct Array {
    /// The program's own name for an input or output.
    pub name: String,
    /// A complex array is real, with a last axis of 2.
    pub ty: TensorType,
    /// Where it lives.
    pub kind: ArrayKind,
}

/// Where an array lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayKind {
    /// In the caller's memory.
    Input,
    /// In the caller's memory.
    Output,
    /// With the code.
    Constant,
    /// Whole, in scratch memory.
    Shared,
    /// One block at a time, in a thread's cache.
    Local,
}

impl Description {
    /// A description of `program` that has no kernels yet.
    pub(crate) fn new(program: &Specialized, scratch_bytes: usize) -> Self {
        let bytes = |values: &[Value]| {
            let elements = |value| program.shape(value).iter().map(|&extent| extent as f64).product::<f64>();
            values.iter().fold(0.0, |total, &value| total + elements(value) * program.dtype(value).size() as f64)
        };
        let (input_bytes, output_bytes) = (bytes(program.program().inputs()), bytes(program.program().outputs()));
        let unprotected = program.program().unprotected().map(str::to_owned).collect();
        Self { input_bytes, output_bytes, scratch_bytes, unprotected, ..Self::default() }
    }
}
