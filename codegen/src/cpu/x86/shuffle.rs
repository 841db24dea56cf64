//! Selects instructions that move lanes.

use iced_x86::{Code as X, Instruction};

use super::vector::Source;
use super::{Emitter, encodings};
use crate::cpu::leaf::code::Reg;

impl Emitter<'_> {
    pub(super) fn permute(&mut self, target: Reg, x: Reg, order: u64) {
        let (source, per_lane) = (self.source(x), self.code.registers.size / 4);
        let from = |word: usize| (order >> (4 * (word / per_lane)) & 15) as usize * per_lane + word % per_lane;
        // A move within each 128 bits is several times cheaper, and the load unit makes some by itself.
        let first: [usize; 4] = std::array::from_fn(from);
        if (0..self.width / 4).all(|word| first[word % 4] < 4 && from(word) == (word & !3) + first[word % 4]) {
            let target = self.target(target, &[x]);
            let (code, bits) = (
                self.pick(encodings::PERMUTE_WITHIN_SQUARES),
                first.iter().rfold(0, |bits, &word| bits << 2 | word as u32),
            );
            let instruction = match (first, source) {
                ([0, 0, 2, 2] | [1, 1, 3, 3], _) => {
                    self.unary(self.pick(encodings::duplicate_words(first[0] == 1)), target, source)
                }
                ([0, 1, 0, 1], _) => self.unary(self.pick(encodings::DUPLICATE_DOUBLES), target, source),
                (_, Source::Register(source)) => Instruction::with3(code, self.name(target), self.name(source), bits),
                (_, Source::Memory(home)) => Instruction::with3(code, self.name(target), self.at(home), bits),
            };
            return self.put(instruction);
        }
        let (target, indices) = (self.target(target, &[]), self.assembler.constant(|word| from(word) as u32));
        self.put(Instruction::with2(self.pick(encodings::LOAD), self.name(target), indices));
        self.binary(self.pick(encodings::PERMUTE), target, target, source);
    }

    /// Interleaves groups of `words` 32-bit words.
    pub(super) fn interleave(&mut self, target: Reg, x: Reg, y: Reg, words: usize, odd: bool) {
        if words == 2 || (words == 4 && !self.has_masks()) {
            let (target, x, y) = self.operands(target, x, y);
            return match words {
                2 => self.binary(self.pick(encodings::interleave_doubles(odd)), target, x, y),
                _ => self.binary_with(
                    X::VEX_Vperm2f128_ymm_ymm_ymmm256_imm8,
                    self.name(target),
                    x,
                    y,
                    if odd { 0x31 } else { 0x20 },
                ),
            };
        }
        self.find(y);
        let (x, y) = (self.register(x), self.register(y));
        let target = self.target(target, &[]);
        if words == 1 {
            // One of the two already has its words in place.
            let (moved, kept, kept_words) = if odd { (x, y, 0xaaaa) } else { (y, x, 0x5555) };
            let instruction = self.unary(self.pick(encodings::duplicate_words(odd)), target, Source::Register(moved));
            self.put(instruction);
            return self.blend(target, target, Source::Register(kept), kept_words);
        }
        let from = |word: usize| (word / words % 2 * 16 + (word & !words) + usize::from(odd) * words) as u32;
        let indices = self.assembler.constant(from);
        self.put(Instruction::with2(self.pick(encodings::LOAD), self.name(target), indices));
        self.binary(X::EVEX_Vpermi2ps_zmm_k1z_zmm_zmmm512b32, target, x, Source::Register(y));
    }
}
