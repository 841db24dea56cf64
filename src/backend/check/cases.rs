//! The programs and inputs that a backend is checked with.

use einjit_runtime::interpreter::cast;

use crate::{BackendProgram, BinaryOp, DType, ErrorKind, Op, ReduceOp, Result, Semiring, Tensor, UnaryOp};

pub(super) struct Case {
    pub name: String,
    pub program: BackendProgram,
    /// Two sets, so that a compiler cannot pass by remembering its example.
    pub inputs: [Vec<Tensor>; 2],
    /// Whether every backend must be able to run it.
    pub required: bool,
}

#[derive(Clone, Copy)]
enum Fill {
    Signed,
    Positive,
    /// Rows with a NaN, of `-inf`, with `inf` and 0, and far below 0. Real floats only.
    Special,
    /// Valid indices for an extent of at least 3.
    Index,
    /// Indices that are valid in the first set of inputs only.
    BadIndex,
    Flag,
}

/// The arrays that expressions may name.
const ARRAYS: &[(&str, &[usize], Fill)] = &[
    ("a", &[3, 4, 5], Fill::Signed),
    ("b", &[4, 5], Fill::Signed),
    ("c", &[3, 1, 5], Fill::Signed),
    ("m", &[5, 6], Fill::Signed),
    ("s", &[4, 4], Fill::Signed),
    ("z", &[], Fill::Signed),
    ("e", &[3, 0], Fill::Signed),
    ("p", &[3, 4, 5], Fill::Positive),
    ("n", &[4, 4], Fill::Special),
    ("i", &[2, 3], Fill::Index),
    ("j", &[3, 2, 1], Fill::Index),
    ("k", &[2], Fill::BadIndex),
    ("q", &[4, 5], Fill::Flag),
];

/// One per line.
const EXPRESSIONS: &str = r#"
    exp(a)
    exp(n)
    log(p)
    log(n)
    sum(a)
    sum(a, axis=1)
    sum(a, axis=(0, 2), keepdims=True)
    sum(e, axis=1)
    max(a)
    max(a, axis=-1, keepdims=True)
    max(a, axis=(0, 1))
    max(n, axis=1)
    min(a, keepdims=True)
    min(a, axis=0)
    min(a, axis=(1, 2))
    min(n, axis=1)
    maximum(c, b)
    maximum(n, s)
    maximum(s, n)
    reshape(a, (6, 10))
    broadcast_to(c, (2, 3, 4, 5))
    stack([a, p], axis=1)
    stack([z, z], axis=0)
    concat([a, c, p], axis=1)
    take(a, i, axis=1)
    take(b, i, axis=-1)
    take(a, k, axis=0)
    einsum("xyw,wv->xvy", a, m)
    einsum("xyw,xyw->x", a, c)
    einsum("xx->", s)
    einsum("xx->x", s)
    einsum("xy->xxy", b)
    einsum(",xy->yx", z, b)
    einsum("xy,yw,wv->xv", s, b, m)
    einsum("xy,wy->xw", e, e)
    einsum("xy,xy->x", n, s * 0)
    a + b
    c - b
    c * b
    b / p
    2 * a + 1
    select(a, axis=1, index=-1)
    slice(a, 1, -1, axis=2)
    slice(a, 2, 2, axis=0)
    softmax(a, axis=1)
    softmax(a, axis=(0, 2))
    softmax(n, axis=1)
    stop_gradient(a)
    -a
    minimum(c, b)
    minimum(s, n)
    transpose(a, (2, 0, 1))
    logsumexp(a, axis=(0, 2))
    logsumexp(n, axis=1, keepdims=True)
    logsumexp(e, axis=1)
    conj(a)
    abs(a)
    sqrt(p)
    tanh(a)
    sin(a)
    cos(a)
    tan(a)
    c == b
    c != b
    c < b
    c <= b
    c > b
    c >= b
    n != n
    where(q, a, c)
    cast(a, "i32")
    cast(a, "f64")
    cast(a, "bool")
    take_along_axis(a, j, axis=1)
    scatter_add(m, j, select(m, axis=0, index=0), axis=0)
    einsum("xyw,wv->xv", a, m, semiring="log")
    einsum("xy,yw->xw", n, b, semiring="log")
    einsum("xyw,wv->xv", a, m, semiring="max")
    einsum("xy->xxy", b, semiring="max")
    chain_multiply(s * 0, n)
    chain_divide(b, p)
    non_negative(p, "p")
    non_negative(a, "a")
