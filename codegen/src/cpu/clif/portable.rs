//! Emits a leaf through Cranelift, as 128-bit vectors or as scalar code. It is the whole back end off x86-64.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8X16, I16X8, I64};
use cranelift_codegen::ir::{ConstantData, Endianness, Function, InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::Variable;
use einjit_ir::{CompareOp, DType, Result};

use super::{Writer, circular, fmod, function, signature, target};
use crate::cpu::lanes::aligned_parts;
use crate::cpu::leaf::code::{Address, Arithmetic, Code, Inst, Op, Reg, Run};
use crate::kernel::MAX_OPERANDS;

struct Emitter<'a, 'b> {
    w: &'a mut Writer<'b>,
    lanes: usize,
    pointers: [Variable; MAX_OPERANDS],
    registers: Vec<Option<Variable>>,
}

pub(in crate::cpu) fn build(code: &Code) -> Result<Function> {
    function(signature(&target()?, 4), |w, parameters| {
        let pointers = std::array::from_fn(|_| w.b.declare_var(I64));
        let mut emitter =
            Emitter { w, lanes: code.registers.lanes, pointers, registers: vec![None; code.virtual_registers] };
        emitter.body(code, parameters[0], parameters[2]);
        Vec::new()
    })
}

/// Operands may have any alignment.
fn unaligned() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

fn integer(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).expect("elements have 1, 2, 4 or 8 bytes")
}

fn scalar_type(dtype: DType) -> Type {
    match dtype {
        DType::F32 => F32,
        DType::F64 => F64,
        _ => integer(dtype.size()),
    }
}

/// 128 bits of `lane`.
fn vector_of(lane: Type) -> Type {
    lane.by(16 / lane.bytes()).expect("every scalar type has a 128-bit vector")
}

impl Emitter<'_, '_> {
    fn body(&mut self, code: &Code, arguments: Value, staging: Value) {
        let (mut loops, mut skips) = (Vec::new(), Vec::new());
        for instruction in &code.instructions {
            match *instruction {
                Inst::Point { pointer, argument } => {
                    let address = argument.map_or(staging, |argument| self.w.get(arguments, argument));
                    self.w.b.def_var(self.pointers[pointer], address);
                }
                Inst::Advance { pointer, bytes, .. } => {
                    let old = self.w.b.use_var(self.pointers[pointer]);
                    let new = self.w.plus(old, bytes);
                    self.w.b.def_var(self.pointers[pointer], new);
                }
                Inst::Loop(count, _) => {
                    let (left, count, head) =
                        (self.w.b.declare_var(I64), self.w.word(count as i64), self.w.b.create_block());
                    self.w.b.def_var(left, count);
                    self.w.go_on(head);
                    loops.push((left, head));
                }
                Inst::EndLoop => {
                    let ((left, head), after) = (loops.pop().expect("loops are balanced"), self.w.b.create_block());
                    let old = self.w.b.use_var(left);
                    let new = self.w.plus(old, -1);
                    self.w.b.def_var(left, new);
                    self.w.b.ins().brif(new, head, &[], after, &[]);
                    self.w.b.switch_to_block(after);
                }
                Inst::IfAny(value, dtype) => {
                    let bits = self.get(value, self.register_type(dtype));
                    let any = if self.lanes > 1 { self.w.b.ins().vany_true(bits) } else { bits };
                    skips.push(self.w.begin_if(any));
                }
                Inst::EndIf => self.w.go_on(skips.pop().expect("conditions are balanced")),
                // Cranelift has no prefetch.
                Inst::Prefetch(_) => {}
                Inst::Define(target, dtype, op) => {
                    let value = self.compute(dtype, op);
                    // A total keeps the type of its first definition.
                    let ty = self.registers[target as usize]
                        .map_or(self.w.b.func.dfg.value_type(value), |_| self.register_type(dtype));
                    let variable = *self.registers[target as usize].get_or_insert_with(|| self.w.b.declare_var(ty));
                    let value = self.reinterpret(value, ty);
                    self.w.b.def_var(variable, value);
                }
                Inst::Store(value, dtype, ref runs) => runs.iter().for_each(|run| self.store(value, dtype, run)),
            }
        }
    }

    fn register_type(&self, dtype: DType) -> Type {
        if self.lanes > 1 { vector_of(scalar_type(dtype)) } else { scalar_type(dtype) }
    }

