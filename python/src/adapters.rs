//! Hands calls with the arrays of a framework, such as PyTorch, to its adapter in the package.

use einjit::{DType, Result};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::errors::OrRaise;

/// The element type and shape of each of some arrays.
pub type Types = Vec<(DType, Vec<usize>)>;
/// [`Types`] as the package spells them, with NumPy's names.
pub type NamedTypes = Vec<(String, Vec<usize>)>;

/// The adapter for `object`, or `None` if it belongs to no framework.
pub fn adapter_for<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let adapter = FIND.import(object.py(), "einjit._frameworks", "adapter_for")?.call1((object.get_type(),))?;
    Ok((!adapter.is_none()).then_some(adapter))
}

/// The types of `inputs`, which need have no data.
pub fn types_of(adapter: &Bound<'_, PyAny>, inputs: &Bound<'_, PyAny>) -> PyResult<Types> {
    parse_types(adapter.call_method1(intern!(adapter.py(), "input_types"), (inputs,))?.extract()?)
}

pub fn parse_types(types: NamedTypes) -> PyResult<Types> {
    types.into_iter().map(|(name, shape)| Ok((name.parse()?, shape))).collect::<Result<_>>().or_raise()
}

/// The form that the compiler takes.
pub fn borrowed(types: &Types) -> Vec<(DType, &[usize])> {
    types.iter().map(|(dtype, shape)| (*dtype, shape.as_slice())).collect()
}
