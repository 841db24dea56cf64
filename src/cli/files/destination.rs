//! The file that results go to. It is replaced whole or not at all.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use super::{invalid, npy, npz};
use crate::cli::bad_input;
use crate::{Error, ErrorKind, Result, Tensor};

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
        self.draft().map(drop).map_err(|error| self.unwritable(error))
    }

    pub fn write(&self, names: &[String], results: &[Tensor]) -> Result<()> {
        let write = || {
            let (draft, target) = self.draft()?;
            let mut writer = BufWriter::new(draft.as_file());
            match results {
                [result] if !self.is_archive => npy::write(&mut writer, result)?,
                _ => npz::write(&mut writer, names, results)?,
            }
            writer.flush()?;
            drop(writer);
            draft.as_file().sync_all()?;
            draft.persist(target)?;
            Ok(())
        };
        write().map_err(|error| self.unwritable(error))
    }

    /// A new file that is deleted unless it is persisted, and the path beside it that it is to replace.
    fn draft(&self) -> io::Result<(tempfile::NamedTempFile, PathBuf)> {
        // A symbolic link keeps pointing at the results.
        let target = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file() || existing.permissions().readonly()) {
            return Err(invalid("it is not a writable file"));
        }
        // Creating it here gives it a new file's usual permissions, where `tempfile`'s own are private.
        let draft = (tempfile::Builder::new().prefix(".einjit-"))
            .make_in(target.parent().unwrap_or(Path::new(".")), |path| fs::File::create_new(path))?;
        if let Some(existing) = existing {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        Ok((draft, target))
    }

    fn unwritable(&self, cause: io::Error) -> Error {
        Error::new(ErrorKind::Io, format!("cannot write {}: {cause}", self.path.display()))
    }
}
