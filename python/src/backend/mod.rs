//! What backends that are written in Python need from Rust: a program as a list of calls, and the check's cases.

mod call_order;
mod check;

use einjit::{DType, Tensor};
use einjit_runtime::interpreter::cast;
use pyo3::prelude::*;

use crate::allocate::ResultType;
use crate::arguments;
use crate::errors::OrRaise;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<call_order::CallOrder>()?;
    module.add_function(wrap_pyfunction!(check::check_backend, module)?)?;
    module.add_function(wrap_pyfunction!(may_fall_back, module)?)
}

/// Checks `compile`'s options, and says whether they and the environment allow a fallback.
#[pyfunction]
fn may_fall_back(
    backend: Option<String>,
    device: &str,
    fallback: bool,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<bool> {
    Ok(arguments::compile_options(backend, device, fallback, threads, memory_limit)?.resolved().or_raise()?.fallback)
}

/// A NumPy array, and the name of the type that it stands for. NumPy has no `bf16`, so that travels as `f32`.
pub type Typed<'py> = (Bound<'py, PyAny>, &'static str);

pub fn to_typed<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Typed<'py>> {
    let carrier = if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() };
    let dense = cast(tensor, carrier).and_then(|tensor| tensor.to_row_major()).or_raise()?;
    Ok((ResultType::copy_of(py, &dense)?.into_any(), tensor.dtype().numpy_name()))
}
