//! Reading programs and arrays, and writing results, for the `einjit` command. None of it is stable.
#![deny(unsafe_code)]

mod archive;
mod destination;
mod draft;
mod npy;
mod npz;
mod safetensors;
#[allow(unsafe_code)]
mod signals;

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use einjit_ir::{BackendProgram, DType, Error, ErrorKind, Result};
use einjit_runtime::Tensor;

pub use archive::Archive;
pub use destination::Destination;
pub use draft::Draft;

/// How much of a file's start it takes to tell the formats apart.
const TELLING_BYTES: usize = 9;

/// A `.npy`, `.npz` or `.safetensors` file, told apart by its contents.
pub enum ArrayFile {
    /// One array, which has no name.
    Single(Tensor),
    /// Arrays with names.
    Archive(Archive),
}

impl ArrayFile {
    /// Reads a single array, or the names in an archive.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            let start = read_up_to(&mut file, TELLING_BYTES)?;
            // Safetensors first: the length that it starts with could spell anything.
            if safetensors::is_start(&start) {
                Ok(Self::Archive(Archive::new(safetensors::Reader::open(rewound(file, &start)?)?, path)))
            } else if start.starts_with(npz::MAGIC) {
                Ok(Self::Archive(Archive::new(npz::open(rewound(file, &start)?)?, path)))
            } else if is_pickle(&start) {
                Err(pickled("it is a Python pickle, as from `pickle.dump` or the old format of `torch.save`"))
            } else if start.is_empty() && !file.metadata()?.is_file() {
                Err(invalid("nothing came from it; if it is a pipe, only one argument can read it"))
            } else {
                npy::read(&mut start.chain(file)).map(Self::Single)
            }
        };
        open().map_err(|error: io::Error| unreadable(path.display(), error))
    }

    /// The array of a file that holds just one.
    pub fn only_array(self) -> Result<Tensor> {
        match self {
            Self::Single(array) => Ok(array),
            Self::Archive(mut archive) => match &archive.names()[..] {
                [name] => archive.read(name),
                _ => Err(archive.lacks("no single array to use")),
            },
        }
    }

    /// The array called `name`, or the only one.
    pub fn array_for(self, name: &str) -> Result<Tensor> {
        match self {
            Self::Archive(mut archive) if archive.holds(name) => archive.read(name),
            other => other.only_array(),
        }
    }
}

/// `file` from its beginning again, after `start` was read from it. Archives are read out of order, which a pipe does
/// not allow, so that is copied to a temporary file.
fn rewound(mut file: File, start: &[u8]) -> io::Result<BufReader<File>> {
    if file.rewind().is_err() {
        let copy = tempfile::tempfile().and_then(|mut copy| io::copy(&mut start.chain(&file), &mut copy).map(|_| copy));
        file = copy.map_err(|cause| {
            let folder = std::env::temp_dir().display().to_string();
            invalid(format!("it is a pipe, and copying it to {folder} failed: {cause}; set TMPDIR, or pass a file"))
        })?;
        file.rewind()?;
    }
    Ok(BufReader::new(file))
}

/// From protocol 2 on, a pickle opens with its protocol.
fn is_pickle(start: &[u8]) -> bool {
    matches!(start, [0x80, 2..=5, ..])
}

/// Only Python can read a pickle, since that may run any code.
fn pickled(what: &str) -> io::Error {
    invalid(format!(
        "{what}, which only Python can load; there, save its arrays with `numpy.savez` or `safetensors.torch.save_file`"
    ))
}

/// Reads a `.ein` file.
pub fn read_program(path: &Path) -> Result<BackendProgram> {
    BackendProgram::parse_named(&read_text(path)?, &path.display().to_string())
}

/// Reads the text of a `.ein` file.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    // Even in UTF-16, this much is over the limit, and the parser says so.
    let most = 2 * BackendProgram::MAX_TEXT_BYTES as u64 + 4;
    File::open(path)
        .and_then(|file| file.take(most).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path.display(), error))?;
    let is_archive = bytes.starts_with(b"PK\x03\x04") || safetensors::is_start(&bytes);
    if is_archive || bytes.starts_with(npy::MAGIC) || is_pickle(&bytes) {
        return Err(unreadable(path.display(), "it holds arrays, but the first argument must be a program"));
    }
    Ok(decode(&bytes))
}

/// Reads UTF-8, or UTF-16 after a byte-order mark. Bad bytes become U+FFFD, which only a comment may hold.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// Memory grows only with the bytes that arrive, whatever `count` is.
fn read_up_to(reader: &mut dyn Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn row_major_bytes(array: &Tensor) -> io::Result<Cow<'_, [u8]>> {
    array
        .as_bytes()
        .map_or_else(|| array.to_bytes().map(Cow::Owned).map_err(io::Error::other), |bytes| Ok(bytes.into()))
}

fn swap_bytes(bytes: &mut [u8], dtype: DType) {
    bytes.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
}

fn unreadable(what: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {what}: {cause}"))
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
