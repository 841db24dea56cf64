//! Hands calls with the arrays of a framework, such as PyTorch, to its adapter in the package.

use einjit::{DType, Result};
use einjit_ir::Shape;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::dlpack::Lent;
use crate::errors::OrRaise;
use crate::gpu::GpuOperands;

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

/// The adapter for the first of `arguments` that has one.
pub fn first_adapter<'py>(arguments: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let is_plain = |item: &Bound<'_, PyAny>| {
        item.is_instance_of::<PyUntypedArray>() || item.is_instance_of::<PyString>() || item.is_instance_of::<PyList>()
    };
    arguments.iter().filter(|item| !is_plain(item)).find_map(|item| adapter_for(&item).transpose()).transpose()
}

/// The shape of any library's array.
pub fn shape_of(array: &Bound<'_, PyAny>) -> PyResult<Shape> {
    if let Ok(array) = array.cast_exact::<PyUntypedArray>() {
        return Ok(Shape::from_slice(array.shape()));
    }
    array.getattr(intern!(array.py(), "shape"))?.try_iter()?.map(|extent| extent?.extract::<usize>()).collect()
}

/// The types of `inputs`, which need have no data.
pub fn types_of(adapter: &Bound<'_, PyAny>, inputs: &Bound<'_, PyAny>) -> PyResult<Types> {
    parse_types(adapter.call_method1(intern!(adapter.py(), "input_types"), (inputs,))?.extract()?)
}

/// `inputs`, if they have data on a GPU.
pub fn gpu_operands(adapter: &Bound<'_, PyAny>, inputs: &Bound<'_, PyAny>) -> PyResult<Option<GpuOperands>> {
    let lent: Option<(Bound<'_, PyList>, Option<usize>)> =
        adapter.call_method1("lend_from_gpu", (inputs,))?.extract()?;
    let Some((capsules, stream)) = lent else { return Ok(None) };
    let (arrays, place) = Lent::read_all(&capsules)?;
    GpuOperands::new(arrays, place, stream).map(Some)
}

pub fn parse_types(types: NamedTypes) -> PyResult<Types> {
    types.into_iter().map(|(name, shape)| Ok((name.parse()?, shape))).collect::<Result<_>>().or_raise()
}

/// The form that the compiler takes.
pub fn borrowed(types: &Types) -> Vec<(DType, &[usize])> {
    types.iter().map(|(dtype, shape)| (*dtype, shape.as_slice())).collect()
}
