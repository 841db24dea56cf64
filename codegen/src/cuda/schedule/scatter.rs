//! The schedule of a scatter. Each warp applies the indices of one residue class, in order, so no atomic operation is
//! needed and the result is the same every time.

use std::fmt;

use super::{BUSY_THREADS, WARP};
use crate::cuda::numbers::Number;
use crate::cuda::routine::Routine;
use crate::kernel::{RESULT, Role};

/// Every owner reads every index, so more of them would add work without saving time.
const MAX_OWNERS: usize = 2048;

pub(in crate::cuda) struct Scatter {
    /// The operand with the indices.
    pub index: usize,
    /// The parallel axes that have indices of their own, and those that share them. A warp lies along the latter.
    pub parts: Vec<usize>,
    pub row: Vec<usize>,
    pub serial: Vec<usize>,
    /// The number of residue classes, a power of two.
    pub owners: Number,
}

impl Scatter {
    pub const THREADS: usize = 256;

    pub fn new(routine: &Routine) -> Option<Self> {
        Self::for_threads(routine, BUSY_THREADS)
    }

    /// The schedule that tries to keep so many threads `busy`.
    pub fn for_threads(routine: &Routine, busy: usize) -> Option<Self> {
        let (kernel, gather) = (&routine.kernel, routine.kernel.result().gather?);
        let parallel = routine.in_order_of(RESULT, kernel.axes_of(Role::Parallel));
        let (parts, row) = parallel.into_iter().partition(|&axis| routine.distance(gather.index, axis) != 0);
        let serial: Vec<usize> = kernel.axes_of(Role::Serial).collect();
        let most = MAX_OWNERS.min(routine.count(&serial)).min(gather.extent);
        let one = Self { index: gather.index, parts, row, serial, owners: Number::literal(1) };
        let owners = 1 << (busy / WARP / one.warps(routine).value).clamp(1, most).ilog2();
        Some(Self { owners: routine.literals.planned(owners), ..one })
    }

    pub fn warps_per_row(&self, routine: &Routine) -> Number {
        routine.number(&self.row).div_ceil(WARP)
    }

    pub fn warps(&self, routine: &Routine) -> Number {
        routine.number(&self.parts) * self.warps_per_row(routine) * self.owners
    }

    pub fn blocks(&self, routine: &Routine) -> Number {
        self.warps(routine).div_ceil(Self::THREADS / WARP)
    }
}

impl fmt::Display for Scatter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.owners.known() {
            Some(owners) => write!(f, "indices dealt out to {owners} warps"),
            None => f.write_str("indices dealt out to warps"),
        }
    }
}
