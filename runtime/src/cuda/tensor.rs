//! Arrays in a GPU's memory.

use std::any::Any;
use std::fmt;
use std::ops::{Add, Div, Mul, Range, Sub};
use std::sync::Arc;

use einjit_codegen::cuda::{Layout, VECTOR_ALIGNMENT};
use einjit_ir::{DType, Error, ErrorKind, Result, Shape};

use super::GpuStream;
use super::memory::{Allocation, download};
use crate::memory;
use crate::tensor::layout::{byte_range, check_layout};
use crate::{Strides, Tensor, element_count, normalized_strides, row_major_strides};

/// An immutable array in a GPU's memory, with any strides. Clones share the elements.
///
/// It belongs to a stream: its elements are there for work queued on that stream, though they may not be computed yet.
/// A compiled program runs on the stream of its first input. The operators `+ - * /` go through the host, and exist
/// only for the sake of the backend API.
#[derive(Clone)]
pub struct GpuTensor {
    // Invariant: for work queued on `stream` while the owner lives, every index within `shape` leads from `address`
    // through `strides` to an aligned element of one allocation.
    address: u64,
    dtype: DType,
    shape: Shape,
    strides: Strides,
    stream: GpuStream,
    _owner: Arc<dyn Any + Send + Sync>,
}

/// A tensor in use on a second stream. Its own stream may free it only after that one's work.
struct Loan {
    tensor: GpuTensor,
    borrower: GpuStream,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.tensor.stream.wait_for(&self.borrower).is_err() {
            std::mem::forget(self.tensor.clone());
        }
    }
}

/// The bytes to upload as they lie, unless they are mostly gaps.
fn dense_range(dtype: DType, shape: &[usize], strides: &[isize]) -> Option<Range<isize>> {
    let bytes = byte_range(dtype, shape, strides).ok()?;
    (bytes.len() / dtype.size() / 4 <= shape.iter().product()).then_some(bytes)
}

impl GpuTensor {
    /// A copy of `tensor` on the GPU of `stream`.
    pub fn upload(tensor: &Tensor, stream: &GpuStream) -> Result<Self> {
        let dtype = tensor.dtype();
        let Some(bytes) = dense_range(dtype, tensor.shape(), tensor.strides()) else {
            return Self::upload(&tensor.to_row_major()?, stream);
        };
        // SAFETY: a tensor's elements are all in one allocation, and so is whatever lies between them.
        let copy = unsafe { Allocation::copy_of(tensor.as_ptr().wrapping_offset(bytes.start), bytes.len(), stream) }?;
        let address = copy.address + bytes.start.unsigned_abs() as u64;
        let (shape, strides) = (tensor.shape().into(), tensor.strides().into());
        Ok(Self { address, dtype, shape, strides, stream: stream.clone(), _owner: Arc::new(copy) })
    }

    /// A row-major array whose elements are still to be written.
    pub(super) fn uninitialized(dtype: DType, shape: &[usize], stream: &GpuStream) -> Result<Self> {
        let memory = Allocation::new(element_count(dtype, shape)? * dtype.size(), stream)?;
        let (address, strides) = (memory.address, row_major_strides(shape));
        Ok(Self { address, dtype, shape: shape.into(), strides, stream: stream.clone(), _owner: Arc::new(memory) })
    }

    /// An array over another library's memory. `address` is that of the element at index 0, 0, ...
    ///
    /// # Safety
    /// Every index within `shape` leads from `address` through `strides` to an element, all in one allocation on the GPU
    /// of `stream`. They stay valid and unchanged for all work that is queued on `stream` before `owner` is dropped.
    pub unsafe fn from_raw_parts(
        dtype: DType,
        address: u64,
        shape: &[usize],
        strides: &[isize],
        stream: &GpuStream,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        check_layout(dtype, shape, strides)?;
        if !address.is_multiple_of(dtype.real().size() as u64) && !shape.contains(&0) {
            return Err(Error::new(ErrorKind::Value, format!("a GPU cannot read {dtype} at the address {address:#x}")));
        }
        let strides = normalized_strides(shape, strides);
        Ok(Self { address, dtype, shape: shape.into(), strides, stream: stream.clone(), _owner: owner })
    }

    /// Waits for the elements, and copies them to the host with the same strides.
    pub fn download(&self) -> Result<Tensor> {
        let (bytes, size) = (byte_range(self.dtype, &self.shape, &self.strides)?, self.dtype.size());
        let copy = memory::Allocation::new(bytes.len())?;
        // SAFETY: the bytes are within the allocation, and fill the copy.
        let flat = unsafe {
            download(copy.as_ptr(), self.address.wrapping_add_signed(bytes.start as i64), bytes.len(), &self.stream)?;
            copy.into_tensor(self.dtype, &[bytes.len() / size])
        };
        flat.strided(bytes.start.unsigned_abs() / size, &self.shape, &self.strides)
    }

    /// The same elements for work on `stream`, which must be on the same GPU. Only that stream waits, not the caller.
    pub fn on_stream(&self, stream: &GpuStream) -> Result<Self> {
        let (own, wanted) = (self.stream.ordinal(), stream.ordinal());
        if own != wanted {
            return Err(Error::new(ErrorKind::Value, format!("the array is on GPU {own}, not on GPU {wanted}")));
        }
        if self.stream == *stream {
            return Ok(self.clone());
        }
        stream.wait_for(&self.stream)?;
        let owner = Arc::new(Loan { tensor: self.clone(), borrower: stream.clone() });
        Ok(Self { stream: stream.clone(), _owner: owner, ..self.clone() })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The device address of the element at index 0, 0, ...
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The stream that it belongs to.
    pub fn stream(&self) -> &GpuStream {
        &self.stream
    }

    pub(super) fn has_layout(&self, layout: &Layout) -> bool {
        *self.strides == *layout.strides && self.is_aligned() == layout.is_aligned
    }

    fn is_aligned(&self) -> bool {
        self.address.is_multiple_of(VECTOR_ALIGNMENT as u64)
    }
}

/// What code for `tensor` must be compiled for.
pub fn layout_of(tensor: &GpuTensor) -> Layout {
    Layout { strides: tensor.strides.to_vec(), is_aligned: tensor.is_aligned() }
}

/// The layout that [`GpuTensor::upload`] gives a tensor with these strides.
pub fn uploaded_layout(dtype: DType, shape: &[usize], strides: &[isize]) -> Layout {
    let strides = normalized_strides(shape, strides);
    match dense_range(dtype, shape, &strides) {
        Some(bytes) => Layout { strides: strides.to_vec(), is_aligned: bytes.start % VECTOR_ALIGNMENT as isize == 0 },
        None => Layout { strides: row_major_strides(shape).to_vec(), is_aligned: true },
    }
}

impl fmt::Debug for GpuTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GpuTensor");
        fields.field("dtype", &self.dtype).field("shape", &self.shape).field("strides", &self.strides);
        fields.field("stream", &self.stream).finish_non_exhaustive()
    }
}

macro_rules! through_host {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for GpuTensor {
            type Output = Result<Self>;

            fn $method(self, other: Self) -> Result<Self> {
                Self::upload(&self.download()?.$method(other.download()?)?, &self.stream)
            }
        }
    )*};
}

through_host!(Add add, Sub sub, Mul mul, Div div);
