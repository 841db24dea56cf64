//! A program with inputs, and how to run it.

use einjit_runtime::{interpreter, row_major_strides};

use crate::guarded::{Edge, Guarded};
use crate::{BackendProgram, DType, Tensor};

/// A valid program, and inputs with any layout.
#[derive(Clone)]
pub struct Case {
    /// The program, with no named extent and no pending transform.
    pub program: BackendProgram,
    /// How it is run.
    pub setup: Setup,
    pub(crate) inputs: Vec<Input>,
    /// What it was generated from, if anything.
    pub(crate) choices: Vec<u8>,
}

/// What decides a comparison, besides the program and its inputs.
#[derive(Clone, Copy, PartialEq)]
pub struct Setup {
    /// The threads of the second run. The first has one.
    pub threads: usize,
    /// A memory limit, in percent of the way from the least that can be met to what the program takes without one.
    pub memory: Option<usize>,
    /// Where arrays meet a guard page in the first run. The second run takes the other edge.
    pub edge: Edge,
    /// How many bytes outputs are moved away from their alignment.
    pub shift: usize,
}

impl Default for Setup {
    fn default() -> Self {
        Self { threads: 3, memory: None, edge: Edge::Last, shift: 0 }
    }
}

/// A strided view that reaches both the first and the last element of its memory.
#[derive(Clone, PartialEq)]
pub(crate) struct Input {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    /// How many bytes the elements are moved away from their alignment.
    pub shift: usize,
    /// Elements that are repeated to fill the memory.
    pub bytes: Vec<u8>,
}

impl Input {
    /// Row-major and aligned. It holds small integers, whose period is a prime so that rows differ.
    pub fn plain(dtype: DType, shape: &[usize]) -> Self {
        let integers = Tensor::from_vec(vec![1_u8, 2, 0, 3, 1, 0, 2], &[7]).unwrap();
        let (shape, strides) = (shape.to_vec(), row_major_strides(shape).to_vec());
        Self { dtype, shape, strides, shift: 0, bytes: converted(&integers, dtype) }
    }

    /// The position of the element at index 0, 0, ..., and the number of elements in the memory.
    pub fn offset_and_span(&self) -> (usize, usize) {
        if self.shape.contains(&0) {
            return (0, 0);
        }
        let reaches = self.shape.iter().zip(&self.strides).map(|(&extent, &stride)| (extent as isize - 1) * stride);
        let below = reaches.clone().filter(|&reach| reach < 0).map(isize::unsigned_abs).sum();
        (below, reaches.map(isize::unsigned_abs).sum::<usize>() + 1)
    }

    fn placed(&self, edge: Edge) -> Tensor {
        let (offset, span) = self.offset_and_span();
        let mut memory = Guarded::new(span * self.dtype.size(), edge, self.shift);
        for chunk in memory.bytes().chunks_mut(self.bytes.len().max(1)) {
            chunk.copy_from_slice(&self.bytes[..chunk.len()]);
        }
        memory.into_tensor(self.dtype).strided(offset, &self.shape, &self.strides).expect("the view was made to fit")
    }
}

impl Case {
    /// The inputs, each next to a page that cannot be read.
    pub fn inputs(&self) -> Vec<Tensor> {
        self.inputs_at(self.setup.edge)
    }

    /// The inputs, with that page at `edge`.
    pub fn inputs_at(&self, edge: Edge) -> Vec<Tensor> {
        self.inputs.iter().map(|input| input.placed(edge)).collect()
    }
}

/// The bytes of `elements` as another type.
pub(crate) fn converted(elements: &Tensor, dtype: DType) -> Vec<u8> {
    interpreter::cast(elements, dtype).unwrap().to_bytes().unwrap()
}
