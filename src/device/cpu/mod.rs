//! The built-in CPU backend: safe calls into generated code, which is compiled once per set of input strides.

#[cfg(feature = "cli")]
pub(crate) mod timer;

use std::any::Any;
use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use einjit_runtime::cpu::{Control, CpuExecutable, CpuOptions};
use einjit_runtime::memory::Allocation;
use einjit_runtime::{StandardFloats, Strides, element_count};
use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::{Device, DeviceBackend, Executable, OTHER_LAYOUTS, no_such_stage, normalize, slices};
use crate::backend::JIT;
use crate::bugs::catch_bugs;
use crate::cache::Cache;
use crate::compiled::{Signature, copy_results};
use crate::{
    BackendProgram, Compiled, DType, Isa, Op, Options, OutputBuffer, Report, Result, RunOptions, Specialized, Stage,
    Tensor,
};

type Operands = SmallVec<[*mut u8; 8]>;

pub(super) struct CpuBackend;

impl DeviceBackend for CpuBackend {
    fn compile(&self, program: &Specialized, strides: &[&[isize]], options: &Options) -> Result<Arc<dyn Executable>> {
        let (program, options) = (Arc::new(program.clone()), cpu_options(options));
        let first = Variant::new(&program, normalize(&program, strides)?, options)?;
        Ok(Arc::new(CpuProgram::new(program, options, first)?))
    }

    fn explain(&self, program: &Specialized, strides: &[&[isize]], options: &Options, stage: Stage) -> Result<String> {
        explain(program, &normalize(program, strides)?, cpu_options(options), stage)
    }
}

fn cpu_options(options: &Options) -> CpuOptions {
    let threads = options.threads.unwrap_or(1).max(1);
    CpuOptions { isa: Isa::select(options.isa), threads, memory_limit: options.memory_limit }
}

fn explain(program: &Specialized, strides: &[Strides], options: CpuOptions, stage: Stage) -> Result<String> {
    let plan = || CpuExecutable::plan(program, &slices(strides), options);
    catch_bugs(|| match stage {
        Stage::Plan | Stage::Json | Stage::Svg => Ok(crate::explain::render(&plan()?.describe(program), stage)),
        Stage::Clif => plan()?.clif(),
        Stage::Asm => plan()?.assembly(),
        _ => Err(no_such_stage(stage)),
    })
}

/// The code for one set of normalized input strides.
struct Variant {
    strides: Vec<Strides>,
    code: Arc<CpuExecutable>,
}

impl Variant {
    fn new(program: &Specialized, strides: Vec<Strides>, options: CpuOptions) -> Result<Self> {
        let code = catch_bugs(|| CpuExecutable::new(program, &slices(&strides), options))?;
        Ok(Self { strides, code: Arc::new(code) })
    }

    #[inline]
    fn fits<'a>(&self, strides: impl Iterator<Item = &'a [isize]>) -> bool {
        self.strides.iter().zip(strides).all(|(compiled, given)| compiled.iter().eq(given))
    }
}

struct CpuProgram {
    signature: Signature,
    options: CpuOptions,
    output_bytes: Vec<usize>,
    /// Whether a bad input value can stop a run after it has begun to write its outputs.
    checks_values: bool,
    /// For the example inputs. It is reached without a lock.
    first: Variant,
    others: Cache<Variant>,
}

impl CpuProgram {
    fn new(program: Arc<Specialized>, options: CpuOptions, first: Variant) -> Result<Self> {
        let checks_values = program.program().nested_instructions().any(|instruction| {
            matches!(
                instruction.op,
                Op::Take { .. }
                    | Op::TakeAlongAxis { .. }
                    | Op::ScatterAdd { .. }
                    | Op::ScatterMax { .. }
                    | Op::NonNegative { .. }
            )
        });
        let signature = Signature::new(program);
        let bytes = signature.outputs.iter().map(|(dtype, shape)| Ok(element_count(*dtype, shape)? * dtype.size()));
        let output_bytes = bytes.collect::<Result<_>>()?;
        Ok(Self { signature, options, output_bytes, checks_values, first, others: Cache::new(OTHER_LAYOUTS) })
    }

    fn of(compiled: &Compiled) -> Option<&Self> {
        (compiled.executable.as_deref()? as &dyn Any).downcast_ref()
    }

