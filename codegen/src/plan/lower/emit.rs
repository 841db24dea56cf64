//! The few ways in which lowering adds kernels.

use einjit_ir::{DType, Shape};

use super::view::View;
use crate::kernel::{
    Access, Axis, Body, BodyBuilder, Buffer, Combine, Id, Kernel, Node, Role, Storage, Write, row_major,
};
use crate::plan::Graph;

/// A body with what it reads, over axes that are all of `shape`.
pub(super) struct Formula {
    pub shape: Shape,
    pub reads: Vec<Access>,
    pub body: Body,
}

impl Graph {
    /// A row-major view of a new buffer.
    pub(super) fn allocate(&mut self, dtype: DType, shape: &[usize], storage: Storage) -> View {
        let shape: Shape = shape.iter().copied().chain(dtype.is_complex().then_some(2)).collect();
        let buffer = self.add_buffer(Buffer { dtype: dtype.real(), shape: shape.clone(), storage });
        View { buffer, dtype: dtype.real(), offset: 0, strides: row_major(&shape), shape }.unpaired(dtype)
    }

    pub(super) fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        self.allocate(dtype, shape, Storage::Shared)
    }

    /// What `f` makes of `inputs`, which are broadcast to `shape` and arrive in their working types.
    pub(super) fn formula(
        &self,
        shape: &[usize],
        inputs: &[&View],
        f: impl FnOnce(&mut BodyBuilder, &[Id]) -> Id,
    ) -> Formula {
        let (mut builder, mut reads) = (BodyBuilder::default(), Vec::new());
        let read = |input: &&View| {
            let access = input.broadcast(shape).access();
            let position = reads.iter().position(|old| *old == access).unwrap_or_else(|| {
                reads.push(access);
                reads.len() - 1
            });
            let stored = builder.push(Node::Read(1 + position), self.buffer(input.buffer).dtype);
            builder.cast(stored, input.dtype.working())
        };
        let arguments: Vec<Id> = inputs.iter().map(read).collect();
        let value = f(&mut builder, &arguments);
        let mut used = Vec::new();
        let body = builder.finish_with(value, |operand| {
            used.push(reads[operand - 1].clone());
            used.len()
        });
        Formula { shape: shape.into(), reads: used, body }
    }

    /// Adds the kernel that evaluates `formula` into `target`, unless it has no points, and returns it.
    pub(super) fn write(&mut self, target: &View, formula: Formula) -> Option<&mut Kernel> {
        if formula.shape.contains(&0) {
            return None;
        }
        self.kernels.push(Kernel {
            axes: formula.shape.iter().map(|&extent| Axis { extent, role: Role::Parallel }).collect(),
            operands: [target.broadcast(&formula.shape).access()].into_iter().chain(formula.reads).collect(),
            body: formula.body,
            combine: Combine::Sum,
            write: Write::Fresh,
            guard: None,
            origin: self.provenance.current,
        });
        self.kernels.last_mut()
    }

    pub(super) fn store(&mut self, formula: Formula) -> View {
        let target = self.temporary(formula.body.dtype(), &formula.shape);
        self.write(&target, formula);
        target
    }

    /// An elementwise function, over the shape that its inputs broadcast to.
    pub(super) fn map(&mut self, inputs: &[&View], f: impl FnOnce(&mut BodyBuilder, &[Id]) -> Id) -> View {
        self.store(self.formula(&common_shape(inputs), inputs, f))
    }

    pub(super) fn copy(&mut self, target: &View, source: &View) -> Option<&mut Kernel> {
        if target.dtype.is_complex() != source.dtype.is_complex() {
            super::complex::convert(self, target, source);
            return None;
        }
        let (target, source) = (&target.pairs(), &source.pairs());
        let (from, to) = (self.buffer(source.buffer).dtype, self.buffer(target.buffer).dtype);
        let formula = if from == to {
            Formula {
                shape: target.shape.clone(),
                reads: vec![source.broadcast(&target.shape).access()],
                body: Body::read(1, to),
            }
        } else {
            self.formula(&target.shape, &[source], |b, x| b.cast(x[0], to))
        };
        self.write(target, formula)
    }

    /// `view` in a new row-major buffer of `dtype`.
    pub(super) fn copied(&mut self, view: &View, dtype: DType) -> View {
        let target = self.temporary(dtype, &view.shape);
        self.copy(&target, view);
        target
    }

    pub(super) fn convert(&mut self, view: &View, dtype: DType) -> View {
        if view.dtype == dtype { view.clone() } else { self.copied(view, dtype) }
    }

    pub(super) fn fill(&mut self, dtype: DType, shape: &[usize], value: f64) -> View {
        self.store(self.formula(shape, &[], |b, _| {
            let value = b.number(value, dtype.working());
            b.cast(value, dtype)
        }))
    }

    /// Combines `formula` over `axes`, which stay in the result with extent 1.
    pub(super) fn reduce(&mut self, combine: Combine, axes: &[usize], formula: Formula) -> View {
        let (mut shape, dtype) = (formula.shape.clone(), formula.body.dtype());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        if formula.shape.contains(&0) {
            return self.fill(dtype, &shape, if combine == Combine::Sum { 0.0 } else { f64::NEG_INFINITY });
        }
        let target = self.temporary(dtype, &shape);
        let kernel = self.write(&target, formula).expect("it has points");
        kernel.combine = combine;
        for &axis in axes {
            if kernel.axes[axis].extent > 1 {
                kernel.axes[axis].role = Role::Reduced;
            }
        }
        target
    }
}

pub(super) fn common_shape(views: &[&View]) -> Shape {
    let mut shape = Shape::from_elem(1, views.iter().map(|view| view.shape.len()).max().unwrap_or(0));
    for view in views {
        for (common, &extent) in shape.iter_mut().rev().zip(view.shape.iter().rev()).filter(|(_, extent)| **extent != 1)
        {
            *common = extent;
        }
    }
    shape
}
