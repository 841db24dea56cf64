//! Emits a leaf as AVX2 or AVX-512 machine code, for the System V calling convention on every system.
//!
//! Cranelift has no vectors wider than 128 bits, and takes fifty times as long over a leaf.

mod allocate;
mod assemble;
mod convert;
mod detect;
mod encodings;
mod frame;
mod masks;
mod numbers;
mod repair;
mod shuffle;
mod transfer;
mod vector;

use einjit_ir::Result;
use iced_x86::{Code as X, IcedError, Instruction, MemoryOperand, Register};

use super::leaf::code::{Address, Amount, Code, Inst};
use crate::kernel::{MAX_OPERANDS, Unary};
use allocate::Allocator;
use assemble::Assembler;
pub(super) use assemble::{disassemble, load_tables};
pub(super) use detect::detector;
use masks::Masks;
use numbers::Numbers;
pub(super) use repair::ROUTINES;

/// The first four need no saving.
const POINTERS: [Register; MAX_OPERANDS] = {
    use Register::{R8, R9, R10, R11, R12, R13, R14, R15, RBP, RBX};
    [R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15]
};
const ARGUMENTS: Register = Register::RDI;
const STAGING: Register = Register::RDX;
/// The record arrives here. Then it is the counter of an innermost loop. Other loops count on the stack.
const COUNTER: Register = Register::RCX;
/// These hold parts of an address that no instruction can.
const INDEX: Register = Register::RAX;
const SPARE: Register = Register::RSI;

struct Emitter<'a> {
    code: &'a Code,
    assembler: Assembler,
    allocator: Allocator,
    masks: Masks,
    /// Bytes per vector.
    width: usize,
    numbers: Numbers,
    /// The position of each call of a routine that repairs lanes.
    repairs: Vec<(usize, Unary)>,
}

pub(super) fn emit(code: &Code) -> Result<Vec<u8>> {
    let width = code.registers.lanes * code.registers.size;
    let (assembler, allocator, numbers) = (Assembler::new(width), Allocator::new(code), Numbers::of(code));
    let mut emitter =
        Emitter { code, assembler, allocator, masks: Masks::default(), width, numbers, repairs: Vec::new() };
    emitter.body();
    let Emitter { mut assembler, allocator, numbers, repairs, .. } = emitter;

    let is_used =
        |&(at, register): &(usize, Register)| at < code.pointers || numbers.held.iter().any(|held| held.1 == register);
    let saved = POINTERS.into_iter().enumerate().skip(4).filter(is_used).map(|(_, register)| register);
    let (mut prologue, frame_bytes) = (Assembler::new(width), allocator.frame_bytes());
    saved.clone().for_each(|register| prologue.put(Instruction::with1(X::Push_r64, register)));
    if frame_bytes > 0 {
        frame::open(&mut prologue, frame_bytes);
        assembler.put(Instruction::with2(X::Mov_r64_rm64, Register::RSP, stack(frame_bytes)));
    }
    saved.rev().for_each(|register| assembler.put(Instruction::with1(X::Pop_r64, register)));
    // Cranelift's code uses legacy SSE, which is slow while the upper halves are dirty.
    assembler.put(Ok(Instruction::with(X::VEX_Vzeroupper)));
    assembler.put(Ok(Instruction::with(X::Retnq)));
    repair::append_routines(&mut assembler, repairs, code.registers)?;
    assembler.finish_after(prologue)
}

