//! Selects instructions that store a vector, or load a part of one, and touch no other memory.

use std::ops::Range;

use einjit_ir::DType;
use iced_x86::{Code as X, Instruction, Register};

use super::{Emitter, encodings};
use crate::cpu::lanes::aligned_parts;
use crate::cpu::leaf::code::{Address, Reg, Run};

impl Emitter<'_> {
    /// Loads the first `bytes`, and zeros.
    pub(super) fn load_part(&mut self, target: usize, address: Address, bytes: usize) {
        if !bytes.is_multiple_of(4) {
            return self.load_bytes(target, address, bytes);
        }
        let (vector, low, memory) = (self.name(target), Register::XMM0 + target as u32, self.memory(address, 0));
        let words = bytes / 4;
        let instruction = match words {
            1 => Instruction::with2(self.pick(encodings::LOAD_32), low, memory),
            2 => Instruction::with2(self.pick(encodings::LOAD_64), low, memory),
            4 => Instruction::with2(self.pick(encodings::LOAD_128), low, memory),
            8 => Instruction::with2(X::EVEX_Vmovups_ymm_k1z_ymmm256, Register::YMM0 + target as u32, memory),
            _ if self.has_masks() => {
                return self.masked((1 << words) - 1, true, Instruction::with2(encodings::LOAD[1], vector, memory));
            }
            _ => {
                let mask = self.assembler.constant(|word| if word < words { u32::MAX } else { 0 });
                self.put(Instruction::with2(encodings::LOAD[0], vector, mask));
                Instruction::with3(X::VEX_Vmaskmovps_ymm_ymm_m256, vector, vector, memory)
            }
        };
        self.put(instruction);
    }

    fn load_bytes(&mut self, target: usize, address: Address, bytes: usize) {
        if self.has_masks() {
            let (vector, memory) = (self.name(target), self.memory(address, 0));
            return self.masked(
                (1 << bytes) - 1,
                true,
                Instruction::with2(X::EVEX_Vmovdqu8_zmm_k1z_zmmm512, vector, memory),
            );
        }
        let (vector, low) = (self.name(target), Register::XMM0 + target as u32);
        if bytes > 16 {
            self.load_bytes(target, Address { offset: address.offset + 16, ..address }, bytes - 16);
            let (insert, memory) = (X::VEX_Vinserti128_ymm_ymm_xmmm128_imm8, self.memory(address, 0));
            self.assembler.put(Instruction::with4(insert, vector, vector, low, 1));
            return self.put(Instruction::with4(insert, vector, vector, memory, 0));
        }
        self.put(Instruction::with3(X::VEX_Vpxor_xmm_xmm_xmmm128, low, low, low));
        for part in aligned_parts(0..bytes) {
            let code = match part.len() {
                1 => X::VEX_Vpinsrb_xmm_xmm_r32m8_imm8,
                2 => X::VEX_Vpinsrw_xmm_xmm_r32m16_imm8,
                4 => X::VEX_Vpinsrd_xmm_xmm_rm32_imm8,
                _ => X::VEX_Vpinsrq_xmm_xmm_rm64_imm8,
            };
            let memory = self.memory(address, part.start as i64);
            self.put(Instruction::with4(code, low, low, memory, (part.start / part.len()) as u32));
        }
    }

    fn store_bytes(&mut self, register: usize, address: Address, bytes: Range<usize>) {
        if self.has_masks() {
            let (vector, memory) = (self.name(register), self.memory(address, -(bytes.start as i64)));
            let store = Instruction::with2(X::EVEX_Vmovdqu8_zmmm512_k1z_zmm, memory, vector);
            return self.masked(((1 << bytes.len()) - 1) << bytes.start, false, store);
        }
        if bytes.end > 16 {
            // Only narrow lanes reach so far, and they are stored from the first.
            self.store_aligned_parts(register, &mut None, address, 0..4);
            let upper = self.upper_half(register);
            return self.store_bytes(upper, Address { offset: address.offset + 16, ..address }, 0..bytes.end - 16);
        }
        for part in aligned_parts(bytes.clone()) {
            let code = match part.len() {
                1 => X::VEX_Vpextrb_r32m8_xmm_imm8,
                2 => X::VEX_Vpextrw_r32m16_xmm_imm8,
                4 => X::VEX_Vpextrd_rm32_xmm_imm8,
                _ => X::VEX_Vpextrq_rm64_xmm_imm8,
            };
            let (low, memory) =
                (Register::XMM0 + register as u32, self.memory(address, (part.start - bytes.start) as i64));
            self.put(Instruction::with3(code, memory, low, (part.start / part.len()) as u32));
        }
    }

    pub(super) fn store(&mut self, value: Reg, dtype: DType, runs: &[Run]) {
        let (mut register, stored) = (self.register(value), runs[0].address.dtype);
        if stored.size() < self.code.registers.size {
            let packed = self.temporary();
            self.narrow(packed, register, dtype, stored);
            register = packed;
        }
        let mut upper_half = None;
        for run in runs {
            let bytes = run.first * stored.size()..(run.first + run.lanes) * stored.size();
            let words = bytes.start / 4..bytes.end / 4;
            if run.gaps != 0 {
                let (memory, size) = (self.memory(run.address, 0), stored.size());
                let kept = (0..bytes.end).filter(|byte| run.gaps >> (byte / size) & 1 == 0).map(|byte| 1 << byte).sum();
                self.masked(
                    kept,
                    false,
                    Instruction::with2(X::EVEX_Vmovdqu8_zmmm512_k1z_zmm, memory, self.name(register)),
                );
            } else if !(bytes.start | bytes.end).is_multiple_of(4) {
                self.store_bytes(register, run.address, bytes);
            } else if 4 * words.len() == self.width {
                let memory = self.memory(run.address, 0);
                self.put(Instruction::with2(self.pick(encodings::STORE), memory, self.name(register)));
            } else if self.has_masks() {
                self.store_wide_part(register, run.address, words);
            } else {
                self.store_aligned_parts(register, &mut upper_half, run.address, words);
            }
        }
    }

    /// A masked store is the last choice: it is as slow as a whole one, which mostly straddles two lines.
    fn store_wide_part(&mut self, register: usize, address: Address, words: Range<usize>) {
        let vector = self.name(register);
        let low = match (words.start, words.len()) {
            (0, 1) => Some((X::EVEX_Vmovss_m32_k1_xmm, Register::XMM0)),
            (0, 2) => Some((X::EVEX_Vmovsd_m64_k1_xmm, Register::XMM0)),
            (0, 4) => Some((X::EVEX_Vmovups_xmmm128_k1z_xmm, Register::XMM0)),
            (0, 8) => Some((X::EVEX_Vmovups_ymmm256_k1z_ymm, Register::YMM0)),
            _ => None,
        };
        if let Some((code, first)) = low {
            let memory = self.memory(address, 0);
            return self.put(Instruction::with2(code, memory, first + register as u32));
        }
        let extract = match (words.len(), words.start % words.len()) {
            (4, 0) => X::EVEX_Vextractf32x4_xmmm128_k1z_zmm_imm8,
            (8, 0) => X::EVEX_Vextractf32x8_ymmm256_k1z_zmm_imm8,
            (count, _) => {
                let store =
                    Instruction::with2(encodings::STORE[1], self.memory(address, -4 * words.start as i64), vector);
                return self.masked(((1 << count) - 1) << words.start, false, store);
            }
        };
        let memory = self.memory(address, 0);
        self.put(Instruction::with3(extract, memory, vector, (words.start / words.len()) as u32));
    }

    /// AVX2's masked stores are slow on AMD.
    fn store_aligned_parts(
        &mut self,
        register: usize,
        upper_half: &mut Option<usize>,
        address: Address,
        words: Range<usize>,
    ) {
        for part in aligned_parts(words.clone()) {
            let half = if part.start < 4 || part.len() == 4 {
                register
            } else {
                *upper_half.get_or_insert_with(|| self.upper_half(register))
            };
            let (half, memory) =
                (Register::XMM0 + half as u32, self.memory(address, 4 * (part.start - words.start) as i64));
            self.put(match (part.len(), part.start % 4) {
                (4, _) if part.start == 4 => {
                    Instruction::with3(X::VEX_Vextractf128_xmmm128_ymm_imm8, memory, self.name(register), 1)
                }
                (4, _) => Instruction::with2(X::VEX_Vmovups_xmmm128_xmm, memory, half),
                (2, 0) => Instruction::with2(X::VEX_Vmovlps_m64_xmm, memory, half),
                (2, _) => Instruction::with2(X::VEX_Vmovhps_m64_xmm, memory, half),
                (_, 0) => Instruction::with2(X::VEX_Vmovss_m32_xmm, memory, half),
                (_, word) => Instruction::with3(X::VEX_Vextractps_rm32_xmm_imm8, memory, half, word as u32),
            });
        }
    }

    pub(super) fn upper_half(&mut self, register: usize) -> usize {
        let half = self.temporary();
        self.put(Instruction::with3(
            X::VEX_Vextractf128_xmmm128_ymm_imm8,
            Register::XMM0 + half as u32,
            self.name(register),
            1,
        ));
        half
    }
}
