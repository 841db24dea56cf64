//! A program compiled for one GPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use einjit_codegen::cuda::{Artifact, Function, Launch, Layout};
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::cache::Cache;
use super::driver::{Gpu, call};
use super::graph::Graph;
use super::kernel::Kernel;
use super::memory::{Allocation, download};
use super::{GpuStream, GpuTensor, Nvrtc, Settings, Target};
use crate::cpu::pool::crew;

/// With fewer launches than this, updating a graph's addresses saves nothing over launching.
const MIN_GRAPH_LAUNCHES: usize = 8;

/// Kernels for one program, one GPU and one set of input layouts. It is `Send + Sync`.
pub struct GpuExecutable {
    gpu: &'static Gpu,
    program: Arc<Specialized>,
    layouts: Vec<Layout>,
    artifact: Artifact,
    has_run: AtomicBool,
    /// Made by the second run, so that a program that runs once does not pay for it. It is dropped before its kernels.
    graph: Mutex<Option<Graph>>,
    kernels: Vec<Kernel>,
    constants: Allocation,
}

impl GpuExecutable {
    /// Compiles `program` for inputs with these `layouts`. Its scratch memory may take at most `memory_limit` bytes.
    pub fn new(
        gpu: &'static Gpu,
        program: Arc<Specialized>,
        layouts: Vec<Layout>,
        memory_limit: Option<usize>,
        settings: &Settings,
    ) -> Result<Self> {
        let (nvrtc, target) = (Nvrtc::find(settings)?, Target::Cubin(gpu.architecture()));
        nvrtc.check_target(target)?;
        let artifact = Artifact::new(&program, &layouts, memory_limit)?;

        let cache = Cache::new(settings);
        let kernels = crew(settings.threads).map(artifact.functions(), |function: &Function| {
            let source = function.source();
            let compile = || Ok(nvrtc.compile(&source, target, &[])?.code);
            let cubin = cache.get_or_make(&format!("{}\n{source}", nvrtc.identity(target)), compile)?;
            // SAFETY: the cache checks both the whole source and the cubin's checksum.
            unsafe { Kernel::load(gpu, function, &cubin) }
        });
        cache.trim();
        let (kernels, bytes) = (kernels.into_iter().collect::<Result<_>>()?, artifact.constants());
        // SAFETY: the bytes are a slice.
        let constants =
            unsafe { Allocation::copy_of(bytes.as_ptr(), bytes.len(), &GpuStream::default_of(gpu.ordinal())?) }?;
        Ok(Self {
            gpu,
            program,
            layouts,
            artifact,
            has_run: AtomicBool::new(false),
            graph: Mutex::default(),
            kernels,
            constants,
        })
    }

    /// What was compiled.
    pub fn artifact(&self) -> &Artifact {
        &self.artifact
    }

    /// The GPU that it runs on.
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Whether it was compiled for the GPU of `stream`, and for inputs like these.
    pub fn fits(&self, inputs: &[GpuTensor], stream: &GpuStream) -> bool {
        let (program, values) = (&self.program, self.program.program().inputs());
        let fits = |((input, &value), layout): ((&GpuTensor, _), _)| {
            (input.dtype(), input.shape()) == (program.dtype(value), program.shape(value)) && input.has_layout(layout)
        };
        (stream.ordinal(), inputs.len()) == (self.gpu.ordinal(), values.len())
            && inputs.iter().zip(values).zip(&self.layouts).all(fits)
    }

    /// Queues a run on `stream`. It waits for it only if the program checks values, such as indices.
    pub fn run(&self, inputs: &[GpuTensor], stream: &GpuStream) -> Result<Vec<GpuTensor>> {
        if !self.fits(inputs, stream) {
            return Err(Error::new(ErrorKind::Value, "the kernels were compiled for other inputs"));
        }
        stream.refuse_capture()?;
        let inputs = inputs.iter().map(|input| input.on_stream(stream)).collect::<Result<Vec<_>>>()?;
        let output = |&value| GpuTensor::uninitialized(self.program.dtype(value), self.program.shape(value), stream);
        let outputs = self.program.program().outputs().iter().map(output).collect::<Result<Vec<_>>>()?;
        let (scratch, checks) = (Allocation::new(self.artifact.scratch_bytes(), stream)?, self.artifact.checks());
        let arrays = inputs.iter().chain(&outputs).map(GpuTensor::address);
        let bases: Vec<u64> = arrays.chain([scratch.address, self.constants.address]).collect();
        // SAFETY: the inputs fit, the outputs and the scratch are new and have their sizes, and all of them are there for
        // `stream`. The scratch begins with the checks' words.
        self.gpu.enter(|| unsafe {
            if !checks.is_empty() {
                call!(cuMemsetD8Async(scratch.address, 0, 8 * checks.len(), stream.raw()))?;
            }
            self.launch(&bases, stream)
        })?;

        if !checks.is_empty() {
            let mut words = vec![0_i64; checks.len()];
            // SAFETY: both sides have one word per check.
            unsafe { download(words.as_mut_ptr().cast(), scratch.address, 8 * checks.len(), stream) }?;
            if let Some((check, &word)) = checks.iter().zip(&words).find(|&(_, &word)| word != 0) {
                return Err(self.program.program().locate(check.value(), check.error(word)));
            }
        }
        Ok(outputs)
    }

    /// # Safety
    /// The GPU's context is current, and `bases` are as the artifact asks.
    unsafe fn launch(&self, bases: &[u64], stream: &GpuStream) -> Result<()> {
        let (kernels, has_run) = (&self.kernels, self.has_run.swap(true, Ordering::Relaxed));
        let Some(steps) = self.artifact.steps().filter(|_| has_run && self.artifact.kernels() >= MIN_GRAPH_LAUNCHES)
        else {
            // SAFETY: the caller's promise, and a loop's bases lie within those.
            let launch =
                |launch: &Launch, bases: &[u64]| unsafe { kernels[launch.function].launch(launch, bases, stream) };
            return self.artifact.each_launch(bases, launch);
        };
        let mut slot = self.graph.lock().unwrap_or_else(PoisonError::into_inner);
        let mut graph = slot.take().map_or_else(|| Graph::new(self.gpu, kernels, steps, bases), Ok)?;
        // SAFETY: the caller's promise, and the graph is of these kernels and steps.
        unsafe { graph.launch(kernels, steps, bases, stream) }?;
        *slot = Some(graph);
        Ok(())
    }
}

impl Drop for GpuExecutable {
    fn drop(&mut self) {
        // Queued runs, on any stream, still need the code and the constants. The wait fails while any is captured.
        if *self.has_run.get_mut() && self.gpu.synchronize().is_err() {
            std::mem::forget(std::mem::take(&mut self.kernels));
            self.constants.leak();
        }
    }
}
