//! How many threads fit in the memory that a limit leaves, and what they do in a loop.

use super::target::TARGET;
use crate::plan::{ALIGNMENT, Loop, Scratch};

/// Workers' memory is this far apart, so that one's prefetcher takes no lines from another.
pub(super) const WORKER_ALIGNMENT: usize = 4_096;
/// A wave of slices should take this long, so that threads seldom wait for each other.
const WAVE_CYCLES: f64 = 2e6;
/// A thread's share of a wave must take this long to be worth handing out.
const LEAST_SHARE_CYCLES: f64 = 20_000.0;
const MOST_SLICES_PER_THREAD: f64 = 64.0;
/// What each further thread adds to the speed of one long slice.
const SHARING_EFFICIENCY: f64 = 0.8;

/// The memory of each of so many workers.
pub(super) fn bytes_each(scratch: Scratch, workers: usize) -> usize {
    scratch.bytes_per_worker.next_multiple_of(if workers > 1 { WORKER_ALIGNMENT } else { ALIGNMENT })
}

pub(super) fn bytes_in_all(scratch: Scratch, workers: usize) -> usize {
    scratch.shared_bytes.saturating_add(workers.saturating_mul(bytes_each(scratch, workers)))
}

/// As many of `threads` as fit in `room` bytes, and at least one.
pub(super) fn fitting(scratch: Scratch, threads: usize, room: usize) -> usize {
    room.saturating_sub(scratch.shared_bytes).checked_div(bytes_each(scratch, 2)).unwrap_or(threads).clamp(1, threads)
}

/// Spends what is left under `limit` on threads: either on several slices at once, or on sharing each.
pub(super) fn widen(repeated: &mut Loop, threads: usize, limit: usize) {
    let (count, slice, spare) =
        (repeated.iterations(), repeated.parts[0].scratch, limit.saturating_sub(repeated.end()));
    let cycles = repeated.cycles_with_overhead(&TARGET) / count as f64;
    let room = repeated.call_bytes - repeated.address_bytes();
    let sharers = fitting(slice, threads, room + spare);

    let one_more = repeated.call_bytes + repeated.term_bytes;
    let at_once = spare.checked_div(one_more).map_or(threads, |more| threads.min(more + 1)).min(count);
    let more_rounds = (spare - (at_once - 1) * one_more).checked_div(at_once * repeated.term_bytes);
    let wanted_rounds = (WAVE_CYCLES / cycles).clamp(1.0, MOST_SLICES_PER_THREAD) as usize;
    let rounds = more_rounds.map_or(wanted_rounds, |more| wanted_rounds.min(more + 1));

    // Whole slices keep threads busier than shares of each small kernel do, unless they divide unevenly.
    let busy_at_once = count as f64 / count.div_ceil(at_once) as f64;
    let busy_sharing = 1.0 + SHARING_EFFICIENCY * (sharers - 1) as f64 * (cycles / WAVE_CYCLES).min(1.0);
    if busy_at_once > busy_sharing && cycles * rounds as f64 >= LEAST_SHARE_CYCLES {
        (repeated.at_once, repeated.wave) = (at_once, (at_once * rounds).min(count));
    } else {
        repeated.call_bytes += bytes_in_all(slice, sharers).saturating_sub(room);
    }
}

/// The workers of one of a loop's parts. All but the first run between waves, when every call's memory is free.
pub(super) fn of_part(repeated: &Loop, part: usize, threads: usize) -> usize {
    let room = repeated.at_once * repeated.call_bytes - repeated.address_bytes();
    if part == 0 && repeated.at_once > 1 { 1 } else { fitting(repeated.parts[part].scratch, threads, room) }
}
