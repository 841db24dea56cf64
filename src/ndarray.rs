//! The arrays and views of the `ndarray` crate as inputs and outputs. Needs the feature of that name.
//!
//! Generated CPU code reads inputs in place at any strides, and writes row-major outputs in place. Any other
//! backend or layout goes through copies.
//!
//! ```
//! use ndarray::{Array1, array};
//!
//! let (a, x) = (array![[1.0f32, 2.0], [3.0, 4.0]], array![10.0f32, 1.0]);
//! let y: Array1<f32> = einjit::ndarray::einsum("ij,j->i", &[&a.t(), &x])?;
//! assert_eq!(y, array![13.0, 24.0]);
//! # Ok::<(), einjit::Error>(())
//! ```

use std::alloc::{Layout, alloc_zeroed};
use std::sync::Arc;

use ::ndarray::{Array, ArrayBase, ArrayD, Data, DataMut, Dimension};

use crate::compile::compile_for_strides;
use crate::compiled::check_count;
use crate::device::cpu::cpu_executable;
use crate::{
    BackendProgram, Compiled, DType, Element, Error, ErrorKind, Options, OutputBuffer, Result, Tensor, TensorType,
};

/// An array or view of any rank and any [`Element`] type.
pub trait Input: sealed::Input {}

/// An array or mutable view of any rank and any [`Element`] type.
pub trait Output: sealed::Output {}

impl<S: Data<Elem: Element>, D: Dimension> Input for ArrayBase<S, D> {}
impl<S: DataMut<Elem: Element>, D: Dimension> Output for ArrayBase<S, D> {}

mod sealed {
    use super::*;

    pub trait Input {
        /// # Safety
        /// Nothing reads the tensor's elements after this borrow has ended.
        unsafe fn lend(&self) -> Result<Tensor>;
    }

    pub trait Output {
        fn ty(&self) -> (DType, &[usize]);
        /// `None` unless it is row-major.
        fn buffer(&mut self) -> Option<OutputBuffer<'_>>;
        fn copy_from(&mut self, result: &Tensor) -> Result<()>;
    }

    impl<S: Data<Elem: Element>, D: Dimension> Input for ArrayBase<S, D> {
        unsafe fn lend(&self) -> Result<Tensor> {
            let (dtype, data) = (<S::Elem>::DTYPE, self.as_ptr().cast());
            // SAFETY: these describe the array, which the borrow keeps alive and unchanged while it is read.
            unsafe { Tensor::from_raw_parts(dtype, data, self.shape(), self.strides(), Arc::new(())) }
        }
    }

    impl<S: DataMut<Elem: Element>, D: Dimension> Output for ArrayBase<S, D> {
        fn ty(&self) -> (DType, &[usize]) {
            (<S::Elem>::DTYPE, self.shape())
        }

        fn buffer(&mut self) -> Option<OutputBuffer<'_>> {
            self.as_slice_mut().map(OutputBuffer::new)
        }

        fn copy_from(&mut self, result: &Tensor) -> Result<()> {
            self.assign(&to_array::<S::Elem, D>(result)?);
            Ok(())
        }
    }
}

/// Like [`einjit::einsum`](crate::einsum()). `T` and `D` must be the result's element type and rank.
pub fn einsum<T: Element, D: Dimension>(subscripts: &str, operands: &[&dyn Input]) -> Result<Array<T, D>> {
    // SAFETY: `cached` keeps no operand, and `run_lent` lets none escape.
    let operands = unsafe { lend_all(operands) }?;
    let (_, compiled) = &*crate::einsum::cached(subscripts, &operands)?;
    let (dtype, shape) = compiled.outputs().next().expect("an einsum has a result");
    let mut result = array_of(dtype, shape, || zeros(shape.iter().product()))?;
    run_lent(compiled, operands, &mut [&mut result])?;
    Ok(result)
}

/// Like [`compile_with`](crate::compile_with). Only the types, shapes and strides of `inputs` matter.
pub fn compile(program: &BackendProgram, inputs: &[&dyn Input], options: &Options) -> Result<Compiled> {
    // SAFETY: their elements are never read.
    let inputs = unsafe { lend_all(inputs) }?;
    let (types, strides): (Vec<_>, Vec<_>) =
        inputs.iter().map(|input| ((input.dtype(), input.shape()), input.strides())).unzip();
    compile_for_strides(&program.specialize(&types)?, &strides, options)
}

