//! The machine code of a form, with holes for the numbers of a piece. A new shape mostly copies and fills known stencils.

use std::sync::Arc;

use einjit_ir::Result;

use super::assemble::Fragment;
use super::emit_piece;
use crate::cpu::leaf::code::Loop;
use crate::cpu::leaf::{Numbers, form_of, generate};
use crate::cpu::schedule::Piece;
use crate::cpu::target::Registers;
use crate::memo::Memo;

pub(in crate::cpu) static STENCILS: Memo<(Piece, Registers), Stencil> = Memo::new();

pub(in crate::cpu) struct Stencil {
    pub(super) fragment: Fragment,
    /// Each is four bytes, at this position.
    pub(super) holes: Vec<(usize, Hole)>,
    /// The position of each call of a routine that repairs lanes.
    pub(super) repairs: Vec<(usize, crate::kernel::Unary)>,
    pub(super) frame_bytes: i32,
}

#[derive(Clone, Copy)]
pub(super) enum Hole {
    /// As the form has it.
    Offset {
        pointer: usize,
        offset: i64,
    },
    Rounds(Loop),
    /// What one round adds to a pointer, and what takes it back over all of them.
    Advance(usize, Loop),
    Rewind(usize, Loop),
}

/// A stencil for `piece`, and the value of each of its holes.
pub(super) fn stencil_for(piece: &Piece, registers: Registers) -> Result<(Arc<Stencil>, Vec<i32>)> {
    // Holes make instructions longer, which can slow a loop down. Only brief work gains more than that.
    if piece.is_brief
        && let Some((form, numbers)) = form_of(piece, registers)
    {
        let stencil = STENCILS.get_or_make((form, registers), |(form, _)| {
            let stencil = emit_piece(&generate(std::slice::from_ref(form), registers)?, true)?;
            let bytes = 2 * size_of::<Piece>() + stencil.fragment.bytes() + size_of_val(&stencil.holes[..]);
            Ok::<_, einjit_ir::Error>((stencil, bytes))
        })?;
        let mut values = Vec::with_capacity(stencil.holes.len());
        values.extend(stencil.holes.iter().map_while(|&(_, hole)| i32::try_from(hole.value(&numbers)?).ok()));
        if values.len() == stencil.holes.len() {
            return Ok((stencil, values));
        }
    }
    Ok((Arc::new(emit_piece(&generate(std::slice::from_ref(piece), registers)?, false)?), Vec::new()))
}

impl Hole {
    fn value(self, numbers: &Numbers) -> Option<i64> {
        match self {
            Self::Offset { pointer, offset } => numbers.offset(pointer, offset),
            Self::Rounds(repeated) => numbers.rounds(repeated),
            Self::Advance(pointer, repeated) => numbers.step(pointer, repeated),
            Self::Rewind(pointer, repeated) => numbers.step(pointer, repeated)?.checked_mul(-numbers.rounds(repeated)?),
        }
    }
}
