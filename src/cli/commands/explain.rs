//! `einjit explain`

use clap::Args;

use crate::cli::arguments::{Job, Target};
use crate::cli::console;
use crate::{Result, Stage};

/// Show what a program compiles to
#[derive(Args)]
#[command(after_help = "Example:\n  einjit explain model.ein --set batch=64 --emit asm")]
pub(in crate::cli) struct Explain {
    #[command(flatten)]
    job: Job,
    /// The stage to show: ir, plan, clif or asm
    #[arg(long, value_name = "STAGE", default_value = "plan")]
    emit: Stage,
    #[command(flatten)]
    target: Target,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        let Self { job, emit: stage, target } = self;
        let program = job.load()?;
        let text = match job.gather(&program)?.types() {
            Ok(types) => {
                let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect();
                crate::explain(&program, &types, &target.options(), stage)?
            }
            Err(_) if stage == Stage::Ir && job.inputs.is_empty() && job.lengths.is_empty() => program.to_string(),
            Err(unbound) => return Err(unbound),
        };
        console::print(|out| writeln!(out, "{}", text.trim_end()))
    }
}
