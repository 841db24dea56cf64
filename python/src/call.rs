//! Calls a compiled program for NumPy's results.

use std::ffi::CString;

use einjit::{BackendArray, BackendProgram, Compiled, DType, Instruction, Options, Tensor};
use numpy::PyUntypedArray;
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use crate::allocate::{Element, ResultType};
use crate::errors::OrRaise;
use crate::interrupt::abandonable;
use crate::operands::{Operands, address_of};
use crate::order::Order;
use crate::prepared::Prepared;
use crate::progress::Progress;

/// A shorter program compiles within about a second. It gains from staying on the caller's thread, and on its library's pool.
const INTERRUPTIBLE_FROM_INSTRUCTIONS: usize = 1_000;
/// What each operand beyond two counts as, since an einsum may search for its order.
const INSTRUCTIONS_PER_OPERAND: usize = 9;

pub fn compile<A: BackendArray>(
    py: Python<'_>,
    program: &BackendProgram,
    inputs: &[A],
    options: &Options,
) -> PyResult<Compiled<A>> {
    let (is_long, program, inputs, options) = (is_long(program), program.clone(), inputs.to_vec(), options.clone());
    compile_by(py, is_long, move || einjit::compile_with(&program, &inputs, &options))
}

/// Whether compiling it can take so long that it has to answer Ctrl-C.
pub fn is_long(program: &BackendProgram) -> bool {
    let weight = |each: &Instruction| 1 + INSTRUCTIONS_PER_OPERAND * each.operands.len().saturating_sub(2);
    program.nested_instructions().map(weight).sum::<usize>() >= INTERRUPTIBLE_FROM_INSTRUCTIONS
}

/// Compiles without the GIL, and reports a fallback as a Python warning.
pub fn compile_by<A: BackendArray>(
    py: Python<'_>,
    is_long: bool,
    compile: impl FnOnce() -> einjit::Result<Compiled<A>> + Send + 'static,
) -> PyResult<Compiled<A>> {
    let compiled = without_gil(py, is_long, compile)?;
    warn_of_fallback(py, &compiled)?;
    Ok(compiled)
}

pub fn without_gil<T: Send + 'static>(
    py: Python<'_>,
    is_long: bool,
    work: impl FnOnce() -> einjit::Result<T> + Send + 'static,
) -> PyResult<T> {
    if is_long { abandonable(py, work)? } else { py.detach(work) }.or_raise()
}

pub fn warn_of_fallback(py: Python<'_>, compiled: &Compiled<impl BackendArray>) -> PyResult<()> {
    if let Some(reason) = &compiled.report().fallback {
        let message = CString::new(format!("einjit falls back to the interpreter: {reason}"))?;
        PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &message, 1)?;
    }
    Ok(())
}

/// A compiled program, made ready for operands of one layout, and to return NumPy arrays.
pub struct Call {
    prepared: Prepared,
    results: Vec<ResultType>,
}

impl Call {
    /// Refuses operands that `compiled` does not take. Its results are row-major.
    pub fn new(py: Python<'_>, compiled: &Compiled, operands: &Operands<'_>) -> PyResult<Self> {
        Self::with_constants(py, (compiled, &[]), operands, &Order::RowMajor)
    }

    /// Compiles a `program` that was made for just these `operands`, and has its results in this `order`.
    pub fn compile(
        py: Python<'_>,
        program: BackendProgram,
        operands: &Operands<'_>,
        options: &Options,
        order: &Order,
    ) -> PyResult<Self> {
        let (program, prepared) = Prepared::compile(py, program, operands, options)?;
        let outputs = program.program().outputs().iter().map(|&output| (program.dtype(output), program.shape(output)));
        Self::of(py, prepared, outputs, order)
    }

    /// For a program that takes `constants` after `operands`, and has transposed its results into this `order`.
    pub fn with_constants(
        py: Python<'_>,
        (compiled, constants): (&Compiled, &[Tensor]),
        operands: &Operands<'_>,
        order: &Order,
    ) -> PyResult<Self> {
        Self::of(py, Prepared::new(py, compiled, operands, constants.to_vec())?, compiled.outputs(), order)
    }

    /// `outputs` are those of the program that was `prepared`.
    fn of<'a>(
        py: Python<'_>,
        prepared: Prepared,
        outputs: impl ExactSizeIterator<Item = (DType, &'a [usize])>,
        order: &Order,
    ) -> PyResult<Self> {
        let mut results = Vec::with_capacity(outputs.len());
        for (dtype, shape) in outputs {
            results.push(ResultType::new(py, dtype, shape, order)?);
        }
        Ok(Self { prepared, results })
    }

    /// About how much memory it keeps alive.
    pub fn bytes(&self) -> usize {
        self.prepared.bytes() + size_of_val(&self.results[..])
    }

    /// Whether this can run on `operands`. Running on any others panics.
    #[inline]
    pub fn fits(&self, operands: &Operands<'_>) -> bool {
        self.prepared.fits(operands)
    }

    /// A new array for a single output, and otherwise a tuple of them.
    #[inline]
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        operands: &Operands<'py>,
        progress: Option<&Progress>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let [result] = &self.results[..] {
            let array = result.new_array(py)?;
            // SAFETY: the array is new, and made for this output.
            unsafe { self.prepared.execute(py, operands, &[address_of(&array)], progress) }?;
            return Ok(array.into_any());
        }
        let arrays = self.results.iter().map(|result| result.new_array(py)).collect::<PyResult<Vec<_>>>()?;
        let outputs: SmallVec<[_; 8]> = arrays.iter().map(address_of).collect();
        // SAFETY: the arrays are new, and made for these outputs.
        unsafe { self.prepared.execute(py, operands, &outputs, progress) }?;
        Ok(PyTuple::new(py, arrays)?.into_any())
    }

    /// Like [`Self::run`], but a single result without axes is a NumPy scalar, as `np.einsum`'s is.
    #[inline]
    pub fn run_as_einsum<'py>(
        &self,
        py: Python<'py>,
        operands: &Operands<'py>,
        progress: Option<&Progress>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match &self.results[..] {
            [result] if !result.has_axes() => {
                let mut element = Element::default();
                // SAFETY: the only output is one element.
                unsafe { self.prepared.execute(py, operands, &[element.0.as_mut_ptr()], progress) }?;
                result.new_scalar(py, &mut element)
            }
            _ => self.run(py, operands, progress),
        }
    }

    /// Writes the only result straight to `out`. Does nothing and returns false if `out` has another layout, might
    /// overlap an operand, or could be left half written by Ctrl-C.
    pub fn try_run_into(&self, operands: &Operands<'_>, out: &Bound<'_, PyUntypedArray>) -> PyResult<bool> {
        let ([result], address) = (&self.results[..], address_of(out)) else { return Ok(false) };
        let updated = self.prepared.updates_in_place().then_some(out.as_any());
        let direct = !self.prepared.is_interruptible()
            && result.describes(out)
            && !operands.may_overlap(address.addr()..address.addr() + result.bytes(), updated);
        if direct {
            // SAFETY: checked just above.
            unsafe { self.prepared.execute(out.py(), operands, &[address], None) }?;
        }
        Ok(direct)
    }
}
