//! Encodes instructions one after another, with their constants behind them.

use std::fmt::Write;

use einjit_ir::{Error, ErrorKind, Result};
use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Formatter, IcedError, Instruction, IntelFormatter, MemoryOperand, Register,
};

/// The start of a loop.
#[derive(Clone, Copy)]
pub(super) struct Label(u64);

/// The last four bytes of an instruction, to be filled in later.
#[derive(Clone, Copy)]
pub(super) struct Blank(pub usize);

/// An innermost loop starts on a boundary of the instruction fetch.
const LOOP_ALIGNMENT: u64 = 32;

pub(super) struct Assembler {
    encoder: Encoder,
    position: u64,
    width: usize,
    has_hot_loop: bool,
    /// Whole vectors, in 32-bit words.
    constants: Vec<[u32; 16]>,
    /// Displacements that are right but for the position of the constants.
    constant_uses: Vec<usize>,
    blanks: Vec<(usize, i32)>,
    error: Option<IcedError>,
}

/// The first encoder of a process takes as long as a few dozen leaves.
pub(in crate::cpu) fn load_tables() {
    drop(Encoder::new(64));
}

/// Adds to the four bytes at `position`.
fn add_to(code: &mut [u8], position: usize, value: i32) {
    let bytes: &mut [u8; 4] = code[position..].first_chunk_mut().expect("the instruction has four more bytes");
    *bytes = (i32::from_le_bytes(*bytes) + value).to_le_bytes();
}

impl Assembler {
    pub fn new(width: usize) -> Self {
        let encoder = Encoder::try_with_capacity(64, 1000).expect("64 bits is a valid mode");
        Self {
            encoder,
            position: 0,
            width,
            has_hot_loop: false,
            constants: Vec::new(),
            constant_uses: Vec::new(),
            blanks: Vec::new(),
            error: None,
        }
    }

    /// An instruction that cannot be encoded is a bug, which `finish` reports.
    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        match instruction.and_then(|instruction| Ok((self.encoder.encode(&instruction, self.position)?, instruction))) {
            Ok((length, instruction)) => {
                if instruction.is_ip_rel_memory_operand() {
                    let displacement = self.encoder.get_constant_offsets().displacement_offset();
                    self.constant_uses.push(self.position as usize + displacement);
                }
                self.position += length as u64;
            }
            Err(error) => self.error = Some(error),
        }
    }

    pub fn put_with_blank(&mut self, instruction: Result<Instruction, IcedError>) -> Blank {
        self.put(instruction);
        Blank(self.position as usize - 4)
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.position += bytes.len() as u64;
    }

    pub fn fill(&mut self, blank: Blank, value: i32) {
        self.blanks.push((blank.0, value));
    }

    /// A vector in memory whose 32-bit word `i` is `word(i)`.
    pub fn constant(&mut self, word: impl Fn(usize) -> u32) -> MemoryOperand {
        let number = self.number_of(&std::array::from_fn(word));
        MemoryOperand::with_base_displ(Register::RIP, (number * self.width) as i64)
    }

    fn number_of(&mut self, words: &[u32; 16]) -> usize {
        let is_same = |old: &[u32; 16]| old[0] == words[0] && old == words;
        self.constants.iter().position(is_same).unwrap_or_else(|| {
            self.constants.push(*words);
            self.constants.len() - 1
        })
    }

    pub fn label(&mut self, is_hot: bool) -> Label {
        self.has_hot_loop |= is_hot;
        while is_hot && !self.position.is_multiple_of(LOOP_ALIGNMENT) {
            let gap = LOOP_ALIGNMENT - self.position % LOOP_ALIGNMENT;
            let padding: &[u8] = match gap {
                8.. => &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
                4.. => &[0x0f, 0x1f, 0x40, 0],
                2.. => &[0x66, 0x90],
                _ => &[0x90],
            };
            self.put_bytes(padding);
        }
        Label(self.position)
    }

    pub fn jump_back_unless_zero(&mut self, label: Label) {
        self.put(Instruction::with_branch(Code::Jne_rel32_64, label.0));
    }

    pub fn jump_ahead_if_zero(&mut self) -> Blank {
        self.put_with_blank(Instruction::with_branch(Code::Je_rel32_64, 0))
    }

    /// Makes `jump` arrive here.
    pub fn land(&mut self, jump: Blank) {
        self.fill(jump, (self.position as usize - (jump.0 + 4)) as i32);
    }

    fn take_code(&mut self) -> Result<Vec<u8>> {
        if let Some(error) = &self.error {
            return Err(Error::new(ErrorKind::Internal, format!("an x86 instruction could not be encoded: {error}")));
        }
        let mut code = self.encoder.take_buffer();
        self.blanks.iter().for_each(|&(at, value)| code[at..at + 4].copy_from_slice(&value.to_le_bytes()));
        Ok(code)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let nothing = Self::new(self.width);
        self.finish_after(nothing)
    }

    /// The whole function. Its `prologue` is written last, when it is known what the rest needs, and has no constants.
    pub fn finish_after(mut self, mut prologue: Self) -> Result<Vec<u8>> {
        const TRAP: u8 = 0xcc;
        let (Label(first), mut code) = (prologue.label(self.has_hot_loop), prologue.take_code()?);
        code.extend(self.take_code()?);
        code.resize(code.len().next_multiple_of(64), TRAP);
        let (body, length) = (first as usize, code.len() - first as usize);
        self.constant_uses.iter().for_each(|position| add_to(&mut code, body + position, length as i32));
        for constant in &self.constants {
            code.extend(&constant.map(u32::to_le_bytes).as_flattened()[..self.width]);
        }
        Ok(code)
    }
}

/// A leaf's instructions, up to its return.
pub(in crate::cpu) fn disassemble(bytes: &[u8]) -> String {
    let (mut text, mut formatter) = (String::new(), IntelFormatter::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    for instruction in Decoder::new(64, bytes, DecoderOptions::NONE) {
        let _ = write!(text, "{:6x}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
        if instruction.code() == Code::Retnq {
            break;
        }
    }
    text
}
