//! `einjit run`

use clap::Args;

use crate::Result;
use crate::cli::arguments::Job;
use crate::cli::execution::Execution;

/// Compile a program and run it
#[derive(Args)]
#[command(after_help = "Examples:\n  einjit run model.ein x=x.npy w=w.npy -o out.npz\n  \
                        einjit run model.ein --random 0 --set batch=64 --grad w")]
pub(in crate::cli) struct Run {
    #[command(flatten)]
    job: Job,
    /// Draw the inputs that no file gives, from this seed
    #[arg(long, value_name = "SEED")]
    random: Option<u64>,
    #[command(flatten)]
    execution: Execution,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let program = self.job.load()?;
        self.execution.run(&program, &self.job.gather(&program)?.into_arrays(self.random)?)
    }
}
