//! What einjit needs of an array type.

use std::ops::{Add, Div, Mul, Sub};

use crate::{BackendProgram, DType, Device, Error, ErrorKind, Result, Specialized, Tensor};

/// A backend's array. Clones should share their elements.
///
/// The four operators broadcast as in NumPy, and only ever see two arrays of one element type.
pub trait BackendArray:
    Clone
    + Send
    + Sync
    + 'static
    + Add<Output = Result<Self>>
    + Sub<Output = Result<Self>>
    + Mul<Output = Result<Self>>
    + Div<Output = Result<Self>>
{
    /// The extents.
    fn shape(&self) -> &[usize];

    /// The element type.
    fn dtype(&self) -> DType;

    /// Where the elements live.
    fn device(&self) -> Device {
        Device::Cpu
    }

    /// An array with the elements of `tensor`. This is how constants and indices reach a backend.
    fn from_tensor(tensor: &Tensor) -> Result<Self>;

    /// The elements, in host memory.
    fn to_tensor(&self) -> Result<Tensor>;
}

impl BackendArray for Tensor {
    #[inline]
    fn shape(&self) -> &[usize] {
        self.shape()
    }

    #[inline]
    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Ok(tensor.clone())
    }

    fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.clone())
    }
}

pub(super) fn specialize<A: BackendArray>(program: &BackendProgram, inputs: &[A]) -> Result<Specialized> {
    program.specialize(&inputs.iter().map(|input| (input.dtype(), input.shape())).collect::<Vec<_>>())
}

/// The one device that all `inputs` live on.
pub(super) fn common_device<A: BackendArray>(inputs: &[A]) -> Result<Device> {
    let first = inputs.first().map_or(Device::Cpu, A::device);
    match inputs.iter().position(|input| input.device() != first) {
        None => Ok(first),
        Some(position) => Err(Error::new(
            ErrorKind::Value,
            format!("input 0 is on the {first}, but input {position} is on the {}", inputs[position].device()),
        )),
    }
}
