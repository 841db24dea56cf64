//! Programs, and what compiling them gives.

use std::hash::BuildHasher;

use einjit::{BackendProgram, DType, ErrorKind, Tensor};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySequence, PyString, PyTuple};
use rustc_hash::FxBuildHasher;

use crate::arguments;
use crate::cache::Cache;
use crate::call::{self, Call};
use crate::errors::{OrRaise, exception};
use crate::operands::Operands;
use crate::progress::Progress;

/// Callers rarely alternate between more layouts than this.
const OTHER_LAYOUTS: usize = 8;

/// A typed list of array operations, with any number of inputs and outputs. It never changes; `str` gives its text.
#[pyclass(frozen, eq, module = "einjit")]
#[derive(PartialEq)]
pub struct Program(BackendProgram);

#[pymethods]
impl Program {
    /// Reads the text of a `.ein` file.
    #[staticmethod]
    fn parse(text: &Bound<'_, PyString>) -> PyResult<Self> {
        arguments::text(text, "the program")?.parse().map(Self).or_raise()
    }

    /// The same function, computed in a safer representation.
    ///
    /// `mode` is "scaled_max", "scaled_min", "scaled_sum", "logspace_max", "logspace_min" or "unstable".
    fn stabilize(&self, mode: &str) -> PyResult<Self> {
        Ok(Self(self.0.stabilize(mode.parse().or_raise()?)))
    }

    /// A program that gives this one's only output, a scalar, and then its gradient for each named input.
    fn value_and_grad(&self, names: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.value_and_grad(&read_names(names)?).map(Self).or_raise()
    }

    /// The programs `(forward, backward)` that give the gradient for each named input, for any cotangents.
    ///
    /// `forward` takes this program's inputs, and gives its outputs followed by some saved arrays. `backward` takes
    /// the inputs, the saved arrays and one cotangent per output. `inputs` are needed only to bind named extents.
    #[pyo3(signature = (names, inputs = None))]
    fn forward_backward(
        &self,
        py: Python<'_>,
        names: &Bound<'_, PyAny>,
        inputs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<(Self, Self)> {
        let (names, types) = (read_names(names)?, input_types(&self.0, inputs)?);
        let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, shape.as_slice())).collect();
        let (forward, backward) = py.detach(|| self.0.specialize(&types)?.forward_backward(&names)).or_raise()?;
        Ok((Self(forward), Self(backward)))
    }

    /// The names of the inputs and params, in the order that calls pass them.
    #[getter]
    fn input_names(&self) -> Vec<&str> {
        self.0.input_names().collect()
    }

    /// The names of the results, in order.
    #[getter]
    fn output_names(&self) -> Vec<String> {
        self.0.output_names()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<einjit.Program ({}) -> ({})>", self.input_names().join(", "), self.output_names().join(", "))
    }
}

/// A program that `compile` made ready. Call it with a sequence of inputs, from any number of threads.
#[pyclass(frozen, module = "einjit")]
pub struct Compiled {
    /// For the layout of the example inputs.
    first: Call,
    others: Cache<Call>,
}

