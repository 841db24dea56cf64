//! `compile`, and the callable that it gives.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use einjit::internal::{Cache, program_of};
use einjit::{DType, GpuTensor, Options, Report, Specialized};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use rustc_hash::FxBuildHasher;

use crate::adapters::{Types, borrowed, gpu_operands, types_of};
use crate::arguments;
use crate::call::{self, Call};
use crate::errors::OrRaise;
use crate::function::Function;
use crate::gpu::GpuOperands;
use crate::operands::Operands;
use crate::program::Program;
use crate::progress::Progress;

/// Callers rarely alternate between more layouts than this.
const OTHER_LAYOUTS: usize = 8;

/// A program that `compile` made ready. Call it with a sequence of inputs, from any number of threads.
#[pyclass(frozen, weakref, module = "einjit")]
pub struct Compiled {
    pub program: Py<Program>,
    pub options: Options,
    code: Code,
    /// For the layout of the example inputs, if they were NumPy's.
    first: Option<Call>,
    others: Cache<Call>,
    function: PyOnceLock<Py<Function>>,
    /// Why `jit` compiled it.
    cause: OnceLock<Py<PyString>>,
}

/// What was compiled for the example inputs.
enum Code {
    Host(einjit::Compiled),
    Gpu(einjit::Compiled<GpuTensor>),
}

#[pymethods]
impl Compiled {
    #[pyo3(signature = (inputs, *, progress = None))]
    fn __call__<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        progress: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut operands) = (inputs.py(), Operands::or_adapter());
        operands.read_inputs(inputs)?;
        if let Some(adapter) = operands.adapter() {
            return adapter.call_method1(intern!(py, "call"), (self.function(py)?, inputs, progress));
        }
        let progress = Progress::new(progress, "running")?;
        if let Some(first) = self.call_for(&operands) {
            return first.run(py, &operands, progress.as_ref());
        }
        let prepare = || match &self.code {
            Code::Host(code) => Call::new(py, code, &operands),
            Code::Gpu(_) => Call::new(py, &self.function(py)?.get().code(py)?.0, &operands),
        };
        let hash = FxBuildHasher.hash_one(operands.layouts());
        self.others.get_or_make(hash, |call| call.fits(&operands), prepare)?.run(py, &operands, progress.as_ref())
    }

    /// How it was compiled: backend, device, isa, threads, kernels, peak_bytes, slices, compile_seconds, fallback
    /// and unprotected. One that `jit` made also has the cause of that.
    #[getter]
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (report, entries) = (self.summary(), PyDict::new(py));
        entries.set_item("backend", &report.backend)?;
        entries.set_item("device", report.device.to_string())?;
        entries.set_item("isa", report.isa.map(|isa| isa.to_string()))?;
        entries.set_item("threads", report.threads)?;
        entries.set_item("kernels", report.kernels)?;
        entries.set_item("peak_bytes", report.peak_bytes)?;
        entries.set_item("slices", report.slices)?;
        entries.set_item("compile_seconds", report.compile_seconds)?;
        entries.set_item("fallback", &report.fallback)?;
        entries.set_item("unprotected", &report.unprotected)?;
        if let Some(cause) = self.cause.get() {
            entries.set_item("cause", cause)?;
        }
        Ok(entries)
    }

    fn _set_cause(&self, cause: Py<PyString>) {
        self.cause.get_or_init(|| cause);
    }

    /// Compiles another program with the options of this one.
    fn _compile_alike(&self, program: Py<Program>, inputs: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::for_inputs(program, inputs, self.options.clone())
    }

    /// Shows one stage of its compilation, as `einjit.explain` does.
    #[pyo3(signature = (emit = "plan"))]
    fn explain<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::emit)] emit: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        crate::explain::show(py, emit, |stage| match &self.code {
            Code::Host(code) => code.explain(stage),
            Code::Gpu(code) => code.explain(stage),
        })
    }

    fn __repr__(&self) -> String {
        let report = self.summary();
        format!("<einjit.Compiled backend={} device={}>", report.backend, report.device)
    }
}

