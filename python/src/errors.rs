//! einjit's errors as Python exceptions.

use einjit::{Error, ErrorKind};
use pyo3::prelude::*;
use pyo3::types::PyType;

/// An exception of the class in `einjit._errors` that stands for `kind`.
#[cold]
pub fn exception(kind: ErrorKind, message: impl Into<String>) -> PyErr {
    let class = match kind {
        ErrorKind::Syntax => "ParseError",
        ErrorKind::Value => "InputError",
        ErrorKind::Type => "DTypeError",
        ErrorKind::Index => "IndexRangeError",
        ErrorKind::Memory => "OutOfMemoryError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Internal => "InternalError",
        _ => "Error",
    };
    Python::attach(|py| {
        let class = py.import("einjit._errors")?.getattr(class)?.cast_into::<PyType>()?;
        Ok(PyErr::from_type(class, message.into()))
    })
    .unwrap_or_else(|failure: PyErr| failure)
}

/// Stands in for `From<Error> for PyErr`, which only one of their own crates could write.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(error.kind(), error.to_string()))
    }
}
