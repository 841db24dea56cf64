//! The commands and their options.

use std::path::PathBuf;

use clap::{Args, Parser};

use super::files::Destination;
use crate::{Device, Objective, Options, PathStrategy, SearchOptions, Semiring, Stability, Stage};

/// Compile einsum programs to native code, and run them
#[derive(Parser)]
#[command(name = "einjit", bin_name = "einjit", version)]
#[command(after_help = "Example:\n  einjit run model.ein --random 0")]
pub(super) enum Command {
    /// Contract arrays from .npy files
    #[command(after_help = "Example:\n  einjit einsum 'ij,jk->ik' a.npy b.npy -o c.npy")]
    Einsum {
        /// NumPy's notation, in quotes so that the shell leaves `>` alone
        #[arg(allow_hyphen_values = true)]
        subscripts: String,
        /// One file per operand
        #[arg(required = true, value_name = "FILE")]
        operands: Vec<PathBuf>,
        /// sum (of products), log (log-sum-exp of sums) or max (of sums)
        #[arg(long, default_value_t)]
        semiring: Semiring,
        /// auto, a time to search for such as 10s, or a path such as '[[1,2],[0,1]]'
        #[arg(long, default_value = "auto", value_parser = order)]
        order: PathStrategy,
        #[command(flatten)]
        execution: Execution,
    },

    /// Compile a program and run it
    #[command(after_help = "Examples:\n  einjit run model.ein x=x.npy w=w.npy -o out.npz\n  \
                            einjit run model.ein --random 0 --set batch=64 --grad w")]
    Run {
        #[command(flatten)]
        job: Job,
        /// Draw the inputs that no file gives, from this seed
        #[arg(long, value_name = "SEED")]
        random: Option<u64>,
        #[command(flatten)]
        execution: Execution,
    },

    /// Show what a program compiles to
    #[command(after_help = "Example:\n  einjit explain model.ein --set batch=64 --emit asm")]
    Explain {
        #[command(flatten)]
        job: Job,
        /// The stage to show: ir, plan, clif or asm
        #[arg(long, value_name = "STAGE", default_value = "plan")]
        emit: Stage,
        /// The device to compile for: cpu or gpu
        #[arg(long, default_value = "cpu")]
        device: Device,
        /// Slice einsums until the scratch memory fits in this, such as 128MB or 2GiB
        #[arg(long, value_name = "BYTES", value_parser = bytes)]
        memory_limit: Option<usize>,
    },

    /// List the devices that programs can run on
    #[command(after_help = "Example:\n  einjit devices")]
    Devices,
}

/// A program and what to apply it to.
#[derive(Args)]
pub(super) struct Job {
    /// A .ein file
    pub program: PathBuf,
    /// NAME=FILE.npy, or a .npz file of arrays named after the inputs
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Give a named extent its length
    #[arg(long = "set", value_name = "NAME=LENGTH", value_delimiter = ',', value_parser = named_length)]
    pub lengths: Vec<(String, usize)>,
    /// unstable, scaled_min, scaled_max, scaled_sum, logspace_min or logspace_max
    #[arg(long, value_name = "MODE", default_value_t)]
    pub stability: Stability,
    /// Also compute the gradient for these inputs
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub grad: Vec<String>,
}

/// How to run a program, and where its results go.
#[derive(Args)]
pub(super) struct Execution {
    /// Write the results to a .npy or .npz file instead of printing them
    #[arg(short, long, value_name = "FILE", value_parser = Destination::parser())]
    pub output: Option<Destination>,
    /// Compare the results with the interpreter's
    #[arg(long)]
    pub check: bool,
    /// What runs the program
    #[arg(long, default_value = "jit", value_parser = ["jit", "interpreter"])]
    backend: String,
    /// Where it runs: cpu or gpu
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Slice einsums until the scratch memory fits in this, such as 128MB or 2GiB
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<usize>,
}

impl Execution {
    pub fn options(&self) -> Options {
        Options { memory_limit: self.memory_limit, ..Options::default().backend(&self.backend).device(self.device) }
    }
}

fn named_length(text: &str) -> Result<(String, usize), String> {
    let (name, length) = text.split_once('=').ok_or("expected a name and a length, such as batch=64")?;
    let length = length.trim().parse().map_err(|_| format!("`{length}` is not a length"))?;
    Ok((name.trim().to_owned(), length))
}

fn bytes(text: &str) -> Result<usize, String> {
    let expected = || "expected a number of bytes, such as 1000000, 128MB or 1.5GiB".to_owned();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) =
        prefix.strip_suffix('i').filter(|rest| !rest.is_empty()).map_or((prefix, 1000f64), |rest| (rest, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix).ok_or_else(expected)?;
    Ok((number.parse::<f64>().map_err(|_| expected())? * base.powi(power as i32)) as usize)
}

fn order(text: &str) -> Result<PathStrategy, String> {
    let text: String = text.split_whitespace().collect();
    let search = |seconds: f64| {
        let mut search = SearchOptions::default();
        (search.seconds, search.objective) = (seconds, Objective::Time);
        PathStrategy::Search(search)
    };
    let step = |step: &str| step.split(',').map(|position| position.parse().ok()).collect::<Option<Vec<usize>>>();
    let strategy = match (text.strip_suffix('s'), text.strip_prefix("[[").and_then(|rest| rest.strip_suffix("]]"))) {
        (Some(seconds), _) => seconds.parse().ok().filter(|seconds| (0.0..1e9).contains(seconds)).map(search),
        (_, Some(steps)) => steps.split("],[").map(step).collect::<Option<_>>().map(PathStrategy::Given),
        _ => (text == "auto").then_some(PathStrategy::Auto),
    };
    strategy.ok_or_else(|| "expected auto, a time such as 10s, or a path such as [[1,2],[0,1]]".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_decimal_and_binary_units() {
        let sizes = ["77", "77B", "2k", "128MB", "128 MiB", "1.5GiB"].map(|text| bytes(text).unwrap());
        assert_eq!(sizes, [77, 77, 2000, 128_000_000, 128 << 20, 3 << 29]);
        assert!(["", "MB", "-1", "1iB", "1x", "1.2.3"].iter().all(|text| bytes(text).is_err()));
    }
}
