//! The built-in GPU backend. Code is compiled once per GPU and set of input layouts.

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::Arc;

use einjit_codegen::cuda::{Artifact, Layout};
use einjit_runtime::cuda::{Gpu, GpuExecutable, Nvrtc, Target, is_captured, layout_of, uploaded_layout};
use rustc_hash::FxBuildHasher;

use super::{DeviceBackend, Executable, OTHER_LAYOUTS, no_such_stage, normalize};
use crate::bugs::catch_bugs;
use crate::cache::Cache;
use crate::compiled::Signature;
use crate::options::cuda::settings;
use crate::{Compiled, Error, ErrorKind, GpuStream, GpuTensor, Options, Report, Result, Specialized, Stage, Tensor};

/// What PTX is shown for on a machine without a GPU.
const DEFAULT_ARCHITECTURE: u32 = 80;

pub(super) struct GpuBackend;

impl DeviceBackend for GpuBackend {
    fn compile(&self, program: &Specialized, strides: &[&[isize]], options: &Options) -> Result<Arc<dyn Executable>> {
        GpuProgram::compile(program, 0, uploaded_layouts(program, strides)?, options)
    }

    fn explain(&self, program: &Specialized, strides: &[&[isize]], options: &Options, stage: Stage) -> Result<String> {
        let layouts = uploaded_layouts(program, strides)?;
        let architecture = || Gpu::get(0).map_or(DEFAULT_ARCHITECTURE, Gpu::architecture);
        explain(
            program,
            &catch_bugs(|| Artifact::new(program, &layouts, options.memory_limit, true))?,
            architecture,
            options,
            stage,
        )
    }
}

fn uploaded_layouts(program: &Specialized, strides: &[&[isize]]) -> Result<Vec<Layout>> {
    let inputs = program.program().inputs().iter().zip(normalize(program, strides)?);
    Ok(inputs.map(|(&input, strides)| uploaded_layout(program.dtype(input), program.shape(input), &strides)).collect())
}

fn explain(
    program: &Specialized,
    artifact: &Artifact,
    architecture: impl Fn() -> u32,
    options: &Options,
    stage: Stage,
) -> Result<String> {
    match stage {
        Stage::Plan | Stage::Json | Stage::Svg => Ok(crate::explain::render(&artifact.describe(program), stage)),
        Stage::Cuda => Ok(artifact.source()),
        Stage::Ptx => {
            let ptx =
                Nvrtc::find(&settings(options)?)?.compile(&artifact.source(), Target::Ptx(architecture()), &[])?;
            Ok(String::from_utf8_lossy(&ptx.code).trim_end_matches('\0').to_owned())
        }
        _ => Err(no_such_stage(stage)),
    }
}

/// Has `backend` compile for inputs that are on a GPU.
pub(crate) fn compile_resident(
    backend: &dyn DeviceBackend,
    program: &Specialized,
    inputs: &[GpuTensor],
    options: &Options,
) -> Result<Arc<dyn Executable>> {
    if (backend as &dyn Any).is::<GpuBackend>() {
        GpuProgram::compile(program, stream_of(inputs)?.ordinal(), inputs.iter().map(layout_of).collect(), options)
    } else {
        backend.compile(program, &inputs.iter().map(GpuTensor::strides).collect::<Vec<_>>(), options)
    }
}

/// Runs on inputs that are on a GPU, and leaves the results there. Any code but this backend's gets copies.
pub(crate) fn run_resident(executable: &dyn Executable, inputs: &[GpuTensor]) -> Result<Vec<GpuTensor>> {
    match (executable as &dyn Any).downcast_ref::<GpuProgram>() {
        Some(program) => program.run_resident(inputs),
        None => through_host(inputs, |copies| executable.run(copies)),
    }
}

/// The kernels that `compiled` runs on `inputs`, or `None` if it is not this backend's.
pub fn gpu_executable(compiled: &Compiled<GpuTensor>, inputs: &[GpuTensor]) -> Result<Option<Arc<GpuExecutable>>> {
    let program = compiled.executable.as_deref().and_then(|code| (code as &dyn Any).downcast_ref::<GpuProgram>());
    program.map(|program| program.code_for(inputs, &stream_of(inputs)?)).transpose()
}

