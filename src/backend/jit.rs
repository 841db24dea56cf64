//! The compiler of the `jit` backend, which asks the dispatcher for the device's code generator.

use super::array::{common_device, specialize};
use crate::{BackendCompiler, BackendProgram, Compiled, Dispatcher, Options, Result, Tensor};

pub(super) struct JitCompiler;

impl BackendCompiler<Tensor> for JitCompiler {
    fn compile(&self, program: &BackendProgram, inputs: &[Tensor]) -> Result<Compiled> {
        self.compile_with(program, inputs, &Options::default().resolved()?)
    }

    fn compile_with(&self, program: &BackendProgram, inputs: &[Tensor], options: &Options) -> Result<Compiled> {
        let program = specialize(program, inputs)?;
        let device = options.device.map_or_else(|| common_device(inputs), Ok)?;
        let strides: Vec<&[isize]> = inputs.iter().map(Tensor::strides).collect();
        let executable = Dispatcher::global().for_device(device)?.compile(&program, &strides, options)?;
        let mut compiled = Compiled::from_executable(program, executable);
        compiled.report.device = device;
        Ok(compiled)
    }
}
