//! Leaves with their machine code. Brief work has one for each form of piece, which the whole process shares.

use std::convert::Infallible;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock};

use einjit_ir::{Error, ErrorKind, Result};

use super::clif::{self, Listing, portable};
use super::leaf::code::Code;
use super::leaf::{Form, Number, generate};
use super::schedule::{Piece, Schedule};
use super::target::{IS_ARM, Registers};
use super::{Installed, x86};
use crate::memo::Memo;

/// Each installation takes whole pages, and has a few forms.
const SHARE_OF_PAGE_BYTES: usize = 2_048;
/// About how much machine code each instruction of a leaf becomes.
const BYTES_PER_INSTRUCTION: usize = 8;

pub(super) static FORMS: Memo<Form, Leaf> = Memo::new();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Style {
    /// Its numbers are in its instructions.
    Exact,
    /// The same for a step of a loop, whose pieces hand values on.
    Chain,
    /// It reads its numbers from its record.
    Form,
}

/// Two are equal if they have the same code.
pub(super) struct Leaf {
    pieces: Vec<Piece>,
    registers: Registers,
    pub style: Style,
    /// What its record holds.
    numbers: Vec<Number>,
    /// A form has to be generated before its record can be written. That is kept until it is emitted.
    code: Mutex<Option<Code>>,
    pub installed: OnceLock<Installed>,
}

impl Leaf {
    pub fn new(pieces: Vec<Piece>, registers: Registers, style: Style) -> Self {
        Self { pieces, registers, style, numbers: Vec::new(), code: Mutex::new(None), installed: OnceLock::new() }
    }

    /// A leaf that computes `piece`. The numbers that it reads are added to `record`.
    pub fn for_brief(piece: &Piece, schedule: &Schedule, record: &mut Vec<i64>) -> Arc<Self> {
        let registers = schedule.registers;
        let Some((form, order)) = Form::of(piece, registers, schedule.is_slight()) else {
            return Arc::new(Self::new(vec![piece.clone()], registers, Style::Exact));
        };
        let Ok(leaf) = FORMS.get_or_make(form, |form| {
            let leaf = Self::new(vec![form.piece()], registers, Style::Form);
            let (code, numbers) = generate(&leaf.pieces, registers, true);
            let operands = size_of_val(&leaf.pieces[0].kernel.operands[..]);
            let own = size_of::<(Form, Piece)>() + operands + size_of_val(&numbers[..]);
            let bytes = own + BYTES_PER_INSTRUCTION * code.instructions.len() + SHARE_OF_PAGE_BYTES;
            Ok::<_, Infallible>((Self { numbers, code: Mutex::new(Some(code)), ..leaf }, bytes))
        });
        let order = &order[..];
        record.extend(leaf.numbers.iter().map(|number| number.value(piece, |axis| order[axis])));
        leaf
    }

    /// Whether it only packs an operand for other leaves.
    pub fn only_packs(&self) -> bool {
        self.pieces.iter().all(Piece::packs)
    }

    /// What was generated for a form, if that has not been emitted yet.
    pub fn take_code(&self) -> Option<Code> {
        self.code.try_lock().ok()?.take()
    }

    /// Its machine code.
    pub fn emit(&self, listing: Option<&mut Listing>) -> Result<Vec<u8>> {
        let mut code =
            self.take_code().unwrap_or_else(|| generate(&self.pieces, self.registers, self.style == Style::Form).0);
        if cfg!(debug_assertions) {
            code.verify().map_err(|cause| Error::new(ErrorKind::Internal, format!("a leaf is wrong: {cause}")))?;
        }
        if !self.registers.is_wide() {
            if IS_ARM && self.registers.lanes > 1 {
                code.load_multipliers_together();
            }
            return clif::compile(portable::build(&code)?, listing);
        }
        if self.style == Style::Chain {
            code.forward_stores();
        }
        let bytes = x86::emit(&code)?;
        if let Some(listing) = listing {
            *listing =
                Listing { clif: "; emitted directly as x86-64\n".to_owned(), assembly: x86::disassemble(&bytes) };
        }
        Ok(bytes)
    }

    fn source(&self) -> (&[Piece], Registers, Style) {
        (&self.pieces, self.registers, self.style)
    }
}

impl PartialEq for Leaf {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl Eq for Leaf {}

impl Hash for Leaf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source().hash(state);
    }
}
