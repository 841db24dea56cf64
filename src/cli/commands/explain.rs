//! `einjit explain`

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use einjit_files::Draft;

use crate::cli::arguments::{Job, Target};
use crate::cli::console;
use crate::{Result, Stage};

/// Show what a program compiles to
#[derive(Args)]
#[command(after_help = "Examples:\n  einjit explain model.ein --set batch=64\n  \
                        einjit explain model.ein --grad w -o model.svg")]
pub(in crate::cli) struct Explain {
    #[command(flatten)]
    job: Job,
    /// The stage to show: ir, plan, json, svg, clif, asm, cuda or ptx [default: plan, or what the output's name ends in]
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,
    /// Show the plan as JSON
    #[arg(long, conflicts_with = "emit")]
    json: bool,
    /// Write to a file instead of printing
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        let Self { job, emit, json, output, target } = self;
        let by_extension = || output.as_ref()?.extension()?.to_str()?.to_ascii_lowercase().parse().ok();
        let stage = emit.or(json.then_some(Stage::Json)).or_else(by_extension).unwrap_or(Stage::Plan);
        let program = job.load()?;
        let text = match job.gather(&program)?.types() {
            Ok(types) => {
                let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect();
                crate::explain(&program, &types, &target.options(), stage)?
            }
            Err(_) if stage == Stage::Ir && job.inputs.is_empty() && job.lengths.is_empty() => program.to_string(),
            Err(unbound) => return Err(unbound),
        };
        match &output {
            Some(path) => Draft::new(path)?.write(|out| writeln!(out, "{}", text.trim_end()))?.publish(),
            None => console::print(|out| writeln!(out, "{}", text.trim_end())),
        }
    }
}
