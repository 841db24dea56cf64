//! Small loops. In the text, `g0` is the block of the batch, and `g1` counts the steps that are done.

use einjit_ir::Result;

use super::chain::{address, declare_local, run_link};
use super::writer::{Writer, say};
use super::{Definition, Written};
use crate::cuda::numbers::{Arguments, Number};
use crate::cuda::schedule::Direct;
use crate::cuda::small_loop::{End, SmallLoop, Stage};

pub(in crate::cuda) fn function(small: &SmallLoop) -> Result<Written> {
    let mut links = small.repeated.iter().flat_map(|(_, stages)| stages).flatten();
    let (first, numbers) = (links.next().expect("a loop computes something"), Arguments::beside(small.arguments.len()));
    let w = &mut Writer::new(&first.routine, &numbers);
    // The length comes first, while the arguments have room.
    let goes_on = match &small.end {
        End::AfterSteps(steps) => format!("g1 < {}", w.show(Number::argument(*steps))),
        End::AtFlag(flag) => format!("*{} != 0", address(w, flag)),
    };
    let local_bytes = declare_local(w, small.local_bytes);
    w.line("const i64 g0 = blockIdx.x;");
    w.line("i64 g1 = 0;");
    run(w, &small.opening);
    w.line("#pragma unroll 1");
    w.scope(format!("for (; {goes_on}; ++g1)"), |w| {
        for (period, stages) in &small.repeated {
            w.when((*period > 1).then(|| format!("g1 % {period} == {}", period - 1)), |w| run(w, stages));
        }
    });
    w.line("g1 = 0;");
    run(w, &small.closing);
    let kernels: usize = small.repeated.iter().filter(|each| each.0 == 1).flat_map(|each| &each.1).map(Vec::len).sum();
    let definition = Definition {
        prefix: format!("loop_{}", first.routine.kernel.body.dtype()),
        parameters: (0..small.arguments.len()).map(|number| format!("u8 *y{number}")).collect(),
        body: w.text().to_owned(),
        threads: Direct::THREADS,
        is_tiled: false,
        uses_tensor_cores: false,
        schedule: format!("all steps, of {kernels} kernels each, {local_bytes} bytes of shared memory"),
    };
    definition.finish(small.blocks, numbers)
}

fn run(w: &mut Writer, stages: &[Stage]) {
    for stage in stages {
        stage.iter().for_each(|link| run_link(w, link));
        say!(w, "__syncthreads();");
    }
}
