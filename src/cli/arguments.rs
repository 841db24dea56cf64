//! The commands and their options.

use std::path::PathBuf;

use clap::{Args, Parser};

use super::files::Destination;
use crate::{Device, Options, Semiring, Stability, Stage};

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
}

impl Execution {
    pub fn options(&self) -> Options {
        Options::default().backend(&self.backend).device(self.device)
    }
}

fn named_length(text: &str) -> Result<(String, usize), String> {
    let (name, length) = text.split_once('=').ok_or("expected a name and a length, such as batch=64")?;
    let length = length.trim().parse().map_err(|_| format!("`{length}` is not a length"))?;
    Ok((name.trim().to_owned(), length))
}
