//! The inputs that a backend is checked with.

use einjit_runtime::interpreter::cast;

use crate::{DType, Result, Tensor};

#[derive(Clone, Copy)]
pub(super) enum Fill {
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

/// Array `number` of a `set` of inputs. Without `ties`, entries are unlikely to be equal.
pub(super) fn array(
    shape: &[usize],
    fill: Fill,
    dtype: DType,
    number: usize,
    set: usize,
    ties: bool,
) -> Result<Tensor> {
    const INF: f64 = f64::INFINITY;
    const SPECIAL: [f64; 16] =
        [1.0, f64::NAN, 2.0, -1.0, -INF, -INF, -INF, -INF, 0.0, INF, -1.5, 1.0, -2048.0, -2048.0, -INF, -4096.0];
    let mut state = (2 * number + set) as u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 33) % limit) as f64
    };
    // Eighths are exact in every float type, and tie often enough to tell `<` from `<=`.
    let (unit, fine) = (if dtype.is_inexact() { 0.125 } else { 1.0 }, if ties { 1 } else { 1 << 16 });
    let mut part = |position: usize| match fill {
        Fill::Signed => (below(25 * fine) / fine as f64 - 12.0) * unit,
        Fill::Positive => (below(24 * fine) / fine as f64 + 1.0) * unit,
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