#[pymethods]
impl Compiled {
    #[pyo3(signature = (inputs, *, progress = None))]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        progress: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut operands) = (inputs.py(), Operands::default());
        read_inputs(inputs, &mut operands)?;
        let progress = Progress::new(progress, "running")?;
        if self.first.fits(&operands) {
            return self.first.run(py, &operands, progress.as_ref());
        }
        let prepare = || Call::new(py, self.first.compiled().clone(), &operands, false);
        let hash = FxBuildHasher.hash_one(operands.layouts());
        self.others.get_or_make(hash, |call| call.fits(&operands), prepare)?.run(py, &operands, progress.as_ref())
    }

    /// How it was compiled: backend, device, isa, threads, kernels, peak_bytes, slices, compile_seconds and fallback.
    #[getter]
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (report, entries) = (self.first.compiled().report(), PyDict::new(py));
        entries.set_item("backend", &report.backend)?;
        entries.set_item("device", report.device.to_string())?;
        entries.set_item("isa", report.isa.map(|isa| isa.to_string()))?;
        entries.set_item("threads", report.threads)?;
        entries.set_item("kernels", report.kernels)?;
        entries.set_item("peak_bytes", report.peak_bytes)?;
        entries.set_item("slices", report.slices)?;
        entries.set_item("compile_seconds", report.compile_seconds)?;
        entries.set_item("fallback", &report.fallback)?;
        Ok(entries)
    }

    /// Shows one stage of its compilation: "ir", "plan", "clif" or "asm".
    #[pyo3(signature = (emit = "plan"))]
    fn explain(&self, py: Python<'_>, emit: &str) -> PyResult<String> {
        py.detach(|| self.first.compiled().explain(emit.parse()?)).or_raise()
    }

    fn __repr__(&self) -> String {
        let report = self.first.compiled().report();
        format!("<einjit.Compiled backend={} device={}>", report.backend, report.device)
    }
}

/// Compiles `program` for inputs with the types and shapes of `inputs`, and returns a callable.
///
/// `backend` is "jit", "interpreter", or None to detect one. `device` is "auto", "cpu" or "gpu". With `fallback`,
/// the interpreter runs what the compiler cannot take, with a warning. `memory_limit` bounds scratch memory, in bytes.
#[pyfunction]
#[pyo3(signature = (program, inputs, backend = None, device = "auto", fallback = true, threads = None, memory_limit = None))]
pub fn compile(
    program: &Program,
    inputs: &Bound<'_, PyAny>,
    backend: Option<String>,
    device: &str,
    fallback: bool,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<Compiled> {
    let mut options = arguments::options(threads, memory_limit)?.fallback(fallback);
    options.backend = backend;
    options.device = (device != "auto").then(|| device.parse()).transpose().or_raise()?;
    let (py, mut operands) = (inputs.py(), Operands::default());
    read_inputs(inputs, &mut operands)?;
    let compiled = call::compile(py, &program.0, &operands.tensors()?, &options)?;
    Ok(Compiled { first: Call::new(py, compiled, &operands, false)?, others: Cache::new(OTHER_LAYOUTS) })
}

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

fn read_names(names: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    names.extract().map_err(|_| exception(ErrorKind::Type, "names must be a list of input names"))
}

/// The types and shapes of `inputs`, or else those that `program` declares.
fn input_types(program: &BackendProgram, inputs: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<(DType, Vec<usize>)>> {
    if let Some(inputs) = inputs {
        let mut operands = Operands::default();
        read_inputs(inputs, &mut operands)?;
        return Ok(operands.tensors()?.iter().map(|input: &Tensor| (input.dtype(), input.shape().to_vec())).collect());
    }
    let types = program.inputs().iter().zip(program.input_names()).map(|(&input, name)| {
        let ty = &program.instruction(input).ty;
        let unbound = || exception(ErrorKind::Value, format!("`{name}` is {ty}; pass inputs to bind its extents"));
        Ok((ty.dtype, ty.shape().ok_or_else(unbound)?.to_vec()))
    });
    types.collect()
}

/// A lone array is not a sequence here: its rows would pass for the inputs.
#[inline]
fn read_inputs<'py>(inputs: &Bound<'py, PyAny>, operands: &mut Operands<'py>) -> PyResult<()> {
    if let Ok(list) = inputs.cast::<PyList>() {
        operands.read(list)
    } else if let Ok(tuple) = inputs.cast::<PyTuple>() {
        operands.read(tuple)
    } else if let Ok(sequence) = inputs.cast::<PySequence>() {
        operands.read(sequence.to_tuple()?)
    } else {
        let message = format!("inputs must be a list or tuple of arrays, not {}", inputs.get_type().name()?);
        Err(exception(ErrorKind::Type, message))
    }
}
