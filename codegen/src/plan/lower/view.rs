//! Values as strided views of buffers. Operations that only rearrange elements make new views and no kernel.

use einjit_ir::{DType, Op, Shape};

use crate::kernel::{Access, BufferId, Strides};

#[derive(Clone, Debug)]
pub(super) struct View {
    pub buffer: BufferId,
    /// The value's type. Its buffer may hold it in a wider one. A complex value's buffer is real: the view reaches
    /// the real parts, and each imaginary part follows its own.
    pub dtype: DType,
    pub offset: i64,
    pub shape: Shape,
    /// Zero for an axis of extent 1.
    pub strides: Strides,
}

impl View {
    /// The real and the imaginary parts of a complex view.
    pub fn parts(&self) -> [Self; 2] {
        [0, 1].map(|part| Self { dtype: self.dtype.real(), offset: self.offset + part, ..self.clone() })
    }

    /// A complex view as a real one whose last axis has the parts. Any other view as it is.
    pub fn pairs(&self) -> Self {
        let mut pairs = Self { dtype: self.dtype.real(), ..self.clone() };
        if self.dtype.is_complex() {
            pairs.shape.push(2);
            pairs.strides.push(1);
        }
        pairs
    }

    /// Undoes [`Self::pairs`] on a value of `dtype`.
    pub fn unpaired(self, dtype: DType) -> Self {
        if dtype.is_complex() { Self { dtype, ..self.without(&[self.shape.len() - 1]) } } else { self }
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn access(&self) -> Access {
        Access { buffer: self.buffer, offset: self.offset, strides: self.strides.clone(), gather: None }
    }

    /// A view of `shape` whose axis `places[i]` walks this one's axis `i`. Two axes in one place are a diagonal.
    pub fn spread(&self, shape: &[usize], places: impl IntoIterator<Item = usize>) -> Self {
        let mut strides = Strides::from_elem(0, shape.len());
        places.into_iter().zip(&self.strides).for_each(|(place, stride)| strides[place] += stride);
        Self { shape: shape.into(), strides, ..*self }
    }

    pub fn broadcast(&self, shape: &[usize]) -> Self {
        self.spread(shape, shape.len() - self.shape.len()..)
    }

    /// Only these axes, in this order; any other stays at its start.
    pub fn pick(&self, axes: impl IntoIterator<Item = usize>) -> Self {
        let (shape, strides) = axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, ..*self }
    }

    pub fn without(&self, axes: &[usize]) -> Self {
        self.pick((0..self.shape.len()).filter(|axis| !axes.contains(axis)))
    }

    pub fn slice(&self, axis: usize, start: usize, length: usize) -> Self {
        let mut view = self.clone();
        view.offset = view.offset.wrapping_add(self.strides[axis].wrapping_mul(start as i64));
        view.shape[axis] = length;
        if length == 1 {
            view.strides[axis] = 0;
        }
        view
    }

    /// From `first` along `axis`, which becomes two: `count` chunks of `length`.
    pub fn in_chunks(&self, axis: usize, first: usize, count: usize, length: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = length;
        shape.insert(axis, count);
        self.slice(axis, first, count * length).reshape(&shape).expect("an axis can always be split")
    }

    /// The result of `op`, which has this `shape`, if it is a view too.
    pub fn through(&self, op: &Op, shape: &[usize]) -> Option<Self> {
        match *op {
            Op::Reshape { .. } => self.reshape(shape),
            Op::BroadcastTo { .. } => Some(self.broadcast(shape)),
            Op::Transpose { ref axes } => Some(self.pick(axes.iter().copied())),
            Op::Select { axis, index } => Some(self.slice(axis, index as usize, 1).without(&[axis])),
            Op::Slice { axis, start, .. } => Some(self.slice(axis, start as usize, shape[axis])),
            Op::Stride { axis, step } => {
                let mut view =
                    self.slice(axis, if step < 0 { self.shape[axis].saturating_sub(1) } else { 0 }, shape[axis]);
                view.strides[axis] = view.strides[axis].wrapping_mul(step);
                Some(view)
            }
            Op::Windows { axis, size } => {
                let mut view = self.slice(axis, 0, shape[axis]);
                view.shape.push(size);
                view.strides.push(if size == 1 { 0 } else { self.strides[axis] });
                Some(view)
            }
            _ => None,
        }
    }

    /// Fails when the new shape merges axes that are not adjacent in memory.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut strides = Strides::from_elem(0, shape.len());
        if !self.is_empty() {
            let mut old = self.shape.iter().zip(&self.strides).filter(|(extent, _)| **extent != 1).rev();
            // What is left of the current run of evenly spaced elements.
            let (mut left, mut stride) = (1, 0);
            for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] != 1) {
                while left % shape[axis] != 0 {
                    let (&extent, &next) = old.next()?;
                    if left == 1 {
                        stride = next;
                    } else if next != stride * left as i64 {
                        return None;
                    }
                    left *= extent;
                }
                strides[axis] = stride;
                (left, stride) = (left / shape[axis], stride * shape[axis] as i64);
            }
        }
        Some(Self { shape: shape.into(), strides, ..*self })
    }
}
