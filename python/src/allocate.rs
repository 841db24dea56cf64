//! Makes the NumPy arrays and scalars that calls return.

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

use einjit::{DType, ErrorKind, Tensor};
use einjit_ir::Shape;
use einjit_runtime::memory::Allocation;
use einjit_runtime::{Strides, element_count, row_major_strides};
use numpy::npyffi::{NpyTypes, get_type_object};
use numpy::{PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::errors::{OrRaise, exception};
use crate::operands::{address_of, dtype_of, is_writable};
use crate::order::Order;

/// NumPy's limit on an array's rank.
const MOST_AXES: usize = 64;
/// From here on, reusing freed pages saves more than switching NumPy's allocator costs.
const RECYCLED_FROM_BYTES: usize = 64 << 10;

/// Room for one element of any type.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Element(pub [u8; 16]);

/// All that is needed to make the array for one of a program's outputs.
pub struct ResultType {
    dtype: DType,
    descriptor: Py<PyArrayDescr>,
    shape: Shape,
    bytes: usize,
    /// In bytes. `None` is row-major.
    strides: Option<Strides>,
}

impl ResultType {
    /// The array has this `order`, and its memory is a row-major array of `shape`.
    pub fn new(py: Python<'_>, dtype: DType, shape: &[usize], order: &Order) -> PyResult<Self> {
        if dtype == DType::BF16 {
            return Err(exception(ErrorKind::Type, "NumPy has no bf16; cast the result to f32"));
        }
        if shape.len() > MOST_AXES {
            let message = format!("the result has {} axes, but NumPy allows {MOST_AXES}", shape.len());
            return Err(exception(ErrorKind::Value, message));
        }
        let bytes = element_count(dtype, shape).or_raise()? * dtype.size();
        static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];
        let parse = || PyArrayDescr::new(py, dtype.numpy_name()).map(Bound::unbind);
        let descriptor = DESCRIPTORS[dtype as usize].get_or_try_init(py, parse)?.clone_ref(py);
        let Some(axes) = order.axes(shape.len()) else {
            return Ok(Self { dtype, descriptor, shape: shape.into(), bytes, strides: None });
        };
        let (mut extents, mut strides) = (Shape::from(shape), Strides::from_elem(0, shape.len()));
        for ((axis, &extent), stride) in axes.into_iter().zip(shape).zip(row_major_strides(shape)) {
            (extents[axis], strides[axis]) = (extent, stride * dtype.size() as isize);
        }
        Ok(Self { dtype, descriptor, shape: extents, bytes, strides: Some(strides) })
    }

    /// A new array with the elements of `tensor`, which is row-major.
    pub fn copy_of<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyUntypedArray>> {
        let bytes = tensor.as_bytes().ok_or_else(|| exception(ErrorKind::Internal, "a result is not row-major"))?;
        let array = Self::new(py, tensor.dtype(), tensor.shape(), &Order::RowMajor)?.new_array(py)?;
        // SAFETY: the array is new, and has the tensor's type and shape.
        unsafe { address_of(&array).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(array)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn has_axes(&self) -> bool {
        !self.shape.is_empty()
    }

    /// Whether `array` is writable, and laid out exactly as a new one would be.
    pub fn describes(&self, array: &Bound<'_, PyUntypedArray>) -> bool {
        let has = |strides: &Strides| {
            (0..strides.len()).all(|axis| self.shape[axis] == 1 || array.strides()[axis] == strides[axis])
        };
        *array.shape() == *self.shape
            && self.strides.as_ref().map_or(array.is_c_contiguous(), has)
            && is_writable(array)
            && dtype_of(&array.dtype()) == Some(self.dtype)
    }

    /// An array that owns its data, which is not initialized.
    #[inline]
    pub fn new_array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        if self.bytes < RECYCLED_FROM_BYTES {
            return self.new_array_from_current_allocator(py);
        }
        let allocator = Allocator::get(py)?;
        let previous = allocator.install(allocator.capsule.bind(py))?;
        let array = self.new_array_from_current_allocator(py);
        allocator.install(&previous)?;
        array
    }

    #[inline]
    fn new_array_from_current_allocator<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        // SAFETY: NumPy takes over the new reference to the descriptor, only reads the extents and the strides, which
        // `new` checked or made, and returns a new reference to an array, or null.
        let array = unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                get_type_object(py, NpyTypes::PyArray_Type),
                self.descriptor.bind(py).clone().into_dtype_ptr(),
                self.shape.len() as c_int,
                self.shape.as_ptr().cast_mut().cast(),
                self.strides.as_ref().map_or(null_mut(), |strides| strides.as_ptr().cast_mut()),
                null_mut(),
                0,
                null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, array).map(|array| array.cast_into_unchecked())
        };
        array.map_err(|error| match error.is_instance_of::<PyMemoryError>(py) {
            true => exception(ErrorKind::Memory, format!("cannot allocate {} bytes for the result", self.bytes)),
            false => error,
        })
    }

    /// A NumPy scalar of this type.
    #[inline]
    pub fn new_scalar<'py>(&self, py: Python<'py>, element: &mut Element) -> PyResult<Bound<'py, PyAny>> {
        let (data, descriptor) = (element.0.as_mut_ptr().cast(), self.descriptor.bind(py).as_dtype_ptr());
        // SAFETY: NumPy copies one element, borrows the descriptor, and returns a new reference or null.
        unsafe { Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_Scalar(py, data, descriptor, null_mut())) }
    }
}

