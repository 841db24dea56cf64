//! Binding a program to the shapes of its inputs.

use crate::{BackendProgram, DType, Shape, Value};

/// A verified program in which every extent is known.
#[derive(Clone, Debug)]
pub struct Specialized {
    program: BackendProgram,
    shapes: Vec<Shape>,
}

impl Specialized {
    /// The program.
    pub fn program(&self) -> &BackendProgram {
        &self.program
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> &[usize] {
        &self.shapes[value.index()]
    }

    /// The element type of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.program.instruction(value).ty.dtype
    }
}
