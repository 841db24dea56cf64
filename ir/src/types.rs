//! Shapes and array types.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::DType;

/// The extents of an array, all known.
pub type Shape = SmallVec<[usize; 4]>;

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
