//! What each command does.

use std::path::PathBuf;
use std::sync::Arc;

use super::arguments::{Command, Execution, Job};
use super::inputs::Inputs;
use super::progress::Bar;
use super::{check, console, display, files};
use crate::{
    BackendProgram, Builder, Device, Dispatcher, Isa, Options, PathOptions, PathStrategy, Result, RunOptions,
    SearchOptions, Semiring, Stage, Tensor, TensorType, compile_with, contract_path,
};

pub(super) fn execute(command: Command) -> Result<()> {
    match command {
        Command::Einsum { subscripts, operands, semiring, order, execution } => {
            einsum(&subscripts, &operands, semiring, order, &execution)
        }
        Command::Run { job, random, execution } => {
            let program = load(&job)?;
            let inputs = Inputs::gather(&program, &job.inputs, &job.lengths)?.into_arrays(random)?;
            run(&program, &inputs, &execution)
        }
        Command::Explain { job, emit, device, memory_limit } => {
            explain(&job, emit, &Options { memory_limit, ..Options::default().device(device) })
        }
        Command::Devices => devices(),
    }
}

fn load(job: &Job) -> Result<BackendProgram> {
    let program = files::read_program(&job.program)?.stabilize(job.stability);
    if job.grad.is_empty() { Ok(program) } else { program.value_and_grad(&job.grad) }
}

fn einsum(
    subscripts: &str,
    paths: &[PathBuf],
    semiring: Semiring,
    order: PathStrategy,
    execution: &Execution,
) -> Result<()> {
    let arrays = paths.iter().map(|path| files::ArrayFile::open(path)?.only_array()).collect::<Result<Vec<_>>>()?;
    let (mut builder, mut operands) = (Builder::new(), Vec::new());
    for (position, (path, array)) in paths.iter().zip(&arrays).enumerate() {
        // Errors call an operand by its file's name, if that can be a name and is not yet taken.
        let ty = TensorType::new(array.dtype(), array.shape());
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let named = if stem.starts_with("operand") { None } else { builder.input(stem, ty.clone()).ok() };
        operands.push(named.map_or_else(|| builder.input(format!("operand{position}"), ty), Ok)?);
    }
    let path = match order {
        PathStrategy::Auto => None,
        PathStrategy::Given(path) => Some(path),
        PathStrategy::Search(search) => {
            // Faults should show before a long search, not after it.
            builder.clone().einsum_with(subscripts, &operands, semiring, None)?;
            execution.output.iter().try_for_each(|destination| destination.check(&["result".to_owned()]))?;
            Some(search_path(subscripts, &arrays, search)?)
        }
    };
    let result = builder.einsum_with(subscripts, &operands, semiring, path.as_deref())?;
    run(&builder.finish_named(&[("result", result)])?, &arrays, execution)
}

/// Prints the path too, so that it can be passed back.
fn search_path(subscripts: &str, arrays: &[Tensor], mut search: SearchOptions) -> Result<Vec<Vec<usize>>> {
    if let Some(bar) = Bar::on_terminal("searching") {
        search.progress = Some(Arc::new(move |progress| bar.show(progress.fraction)));
    }
    let shapes: Vec<&[usize]> = arrays.iter().map(Tensor::shape).collect();
    let options = PathOptions { strategy: PathStrategy::Search(search), ..PathOptions::default() };
    let (path, _) = contract_path(subscripts, &shapes, &options)?;
    // That erases the bar.
    drop(options);
    console::remark(format_args!("order: {}", format!("{path:?}").replace(' ', "")));
    Ok(path)
}

fn run(program: &BackendProgram, inputs: &[Tensor], execution: &Execution) -> Result<()> {
    let names = program.output_names();
    // A destination that cannot be written should fail before a long run, not after it.
    if let Some(destination) = &execution.output {
        destination.check(&names)?;
    }
    let compiled = compile_with(program, inputs, &execution.options())?;
    let results = match Bar::on_terminal("running") {
        Some(bar) => compiled.run_with(inputs, &RunOptions::default().progress(move |fraction| bar.show(fraction))),
        None => compiled.run(inputs),
    }?;
    if execution.check {
        check::against_interpreter(program, inputs, &results, compiled.report())?;
    }
    match &execution.output {
        Some(destination) => destination.write(&names, &results),
        None => display::print_results(&names, &results),
    }
}

fn explain(job: &Job, stage: Stage, options: &Options) -> Result<()> {
    let program = load(job)?;
    let inputs = Inputs::gather(&program, &job.inputs, &job.lengths)?;
    let text = match inputs.types() {
        Ok(types) => {
            let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect();
            crate::explain(&program, &types, options, stage)?
        }
        Err(_) if stage == Stage::Ir && job.inputs.is_empty() && job.lengths.is_empty() => program.to_string(),
        Err(unbound) => return Err(unbound),
    };
    console::print(|out| writeln!(out, "{}", text.trim_end()))
}

fn devices() -> Result<()> {
    let options = Options::default().resolved()?;
    let (isa, threads) = (Isa::select(options.isa), options.threads.unwrap_or(1));
    let available: Vec<String> = Isa::available().iter().map(Isa::to_string).collect();
    let gpu = match Dispatcher::global().for_device(Device::Gpu) {
        Ok(_) => "available".to_owned(),
        Err(reason) => format!("unavailable: {reason}"),
    };
    console::print(|out| {
        let (architecture, available) = (std::env::consts::ARCH, available.join(", "));
        writeln!(out, "cpu  {architecture}; instruction set: {isa} (of {available}); threads: {threads}")?;
        writeln!(out, "gpu  {gpu}")
    })
}