/// einjit's [`Allocation`]s as a NumPy memory handler. An array remembers its handler, and frees or resizes through it.
struct Allocator {
    capsule: Py<PyAny>,
    set_handler: SetHandler,
}

type SetHandler = unsafe extern "C" fn(*mut PyObject) -> *mut PyObject;

impl Allocator {
    fn get(py: Python<'_>) -> PyResult<&'static Self> {
        /// The place of `PyDataMem_SetHandler`, which the `numpy` crate does not bind, in NumPy's table of functions.
        const SET_HANDLER: usize = 304;
        static ALLOCATOR: PyOnceLock<Allocator> = PyOnceLock::new();
        ALLOCATOR.get_or_try_init(py, || {
            let table = py.import("numpy._core.multiarray")?.getattr("_ARRAY_API")?.cast_into::<PyCapsule>()?;
            // SAFETY: every NumPy with a `_core` has this entry, and Python never unloads an extension.
            let set_handler = unsafe { table.pointer_checked(None)?.cast::<SetHandler>().add(SET_HANDLER).read() };
            // SAFETY: the handler is static, and NumPy only reads it.
            let capsule = unsafe { PyCapsule::new_with_pointer(py, NonNull::from(&HANDLER).cast(), c"mem_handler") }?;
            Ok(Self { capsule: capsule.into_any().unbind(), set_handler })
        })
    }

    /// Makes `capsule`, which is ours or came from here, the handler of this thread. Returns the one before.
    fn install<'py>(&self, capsule: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: the capsule holds a handler, and NumPy returns a new reference or null.
        unsafe { Bound::from_owned_ptr_or_err(capsule.py(), (self.set_handler)(capsule.as_ptr())) }
    }
}

/// NumPy's `PyDataMem_Handler`, version 1.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: Option<&'static ()>,
    malloc: extern "C" fn(*mut c_void, usize) -> *mut u8,
    calloc: extern "C" fn(*mut c_void, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(*mut c_void, *mut u8, usize),
}

static HANDLER: Handler = {
    let mut name = [0; 127];
    name.split_at_mut(6).0.copy_from_slice(b"einjit");
    Handler { name, version: 1, context: None, malloc: allocate, calloc: zeroed, realloc: reallocate, free: release }
};

extern "C" fn allocate(_context: *mut c_void, bytes: usize) -> *mut u8 {
    Allocation::new(bytes).map_or(null_mut(), Allocation::into_raw)
}

extern "C" fn zeroed(context: *mut c_void, count: usize, size: usize) -> *mut u8 {
    let bytes = count.saturating_mul(size);
    let data = allocate(context, bytes);
    if !data.is_null() {
        // SAFETY: the allocation is new, and this long.
        unsafe { data.write_bytes(0, bytes) };
    }
    data
}

/// # Safety
/// `old` is null, or a live allocation from this handler.
unsafe extern "C" fn reallocate(context: *mut c_void, old: *mut u8, bytes: usize) -> *mut u8 {
    let new = allocate(context, bytes);
    if !new.is_null() && !old.is_null() {
        // SAFETY: the caller gives up `old`, and the copy stays within both allocations.
        unsafe {
            let old = Allocation::from_raw(old);
            new.copy_from_nonoverlapping(old.as_ptr(), old.len().min(bytes));
        }
    }
    new
}

/// # Safety
/// `data` is null, or a live allocation from this handler.
unsafe extern "C" fn release(_context: *mut c_void, data: *mut u8, _bytes: usize) {
    if !data.is_null() {
        // SAFETY: the caller gives it up.
        drop(unsafe { Allocation::from_raw(data) });
    }
}
