//! Running a program, and delivering its results.

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use einjit_files::Destination;

use super::arguments::Target;
use super::progress::Bar;
use super::{check, display};
use crate::{BackendProgram, Result, RunOptions, Tensor, compile_with};

/// How to run a program, and where its results go.
#[derive(Args)]
pub(super) struct Execution {
    /// Write the results to a .npy, .npz or .safetensors file instead of printing them
    #[arg(short, long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(Destination::new))]
    pub output: Option<Destination>,
    /// Compare the results with the interpreter's
    #[arg(long)]
    check: bool,
    /// What runs the program
    #[arg(long, default_value = "jit", value_parser = ["jit", "interpreter"])]
    backend: String,
    #[command(flatten)]
    target: Target,
}

impl Execution {
    pub fn run(&self, program: &BackendProgram, inputs: &[Tensor]) -> Result<()> {
        let names = program.output_names();
        // A destination that cannot be written should fail before a long run, not after it.
        if let Some(destination) = &self.output {
            destination.check(&names)?;
        }
        let compiled = compile_with(program, inputs, &self.target.options().backend(&self.backend))?;
        if let Some(destination) = &self.output {
            destination.check_types(&names, compiled.outputs().map(|(dtype, _)| dtype))?;
        }
        let results = match Bar::on_terminal("running") {
            Some(bar) => compiled.run_with(inputs, &RunOptions::default().progress(move |fraction| bar.show(fraction))),
            None => compiled.run(inputs),
        }?;
        if self.check {
            check::against_interpreter(program, inputs, &results, compiled.report())?;
        }
        match &self.output {
            Some(destination) => destination.write(&names, &results),
            None => display::print_results(&names, &results),
        }
    }
}
