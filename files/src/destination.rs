//! The file that results go to.

use std::path::PathBuf;

use einjit_ir::{DType, Error, ErrorKind, Result};
use einjit_runtime::Tensor;

use super::{Draft, npy, npz, safetensors};

/// A path, and the format that its extension names.
#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    format: Format,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
}

impl Destination {
    /// The error says which extensions are known.
    pub fn new(path: PathBuf) -> Result<Self, &'static str> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Ok(Self { path, format: Format::Npy }),
            Some("npz") => Ok(Self { path, format: Format::Npz }),
            Some("safetensors") => Ok(Self { path, format: Format::Safetensors }),
            _ => Err("the name must end in .npy, .npz or .safetensors"),
        }
    }

    /// Finds what would stop results of these names from being written, as far as that can be known in advance.
    pub fn check(&self, names: &[String]) -> Result<()> {
        if self.format == Format::Npy && names.len() != 1 {
            return Err(self.needs_npz(format_args!("a .npy file holds one array, but there are {}", names.len())));
        }
        Draft::new(&self.path).map(drop)
    }

    /// The same before a long run, once the results' types are known.
    pub fn check_types(&self, names: &[String], dtypes: impl Iterator<Item = DType>) -> Result<()> {
        let mut results = names.iter().zip(dtypes).filter(|_| self.format == Format::Safetensors);
        results
            .try_for_each(|(name, dtype)| safetensors::code_for(name, dtype).map(drop))
            .map_err(|why| self.needs_npz(why))
    }

    fn needs_npz(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Value, format!("{cause}; use {}", self.path.with_extension("npz").display()))
    }

    /// Replaces the file whole, or not at all.
    pub fn write(&self, names: &[String], results: &[Tensor]) -> Result<()> {
        let draft = Draft::new(&self.path)?.write(|writer| match self.format {
            Format::Npy => npy::write(writer, &results[0]),
            Format::Npz => npz::write(writer, names, results),
            Format::Safetensors => safetensors::write(writer, names, results),
        });
        draft?.publish()
    }
}
