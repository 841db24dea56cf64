//! Scalar operations as C expressions. Their arguments are names, so they may be repeated and need no parentheses.

use einjit_ir::{CompareOp, DType};

use crate::kernel::{Binary, Combine, Unary, identity};

/// The type of an element in memory, where any byte but 0 is true.
pub(super) fn stored_type(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

pub(super) fn pointer_type(dtype: DType, is_written: bool) -> String {
    format!("{}{} *", if is_written { "" } else { "const " }, stored_type(dtype))
}

pub(super) fn constant(bits: u64, dtype: DType) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match dtype {
        DType::Bool => (bits != 0).to_string(),
        DType::F32 if single.is_normal() || bits == 0 => format!("{single:?}f"),
        DType::F32 => format!("__uint_as_float({bits:#x}u)"),
        DType::F64 if double.is_normal() || bits == 0 => format!("{double:?}"),
        DType::F64 => format!("__longlong_as_double((i64){bits:#x}ull)"),
        _ if bits <= i32::MAX as u64 => format!("({dtype}){bits}"),
        _ => format!("({dtype}){bits:#x}ull"),
    }
}

/// Whether a constant is one that formulas are made of, whatever the shapes.
pub(super) fn is_plain(bits: u64, dtype: DType) -> bool {
    let is_plain = |value: f64| !value.is_finite() || value == 0.0 || value.abs() == 1.0;
    match dtype {
        DType::F32 => is_plain(f32::from_bits(bits as u32).into()),
        DType::F64 => is_plain(f64::from_bits(bits)),
        _ => bits <= 1,
    }
}

/// A constant, from the expression that `word` gives for each 32 of its bits.
pub(super) fn from_words(bits: u64, dtype: DType, word: impl Fn(u32) -> String) -> String {
    let low = word(bits as u32);
    let all = if dtype.size() == 8 { format!("join({low}, {})", word((bits >> 32) as u32)) } else { low };
    match dtype {
        DType::F32 => format!("__uint_as_float((u32){all})"),
        DType::F64 => format!("__longlong_as_double((i64){all})"),
        _ => format!("({dtype}){all}"),
    }
}

/// The total of no terms.
pub(super) fn nothing(combine: Combine, dtype: DType) -> String {
    constant(identity(combine, dtype), dtype)
}

/// The name of a function of `math.h` for this type.
fn math(name: &str, dtype: DType) -> String {
    format!("{name}{}", if dtype == DType::F32 { "f" } else { "" })
}

/// Integers wrap, which C promises only for unsigned ones.
fn wrapping(operator: char, dtype: DType, x: &str, y: &str) -> String {
    let unsigned = if dtype.size() == 8 { DType::U64 } else { DType::U32 };
    format!("({dtype})(({unsigned}){x} {operator} ({unsigned}){y})")
}

pub(super) fn unary(op: Unary, dtype: DType, x: &str) -> String {
    let name = match op {
        Unary::Negate if dtype.is_float() => return format!("-{x}"),
        Unary::Negate => return wrapping('-', dtype, "0", x),
        Unary::Abs if !dtype.is_float() => return format!("{x} < 0 ? {} : {x}", wrapping('-', dtype, "0", x)),
        Unary::Bits => return format!("bits_as<{dtype}>({x})"),
        Unary::Abs => "fabs",
        Unary::Sqrt => "sqrt",
        Unary::Exp => "exp",
        Unary::Log => "log",
        Unary::Tanh => "tanh",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Tan => "tan",
    };
    format!("{}({x})", math(name, dtype))
}

pub(super) fn binary(op: Binary, dtype: DType, x: &str, y: &str) -> String {
    let operator = match op {
        Binary::Add | Binary::Max if dtype == DType::Bool => return format!("{x} || {y}"),
        _ if dtype == DType::Bool => return format!("{x} && {y}"),
        Binary::Max => return format!("maximum({x}, {y})"),
        Binary::Min => return format!("minimum({x}, {y})"),
        Binary::Fmod => return format!("{}({x}, {y})", math("fmod", dtype)),
        Binary::Divide if !dtype.is_float() => return format!("({dtype})({x} / {y})"),
        Binary::ShiftLeft => {
            return format!("(u64){y} < {} ? ({dtype})((u64){x} << {y}) : ({dtype})0", 8 * dtype.size());
        }
        Binary::ShiftRight => {
            let last = 8 * dtype.size() - 1;
            return format!("({dtype})((u64){y} <= {last} ? {x} >> {y} : {x} >> {last} >> 1)");
        }
        Binary::And => '&',
        Binary::Or => '|',
        Binary::Xor => '^',
        Binary::Add => '+',
        Binary::Subtract => '-',
        Binary::Multiply => '*',
        Binary::Divide => '/',
    };
    if dtype.is_float() { format!("{x} {operator} {y}") } else { wrapping(operator, dtype, x, y) }
}

pub(super) fn multiply_add(dtype: DType, x: &str, y: &str, total: &str) -> String {
    format!("{}({x}, {y}, {total})", math("fma", dtype))
}

pub(super) fn combine(combine: Combine, dtype: DType, x: &str, y: &str) -> String {
    match combine {
        Combine::Sum => binary(Binary::Add, dtype, x, y),
        Combine::Shift if dtype.is_float() => format!("{}({x}, {y})", math("fmax", dtype)),
        Combine::Max | Combine::Shift => binary(Binary::Max, dtype, x, y),
        Combine::Min => binary(Binary::Min, dtype, x, y),
    }
}

pub(super) fn compare(op: CompareOp, x: &str, y: &str) -> String {
    format!("{x} {} {y}", op.name())
}

pub(super) fn cast(from: DType, to: DType, x: &str) -> String {
    match (from, to) {
        (DType::F16 | DType::BF16, _) => format!("from_{from}({x})"),
        (DType::F32, DType::F16 | DType::BF16) => format!("to_{to}({x})"),
        (_, DType::F16 | DType::BF16) => format!("to_{to}(narrow((f64){x}))"),
        _ if from.is_float() && !to.is_float() => {
            format!("saturate({x}, {}, {})", nothing(Combine::Max, to), nothing(Combine::Min, to))
        }
        _ => format!("({to}){x}"),
    }
}