"#;

/// Every case. A further family, such as a transform of these programs, is one more loop here.
pub(super) fn all(dtypes: &[DType]) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for &dtype in dtypes {
        for expression in EXPRESSIONS.trim().lines() {
            cases.extend(case(expression.trim(), dtype)?);
        }
    }
    Ok(cases)
}

/// `None` if the expression does not apply to `dtype`.
fn case(expression: &str, dtype: DType) -> Result<Option<Case>> {
    let mut source = String::new();
    let mut inputs = [Vec::new(), Vec::new()];
    for (number, &(name, shape, fill)) in ARRAYS.iter().enumerate() {
        if !expression.split(|c: char| !c.is_alphabetic()).any(|word| word == name) {
            continue;
        }
        if matches!(fill, Fill::Special) && !dtype.is_float() {
            return Ok(None);
        }
        for (set, inputs) in inputs.iter_mut().enumerate() {
            inputs.push(array(shape, fill, dtype, number, set)?);
        }
        source += &format!("input {name}: {}{shape:?}\n", inputs[0][inputs[0].len() - 1].dtype());
    }
    let program: BackendProgram = match format!("{source}result = {expression}\noutput result\n").parse() {
        Err::<_, crate::Error>(error) if error.kind() == ErrorKind::Type => return Ok(None),
        program => program?,
    };
    let required = program.instructions().all(|(_, instruction)| is_required(&instruction.op));
    Ok(Some(Case { name: format!("{expression} in {dtype}"), program, inputs, required }))
}

fn is_required(op: &Op) -> bool {
    use BinaryOp::{Add, Divide, Maximum, Multiply, Subtract};
    matches!(
        op,
        Op::Input { .. }
            | Op::Constant(_)
            | Op::Einsum { semiring: Semiring::Sum, .. }
            | Op::Unary(UnaryOp::Exp | UnaryOp::Log | UnaryOp::StopGradient)
            | Op::Binary(Add | Subtract | Multiply | Divide | Maximum)
            | Op::Reduce { op: ReduceOp::Sum | ReduceOp::Max | ReduceOp::Min, .. }
            | Op::Softmax { .. }
            | Op::Reshape { .. }
            | Op::BroadcastTo { .. }
            | Op::Stack { .. }
            | Op::Concat { .. }
            | Op::Take { .. }
            | Op::Select { .. }
            | Op::Slice { .. }
    )
}

fn array(shape: &[usize], fill: Fill, dtype: DType, number: usize, set: usize) -> Result<Tensor> {
    const INF: f64 = f64::INFINITY;
    const SPECIAL: [f64; 16] =
        [1.0, f64::NAN, 2.0, -1.0, -INF, -INF, -INF, -INF, 0.0, INF, -1.5, 1.0, -2048.0, -2048.0, -INF, -4096.0];
    let mut state = (2 * number + set) as u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 33) % limit) as f64
    };
    // Eighths are exact in every float type, and tie often enough to tell `<` from `<=`.
    let unit = if dtype.is_inexact() { 0.125 } else { 1.0 };
    let mut part = |position: usize| match fill {
        Fill::Signed => (below(25) - 12.0) * unit,
        Fill::Positive => (below(24) + 1.0) * unit,
        Fill::Special => SPECIAL[(position + 4 * set) % SPECIAL.len()],
        Fill::Index => below(6) - 3.0,
        Fill::BadIndex => (position * (1 + 2 * set)) as f64,
        Fill::Flag => below(2),
    };
    let dtype = match fill {
        Fill::Index | Fill::BadIndex => DType::I64,
        Fill::Flag => DType::Bool,
        _ => dtype,
    };
    let (wide, parts) = if dtype.is_complex() { (DType::C128, 2) } else { (DType::F64, 1) };
    let count = parts * shape.iter().product::<usize>();
    let bytes: Vec<u8> = (0..count).flat_map(|position| part(position).to_ne_bytes()).collect();
    cast(&Tensor::from_bytes(wide, &bytes, shape)?, dtype)
}
