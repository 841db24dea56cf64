//! What the adapters run and differentiate.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use einjit::internal::{Cache, check_can_compile};
use einjit::{BackendProgram, Compiled, GpuTensor, Options, Specialized, Tensor, Value};
use einjit_runtime::memory::Allocation;
use einjit_runtime::{Strides, element_count, row_major_strides};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::adapters::{NamedTypes, borrowed, parse_types};
use crate::arguments;
use crate::call;
use crate::derivatives::Derivatives;
use crate::dlpack::{self, Lent, Place};
use crate::errors::OrRaise;
use crate::gpu::GpuOperands;
use crate::openmp::on_openmp;
use crate::operands::Operands;
use crate::prepared::Prepared;
use crate::program::{Program, part};
use crate::progress::Progress;

/// Cotangents come in more layouts than inputs do.
const LAYOUTS: usize = 16;
/// Few callers map one function in more ways than this.
const BATCHES: usize = 16;

/// The axis of each input that has a batch, and its size.
type Batch = (Vec<Option<usize>>, usize);

/// A compiled program, and the inputs that follow the caller's.
pub type Code = (Compiled, Vec<Tensor>);

/// A program for inputs of fixed types and shapes, over DLPack capsules. It compiles when it first runs.
#[pyclass(frozen, module = "einjit._native")]
pub struct Function {
    program: Specialized,
    options: Options,
    code: OnceLock<Code>,
    gpu_code: OnceLock<Compiled<GpuTensor>>,
    layouts: Cache<Prepared>,
    derivatives: Derivatives,
    batches: Cache<(Batch, Py<Function>)>,
}

