//! Encodes instructions one after another, with their constants behind them.

use std::fmt::Write;

use einjit_ir::{Error, ErrorKind, Result};
use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Formatter, IcedError, Instruction, IntelFormatter, MemoryOperand, Register,
};
use smallvec::SmallVec;

/// The start of a loop.
#[derive(Clone, Copy)]
pub(super) struct Label(u64);

/// The last four bytes of an instruction, to be filled in later.
#[derive(Clone, Copy)]
pub(super) struct Blank(pub usize);

/// An innermost loop starts on a boundary of the instruction fetch.
const LOOP_ALIGNMENT: u64 = 32;
const LONGEST_INSTRUCTION: i32 = 15;

pub(super) struct Assembler {
    encoder: Encoder,
    position: u64,
    last_start: usize,
    width: usize,
    has_hot_loop: bool,
    /// Whole vectors, in 32-bit words.
    constants: Vec<[u32; 16]>,
    /// Displacements that are right but for the position of the constants.
    constant_uses: Vec<usize>,
    blanks: Vec<(usize, i32)>,
    error: Option<IcedError>,
}

/// Instructions that can go into any function with vectors of their width.
pub(super) struct Fragment {
    code: Vec<u8>,
    has_hot_loop: bool,
    constants: Vec<[u32; 16]>,
    constant_uses: Vec<usize>,
}

impl Fragment {
    pub fn bytes(&self) -> usize {
        self.code.len() + size_of_val(&self.constants[..]) + size_of_val(&self.constant_uses[..])
    }
}

/// Adds to the four bytes at `position`.
fn add_to(code: &mut [u8], position: usize, value: i32) {
    let bytes: &mut [u8; 4] = code[position..].first_chunk_mut().expect("the instruction has four more bytes");
    *bytes = (i32::from_le_bytes(*bytes) + value).to_le_bytes();
}

impl Assembler {
    pub fn new(width: usize) -> Self {
        let encoder = Encoder::try_with_capacity(64, 4096).expect("64 bits is a valid mode");
        Self {
            encoder,
            position: 0,
            last_start: 0,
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
                self.last_start = self.position as usize;
                if instruction.is_ip_rel_memory_operand() {
                    self.constant_uses.push(self.last_displacement());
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

    /// Where the displacement of the last instruction is.
    pub fn last_displacement(&self) -> usize {
        self.last_start + self.encoder.get_constant_offsets().displacement_offset()
    }

    /// Appends `fragment`, with each value added to the four bytes at its position. Gives where it starts.
    pub fn append(&mut self, fragment: &Fragment, values: impl Iterator<Item = (usize, i32)>) -> usize {
        self.label(fragment.has_hot_loop);
        let (start, mut code) = (self.position as usize, self.encoder.take_buffer());
        code.extend(&fragment.code);
        values.for_each(|(position, value)| add_to(&mut code, start + position, value));
        let (width, constants) = (self.width as i32, fragment.constants.iter());
        let places: SmallVec<[i32; 32]> = constants.map(|words| self.number_of(words) as i32).collect();
        for &position in &fragment.constant_uses {
            // It leads to the constant's place among the fragment's own, from the end of its instruction.
            let old = i32::from_le_bytes(*fragment.code[position..].first_chunk().expect("it has four bytes"));
            let own = (old + position as i32 + LONGEST_INSTRUCTION) / width;
            add_to(&mut code, start + position, (places[own as usize] - own) * width - start as i32);
            self.constant_uses.push(start + position);
        }
        self.position = code.len() as u64;
        self.encoder.set_buffer(code);
        start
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

    pub fn into_fragment(mut self) -> Result<Fragment> {
        if let Some(error) = self.error {
            return Err(Error::new(ErrorKind::Internal, format!("an x86 instruction could not be encoded: {error}")));
        }
        let Self { has_hot_loop, constants, constant_uses, .. } = self;
        let mut code = self.encoder.take_buffer();
        self.blanks.into_iter().for_each(|(at, value)| code[at..at + 4].copy_from_slice(&value.to_le_bytes()));
        code.shrink_to_fit();
        Ok(Fragment { code, has_hot_loop, constants, constant_uses })
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        const TRAP: u8 = 0xcc;
        let (words, Fragment { mut code, constants, constant_uses, .. }) = (self.width / 4, self.into_fragment()?);
        code.resize(code.len().next_multiple_of(64), TRAP);
        let start = code.len() as i32;
        constant_uses.into_iter().for_each(|position| add_to(&mut code, position, start));
        constants.iter().for_each(|constant| code.extend(&constant.map(u32::to_le_bytes).as_flattened()[..4 * words]));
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
