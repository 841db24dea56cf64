//! What one CUDA function computes, in a form in which equal work compares equal.

use std::cmp::Reverse;

use einjit_ir::{DType, Error, ErrorKind, Result};

use super::numbers::{Literals, Number};
use crate::kernel::{Access, Body, Gather, Kernel, RESULT, Role, normal_form};
use crate::plan::Group;

/// Counts of points and threads stay far enough below 2^64 to be rounded up, and so a rank stays below 64.
const MAX_POINTS: f64 = (1_u64 << 60) as f64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Routine {
    /// In normal form. The operands of the epilogue come last, but its result is the kernel's.
    pub kernel: Kernel,
    /// What is stored for each total, which it reads as operand [`RESULT`].
    pub epilogue: Body,
    /// For each operand.
    pub dtypes: Vec<DType>,
    /// For each operand, whether its first element is aligned for vector loads.
    pub aligned: Vec<bool>,
    pub literals: Literals,
    /// The axis along which a chain's last block may be short, with its extent there.
    pub short_axis: Option<(usize, usize)>,
}

impl Routine {
    /// `kernel` alone, with aligned operands. `None` if it is too large to run.
    pub fn of_kernel(kernel: &Kernel) -> Option<Self> {
        (kernel.points() <= MAX_POINTS).then(|| Self {
            kernel: normal_form(kernel),
            epilogue: Body::read(RESULT, kernel.body.dtype()),
            dtypes: (0..kernel.operands.len()).map(|operand| kernel.dtype_of(operand)).collect(),
            aligned: vec![true; kernel.operands.len()],
            literals: Literals::All,
            short_axis: None,
        })
    }

    /// Like [`Self::of_kernel`], for both a whole block and one in which `axis` has the extent `last`.
    pub fn of_blocks(kernel: &Kernel, axis: usize, last: usize) -> Option<Self> {
        // An operand that moves along that axis alone keeps it from being merged, and shows where it has gone.
        let (mut marked, strides) =
            (kernel.clone(), (0..kernel.axes.len()).map(|own| i64::from(own == axis)).collect());
        marked.operands.push(Access { strides, gather: None, ..kernel.result().clone() });
        let mut normal = normal_form(&marked);
        let axis = normal.operands.pop()?.strides.iter().position(|&stride| stride != 0);
        Some(Self { kernel: normal, short_axis: axis.map(|axis| (axis, last)), ..Self::of_kernel(kernel)? })
    }

    /// Arguments have 32 bits, so a routine that needs more keeps all its literals.
    pub fn with_literals(self, literals: &Literals) -> Self {
        if self.is_narrow() { Self { literals: literals.clone(), ..self } } else { self }
    }

    /// Whether 32 bits hold its offsets, and its counts of threads and points.
    pub fn is_narrow(&self) -> bool {
        // A result has at most a warp of threads, unless results are few; and unsigned counts have room to be rounded up.
        let results = self.kernel.points_of(Role::Parallel);
        let depth = self.kernel.points() / results;
        self.reach().max(results * depth.min(32.0)).max(depth) < f64::from(i32::MAX)
    }

    /// Whether its text is for one shape.
    pub fn is_exact(&self) -> bool {
        self.literals == Literals::All
    }

    /// The routine that runs a kernel and its epilogue, if it has one, and the accesses that its operands stand for.
    pub fn of_group(group: &Group, is_aligned: impl Fn(&Access) -> bool) -> Result<(Self, Vec<Access>)> {
        let mut kernel = group.members[0].kernel.clone();
        let too_large = || Error::new(ErrorKind::Unsupported, "a kernel has too many points for a GPU");
        let mut routine = Self::of_kernel(&kernel).ok_or_else(too_large)?;
        if let [_, epilogue] = &group.members[..] {
            let (epilogue, total, first) = (&epilogue.kernel, kernel.result().buffer, kernel.operands.len());
            let others: Vec<usize> =
                (RESULT + 1..epilogue.operands.len()).filter(|&read| epilogue.operands[read].buffer != total).collect();
            let renumber = |read: usize| others.binary_search(&read).map_or(RESULT, |position| first + position);
            (kernel.operands[RESULT], routine.dtypes[RESULT]) = (epilogue.result().clone(), epilogue.body.dtype());
            for &read in &others {
                let access = &epilogue.operands[read];
                let gather = access.gather.map(|gather| Gather { index: renumber(gather.index), ..gather });
                kernel.operands.push(Access { gather, ..access.clone() });
                routine.dtypes.push(epilogue.dtype_of(read));
            }
            (routine.kernel, routine.epilogue) = (normal_form(&kernel), epilogue.body.clone().with_operands(renumber));
        }
        routine.aligned = kernel.operands.iter().map(is_aligned).collect();
        Ok((routine, kernel.operands))
    }

