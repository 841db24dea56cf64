//! Chains. In the text, `y2` is parameter 2 and `g0` the block's position along the first axis of the grid.

use einjit_ir::Result;

use super::writer::{Writer, say};
use super::{Definition, direct, scalar};
use crate::cuda::chain::{Chain, Link, Parameter, Pointer};
use crate::cuda::schedule::Direct;
use crate::cuda::{Function, VECTOR_ALIGNMENT};
use crate::kernel::RESULT;

/// A thread has the loads of this many passes in flight.
const UNROLLED_PASSES: usize = 4;

/// Also gives the number of blocks to launch.
pub(in crate::cuda) fn function(chain: &Chain) -> Result<(Function, u32)> {
    let w = &mut Writer::new(&chain.links[0].routine);
    if chain.local_bytes > 0 {
        say!(w, "__shared__ __align__({VECTOR_ALIGNMENT}) u8 local[{}];", chain.local_bytes);
    }
    let mut blocks: usize = 1;
    for (number, axis) in chain.grid.iter().enumerate().rev() {
        say!(w, "const i64 g{number} = blockIdx.x / {blocks} % {};", axis.blocks());
        blocks = blocks.saturating_mul(axis.blocks());
    }
    match chain.last_links.as_ref().zip(chain.grid.last()) {
        Some((last_links, axis)) => {
            w.scope(format!("if (g{} < {})", chain.grid.len() - 1, axis.blocks() - 1), |w| run(w, &chain.links));
            w.scope("else", |w| run(w, last_links));
        }
        None => run(w, &chain.links),
    }
    let parameter = |(number, each): (usize, &Parameter)| {
        format!("{}__restrict__ y{number}", scalar::pointer_type(each.dtype, each.is_written))
    };
    let definition = Definition {
        prefix: format!("chain_{}", chain.links[0].routine.kernel.body.dtype()),
        parameters: chain.parameters.iter().enumerate().map(parameter).collect(),
        body: w.text().to_owned(),
        threads: Direct::THREADS,
        is_tiled: false,
        uses_tensor_cores: false,
        schedule: format!("{} kernels in turn, {} bytes of shared memory", chain.links.len(), chain.local_bytes),
    };
    definition.finish(blocks)
}

fn run(w: &mut Writer, links: &[Link]) {
    for (number, Link { routine, operands }) in links.iter().enumerate() {
        if number > 0 {
            w.line("__syncthreads();");
        }
        let schedule = Direct::for_threads(routine, Direct::THREADS);
        say!(w, "#pragma unroll {UNROLLED_PASSES}");
        w.scope(format!("for (u64 pass = 0; pass < {}; ++pass)", schedule.blocks(routine)), |w| {
            for (operand, (pointer, &dtype)) in operands.iter().zip(&routine.dtypes).enumerate() {
                let ty = scalar::pointer_type(dtype, operand == RESULT);
                say!(w, "{ty}x{operand} = ({ty}){};", address(pointer));
            }
            w.for_routine(routine, |w| direct::emit(w, &schedule, "pass"));
        });
    }
}

fn address(pointer: &Pointer) -> String {
    match pointer {
        Pointer::Local(bytes) => format!("(local + {bytes})"),
        Pointer::Moving { parameter, offset, steps } => {
            let moves = steps.iter().enumerate().filter(|(_, step)| **step != 0);
            let moves: String = moves.map(|(axis, step)| format!(" + g{axis} * {step}")).collect();
            format!("(y{parameter} + ({offset}{moves}))")
        }
    }
}
