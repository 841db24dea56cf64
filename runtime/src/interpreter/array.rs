//! A tensor's elements, widened.

use einjit_ir::{DType, Result, Shape};

use super::number::Number;
use crate::memory::try_vec;
use crate::tensor::layout::{broadcast_strides, element_count};
use crate::{Strides, Tensor, row_major_strides};

/// Wide elements in row-major order. An axis that the tensor only repeats is stored once, with a stride of 0.
pub(super) struct Array<N> {
    pub values: Vec<N>,
    pub shape: Shape,
    pub strides: Strides,
}

impl<N: Number> Array<N> {
    pub fn load(tensor: &Tensor) -> Result<Self> {
        let axes = tensor.shape().iter().zip(tensor.strides());
        let stored: Shape = axes.map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent }).collect();
        let strides = broadcast_strides(&stored, &row_major_strides(&stored), tensor.shape())?;
        Ok(Self { values: N::load(tensor, &stored)?, shape: tensor.shape().into(), strides })
    }

    pub fn at(&self, offset: isize) -> N {
        self.values[offset as usize]
    }

    pub fn strides_for(&self, shape: &[usize]) -> Result<Strides> {
        broadcast_strides(&self.shape, &self.strides, shape)
    }
}

/// An empty vector with room for every element of `shape`.
pub(super) fn room_for<T>(shape: &[usize]) -> Result<Vec<T>> {
    try_vec(element_count(DType::U8, shape)?)
}

/// A vector with `value` for every element of `shape`.
pub(super) fn filled<T: Copy>(shape: &[usize], value: T) -> Result<Vec<T>> {
    let mut values = room_for(shape)?;
    values.resize(shape.iter().product(), value);
    Ok(values)
}
