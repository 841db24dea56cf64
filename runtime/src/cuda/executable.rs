//! A program compiled for one GPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use einjit_codegen::cuda::{Artifact, Launch, Layout, Queue};
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::driver::{Gpu, call};
use super::graph::Graph;
use super::kernel::Kernel;
use super::memory::{Allocation, download};
use super::probe::tensor_cores_work;
use super::{GpuStream, GpuTensor, Nvrtc, Settings, is_captured, loaded};

/// With fewer launches than this, updating a graph's addresses saves nothing over launching.
const MIN_GRAPH_LAUNCHES: usize = 8;
/// The compute capability that has the instructions for both half types.
const FIRST_WITH_TENSOR_CORES: u32 = 80;

/// Kernels for one program, one GPU and one set of input layouts. It is `Send + Sync`.
pub struct GpuExecutable {
    gpu: &'static Gpu,
    program: Arc<Specialized>,
    layouts: Vec<Layout>,
    artifact: Artifact,
    has_run: AtomicBool,
    /// Another library's graph may then launch the kernels at any time.
    was_captured: AtomicBool,
    /// Made by the second run, so that a program that runs once does not pay for it. It is dropped before its kernels.
    graph: Mutex<Option<Graph>>,
    kernels: Vec<Arc<Kernel>>,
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
        Nvrtc::for_gpu(gpu, settings)?;
        let plan = |has_tensor_cores| Artifact::new(&program, &layouts, memory_limit, has_tensor_cores);
        let mut artifact = plan(gpu.architecture() >= FIRST_WITH_TENSOR_CORES)?;
        if artifact.uses_tensor_cores() && !tensor_cores_work(gpu, settings)? {
            artifact = plan(false)?;
        }
        Self::load(gpu, program, layouts, artifact, settings)
    }

    /// `artifact` was made of `program` and `layouts`.
    pub(super) fn load(
        gpu: &'static Gpu,
        program: Arc<Specialized>,
        layouts: Vec<Layout>,
        artifact: Artifact,
        settings: &Settings,
    ) -> Result<Self> {
        let (kernels, bytes) = (loaded::load(gpu, artifact.functions(), settings)?, artifact.constants());
        // SAFETY: the bytes are a slice.
        let constants =
            unsafe { Allocation::copy_of(bytes.as_ptr(), bytes.len(), &GpuStream::default_of(gpu.ordinal())?) }?;
        Ok(Self {
            gpu,
            program,
            layouts,
            artifact,
            has_run: AtomicBool::new(false),
            was_captured: AtomicBool::new(false),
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
        let scratch = Allocation::new(self.artifact.scratch_bytes(), stream)?;
        let addresses = inputs.iter().chain(&outputs).map(GpuTensor::address).chain([scratch.address]);
        // SAFETY: the inputs fit, the outputs and the scratch are new and have their sizes, and all are there for `stream`.
        unsafe { self.run_in(addresses.collect(), stream) }?;
        Ok(outputs)
    }

    /// Like [`Self::run`], in the caller's memory, and so it may be captured in the caller's CUDA graph.
    ///
    /// # Safety
    /// `addresses` are those of inputs that [fit](Self::fits), then of room for each output, and then of the scratch
    /// memory. All but the inputs are apart and aligned for vectors. All are there for work on `stream`.
    pub unsafe fn run_in(&self, addresses: Vec<u64>, stream: &GpuStream) -> Result<()> {
        let (scratch, checks, is_captured) =
            (addresses[addresses.len() - 1], self.artifact.checks(), is_captured(stream)?);
        if is_captured && !checks.is_empty() {
            let message =
                "a program that checks its indices or signs waits for the GPU, and cannot be captured in a CUDA graph";
            return Err(checks[0].locate(Error::new(ErrorKind::Unsupported, message)));
        }
        self.was_captured.fetch_or(is_captured, Ordering::Relaxed);
        let mut bases = addresses;
        bases.push(self.constants.address);
        // SAFETY: the caller's promise. The scratch begins with the checks' words.
        self.gpu.enter(|| unsafe {
            if !checks.is_empty() {
                call!(cuMemsetD8Async(scratch, 0, 8 * checks.len(), stream.raw()))?;
            }
            self.launch(&bases, stream, is_captured)
        })?;

        if !checks.is_empty() {
            let mut words = vec![0_i64; checks.len()];
            // SAFETY: both sides have one word per check.
            unsafe { download(words.as_mut_ptr().cast(), scratch, 8 * checks.len(), stream) }?;
            if let Some((check, &word)) = checks.iter().zip(&words).find(|&(_, &word)| word != 0) {
                return Err(check.locate(check.error(word)));
            }
        }
        Ok(())
    }

    /// # Safety
    /// The GPU's context is current, and `bases` are as the artifact asks.
    unsafe fn launch(&self, bases: &[u64], stream: &GpuStream, is_captured: bool) -> Result<()> {
        let (kernels, has_run) = (&self.kernels, self.has_run.swap(true, Ordering::Relaxed));
        let is_replayed = has_run && !is_captured && self.artifact.kernels() >= MIN_GRAPH_LAUNCHES;
        let Some(steps) = self.artifact.steps().filter(|_| is_replayed) else {
            return self.artifact.run(bases, &mut Run { kernels, stream });
        };
        let mut slot = self.graph.lock().unwrap_or_else(PoisonError::into_inner);
        let mut graph = slot.take().map_or_else(|| Graph::new(self.gpu, kernels, steps, bases), Ok)?;
        // SAFETY: the caller's promise, and the graph is of these kernels and steps.
        unsafe { graph.launch(kernels, steps, bases, stream) }?;
        *slot = Some(graph);
        Ok(())
    }
}

/// Made only by [`GpuExecutable::launch`], whose promise about the bases its methods rely on.
struct Run<'a> {
    kernels: &'a [Arc<Kernel>],
    stream: &'a GpuStream,
}

impl Queue for Run<'_> {
    fn launch(&mut self, launch: &Launch, bases: &[u64]) -> Result<()> {
        // SAFETY: a loop's bases lie within those of the run.
        unsafe { self.kernels[launch.function].launch(launch, bases, self.stream) }
    }

    fn read(&mut self, address: u64) -> Result<u8> {
        let mut byte = 0;
        // SAFETY: the address is in the run's scratch memory.
        unsafe { download(&raw mut byte, address, 1, self.stream) }?;
        Ok(byte)
    }
}

impl Drop for GpuExecutable {
    fn drop(&mut self) {
        // Queued runs, on any stream, still need the code and the constants. The wait fails while any is captured.
        if *self.was_captured.get_mut() || (*self.has_run.get_mut() && self.gpu.synchronize().is_err()) {
            std::mem::forget(std::mem::take(&mut self.kernels));
            self.constants.leak();
        }
    }
}
