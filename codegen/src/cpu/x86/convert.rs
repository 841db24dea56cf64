//! Selects instructions that change the type of a vector, or spread narrow elements over its lanes and gather them again.

use einjit_ir::DType;
use iced_x86::{Code as X, Instruction, Register};

use super::{Emitter, encodings};
use crate::cpu::leaf::code::{Op, Reg};

const TO_NEAREST: u32 = 0;
/// What `vpshufb` takes for "a zero".
const NO_BYTE: u8 = 0x80;

impl Emitter<'_> {
    /// The part of `register` that has an element of `stored` for each lane.
    fn packed(&self, register: usize, stored: DType) -> Register {
        (if self.code.registers.lanes * stored.size() > 16 { Register::YMM0 } else { Register::XMM0 }) + register as u32
    }

    /// A load or a broadcast of elements that are narrower than the lanes.
    pub(super) fn load_narrow(&mut self, target: Reg, dtype: DType, op: Op) {
        let (Op::Load(address, count) | Op::Broadcast(address, count)) = op else { unreachable!("it reads memory") };
        let (register, stored, size) = (self.target(target, &[]), address.dtype, self.code.registers.size);
        let vector = self.name(register);
        if count == self.code.registers.lanes {
            let memory = self.memory(address, 0);
            self.put(Instruction::with2(self.pick(encodings::widen(stored, dtype, size)), vector, memory));
        } else {
            if let Op::Load(..) = op {
                self.load_part(register, address, count * stored.size());
            } else {
                let memory = self.memory(address, 0);
                self.put(Instruction::with2(self.pick(encodings::broadcast(count * stored.size())), vector, memory));
            }
            self.widen(register, stored, dtype);
        }
        if dtype.size() < size {
            self.repeat_low_words(register, register);
        }
    }

    fn widen(&mut self, register: usize, stored: DType, dtype: DType) {
        let code = self.pick(encodings::widen(stored, dtype, self.code.registers.size));
        self.put(Instruction::with2(code, self.name(register), self.packed(register, stored)));
    }

    fn repeat_low_words(&mut self, target: usize, source: usize) {
        self.put(Instruction::with2(
            self.pick(encodings::duplicate_words(false)),
            self.name(target),
            self.name(source),
        ));
    }

    /// Puts the lanes of `source` side by side in `target`, as elements of `stored`.
    pub(super) fn narrow(&mut self, target: usize, source: usize, dtype: DType, stored: DType) {
        let (packed, vector, size) = (self.packed(target, stored), self.name(source), self.code.registers.size);
        let instruction = match (dtype, stored) {
            (DType::F32, DType::F16) => Instruction::with3(self.pick(encodings::TO_HALVES), packed, vector, TO_NEAREST),
            (DType::F64, DType::F32) => Instruction::with2(self.pick(encodings::TO_SINGLES), packed, vector),
            (DType::F64, _) => Instruction::with2(self.pick(encodings::DOUBLES_TO_INTEGERS), packed, vector),
            _ if self.has_masks() => Instruction::with2(encodings::truncate(size, stored.size()), packed, vector),
            _ => {
                // Each half of the vector puts its own bytes in their places, and zeros in the other's.
                let from = |byte: usize| {
                    let from = byte % 16 / stored.size() * size + byte % stored.size();
                    if from / 16 == byte / 16 { (from % 16) as u8 } else { NO_BYTE }
                };
                let order =
                    self.assembler.constant(|word| u32::from_le_bytes(std::array::from_fn(|at| from(4 * word + at))));
                self.put(Instruction::with3(X::VEX_Vpshufb_ymm_ymm_ymmm256, self.name(target), vector, order));
                let upper = Register::XMM0 + self.upper_half(target) as u32;
                Instruction::with3(X::VEX_Vpor_xmm_xmm_xmmm128, packed, packed, upper)
            }
        };
        self.put(instruction);
    }

    pub(super) fn convert(&mut self, target: Reg, x: Reg, from: DType, to: DType) {
        let (source, target) = (self.register(x), self.target(target, &[x]));
        match (from, to) {
            (DType::U64, _) => self.repeat_low_words(target, source),
            (_, DType::I64) => self.put(Instruction::with2(
                X::EVEX_Vcvttpd2qq_zmm_k1z_zmmm512b64_sae,
                self.name(target),
                self.name(source),
            )),
            (DType::F64, _) => {
                self.narrow(target, source, from, to);
                self.widen(target, DType::F32, DType::F32);
                self.repeat_low_words(target, target);
            }
            (_, DType::F64) => {
                self.narrow(target, source, from, from);
                self.widen(target, from, to);
            }
            _ => {
                let code = self.pick(if to == DType::F32 { encodings::FROM_INTEGERS } else { encodings::TO_INTEGERS });
                self.put(Instruction::with2(code, self.name(target), self.name(source)));
            }
        }
    }

    pub(super) fn round_to_half(&mut self, target: Reg, x: Reg) {
        let (source, target) = (self.register(x), self.target(target, &[x]));
        self.narrow(target, source, DType::F32, DType::F16);
        self.widen(target, DType::F16, DType::F32);
    }
}
