//! Chains. In the text, `y2` is parameter 2 and `g0` the block's position along the first axis of the grid.

use einjit_ir::Result;

use super::writer::{Writer, say};
use super::{Definition, Written, direct, scalar, scatter};
use crate::cuda::VECTOR_ALIGNMENT;
use crate::cuda::chain::{Chain, Link, MOST_LOCAL_BYTES, Parameter, Pointer};
use crate::cuda::numbers::{Arguments, Number};
use crate::cuda::schedule::{Direct, Scatter};
use crate::kernel::RESULT;

/// A thread has the loads of this many passes in flight.
const UNROLLED_PASSES: usize = 4;
/// With this much shared memory each, any multiprocessor has room for as many thread blocks as it has threads for.
const FEW_LOCAL_BYTES: usize = 8 << 10;

pub(in crate::cuda) fn function(chain: &Chain) -> Result<Written> {
    let numbers = Arguments::beside(chain.parameters.len());
    let w = &mut Writer::new(&chain.links[0].routine, &numbers);
    let (local_bytes, mut blocks) = (declare_local(w, chain.local_bytes), Number::literal(1));
    for (number, axis) in chain.grid.iter().enumerate().rev() {
        let along = w.routine.literals.planned(axis.blocks());
        say!(w, "const i64 g{number} = {};", w.remainder(&w.quotient("blockIdx.x", blocks), along));
        if number + 1 == chain.grid.len() && w.routine.short_axis.is_some() {
            say!(w, "const bool is_last = g{number} + 1 == {};", w.show(along));
        }
        blocks = blocks * along;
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
        schedule: format!("{} kernels in turn, {local_bytes} bytes of shared memory", chain.links.len()),
    };
    definition.finish(blocks.value, numbers)
}

/// Declares at least so many `bytes` of shared memory, and says how many.
pub(super) fn declare_local(w: &mut Writer, bytes: usize) -> usize {
    let class = [0, FEW_LOCAL_BYTES, MOST_LOCAL_BYTES].into_iter().find(|&class| class >= bytes);
    let bytes = class.filter(|_| !w.routine.is_exact()).unwrap_or(bytes);
    if bytes > 0 {
        say!(w, "__shared__ __align__({VECTOR_ALIGNMENT}) u8 local[{bytes}];");
    }
    bytes
}

fn run(w: &mut Writer, links: &[Link]) {
    for (number, link) in links.iter().enumerate() {
        if number > 0 {
            w.line("__syncthreads();");
        }
        run_link(w, link);
    }
}

/// One thread block does the work of all that the kernel would have alone.
pub(super) fn run_link(w: &mut Writer, Link { routine, operands }: &Link) {
    let (direct, scatter) =
        (Direct::for_threads(routine, Direct::THREADS), Scatter::for_threads(routine, Scatter::THREADS));
    let passes = scatter.as_ref().map_or_else(|| direct.blocks(routine), |scatter| scatter.blocks(routine));
    w.for_routine(routine, |w| {
        let (unrolled, count) = if passes.known().is_some() { (UNROLLED_PASSES, "u64") } else { (1, "u32") };
        say!(w, "#pragma unroll {unrolled}");
        w.scope(format!("for ({count} pass = 0; pass < {}; ++pass)", w.show(passes)), |w| {
            for (operand, (pointer, &dtype)) in operands.iter().zip(&routine.dtypes).enumerate() {
                let ty = scalar::pointer_type(dtype, operand == RESULT);
                say!(w, "{ty}x{operand} = ({ty}){};", address(w, pointer));
            }
            match &scatter {
                Some(scatter) => scatter::emit(w, scatter, "pass"),
                None => direct::emit(w, &direct, "pass"),
            }
        });
    });
}

pub(super) fn address(w: &Writer, Pointer { parameter, offset, steps }: &Pointer) -> String {
    let (base, offset) =
        (parameter.map_or("local".to_owned(), |parameter| format!("y{parameter}")), w.planned(*offset));
    let moves = steps.iter().enumerate().filter(|(_, step)| **step != 0);
    let moves: String = moves.map(|(axis, &step)| format!(" + g{axis} * {}", w.planned(step))).collect();
    format!("({base} + ({offset}{moves}))")
}
