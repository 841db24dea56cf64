//! The one kernel description that every operation lowers to, whatever the device.
//!
//! A kernel is a table of axes, a scalar expression over strided operands, and a way to combine the values that
//! land on one element. Reshape, slice, select, broadcast, transpose and diagonal are only strides.

mod body;
mod flat;
mod normal;
mod verify;

use std::hash::{Hash, Hasher};

use einjit_ir::{DType, Shape};
use smallvec::SmallVec;

pub(crate) use body::{Binary, Body, BodyBuilder, Id, Node, Unary, exact_reciprocal, float_bits};
pub(crate) use flat::FlatKernel;
pub(crate) use normal::{merge_axes, normal_form, normal_form_over};
pub(crate) use verify::ensure;

/// One stride per axis, in elements.
pub(crate) type Strides = SmallVec<[i64; 8]>;

/// The most operands of a kernel, its result included. Each takes a general register in a leaf.
pub(crate) const MAX_OPERANDS: usize = 10;

/// The position of a kernel's result among its operands.
pub(crate) const RESULT: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BufferId(pub u32);

impl BufferId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a buffer lives.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Storage {
    Input(usize),
    Output(usize),
    Constant(Vec<u8>),
    /// The word that one run-time check leaves non-zero when it fails.
    Fault(usize),
    /// Scratch memory that all threads share.
    Shared,
    /// Shared memory that is alive during a loop. No pass may take it away.
    Kept,
    /// Scratch memory for one block of a group, private to a thread.
    Local,
}

/// An array in memory. All but inputs are row-major in `shape`.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub dtype: DType,
    pub shape: Shape,
    pub storage: Storage,
}

impl Buffer {
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }
}

#[inline]
pub(crate) fn row_major(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    let mut next: i64 = 1;
    for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
        *stride = if extent == 1 { 0 } else { next };
        next = next.saturating_mul(extent as i64);
    }
    strides
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// Each step writes its own elements.
    Parallel,
    /// All steps combine into the same elements.
    Reduced,
    /// Steps may hit the same elements through a scatter, so they run in order.
    Serial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub extent: usize,
    pub role: Role,
}

/// An extra term in an address: `stride` times the value of operand `index`, an `i64` in `0..extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gather {
    pub index: usize,
    pub stride: i64,
    pub extent: usize,
}

/// How a kernel's axes address one buffer.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: BufferId,
    pub offset: i64,
    pub strides: Strides,
    pub gather: Option<Gather>,
}

// A `SmallVec` clones one item at a time, and compiling clones many of these.
impl Clone for Access {
    fn clone(&self) -> Self {
        Self { strides: Strides::from_slice(&self.strides), ..*self }
    }
}

/// How values that land on one element are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Combine {
    Sum,
    Max,
    Min,
    /// A maximum that may lose NaN: a cheaper shift for sums that meet the NaN anyway.
    Shift,
}

/// The bits of the value that combining leaves unchanged.
pub(crate) fn identity(combine: Combine, dtype: DType) -> u64 {
    let all_ones = u64::MAX >> (64 - 8 * dtype.size());
    match (combine, dtype) {
        (Combine::Sum, _) => 0,
        (Combine::Min, DType::Bool) => 1,
        (Combine::Min, _) if dtype.is_float() => float_bits(f64::INFINITY, dtype),
        (Combine::Min, _) => all_ones >> u32::from(dtype.is_signed()),
        _ if dtype.is_float() => float_bits(f64::NEG_INFINITY, dtype),
        _ if dtype.is_signed() => all_ones ^ all_ones >> 1,
        _ => 0,
    }
}

/// What a kernel does about the earlier contents of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Write {
    /// Nothing has written these elements.
    Fresh,
    /// It replaces what an earlier kernel wrote.
    Replace,
    /// It combines with what an earlier kernel wrote.
    Accumulate,
}

