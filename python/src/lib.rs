//! `einjit._native`: the calls that must be fast, and the bridge to the Rust crates. Whatever is rare and easier to
//! say in Python is in the package around it.
#![deny(unsafe_code)]

mod adapters;
#[allow(unsafe_code)]
mod allocate;
mod arguments;
mod backend;
mod builder;
mod by_shapes;
#[allow(unsafe_code)]
mod call;
mod compiled;
mod derivatives;
#[allow(unsafe_code)]
mod dlpack;
mod einsum;
mod errors;
mod explain;
mod expression;
#[allow(unsafe_code)]
mod function;
#[allow(unsafe_code)]
mod gpu;
mod guards;
mod interrupt;
#[allow(unsafe_code)]
mod openmp;
#[allow(unsafe_code)]
mod operands;
mod order;
mod paths;
#[allow(unsafe_code)]
mod prepared;
#[allow(unsafe_code)]
mod process;
mod products;
mod program;
mod progress;
mod recipes;
mod tape;
#[allow(unsafe_code)]
mod xla;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command line, whose first argument is its own name, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| einjit::internal::main(arguments))
}

/// A hash of a contiguous array of bytes, at about the speed of memory.
#[pyfunction]
fn digest(elements: numpy::PyReadonlyArray1<'_, u8>) -> PyResult<u128> {
    Ok(twox_hash::XxHash3_128::oneshot(elements.as_slice()?))
}

// The GIL is what keeps an array's header still while a call reads it.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let folders = module.py().import("sys")?.getattr("path")?.try_iter()?;
    einjit::internal::set_python_path(folders.filter_map(|folder| folder.ok()?.extract().ok()).collect());
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<builder::Location>()?;
    module.add_class::<builder::Size>()?;
    module.add_class::<builder::Value>()?;
    module.add_class::<by_shapes::ByShapes>()?;
    module.add_class::<guards::Guards>()?;
    module.add_class::<tape::Body>()?;
    module.add_class::<tape::Template>()?;
    backend::add_to(module)?;
    recipes::add_to(module)?;
    module.add_class::<expression::ContractExpression>()?;
    module.add_class::<expression::Slices>()?;
    module.add_class::<compiled::Compiled>()?;
    module.add_class::<function::Function>()?;
    module.add_class::<program::Program>()?;
    module.add_function(wrap_pyfunction!(einsum::contract, module)?)?;
    module.add_function(wrap_pyfunction!(einsum::einsum, module)?)?;
    module.add_function(wrap_pyfunction!(einsum::einsum_function, module)?)?;
    module.add_function(wrap_pyfunction!(einsum::cached_einsum_function, module)?)?;
    module.add_function(wrap_pyfunction!(einsum::contract_lent, module)?)?;
    module.add_function(wrap_pyfunction!(function::function_of, module)?)?;
    module.add_function(wrap_pyfunction!(openmp::find_openmp, module)?)?;
    module.add_function(wrap_pyfunction!(xla::offer_to_xla, module)?)?;
    module.add_function(wrap_pyfunction!(xla::xla_handler, module)?)?;
    module.add_function(wrap_pyfunction!(expression::expression, module)?)?;
    module.add_function(wrap_pyfunction!(einsum::update, module)?)?;
    module.add_function(wrap_pyfunction!(products::dot, module)?)?;
    module.add_function(wrap_pyfunction!(products::matmul, module)?)?;
    module.add_function(wrap_pyfunction!(products::tensordot, module)?)?;
    module.add_function(wrap_pyfunction!(process::cache_info, module)?)?;
    module.add_function(wrap_pyfunction!(process::clear_cache, module)?)?;
    module.add_function(wrap_pyfunction!(process::hold, module)?)?;
    module.add_function(wrap_pyfunction!(process::prepare_in_background, module)?)?;
    module.add_function(wrap_pyfunction!(process::release, module)?)?;
    module.add_function(wrap_pyfunction!(process::time_barrier, module)?)?;
    module.add_function(wrap_pyfunction!(process::time_tasks, module)?)?;
    module.add_function(wrap_pyfunction!(digest, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(paths::explicit_subscripts, module)?)?;
    module.add_function(wrap_pyfunction!(paths::find_path, module)?)?;
    module.add_function(wrap_pyfunction!(compiled::compile, module)?)?;
    module.add_function(wrap_pyfunction!(explain::explain, module)?)
}
