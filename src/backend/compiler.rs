//! What turns a program into something to call.

use std::sync::Arc;

use super::array::{common_device, specialize};
use super::interpret::CallOrder;
use crate::{BackendArray, BackendFunctions, BackendProgram, Compiled, Error, ErrorKind, Options, Report, Result};

/// A backend's compiler.
pub trait BackendCompiler<A: BackendArray>: Send + Sync + 'static {
    /// Validates `program`, specializes it to `inputs`, and returns the callable.
    ///
    /// An [`ErrorKind::Unsupported`] error hands the program to the backend's functions, unless fallback is off.
    fn compile(&self, program: &BackendProgram, inputs: &[A]) -> Result<Compiled<A>>;

    /// The same, with [resolved](Options::resolved) options. By default it ignores them.
    fn compile_with(&self, program: &BackendProgram, inputs: &[A], _options: &Options) -> Result<Compiled<A>> {
        self.compile(program, inputs)
    }
}

/// The compiler of a backend that has none: it checks the inputs, then interprets as [`run_program`] does.
///
/// [`run_program`]: crate::run_program
#[derive(Debug)]
pub struct DefaultCompiler<F> {
    functions: Arc<F>,
}

impl<F: BackendFunctions> DefaultCompiler<F> {
    /// A compiler whose programs call `functions`.
    pub fn new(functions: F) -> Self {
        Self { functions: Arc::new(functions) }
    }
}

impl<F: BackendFunctions> BackendCompiler<F::Array> for DefaultCompiler<F> {
    fn compile(&self, program: &BackendProgram, inputs: &[F::Array]) -> Result<Compiled<F::Array>> {
        let program = Arc::new(specialize(program, inputs)?);
        let (call_order, functions) = (Arc::new(CallOrder::new(program.clone())), self.functions.clone());
        let shared = call_order.clone();
        let mut compiled = Compiled::new(program, move |inputs| shared.run(&*functions, inputs));
        compiled.report = Report { device: common_device(inputs)?, ..call_order.report() };
        Ok(compiled)
    }

    fn compile_with(
        &self,
        program: &BackendProgram,
        inputs: &[F::Array],
        options: &Options,
    ) -> Result<Compiled<F::Array>> {
        let compiled = self.compile(program, inputs)?;
        match options.device {
            Some(device) if device != compiled.report.device => Err(Error::new(
                ErrorKind::Unsupported,
                format!("this backend runs where its inputs live, which is not the {device}"),
            )),
            _ => Ok(compiled),
        }
    }
}
