//! Shapes and array types.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::bail;
use crate::{DType, Result};

/// The most axes that a value may have. Without a limit, a short program could double the rank on every line.
const MAX_RANK: usize = 1024;

/// The extents of an array, all known.
pub type Shape = SmallVec<[usize; 4]>;

pub(crate) type Extents = SmallVec<[Extent; 4]>;

/// The length of one axis, before the program is specialized.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extent {
    /// A fixed length.
    Known(usize),
    /// A length that the inputs bind.
    Named(Arc<str>),
    /// A length that follows from named ones. As the target of a reshape it is `-1`.
    Inferred,
}

/// The element type and extents of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// One extent per axis.
    pub extents: SmallVec<[Extent; 4]>,
}

impl Extent {
    /// The length, if it is fixed.
    pub fn known(&self) -> Option<usize> {
        match self {
            Self::Known(length) => Some(*length),
            _ => None,
        }
    }
}

impl From<usize> for Extent {
    fn from(length: usize) -> Self {
        Self::Known(length)
    }
}

impl From<&usize> for Extent {
    fn from(length: &usize) -> Self {
        Self::Known(*length)
    }
}

impl From<&str> for Extent {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(length) => write!(f, "{length}"),
            Self::Named(name) => f.write_str(name),
            Self::Inferred => f.write_str("?"),
        }
    }
}

impl TensorType {
    /// A type with the given lengths, names or extents.
    pub fn new(dtype: DType, extents: impl IntoIterator<Item: Into<Extent>>) -> Self {
        Self { dtype, extents: extents.into_iter().map(Into::into).collect() }
    }

    /// A type of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, extents: Extents::new() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.extents.len()
    }

    /// The shape, if every extent is known.
    pub fn shape(&self) -> Option<Shape> {
        self.extents.iter().map(Extent::known).collect()
    }

    /// Checks the rank, and that every stride fits an `isize`. An empty array's strides count too.
    pub(crate) fn check_size(&self) -> Result<()> {
        if self.rank() > MAX_RANK {
            bail!(Value, "an array of {} axes is over the limit of {MAX_RANK}", self.rank());
        }
        let mut lengths = self.extents.iter().filter_map(Extent::known);
        let bytes = lengths.try_fold(self.dtype.size(), |bytes, length| bytes.checked_mul(length.max(1)));
        if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
            bail!(Value, "an array of type {self} is too big to address");
        }
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, comma_separated(&self.extents))
    }
}

pub(crate) fn comma_separated(items: impl IntoIterator<Item: fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Such as `1 operand` or `2 axes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "axis") => format!("{count} axes"),
        _ => format!("{count} {noun}s"),
    }
}
