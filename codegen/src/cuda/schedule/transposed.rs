//! The schedule of an elementwise kernel whose operands lie in another order than its result. They pass through a square
//! of shared memory, so that both reading and writing are coalesced.

use std::fmt;

use super::WARP;
use crate::cuda::routine::Routine;
use crate::kernel::RESULT;

/// With a shorter side than this, most of a square would be empty.
const MIN_SIDE: usize = 8;
/// Four squares of 8-byte elements fit the 48 KB of shared memory that any GPU gives a block.
const MAX_STAGED: usize = 4;

pub(in crate::cuda) struct Transposed {
    /// The innermost axes of the result.
    pub written: Vec<usize>,
    /// The innermost other axes of the staged operands.
    pub read: Vec<usize>,
    pub outer: Vec<usize>,
    pub staged: Vec<usize>,
}

impl Transposed {
    pub const SIDE: usize = WARP;
    pub const THREADS: usize = 256;

    pub fn new(routine: &Routine) -> Option<Self> {
        let kernel = &routine.kernel;
        if !kernel.is_map() {
            return None;
        }
        let mut outer = routine.in_order_of(RESULT, 0..kernel.axes.len());
        let written = take_innermost(routine, &mut outer);
        // An operand is scattered if a row of the result finds few of its elements side by side.
        let is_scattered = |&operand: &usize| {
            let mut order = routine.in_order_of(operand, 0..kernel.axes.len());
            order.retain(|&axis| routine.distance(operand, axis) != 0);
            let run: Vec<usize> = order.iter().rev().copied().take_while(|axis| written.contains(axis)).collect();
            let moves = written.iter().any(|axis| order.contains(axis) && !run.contains(axis));
            moves && routine.count(&run) < MIN_SIDE && !kernel.is_index(operand)
        };
        let scattered: Vec<usize> = (RESULT + 1..kernel.operands.len()).filter(is_scattered).collect();
        let leader = routine.largest(scattered.iter().copied())?;
        outer.sort_by_key(|&axis| std::cmp::Reverse(routine.distance(leader, axis).wrapping_sub(1)));
        let read = take_innermost(routine, &mut outer);
        let is_alike = |&operand: &usize| routine.innermost_axis(operand) == routine.innermost_axis(leader);
        let staged = scattered.into_iter().filter(is_alike).take(MAX_STAGED).collect();
        let is_near = read.last().is_some_and(|&axis| (1..=MIN_SIDE as u64).contains(&routine.distance(leader, axis)));
        (is_near && routine.count(&read) >= MIN_SIDE).then_some(Self { written, read, outer, staged })
    }
}

/// Removes the last of `axes` that fill one side of a square.
fn take_innermost(routine: &Routine, axes: &mut Vec<usize>) -> Vec<usize> {
    let start = (0..axes.len()).rfind(|&start| routine.count(&axes[start..]) >= Transposed::SIDE).unwrap_or(0);
    axes.split_off(start)
}

impl fmt::Display for Transposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transposed in squares of {}", Self::SIDE)
    }
}
