//! Orders groups into steps. Small independent groups share a step, so that together they fill the threads.

use super::{Group, Target};
use crate::kernel::Write;

pub(super) fn order(groups: Vec<Group>, buffers: usize, target: &Target) -> Vec<Vec<Group>> {
    let mut steps: Vec<Vec<Group>> = Vec::new();
    let mut complete_before = vec![0; buffers];
    for group in groups {
        let kernels = || group.members.iter().map(|member| &member.kernel);
        let needed =
            kernels().flat_map(|kernel| if kernel.write == Write::Fresh { kernel.reads() } else { &kernel.operands });
        let earliest = needed.map(|access| complete_before[access.buffer.index()]).max().unwrap_or(0);
        let step = if group.cycles < target.small_group_cycles { earliest } else { steps.len() };
        for kernel in kernels() {
            let complete = &mut complete_before[kernel.result().buffer.index()];
            *complete = (step + 1).max(*complete);
        }
        if step == steps.len() {
            steps.push(Vec::new());
        }
        steps[step].push(group);
    }
    steps
}