#[pymethods]
impl Function {
    /// Takes a capsule for each input, and gives one for each output, in the same place. `openmp` is for the CPU, as
    /// in `find_openmp`, and `stream` is for a GPU.
    fn run<'py>(
        &self,
        capsules: &Bound<'py, PyList>,
        progress: Option<&Bound<'py, PyAny>>,
        openmp: bool,
        stream: Option<usize>,
    ) -> PyResult<Vec<Bound<'py, PyCapsule>>> {
        let (py, progress) = (capsules.py(), Progress::new(progress, "running")?);
        match Lent::read_all(capsules)? {
            (arrays, Place::HOST) => on_openmp(openmp, || self.run_on_host(py, arrays, progress.as_ref())),
            (arrays, place) => {
                let operands = GpuOperands::new(arrays, place, stream)?;
                operands.run(py, self.gpu_code(py, &operands)?)
            }
        }
    }

    /// Like `run` on a GPU, in the memory of the arrays' own library. `allocate(shape, dtype)` gives a new row-major
    /// array that is aligned to 16 bytes, and its address. The result is `None` if only `run` can make this call.
    fn run_on_gpu<'py>(
        &self,
        capsules: &Bound<'py, PyList>,
        stream: usize,
        allocate: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let (arrays, place) = Lent::read_all(capsules)?;
        let operands = GpuOperands::new(arrays, place, Some(stream))?;
        operands.run_in(self.gpu_code(capsules.py(), &operands)?, allocate)
    }

    /// The types of the outputs. Refuses inputs of these types if a run would.
    fn output_types(&self, inputs: NamedTypes) -> PyResult<NamedTypes> {
        let (inputs, program) = (parse_types(inputs)?, &self.program);
        let ty = |&value: &Value| (program.dtype(value), program.shape(value));
        if !program.program().inputs().iter().map(ty).eq(borrowed(&inputs)) {
            program.program().specialize(&borrowed(&inputs)).or_raise()?;
        }
        let outputs = program.program().outputs().iter().map(ty);
        Ok(outputs.map(|(dtype, shape)| (dtype.numpy_name().to_owned(), shape.to_vec())).collect())
    }

    /// `(forward, count, kept, constants)` for the gradients of the `wanted` inputs. The results of `forward` are this
    /// function's `count` outputs and then the saved values. `kept` lists the inputs that a backward function takes,
    /// and `constants` the results that no gradient passes through.
    fn pullback(&self, py: Python<'_>, wanted: Vec<bool>) -> PyResult<Py<PyTuple>> {
        Ok(self.derivatives.get(py, &self.program, &self.options, &wanted)?.forward.clone_ref(py))
    }

    /// `(backward, given)`, where `seeded` says which results of the forward function have a cotangent. `backward` takes
    /// the kept inputs, the saved values and those cotangents. `given` says which inputs it returns a gradient for,
    /// and if there are none, it is `None`.
    fn backward(&self, py: Python<'_>, wanted: Vec<bool>, seeded: Vec<bool>) -> PyResult<Py<PyTuple>> {
        self.derivatives.get(py, &self.program, &self.options, &wanted)?.backward(py, &self.options, &seeded)
    }

    /// `(tangents, kept, given)` for tangents of the `wanted` inputs. `tangents` takes those that `kept` lists among the
    /// inputs followed by their tangents. `given` says which outputs it returns a tangent for, and if there are none,
    /// it is `None`.
    fn tangents(&self, py: Python<'_>, wanted: Vec<bool>) -> PyResult<Py<PyTuple>> {
        self.derivatives.tangents(py, &self.program, &self.options, &wanted)
    }

    /// The function for `size` entries at these axes of the inputs. They are the first axis of each output.
    fn batched(&self, py: Python<'_>, axes: Vec<Option<usize>>, size: usize) -> PyResult<Py<Self>> {
        let key = (axes, size);
        let make = || -> PyResult<_> {
            let program = py.detach(|| self.program.vmap(&key.0, size)).or_raise()?;
            Ok((key.clone(), Py::new(py, Self::of(program, &self.options)?)?))
        };
        Ok(self.batches.get_or_make(FxBuildHasher.hash_one(&key), |known| known.0 == key, make)?.1.clone_ref(py))
    }

    /// For each output, the positions of the inputs that it is computed from.
    fn sources(&self) -> Vec<Vec<usize>> {
        let (program, inputs) = (self.source(), self.source().inputs());
        let sources = |&output| {
            let is_needed = program.needed_by(&[output]);
            (0..inputs.len()).filter(|&at| is_needed[inputs[at].index()]).collect()
        };
        program.outputs().iter().map(sources).collect()
    }

    /// The function that gives the outputs that are `chosen`, from their sources alone.
    fn part(&self, chosen: Vec<bool>) -> PyResult<Self> {
        Self::of(part(self.source(), &chosen).or_raise()?.0, &self.options)
    }

    /// What it computes.
    fn program(&self) -> Program {
        Program(self.source().clone())
    }

    /// A text that two functions share only if either can stand for the other.
    fn identity(&self) -> String {
        format!("{:?}\n{}", self.options, self.source())
    }
}

impl Function {
    /// `code`, if there is some already, computes the same as `program`.
    pub fn new(program: Specialized, options: &Options, code: Option<Code>) -> Self {
        Self {
            program,
            options: options.clone(),
            code: code.map(OnceLock::from).unwrap_or_default(),
            gpu_code: OnceLock::new(),
            layouts: Cache::new(LAYOUTS),
            derivatives: Derivatives::new(),
            batches: Cache::new(BATCHES),
        }
    }

    /// The program as it may be handed on. The formula that a composite expands to has no usable derivative.
    fn source(&self) -> &BackendProgram {
        self.program.with_composites().program()
    }

    /// `program` has no named extents.
    pub fn of(program: BackendProgram, options: &Options) -> PyResult<Self> {
        Ok(Self::new(Specialized::of(program).or_raise()?, options, None))
    }

