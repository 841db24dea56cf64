//! Runs a compiled program on other libraries' memory.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use einjit::internal::{compile_bare, cpu_executable, memory_of};
use einjit::{BackendProgram, Compiled, ErrorKind, Options, Specialized, Tensor};
use einjit_runtime::cpu::{Control, CpuExecutable};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::call;
use crate::errors::{OrRaise, exception};
use crate::interrupt::{interpreting, interruptible};
use crate::operands::{INLINE_OPERANDS, Operands};
use crate::progress::{Progress, report};

/// Some tens of microseconds. Getting the GIL back from a busy thread can take far longer than a shorter call.
const RELEASES_GIL_FROM_CYCLES: u64 = 100_000;
/// Some milliseconds. A shorter call ends before its first report of progress, and within a second even if its cycles
/// were underestimated a hundredfold.
const WATCHED_FROM_CYCLES: u64 = 20_000_000;
/// Code that last ran in less time need not answer Ctrl-C, which saves a thread.
const LONG_RUN: Duration = Duration::from_millis(250);
const MISFIT: &str = "a program met inputs that do not fit it";
/// Measured on small einsums: what is kept with the code of one.
const FIXED_BYTES: usize = 1_000;

/// A compiled program, made ready for operands of one layout.
pub struct Prepared {
    layouts: Box<[usize]>,
    /// The inputs that follow the caller's.
    constants: Vec<Tensor>,
    runner: Runner,
    cycles: u64,
    /// Whether the last run was long, or the first one may be.
    is_long: AtomicBool,
}

enum Runner {
    Native(Arc<CpuExecutable>),
    /// For any backend but the CPU compiler.
    OnTensors(Box<Compiled>),
}

/// The addresses of a call's inputs and outputs.
struct Addresses(SmallVec<[*mut u8; INLINE_OPERANDS + 4]>);

// SAFETY: these are only numbers; whoever follows them answers for that.
unsafe impl Sync for Addresses {}

impl Addresses {
    #[inline]
    fn as_slice(&self) -> &[*mut u8] {
        &self.0
    }
}

impl Prepared {
    /// Refuses operands that `compiled` does not take. Its last inputs are `constants` in every call.
    pub fn new(py: Python<'_>, compiled: &Compiled, operands: &Operands<'_>, constants: Vec<Tensor>) -> PyResult<Self> {
        let given: SmallVec<[_; INLINE_OPERANDS]> = operands.arrays().collect();
        let given = given.iter().map(|(dtype, shape, strides)| (*dtype, &shape[..], &strides[..]));
        let inputs = given.chain(constants.iter().map(|input| (input.dtype(), input.shape(), input.strides())));
        if !compiled.inputs().eq(inputs.clone().map(|(dtype, shape, _)| (dtype, shape))) {
            // This stops at its own check, which knows the inputs' names and places.
            compiled.run(&[&operands.tensors()?[..], &constants].concat()).or_raise()?;
            return Err(exception(ErrorKind::Internal, MISFIT));
        }
        let strides: Vec<&[isize]> = inputs.map(|(.., strides)| strides).collect();
        let code = py.detach(|| cpu_executable(compiled, &strides)).or_raise()?;
        let runner = code.map_or_else(|| Runner::OnTensors(Box::new(compiled.clone())), Runner::Native);
        Ok(Self::of(runner, operands, constants))
    }

    /// Compiles a `program` that was made for just these `operands`. It hands that back, and keeps only what runs.
    pub fn compile(
        py: Python<'_>,
        program: BackendProgram,
        operands: &Operands<'_>,
        options: &Options,
    ) -> PyResult<(Specialized, Self)> {
        let (types, strides): (SmallVec<[_; INLINE_OPERANDS]>, Vec<_>) =
            operands.arrays().map(|(dtype, shape, strides)| ((dtype, shape), strides)).unzip();
        let (is_long, own) = (call::is_long(&program), options.clone());
        let (program, code) = call::without_gil(py, is_long, move || compile_bare(program, &strides, &own))?;
        let inputs = program.program().inputs().iter().map(|&input| (program.dtype(input), program.shape(input)));
        if !inputs.eq(types.iter().map(|(dtype, shape)| (*dtype, &shape[..]))) {
            return Err(exception(ErrorKind::Internal, MISFIT));
        }
        let prepared = match code {
            Some(code) => Self::of(Runner::Native(Arc::new(code)), operands, Vec::new()),
            None => {
                let compiled = call::compile(py, program.with_composites().program(), &operands.tensors()?, options)?;
                Self::new(py, &compiled, operands, Vec::new())?
            }
        };
        Ok((program, prepared))
    }

