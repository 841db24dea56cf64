//! A program that is ready to run.

use std::fmt;
use std::sync::Arc;

use einjit_ir::Shape;
use einjit_runtime::interpreter::watched;

use crate::{
    BackendArray, DType, Device, Error, ErrorKind, Executable, OutputBuffer, Report, Result, RunOptions, Specialized,
    Stage, Tensor, Value,
};

type Callable<A> = dyn Fn(&[A]) -> Result<Vec<A>> + Send + Sync;

/// A program compiled for inputs of certain types and shapes. It is cheap to clone, and any number of threads may
/// call it at once.
#[derive(Clone)]
pub struct Compiled<A = Tensor> {
    pub(crate) signature: Arc<Signature>,
    callable: Arc<Callable<A>>,
    pub(crate) executable: Option<Arc<dyn Executable>>,
    pub(crate) report: Report,
}

impl<A: BackendArray> Compiled<A> {
    /// Wraps what a [`BackendCompiler`](crate::BackendCompiler) made of `program`. `run` is only ever called with
    /// inputs of the right types and shapes.
    pub fn new(
        program: impl Into<Arc<Specialized>>,
        run: impl Fn(&[A]) -> Result<Vec<A>> + Send + Sync + 'static,
    ) -> Self {
        let signature = Arc::new(Signature::new(program.into()));
        Self { signature, callable: Arc::new(run), executable: None, report: Report::new() }
    }

    pub(crate) fn calling(
        program: Specialized,
        device: Device,
        executable: Arc<dyn Executable>,
        run: impl Fn(&dyn Executable, &[A]) -> Result<Vec<A>> + Send + Sync + 'static,
    ) -> Self {
        let shared = executable.clone();
        let mut compiled = Self::new(program, move |inputs| run(&*shared, inputs));
        executable.describe(&mut compiled.report);
        compiled.report.device = device;
        Self { executable: Some(executable), ..compiled }
    }

    /// Runs the program on inputs of the types and shapes that it was compiled for, and returns new arrays.
    #[inline]
    pub fn run(&self, inputs: &[A]) -> Result<Vec<A>> {
        self.signature.check_inputs(inputs)?;
        (self.callable)(inputs)
    }

    /// The type and shape of each input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.signature.inputs.iter().map(|(dtype, shape)| (*dtype, shape.as_slice()))
    }

    /// The type and shape of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.signature.outputs.iter().map(|(dtype, shape)| (*dtype, shape.as_slice()))
    }

    /// How the program was compiled.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Shows one stage of compilation. A program that is interpreted has only [`Stage::Ir`].
    pub fn explain(&self, stage: Stage) -> Result<String> {
        match (stage, &self.executable) {
            (Stage::Ir, _) => Ok(self.signature.program.program().to_string()),
            (_, Some(executable)) => executable.explain(stage),
            (_, None) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the `{}` backend has no generated code to show", self.report.backend),
            )),
        }
    }
}

impl Compiled<Tensor> {
    /// Like [`Self::run`], but it reports its progress and can be cancelled. Interpreted programs report only
    /// their end.
    pub fn run_with(&self, inputs: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>> {
        self.signature.check_inputs(inputs)?;
        options.check_cancel()?;
        let results = match &self.executable {
            Some(executable) => executable.run_with(inputs, options),
            None => {
                let watching = options.clone();
                watched(move || watching.check_cancel(), || (self.callable)(inputs))
            }
        }?;
        options.report(1.0);
        Ok(results)
    }

    /// Runs the program and writes its results, row-major, to the caller's buffers. An error leaves them as they were.
    pub fn run_into(&self, inputs: &[Tensor], outputs: &mut [OutputBuffer<'_>]) -> Result<()> {
        self.signature.check_inputs(inputs)?;
        self.signature.check_outputs(outputs)?;
        match &self.executable {
            Some(executable) => executable.run_into(inputs, outputs),
            None => copy_results(&(self.callable)(inputs)?, outputs),
        }
    }
}

impl<A> fmt::Debug for Compiled<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("report", &self.report).finish_non_exhaustive()
    }
}

/// What `compiled` runs.
pub fn program_of<A>(compiled: &Compiled<A>) -> &Specialized {
    &compiled.signature.program
}

pub(crate) fn copy_results(results: &[Tensor], outputs: &mut [OutputBuffer<'_>]) -> Result<()> {
    check_count("output buffers", results.len(), outputs.len())?;
    outputs.iter_mut().zip(results).try_for_each(|(output, result)| output.copy_from(result))
}

/// The types and shapes of a specialized program's inputs and outputs, laid out to be checked quickly.
pub(crate) struct Signature {
    pub program: Arc<Specialized>,
    pub inputs: Vec<(DType, Shape)>,
    pub outputs: Vec<(DType, Shape)>,
}

impl Signature {
    pub fn new(program: Arc<Specialized>) -> Self {
        let types = |values: &[Value]| values.iter().map(|&v| (program.dtype(v), program.shape(v).into())).collect();
        Self { inputs: types(program.program().inputs()), outputs: types(program.program().outputs()), program }
    }

    #[inline]
    pub fn check_inputs<A: BackendArray>(&self, inputs: &[A]) -> Result<()> {
        check_count("inputs", self.inputs.len(), inputs.len())?;
        for (position, (input, (dtype, shape))) in inputs.iter().zip(&self.inputs).enumerate() {
            // A loop beats `memcmp` on so few items.
            if input.dtype() != *dtype || !input.shape().iter().eq(shape) {
                return Err(self.mismatch(position, input.dtype(), input.shape()));
            }
        }
        Ok(())
    }

    #[cold]
    fn mismatch(&self, position: usize, dtype: DType, shape: &[usize]) -> Error {
        let (compiled_dtype, compiled_shape) = &self.inputs[position];
        let kind = if dtype == *compiled_dtype { ErrorKind::Value } else { ErrorKind::Type };
        let message = format!(
            "input {position} is {dtype}{shape:?}, but the program was compiled for {compiled_dtype}{compiled_shape:?}"
        );
        let program = self.program.program();
        program.locate(program.inputs()[position], Error::new(kind, message))
    }

    #[inline]
    pub fn check_outputs(&self, outputs: &[OutputBuffer<'_>]) -> Result<()> {
        check_count("output buffers", self.outputs.len(), outputs.len())?;
        for (position, (output, (dtype, shape))) in outputs.iter().zip(&self.outputs).enumerate() {
            output
                .check(*dtype, shape)
                .map_err(|error| Error::new(error.kind(), format!("output {position}: {}", error.message())))?;
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn check_count(what: &str, expected: usize, given: usize) -> Result<()> {
    if expected == given {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Value, format!("wrong number of {what}: expected {expected}, got {given}")))
}
