//! `explain`: the stages of a compilation, without data.

use einjit::Stage;
use pyo3::prelude::*;

use crate::adapters::borrowed;
use crate::arguments;
use crate::errors::OrRaise;
use crate::program::{Program, input_types};

/// `explain` with the types of its arguments checked.
#[pyfunction]
pub fn explain<'py>(
    py: Python<'py>,
    program: &Program,
    inputs: Option<&Bound<'_, PyAny>>,
    emit: &str,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<Bound<'py, PyAny>> {
    let types = input_types(&program.0, inputs)?;
    let types = borrowed(&types);
    let options = arguments::options(threads, memory_limit)?;
    show(py, emit, |stage| einjit::explain(&program.0, &types, &options, stage))
}

/// What `explain` gives for the stage called `emit`, as a string that a notebook knows how to show.
pub fn show<'py>(
    py: Python<'py>,
    emit: &str,
    explain: impl FnOnce(Stage) -> einjit::Result<String> + Send,
) -> PyResult<Bound<'py, PyAny>> {
    let stage = emit.parse().or_raise()?;
    let text = py.detach(|| explain(stage)).or_raise()?;
    py.import("einjit._explain")?.call_method1(if stage == Stage::Svg { "Picture" } else { "Listing" }, (text,))
}