    /// The number of points of `axes`.
    pub fn count(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.kernel.axes[axis].extent).product()
    }

    /// The same for the text.
    pub fn number(&self, axes: &[usize]) -> Number {
        let extent = |&axis: &usize| match self.short_axis {
            Some((short, last)) if short == axis => Number::of_blocks(self.kernel.axes[axis].extent, last),
            _ => self.literals.extent(self.kernel.axes[axis].extent),
        };
        axes.iter().map(extent).fold(Number::literal(1), |all, extent| all * extent)
    }

    /// How far one step along `axis` moves `operand`: 0 if not at all, and very far if through a gather.
    pub fn distance(&self, operand: usize, axis: usize) -> u64 {
        let access = &self.kernel.operands[operand];
        match access.gather {
            Some(gather) if self.kernel.operands[gather.index].strides[axis] != 0 => u64::MAX,
            _ => access.strides[axis].unsigned_abs(),
        }
    }

    /// `axes` as `operand` has them in memory, outermost first. Those along which it stands still come last.
    pub fn in_order_of(&self, operand: usize, axes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut axes: Vec<usize> = axes.into_iter().collect();
        axes.sort_by_key(|&axis| Reverse(self.distance(operand, axis)));
        axes
    }

    /// The axis along which `operand` moves least, if it moves.
    pub fn innermost_axis(&self, operand: usize) -> Option<usize> {
        let moving = (0..self.kernel.axes.len()).filter(|&axis| self.distance(operand, axis) != 0);
        moving.min_by_key(|&axis| self.distance(operand, axis))
    }

    /// The bytes of `operand` that are touched.
    pub fn bytes(&self, operand: usize) -> f64 {
        self.kernel.footprint(&self.kernel.operands[operand]) * self.dtypes[operand].size() as f64
    }

    /// The first of `operands` with the most bytes.
    pub fn largest(&self, operands: impl IntoIterator<Item = usize>) -> Option<usize> {
        operands.into_iter().min_by(|&a, &b| self.bytes(b).total_cmp(&self.bytes(a)))
    }

    /// Whether each run of `length` steps along `axis`, from a multiple of `length`, is one aligned vector of `operand`.
    pub fn is_packed(&self, operand: usize, axis: usize, length: usize) -> bool {
        let access = &self.kernel.operands[operand];
        let others = access.strides.iter().enumerate().filter(|&(other, _)| other != axis).map(|(_, &stride)| stride);
        let mut steps = others.chain(access.gather.map(|gather| gather.stride));
        self.aligned[operand]
            && (access.strides[axis], self.distance(operand, axis)) == (1, 1)
            && self.kernel.axes[axis].extent.is_multiple_of(length)
            && self.short_axis.is_none_or(|(short, last)| short != axis || last.is_multiple_of(length))
            && steps.all(|stride| stride % length as i64 == 0)
    }

    /// The longest vectors, of at most `limit` elements, that `operand` has along the last of `axes`.
    pub fn vector_length(&self, operand: usize, axes: &[usize], limit: usize) -> usize {
        let longest = limit.min(super::VECTOR_ALIGNMENT / self.dtypes[operand].size());
        let Some(&axis) = axes.last() else { return 1 };
        // Pairs where more could be had gain too little to give every other even extent functions of its own.
        let shortest = if self.number(&[axis]).known().is_some() { 2 } else { longest.min(4) };
        let fits = |&length: &usize| (shortest..=longest).contains(&length) && self.is_packed(operand, axis, length);
        [8, 4, 2].into_iter().find(fits).unwrap_or(1)
    }

    /// The farthest that any operand gets from its first element.
    fn reach(&self) -> f64 {
        let reach = |access: &Access| {
            let steps = access.strides.iter().zip(&self.kernel.axes).map(|(&stride, axis)| (stride, axis.extent));
            let steps = steps.chain(access.gather.map(|gather| (gather.stride, gather.extent)));
            steps.map(|(stride, extent)| (stride as f64).abs() * (extent as f64 - 1.0)).sum()
        };
        self.kernel.operands.iter().map(reach).fold(0.0, f64::max)
    }
}
