//! Scatters. A warp looks at one index per thread, and then all its threads apply each that it owns.

use super::writer::{Writer, say};
use crate::cuda::schedule::{Scatter, WARP};

/// Writes the work of thread block number `block`.
pub(super) fn emit(w: &mut Writer, schedule: &Scatter, block: &str) {
    say!(w, "const {0} warp = ({0}){block} * {1} + threadIdx.x / {WARP};", w.count, Scatter::THREADS / WARP);
    w.scope(format!("if (warp < {})", w.show(schedule.warps(w.routine))), |w| as_warp(w, schedule));
}

fn as_warp(w: &mut Writer, schedule: &Scatter) {
    let (routine, count, per_row) = (w.routine, w.count, schedule.warps_per_row(w.routine));
    let mask = w.show(schedule.owners.map(|owners| owners - 1));
    say!(w, "const u32 lane = threadIdx.x % {WARP}, owner = {} & {mask};", w.quotient("warp", per_row));
    say!(w, "const {count} place = {} * {WARP} + lane;", w.remainder("warp", per_row));
    w.coordinates(&schedule.parts, &w.quotient("warp", per_row * schedule.owners));
    let indices = w.show(routine.number(&schedule.serial));
    w.scope(format!("for ({count} start = 0; start < {indices}; start += {WARP})"), |w| {
        say!(w, "const {count} seen = start + lane;");
        w.line("bool is_owned = false;");
        w.when(w.within("seen", &schedule.serial, WARP), |w| {
            w.coordinates(&schedule.serial, "seen");
            say!(w, "is_owned = ((u32){} & {mask}) == owner;", w.element(schedule.index, None));
        });
        w.scope("for (u32 owned = __ballot_sync(0xffffffffu, is_owned); owned != 0; owned &= owned - 1)", |w| {
            say!(w, "const {count} step = start + __ffs(owned) - 1;");
            w.when(w.within("place", &schedule.row, WARP), |w| {
                w.coordinates(&schedule.row, "place");
                w.coordinates(&schedule.serial, "step");
                w.store(&routine.kernel.body, &[], None);
            });
        });
    });
}