/// Like [`Compiled::run_into`], for outputs with any strides.
pub fn run_into(compiled: &Compiled, inputs: &[&dyn Input], outputs: &mut [&mut dyn Output]) -> Result<()> {
    check_count("outputs", compiled.outputs().len(), outputs.len())?;
    for (position, (output, (dtype, shape))) in outputs.iter().zip(compiled.outputs()).enumerate() {
        let (given_dtype, given_shape) = output.ty();
        if (given_dtype, given_shape) != (dtype, shape) {
            let kind = if given_dtype == dtype { ErrorKind::Value } else { ErrorKind::Type };
            let (given, wanted) = (TensorType::new(given_dtype, given_shape), TensorType::new(dtype, shape));
            return Err(Error::new(kind, format!("output {position} is {given}, but the result is {wanted}")));
        }
    }
    // SAFETY: neither the check nor `run_lent` lets one escape.
    let inputs = unsafe { lend_all(inputs) }?;
    compiled.signature.check_inputs(&inputs)?;
    run_lent(compiled, inputs, outputs)
}

/// A row-major copy of `array`.
pub fn to_tensor(array: &dyn Input) -> Result<Tensor> {
    // SAFETY: the copy shares nothing.
    unsafe { array.lend() }?.to_row_major()
}

/// A row-major copy of `tensor`. `T` and `D` must be its element type and rank.
pub fn to_array<T: Element, D: Dimension>(tensor: &Tensor) -> Result<Array<T, D>> {
    array_of(tensor.dtype(), tensor.shape(), || tensor.to_vec())
}

/// # Safety
/// As for [`sealed::Input::lend`].
unsafe fn lend_all(inputs: &[&dyn Input]) -> Result<Vec<Tensor>> {
    // SAFETY: the caller's promise.
    inputs.iter().map(|input| unsafe { input.lend() }).collect()
}

/// For inputs and outputs of the right types and shapes. No clone or view of an input outlives it.
fn run_lent(compiled: &Compiled, mut inputs: Vec<Tensor>, outputs: &mut [&mut dyn Output]) -> Result<()> {
    // Anybody else's backend might keep what it is given.
    if cpu_executable(compiled, &inputs.iter().map(Tensor::strides).collect::<Vec<_>>())?.is_none() {
        inputs = inputs.iter().map(Tensor::to_row_major).collect::<Result<_>>()?;
    }
    if let Some(mut buffers) = outputs.iter_mut().map(|output| output.buffer()).collect::<Option<Vec<_>>>() {
        return compiled.run_into(&inputs, &mut buffers);
    }
    outputs.iter_mut().zip(compiled.run(&inputs)?).try_for_each(|(output, result)| output.copy_from(&result))
}

fn array_of<T: Element, D: Dimension>(
    dtype: DType,
    shape: &[usize],
    elements: impl FnOnce() -> Result<Vec<T>>,
) -> Result<Array<T, D>> {
    let refuse = |kind, asked: String| {
        Err(Error::new(
            kind,
            format!("the result is {}, but an array of {asked} was asked for", TensorType::new(dtype, shape)),
        ))
    };
    if T::DTYPE != dtype {
        return refuse(ErrorKind::Type, T::DTYPE.to_string());
    }
    if let Some(rank) = D::NDIM.filter(|&rank| rank != shape.len()) {
        return refuse(ErrorKind::Value, format!("rank {rank}"));
    }
    let array = ArrayD::from_shape_vec(shape, elements()?).and_then(ArrayD::into_dimensionality);
    array.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))
}

/// Unlike `vec!`, it fails without aborting. Fresh pages are zero already, so a large result is written only once.
fn zeros<T: Element>(len: usize) -> Result<Vec<T>> {
    if len == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the layout is not empty.
    let memory = Layout::array::<T>(len).ok().map(|layout| unsafe { alloc_zeroed(layout) });
    let memory = (memory.filter(|memory| !memory.is_null()))
        .ok_or_else(|| Error::new(ErrorKind::Memory, format!("cannot allocate a result of {len} elements")))?;
    // SAFETY: this is the global allocator's memory for `len` elements, and zero bytes are a valid element.
    Ok(unsafe { Vec::from_raw_parts(memory.cast(), len, len) })
}
