//! What each composite is short for, and the pass that writes them out.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::rewriter::{Rewriter, rewrite};
use crate::BinaryOp::{Add, Minimum, Multiply, Subtract};
use crate::{Axes, CompareOp, Composite, DType, Op, ReduceOp, Result, Specialized, UnaryOp, Value};

/// A function of one `f32` or `f64` array.
type Formula = fn(&mut Rewriter, Value) -> Result<Value>;

impl Composite {
    /// Its value and its derivative.
    fn formulas(self) -> [Formula; 2] {
        match self {
            Self::Erf => [erf, erf_derivative],
        }
    }

    pub(super) fn derivative(self, w: &mut Rewriter, x: Value) -> Result<Value> {
        in_working_type(w, x, self.formulas()[1])
    }
}

/// The program without composites, `argmax` and `argmin`, if it has any.
pub(crate) fn decompose(old: &Specialized) -> Result<Option<Specialized>> {
    if !old.program().nested_instructions().any(|each| matches!(each.op, Op::Composite(_) | Op::Position { .. })) {
        return Ok(None);
    }
    let write_out = |w: &mut Rewriter, value: Value, operands: &[Value]| {
        let op = &w.old.program().instruction(value).op;
        if let Op::Position { of_maximum, axis } = *op {
            return position(w, if of_maximum { ReduceOp::Max } else { ReduceOp::Min }, operands[0], axis);
        }
        let Op::Composite(composite) = op else { return w.copy(value, operands) };
        in_working_type(w, operands[0], composite.formulas()[0])
    };
    rewrite(old, write_out).map(Some)
}

/// The least position that holds the extreme, which is the very instruction that a `max` beside it has.
fn position(w: &mut Rewriter, op: ReduceOp, x: Value, axis: usize) -> Result<Value> {
    let (shape, dtype, axes) = (w.shape(x), w.dtype(x).working(), Axes::from_elem(axis, 1));
    let extreme = w.push(Op::Reduce { op, axes: axes.clone(), keepdims: false }, &[x])?;
    let extreme = w.reshape(extreme, &[&shape[..axis], &[1], &shape[axis + 1..]].concat())?;
    let mut is_found = w.compare(CompareOp::Equal, x, extreme)?;
    if dtype.is_float() {
        let is_nan = w.compare(CompareOp::NotEqual, x, x)?;
        is_found = w.binary(Add, is_found, is_nan)?;
    }
    // Positions in the type of `x` share its vector lanes.
    let are_exact = dtype == DType::F64 || (dtype == DType::F32 && shape[axis] < 1 << f32::MANTISSA_DIGITS);
    let positions = w.ramp_of(if are_exact { dtype } else { DType::I64 }, shape[axis], 1, shape.len() - axis)?;
    let candidates = w.keep(is_found, positions, shape[axis] as f64)?;
    let first = w.push(Op::Reduce { op: ReduceOp::Min, axes, keepdims: false }, &[candidates])?;
    w.cast(first, DType::I64)
}

fn in_working_type(w: &mut Rewriter, x: Value, formula: Formula) -> Result<Value> {
    let dtype = w.dtype(x);
    let wide = w.cast(x, dtype.working())?;
    let result = formula(w, wide)?;
    w.cast(result, dtype)
}

/// A minimax fit for `f32` and one for `f64`, lowest power first.
type Fit = [&'static [f64]; 2];

fn polynomial(w: &mut Rewriter, x: Value, fit: Fit) -> Result<Value> {
    let (&highest, lower) = fit[usize::from(w.dtype(x) == DType::F64)].split_last().expect("a polynomial has a term");
    let start = w.number(x, highest)?;
    lower.iter().try_rfold(start, |sum, &coefficient| {
        let product = w.binary(Multiply, sum, x)?;
        w.with(Add, product, coefficient)
    })
}

/// `erf(x) / x - 1` as a function of `x^2`, up to 1.
#[rustfmt::skip]
const ERF_NEAR_ZERO: Fit = [
    &[
        0.12837916591225162, -0.3761262712508573, 0.11283600048632049, -0.026854439124384972, 0.005189524761504207,
        -0.0008020747017235145, 7.888804675467253e-5,
    ],
    &[
        0.1283791670955126, -0.3761263890318375, 0.11283791670954885, -0.026866170645077844, 0.005223977624828143,
        -0.0008548326981409588, 0.00012055331132393718, -1.4925595759116602e-5, 1.6461008274879885e-6,
        -1.6350394137703957e-7, 1.4660315115921533e-8, -1.1374904665107652e-9, 5.960601382144291e-11,
    ],
];

/// `log(1 - erf(1 + u))`, as far as `erf` does not round to 1.
#[rustfmt::skip]
const ERF_TAIL: Fit = [
    &[
        -1.8496055235037228, -2.6389661509997446, -0.8431274671255571, -0.04145888390130805, 0.009811094833969648,
        -0.001760813843441448, 0.00016675531600319907,
    ],
    &[
        -1.8496055099332482, -2.638967514234767, -0.8431072563599077, -0.04156109801444092, 0.010033825062220685,
        -0.0019779004576590533, 0.00023731327671396577, 2.6305244170006035e-5, -2.7216656145601375e-5,
        9.696574242768476e-6, -2.1580811168982927e-6, 2.2465291218687926e-7, 4.7036649678588386e-8,
        -2.9029241638351692e-8, 7.308655031490151e-9, -1.097184840797038e-9, 9.520252949259803e-11,
        -3.690260343212935e-12,
    ],
];

fn erf(w: &mut Rewriter, x: Value) -> Result<Value> {
    let size = w.unary(UnaryOp::Abs, x)?;
    let size = w.with(Minimum, size, if w.dtype(x) == DType::F32 { 4.0 } else { 6.0 })?;
    let square = w.binary(Multiply, size, size)?;
    let excess = polynomial(w, square, ERF_NEAR_ZERO)?;
    let correction = w.binary(Multiply, x, excess)?;
    let near = w.binary(Add, x, correction)?;

    let beyond = w.with(Subtract, size, 1.0)?;
    let log_tail = polynomial(w, beyond, ERF_TAIL)?;
    let (tail, one) = (w.unary(UnaryOp::Exp, log_tail)?, w.number(x, 1.0)?);
    let (above, below) = (w.binary(Subtract, one, tail)?, w.binary(Subtract, tail, one)?);
    let (is_negative, is_near) = (w.is(x, CompareOp::Less, 0.0)?, w.is(size, CompareOp::Less, 1.0)?);
    let far = w.select(is_negative, below, above)?;
    w.select(is_near, near, far)
}

fn erf_derivative(w: &mut Rewriter, x: Value) -> Result<Value> {
    let negated = w.unary(UnaryOp::Negate, x)?;
    let exponent = w.binary(Multiply, x, negated)?;
    let bell = w.unary(UnaryOp::Exp, exponent)?;
    w.with(Multiply, bell, FRAC_2_SQRT_PI)
}