    pub fn run_on_host<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Lent<'py>>,
        progress: Option<&Progress>,
    ) -> PyResult<Vec<Bound<'py, PyCapsule>>> {
        let mut operands = Operands::default();
        arrays.into_iter().for_each(|array| operands.push_lent(array));
        let prepare = || {
            let compile = || call::compile(py, self.program.program(), &operands.tensors()?, &self.options);
            let (compiled, constants) = once(&self.code, || Ok((compile()?, Vec::new())))?;
            Prepared::new(py, compiled, &operands, constants.clone())
        };
        let hash = FxBuildHasher.hash_one(operands.layouts());
        let prepared = self.layouts.get_or_make(hash, |prepared| prepared.fits(&operands), prepare)?;

        let types = || self.code.get().expect("it was prepared from that").0.outputs();
        let allocations = types().map(|(dtype, shape)| Allocation::new(element_count(dtype, shape)? * dtype.size()));
        let allocations = allocations.collect::<einjit::Result<Vec<_>>>().or_raise()?;
        let outputs: SmallVec<[_; 8]> = allocations.iter().map(Allocation::as_ptr).collect();
        // SAFETY: the allocations are new, and made for these outputs.
        unsafe { prepared.execute(py, &operands, &outputs, progress) }?;
        let export = |((dtype, shape), allocation): (_, Allocation)| {
            // SAFETY: the run has filled the allocation, which nothing else refers to.
            unsafe {
                dlpack::export(
                    py,
                    (dtype, shape, &row_major_strides(shape)),
                    (Place::HOST, allocation.as_ptr()),
                    allocation,
                )
            }
        };
        types().zip(allocations).map(export).collect()
    }

    /// The code for inputs in the host's memory. If there is none yet, it is compiled for row-major ones.
    pub fn code(&self, py: Python<'_>) -> PyResult<&Code> {
        once(&self.code, || {
            let (program, options) = (self.program.clone(), self.options.clone());
            let compile = move || {
                let shapes = program.program().inputs().iter().map(|&input| program.shape(input));
                let strides: Vec<Strides> = shapes.map(row_major_strides).collect();
                let strides: Vec<&[isize]> = strides.iter().map(Strides::as_slice).collect();
                einjit::internal::compile_for_strides(&program, &strides, &options)
            };
            Ok((call::compile_by(py, call::is_long(self.program.program()), compile)?, Vec::new()))
        })
    }

    /// The code for inputs on any GPU. If there is none yet, it is compiled for `operands`.
    pub fn gpu_code(&self, py: Python<'_>, operands: &GpuOperands) -> PyResult<&Compiled<GpuTensor>> {
        once(&self.gpu_code, || {
            check_can_compile(&operands.stream).or_raise()?;
            call::compile(py, self.program.program(), &operands.tensors, &self.options)
        })
    }
}

/// The function of a program without named extents, and the positions of the inputs that it takes: those that are read.
#[pyfunction]
pub fn function_of(
    py: Python<'_>,
    program: &Program,
    threads: Option<i128>,
    memory_limit: Option<i128>,
) -> PyResult<(Function, Vec<usize>)> {
    let trimmed = || {
        let whole = Specialized::of(program.0.clone())?;
        let source = whole.with_composites().program();
        let is_needed = source.needed_by(source.outputs());
        if source.inputs().iter().all(|input| is_needed[input.index()]) {
            let all = Vec::from_iter(0..source.inputs().len());
            return Ok((whole, all));
        }
        let (program, kept) = part(source, &vec![true; source.outputs().len()])?;
        Ok((Specialized::of(program)?, kept))
    };
    let (program, kept) = py.detach(trimmed).or_raise()?;
    Ok((Function::new(program, &arguments::options(threads, memory_limit)?, None), kept))
}

/// `make` may release the GIL, so no lock is held meanwhile. Of two threads' values, the first is kept.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> PyResult<T>) -> PyResult<&T> {
    cell.get().map_or_else(|| make().map(|value| cell.get_or_init(|| value)), Ok)
}