/// Loading code waits for the GPU, which would spoil a capture.
pub fn check_can_compile(stream: &GpuStream) -> Result<()> {
    let message = "a first call on such inputs compiles, and cannot be captured in a CUDA graph; make one before";
    if is_captured(stream)? { Err(Error::new(ErrorKind::Unsupported, message)) } else { Ok(()) }
}

/// The stream that a call on `inputs` runs on.
pub(crate) fn stream_of(inputs: &[GpuTensor]) -> Result<GpuStream> {
    let Some(first) = inputs.first().map(GpuTensor::stream) else { return GpuStream::default_of(0) };
    match inputs.iter().map(|input| input.stream().ordinal()).enumerate().find(|&(_, other)| other != first.ordinal()) {
        None => Ok(first.clone()),
        Some((position, other)) => {
            let message = format!("input 0 is on GPU {}, but input {position} is on GPU {other}", first.ordinal());
            Err(Error::new(ErrorKind::Value, message))
        }
    }
}

/// Calls `run` with copies of `inputs` on the host, and copies its results back.
pub(crate) fn through_host(
    inputs: &[GpuTensor],
    run: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<GpuTensor>> {
    let (stream, copies) = (stream_of(inputs)?, inputs.iter().map(GpuTensor::download).collect::<Result<Vec<_>>>()?);
    run(&copies)?.iter().map(|result| GpuTensor::upload(result, &stream)).collect()
}

struct GpuProgram {
    signature: Signature,
    options: Options,
    /// For the example inputs.
    first: Arc<GpuExecutable>,
    others: Cache<GpuExecutable>,
}

fn build(program: &Arc<Specialized>, ordinal: usize, layouts: Vec<Layout>, options: &Options) -> Result<GpuExecutable> {
    catch_bugs(|| {
        GpuExecutable::new(Gpu::get(ordinal)?, program.clone(), layouts, options.memory_limit, &settings(options)?)
    })
}

impl GpuProgram {
    fn compile(
        program: &Specialized,
        ordinal: usize,
        layouts: Vec<Layout>,
        options: &Options,
    ) -> Result<Arc<dyn Executable>> {
        let program = Arc::new(program.clone());
        let first = Arc::new(build(&program, ordinal, layouts, options)?);
        Ok(Arc::new(Self {
            signature: Signature::new(program),
            options: options.clone(),
            first,
            others: Cache::new(OTHER_LAYOUTS),
        }))
    }

    fn run_resident(&self, inputs: &[GpuTensor]) -> Result<Vec<GpuTensor>> {
        let stream = stream_of(inputs)?;
        self.code_for(inputs, &stream)?.run(inputs, &stream)
    }

    fn code_for(&self, inputs: &[GpuTensor], stream: &GpuStream) -> Result<Arc<GpuExecutable>> {
        if self.first.fits(inputs, stream) {
            return Ok(self.first.clone());
        }
        self.signature.check_inputs(inputs)?;
        let layouts: Vec<Layout> = inputs.iter().map(layout_of).collect();
        let hash = FxBuildHasher.hash_one((stream.ordinal(), &layouts));
        let make = || {
            check_can_compile(stream)?;
            build(&self.signature.program, stream.ordinal(), layouts, &self.options)
        };
        self.others.get_or_make(hash, |code| code.fits(inputs, stream), make)
    }
}

impl Executable for GpuProgram {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.signature.check_inputs(inputs)?;
        let stream = GpuStream::default_of(self.first.gpu().ordinal())?;
        let copies = inputs.iter().map(|input| GpuTensor::upload(input, &stream)).collect::<Result<Vec<_>>>()?;
        self.run_resident(&copies)?.iter().map(GpuTensor::download).collect()
    }

    fn describe(&self, report: &mut Report) {
        report.kernels = self.first.artifact().kernels();
        report.slices = self.first.artifact().slices();
        report.peak_bytes = self.first.artifact().scratch_bytes();
    }

    fn explain(&self, stage: Stage) -> Result<String> {
        explain(
            &self.signature.program,
            self.first.artifact(),
            || self.first.gpu().architecture(),
            &self.options,
            stage,
        )
    }
}