    fn other_code<'a>(&self, strides: impl Iterator<Item = &'a [isize]> + Clone) -> Result<Arc<CpuExecutable>> {
        let make = || Variant::new(&self.signature.program, strides.clone().map(Strides::from).collect(), self.options);
        let mut hasher = FxHasher::default();
        strides.clone().for_each(|strides| strides.hash(&mut hasher));
        Ok(self.others.get_or_make(hasher.finish(), |variant| variant.fits(strides.clone()), make)?.code.clone())
    }

    /// # Safety
    /// `inputs` match the signature. `outputs` point to separate, writable memory of each output's size.
    #[inline]
    unsafe fn call(
        &self,
        inputs: &[Tensor],
        outputs: impl Iterator<Item = *mut u8>,
        control: Option<&Control>,
    ) -> Result<()> {
        let mut operands = Operands::new();
        inputs.iter().map(|input| input.as_ptr().cast_mut()).chain(outputs).for_each(|address| operands.push(address));
        // SAFETY: the code was compiled for these strides, and the caller vouches for the rest.
        unsafe { self.code(inputs.iter().map(Tensor::strides))?.run(&operands, control) }
    }

    #[inline]
    fn code<'a>(&self, strides: impl Iterator<Item = &'a [isize]> + Clone) -> Result<Cow<'_, Arc<CpuExecutable>>> {
        if self.first.fits(strides.clone()) {
            Ok(Cow::Borrowed(&self.first.code))
        } else {
            self.other_code(strides).map(Cow::Owned)
        }
    }

    #[inline]
    fn run_under(&self, inputs: &[Tensor], control: Option<&Control>) -> Result<Vec<Tensor>> {
        self.signature.check_inputs(inputs)?;
        let mut allocations = SmallVec::<[Allocation; 4]>::new();
        for &bytes in &self.output_bytes {
            allocations.push(Allocation::new(bytes)?);
        }
        // SAFETY: the inputs are checked, and the allocations are new.
        unsafe { self.call(inputs, allocations.iter().map(Allocation::as_ptr), control) }?;
        let outputs = allocations.into_iter().zip(&self.signature.outputs);
        // SAFETY: a run that succeeds writes every element, and `compile` checked that the sizes can be addressed.
        Ok(outputs.map(|(allocation, (dtype, shape))| unsafe { allocation.into_tensor(*dtype, shape) }).collect())
    }
}

impl Executable for CpuProgram {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_under(inputs, None)
    }

    fn run_with(&self, inputs: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>> {
        self.signature.check_inputs(inputs)?;
        let cycles = self.code(inputs.iter().map(Tensor::strides))?.estimated_cycles();
        options.watch(cycles, |control| self.run_under(inputs, Some(control)))
    }

    fn run_into(&self, inputs: &[Tensor], outputs: &mut [OutputBuffer<'_>]) -> Result<()> {
        // Generated code may pass on any nonzero byte as true, which a Rust `bool` must never hold.
        if self.checks_values || self.signature.outputs.iter().any(|output| output.0 == DType::Bool) {
            return copy_results(&self.run(inputs)?, outputs);
        }
        self.signature.check_inputs(inputs)?;
        self.signature.check_outputs(outputs)?;
        // SAFETY: both are checked, and buffers are borrowed mutably, so they overlap nothing.
        unsafe { self.call(inputs, outputs.iter_mut().map(OutputBuffer::as_mut_ptr), None) }
    }

    fn describe(&self, report: &mut Report) {
        report.isa = Some(self.options.isa);
        report.threads = self.first.code.threads();
        report.slices = self.first.code.slices();
        report.kernels = self.first.code.kernels();
        report.peak_bytes = self.first.code.scratch_bytes();
    }

    fn explain(&self, stage: Stage) -> Result<String> {
        explain(&self.signature.program, &self.first.strides, self.options, stage)
    }
}

/// The native code for inputs with these strides, compiled now if need be. `None` unless the built-in CPU compiler
/// made `compiled`.
pub fn cpu_executable(compiled: &Compiled, strides: &[&[isize]]) -> Result<Option<Arc<CpuExecutable>>> {
    let Some(program) = CpuProgram::of(compiled) else { return Ok(None) };
    let strides = normalize(&program.signature.program, strides)?;
    Ok(Some(program.code(strides.iter().map(Strides::as_slice))?.into_owned()))
}

/// `program` with only its machine code, for a caller that checks its operands itself. There is no code if `options`
/// name another compiler, or if it is for [`compile_with`](crate::compile_with) to fall back.
pub fn compile_bare(
    program: BackendProgram,
    strides: &[Strides],
    options: &Options,
) -> Result<(Specialized, Option<CpuExecutable>)> {
    let _mode = StandardFloats::enter();
    let (program, options) = (Specialized::of(program)?, options.resolved()?);
    if options.backend.as_deref().is_some_and(|name| name != JIT) || options.device == Some(Device::Gpu) {
        return Ok((program, None));
    }
    let strides = normalize(&program, &slices(strides))?;
    match catch_bugs(|| CpuExecutable::new(&program, &slices(&strides), cpu_options(&options))) {
        Err(error) if options.falls_back_on(&error) => Ok((program, None)),
        code => Ok((program, Some(code?))),
    }
}

/// About how many bytes `compiled` keeps alive.
pub fn memory_of(compiled: &Compiled) -> usize {
    /// Measured on small einsums.
    const FIXED_BYTES: usize = 3_000;
    const BYTES_PER_INSTRUCTION: usize = 1_000;
    let instructions = compiled.signature.program.program().nested_instructions();
    let constant = |op: &Op| if let Op::Constant(constant) = op { constant.bytes().len() } else { 0 };
    let program: usize = instructions.map(|each| BYTES_PER_INSTRUCTION + constant(&each.op)).sum();
    FIXED_BYTES + program + CpuProgram::of(compiled).map_or(0, |cpu| cpu.first.code.code_bytes())
}
