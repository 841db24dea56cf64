//! Element types.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result, suggest};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl DType {
    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The type that arithmetic on this one is done in: `f32` for the 16-bit floats, and otherwise itself.
    pub const fn working(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer type.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a real or complex floating-point type.
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// Every element type.
    pub const ALL: &[Self] = &[
        Self::Bool,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::C64,
        Self::C128,
    ];

    /// How a program's text spells it, such as `f32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::C64 => "c64",
            Self::C128 => "c128",
        }
    }

    /// How NumPy spells it, such as `float32`.
    pub const fn numpy_name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
        }
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub const fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The type of NumPy's sums and products of many.
    pub(crate) fn of_sums(self) -> Self {
        match self {
            _ if self.is_inexact() => self,
            _ if self.is_unsigned() => Self::U64,
            _ => Self::I64,
        }
    }

    /// The type in which NumPy combines the two. `bf16` behaves as `f16` does, and the two meet in `f32`.
    pub fn promote(self, other: Self) -> Self {
        if self == other || other == Self::Bool {
            return self;
        }
        if self == Self::Bool {
            return other;
        }
        let wider = |a: Self, b: Self| if a.size() >= b.size() { a } else { b };
        if self.is_complex() || other.is_complex() {
            return if self.real().promote(other.real()) == Self::F64 { Self::C128 } else { Self::C64 };
        }
        match (self.is_float(), other.is_float()) {
            (true, true) if self.size() == other.size() => Self::F32,
            (true, _) => wider(self, other.inexact()),
            (false, true) => wider(other, self.inexact()),
            (false, false) if self.is_signed() == other.is_signed() => wider(self, other),
            (false, false) => {
                let (signed, unsigned) = if self.is_signed() { (self, other) } else { (other, self) };
                match unsigned {
                    Self::U8 => wider(signed, Self::I16),
                    Self::U16 => wider(signed, Self::I32),
                    Self::U32 => Self::I64,
                    _ => Self::F64,
                }
            }
        }
    }

    /// NumPy's `result_type`, which does not depend on the order. It is `bool` for no types.
    pub fn promote_all(dtypes: impl IntoIterator<Item = Self, IntoIter: Clone>) -> Self {
        // Floats go first: `i8` and `u8` each fit `f16`, although together they make `i16`, which does not.
        let dtypes = dtypes.into_iter();
        dtypes.clone().filter(|dtype| dtype.is_inexact()).chain(dtypes).fold(Self::Bool, Self::promote)
    }

    /// The type of `exp` of this type: the smallest float that NumPy trusts with an integer.
    pub(crate) const fn inexact(self) -> Self {
        match self {
            Self::Bool | Self::I8 | Self::U8 => Self::F16,
            Self::I16 | Self::U16 => Self::F32,
            Self::I32 | Self::U32 | Self::I64 | Self::U64 => Self::F64,
            other => other,
        }
    }

    /// The values of an integer type or of `bool`.
    pub(crate) fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let bits = 8 * self.size();
        match self {
            Self::Bool => Some(0..=1),
            _ if self.is_signed() => Some(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
            _ if self.is_unsigned() => Some(0..=(1 << bits) - 1),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Takes both `f32` and `float32`.
    fn from_str(text: &str) -> Result<Self> {
        match Self::ALL.iter().find(|dtype| dtype.numpy_name() == text) {
            Some(&dtype) => Ok(dtype),
            None => {
                // None of einjit's own names is this long.
                let name = if text.len() > 4 { Self::numpy_name } else { Self::name };
                let chosen = suggest::choose("element type", text, Self::ALL, name);
                chosen.map_err(|error| Error::new(ErrorKind::Type, error.message()))
            }
        }
    }
}
