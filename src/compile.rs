//! The entry points: choose a backend, compile, and fall back if need be.

use std::io::Write;
use std::time::Instant;

use einjit_runtime::{StandardFloats, Strides, row_major_strides};

use crate::backend::{Backend, INTERPRETER, JIT, compile_on_device, find_backend};
use crate::{
    BackendArray, BackendProgram, Compiled, DType, Device, Dispatcher, Error, Options, Result, Specialized, Stage,
    Tensor, Value,
};

/// Validates `program`, specializes it to `inputs`, and compiles it to a closure.
///
/// The closure takes any inputs of the same types and shapes, whatever their strides, and returns new arrays.
pub fn compile<A: BackendArray>(
    program: &BackendProgram,
    inputs: &[A],
) -> Result<impl Fn(&[A]) -> Result<Vec<A>> + Clone + Send + Sync + use<A>> {
    let compiled = compile_with(program, inputs, &Options::default())?;
    Ok(move |inputs: &[A]| compiled.run(inputs))
}

/// Like [`compile`], with options and a handle that can do more than run.
pub fn compile_with<A: BackendArray>(program: &BackendProgram, inputs: &[A], options: &Options) -> Result<Compiled<A>> {
    compile_or_fall_back(program, inputs, options, |backend, options| {
        backend.compiler.compile_with(program, inputs, options)
    })
}

/// Like [`compile_with`], with strides in place of example inputs.
pub fn compile_for_strides(program: &Specialized, strides: &[&[isize]], options: &Options) -> Result<Compiled> {
    let stand_in = |&input: &Value| {
        let dtype = program.dtype(input);
        Tensor::from_bytes(dtype, &vec![0; dtype.size()], &[])?.broadcast_to(program.shape(input))
    };
    let stand_ins = program.program().inputs().iter().map(stand_in).collect::<Result<Vec<_>>>()?;
    compile_specialized(program, &stand_ins, strides, options)
}

/// Like [`compile_with`], for a program that declares just the types and shapes of `inputs`. It copies nothing.
pub(crate) fn compile_owned(program: BackendProgram, inputs: &[Tensor], options: &Options) -> Result<Compiled> {
    let (start, _mode) = (Instant::now(), StandardFloats::enter());
    let strides: Vec<&[isize]> = inputs.iter().map(Tensor::strides).collect();
    let mut compiled = compile_specialized(&Specialized::of(program)?, inputs, &strides, options)?;
    compiled.report.compile_seconds = start.elapsed().as_secs_f64();
    Ok(compiled)
}

fn compile_specialized(
    program: &Specialized,
    inputs: &[Tensor],
    strides: &[&[isize]],
    options: &Options,
) -> Result<Compiled> {
    compile_or_fall_back(program.program(), inputs, options, |backend, options| match backend.name.as_str() {
        JIT => compile_on_device(program.clone(), strides, options),
        _ => backend.compiler.compile_with(program.program(), inputs, options),
    })
}

/// Calls `compile` with the chosen backend and the resolved options.
fn compile_or_fall_back<A: BackendArray>(
    program: &BackendProgram,
    inputs: &[A],
    options: &Options,
    compile: impl FnOnce(&Backend<A>, &Options) -> Result<Compiled<A>>,
) -> Result<Compiled<A>> {
    let (start, _mode) = (Instant::now(), StandardFloats::enter());
    let options = options.resolved()?;
    let backend = find_backend(options.backend.as_deref(), inputs)?;
    let mut compiled = match compile(&backend, &options) {
        Err(error) if options.falls_back_on(&error) => {
            let mut compiled = backend.interpreter.compile(program, inputs)?;
            let reason = fallback_reason(&error, &options);
            if options.warn {
                // A closed standard error is no reason to fail.
                let _ = writeln!(std::io::stderr(), "warning: einjit falls back to the interpreter: {reason}");
            }
            compiled.report.backend = INTERPRETER.to_owned();
            compiled.report.fallback = Some(reason);
            compiled
        }
        result => {
            let mut compiled = result?;
            compiled.report.backend.clone_from(&backend.name);
            compiled
        }
    };
    compiled.report.unprotected = compiled.signature.program.program().unprotected().map(str::to_owned).collect();
    compiled.report.compile_seconds = start.elapsed().as_secs_f64();
    Ok(compiled)
}

fn fallback_reason(error: &Error, options: &Options) -> String {
    match options.memory_limit {
        Some(_) => format!("{error}; the interpreter does not keep to memory_limit"),
        None => error.to_string(),
    }
}

/// Shows one stage of compiling `program` for row-major inputs of these types and shapes. It needs no data.
pub fn explain(
    program: &BackendProgram,
    inputs: &[(DType, &[usize])],
    options: &Options,
    stage: Stage,
) -> Result<String> {
    let specialized = program.specialize(inputs)?;
    if stage == Stage::Ir {
        return Ok(specialized.program().to_string());
    }
    let strides: Vec<Strides> = inputs.iter().map(|(_, shape)| row_major_strides(shape)).collect();
    let strides: Vec<&[isize]> = strides.iter().map(Strides::as_slice).collect();
    // These stages can only mean a GPU.
    let device = if matches!(stage, Stage::Cuda | Stage::Ptx) { Some(Device::Gpu) } else { options.device };
    let backend = Dispatcher::global().for_device(device.unwrap_or(Device::Cpu))?;
    backend.explain(&specialized, &strides, &options.resolved()?, stage)
}
