//! The type of each operation's result, and the checks on its operands.
//!
//! A check that involves a named extent passes here, and is made again when the program is specialized.

mod einsum;
mod elements;
mod extents;
mod loops;
mod shapes;

pub(crate) use einsum::check_path;
pub(crate) use loops::{check_carry, steps};
pub(crate) use shapes::slice_bounds;

use crate::error::bail;
use crate::types::{comma_separated, counted};
use crate::{BackendProgram, Error, Op, Result, TensorType, Value};

/// An error lists its operands' types only if they are this few.
const MOST_LISTED: usize = 4;

/// An unnamed operand is quoted from the program's text only if that is this short.
const LONGEST_QUOTED: usize = 32;

/// The operands of one instruction.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    program: &'a BackendProgram,
    values: &'a [Value],
}

impl<'a> Operands<'a> {
    pub fn new(program: &'a BackendProgram, values: &'a [Value]) -> Self {
        Self { program, values }
    }

    fn len(self) -> usize {
        self.values.len()
    }

    fn ty(self, position: usize) -> &'a TensorType {
        &self.program.instruction(self.values[position]).ty
    }

    fn types(self) -> impl Iterator<Item = &'a TensorType> {
        (0..self.len()).map(move |position| self.ty(position))
    }

    /// The operand as its author wrote it, before promotion.
    fn written(self, position: usize) -> Value {
        let value = self.values[position];
        let instruction = self.program.instruction(value);
        let promoted = matches!(instruction.op, Op::Cast(_)) && self.program.name(value).is_none();
        if promoted { instruction.operands[0] } else { value }
    }

    /// What an error calls the operand.
    pub fn describe(self, position: usize) -> String {
        let value = self.written(position);
        let place = self.program.place(self.program.origins[value.index()].span);
        let quoted = place.as_ref().map(|place| place.text());
        match self.program.name(value).or(quoted.filter(|text| text.len() <= LONGEST_QUOTED && !text.contains('\n'))) {
            Some(name) => format!("`{name}`"),
            None => format!("operand {position}"),
        }
    }

    /// Adds the operands' types to `error`.
    pub fn annotate(self, error: Error) -> Error {
        if !(1..=MOST_LISTED).contains(&self.len()) {
            return error;
        }
        error.with_remark(comma_separated((0..self.len()).map(|position| {
            format!(
                "{}: {}",
                self.describe(position).trim_matches('`'),
                self.program.instruction(self.written(position)).ty
            )
        })))
    }
}

/// The type of `op` applied to `operands`.
pub(crate) fn result_type(op: &Op, operands: Operands) -> Result<TensorType> {
    let infer = || {
        check_count(op, operands.len())?;
        let ty = match *op {
            Op::Loop(ref repeated) => loops::loop_type(repeated, operands)?,
            Op::LoopResult { index } => loops::result_type(index, operands)?,
            _ => TensorType {
                dtype: elements::result_dtype(op, operands)?,
                extents: shapes::result_extents(op, operands)?,
            },
        };
        ty.check_size()?;
        Ok(ty)
    };
    infer().map_err(|error| operands.annotate(error))
}

fn check_count(op: &Op, count: usize) -> Result<()> {
    if count == 0 && matches!(op, Op::Einsum { .. } | Op::Stack { .. } | Op::Concat { .. }) {
        bail!(Value, "`{}` needs at least one operand", op.name());
    }
    let expected = op.signature().0.unwrap_or(count);
    if count != expected {
        bail!(Value, "`{}` takes {}, but got {count}", op.name(), counted(expected, "operand"));
    }
    Ok(())
}
