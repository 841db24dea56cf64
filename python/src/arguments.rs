//! Arguments that several functions take, checked so that a bad one raises an einjit error.

use einjit::{ErrorKind, Options};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors::{OrRaise, exception};

/// A contraction order in opt_einsum's convention.
pub type Path = Vec<Vec<usize>>;

/// The text of `string`, which the error calls `what`.
#[inline]
pub fn text<'a>(string: &'a Bound<'_, PyString>, what: &str) -> PyResult<&'a str> {
    string.to_str().map_err(|_| exception(ErrorKind::Syntax, format!("there is a lone surrogate in {what}")))
}

/// The text of the argument `name`, which must be a string.
pub fn string<'a>(argument: &'a Bound<'_, PyAny>, name: &str) -> PyResult<&'a str> {
    argument.cast::<PyString>().map_or_else(|_| Err(wrong_type(argument, name, "a string")), |it| text(it, name))
}

/// The argument `emit`, which names a stage.
pub fn emit<'a>(argument: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    string(argument, "emit")
}

/// The error for the argument `name`, which is not what is `wanted`.
pub fn wrong_type(argument: &Bound<'_, PyAny>, name: &str, wanted: &str) -> PyErr {
    match argument.get_type().name() {
        Ok(given) => exception(ErrorKind::Type, format!("{name} must be {wanted}, not {given}")),
        Err(error) => error,
    }
}

/// The default options, with these limits.
pub fn options(threads: Option<i128>, memory_limit: Option<i128>) -> PyResult<Options> {
    let mut options = Options::default().warn(false);
    options.threads = threads.map(|count| at_least(1, count, "threads")).transpose()?;
    options.memory_limit = memory_limit.map(|bytes| at_least(0, bytes, "memory_limit")).transpose()?;
    Ok(options)
}

/// The options that `compile` takes.
pub fn compile_options(
    backend: Option<String>,
    device: &str,
    fallback: bool,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<Options> {
    let mut options = options(threads, memory_limit)?.fallback(fallback);
    options.backend = backend;
    options.device = (device != "auto").then(|| device.parse()).transpose().or_raise()?;
    Ok(options)
}

/// The argument `name`, as a count.
pub fn at_least(least: i128, value: i128, name: &str) -> PyResult<usize> {
    if value < least {
        return Err(exception(ErrorKind::Value, format!("{name} must be at least {least}, not {value}")));
    }
    Ok(value.try_into().unwrap_or(usize::MAX))
}