impl Compiled {
    /// Compiles for the inputs `on_gpu`, or else for row-major ones on the host, without any data.
    pub fn for_types(
        py: Python<'_>,
        program: Py<Program>,
        types: &Types,
        on_gpu: Option<GpuOperands>,
        options: Options,
    ) -> PyResult<Self> {
        let specialized = py.detach(|| program.get().0.specialize(&borrowed(types))).or_raise()?;
        let function = PyOnceLock::new();
        let made = function.get_or_try_init(py, || Py::new(py, Function::new(specialized, &options, None)))?.get();
        let code = match on_gpu {
            Some(operands) => Code::Gpu(made.gpu_code(py, &operands)?.clone()),
            None => Code::Host(made.code(py)?.0.clone()),
        };
        Ok(Self { function, ..Self::new(program, options, code, None) })
    }

    fn for_inputs(program: Py<Program>, inputs: &Bound<'_, PyAny>, options: Options) -> PyResult<Self> {
        let (py, mut operands) = (inputs.py(), Operands::or_adapter());
        operands.read_inputs(inputs)?;
        if let Some(adapter) = operands.adapter() {
            return Self::for_types(py, program, &types_of(adapter, inputs)?, gpu_operands(adapter, inputs)?, options);
        }
        let compiled = call::compile(py, &program.get().0, &operands.tensors()?, &options)?;
        let first = Call::new(py, &compiled, &operands)?;
        Ok(Self::new(program, options, Code::Host(compiled), Some(first)))
    }

    fn new(program: Py<Program>, options: Options, code: Code, first: Option<Call>) -> Self {
        let (others, function) = (Cache::new(OTHER_LAYOUTS), PyOnceLock::new());
        Self { program, options, code, first, others, function, cause: OnceLock::new() }
    }

    /// The call for the example inputs, if `operands` have their layouts.
    #[inline]
    pub fn call_for(&self, operands: &Operands<'_>) -> Option<&Call> {
        self.first.as_ref().filter(|first| first.fits(operands))
    }

    /// The type and shape of each input.
    pub fn inputs(&self) -> impl Iterator<Item = (DType, &[usize])> {
        let program = self.specialized();
        program.program().inputs().iter().map(|&input| (program.dtype(input), program.shape(input)))
    }

    /// About how much memory it keeps alive, if it runs on the host.
    pub fn bytes(&self) -> Option<usize> {
        if let Code::Host(code) = &self.code { Some(einjit::internal::memory_of(code)) } else { None }
    }

    fn specialized(&self) -> &Specialized {
        match &self.code {
            Code::Host(code) => program_of(code),
            Code::Gpu(code) => program_of(code),
        }
    }

    fn summary(&self) -> &Report {
        match &self.code {
            Code::Host(code) => code.report(),
            Code::Gpu(code) => code.report(),
        }
    }

    fn function(&self, py: Python<'_>) -> PyResult<&Py<Function>> {
        self.function.get_or_try_init(py, || {
            let code = if let Code::Host(code) = &self.code { Some((code.clone(), Vec::new())) } else { None };
            Py::new(py, Function::new(self.specialized().clone(), &self.options, code))
        })
    }
}

/// Compiles `program` for inputs with the types and shapes of `inputs`, and returns a callable.
///
/// `backend` is "jit", "interpreter", or None to detect one. `device` is "auto", "cpu" or "gpu". With `fallback`,
/// the interpreter runs what the compiler cannot take, with a warning. `memory_limit` bounds scratch memory, in bytes.
#[pyfunction]
#[pyo3(signature = (program, inputs, backend = None, device = "auto", fallback = true, threads = None, memory_limit = None))]
pub fn compile(
    program: Py<Program>,
    inputs: &Bound<'_, PyAny>,
    backend: Option<String>,
    device: &str,
    fallback: bool,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<Compiled> {
    Compiled::for_inputs(program, inputs, arguments::compile_options(backend, device, fallback, threads, memory_limit)?)
}
