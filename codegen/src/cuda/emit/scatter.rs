//! Scatters. A warp looks at one index per thread, and then all its threads apply each that it owns.

use super::writer::{Writer, say};
use crate::cuda::schedule::{Scatter, WARP};

/// Returns the number of blocks.
pub(super) fn emit(w: &mut Writer, schedule: &Scatter) -> usize {
    let (routine, count, owners) = (w.routine, w.count, schedule.owners);
    let (warps, per_row, per_block) =
        (schedule.warps(routine), schedule.warps_per_row(routine), Scatter::THREADS / WARP);
    say!(w, "const {count} warp = ({count})blockIdx.x * {per_block} + threadIdx.x / {WARP};");
    say!(w, "if (warp >= {warps}) return;");
    say!(w, "const u32 lane = threadIdx.x % {WARP}, owner = warp / {per_row} % {owners};");
    say!(w, "const {count} place = warp % {per_row} * {WARP} + lane;");
    w.coordinates(&schedule.parts, &format!("warp / {}", per_row * owners));
    w.scope(format!("for ({count} start = 0; start < {}; start += {WARP})", routine.count(&schedule.serial)), |w| {
        say!(w, "const {count} seen = start + lane;");
        w.line("bool is_owned = false;");
        w.when(w.within("seen", &schedule.serial, WARP), |w| {
            w.coordinates(&schedule.serial, "seen");
            say!(w, "is_owned = (u32){} % {owners} == owner;", w.element(schedule.index, None));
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
    warps.div_ceil(per_block)
}
