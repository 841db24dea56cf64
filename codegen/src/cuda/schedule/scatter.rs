//! The schedule of a scatter. Each warp applies the indices of one residue class, in order, so no atomic operation is
//! needed and the result is the same every time.

use std::fmt;

use super::{BUSY_THREADS, WARP};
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
    /// The number of residue classes.
    pub owners: usize,
}

impl Scatter {
    pub const THREADS: usize = 256;

    pub fn new(routine: &Routine) -> Option<Self> {
        let (kernel, gather) = (&routine.kernel, routine.kernel.result().gather?);
        let parallel = routine.in_order_of(RESULT, kernel.axes_of(Role::Parallel));
        let (parts, row) = parallel.into_iter().partition(|&axis| routine.distance(gather.index, axis) != 0);
        let serial: Vec<usize> = kernel.axes_of(Role::Serial).collect();
        let most = MAX_OWNERS.min(routine.count(&serial)).min(gather.extent);
        let one = Self { index: gather.index, parts, row, serial, owners: 1 };
        Some(Self { owners: 1 << (BUSY_THREADS / WARP / one.warps(routine)).clamp(1, most).ilog2(), ..one })
    }

    pub fn warps_per_row(&self, routine: &Routine) -> usize {
        routine.count(&self.row).div_ceil(WARP)
    }

    pub fn warps(&self, routine: &Routine) -> usize {
        routine.count(&self.parts) * self.warps_per_row(routine) * self.owners
    }
}

impl fmt::Display for Scatter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "indices dealt out to {} warps", self.owners)
    }
}
