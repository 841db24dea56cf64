//! A program: a typed SSA list of operations.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::source::{Place, Source, Span};
use crate::{Builder, Error, Op, Result, Role, Semiring, TensorType, Transform};

/// Nobody reads a longer list.
const MOST_NOTES: usize = 20;

/// A handle to the result of one instruction.
///
/// It is a position, and means nothing to another program or builder. Looking up one that lies past the end panics.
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
///
/// Programs are equal when their instructions, transforms and the names of their inputs and outputs are.
#[derive(Clone, Debug)]
pub struct BackendProgram {
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<Value>,
    /// One per output, all distinct.
    pub(crate) output_names: Vec<Arc<str>>,
    pub(crate) transforms: Vec<Transform>,
    /// One per instruction.
    pub(crate) origins: Vec<Origin>,
    pub(crate) source: Option<Arc<Source>>,
    pub(crate) unprotected: Vec<Arc<str>>,
}

/// What people know an instruction by.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub name: Option<Arc<str>>,
    pub span: Option<Span>,
}

impl BackendProgram {
    /// A program of one einsum, over inputs named `operand0`, `operand1` and so on.
    pub fn einsum(
        subscripts: &str,
        operands: &[TensorType],
        semiring: Semiring,
        path: Option<&[Vec<usize>]>,
    ) -> Result<Self> {
        let mut builder = Builder::new();
        let operands = (operands.iter().enumerate())
            .map(|(position, ty)| builder.declare(format!("operand{position}"), Role::Input, ty.clone()))
            .collect::<Result<Vec<_>>>()?;
        let result = builder.einsum_with(subscripts, &operands, semiring, path)?;
        builder.finish_named(&[("result", result)])
    }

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

    /// For each value, whether it takes part in computing any of `roots`. Transforms leave some that no output needs.
    pub fn needed_by(&self, roots: &[Value]) -> Vec<bool> {
        let mut is_needed = vec![false; self.instructions.len()];
        roots.iter().for_each(|root| is_needed[root.index()] = true);
        for (value, instruction) in self.instructions().rev() {
            if is_needed[value.index()] {
                instruction.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            }
        }
        is_needed
    }

    /// The results, in order, before any [`Transform`].
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The name that `value` was declared with or first assigned to. Every input has one.
    pub fn name(&self, value: Value) -> Option<&str> {
        self.origins[value.index()].name.as_deref()
    }

    /// The names of the inputs and params, in order.
    pub fn input_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.inputs.iter().map(|&input| self.name(input).unwrap_or_default())
    }

    /// Points `error` at the place where `value` is defined, unless it has a place already.
    pub fn locate(&self, value: Value, error: Error) -> Error {
        error.at(self.place_of(value))
    }

    #[doc(hidden)]
    pub fn place_of(&self, value: Value) -> Option<Place> {
        self.place(self.origins.get(value.index())?.span)
    }

    /// Where and why the stability modes that have been carried out could not keep a value in range.
    pub fn unprotected(&self) -> impl ExactSizeIterator<Item = &str> {
        self.unprotected.iter().map(|note| &**note)
    }

    pub(crate) fn note_unprotected(&mut self, note: Arc<str>) {
        if self.unprotected.len() < MOST_NOTES && !self.unprotected.contains(&note) {
            self.unprotected.push(note);
        }
    }

    pub(crate) fn place(&self, span: Option<Span>) -> Option<Place> {
        Some(Place { source: self.source.clone()?, span: span? })
    }
}

impl Hash for BackendProgram {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.instructions.iter().for_each(|each| (&each.op, &each.operands, &each.ty).hash(state));
    }
}

impl PartialEq for BackendProgram {
    fn eq(&self, other: &Self) -> bool {
        self.instructions == other.instructions
            && self.outputs == other.outputs
            && self.output_names == other.output_names
            && self.transforms == other.transforms
            && self.input_names().eq(other.input_names())
    }
}
