//! A handler for XLA's foreign function interface, so that JAX's programs call einjit's code without Python.
//!
//! The structures are the leading fields of those in `xla/ffi/api/c_api.h`, whose layout is stable.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::slice;
use std::sync::{Arc, PoisonError, RwLock};

use einjit::{DType, Error, ErrorKind, OutputBuffer, Result, Tensor};
use einjit_ir::Shape;
use einjit_runtime::{element_count, row_major_strides};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::function::{Code, Function};

/// The oldest version of the interface that has all that is used here.
const VERSION: [c_int; 2] = [0, 1];
const METADATA_EXTENSION: c_int = 1;
const STRING_ATTRIBUTE: c_int = 4;
const INVALID_ARGUMENT: c_int = 3;

/// XLA does not say when it drops a program, so these stay.
static FUNCTIONS: RwLock<BTreeMap<Vec<u8>, Arc<Code>>> = RwLock::new(BTreeMap::new());

/// How every structure begins.
#[repr(C)]
struct Header {
    size: usize,
    extension: *mut Extension,
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *mut Extension,
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Version,
    traits: u32,
}

#[repr(C)]
struct Version(Header, [c_int; 2]);

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut ErrorArguments) -> *mut c_void,
}

#[repr(C)]
struct ErrorArguments(Header, *const c_char, c_int);

#[repr(C)]
struct Buffer {
    header: Header,
    dtype: c_int,
    data: *mut u8,
    rank: i64,
    extents: *const i64,
}

#[repr(C)]
struct Buffers {
    header: Header,
    count: i64,
    kinds: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Text(*const u8, usize);

#[repr(C)]
struct Attributes {
    header: Header,
    count: i64,
    kinds: *const c_int,
    names: *const *const Text,
    values: *const *const Text,
}

#[repr(C)]
struct CallFrame {
    header: Header,
    api: *const Api,
    context: *mut c_void,
    stage: c_int,
    inputs: Buffers,
    outputs: Buffers,
    attributes: Attributes,
}

/// The handler, for `jax.ffi.register_ffi_target`. Its only attribute is a key from `offer_to_xla`.
#[pyfunction]
pub fn xla_handler(py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
    let handler = NonNull::new(handle as *mut c_void).expect("no function is at address 0");
    // SAFETY: Python never unloads an extension.
    unsafe { PyCapsule::new_with_pointer(py, handler, c"xla._CUSTOM_CALL_TARGET") }
}

/// Compiles `function`, and lets the handler find it under `key`.
#[pyfunction]
pub fn offer_to_xla(py: Python<'_>, key: String, function: &Function) -> PyResult<()> {
    let code = Arc::new(function.code(py)?.clone());
    FUNCTIONS.write().unwrap_or_else(PoisonError::into_inner).insert(key.into_bytes(), code);
    Ok(())
}

/// # Safety
/// XLA passes a valid frame, with dense row-major buffers whose outputs overlap nothing else.
unsafe extern "C" fn handle(frame: &CallFrame) -> *mut c_void {
    // SAFETY: all of these pointers are the frame's.
    unsafe {
        let extension = frame.header.extension;
        if !extension.is_null() && (*extension).kind == METADATA_EXTENSION {
            let metadata = (*extension).metadata;
            (*metadata).version = Version(Header { size: size_of::<Version>(), extension: null_mut() }, VERSION);
            (*metadata).traits = 0;
            return null_mut();
        }
        let Err(error) = run(frame) else { return null_mut() };
        let message = CString::new(error.to_string()).unwrap_or_default();
        let header = Header { size: size_of::<ErrorArguments>(), extension: null_mut() };
        ((*frame.api).create_error)(&mut ErrorArguments(header, message.as_ptr(), INVALID_ARGUMENT))
    }
}

/// # Safety
/// As for [`handle`].
unsafe fn run(frame: &CallFrame) -> Result<()> {
    let Attributes { count, kinds, values, .. } = frame.attributes;
    // SAFETY: the attribute is read only if there is one, and as a string only if it is one.
    let key = unsafe {
        (count == 1 && *kinds == STRING_ATTRIBUTE).then(|| slice::from_raw_parts((**values).0, (**values).1))
    };
    let code = key.and_then(|key| FUNCTIONS.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned());
    let code = code.ok_or_else(|| Error::new(ErrorKind::Value, "this einjit call was traced in another process"))?;

    let (mut inputs, mut outputs, owner) = (Vec::new(), Vec::new(), Arc::new(()));
    // SAFETY: XLA keeps its buffers until the handler returns, and these views end before that.
    unsafe {
        for index in 0..frame.inputs.count as usize {
            let (dtype, shape, data) = read(&frame.inputs, index)?;
            inputs.push(Tensor::from_raw_parts(dtype, data, &shape, &row_major_strides(&shape), owner.clone())?);
        }
        for index in 0..frame.outputs.count as usize {
            let (dtype, shape, data) = read(&frame.outputs, index)?;
            let bytes = element_count(dtype, &shape)? * dtype.size();
            let bytes = if bytes == 0 { &mut [] } else { slice::from_raw_parts_mut(data, bytes) };
            outputs.push(OutputBuffer::from_bytes(dtype, bytes));
        }
    }
    inputs.extend_from_slice(&code.1);
    code.0.run_into(&inputs, &mut outputs)
}

/// # Safety
/// `list` is from XLA, and has a buffer at `index`.
unsafe fn read(list: &Buffers, index: usize) -> Result<(DType, Shape, *mut u8)> {
    use DType::*;
    /// `XLA_FFI_DataType` counts from 1, and has gaps among its last numbers.
    const TYPES: [DType; 15] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, C64, BF16, C128];
    // SAFETY: the caller's promise. A buffer has an extent for each axis.
    unsafe {
        let buffer = &**list.buffers.add(index);
        let dtype = (1..=12).chain([15, 16, 18]).zip(TYPES).find(|known| known.0 == buffer.dtype).map(|known| known.1);
        let dtype =
            dtype.ok_or_else(|| Error::new(ErrorKind::Type, "einjit does not compute in this type of XLA's"))?;
        Ok((dtype, (0..buffer.rank as usize).map(|axis| *buffer.extents.add(axis) as usize).collect(), buffer.data))
    }
}
