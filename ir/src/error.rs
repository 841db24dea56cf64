//! The one error type of every einjit crate.

use std::fmt;

use crate::Label;
use crate::source::Place;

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

/// Returns an error of the given kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)*)))
    };
}
pub(crate) use bail;

/// A failure, with its cause and, where known, its place in the program.
///
/// It displays as its message, followed by the line that it points at.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    place: Option<Place>,
    /// Shown beside the place.
    remark: Option<String>,
    /// The einsum label at fault, which narrows the place.
    label: Option<Label>,
    least_memory_limit: Option<usize>,
}

impl Error {
    /// An error with no place in a program.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, place: None, remark: None, label: None, least_memory_limit: None }))
    }

    /// An index that is outside `-extent..extent`.
    pub fn index_out_of_range(index: i128, extent: usize) -> Self {
        Self::new(ErrorKind::Index, format!("index {index} is out of range for an axis of extent {extent}"))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The line and column that it points at, both counted from 1.
    pub fn line_and_column(&self) -> Option<(usize, usize)> {
        self.0.place.as_ref().map(|place| place.line_and_column(self.0.label))
    }

    /// If the CPU compiler refused a memory limit, the least one that it found a way to meet.
    #[doc(hidden)]
    pub fn least_memory_limit(&self) -> Option<usize> {
        self.0.least_memory_limit
    }

    #[doc(hidden)]
    pub fn with_least_memory_limit(mut self, bytes: Option<usize>) -> Self {
        self.0.least_memory_limit = bytes;
        self
    }

    /// Sets the place, unless a more exact one is already there.
    pub(crate) fn at(mut self, place: Option<Place>) -> Self {
        self.0.place = self.0.place.take().or(place);
        self
    }

    pub(crate) fn with_remark(mut self, remark: String) -> Self {
        self.0.remark = Some(remark);
        self
    }

    pub(crate) fn about_label(mut self, label: Label) -> Self {
        self.0.label = Some(label);
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {hint}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, place, remark, label, .. } = &*self.0;
        match (place, remark) {
            (Some(place), _) => f.write_str(&place.render(message, remark.as_deref(), *label)),
            (None, Some(remark)) => write!(f, "{message} ({remark})"),
            (None, None) => f.write_str(message),
        }
    }
}

// `main` and `unwrap` show this form, so it reads as well as the other.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
