//! Other libraries' arrays in a GPU's memory.

use std::sync::Arc;

use einjit::internal::gpu_executable;
use einjit::{Compiled, DType, ErrorKind, GpuStream, GpuTensor};
use einjit_runtime::cuda::borrow_stream;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use crate::dlpack::{self, Lent, Place};
use crate::errors::{OrRaise, exception};

/// The inputs of one call, which are all on one GPU.
pub struct GpuOperands {
    pub tensors: Vec<GpuTensor>,
    pub stream: GpuStream,
    /// Whether their library may use or free memory out of the stream's order.
    must_wait: bool,
}

impl GpuOperands {
    /// `stream` is the `CUstream` on which the library would use these arrays next. If it has none to give, it has
    /// made them ready for the default one.
    pub fn new(arrays: Vec<Lent<'_>>, place: Place, stream: Option<usize>) -> PyResult<Self> {
        let message = || format!("the operands are on {place}, which einjit generates no code for");
        let ordinal = place.gpu().ok_or_else(|| exception(ErrorKind::Unsupported, message()))?;
        let (must_wait, raw) = (stream.is_none(), std::ptr::with_exposed_provenance_mut(stream.unwrap_or(0)));
        // SAFETY: adapters pass a library's current stream. PyTorch destroys none, and no result is left on CuPy's.
        let stream = unsafe { borrow_stream(ordinal, raw) }.or_raise()?;
        let view = |Lent { capsule, dtype, address, shape, strides, .. }: Lent<'_>| {
            let (address, owner) = (address.addr() as u64, Arc::new(capsule.unbind()));
            // SAFETY: the library vouches for the layout. It frees in the stream's order, or else `run` waits.
            unsafe { GpuTensor::from_raw_parts(dtype, address, &shape, &strides, &stream, owner) }
        };
        let tensors = arrays.into_iter().map(view).collect::<Result<_, _>>().or_raise()?;
        Ok(Self { tensors, stream, must_wait })
    }

    /// Queues `code` on the stream, in arrays from `allocate`, and gives the outputs. `None` unless it is kernels.
    pub fn run_in<'py>(
        &self,
        code: &Compiled<GpuTensor>,
        allocate: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let py = allocate.py();
        let Some(kernels) = py.detach(|| gpu_executable(code, &self.tensors)).or_raise()? else { return Ok(None) };
        let mut addresses: Vec<u64> = self.tensors.iter().map(GpuTensor::address).collect();
        let mut array = |(dtype, shape): (DType, &[usize])| -> PyResult<Bound<'py, PyAny>> {
            let (array, address) = allocate.call1((PyTuple::new(py, shape)?, dtype.numpy_name()))?.extract()?;
            addresses.push(address);
            Ok(array)
        };
        let outputs = code.outputs().map(&mut array).collect::<PyResult<_>>()?;
        let bytes = kernels.artifact().scratch_bytes();
        let scratch = (bytes > 0).then(|| array((DType::U8, &[bytes]))).transpose()?;
        addresses.extend(scratch.is_none().then_some(0));
        // SAFETY: the kernels are for these inputs. The arrays are new, and their library frees in the stream's order.
        py.detach(|| unsafe { kernels.run_in(addresses, &self.stream) }).or_raise()?;
        Ok(Some(outputs))
    }

    /// Queues `code` on the stream, and gives a capsule for each output.
    pub fn run<'py>(&self, py: Python<'py>, code: &Compiled<GpuTensor>) -> PyResult<Vec<Bound<'py, PyCapsule>>> {
        let results = py.detach(|| {
            let results = code.run(&self.tensors);
            if self.must_wait { self.stream.synchronize().and(results) } else { results }
        });
        let export = |result: GpuTensor| {
            let (owner, address) = (result.clone(), std::ptr::without_provenance_mut(result.address() as usize));
            let memory = (Place::of_gpu(self.stream.ordinal()), address);
            // SAFETY: a result is new, and is complete for whatever the library queues on this stream.
            unsafe { dlpack::export(py, (result.dtype(), result.shape(), result.strides()), memory, owner) }
        };
        results.or_raise()?.into_iter().map(export).collect()
    }
}
