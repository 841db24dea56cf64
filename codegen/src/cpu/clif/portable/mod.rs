//! Emits a leaf through Cranelift, as 128-bit vectors or as scalar code. It is the whole back end off x86-64.

mod transfer;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8X16, I64};
use cranelift_codegen::ir::{ConstantData, Endianness, Function, InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::Variable;
use einjit_ir::{CompareOp, DType, Result};

use super::{Writer, circular, fmod, function, signature, target};
use crate::cpu::leaf::code::{Amount, Arithmetic, Code, Inst, Op, Reg};
use crate::cpu::target::{IS_ARM, Registers};
use crate::kernel::MAX_OPERANDS;

struct Emitter<'a, 'b> {
    w: &'a mut Writer<'b>,
    lanes: usize,
    /// Bytes per lane.
    size: usize,
    pointers: [Variable; MAX_OPERANDS],
    registers: Vec<Option<Variable>>,
}

pub(in crate::cpu) fn build(code: &Code) -> Result<Function> {
    function(signature(&target()?, 4), |w, parameters| {
        let pointers = std::array::from_fn(|_| w.b.declare_var(I64));
        let Registers { lanes, size, .. } = code.registers;
        let mut emitter = Emitter { w, lanes, size, pointers, registers: vec![None; code.virtual_registers] };
        code.record.into_iter().for_each(|pointer| emitter.w.b.def_var(pointers[pointer], parameters[3]));
        emitter.body(code, parameters[0], parameters[2]);
        Vec::new()
    })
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
                Inst::Advance { pointer, bytes } => {
                    let (old, bytes) = (self.w.b.use_var(self.pointers[pointer]), self.amount(code, bytes));
                    let new = self.w.b.ins().iadd(old, bytes);
                    self.w.b.def_var(self.pointers[pointer], new);
                }
                Inst::Loop(count, may_skip) => {
                    let (left, count, head) =
                        (self.w.b.declare_var(I64), self.amount(code, count), self.w.b.create_block());
                    self.w.b.def_var(left, count);
                    let skip = may_skip.then(|| self.w.begin_if(count));
                    self.w.go_on(head);
                    loops.push((left, head, skip));
                }
                Inst::EndLoop => {
                    let ((left, head, skip), after) =
                        (loops.pop().expect("loops are balanced"), self.w.b.create_block());
                    let old = self.w.b.use_var(left);
                    let new = self.w.plus(old, -1);
                    self.w.b.def_var(left, new);
                    self.w.b.ins().brif(new, head, &[], after, &[]);
                    self.w.b.switch_to_block(after);
                    skip.into_iter().for_each(|skip| self.w.go_on(skip));
                }
                Inst::IfAny(value, dtype) => {
                    let bits = self.get(value, self.register_type(dtype));
                    let any = if self.lanes > 1 { self.w.b.ins().vany_true(bits) } else { bits };
                    skips.push(self.w.begin_if(any));
                }
                Inst::EndIf => self.w.go_on(skips.pop().expect("conditions are balanced")),
                // Cranelift has no prefetch.
                Inst::Prefetch(..) => {}
                Inst::Define(target, dtype, op) => {
                    let value = self.compute(dtype, op);
                    // A total keeps the type of its first definition.
                    let ty = self.registers[target as usize]
                        .map_or(self.w.b.func.dfg.value_type(value), |_| self.register_type(dtype));
                    let variable = *self.registers[target as usize].get_or_insert_with(|| self.w.b.declare_var(ty));
                    let value = self.reinterpret(value, ty);
                    self.w.b.def_var(variable, value);
                }
                Inst::Store(value, dtype, ref runs) => self.store(value, dtype, runs),
            }
        }
    }

    fn amount(&mut self, code: &Code, amount: Amount) -> Value {
        match amount {
            Amount::Fixed(value) => self.w.word(value),
            Amount::Word(place) => {
                let record = self.w.b.use_var(self.pointers[code.record.expect("only a form has words")]);
                self.w.get(record, place as usize / 8)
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

    fn shuffle(&mut self, x: Value, y: Value, from: impl Fn(usize) -> usize) -> Value {
        let from: [u8; 16] = std::array::from_fn(|byte| from(byte) as u8);
        let from = self.w.b.func.dfg.immediates.push(ConstantData::from(&from[..]));
        let [x, y] = [x, y].map(|vector| self.reinterpret(vector, I8X16));
        self.w.b.ins().shuffle(x, y, from)
    }

    fn repeat_low_words(&mut self, x: Value) -> Value {
        self.shuffle(x, x, |byte| byte & !4)
    }

    fn vector_constant(&mut self, ty: Type, byte: impl Fn(usize) -> u8) -> Value {
        let constant =
            self.w.b.func.dfg.constants.insert(ConstantData::from(&std::array::from_fn::<u8, 16, _>(byte)[..]));
        self.w.b.ins().vconst(ty, constant)
    }

    fn compute(&mut self, dtype: DType, op: Op) -> Value {
        let (ty, size, lane) = (self.register_type(dtype), dtype.size(), self.size);
        match op {
            Op::Constant(bits) if self.lanes > 1 => self.vector_constant(ty, |byte| bits.to_le_bytes()[byte % size]),
            Op::Constant(bits) => match dtype {
                DType::F32 => self.w.b.ins().f32const(f32::from_bits(bits as u32)),
                DType::F64 => self.w.b.ins().f64const(f64::from_bits(bits)),
                _ => self.w.b.ins().iconst(ty, bits as i64),
            },
            Op::Load(address, lanes) => self.load(dtype, address, lanes),
            Op::Broadcast(address, lanes) => self.broadcast(dtype, address, lanes),
            Op::Blend(x, y, mask) => {
                let (mask, x, y) = (
                    self.vector_constant(ty, |byte| if mask >> (byte / lane) & 1 == 1 { 0xff } else { 0 }),
                    self.get(x, ty),
                    self.get(y, ty),
                );
                self.w.b.ins().bitselect(mask, y, x)
            }
            Op::Permute(x, order) => {
                // Cranelift finds the lane of a multiplier only if both halves of the shuffle are one value.
                let x = self.get(x, I8X16);
                self.shuffle(x, x, |byte| (order >> (byte / lane * 4) & 15) as usize * lane + byte % lane)
            }
            Op::Repair(op, arguments) => {
                let vectors = arguments.map(|register| self.get(register, ty));
                circular::repair(self.w, op, dtype, vectors)
            }
            Op::Choose(..) | Op::KeepNan(..) | Op::RoundToHalf(_) => {
                unreachable!("only wider vectors have these")
            }
            Op::Interleave { x, y, lanes, odd } => {
                let (group, x, y) = (lanes * lane, self.raw(x), self.raw(y));
                self.shuffle(x, y, |byte| byte / group % 2 * 16 + (byte & !group) + usize::from(odd) * group)
            }
            Op::Arithmetic(op, x, y) => {
                let (x, y) = (self.get(x, ty), self.get(y, ty));
                self.arithmetic(op, dtype, x, y)
            }
            Op::MultiplyAdd(x, y, z) => {
                let [x, y, z] = [x, y, z].map(|register| self.get(register, ty));
                if IS_ARM {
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
                let x = self.get(x, self.register_type(from));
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
            (Arithmetic::Xor, _) => ins.bxor(x, y),
            _ => unreachable!("only AVX2 needs {op:?}"),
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
        let (ty, is_vector) = (self.register_type(to), self.lanes > 1);
        match (from, to) {
            (DType::I32, _) => self.w.b.ins().fcvt_from_sint(ty, x),
            (_, DType::I32) => self.w.b.ins().fcvt_to_sint_sat(ty, x),
            (DType::U32, _) => self.w.b.ins().uextend(ty, x),
            (DType::U64, _) if is_vector => self.repeat_low_words(x),
            (DType::U64, _) => self.w.b.ins().ireduce(ty, x),
            (DType::F32, _) if is_vector => {
                let packed = self.shuffle(x, x, |byte| byte % 8 + (byte & 4));
                let packed = self.reinterpret(packed, vector_of(F32));
                self.w.b.ins().fvpromote_low(packed)
            }
            (DType::F32, _) => self.w.b.ins().fpromote(ty, x),
            _ if is_vector => {
                let packed = self.w.b.ins().fvdemote(x);
                self.shuffle(packed, packed, |byte| byte / 8 * 4 + byte % 4)
            }
            _ => self.w.b.ins().fdemote(ty, x),
        }
    }
}
