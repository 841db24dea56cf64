//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::mem::ManuallyDrop;

use einjit_runtime::Tensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive::Members;
use super::{npy, pickled};

pub(crate) const MAGIC: &[u8] = b"PK";

pub(crate) fn open(file: BufReader<File>) -> io::Result<impl Members> {
    let zip = ZipArchive::new(file)?;
    // PyTorch writes zip archives too, with everything in one folder.
    if zip.names().is_empty() && zip.file_names().flatten().any(|name| name.ends_with("/data.pkl")) {
        return Err(pickled("it is from `torch.save` and holds a pickle"));
    }
    Ok(zip)
}

impl Members for ZipArchive<BufReader<File>> {
    fn names(&self) -> Vec<String> {
        self.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.to_owned())).collect()
    }

    fn holds(&self, name: &str) -> bool {
        self.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn read(&mut self, name: &str) -> io::Result<Tensor> {
        npy::read(&mut self.by_name(&format!("{name}.npy"))?)
    }
}

pub(crate) fn write(writer: impl Write + Seek, names: &[String], arrays: &[Tensor]) -> io::Result<()> {
    // If it were dropped after a failure, it would try to finish, and print a complaint of its own.
    let mut zip = ManuallyDrop::new(ZipWriter::new(writer));
    // As `numpy.savez` does.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, array) in names.iter().zip(arrays) {
        zip.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut *zip, array)?;
    }
    zip.flush()?;
    ManuallyDrop::into_inner(zip).finish()?.flush()
}
