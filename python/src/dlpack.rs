//! DLPack capsules, which carry other libraries' arrays in and out without copies.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::ptr::NonNull;

use einjit::{DType, ErrorKind};
use einjit_ir::Shape;
use einjit_runtime::{Strides, row_major_strides};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList};

use crate::errors::exception;

/// A capsule has this name until a consumer takes its array over.
const NAME: &CStr = c"dltensor";

/// Some of `DLDeviceType`.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED_ON_CPU: i32 = 3;

/// `DLDevice`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Place {
    kind: i32,
    index: i32,
}

impl Place {
    pub const HOST: Self = Self { kind: CPU, index: 0 };

    pub fn of_gpu(ordinal: usize) -> Self {
        Self { kind: CUDA, index: ordinal as i32 }
    }

    /// The number of the CUDA GPU that this is.
    pub fn gpu(self) -> Option<usize> {
        (self.kind == CUDA).then_some(self.index as usize)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            CPU => f.write_str("the CPU"),
            CUDA => write!(f, "GPU {}", self.index),
            kind => write!(f, "a device of DLPack's kind {kind}"),
        }
    }
}

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::Bool => 6,
            DType::BF16 => 4,
            _ if dtype.is_complex() => 5,
            _ if dtype.is_float() => 2,
            _ => u8::from(dtype.is_unsigned()),
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

/// `DLManagedTensor`, with its `DLTensor` written out.
#[repr(C)]
struct Managed {
    data: *mut u8,
    place: Place,
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    /// In elements. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// The array in a capsule, which keeps its memory valid until the capsule is dropped or consumed.
pub struct Lent<'py> {
    pub capsule: Bound<'py, PyCapsule>,
    pub place: Place,
    pub dtype: DType,
    pub address: *mut u8,
    pub shape: Shape,
    pub strides: Strides,
}

impl<'py> Lent<'py> {
    /// The operands of a call, and the one place where they all are. The capsules stay as they are.
    pub fn read_all(capsules: &Bound<'py, PyList>) -> PyResult<(Vec<Self>, Place)> {
        let arrays = capsules.iter().enumerate().map(|(position, capsule)| Self::read(capsule.cast_into()?, position));
        let arrays = arrays.collect::<PyResult<Vec<_>>>()?;
        let place = arrays.first().map_or(Place::HOST, |first| first.place);
        if let Some(position) = arrays.iter().position(|array| array.place != place) {
            let message = format!("operand {position} is on {}, but operand 0 is on {place}", arrays[position].place);
            return Err(exception(ErrorKind::Value, message));
        }
        Ok((arrays, place))
    }

    fn read(capsule: Bound<'py, PyCapsule>, position: usize) -> PyResult<Self> {
        // SAFETY: a capsule of this name holds such a structure.
        let managed = unsafe { capsule.pointer_checked(Some(NAME))?.cast::<Managed>().as_ref() };
        let refuse = |fault| exception(ErrorKind::Type, format!("operand {position} has {fault}"));
        let dtype = DType::ALL.iter().copied().find(|&dtype| DataType::from(dtype) == managed.dtype);
        let dtype = dtype.ok_or_else(|| refuse("an element type that einjit does not compute in"))?;
        // SAFETY: both of the structure's lists have a number for each axis.
        let numbers = |list: *const i64| (0..managed.rank as usize).map(move |axis| unsafe { list.add(axis).read() });
        let shape: Shape = numbers(managed.shape).map(|extent| extent as usize).collect();
        let strides = match managed.strides.is_null() {
            true => row_major_strides(&shape),
            false => numbers(managed.strides).map(|stride| stride as isize).collect(),
        };
        if managed.data.is_null() && !shape.contains(&0) {
            return Err(refuse("no data"));
        }
        let place = if matches!(managed.place.kind, CPU | PINNED_ON_CPU) { Place::HOST } else { managed.place };
        Ok(Self {
            capsule,
            place,
            dtype,
            address: managed.data.wrapping_add(managed.byte_offset as usize),
            shape,
            strides,
        })
    }
}

/// A [`Managed`] of ours, with all that it points to.
#[repr(C)]
struct Exported {
    managed: Managed,
    /// The extents, and then the strides.
    numbers: Vec<i64>,
    _owner: Box<dyn Any + Send>,
}

/// A capsule with an array. Its consumer drops `owner`, on any thread and perhaps without the GIL.
///
/// # Safety
/// The elements at `data` are initialized, are for the consumer alone to use, and stay valid while `owner` lives.
pub unsafe fn export<'py>(
    py: Python<'py>,
    (dtype, shape, strides): (DType, &[usize], &[isize]),
    (place, data): (Place, *mut u8),
    owner: impl Any + Send,
) -> PyResult<Bound<'py, PyCapsule>> {
    let strides = strides.iter().map(|&stride| stride as i64);
    let numbers: Vec<i64> = shape.iter().map(|&extent| extent as i64).chain(strides).collect();
    let managed = Managed {
        data,
        place,
        rank: shape.len() as i32,
        dtype: dtype.into(),
        shape: numbers.as_ptr(),
        strides: numbers[shape.len()..].as_ptr(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: Some(delete),
    };
    let exported = NonNull::from(Box::leak(Box::new(Exported { managed, numbers, _owner: Box::new(owner) })));
    // SAFETY: the structure lives until `delete`, which either the consumer or the capsule's destructor calls.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), NAME, Some(delete_unless_consumed)) }
}

/// # Safety
/// `managed` came from [`export`], and is passed here once.
unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it is the first field of a leaked box.
    drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
}

/// # Safety
/// `capsule` came from [`export`], and Python is destroying it.
unsafe extern "C" fn delete_unless_consumed(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule, so one with the first name still owns its structure.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}
