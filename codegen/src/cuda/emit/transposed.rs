//! Elementwise kernels that turn some operands in shared memory.

use super::scalar::stored_type;
use super::writer::{Writer, given_reads, say};
use crate::cuda::schedule::Transposed;

const SIDE: usize = Transposed::SIDE;
/// The rows of a square that a block covers at once.
const ROWS: usize = Transposed::THREADS / SIDE;

/// Returns the number of blocks.
pub(super) fn emit(w: &mut Writer, schedule: &Transposed) -> usize {
    let (routine, count) = (w.routine, w.count);
    let [across, down] = [&schedule.written, &schedule.read].map(|axes| routine.number(axes).div_ceil(SIDE));
    w.line("// The extra column puts a column's elements in different banks.");
    for &operand in &schedule.staged {
        say!(w, "__shared__ {} square{operand}[{SIDE}][{}];", stored_type(routine.dtypes[operand]), SIDE + 1);
    }
    say!(w, "const {count} block = blockIdx.x;");
    let (written, read) = (w.remainder("block", across), w.remainder(&w.quotient("block", across), down));
    say!(w, "const {count} first_written = {written} * {SIDE}, first_read = {read} * {SIDE};");
    say!(w, "const {count} outer = {};", w.quotient("block", across * down));
    w.coordinates(&schedule.outer, "outer");
    say!(w, "const u32 lane = threadIdx.x % {SIDE};");

    for_square(w, schedule, ["row", "lane"], |w| {
        for &operand in &schedule.staged {
            say!(w, "square{operand}[row][lane] = {};", w.element(operand, None));
        }
    });
    w.line("__syncthreads();");
    let staged = |operand| schedule.staged.contains(&operand).then(|| format!("square{operand}[lane][row]"));
    let given = given_reads(&routine.kernel.body, staged);
    for_square(w, schedule, ["lane", "row"], |w| w.store(&routine.kernel.body, &given, None));
    (across * down * routine.number(&schedule.outer)).value
}

/// Runs `body` at each of a thread's places in the square.
fn for_square(w: &mut Writer, schedule: &Transposed, [written, read]: [&str; 2], body: impl FnOnce(&mut Writer)) {
    w.unrolled("pass", SIDE / ROWS, |w| {
        say!(w, "const u32 row = pass * {ROWS} + threadIdx.x / {SIDE};");
        say!(w, "const {} written = first_written + {written}, read = first_read + {read};", w.count);
        let bounds = [w.within("written", &schedule.written, SIDE), w.within("read", &schedule.read, SIDE)];
        w.when(bounds.into_iter().flatten(), |w| {
            w.coordinates(&schedule.written, "written");
            w.coordinates(&schedule.read, "read");
            body(w);
        });
    });
}
