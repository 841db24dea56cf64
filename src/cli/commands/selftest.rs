//! `einjit selftest`

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use einjit_files::{Draft, read_text};
use serde_json::json;

use crate::cli::console;
use crate::cli::progress::Bar;
use crate::selftest::{
    Case, INTERPRETER, PROGRAMS, Random, Tally, check_compiler, check_on_gpu, in_child_process, report_crashes, shrink,
};
use crate::{BackendProgram, Device, Error, ErrorKind, Options, Result, Tensor, compile_with};

/// Compare compiled code with the interpreter on this machine
#[derive(Args)]
#[command(after_help = "Example:\n  einjit selftest --device gpu --cases 1000")]
pub(in crate::cli) struct Selftest {
    /// File tests to run, in place of the fixed and random programs
    #[arg(conflicts_with_all = ["cases", "seed"])]
    files: Vec<PathBuf>,
    /// The device to test: cpu or gpu
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The number of random programs, which a fixed set follows
    #[arg(long, default_value_t = 300)]
    cases: usize,
    /// Another seed gives other programs and inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Reduce a failure to a small file test, and write that here
    #[arg(long, value_name = "FILE")]
    shrink: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

impl Selftest {
    pub fn execute(self) -> Result<()> {
        let Self { device, seed, json, .. } = self;
        // A missing device is reported as such, and not as a failed case.
        let trivial: BackendProgram = "input x: f32[]\noutput x".parse()?;
        compile_with(&trivial, &[Tensor::scalar(0_f32)], &Options::default().device(device).fallback(false))?;
        if device == Device::Gpu {
            report_crashes();
        }

        let built_in = (2 * PROGRAMS.len()).saturating_add(self.cases);
        let total = if self.files.is_empty() { built_in } else { self.files.len() };
        let (bar, mut random, mut tally) = (Bar::on_terminal("testing"), Random(seed), Tally::default());
        for number in 0..total {
            let (name, case) = self.case(number, &random.choices())?;
            tally += self.check(&case).map_err(|failure| self.failed(&name, &case, &failure))?;
            bar.iter().for_each(|bar| bar.show((number + 1) as f64 / total as f64));
        }
        drop(bar);

        let Tally { elements, decisive, .. } = tally;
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

    /// One case, and what to call it.
    fn case(&self, number: usize, choices: &[u8]) -> Result<(String, Case)> {
        if let Some(path) = self.files.get(number) {
            let name = path.display().to_string();
            return Case::parse(&read_text(path)?, &name).map(|case| (name, case));
        }
        let (kind, case) = match number.checked_sub(self.cases) {
            None => ("a random program", Case::any(choices)),
            // Each fixed program runs on row-major inputs, and then on inputs of any layout.
            Some(fixed) => {
                let (kind, text) = PROGRAMS[fixed / 2];
                (kind, Case::around(&text.parse()?, if fixed % 2 == 0 { &[] } else { choices }))
            }
        };
        Ok((format!("case {number} of seed {}, {kind},", self.seed), case))
    }

    fn check(&self, case: &Case) -> Result<Tally, String> {
        if self.device == Device::Gpu { check_on_gpu(case) } else { in_child_process(|| check_compiler(case)) }
    }

    fn failed(&self, name: &str, case: &Case, failure: &str) -> Error {
        let save = |path| {
            let text = shrink(case, failure, INTERPRETER, &|case| self.check(case));
            Draft::new(path)?.write(|out| out.write_all(text.as_bytes()))?.publish()
        };
        let details = match &self.shrink {
            None => format!("{case}# `--shrink FILE` reduces this to a small file test."),
            Some(path) => match save(path) {
                Ok(()) => format!("{} is a small file test that fails too", path.display()),
                Err(error) => format!("{case}{error}"),
            },
        };
        Error::new(ErrorKind::Internal, format!("{name} fails on the {}: {failure}\n{details}", self.device))
    }
}
