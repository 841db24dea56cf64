//! The Rust types of elements.

use einjit_ir::DType;
use half::{bf16, f16};
use num_complex::Complex;

/// A Rust type that is one of the [`DType`]s: `bool`, the integers, `half`'s and Rust's floats, and
/// `num_complex`'s numbers.
pub trait Element: sealed::Bytes + Copy + Send + Sync + 'static {
    /// The type's name in a program.
    const DTYPE: DType;
}

pub(super) mod sealed {
    /// Only for types without padding, of exactly their `DType`'s size.
    pub trait Bytes: Sized {
        /// # Safety
        /// `address` points to `size_of::<Self>()` initialized bytes, at any alignment.
        #[inline]
        unsafe fn read(address: *const u8) -> Self {
            // SAFETY: the caller's promise; every type but `bool` is valid for any bytes.
            unsafe { address.cast::<Self>().read_unaligned() }
        }
    }
}

impl sealed::Bytes for bool {
    #[inline]
    unsafe fn read(address: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { address.read() != 0 }
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Bytes for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        const _: () = assert!(size_of::<$rust>() == DType::$dtype.size());
    )*};
}

elements! {
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, Complex<f32> => C64, Complex<f64> => C128
}
