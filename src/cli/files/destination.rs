//! The file that results go to.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

use super::{Draft, npy, npz, safetensors};
use crate::cli::bad_input;
use crate::{DType, Result, Tensor};

#[derive(Clone)]
pub(in crate::cli) struct Destination {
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
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PathBufValueParser::new().try_map(|path| {
            match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
                Some("npy") => Ok(Self { path, format: Format::Npy }),
                Some("npz") => Ok(Self { path, format: Format::Npz }),
                Some("safetensors") => Ok(Self { path, format: Format::Safetensors }),
                _ => Err("the name must end in .npy, .npz or .safetensors"),
            }
        })
    }

    /// Finds what would stop results of these names from being written, as far as that can be known in advance.
    pub fn check(&self, names: &[String]) -> Result<()> {
        if self.format == Format::Npy && names.len() != 1 {
            let (count, archive) = (names.len(), self.path.with_extension("npz"));
            return Err(bad_input(format!(
                "a .npy file holds one array, but there are {count}; use {}",
                archive.display()
            )));
        }
        Draft::new(&self.path).map(drop)
    }

    /// The same before a long run, once the results' types are known.
    pub fn check_types(&self, names: &[String], dtypes: impl Iterator<Item = DType>) -> Result<()> {
        let mut results = names.iter().zip(dtypes).filter(|_| self.format == Format::Safetensors);
        results.try_for_each(|(name, dtype)| match safetensors::code_for(name, dtype) {
            Ok(_) => Ok(()),
            Err(cause) => Err(bad_input(format!("{cause}; use {}", self.path.with_extension("npz").display()))),
        })
    }

    pub fn write(&self, names: &[String], results: &[Tensor]) -> Result<()> {
        let draft = Draft::new(&self.path)?.write(|writer| match self.format {
            Format::Npy => npy::write(writer, &results[0]),
            Format::Npz => npz::write(writer, names, results),
            Format::Safetensors => safetensors::write(writer, names, results),
        });
        draft?.publish()
    }
}
