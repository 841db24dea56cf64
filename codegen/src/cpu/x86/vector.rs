//! Selects instructions for a leaf's vector operations.

use einjit_ir::{CompareOp, DType};
use iced_x86::{Code as X, IcedError, Instruction, MemoryOperand, Register};

use super::allocate::Home;
use super::encodings::{self, Pair};
use super::{Emitter, stack};
use crate::cpu::leaf::code::{Arithmetic, Op, Reg};

/// An instruction's last source, which may be in memory.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Register(usize),
    Memory(Home),
}

/// The truth table of `if a { b } else { c }`.
const SELECT_BITS: u32 = 0xca;
/// The table with which `vfixupimm` takes a NaN from its source, and leaves any other lane as it is.
const NAN_FROM_SOURCE: u64 = 0x22;
/// The bit that turns a predicate into its opposite.
const NEGATED: u32 = 4;

impl Emitter<'_> {
    pub(super) fn has_masks(&self) -> bool {
        self.code.registers.has_masks()
    }

    pub(super) fn pick(&self, pair: Pair) -> X {
        pair[usize::from(self.has_masks())]
    }

    pub(super) fn name(&self, register: usize) -> Register {
        (if self.has_masks() { Register::ZMM0 } else { Register::YMM0 }) + register as u32
    }

    pub(super) fn at(&mut self, home: Home) -> MemoryOperand {
        match home {
            Home::Constant(bits, size) => self.assembler.constant(|word| {
                u32::from_le_bytes(std::array::from_fn(|byte| bits.to_le_bytes()[(4 * word + byte) % size]))
            }),
            Home::Operand(address) => self.memory(address, 0),
            Home::Stack(slot) => stack(slot),
        }
    }

    pub(super) fn temporary(&mut self) -> usize {
        let (register, spill) = self.allocator.claim();
        if let Some(slot) = spill {
            self.put(Instruction::with2(self.pick(encodings::STORE), stack(slot), self.name(register)));
        }
        register
    }

    pub(super) fn find(&mut self, value: Reg) -> Source {
        match self.allocator.find(value) {
            Ok(register) => Source::Register(register),
            Err(home) => Source::Memory(home.expect("a value is defined before its use")),
        }
    }

    pub(super) fn register(&mut self, value: Reg) -> usize {
        match self.find(value) {
            Source::Register(register) => register,
            memory => {
                let register = self.temporary();
                self.copy(register, memory);
                self.allocator.assign(value, register);
                register
            }
        }
    }

    /// A value stays in memory if it is a constant or has no later use.
    pub(super) fn source(&mut self, value: Reg) -> Source {
        match self.find(value) {
            Source::Memory(Home::Operand(_)) if !self.allocator.dies(value) => Source::Register(self.register(value)),
            source => source,
        }
    }

    /// `x` and `y` in the order that lets an operation that does not care read the second from memory.
    fn commuted(&mut self, x: Reg, y: Reg) -> (Reg, Reg) {
        let mut stays = |value| matches!(self.find(value), Source::Memory(home) if self.allocator.dies(value) || matches!(home, Home::Constant(..)));
        if stays(x) && !stays(y) { (y, x) } else { (x, y) }
    }

    /// The register for `target`: its own if it is a total, else that of one of `sources` that dies, else a free one.
    pub(super) fn target(&mut self, target: Reg, sources: &[Reg]) -> usize {
        let own = self.allocator.find(target).ok();
        let mut dying = sources.iter().copied();
        let register = own.or_else(|| {
            dying.find_map(|source| self.allocator.find(source).ok().filter(|_| self.allocator.dies(source)))
        });
        let register = register.unwrap_or_else(|| self.temporary());
        self.allocator.assign(target, register);
        register
    }

    pub(super) fn unary(&mut self, code: X, target: usize, source: Source) -> Result<Instruction, IcedError> {
        match source {
            Source::Register(source) => Instruction::with2(code, self.name(target), self.name(source)),
            Source::Memory(home) => Instruction::with2(code, self.name(target), self.at(home)),
        }
    }

    fn copy(&mut self, target: usize, source: Source) {
        let instruction = match source {
            Source::Register(source) if source == target => return,
            Source::Memory(Home::Constant(0, _)) => {
                return self.binary(self.pick(encodings::XOR), target, target, Source::Register(target));
            }
            _ => self.unary(self.pick(encodings::LOAD), target, source),
        };
        self.put(instruction);
    }

    fn encode(
        &mut self,
        code: X,
        target: Register,
        x: usize,
        y: Source,
        immediate: Option<u32>,
    ) -> Result<Instruction, IcedError> {
        let x = self.name(x);
        match (y, immediate) {
            (Source::Register(y), None) => Instruction::with3(code, target, x, self.name(y)),
            (Source::Memory(y), None) => Instruction::with3(code, target, x, self.at(y)),
            (Source::Register(y), Some(immediate)) => Instruction::with4(code, target, x, self.name(y), immediate),
            (Source::Memory(y), Some(immediate)) => Instruction::with4(code, target, x, self.at(y), immediate),
        }
    }

    pub(super) fn binary(&mut self, code: X, target: usize, x: usize, y: Source) {
        let instruction = self.encode(code, self.name(target), x, y, None);
        self.put(instruction);
    }

    pub(super) fn binary_with(&mut self, code: X, target: Register, x: usize, y: Source, immediate: u32) {
        let instruction = self.encode(code, target, x, y, Some(immediate));
        self.put(instruction);
    }

    /// The registers of `target = x op y`.
    pub(super) fn operands(&mut self, target: Reg, x: Reg, y: Reg) -> (usize, usize, Source) {
        self.find(y);
        let (first, second) = (self.register(x), self.source(y));
        (self.target(target, &[x, y]), first, second)
    }

    /// Emits `instruction` for these `elements` only. AVX-512.
    pub(super) fn masked(&mut self, elements: u64, zeroing: bool, instruction: Result<Instruction, IcedError>) {
        let (mask, is_loaded) = self.masks.register_for(elements);
        if !is_loaded {
            let bits = self.assembler.constant(|word| (elements >> (word % 2 * 32)) as u32);
            self.put(Instruction::with2(X::VEX_Kmovq_kr_km64, mask, bits));
        }
        self.put(instruction.map(|mut instruction| {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zeroing);
            instruction
        }));
    }

    /// `target = y` in the 32-bit `words`, and `x` in the others.
    pub(super) fn blend(&mut self, target: usize, x: usize, y: Source, words: u32) {
        if self.has_masks() {
            let instruction = self.encode(X::EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, self.name(target), x, y, None);
            self.masked((words & 0xffff).into(), false, instruction);
        } else {
            self.binary_with(X::VEX_Vblendps_ymm_ymm_ymmm256_imm8, self.name(target), x, y, words & 0xff);
        }
    }

    pub(super) fn define(&mut self, target: Reg, dtype: DType, op: Op) {
        let (size, lanes) = (self.code.registers.size, self.code.registers.lanes);
        match op {
            Op::Constant(bits) if self.allocator.is_total(target) => {
                let register = self.target(target, &[]);
                self.copy(register, Source::Memory(Home::Constant(bits, dtype.size())));
            }
            // These are read where they are first used, often as part of that instruction.
            Op::Constant(bits) => self.allocator.set_home(target, Home::Constant(bits, dtype.size())),
            Op::Load(address, _) | Op::Broadcast(address, _) if address.dtype.size() < size => {
                self.load_narrow(target, dtype, op)
            }
            Op::Load(address, count) if count == lanes => self.allocator.set_home(target, Home::Operand(address)),
            Op::Load(address, count) => {
                let register = self.target(target, &[]);
                self.load_part(register, address, count * size);
            }
            Op::Broadcast(address, count) => {
                let register = self.target(target, &[]);
                let instruction = self.unary(
                    self.pick(encodings::broadcast(count * size)),
                    register,
                    Source::Memory(Home::Operand(address)),
                );
                self.put(instruction);
            }
            Op::Blend(x, y, mask) => {
                let (target, x, y) = self.operands(target, x, y);
                self.blend(
                    target,
                    x,
                    y,
                    (0..self.width / 4).map(|word| u32::from(mask >> (word * 4 / size) & 1) << word).sum(),
                );
            }
            Op::Permute(x, order) => self.permute(target, x, order),
            Op::Interleave { x, y, lanes, odd } => self.interleave(target, x, y, lanes * size / 4, odd),
            Op::Arithmetic(op, x, y) => {
                use Arithmetic::{Add, And, Multiply, MultiplyLowWords, Or, Xor};
                let commutes = matches!(op, Add | Multiply | MultiplyLowWords | And | Or | Xor);
                let (x, y) = if commutes { self.commuted(x, y) } else { (x, y) };
                let (target, x, y) = self.operands(target, x, y);
                self.binary(encodings::arithmetic(op, dtype).map_or(X::INVALID, |pair| self.pick(pair)), target, x, y);
            }
            Op::MultiplyAdd(x, y, z) => self.multiply_add(target, dtype, x, y, z),
            Op::Sqrt(x) => {
                let source = self.source(x);
                let target = self.target(target, &[x]);
                let instruction = self.unary(self.pick(encodings::sqrt(dtype)), target, source);
                self.put(instruction);
            }
            Op::ShiftLeft(x, bits) | Op::ShiftRight(x, bits) => {
                let pair = if matches!(op, Op::ShiftLeft(..)) {
                    encodings::shift_left(dtype)
                } else {
                    encodings::shift_right(dtype)
                };
                let source = self.register(x);
                let target = self.target(target, &[x]);
                self.put(Instruction::with3(self.pick(pair), self.name(target), self.name(source), bits));
            }
            Op::Compare(op, x, y) if !dtype.is_float() && !self.has_masks() => {
                let (target, x, y) = self.operands(target, x, y);
                self.binary(encodings::compare_integers(op, dtype), target, x, y);
            }
            Op::Compare(op, x, y) => {
                let (target, x, y) = self.operands(target, x, y);
                let (code, predicate) = encodings::predicate(op, dtype)
                    .map_or((X::INVALID, 0), |bits| (self.pick(encodings::compare(dtype)), bits));
                self.binary_with(
                    code,
                    if self.has_masks() { Register::K1 } else { self.name(target) },
                    x,
                    y,
                    predicate,
                );
                if self.has_masks() {
                    self.put(Instruction::with2(encodings::mask_to_vector(dtype), self.name(target), Register::K1));
                }
            }
            Op::Select(mask, x, y) => self.select(target, mask, x, y),
            Op::Repair(op, arguments) => self.repair(target, op, arguments),
            Op::Choose(op, arguments) => self.choose(target, dtype, op, arguments),
            Op::KeepNan(x, y) => {
                self.find(x);
                let (tested, plain) = (self.register(y), self.find(x));
                let target = self.target(target, &[x]);
                self.copy(target, plain);
                let table = Source::Memory(Home::Constant(NAN_FROM_SOURCE, dtype.size()));
                self.binary_with(encodings::fix_up(dtype), self.name(target), tested, table, 0);
            }
            Op::Convert(x, from) => self.convert(target, x, from, dtype),
            Op::RoundToHalf(x) => self.round_to_half(target, x),
            Op::Circular(..) => self.put(Ok(Instruction::with(X::INVALID))),
        }
    }

    fn multiply_add(&mut self, target: Reg, dtype: DType, x: Reg, y: Reg, z: Reg) {
        let (x, y) = self.commuted(x, y);
        let mut is_spent = |value| matches!(self.find(value), Source::Register(_)) && self.allocator.dies(value);
        let (z_is_spent, x_is_spent, y_is_spent) = (is_spent(z) || target == z, is_spent(x), is_spent(y));
        if !z_is_spent && (x_is_spent || y_is_spent) {
            let (spent, other) = if x_is_spent { (x, y) } else { (y, x) };
            let (other, addend) = (self.register(other), self.source(z));
            let target = self.target(target, &[spent]);
            return self.binary(self.pick(encodings::multiply_then_add(dtype)), target, other, addend);
        }
        let (first, second, addend) = (self.register(x), self.source(y), self.find(z));
        let target = self.target(target, &[z]);
        self.copy(target, addend);
        self.binary(self.pick(encodings::multiply_add_to(dtype)), target, first, second);
    }

    fn select(&mut self, target: Reg, mask: Reg, x: Reg, y: Reg) {
        for value in [mask, x, y] {
            self.find(value);
        }
        if self.has_masks() {
            assert!(target != x && target != y, "the mask would overwrite a running total");
            let (first, second, condition) = (self.register(x), self.source(y), self.find(mask));
            let target = self.target(target, &[mask]);
            self.copy(target, condition);
            return self.binary_with(
                X::EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8,
                self.name(target),
                first,
                second,
                SELECT_BITS,
            );
        }
        let (condition, otherwise, chosen) = (self.register(mask), self.register(y), self.source(x));
        let target = self.target(target, &[mask, x, y]);
        let [target, otherwise, condition] = [target, otherwise, condition].map(|register| self.name(register));
        let code = if self.code.registers.is_narrow() {
            X::VEX_Vpblendvb_ymm_ymm_ymmm256_ymm
        } else {
            X::VEX_Vblendvps_ymm_ymm_ymmm256_ymm
        };
        let instruction = match chosen {
            Source::Register(chosen) => Instruction::with4(code, target, otherwise, self.name(chosen), condition),
            Source::Memory(home) => Instruction::with4(code, target, otherwise, self.at(home), condition),
        };
        self.put(instruction);
    }

    fn choose(&mut self, target: Reg, dtype: DType, op: CompareOp, [a, b, x, y]: [Reg; 4]) {
        for value in [a, b, x, y] {
            self.find(value);
        }
        let (otherwise, chosen) = self.commuted(y, x);
        let (code, predicate) =
            encodings::predicate(op, dtype).map_or((X::INVALID, 0), |bits| (encodings::compare(dtype)[1], bits));
        let (first, second) = (self.register(a), self.source(b));
        self.binary_with(code, Register::K1, first, second, if chosen == x { predicate } else { predicate ^ NEGATED });
        let (target, otherwise, chosen) = self.operands(target, otherwise, chosen);
        let blend = self.encode(encodings::blend(dtype), self.name(target), otherwise, chosen, None);
        self.put(blend.map(|mut blend| {
            blend.set_op_mask(Register::K1);
            blend
        }));
    }

    /// Sets the zero flag if all bits of `value` are zero.
    pub(super) fn test(&mut self, value: Reg) {
        let register = self.register(value);
        let vector = self.name(register);
        if self.has_masks() {
            self.put(Instruction::with3(X::EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, Register::K1, vector, vector));
            self.put(Instruction::with2(X::VEX_Kortestw_kr_kr, Register::K1, Register::K1));
        } else {
            self.put(Instruction::with2(X::VEX_Vptest_ymm_ymmm256, vector, vector));
        }
    }
}