impl Emitter<'_> {
    fn body(&mut self) {
        let instructions = &self.code.instructions;
        let (mut loops, mut skips) = (Vec::new(), Vec::new());
        for (position, instruction) in instructions.iter().enumerate() {
            self.allocator.start(position);
            // A form has then set the pointer of each operand.
            if self.code.record == Some(position) {
                self.put(Instruction::with2(X::Mov_r64_rm64, POINTERS[position], COUNTER));
                for (place, register) in self.numbers.held.clone() {
                    self.put(Instruction::with2(X::Mov_r64_rm64, register, self.numbers.in_memory(place)));
                }
            }
            // A jump arrives at each of these, with other masks.
            if matches!(instruction, Inst::Loop(..) | Inst::EndLoop | Inst::EndIf) {
                self.masks = Masks::default();
            }
            match *instruction {
                Inst::Point { pointer, argument } => self.put(match argument {
                    Some(argument) => Instruction::with2(
                        X::Mov_r64_rm64,
                        POINTERS[pointer],
                        MemoryOperand::with_base_displ(ARGUMENTS, 8 * argument as i64),
                    ),
                    None => Instruction::with2(X::Mov_r64_rm64, POINTERS[pointer], STAGING),
                }),
                Inst::Advance { pointer, bytes: Amount::Fixed(bytes) } => self.add(POINTERS[pointer], bytes),
                Inst::Advance { pointer, bytes: Amount::Word(place) } => self.put(match self.numbers.register(place) {
                    Some(held) => Instruction::with2(X::Add_r64_rm64, POINTERS[pointer], held),
                    None => Instruction::with2(X::Add_r64_rm64, POINTERS[pointer], self.numbers.in_memory(place)),
                }),
                Inst::Loop(count, may_skip) => {
                    let next_edge =
                        instructions[position + 1..].iter().find(|next| matches!(next, Inst::Loop(..) | Inst::EndLoop));
                    let slot = matches!(next_edge, Some(Inst::Loop(..))).then(|| self.allocator.take_slot());
                    match count {
                        Amount::Fixed(count) => self.set(COUNTER, count),
                        Amount::Word(place) => {
                            self.put(Instruction::with2(X::Mov_r64_rm64, COUNTER, self.numbers.in_memory(place)));
                        }
                    }
                    if let Some(slot) = slot {
                        self.put(Instruction::with2(X::Mov_rm64_r64, stack(slot), COUNTER));
                    }
                    let skip = may_skip.then(|| {
                        self.put(Instruction::with2(X::Test_rm64_r64, COUNTER, COUNTER));
                        self.assembler.jump_ahead_if_zero()
                    });
                    loops.push((self.assembler.label(slot.is_none() && !may_skip), slot, skip));
                }
                Inst::EndLoop => {
                    let (start, slot, skip) = loops.pop().expect("loops are balanced");
                    self.put(match slot {
                        Some(slot) => Instruction::with1(X::Dec_rm64, stack(slot)),
                        None => Instruction::with1(X::Dec_rm64, COUNTER),
                    });
                    self.assembler.jump_back_unless_zero(start);
                    skip.into_iter().for_each(|skip| self.assembler.land(skip));
                    slot.into_iter().for_each(|slot| self.allocator.release_slot(slot));
                }
                Inst::IfAny(value, _) => {
                    self.test(value);
                    skips.push(self.assembler.jump_ahead_if_zero());
                }
                Inst::EndIf => self.assembler.land(skips.pop().expect("conditions are balanced")),
                Inst::Prefetch(address, is_soon) => {
                    let memory = self.memory(address, 0);
                    self.put(Instruction::with1(if is_soon { X::Prefetcht0_m8 } else { X::Prefetcht1_m8 }, memory));
                }
                Inst::Define(target, dtype, op) => self.define(target, dtype, op),
                Inst::Store(value, dtype, ref runs) => self.store(value, dtype, runs),
            }
            self.allocator.end();
        }
    }

    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        self.assembler.put(instruction);
    }

    fn set(&mut self, register: Register, value: i64) {
        self.put(match i32::try_from(value) {
            Ok(value) => Instruction::with2(X::Mov_rm64_imm32, register, value),
            Err(_) => Instruction::with2(X::Mov_r64_imm64, register, value),
        });
    }

    fn add(&mut self, register: Register, value: i64) {
        if let Ok(value) = i32::try_from(value) {
            let code = if i8::try_from(value).is_ok() { X::Add_rm64_imm8 } else { X::Add_rm64_imm32 };
            return self.put(Instruction::with2(code, register, value));
        }
        self.set(SPARE, value);
        self.put(Instruction::with2(X::Add_r64_rm64, register, SPARE));
    }

    /// The operand for `bytes` after `address`. It is valid until the next call.
    fn memory(&mut self, address: Address, bytes: i64) -> MemoryOperand {
        let (base, offset) = (POINTERS[address.pointer], address.offset + bytes);
        let is_near = i32::try_from(offset).is_ok();
        match address.index {
            None if is_near => return MemoryOperand::with_base_displ(base, offset),
            None => self.set(INDEX, offset),
            Some(index) if Some(index.pointer) == self.code.record => {
                let register = self.numbers.register(index.offset).unwrap_or_else(|| {
                    self.put(Instruction::with2(X::Mov_r64_rm64, INDEX, self.numbers.in_memory(index.offset)));
                    INDEX
                });
                return MemoryOperand::with_base_index_scale_displ_size(base, register, index.scale as u32, offset, 1);
            }
            Some(index) => {
                let word = self.memory(index.address(), 0);
                if is_near && matches!(index.scale, 1 | 2 | 4 | 8) {
                    self.put(Instruction::with2(X::Mov_r64_rm64, INDEX, word));
                    return MemoryOperand::with_base_index_scale_displ_size(base, INDEX, index.scale as u32, offset, 1);
                } else if let Ok(scale) = i32::try_from(index.scale) {
                    self.put(Instruction::with3(X::Imul_r64_rm64_imm32, INDEX, word, scale));
                } else {
                    self.put(Instruction::with2(X::Mov_r64_rm64, INDEX, word));
                    self.set(SPARE, index.scale);
                    self.put(Instruction::with2(X::Imul_r64_rm64, INDEX, SPARE));
                }
                if !is_near {
                    self.add(INDEX, offset);
                }
            }
        }
        MemoryOperand::with_base_index_scale_displ_size(base, INDEX, 1, if is_near { offset } else { 0 }, 1)
    }
}

fn stack(slot: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, slot.into())
}
