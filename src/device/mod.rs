//! The seam between device-neutral code and devices.

mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod gpu;
mod variants;

use std::fmt;

use std::str::FromStr;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use einjit_codegen::description::Description;
use einjit_runtime::cpu::CpuExecutable;
use einjit_runtime::{Strides, normalized_strides};

#[cfg(feature = "cuda")]
use crate::GpuTensor;
use crate::compiled::copy_results;
use crate::{Error, ErrorKind, Options, OutputBuffer, Report, Result, RunOptions, Specialized, Stage, Tensor};

/// A kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host's processors.
    Cpu,
    /// A graphics processor.
    Gpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => Err(Error::new(ErrorKind::Value, format!("unknown device `{name}`; expected cpu or gpu"))),
        }
    }
}

/// The code generator of one device.
pub trait DeviceBackend: Send + Sync + 'static {
    /// Compiles `program`. `strides` are those of the example inputs, and `options` are
    /// [resolved](Options::resolved). An [`ErrorKind::Unsupported`] error hands the program to the interpreter.
    fn compile(&self, program: &Specialized, strides: &[&[isize]], options: &Options) -> Result<Arc<dyn Executable>>;

    /// Shows one stage of what [`Self::compile`] would make.
    fn explain(&self, program: &Specialized, strides: &[&[isize]], options: &Options, stage: Stage) -> Result<String> {
        self.compile(program, strides, options)?.explain(stage)
    }

    /// Like [`Self::compile`], for inputs that are on a GPU.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    fn compile_resident(
        &self,
        program: &Specialized,
        inputs: &[GpuTensor],
        options: &Options,
    ) -> Result<Arc<dyn Executable>> {
        self.compile(program, &inputs.iter().map(GpuTensor::strides).collect::<Vec<_>>(), options)
    }
}

/// What a [`DeviceBackend`] makes of a program.
pub trait Executable: Send + Sync + 'static {
    /// Runs on inputs of the program's types and shapes, with any strides, and returns new row-major arrays.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Like [`Self::run`], and heeds `options` while it runs, if it can.
    fn run_with(&self, inputs: &[Tensor], _options: &RunOptions) -> Result<Vec<Tensor>> {
        self.run(inputs)
    }

    /// Runs into the caller's buffers. An error must leave them as they were.
    fn run_into(&self, inputs: &[Tensor], outputs: &mut [OutputBuffer<'_>]) -> Result<()> {
        copy_results(&self.run(inputs)?, outputs)
    }

    /// Like [`Self::run`], for inputs that are on a GPU. The results are there too.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    fn run_resident(&self, inputs: &[GpuTensor]) -> Result<Vec<GpuTensor>> {
        gpu::through_host(inputs, |inputs| self.run(inputs))
    }

    /// Fills in what it knows of the report.
    fn describe(&self, _report: &mut Report) {}

    /// Shows one stage of compilation.
    fn explain(&self, stage: Stage) -> Result<String> {
        Err(no_such_stage(stage))
    }

    #[doc(hidden)]
    fn kernel_timer(&self) -> Result<KernelTimer> {
        Err(Error::new(ErrorKind::Unsupported, "this device's backend cannot time single kernels"))
    }

    #[doc(hidden)]
    fn cpu_executable(&self, _strides: &[&[isize]]) -> Result<Option<Arc<CpuExecutable>>> {
        Ok(None)
    }
}

/// A program's kernels, and a way to time them.
#[doc(hidden)]
pub struct KernelTimer {
    pub description: Description,
    /// Makes so many calls on inputs with the examples' strides. Gives the seconds in each kernel, and then in none.
    pub time: Box<TimeKernels>,
}

type TimeKernels = dyn Fn(&[Tensor], usize) -> Result<Vec<f64>>;

fn no_such_stage(stage: Stage) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this device's backend has no {stage:?} stage").to_lowercase())
}

pub(crate) fn normalize(program: &Specialized, strides: &[&[isize]]) -> Result<Vec<Strides>> {
    let shapes = program.program().inputs().iter().map(|&input| program.shape(input));
    if !shapes.clone().map(<[usize]>::len).eq(strides.iter().map(|strides| strides.len())) {
        return Err(Error::new(ErrorKind::Value, "there must be one stride for each axis of each input"));
    }
    Ok(shapes.zip(strides).map(|(shape, strides)| normalized_strides(shape, strides)).collect())
}

pub(crate) fn slices(strides: &[Strides]) -> Vec<&[isize]> {
    strides.iter().map(Strides::as_slice).collect()
}

/// The process-wide table of one [`DeviceBackend`] per [`Device`], which the `jit` backend compiles through.
pub struct Dispatcher {
    slots: [RwLock<Option<Arc<dyn DeviceBackend>>>; 2],
}

impl Dispatcher {
    /// The one instance. It starts with the built-in compilers. The GPU's loads no library until it is used.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Dispatcher> = LazyLock::new(|| {
            let dispatcher = Dispatcher { slots: Default::default() };
            dispatcher.register_backend(Device::Cpu, cpu::CpuBackend);
            #[cfg(feature = "cuda")]
            dispatcher.register_backend(Device::Gpu, gpu::GpuBackend);
            dispatcher
        });
        &GLOBAL
    }

    /// Makes `backend` the compiler of `device`, in place of any other. What the old one compiled keeps working.
    pub fn register_backend(&self, device: Device, backend: impl DeviceBackend) {
        let backend = Arc::new(backend);
        let replaced = self.slots[device as usize].write().unwrap_or_else(PoisonError::into_inner).replace(backend);
        // After the lock is released, since a destructor may come back here.
        drop(replaced);
    }

    /// The backend of `device`, or an [`ErrorKind::Unsupported`] error if it has none.
    pub fn for_device(&self, device: Device) -> Result<Arc<dyn DeviceBackend>> {
        let backend = self.slots[device as usize].read().unwrap_or_else(PoisonError::into_inner).clone();
        backend.ok_or_else(|| Error::new(ErrorKind::Unsupported, format!("no backend is registered for the {device}")))
    }
}
