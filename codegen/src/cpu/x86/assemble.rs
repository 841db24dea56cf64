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
pub(super) struct Blank(usize);

/// An innermost loop starts on a boundary of the instruction fetch.
const LOOP_ALIGNMENT: u64 = 32;

pub(super) struct Assembler {
    encoder: Encoder,
    position: u64,
    width: usize,
    /// Whole vectors, in 32-bit words.
    constants: Vec<[u32; 16]>,
    /// Displacements that are right but for the position of the constants.
    constant_uses: Vec<usize>,
    blanks: Vec<(usize, i32)>,
    error: Option<IcedError>,
}

impl Assembler {
    pub fn new(width: usize) -> Self {
        let encoder = Encoder::try_with_capacity(64, 4096).expect("64 bits is a valid mode");
        Self {
            encoder,
            position: 0,
            width,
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
                    self.constant_uses
                        .push(self.position as usize + self.encoder.get_constant_offsets().displacement_offset());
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

    pub fn fill(&mut self, blank: Blank, value: i32) {
        self.blanks.push((blank.0, value));
    }

    /// A vector in memory whose 32-bit word `i` is `word(i)`.
    pub fn constant(&mut self, word: impl Fn(usize) -> u32) -> MemoryOperand {
        let words: [u32; 16] = std::array::from_fn(word);
        let index = self.constants.iter().position(|old| *old == words).unwrap_or_else(|| {
            self.constants.push(words);
            self.constants.len() - 1
        });
        MemoryOperand::with_base_displ(Register::RIP, (index * self.width) as i64)
    }

    pub fn label(&mut self, is_hot: bool) -> Label {
        while is_hot && !self.position.is_multiple_of(LOOP_ALIGNMENT) {
            let gap = LOOP_ALIGNMENT - self.position % LOOP_ALIGNMENT;
            let padding: &[u8] = match gap {
                8.. => &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
                4.. => &[0x0f, 0x1f, 0x40, 0],
                2.. => &[0x66, 0x90],
                _ => &[0x90],
            };
            padding.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.position += padding.len() as u64;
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

    pub fn finish(mut self) -> Result<Vec<u8>> {
        if let Some(error) = self.error {
            return Err(Error::new(ErrorKind::Internal, format!("an x86 instruction could not be encoded: {error}")));
        }
        let mut bytes = self.encoder.take_buffer();
        const TRAP: u8 = 0xcc;
        bytes.resize(bytes.len().next_multiple_of(64), TRAP);
        let start = bytes.len() as i32;
        for at in self.constant_uses {
            let old = i32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
            self.blanks.push((at, old + start));
        }
        self.blanks.into_iter().for_each(|(at, value)| bytes[at..at + 4].copy_from_slice(&value.to_le_bytes()));
        bytes.extend(
            self.constants.iter().flat_map(|words| &words[..self.width / 4]).flat_map(|word| word.to_le_bytes()),
        );
        Ok(bytes)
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
