//! What pickling needs: the arguments that make an object again.

use std::collections::BTreeMap;

use einjit::Options;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::adapters::{NamedTypes, parse_types};
use crate::arguments;
use crate::backend::{Typed, to_typed};
use crate::compiled::Compiled;
use crate::expression::ContractExpression;
use crate::program::Program;

/// The subscripts, the shapes, the compiled constants by position, and the keywords of `contract_expression` but the path.
type ExpressionRecipe<'py> = (String, Vec<Vec<usize>>, BTreeMap<usize, Typed<'py>>, Bound<'py, PyDict>);

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(compile_for_types, module)?)?;
    module.add_function(wrap_pyfunction!(compiled_recipe, module)?)?;
    module.add_function(wrap_pyfunction!(expression_recipe, module)?)
}

/// `compile`, with the types of row-major inputs in place of the inputs.
#[pyfunction]
fn compile_for_types(
    program: Bound<'_, Program>,
    types: NamedTypes,
    backend: Option<String>,
    device: &str,
    fallback: bool,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<Compiled> {
    let options = arguments::compile_options(backend, device, fallback, threads, memory_limit)?;
    Compiled::for_types(program.py(), program.unbind(), &parse_types(types)?, None, options)
}

/// The program, the types and the keywords that `compile_for_types` takes.
#[pyfunction]
fn compiled_recipe<'py>(py: Python<'py>, run: &Compiled) -> PyResult<(Py<Program>, NamedTypes, Bound<'py, PyDict>)> {
    let (options, keywords) = (&run.options, limits(py, &run.options)?);
    keywords.set_item("backend", &options.backend)?;
    keywords.set_item("device", options.device.map_or("auto".to_owned(), |device| device.to_string()))?;
    keywords.set_item("fallback", options.fallback)?;
    let types = run.inputs().map(|(dtype, shape)| (dtype.numpy_name().to_owned(), shape.to_vec()));
    Ok((run.program.clone_ref(py), types.collect(), keywords))
}

/// What `contract_expression` was given.
#[pyfunction]
fn expression_recipe<'py>(py: Python<'py>, expression: &ContractExpression) -> PyResult<ExpressionRecipe<'py>> {
    let keywords = limits(py, &expression.options.compile)?;
    keywords.set_item("semiring", expression.options.semiring.name())?;
    let arrays = expression.constants.iter().map(|(&at, tensor)| Ok((at, to_typed(py, tensor)?)));
    Ok((expression.subscripts.clone(), expression.shapes.clone(), arrays.collect::<PyResult<_>>()?, keywords))
}

fn limits<'py>(py: Python<'py>, options: &Options) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    keywords.set_item("threads", options.threads)?;
    keywords.set_item("memory_limit", options.memory_limit)?;
    Ok(keywords)
}
