//! The instructions of a leaf: counted loops, pointers, and arithmetic on virtual vector registers.

use std::hash::{Hash, Hasher};

use einjit_ir::{CompareOp, DType};
use smallvec::SmallVec;

use crate::cpu::target::Registers;
use crate::kernel::Unary;

/// A virtual register. Only running totals are defined twice, and only they live across the edge of a loop.
pub(in crate::cpu) type Reg = u32;

/// `pointer + offset`, plus `scale` times the `i64` at another pointer and offset. All in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) struct Address {
    pub pointer: usize,
    pub offset: i64,
    pub index: Option<Index>,
    /// The type of the elements there. A load widens them to its register's type, and a store narrows to it.
    pub dtype: DType,
}

impl Hash for Address {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_i64((self.offset << 4 | self.pointer as i64) ^ self.index.map_or(0, |index| index.offset << 32));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) struct Index {
    pub pointer: usize,
    pub offset: i64,
    pub scale: i64,
}

impl Index {
    pub fn address(self) -> Address {
        Address { pointer: self.pointer, offset: self.offset, index: None, dtype: DType::I64 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cpu) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `if x > y { x } else { y }`, so `y` if either is NaN.
    Max,
    /// `if x < y { x } else { y }`.
    Min,
    And,
    Or,
    Xor,
    /// The whole product of the low halves of 64-bit integers. AVX2 only.
    MultiplyLowWords,
    /// By fewer places than there are bits. Not for 128-bit vectors.
    ShiftLeft,
    ShiftRight,
    /// Of `f64`. Scalar code only.
    Fmod,
}

/// Registers hold bits, which each operation reads in its own type. A comparison gives a mask: all ones or all
/// zeros in a vector's lane, and a `bool` in scalar code. A lane of 64 bits holds a value of 32 bits twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cpu) enum Op {
    /// These bits in every lane.
    Constant(u64),
    /// This many lanes from memory, and zeros.
    Load(Address, usize),
    /// This many lanes from memory, repeated. A power of two.
    Broadcast(Address, usize),
    /// The second in the lanes whose bit is set, and the first in the others.
    Blend(Reg, Reg, u16),
    /// Each lane takes the one that its four bits name. In 128-bit vectors, only for multipliers.
    Permute(Reg, u64),
    /// With both cut into groups of `lanes`: their even groups in turn, or their odd ones.
    Interleave {
        x: Reg,
        y: Reg,
        lanes: usize,
        odd: bool,
    },
    Arithmetic(Arithmetic, Reg, Reg),
    /// `x * y + z`, rounded once where the hardware can.
    MultiplyAdd(Reg, Reg, Reg),
    Sqrt(Reg),
    ShiftLeft(Reg, u32),
    ShiftRight(Reg, u32),
    Compare(CompareOp, Reg, Reg),
    Select(Reg, Reg, Reg),
    /// The third where the first compares so with the second, and else the fourth. AVX-512 only.
    Choose(CompareOp, [Reg; 4]),
    /// The second where that is NaN, and else the first. AVX-512 only.
    KeepNan(Reg, Reg),
    /// From this type: between `f32` and `f64` or an `i32` in range, or from `u64` to `u32`. In scalar code, also back.
    /// The x86 emitter also takes an `f64` to an `i32`, and with AVX-512 to an `i64`.
    Convert(Reg, DType),
    /// To the nearest `f16`, as an `f32`. AVX2 and AVX-512 only.
    RoundToHalf(Reg),
    /// A sine, cosine or tangent of an `f64`. Scalar code only.
    Circular(Unary, Reg),
    /// The third, but that function of the second where the first, a mask, says that it is large. Vectors only.
    Repair(Unary, [Reg; 3]),
}

impl Op {
    pub fn uses(self, value: Reg) -> bool {
        let mut found = false;
        self.map_arguments(|reg| {
            found |= reg == value;
            reg
        });
        found
    }

    pub fn map_arguments(self, mut f: impl FnMut(Reg) -> Reg) -> Self {
        match self {
            Self::Constant(_) | Self::Load(..) | Self::Broadcast(..) => self,
            Self::Blend(x, y, mask) => Self::Blend(f(x), f(y), mask),
            Self::Permute(x, order) => Self::Permute(f(x), order),
            Self::Interleave { x, y, lanes, odd } => Self::Interleave { x: f(x), y: f(y), lanes, odd },
            Self::Arithmetic(op, x, y) => Self::Arithmetic(op, f(x), f(y)),
            Self::MultiplyAdd(x, y, z) => Self::MultiplyAdd(f(x), f(y), f(z)),
            Self::Sqrt(x) => Self::Sqrt(f(x)),
            Self::RoundToHalf(x) => Self::RoundToHalf(f(x)),
            Self::ShiftLeft(x, bits) => Self::ShiftLeft(f(x), bits),
            Self::ShiftRight(x, bits) => Self::ShiftRight(f(x), bits),
            Self::Compare(op, x, y) => Self::Compare(op, f(x), f(y)),
            Self::Select(mask, x, y) => Self::Select(f(mask), f(x), f(y)),
            Self::Choose(op, arguments) => Self::Choose(op, arguments.map(f)),
            Self::Repair(op, arguments) => Self::Repair(op, arguments.map(f)),
            Self::KeepNan(x, y) => Self::KeepNan(f(x), f(y)),
            Self::Convert(x, from) => Self::Convert(f(x), from),
            Self::Circular(op, x) => Self::Circular(op, f(x)),
        }
    }
}

/// Adjacent lanes that go to adjacent addresses.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu) struct Run {
    pub first: usize,
    pub lanes: usize,
    pub address: Address,
    /// A bit for each lane that is left out, if the run starts at the first. AVX-512 only.
    pub gaps: u16,
}

/// A number, or where in the leaf's record it is.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu) enum Amount {
    Fixed(i64),
    Word(i64),
}

#[derive(Clone, Debug)]
pub(in crate::cpu) enum Inst {
    /// Sets a pointer to one of the leaf's arguments, or with `None` to its staging buffer.
    Point {
        pointer: usize,
        argument: Option<usize>,
    },
    Advance {
        pointer: usize,
        bytes: Amount,
    },
    /// Runs what follows so many times. That is at least once, unless it says that it may be skipped.
    Loop(Amount, bool),
    EndLoop,
    /// Skips what follows if the register is all zeros.
    IfAny(Reg, DType),
    EndIf,
    /// Starts to fetch a line, into the first-level cache if it is needed soon. The address need not be valid.
    Prefetch(Address, bool),
    Define(Reg, DType, Op),
    Store(Reg, DType, SmallVec<[Run; 1]>),
}

/// A function `(arguments, _, staging, record)` that calls nothing.
pub(in crate::cpu) struct Code {
    pub registers: Registers,
    pub instructions: Vec<Inst>,
    pub virtual_registers: usize,
    /// How many pointers it has, and the one that starts out at its record, if it reads that.
    pub pointers: usize,
    pub record: Option<usize>,
}
