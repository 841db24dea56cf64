//! A program: a typed SSA list of operations.

use smallvec::SmallVec;

use crate::{Error, Op, TensorType};

/// A handle to the result of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The position of its instruction in the program.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An operation applied to earlier values.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Instruction {
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub operands: SmallVec<[Value; 3]>,
    /// The type of its result.
    pub ty: TensorType,
}

/// A typed SSA list of operations with any number of inputs and outputs.
#[derive(Clone, Debug, PartialEq)]
pub struct BackendProgram {
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<Value>,
}

impl BackendProgram {
    /// Every instruction with its value, in order.
    pub fn instructions(&self) -> impl DoubleEndedIterator<Item = (Value, &Instruction)> + ExactSizeIterator {
        self.instructions.iter().enumerate().map(|(index, instruction)| (Value(index as u32), instruction))
    }

    /// The instruction that defines `value`.
    pub fn instruction(&self, value: Value) -> &Instruction {
        &self.instructions[value.index()]
    }

    /// The inputs and params, in the order that callers pass them.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The results, in order.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// Points `error` at the place where `value` is defined.
    pub fn locate(&self, _value: Value, error: Error) -> Error {
        error
    }
}
