//! `einjit bench`

mod measure;
mod report;

use std::time::Duration;

use clap::Args;

use crate::Result;
use crate::cli::arguments::{Job, Target};
use crate::cli::console;
use measure::Measurements;

/// Time compiling a program, calling it, and each of its kernels
#[derive(Args)]
#[command(after_help = "Examples:\n  einjit bench model.ein --set batch=64\n  \
                        einjit bench model.ein inputs.npz --grad w --seconds 5 --json")]
pub(in crate::cli) struct Bench {
    #[command(flatten)]
    job: Job,
    /// Draw the inputs that no file gives, from this seed
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    random: u64,
    /// How long to keep calling the program
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// The most rows in the table; equal kernels share one
    #[arg(long, value_name = "ROWS", default_value_t = 20)]
    top: usize,
    /// Time whole calls and nothing else, as suits a profiler
    #[arg(long)]
    calls_only: bool,
    /// Print JSON, with every kernel
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let program = self.job.load()?;
        let inputs = self.job.gather(&program)?.into_arrays(Some(self.random))?;
        // The interpreter's time would pass for the compiler's.
        let options = self.target.options().fallback(false);
        let measurements = Measurements::take(&program, &inputs, &options, self.seconds, self.calls_only)?;
        match self.json {
            true => console::print_json(&report::json(&measurements)),
            false => console::print(|out| report::write_table(out, &measurements, self.top)),
        }
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok().filter(|seconds| (0.0..1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, such as 0.5")
}
