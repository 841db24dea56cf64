//! Reads arrays in place.

use std::ffi::c_long;
use std::ops::Range;
use std::sync::Arc;

use einjit::{DType, ErrorKind, Tensor};
use einjit_ir::Shape;
use einjit_runtime::{Strides, byte_range};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyList, PySequence, PyTuple};
use smallvec::SmallVec;

use crate::adapters::{Types, adapter_for};
use crate::dlpack::{Lent, Place};
use crate::errors::{OrRaise, exception};

/// Calls with up to this many operands, of rank 3 on average, keep their bookkeeping on the stack.
pub const INLINE_OPERANDS: usize = 8;

/// The arrays of one call, with their addresses and layouts at the moment that they were read.
///
/// Another thread may reshape an array afterwards, but NumPy refuses to free or move its data while this holds it.
#[derive(Default)]
pub struct Operands<'py> {
    arrays: SmallVec<[(Bound<'py, PyAny>, DType, *mut u8); INLINE_OPERANDS]>,
    layouts: Layouts,
    looks_for_adapter: bool,
    adapter: Option<Bound<'py, PyAny>>,
}

/// For each array: its type, its rank, and then each axis's extent and stride in elements.
struct Layouts {
    /// Its room is there from the start, since growing it would be a twentieth of a tiny call.
    words: SmallVec<[usize; 8 * INLINE_OPERANDS]>,
    used: usize,
}

impl Default for Layouts {
    #[inline]
    fn default() -> Self {
        Self { words: SmallVec::from_buf([0; _]), used: 0 }
    }
}

impl Layouts {
    /// Adds an array whose `strides` count `2^shift` to an element, unless one is no multiple of that.
    #[inline(always)]
    fn push(&mut self, dtype: DType, shape: &[usize], strides: &[isize], shift: u32) -> bool {
        let (end, mut stride_bits) = (self.used + 2 + 2 * shape.len(), 0);
        if end > self.words.len() {
            self.words.resize(end, 0);
        }
        let (head, axes) = self.words[self.used..end].split_at_mut(2);
        head.copy_from_slice(&[dtype as usize, shape.len()]);
        for ((&extent, &stride), axis) in shape.iter().zip(strides).zip(axes.chunks_exact_mut(2)) {
            let stride = if extent > 1 { stride } else { 0 };
            stride_bits |= stride;
            axis.copy_from_slice(&[extent, (stride >> shift).cast_unsigned()]);
        }
        let is_whole = stride_bits.trailing_zeros() >= shift;
        if is_whole {
            self.used = end;
        }
        is_whole
    }
}

impl<'py> Operands<'py> {
    /// Operands whose reading stops at the first array of a framework. The caller must then use [`Self::adapter`].
    #[inline]
    pub fn or_adapter() -> Self {
        Self { looks_for_adapter: true, ..Self::default() }
    }

    /// The `einjit._adapter.Adapter` that is to make this call.
    #[inline]
    pub fn adapter(&self) -> Option<&Bound<'py, PyAny>> {
        self.adapter.as_ref()
    }

    /// Adds `objects`. What is not yet an array that generated code can read is converted to one.
    #[inline]
    pub fn read(&mut self, objects: impl IntoIterator<Item = Bound<'py, PyAny>>) -> PyResult<()> {
        for object in objects {
            if let Err(object) = self.push(object) {
                self.convert_and_push(object)?;
                if self.adapter.is_some() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Adds `objects` if generated code can read them all as they are. Otherwise it stops and returns false.
    #[inline]
    pub fn read_plain(&mut self, objects: impl IntoIterator<Item = Bound<'py, PyAny>>) -> bool {
        objects.into_iter().all(|object| self.push(object).is_ok())
    }

    /// Adds the items of a sequence. A lone array is not one here: its rows would pass for the inputs.
    #[inline]
    pub fn read_inputs(&mut self, inputs: &Bound<'py, PyAny>) -> PyResult<()> {
        if let Ok(list) = inputs.cast::<PyList>() {
            self.read(list)
        } else if let Ok(tuple) = inputs.cast::<PyTuple>() {
            self.read(tuple)
        } else if let Ok(sequence) = inputs.cast::<PySequence>() {
            self.read(sequence.to_tuple()?)
        } else {
            let message = format!("inputs must be a list or tuple of arrays, not {}", inputs.get_type().name()?);
            Err(exception(ErrorKind::Type, message))
        }
    }

    #[inline(always)]
    fn push(&mut self, object: Bound<'py, PyAny>) -> Result<(), Bound<'py, PyAny>> {
        // A subclass may mean more than its elements, as a mask does, so the package looks at it first.
        let array = object.cast_into_exact::<PyUntypedArray>().map_err(|error| error.into_inner())?;
        let Some(dtype) = dtype_of(&array.dtype()) else {
            return Err(array.into_any());
        };
        if !self.layouts.push(dtype, array.shape(), array.strides(), dtype.size().trailing_zeros()) {
            return Err(array.into_any());
        }
        let address = address_of(&array);
        self.arrays.push((array.into_any(), dtype, address));
        Ok(())
    }

    /// Adds an array from DLPack. It panics if that is in a device's memory.
    pub fn push_lent(&mut self, lent: Lent<'py>) {
        assert!(lent.place == Place::HOST);
        self.layouts.push(lent.dtype, &lent.shape, &lent.strides, 0);
        self.arrays.push((lent.capsule.into_any(), lent.dtype, lent.address));
    }

    #[cold]
    fn convert_and_push(&mut self, object: Bound<'py, PyAny>) -> PyResult<()> {
        if self.looks_for_adapter {
            self.adapter = adapter_for(&object)?;
            if self.adapter.is_some() {
                return Ok(());
            }
        }
        let position = self.arrays.len();
        let array = object.py().import("einjit._arrays")?.call_method1("as_readable", (object, position))?;
        self.push(array).map_err(|_| exception(ErrorKind::Type, format!("operand {position} cannot be read")))
    }

    /// Equal for two lists of arrays exactly if their types, shapes and strides are.
    #[inline]
    pub fn layouts(&self) -> &[usize] {
        &self.layouts.words[..self.layouts.used]
    }

    /// The first element of each array.
    #[inline]
    pub fn addresses(&self) -> impl Iterator<Item = *mut u8> {
        self.arrays.iter().map(|&(_, _, address)| address)
    }

    /// The extent and stride of each axis of each array.
    fn axes(&self) -> impl Iterator<Item = impl Iterator<Item = (usize, isize)>> {
        let mut rest = self.layouts();
        std::iter::from_fn(move || {
            let [_, rank, tail @ ..] = rest else { return None };
            let axes;
            (axes, rest) = tail.split_at(2 * rank);
            Some(axes.chunks_exact(2).map(|axis| (axis[0], axis[1].cast_signed())))
        })
    }

    /// The type, shape and strides of each array.
    pub fn arrays(&self) -> impl Iterator<Item = (DType, Shape, Strides)> {
        self.arrays.iter().zip(self.axes()).map(|(&(_, dtype, _), axes)| {
            let (mut shape, mut strides) = (Shape::new(), Strides::new());
            for (extent, stride) in axes {
                shape.push(extent);
                strides.push(stride);
            }
            (dtype, shape, strides)
        })
    }

    pub fn types(&self) -> Types {
        self.arrays().map(|(dtype, shape, _)| (dtype, shape.into_vec())).collect()
    }

    /// Views of the arrays, which keep them alive.
    pub fn tensors(&self) -> PyResult<Vec<Tensor>> {
        let tensors = self.arrays.iter().zip(self.arrays()).map(|((array, _, address), (dtype, shape, strides))| {
            // SAFETY: the library vouches for the layout, `push` for the byte order, and the owner keeps the data. As with
            // NumPy's own functions, a thread that writes to an operand during a call gets unspecified values.
            unsafe { Tensor::from_raw_parts(dtype, *address, &shape, &strides, Arc::new(array.clone().unbind())) }
        });
        tensors.collect::<Result<_, _>>().or_raise()
    }

    /// Whether any array might have an element at one of the addresses in `bytes`. The last does not count if it is `exempt`.
    pub fn may_overlap(&self, bytes: Range<usize>, exempt: Option<&Bound<'_, PyAny>>) -> bool {
        let is_exempt = self.arrays.last().zip(exempt).is_some_and(|((last, ..), exempt)| last.is(exempt));
        self.arrays[..self.arrays.len() - usize::from(is_exempt)].iter().zip(self.arrays()).any(
            |((.., address), (dtype, shape, strides))| {
                byte_range(dtype, &shape, &strides).ok().is_none_or(|reach| {
                    let [start, end] = [reach.start, reach.end].map(|byte| address.addr().wrapping_add_signed(byte));
                    start < bytes.end && end > bytes.start
                })
            },
        )
    }
}

/// The first element of `array`.
#[inline]
pub fn address_of(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is to a live array, and the GIL is held.
    unsafe { (*array.as_array_ptr()).fields.data.cast() }
}

/// Whether NumPy lets `array` be written.
pub fn is_writable(array: &Bound<'_, PyUntypedArray>) -> bool {
    // SAFETY: the pointer is to a live array, and the GIL is held.
    unsafe { (*array.as_array_ptr()).fields.flags & numpy::npyffi::NPY_ARRAY_WRITEABLE != 0 }
}

/// The element type, if einjit has it and the bytes are in this machine's order.
#[inline]
pub fn dtype_of(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    const LONG_HAS_64_BITS: bool = size_of::<c_long>() == 8;
    if descriptor.is_native_byteorder() == Some(false) {
        return None;
    }
    // NumPy's `NPY_TYPES`, which its binary interface fixes.
    Some(match descriptor.num() {
        0 => DType::Bool,
        1 => DType::I8,
        2 => DType::U8,
        3 => DType::I16,
        4 => DType::U16,
        7 if LONG_HAS_64_BITS => DType::I64,
        8 if LONG_HAS_64_BITS => DType::U64,
        5 | 7 => DType::I32,
        6 | 8 => DType::U32,
        9 => DType::I64,
        10 => DType::U64,
        11 => DType::F32,
        12 => DType::F64,
        14 => DType::C64,
        15 => DType::C128,
        23 => DType::F16,
        _ => return None,
    })
}