/// An entry in a plan's [`Provenance`](crate::plan::Provenance). The default is no operation of the program.
///
/// All compare equal, so that kernels which do the same work share their code.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct Origin(pub Option<u32>);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// No extent is zero.
    pub axes: SmallVec<[Axis; 8]>,
    /// The result, then everything that is read.
    pub operands: Vec<Access>,
    pub body: Body,
    pub combine: Combine,
    pub write: Write,
    /// An operand of the result's type. Wherever it is zero, the kernel may be skipped.
    pub guard: Option<usize>,
    pub origin: Origin,
}

// As for `Access`.
impl Clone for Kernel {
    fn clone(&self) -> Self {
        Self {
            axes: SmallVec::from_slice(&self.axes),
            operands: self.operands.clone(),
            body: self.body.clone(),
            ..*self
        }
    }
}

impl Kernel {
    pub fn result(&self) -> &Access {
        &self.operands[RESULT]
    }

    pub fn reads(&self) -> &[Access] {
        &self.operands[RESULT + 1..]
    }

    pub fn set_guard(&mut self, guard: Access) {
        self.guard = Some(self.operands.len());
        self.operands.push(guard);
    }

    pub fn dtype_of(&self, operand: usize) -> DType {
        self.body.read_type(operand).unwrap_or(if self.is_index(operand) { DType::I64 } else { self.body.dtype() })
    }

    pub fn is_index(&self, operand: usize) -> bool {
        self.operands.iter().any(|access| access.gather.is_some_and(|gather| gather.index == operand))
    }

    pub fn axes_of(&self, role: Role) -> impl Iterator<Item = usize> + Clone {
        (0..self.axes.len()).filter(move |&axis| self.axes[axis].role == role)
    }

    /// Whether each point of the axes gives one element, with nothing combined.
    pub fn is_map(&self) -> bool {
        self.write == Write::Fresh && self.guard.is_none() && self.axes.iter().all(|axis| axis.role == Role::Parallel)
    }

    pub fn is_copy(&self) -> bool {
        self.is_map() && self.body.is_read() && self.operands.len() == 2
    }

    pub fn points(&self) -> f64 {
        self.axes.iter().map(|axis| axis.extent as f64).product()
    }

    pub fn points_of(&self, role: Role) -> f64 {
        self.axes.iter().filter(|axis| axis.role == role).map(|axis| axis.extent as f64).product()
    }

    /// Whether `access` reaches other elements as `axis` advances.
    pub fn moves(&self, access: &Access, axis: usize) -> bool {
        access.strides[axis] != 0 || access.gather.is_some_and(|gather| self.operands[gather.index].strides[axis] != 0)
    }

    /// Whether every operand moves along `axis`.
    pub fn is_batch(&self, axis: usize) -> bool {
        self.operands.iter().all(|access| self.moves(access, axis))
    }

    /// The number of elements that `access` touches.
    pub fn footprint(&self, access: &Access) -> f64 {
        let indices = access.gather.map_or(&access.strides, |gather| &self.operands[gather.index].strides);
        let axes = self.axes.iter().zip(access.strides.iter().zip(indices));
        axes.filter(|(_, (own, index))| *own | *index != 0).map(|(axis, _)| axis.extent as f64).product()
    }

    /// Like the footprint, but no more than lie between the first and the last, since windows and gathers repeat some.
    pub fn distinct_elements(&self, access: &Access) -> f64 {
        let gathered = access.gather.map(|gather| (gather.stride, gather.extent));
        let walks = access.strides.iter().zip(&self.axes).map(|(&stride, axis)| (stride, axis.extent)).chain(gathered);
        let span: f64 = walks.map(|(stride, extent)| stride.unsigned_abs() as f64 * (extent as f64 - 1.0)).sum();
        self.footprint(access).min(span + 1.0)
    }

    /// The bytes of all operands that it touches.
    pub fn traffic(&self) -> f64 {
        let bytes = |(operand, access)| self.footprint(access) * self.dtype_of(operand).size() as f64;
        self.operands.iter().enumerate().map(bytes).sum()
    }

    /// Roughly how many scalar instructions it takes, loads aside.
    pub fn instructions(&self) -> f64 {
        self.points() * f64::from(self.body.cost().max(1))
    }
}
