//! Checking the compiler against the interpreter, on one case from `einjit-selftest`.

pub use einjit_selftest::*;

use crate::device::cpu::cpu_executable;
use crate::embed::SCRATCH_ALIGNMENT;
use crate::{Compiled, Device, Error, Isa, Options, ReferenceFunctions, Result, Tensor, compile_with};

/// The oracle of every comparison.
pub const INTERPRETER: Interpreter = |program, inputs| crate::run_program(&ReferenceFunctions, program, inputs);

/// Like [`check_compiler`], on a run of changing shapes, which share code. It gives a tally for each, or a small file test.
pub fn check_and_shrink(case: &Case) -> Result<Vec<Tally>, String> {
    let check = |case: Case| {
        check_compiler(&case)
            .map_err(|failure| shrink(&case, &failure, INTERPRETER, &check_compiler) + &case.rerun_hint())
    };
    case.on_changing_shapes(INTERPRETER).map(check).collect()
}

/// Compiles `case` for each instruction set of this machine, without fallback. Results must be within the
/// interpreter's bounds, and the same on one thread and on several. The error says what went wrong.
pub fn check_compiler(case: &Case) -> Result<Tally, String> {
    let (expectation, mut tally) = (Expectation::of(&case.program, &case.inputs(), INTERPRETER), Tally::default());
    while_running(case, || {
        for isa in Isa::available() {
            tally += check_isa(case, &expectation, isa).map_err(|failure| format!("with {isa}, {failure}"))?;
        }
        Ok(tally)
    })
}

/// Compiles `case` for the GPU, without fallback. Results must be within the interpreter's bounds, and the same in the
/// run that launches kernels one by one, the one that makes a graph of them, and the one that replays it.
pub fn check_on_gpu(case: &Case) -> Result<Tally, String> {
    while_running(case, || {
        let (inputs, options) = (case.inputs(), Options::default().backend("jit").device(Device::Gpu).fallback(false));
        let compiled = compile_with(&case.program, &inputs, &options).map_err(refused)?;
        let first = compiled.run(&inputs);
        let tally = Expectation::of(&case.program, &inputs, INTERPRETER).check(&first)?;
        let is_repeated = |_| bytes_of(&compiled.run(&inputs)) == bytes_of(&first);
        if (0..2).all(is_repeated) { Ok(tally) } else { Err("the bits differ between calls".to_owned()) }
    })
}

fn refused(error: Error) -> String {
    format!("it does not compile: {error}")
}

fn bytes_of(outputs: &Result<Vec<Tensor>>) -> Vec<Vec<u8>> {
    outputs.iter().flatten().map(|output| output.to_bytes().unwrap()).collect()
}

fn check_isa(case: &Case, expectation: &Expectation, isa: Isa) -> Result<Tally, String> {
    let mut options = Options::default().backend("jit").fallback(false).isa(isa).threads(1);
    options.memory_limit = case.setup.memory.map(|percent| memory_limit(case, &options, percent)).transpose()?;
    let (mut tally, mut all_bytes) = (Tally::default(), Vec::new());
    for (threads, edge) in [(1, case.setup.edge), (case.setup.threads, case.setup.edge.other())] {
        let inputs = case.inputs_at(edge);
        let compiled = compile_with(&case.program, &inputs, &options.clone().threads(threads)).map_err(refused)?;
        let report = compiled.report();
        let fits = options.memory_limit.map_or(report.threads == threads, |limit| report.peak_bytes <= limit);
        if !fits || report.isa != Some(isa) {
            return Err(format!("{report:?} goes against {options:?} on {threads} threads"));
        }
        for outputs in [run_guarded(&compiled, &inputs, edge, case.setup.shift)?, compiled.run(&inputs)] {
            let bytes = bytes_of(&outputs);
            if !all_bytes.contains(&bytes) {
                tally = expectation.check(&outputs).map_err(|failure| format!("on {threads} threads, {failure}"))?;
                all_bytes.push(bytes);
            }
        }
        tally.sliced = usize::from(report.slices > 1);
    }
    if all_bytes.len() > 1 { Err("the bits differ between calls, or between thread counts".into()) } else { Ok(tally) }
}

/// The limit that lies `percent` of the way from the least that can be met to what the program takes without one.
fn memory_limit(case: &Case, options: &Options, percent: usize) -> Result<usize, String> {
    let compile = |limit| compile_with(&case.program, &case.inputs(), &options.clone().memory_limit(limit));
    let most = compile(usize::MAX).map_err(refused)?.report().peak_bytes;
    let least = compile(0).map(|_| 0).or_else(|error| error.least_memory_limit().ok_or_else(|| refused(error)))?;
    Ok(least + most.saturating_sub(least) * percent / 100)
}

/// Runs the generated code itself, on outputs and scratch memory that lie against guard pages.
fn run_guarded(
    compiled: &Compiled,
    inputs: &[Tensor],
    edge: Edge,
    shift: usize,
) -> Result<Result<Vec<Tensor>>, String> {
    let strides: Vec<&[isize]> = inputs.iter().map(Tensor::strides).collect();
    let code = cpu_executable(compiled, &strides).unwrap().expect("the CPU compiler made it");
    let sizes = compiled.outputs().map(|(dtype, shape)| dtype.size() * shape.iter().product::<usize>());
    let mut outputs: Vec<Guarded> = sizes.map(|size| Guarded::new(size, edge, shift)).collect();
    let padding = code.scratch_bytes().next_multiple_of(SCRATCH_ALIGNMENT) - code.scratch_bytes();
    let mut scratch = Guarded::new(code.scratch_bytes(), edge, if edge == Edge::Last { padding } else { 0 });
    let inputs = inputs.iter().map(|input| input.as_ptr().cast_mut());
    let operands: Vec<_> = inputs.chain(outputs.iter_mut().map(|output| output.bytes().as_mut_ptr())).collect();
    // SAFETY: the code is for these inputs. Each output and the aligned scratch has its own memory of the right size.
    let status = unsafe { code.run_in(&operands, scratch.bytes().as_mut_ptr(), None) };
    if !outputs.iter_mut().chain([&mut scratch]).all(Guarded::surroundings_are_intact) {
        return Err("memory beside an output or the scratch was written".into());
    }
    let outputs = outputs.into_iter().zip(compiled.outputs());
    Ok(status.and_then(|()| outputs.map(|(memory, (dtype, shape))| memory.into_tensor(dtype).reshape(shape)).collect()))
}
