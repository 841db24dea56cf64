//! Reading programs and arrays, and writing results.

mod destination;
mod draft;
mod npy;
mod npz;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

pub(super) use destination::Destination;
pub(super) use draft::Draft;

use crate::{BackendProgram, Error, ErrorKind, Result, Tensor};

/// A `.npy` or `.npz` file, told apart by its contents.
pub(super) enum ArrayFile {
    Single(Tensor),
    Archive(npz::Archive),
}

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut reader = BufReader::new(File::open(path)?);
            if reader.fill_buf()?.starts_with(npz::MAGIC) {
                return npz::Archive::open(reader, path).map(Self::Archive);
            }
            npy::read(&mut reader).map(Self::Single)
        };
        open().map_err(|error| unreadable(path.display(), error))
    }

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

pub(super) fn read_program(path: &Path) -> Result<BackendProgram> {
    let mut bytes = Vec::new();
    // Even in UTF-16, this much is over the limit, and the parser says so.
    let most = 2 * BackendProgram::MAX_TEXT_BYTES as u64 + 4;
    File::open(path)
        .and_then(|file| file.take(most).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path.display(), error))?;
    if bytes.starts_with(npy::MAGIC) || bytes.starts_with(b"PK\x03\x04") {
        return Err(unreadable(path.display(), "it holds arrays, but the first argument must be a program"));
    }
    BackendProgram::parse_named(&decode(&bytes), &path.display().to_string())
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

fn unreadable(what: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {what}: {cause}"))
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
