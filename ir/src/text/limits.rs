//! What one text may ask for, so that reading it takes seconds and about a gigabyte at most.

use super::parser::Parser;
use crate::source::Span;
use crate::{Error, ErrorKind, Result};

/// The parser recurses once per open bracket and per call of a `def`, and nowhere else.
pub(super) const MAX_NESTING: usize = 100;
pub(super) const MAX_CALL_DEPTH: usize = 16;
/// The arrays and tuples in one container. Without a limit, each line could double them.
pub(super) const MAX_CONTAINED: usize = 10_000;
pub(super) const MAX_TOKENS: usize = 16_000_000;
const MAX_OPERANDS: usize = 250_000;
const MAX_OPERATIONS: usize = 1_000_000;
/// One character can make an operation with a thousand extents.
const MAX_AXES: usize = 32_000_000;

/// The size of the program so far.
#[derive(Default)]
pub(super) struct Tally {
    /// The builder's instructions that are counted. A loop takes those of its body out again.
    counted: usize,
    operations: usize,
    /// Of the operands and results of those.
    axes: usize,
    /// The tokens that calls have read again, and the contents of the containers that they have copied.
    reread: usize,
}

impl Parser<'_> {
    /// Counts the operations that were added since the last call. `span` is how far the parser has come.
    pub fn check_size(&mut self, span: Span) -> Result<()> {
        let program = &self.builder.program;
        for instruction in program.instructions.iter().skip(self.tally.counted) {
            self.tally.operations += 1;
            let operands = instruction.operands.iter().map(|&operand| program.instruction(operand));
            self.tally.axes += operands.chain([instruction]).map(|each| each.ty.rank()).sum::<usize>();
        }
        self.tally.counted = program.instructions.len();
        if self.tally.operations > MAX_OPERATIONS {
            return self.placed(span, Err(over("the program", MAX_OPERATIONS, "operations")));
        }
        if self.tally.axes > MAX_AXES {
            return self.placed(span, Err(over("the program", MAX_AXES, "axes in all its operands and results")));
        }
        Ok(())
    }

    pub fn count_reread(&mut self, tokens: usize, span: Span) -> Result<()> {
        self.tally.reread += tokens;
        if self.tally.reread > MAX_TOKENS {
            return self.placed(
                span,
                Err(over("the program with its calls written out", MAX_TOKENS, "names, numbers and symbols")),
            );
        }
        Ok(())
    }

    pub fn check_operands(&self, count: usize, function: Span) -> Result<()> {
        if count > MAX_OPERANDS {
            return self.placed(function, Err(over(&format!("`{}`", self.text(function)), MAX_OPERANDS, "operands")));
        }
        Ok(())
    }
}

pub(super) fn over(what: &str, limit: usize, unit: &str) -> Error {
    Error::new(ErrorKind::Value, format!("{what} is over the limit of {limit} {unit}"))
}
