//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{npy, unreadable};
use crate::cli::bad_input;
use crate::{Error, Result, Tensor};

pub(super) const MAGIC: &[u8] = b"PK";

/// An error lists no more of an archive's arrays than this.
const MOST_LISTED: usize = 12;

/// An open archive. An array is read only when it is asked for.
pub(in crate::cli) struct Archive {
    zip: ZipArchive<BufReader<File>>,
    path: PathBuf,
}

impl Archive {
    pub(super) fn open(reader: BufReader<File>, path: &Path) -> io::Result<Self> {
        Ok(Self { zip: ZipArchive::new(reader)?, path: path.to_owned() })
    }

    pub fn names(&self) -> Vec<String> {
        self.zip.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.to_owned())).collect()
    }

    pub fn holds(&self, name: &str) -> bool {
        self.zip.index_for_name(&format!("{name}.npy")).is_some()
    }

    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        let mut read = || npy::read(&mut self.zip.by_name(&format!("{name}.npy"))?);
        read().map_err(|error| unreadable(format_args!("`{name}` in {}", self.path.display()), error))
    }

    /// The error for an archive that has `nothing` of use. It lists what is there.
    pub fn lacks(&self, nothing: &str) -> Error {
        let mut names = self.names();
        if names.len() > MOST_LISTED {
            names.splice(MOST_LISTED.., ["...".to_owned()]);
        }
        bad_input(format!("{} has {nothing}; it holds [{}]", self.path.display(), names.join(", ")))
    }
}

pub(super) fn write(writer: impl Write + Seek, names: &[String], arrays: &[Tensor]) -> io::Result<()> {
    let mut zip = ZipWriter::new(writer);
    // As `numpy.savez` does.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, array) in names.iter().zip(arrays) {
        zip.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut zip, array)?;
    }
    zip.finish()?.flush()
}
