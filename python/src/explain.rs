//! `explain`: the stages of a compilation, without data.

use pyo3::prelude::*;

use crate::arguments;
use crate::errors::OrRaise;
use crate::program::{Program, input_types};

/// Shows one stage of compiling `program` for row-major inputs: "ir", "plan", "clif" or "asm".
///
/// `inputs` are needed only to bind named extents.
#[pyfunction]
#[pyo3(signature = (program, inputs = None, emit = "plan", threads = None, memory_limit = None))]
pub fn explain(
    py: Python<'_>,
    program: &Program,
    inputs: Option<&Bound<'_, PyAny>>,
    emit: &str,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<String> {
    let types = input_types(&program.0, inputs)?;
    let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, shape.as_slice())).collect();
    let options = arguments::options(threads, memory_limit)?;
    py.detach(|| einjit::explain(&program.0, &types, &options, emit.parse()?)).or_raise()
}
