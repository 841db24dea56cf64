//! Elementwise kernels and reductions on global memory.

use super::scalar;
use super::writer::{Vector, Writer, say};
use crate::cuda::schedule::{Direct, WARP};
use crate::kernel::Combine;

/// A thread with more terms than this adds them in chunks, which keeps a sum of floats accurate.
const MAX_CHAIN: usize = 1024;

pub(super) fn kind(schedule: &Direct) -> &'static str {
    if schedule.depth.is_empty() { "map" } else { "reduce" }
}

/// Writes the work of thread block number `block`.
pub(super) fn emit(w: &mut Writer, schedule: &Direct, block: &str) {
    let threads = schedule.threads(w.routine);
    say!(w, "const {0} thread = ({0}){block} * {1} + threadIdx.x;", w.count, Direct::THREADS);
    if schedule.lanes > 1 {
        as_team(w, schedule);
    } else {
        // A chain has a known number of blocks, and its loads can overlap if nothing is tested.
        let exists = (!threads.is_known_multiple_of(Direct::THREADS)).then(|| format!("thread < {}", w.show(threads)));
        w.when(exists, |w| alone(w, schedule));
    }
}

fn guard(w: &Writer) -> Option<String> {
    w.routine.kernel.guard.map(|guard| format!("{} != 0", w.element(guard, None)))
}

fn locate(w: &mut Writer, axes: &[usize], name: &str, position: String) {
    if !axes.is_empty() {
        say!(w, "const {} {name} = {position};", w.count);
        w.coordinates(axes, name);
    }
}

fn times(name: &str, factor: usize) -> String {
    if factor == 1 { name.to_owned() } else { format!("{name} * {factor}") }
}

fn alone(w: &mut Writer, schedule: &Direct) {
    let (kernel, vector) = (&w.routine.kernel, Vector::along(&schedule.results, schedule.vector));
    locate(w, &schedule.results, "result", times("thread", schedule.vector));
    w.when(guard(w), |w| {
        if schedule.depth.is_empty() {
            return w.store(&kernel.body, &[], vector);
        }
        let total = Total { name: "total", vector };
        total.declare(w);
        add_terms(w, schedule, total);
        w.store_total(&total.element(), vector);
    });
}

/// No thread may leave early, since shuffles and barriers need them all.
fn as_team(w: &mut Writer, schedule: &Direct) {
    let (lanes, results, dtype) = (schedule.lanes, schedule.items(w.routine), w.routine.kernel.body.dtype());
    say!(w, "const u32 lane = threadIdx.x % {lanes};");
    say!(w, "const bool exists = thread / {lanes} < {};", w.show(results));
    locate(w, &schedule.results, "result", format!("exists ? thread / {lanes} : 0"));
    say!(w, "const bool is_needed = exists{};", guard(w).map(|guard| format!(" && {guard}")).unwrap_or_default());
    let total = Total { name: "total", vector: None };
    total.declare(w);
    w.scope("if (is_needed)", |w| add_terms(w, schedule, total));
    w.line("#pragma unroll");
    w.scope(format!("for (int distance = {}; distance > 0; distance /= 2)", lanes.min(WARP) / 2), |w| {
        say!(w, "const {dtype} other = ({dtype})__shfl_xor_sync(0xffffffffu, total, distance);");
        w.combine_into("total", "other");
    });
    if lanes > WARP {
        say!(w, "__shared__ {dtype} of_warp[{}];", Direct::THREADS / WARP);
        say!(w, "if (lane % {WARP} == 0) of_warp[threadIdx.x / {WARP}] = total;");
        w.line("__syncthreads();");
    }
    w.scope("if (is_needed && lane == 0)", |w| {
        if lanes > WARP {
            w.unrolled("warp", lanes / WARP - 1, |w| {
                w.combine_into("total", &format!("of_warp[threadIdx.x / {WARP} + warp + 1]"))
            });
        }
        w.store_total("total", None);
    });
    if lanes > WARP {
        // In a chain, the next results use the same memory.
        w.line("__syncthreads();");
    }
}

/// A thread's running total, or a vector of them.
#[derive(Clone, Copy)]
struct Total {
    name: &'static str,
    vector: Option<Vector>,
}

impl Total {
    fn declare(self, w: &mut Writer) {
        let dtype = w.routine.kernel.body.dtype();
        let nothing = scalar::nothing(w.routine.kernel.combine, dtype);
        match self.vector {
            Some(Vector { length, .. }) => {
                say!(w, "{dtype} {}[{length}] = {{{}}};", self.name, vec![nothing; length].join(", "))
            }
            None => say!(w, "{dtype} {} = {nothing};", self.name),
        }
    }

    fn element(self) -> String {
        format!("{}{}", self.name, if self.vector.is_some() { "[v]" } else { "" })
    }
}

fn add_terms(w: &mut Writer, schedule: &Direct, total: Total) {
    let (kernel, lanes, count) = (&w.routine.kernel, schedule.lanes, w.count);
    let (first, length) = if lanes == 1 { ("0", 1) } else { ("lane", schedule.vector) };
    let (loads, vector) =
        (w.routine.number(&schedule.depth).div_ceil(length), total.vector.or(Vector::along(&schedule.depth, length)));
    let add = |w: &mut Writer, total: Total, first: &str, end: &str| {
        w.line("#pragma unroll 4");
        w.scope(format!("for ({count} step = {first}; step < {end}; step += {lanes})"), |w| {
            locate(w, &schedule.depth, "term", times("step", length));
            w.add_term(&total.element(), &[], vector);
        });
    };
    let (chain, loads) = (loads.value * length / lanes, w.show(loads));
    if chain <= MAX_CHAIN || kernel.combine != Combine::Sum || !kernel.body.dtype().is_float() {
        return add(w, total, first, &loads);
    }
    let (chunk, part) = (chain.isqrt().next_power_of_two() * lanes, Total { name: "part", ..total });
    w.scope(format!("for ({count} start = {first}; start < {loads}; start += {chunk})"), |w| {
        say!(w, "const {count} end = minimum<{count}>(start + {chunk}, {loads});");
        part.declare(w);
        add(w, part, "start", "end");
        match total.vector {
            Some(Vector { length, .. }) => {
                w.unrolled("v", length, |w| w.combine_into(&total.element(), &part.element()))
            }
            None => w.combine_into(&total.element(), &part.element()),
        }
    });
}
