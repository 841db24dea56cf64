//! What the adapters run and differentiate.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use einjit::{Compiled, ErrorKind, Options, Specialized, Tensor, Value};
use einjit_runtime::memory::Block;
use einjit_runtime::{Strides, element_count, row_major_strides};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::adapters::{NamedTypes, borrowed, parse_types};
use crate::call;
use crate::dlpack::{self, Lent, Place};
use crate::errors::{OrRaise, exception};
use crate::openmp::on_openmp;
use crate::operands::Operands;
use crate::prepared::Prepared;
use crate::program::Program;
use crate::progress::Progress;
use einjit::cache::Cache;

/// Cotangents come in more layouts than inputs do.
const LAYOUTS: usize = 16;
/// Few callers freeze and thaw more sets of inputs than this.
const PULLBACKS: usize = 8;

/// A compiled program, and the inputs that follow the caller's.
pub type Code = (Compiled, Vec<Tensor>);

/// A program for inputs of fixed types and shapes, over DLPack capsules. It compiles when it first runs.
#[pyclass(frozen, module = "einjit._native")]
pub struct Function {
    program: Specialized,
    options: Options,
    code: OnceLock<Code>,
    layouts: Cache<Prepared>,
    pullbacks: Cache<(Vec<bool>, Py<PyTuple>)>,
}

#[pymethods]
impl Function {
    /// Takes a capsule for each input, and gives one for each output. See `find_openmp` for `openmp`.
    fn run<'py>(
        &self,
        capsules: &Bound<'py, PyList>,
        progress: Option<&Bound<'py, PyAny>>,
        openmp: bool,
    ) -> PyResult<Vec<Bound<'py, PyCapsule>>> {
        let (py, mut operands) = (capsules.py(), Operands::default());
        for (position, capsule) in capsules.iter().enumerate() {
            operands.push_lent(Lent::read(capsule.cast_into()?, position)?)?;
        }
        let prepare = || {
            let (compiled, constants) =
                self.code_or(|| call::compile(py, self.program.program(), &operands.tensors()?, &self.options))?;
            Prepared::new(py, compiled, &operands, constants)
        };
        let hash = FxBuildHasher.hash_one(operands.layouts());
        let prepared = self.layouts.get_or_make(hash, |prepared| prepared.fits(&operands), prepare)?;

        let types = || prepared.compiled().outputs();
        let blocks = types().map(|(dtype, shape)| Block::new(element_count(dtype, shape)? * dtype.size()));
        let blocks = blocks.collect::<einjit::Result<Vec<_>>>().or_raise()?;
        let outputs: SmallVec<[_; 8]> = blocks.iter().map(Block::as_ptr).collect();
        let progress = Progress::new(progress, "running")?;
        // SAFETY: the blocks are new, and made for these outputs.
        on_openmp(openmp, || unsafe { prepared.execute(py, &operands, &outputs, progress.as_ref()) })?;
        // SAFETY: the run has filled each block, which nothing else refers to.
        let export = |(ty, block): (_, Block)| unsafe { dlpack::export(py, ty, (Place::HOST, block.as_ptr()), block) };
        types().zip(blocks).map(export).collect()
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

    /// The functions of `Program.forward_backward` for the `wanted` inputs, and the number of this one's outputs.
    fn pullback(&self, py: Python<'_>, wanted: Vec<bool>) -> PyResult<Py<PyTuple>> {
        let make = || {
            let program = self.program.program();
            if wanted.len() != program.inputs().len() {
                let message =
                    format!("wrong number of inputs: expected {}, got {}", program.inputs().len(), wanted.len());
                return Err(exception(ErrorKind::Value, message));
            }
            let names: Vec<_> = program.input_names().zip(&wanted).filter(|pair| *pair.1).map(|pair| pair.0).collect();
            let function = |program| Specialized::of(program).map(|program| Self::new(program, &self.options, None));
            let pair = py.detach(|| {
                let (forward, backward) = self.program.forward_backward(&names)?;
                Ok((function(forward)?, function(backward)?))
            });
            let (forward, backward) = pair.or_raise()?;
            Ok((wanted.clone(), (forward, backward, program.outputs().len()).into_pyobject(py)?.unbind()))
        };
        let pullback = self.pullbacks.get_or_make(FxBuildHasher.hash_one(&wanted), |known| known.0 == wanted, make)?;
        Ok(pullback.1.clone_ref(py))
    }

    /// What it computes.
    fn program(&self) -> Program {
        Program(self.program.program().clone())
    }

    /// A text that two functions share only if either can stand for the other.
    fn identity(&self) -> String {
        format!("{:?}\n{}", self.options, self.program.program())
    }
}

impl Function {
    /// `code`, if there is some already, computes the same as `program`.
    pub fn new(program: Specialized, options: &Options, code: Option<Code>) -> Self {
        let (layouts, pullbacks) = (Cache::new(LAYOUTS), Cache::new(PULLBACKS));
        Self {
            program,
            options: options.clone(),
            code: code.map(OnceLock::from).unwrap_or_default(),
            layouts,
            pullbacks,
        }
    }

    /// The code, which is compiled for row-major inputs if there is none yet.
    pub fn code(&self, py: Python<'_>) -> PyResult<Code> {
        self.code_or(|| {
            let (program, inputs) = (self.program.program(), self.program.program().inputs().iter());
            let strides: Vec<Strides> = inputs.map(|&input| row_major_strides(self.program.shape(input))).collect();
            let options = self.options.clone();
            call::compile_by(py, program, move |program| {
                einjit::compile_for_strides(
                    program,
                    &strides.iter().map(Strides::as_slice).collect::<Vec<_>>(),
                    &options,
                )
            })
        })
    }

    /// Compiling releases the GIL, so it holds no lock. Of two threads' code, the first is kept.
    fn code_or(&self, compile: impl FnOnce() -> PyResult<Compiled>) -> PyResult<Code> {
        if let Some(code) = self.code.get() {
            return Ok(code.clone());
        }
        let compiled = compile()?;
        Ok(self.code.get_or_init(|| (compiled, Vec::new())).clone())
    }
}
