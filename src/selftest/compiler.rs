//! Checking a compiler on one case.

use crate::{Compiled, Device, Isa, Options, Result, Tensor};

use crate::selftest::crash::while_running;
use crate::selftest::guarded::{Edge, Guarded};
use crate::selftest::{Case, Expectation, Tally};

/// Compiles `case` for each instruction set of this machine, without fallback. Results must be within the
/// interpreter's bounds, and the same for 1 and 3 threads. The error describes the case and what went wrong.
pub fn check_compiler(case: &Case) -> Result<Tally, String> {
    let expectation = Expectation::of(case);
    let mut tally = Tally::default();
    for isa in Isa::available() {
        let description = format!("with {isa}:\n{case}");
        let outcome = while_running(&description, || check_isa(case, &expectation, isa));
        tally += outcome.map_err(|failure| format!("{failure}\n{description}"))?;
    }
    Ok(tally)
}

/// Compiles `case` for the GPU, without fallback. Results must be within the interpreter's bounds, and the same in the
/// run that launches kernels one by one, the one that makes a graph of them, and the one that replays it.
pub fn check_on_gpu(case: &Case) -> Result<Tally, String> {
    let check = || {
        let (inputs, options) = (case.inputs(), Options::default().backend("jit").device(Device::Gpu).fallback(false));
        let compiled = crate::compile_with(&case.program, &inputs, &options).map_err(|error| error.to_string())?;
        let first = compiled.run(&inputs);
        let tally = Expectation::of(case).check(&first)?;
        let is_repeated = |_| bytes_of(&compiled.run(&inputs)) == bytes_of(&first);
        if (0..2).all(is_repeated) { Ok(tally) } else { Err("the bits differ between calls".to_owned()) }
    };
    let description = format!("on the GPU:\n{case}");
    while_running(&description, check).map_err(|failure| format!("{failure}\n{description}"))
}

fn bytes_of(outputs: &Result<Vec<Tensor>>) -> Vec<Vec<u8>> {
    outputs.iter().flatten().map(|output| output.to_bytes().unwrap()).collect()
}

fn check_isa(case: &Case, expectation: &Expectation, isa: Isa) -> Result<Tally, String> {
    let mut tally = Tally::default();
    let mut all_bytes = Vec::new();
    for (threads, edge) in [(1, case.edge), (3, case.edge.other())] {
        let inputs = case.inputs_at(edge);
        let options = Options::default().backend("jit").fallback(false).isa(isa).threads(threads);
        let compiled = crate::compile_with(&case.program, &inputs, &options).map_err(|error| error.to_string())?;
        assert_eq!((compiled.report().isa, compiled.report().threads), (Some(isa), threads));
        // The second call meets the scratch memory that the first left behind.
        for outputs in [run_guarded(&compiled, &inputs, edge, case.output_shift)?, compiled.run(&inputs)] {
            let bytes = bytes_of(&outputs);
            if !all_bytes.contains(&bytes) {
                tally = expectation.check(&outputs).map_err(|failure| format!("on {threads} threads, {failure}"))?;
                all_bytes.push(bytes);
            }
        }
    }
    if all_bytes.len() > 1 {
        Err("the bits differ between calls, or between 1 and 3 threads".into())
    } else {
        Ok(tally)
    }
}

/// Runs the generated code itself, since `run_into` may put memory of its own in between.
fn run_guarded(
    compiled: &Compiled,
    inputs: &[Tensor],
    edge: Edge,
    shift: usize,
) -> Result<Result<Vec<Tensor>>, String> {
    let strides: Vec<&[isize]> = inputs.iter().map(Tensor::strides).collect();
    let code = compiled.cpu_executable(&strides).unwrap().expect("the CPU compiler made it");
    let sizes = compiled.outputs().map(|(dtype, shape)| dtype.size() * shape.iter().product::<usize>());
    let mut outputs: Vec<Guarded> = sizes.map(|size| Guarded::new(size, edge, shift)).collect();
    let inputs = inputs.iter().map(|input| input.as_ptr().cast_mut());
    let operands: Vec<_> = inputs.chain(outputs.iter_mut().map(|output| output.bytes().as_mut_ptr())).collect();
    // SAFETY: the code is for these inputs, and each output has its own memory of the right size.
    let status = unsafe { code.run(&operands, None) };
    if !outputs.iter_mut().all(Guarded::surroundings_are_intact) {
        return Err("memory beside an output was written".into());
    }
    let outputs = outputs.into_iter().zip(compiled.outputs());
    Ok(status.and_then(|()| outputs.map(|(memory, (dtype, shape))| memory.into_tensor(dtype).reshape(shape)).collect()))
}
