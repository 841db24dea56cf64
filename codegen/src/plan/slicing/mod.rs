//! Keeping to a memory limit, by computing the hungriest einsums slice by slice, each in a loop.
//!
//! Every choice here rests on the memory of one thread. More threads only take up the room that is left, so they cannot
//! change a result.

mod choose;
mod slices;

use std::cmp::Reverse;

use einjit_ir::{Error, ErrorKind, Result, Specialized, Value};

use super::{Outline, Plan, Scan, Scratch, Settings, Step, Target, outline};
use slices::Slicer;

/// A bound on the scratch memory of a run, and how much of it a back end would need for a plan's groups.
pub(crate) struct Limit<'a> {
    pub bytes: usize,
    pub scratch: &'a dyn Fn(&Plan) -> Scratch,
    /// Where a scan's own memory ends, on one thread.
    pub end_of_scan: &'a dyn Fn(&Scan) -> usize,
}

impl Limit<'_> {
    fn needed_by(&self, plan: &Plan) -> usize {
        let ends = plan.loops().map(|repeated| repeated.end()).chain(plan.scans().map(self.end_of_scan));
        ends.fold((self.scratch)(plan).on_one_thread(), usize::max)
    }
}

/// `None` in place of the error for a plan that no machine could hold.
fn if_addressable<T>(planned: Result<T>) -> Result<Option<T>> {
    match planned {
        Err(error) if error.kind() == ErrorKind::Memory => Ok(None),
        planned => planned.map(Some),
    }
}

pub(super) fn plan(program: &Specialized, strides: &[&[isize]], settings: Settings, limit: &Limit) -> Result<Plan> {
    let target = settings.target;
    let outline = |is_sliced: &dyn Fn(Value) -> bool| if_addressable(outline(program, strides, settings, is_sliced));
    let mut needed = usize::MAX;
    if let Some(Outline { plan, .. }) = outline(&|_| false)? {
        needed = limit.needed_by(&plan);
        if needed <= limit.bytes {
            return Ok(plan);
        }
    }

    let mut einsums = Vec::new();
    if let Some(Outline { plan, gaps }) = outline(&|_| true)? {
        for gap in &gaps {
            let whole = Slicer { gap, buffers: &plan.buffers, target, limit }.unsliced()?;
            let bytes = whole.map_or(usize::MAX, |whole| whole.parts[0].scratch.on_one_thread());
            einsums.extend((bytes > 0).then_some((bytes, gap.contraction.value)));
        }
    }
    einsums.sort_by_key(|&(bytes, _)| Reverse(bytes));
    // A loop's operands and result are stored, where they might have been fused away. So slice as few as will do.
    let mut count = einsums.partition_point(|&(bytes, _)| bytes > limit.bytes).max(1);
    while !einsums.is_empty() {
        let chosen: rustc_hash::FxHashSet<Value> = einsums.iter().take(count).map(|&(_, value)| value).collect();
        let outline = outline(&|value| chosen.contains(&value))?;
        let plan = outline.map(|outline| if_addressable(fill(outline, target, limit))).transpose()?.flatten();
        let bytes = plan.as_ref().map_or(usize::MAX, |plan| limit.needed_by(plan));
        if let Some(plan) = plan.filter(|_| bytes <= limit.bytes) {
            return Ok(plan);
        }
        if count >= einsums.len() {
            needed = needed.min(bytes);
            break;
        }
        count *= 2;
    }
    let least = (needed != usize::MAX).then_some(needed);
    let needed = least.map_or("an unaddressable number of".to_owned(), |bytes| bytes.to_string());
    let despite = if einsums.is_empty() { "" } else { " even when sliced" };
    let message =
        format!("the program needs {needed} bytes of scratch memory{despite}, and the limit is {}", limit.bytes);
    Err(Error::new(ErrorKind::Memory, message).with_least_memory_limit(least))
}

/// Puts a loop in each gap. One that cannot keep to the limit is the smallest that was found.
fn fill(Outline { mut plan, gaps }: Outline, target: &Target, limit: &Limit) -> Result<Plan> {
    for gap in &gaps {
        let chosen = choose::quickest(&Slicer { gap, buffers: &plan.buffers, target, limit })?;
        plan.steps[gap.step] = Step::Loop(Box::new(chosen));
    }
    Ok(plan)
}
