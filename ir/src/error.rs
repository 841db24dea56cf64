//! The one error type of every einjit crate.

use std::fmt;

/// The result of anything in einjit that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Malformed text or subscripts.
    Syntax,
    /// Shapes, axes or values that do not fit.
    Value,
    /// An element type that the operation does not take.
    Type,
    /// An index out of range.
    Index,
    /// Memory that cannot be had.
    Memory,
    /// A file that cannot be read or written.
    Io,
    /// A valid request that this backend or device cannot serve.
    Unsupported,
    /// The caller asked the run to stop.
    Cancelled,
    /// A bug in einjit.
    Internal,
}

/// A failure, with its cause and, where known, its place in the program.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error with no place in a program.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// An index that is outside `-extent..extent`.
    pub fn index_out_of_range(index: i128, extent: usize) -> Self {
        Self::new(ErrorKind::Index, format!("index {index} is out of range for an axis of extent {extent}"))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