    fn of(runner: Runner, operands: &Operands<'_>, constants: Vec<Tensor>) -> Self {
        let cycles = if let Runner::Native(code) = &runner { code.estimated_cycles() } else { 0 };
        let is_long = AtomicBool::new(cycles >= WATCHED_FROM_CYCLES);
        Self { layouts: operands.layouts().into(), constants, runner, cycles, is_long }
    }

    /// About how much memory it keeps alive.
    pub fn bytes(&self) -> usize {
        match &self.runner {
            Runner::Native(code) => FIXED_BYTES + size_of_val(&*self.layouts) + code.code_bytes(),
            Runner::OnTensors(compiled) => memory_of(compiled),
        }
    }

    /// Whether this can run on `operands`. Running on any others panics.
    #[inline]
    pub fn fits(&self, operands: &Operands<'_>) -> bool {
        *self.layouts == *operands.layouts()
    }

    /// Whether the result may be written over the last operand, if that is laid out as the result is.
    pub fn updates_in_place(&self) -> bool {
        self.constants.is_empty() && matches!(&self.runner, Runner::Native(code) if code.updates_in_place())
    }

    /// Whether Ctrl-C can stop the next run midway.
    pub fn is_interruptible(&self) -> bool {
        self.is_long.load(Relaxed) || matches!(&self.runner, Runner::Native(code) if code.may_never_end())
    }

    /// # Safety
    /// `outputs` has an address for each result, of writable memory of its size that overlaps nothing else.
    #[inline]
    pub unsafe fn execute(
        &self,
        py: Python<'_>,
        operands: &Operands<'_>,
        outputs: &[*mut u8],
        progress: Option<&Progress>,
    ) -> PyResult<()> {
        assert!(self.fits(operands));
        let code = match &self.runner {
            Runner::Native(code) => code,
            Runner::OnTensors(compiled) => {
                // SAFETY: the caller's promise.
                unsafe { self.execute_on_tensors(py, compiled, operands, outputs) }?;
                return report(py, progress, 1.0);
            }
        };
        let mut addresses = Addresses(SmallVec::new());
        operands.addresses().for_each(|address| addresses.0.push(address));
        self.constants.iter().for_each(|constant| addresses.0.push(constant.as_ptr().cast_mut()));
        outputs.iter().for_each(|&address| addresses.0.push(address));
        let addresses = &addresses;
        // SAFETY: the code was compiled for these layouts, `operands` and `self` keep the inputs alive, and the caller vouches
        // for the outputs.
        let run = move |control: Option<&Control>| unsafe { code.run(addresses.as_slice(), control) };
        if self.cycles < RELEASES_GIL_FROM_CYCLES {
            run(None).or_raise()?;
        } else {
            self.run_without_gil(py, progress, run)?;
        }
        report(py, progress, 1.0)
    }

    fn run_without_gil(
        &self,
        py: Python<'_>,
        progress: Option<&Progress>,
        run: impl FnOnce(Option<&Control>) -> einjit::Result<()> + Send,
    ) -> PyResult<()> {
        let start = Instant::now();
        if self.is_interruptible() || (progress.is_some() && self.cycles >= WATCHED_FROM_CYCLES) {
            let (control, cycles) = (Control::default(), self.cycles);
            let report_now = |py: Python<'_>| report(py, progress, control.fraction(cycles));
            interruptible(py, || control.cancel(), report_now, || run(Some(&control)))?
        } else {
            py.detach(|| run(None))
        }
        .or_raise()?;
        self.is_long.store(start.elapsed() >= LONG_RUN, Relaxed);
        Ok(())
    }

    /// # Safety
    /// As for [`Self::execute`].
    #[cold]
    unsafe fn execute_on_tensors(
        &self,
        py: Python<'_>,
        compiled: &Compiled,
        operands: &Operands<'_>,
        outputs: &[*mut u8],
    ) -> PyResult<()> {
        let inputs = [&operands.tensors()?[..], &self.constants].concat();
        let dense = |tensor: Tensor| if tensor.is_row_major() { Ok(tensor) } else { tensor.to_row_major() };
        let tensors =
            interpreting(py, || compiled.run(&inputs)?.into_iter().map(dense).collect::<Result<Vec<_>, _>>())?;
        let tensors = tensors.or_raise()?;
        if !compiled.outputs().eq(tensors.iter().map(|tensor| (tensor.dtype(), tensor.shape()))) {
            return Err(exception(ErrorKind::Internal, "the backend returned results of the wrong type"));
        }
        for (tensor, output) in tensors.iter().zip(outputs) {
            // SAFETY: the tensor is row-major and of the result's size, and the caller vouches for the output.
            unsafe { output.copy_from_nonoverlapping(tensor.as_ptr(), tensor.len() * tensor.dtype().size()) };
        }
        Ok(())
    }
}