    fn reinterpret(&mut self, value: Value, ty: Type) -> Value {
        if self.w.b.func.dfg.value_type(value) == ty {
            return value;
        }
        self.w.b.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn raw(&mut self, register: Reg) -> Value {
        self.w.b.use_var(self.registers[register as usize].expect("a value is defined before its use"))
    }

    fn get(&mut self, register: Reg, ty: Type) -> Value {
        let value = self.raw(register);
        self.reinterpret(value, ty)
    }

    fn address(&mut self, address: Address, bytes: usize) -> (Value, i32) {
        let mut base = self.w.b.use_var(self.pointers[address.pointer]);
        if let Some(index) = address.index {
            let word = self.load(I64, Address { pointer: index.pointer, offset: index.offset, index: None }, 0);
            base = self.w.step(base, word, index.scale);
        }
        let offset = address.offset + bytes as i64;
        i32::try_from(offset).map_or_else(|_| (self.w.plus(base, offset), 0), |offset| (base, offset))
    }

    fn load(&mut self, ty: Type, address: Address, bytes: usize) -> Value {
        let (base, offset) = self.address(address, bytes);
        self.w.b.ins().load(ty, unaligned(), base, offset)
    }

    fn store(&mut self, value: Reg, dtype: DType, run: &Run) {
        for part in aligned_parts(run.first..run.first + run.lanes) {
            let bits = if part.len() == self.lanes {
                self.raw(value)
            } else {
                let words = self.get(value, vector_of(integer(part.len() * dtype.size())));
                self.w.b.ins().extractlane(words, (part.start / part.len()) as u8)
            };
            let (base, offset) = self.address(run.address, (part.start - run.first) * dtype.size());
            self.w.b.ins().store(unaligned(), bits, base, offset);
        }
    }

    fn vector_constant(&mut self, ty: Type, byte: impl Fn(usize) -> u8) -> Value {
        let constant =
            self.w.b.func.dfg.constants.insert(ConstantData::from(&std::array::from_fn::<u8, 16, _>(byte)[..]));
        self.w.b.ins().vconst(ty, constant)
    }

    fn compute(&mut self, dtype: DType, op: Op) -> Value {
        let (ty, size) = (self.register_type(dtype), dtype.size());
        match op {
            Op::Constant(bits) if self.lanes > 1 => self.vector_constant(ty, |byte| bits.to_le_bytes()[byte % size]),
            Op::Constant(bits) => match dtype {
                DType::F32 => self.w.b.ins().f32const(f32::from_bits(bits as u32)),
                DType::F64 => self.w.b.ins().f64const(f64::from_bits(bits)),
                _ => self.w.b.ins().iconst(ty, bits as i64),
            },
            // In a type that no operation takes. Cranelift would otherwise fold the load into an SSE comparison, which
            // faults on an unaligned address.
            Op::Load(address, lanes) if lanes == self.lanes && lanes > 1 => self.load(I16X8, address, 0),
            Op::Load(address, 1) => {
                let value = self.load(ty, address, 0);
                if dtype == DType::Bool { self.w.b.ins().icmp_imm_u(IntCC::NotEqual, value, 0) } else { value }
            }
            Op::Load(address, lanes) => {
                let pair = self.load(F64, address, 0);
                let vector = self.w.b.ins().scalar_to_vector(vector_of(F64), pair);
                if lanes == 2 {
                    return vector;
                }
                let (vector, third) = (self.reinterpret(vector, vector_of(F32)), self.load(F32, address, 8));
                self.w.b.ins().insertlane(vector, third, 2)
            }
            Op::Broadcast(address, lanes) => {
                let part = if lanes * size == 4 { F32 } else { F64 };
                let value = self.load(part, address, 0);
                self.w.b.ins().splat(vector_of(part), value)
            }
            Op::Blend(x, y, mask) => {
                let (mask, x, y) = (
                    self.vector_constant(ty, |byte| if mask >> (byte / size) & 1 == 1 { 0xff } else { 0 }),
                    self.get(x, ty),
                    self.get(y, ty),
                );
                self.w.b.ins().bitselect(mask, y, x)
            }
            Op::Permute(..) | Op::Choose(..) | Op::KeepNan(..) | Op::Repair(..) => {
                unreachable!("only wider vectors have these")
            }
            Op::Interleave { x, y, lanes, odd } => {
                let group = lanes * size;
                let from: [u8; 16] = std::array::from_fn(|byte| {
                    (byte / group % 2 * 16 + (byte & !group) + usize::from(odd) * group) as u8
                });
                let (x, y, from) = (
                    self.get(x, I8X16),
                    self.get(y, I8X16),
                    self.w.b.func.dfg.immediates.push(ConstantData::from(&from[..])),
                );
                self.w.b.ins().shuffle(x, y, from)
            }
            Op::Arithmetic(op, x, y) => {
                let (x, y) = (self.get(x, ty), self.get(y, ty));
                self.arithmetic(op, dtype, x, y)
            }
            Op::MultiplyAdd(x, y, z) => {
                let [x, y, z] = [x, y, z].map(|register| self.get(register, ty));
                if cfg!(target_arch = "aarch64") {
                    return self.w.b.ins().fma(x, y, z);
                }
                let product = self.w.b.ins().fmul(x, y);
                self.w.b.ins().fadd(z, product)
            }
            Op::Sqrt(x) => {
                let x = self.get(x, ty);
                self.w.b.ins().sqrt(x)
            }
            Op::ShiftLeft(x, bits) | Op::ShiftRight(x, bits) => {
                let (x, bits) = (self.get(x, ty), self.w.word(bits.into()));
                if matches!(op, Op::ShiftLeft(..)) {
                    self.w.b.ins().ishl(x, bits)
                } else {
                    self.w.b.ins().ushr(x, bits)
                }
            }
            Op::Compare(op, x, y) => {
                let (x, y) = (self.get(x, ty), self.get(y, ty));
                self.compare(op, dtype, x, y)
            }
            Op::Select(mask, x, y) => {
                let (mask, x, y) = (self.raw(mask), self.get(x, ty), self.get(y, ty));
                self.select(mask, x, y)
            }
            Op::Convert(x, from) => {
                let x = self.get(x, scalar_type(from));
                self.convert(x, from, dtype)
            }
            Op::Circular(op, x) => {
                let x = self.get(x, F64);
                circular::emit(self.w, op, x)
            }
        }
    }

    fn select(&mut self, mask: Value, x: Value, y: Value) -> Value {
        if self.lanes == 1 {
            return self.w.b.ins().select(mask, x, y);
        }
        let mask = self.reinterpret(mask, self.w.b.func.dfg.value_type(x));
        self.w.b.ins().bitselect(mask, x, y)
    }

    fn arithmetic(&mut self, op: Arithmetic, dtype: DType, x: Value, y: Value) -> Value {
        // Cranelift's own fmin and fmax spend most of their time on NaN and signed zeros.
        if let Arithmetic::Max | Arithmetic::Min = op {
            let is_chosen = if op == Arithmetic::Max {
                self.compare(CompareOp::Less, dtype, y, x)
            } else {
                self.compare(CompareOp::Less, dtype, x, y)
            };
            return self.select(is_chosen, x, y);
        }
        let ins = self.w.b.ins();
        match (op, dtype.is_float()) {
            (Arithmetic::Add, true) => ins.fadd(x, y),
            (Arithmetic::Add, false) => ins.iadd(x, y),
            (Arithmetic::Subtract, true) => ins.fsub(x, y),
            (Arithmetic::Subtract, false) => ins.isub(x, y),
            (Arithmetic::Multiply, true) => ins.fmul(x, y),
            (Arithmetic::Multiply, false) => ins.imul(x, y),
            (Arithmetic::Divide, true) => ins.fdiv(x, y),
            (Arithmetic::Divide, false) if dtype.is_signed() => ins.sdiv(x, y),
            (Arithmetic::Divide, false) => ins.udiv(x, y),
            (Arithmetic::ShiftLeft, _) => ins.ishl(x, y),
            (Arithmetic::ShiftRight, _) => ins.ushr(x, y),
            (Arithmetic::Fmod, _) => fmod::emit(self.w, x, y),
            (Arithmetic::And, _) => ins.band(x, y),
            (Arithmetic::Or, _) => ins.bor(x, y),
            _ => ins.bxor(x, y),
        }
    }

    fn compare(&mut self, op: CompareOp, dtype: DType, x: Value, y: Value) -> Value {
        let (float, signed) = match op {
            CompareOp::Equal => (FloatCC::Equal, IntCC::Equal),
            CompareOp::NotEqual => (FloatCC::NotEqual, IntCC::NotEqual),
            CompareOp::Less => (FloatCC::LessThan, IntCC::SignedLessThan),
            CompareOp::LessEqual => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            CompareOp::Greater => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
            CompareOp::GreaterEqual => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
            _ => unreachable!("there are six comparisons"),
        };
        match dtype.is_float() {
            true => self.w.b.ins().fcmp(float, x, y),
            false => self.w.b.ins().icmp(if dtype.is_signed() { signed } else { signed.unsigned() }, x, y),
        }
    }

    fn convert(&mut self, x: Value, from: DType, to: DType) -> Value {
        let (ty, ins) = (scalar_type(to), self.w.b.ins());
        match (from.is_float(), to.is_float()) {
            (true, true) if to.size() > from.size() => ins.fpromote(ty, x),
            (true, true) => ins.fdemote(ty, x),
            (true, false) if to == DType::U64 => ins.fcvt_to_uint_sat(I64, x),
            (true, false) => {
                let wide = ins.fcvt_to_sint_sat(I64, x);
                let bits = 8 * to.size() as u32 - u32::from(to.is_signed());
                let (highest, lowest) = (
                    self.w.word((u64::MAX >> (64 - bits)) as i64),
                    self.w.word(if to.is_signed() { -1 << bits } else { 0 }),
                );
                let bounded = self.w.b.ins().smin(wide, highest);
                let bounded = self.w.b.ins().smax(bounded, lowest);
                self.convert(bounded, DType::I64, to)
            }
            (false, true) if from == DType::U64 => ins.fcvt_from_uint(ty, x),
            (false, true) => {
                let wide = self.convert(x, from, DType::I64);
                self.w.b.ins().fcvt_from_sint(ty, wide)
            }
            (false, false) if to.size() == from.size() => x,
            (false, false) if to.size() < from.size() => ins.ireduce(ty, x),
            (false, false) if from.is_signed() => ins.sextend(ty, x),
            (false, false) => ins.uextend(ty, x),
        }
    }
}
