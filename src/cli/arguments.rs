//! The arguments that several commands share.

use std::path::PathBuf;

use clap::Args;

use super::inputs::Inputs;
use crate::{BackendProgram, Device, Options, Result, Stability};

/// A program and what to apply it to.
#[derive(Args)]
pub(super) struct Job {
    /// A .ein file
    pub program: PathBuf,
    /// NAME=FILE.npy, or a .npz or .safetensors file of arrays named after the inputs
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

impl Job {
    /// The program, with its stability mode and gradients.
    pub fn load(&self) -> Result<BackendProgram> {
        let program = einjit_files::read_program(&self.program)?.stabilize(self.stability);
        if self.grad.is_empty() { Ok(program) } else { program.value_and_grad(&self.grad) }
    }

    /// Reads the files that are given for the inputs of the [loaded](Self::load) program.
    pub fn gather<'a>(&'a self, program: &'a BackendProgram) -> Result<Inputs<'a>> {
        Inputs::gather(program, &self.inputs, &self.lengths)
    }
}

/// What to compile for.
#[derive(Args)]
pub(super) struct Target {
    /// The device to compile for: cpu or gpu
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Slice einsums until the scratch memory fits in this, such as 128MB or 2GiB
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<usize>,
}

impl Target {
    pub fn options(&self) -> Options {
        Options { memory_limit: self.memory_limit, ..Options::default().device(self.device) }
    }
}

fn named_length(text: &str) -> Result<(String, usize), String> {
    let (name, length) = text.split_once('=').ok_or("expected a name and a length, such as batch=64")?;
    let length = length.trim().parse().map_err(|_| format!("`{length}` is not a length"))?;
    Ok((name.trim().to_owned(), length))
}

pub(super) fn bytes(text: &str) -> Result<usize, String> {
    let expected = || "expected a number of bytes, such as 1000000, 128MB or 1.5GiB".to_owned();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) =
        prefix.strip_suffix('i').filter(|rest| !rest.is_empty()).map_or((prefix, 1000f64), |rest| (rest, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix).ok_or_else(expected)?;
    Ok((number.parse::<f64>().map_err(|_| expected())? * base.powi(power as i32)) as usize)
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
