//! The file that results go to. It is replaced whole or not at all.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

use super::{Draft, npy, npz};
use crate::cli::bad_input;
use crate::{Result, Tensor};

#[derive(Clone)]
pub(in crate::cli) struct Destination {
    path: PathBuf,
    is_archive: bool,
}

impl Destination {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PathBufValueParser::new().try_map(|path| {
            match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
                Some("npy") => Ok(Self { path, is_archive: false }),
                Some("npz") => Ok(Self { path, is_archive: true }),
                _ => Err("the name must end in .npy or .npz"),
            }
        })
    }

    /// Finds what would stop results of these names from being written, as far as that can be known in advance.
    pub fn check(&self, names: &[String]) -> Result<()> {
        if !self.is_archive && names.len() != 1 {
            let (count, archive) = (names.len(), self.path.with_extension("npz"));
            return Err(bad_input(format!(
                "a .npy file holds one array, but there are {count}; use {}",
                archive.display()
            )));
        }
        Draft::new(&self.path).map(drop)
    }

    pub fn write(&self, names: &[String], results: &[Tensor]) -> Result<()> {
        let draft = Draft::new(&self.path)?.write(|writer| match results {
            [result] if !self.is_archive => npy::write(writer, result),
            _ => npz::write(writer, names, results),
        });
        draft?.publish()
    }
}
