//! `einjit selftest`

use clap::Args;
use serde_json::json;

use crate::cli::console;
use crate::cli::progress::Bar;
use crate::selftest::{Case, PROGRAMS, Random, Tally, check_compiler, check_on_gpu, report_crashes};
use crate::{BackendProgram, DType, Device, Error, ErrorKind, Options, Result, Tensor, compile_with};

/// Compare compiled code with the interpreter on this machine
#[derive(Args)]
#[command(after_help = "Example:\n  einjit selftest --device gpu --cases 1000")]
pub(in crate::cli) struct Selftest {
    /// The device to test: cpu or gpu
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The number of random programs, which follow a fixed set
    #[arg(long, default_value_t = 300)]
    cases: usize,
    /// Another seed gives other programs and inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

impl Selftest {
    pub fn execute(self) -> Result<()> {
        let Self { device, cases, seed, json } = self;
        // A missing device is reported as such, and not as a failed case.
        let trivial: BackendProgram = "input x: f32[]\noutput x".parse()?;
        compile_with(&trivial, &[Tensor::scalar(0_f32)], &Options::default().device(device).fallback(false))?;
        report_crashes();

        let (fixed, mut random) = (2 * PROGRAMS.len(), Random(seed));
        let (total, bar, mut tally) = (fixed.saturating_add(cases), Bar::on_terminal("testing"), Tally::default());
        for number in 0..total {
            let choices = random.choices();
            // Each fixed program runs on row-major inputs, and then on inputs of any layout.
            let (name, case) = match PROGRAMS.get(number / 2) {
                Some(&(name, text)) => {
                    (name, Case::around(&text.parse()?, if number % 2 == 0 { &[] } else { &choices }))
                }
                None => ("a random program", Case::generate(&choices, DType::ALL)),
            };
            let outcome = if device == Device::Gpu { check_on_gpu(&case) } else { check_compiler(&case) };
            let failed = |failure| format!("case {number} of seed {seed}, {name}, fails: {failure}");
            tally += outcome.map_err(|failure| Error::new(ErrorKind::Internal, failed(failure)))?;
            bar.iter().for_each(|bar| bar.show((number + 1) as f64 / total as f64));
        }
        drop(bar);

        let Tally { elements, decisive } = tally;
        if json {
            let device = device.to_string();
            return console::print_json(
                &json!({"device": device, "programs": total, "elements": elements, "decisive": decisive}),
            );
        }
        console::print(|out| {
            writeln!(out, "{total} programs match the interpreter on the {device}")?;
            writeln!(out, "{decisive} of {elements} elements had to match exactly or within a tight bound")
        })
    }
}
