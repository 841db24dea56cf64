//! Replacing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use einjit_ir::{Error, ErrorKind, Result};

use super::invalid;
use super::signals::RemoveOnSignal;

/// A new file beside the one that it is to replace. It is deleted unless it is published.
pub struct Draft<'a> {
    path: &'a Path,
    /// Where `path` leads, so that a symbolic link stays one.
    target: PathBuf,
    file: tempfile::NamedTempFile,
    /// After the file, so that it is dropped later.
    _removal: Option<RemoveOnSignal>,
}

impl<'a> Draft<'a> {
    /// Creates it, empty.
    pub fn new(path: &'a Path) -> Result<Self> {
        let create = || {
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            let existing = fs::metadata(&target).ok();
            if existing.as_ref().is_some_and(|existing| !existing.is_file() || existing.permissions().readonly()) {
                return Err(invalid("it is not a writable file"));
            }
            // Creating it here gives it a new file's usual permissions, where `tempfile`'s own are private.
            let mut _removal = None;
            let create = |path: &Path| {
                _removal = RemoveOnSignal::new(path);
                File::create_new(path)
            };
            let file = (tempfile::Builder::new().prefix(".einjit-"))
                .make_in(target.parent().unwrap_or(Path::new(".")), create)?;
            if let Some(existing) = existing {
                file.as_file().set_permissions(existing.permissions())?;
            }
            Ok(Self { path, target, file, _removal })
        };
        create().map_err(|error| unwritable(path, error))
    }

    /// Fills it, and waits until the disk has it.
    pub fn write(self, contents: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<Self> {
        let write = || {
            let mut writer = BufWriter::new(self.file.as_file());
            contents(&mut writer)?;
            writer.flush()?;
            self.file.as_file().sync_all()
        };
        write().map_err(|error| unwritable(self.path, error))?;
        Ok(self)
    }

    /// Puts it in the place of the old file.
    pub fn publish(self) -> Result<()> {
        self.file.persist(self.target).map(drop).map_err(|failure| unwritable(self.path, failure.error))
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write {}: {cause}", path.display()))
}
