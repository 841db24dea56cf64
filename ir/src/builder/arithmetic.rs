//! The operations that compute, and how they promote element types.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Builder;
use crate::infer::Operands;
use crate::op::Domain;
use crate::{
    BinaryOp, CompareOp, Constant, DType, Literal, Op, ReduceOp, Result, Semiring, Subscripts, UnaryOp, Value,
};

/// An array, or a bare number that takes its type from the other operand.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Operand {
    Value(Value),
    Literal(Literal),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Literal> for Operand {
    fn from(literal: Literal) -> Self {
        Self::Literal(literal)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Literal(Literal::Float(number))
    }
}

impl From<i64> for Operand {
    fn from(number: i64) -> Self {
        Self::Literal(Literal::Int(number.into()))
    }
}

macro_rules! unary_methods {
    ($($method:ident: $op:ident, $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $method(&mut self, x: Value) -> Result<Value> {
            self.unary(UnaryOp::$op, x)
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident: $op:ident, $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $method(&mut self, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
            self.binary(BinaryOp::$op, x, y)
        }
    )*};
}

macro_rules! reduce_methods {
    ($($method:ident: $op:ident, $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $method(&mut self, x: Value, axes: Option<&[i64]>, keepdims: bool) -> Result<Value> {
            self.reduce(ReduceOp::$op, x, axes, keepdims)
        }
    )*};
}

impl Builder {
    /// A sum of products, in NumPy's notation.
    pub fn einsum(&mut self, subscripts: &str, operands: &[Value]) -> Result<Value> {
        self.einsum_with(subscripts, operands, Semiring::Sum, None)
    }

    /// An einsum in any semiring. `path`, in opt_einsum's convention, fixes the order of contraction.
    pub fn einsum_with(
        &mut self,
        subscripts: &str,
        operands: &[Value],
        semiring: Semiring,
        path: Option<&[Vec<usize>]>,
    ) -> Result<Value> {
        self.check_values(operands)?;
        let ranks: Vec<usize> = operands.iter().map(|&operand| self.ty(operand).rank()).collect();
        let written = Operands::new(&self.program, operands);
        let expanded = Subscripts::expand(subscripts, &ranks, &|position| written.describe(position));
        let expanded = Arc::new(self.located(expanded.map_err(|error| written.annotate(error)))?);

        let dtype = self.result_type(operands)?;
        let operands = self.convert_all(operands, semiring.domain().promote(dtype))?;
        let op = Op::Einsum { subscripts: expanded.clone(), semiring, path: path.map(Arc::from) };
        self.push(op, &operands).map_err(|error| match subscripts.contains("...") {
            true => error.with_hint(format_args!("the subscripts expand to `{expanded}`")),
            false => error,
        })
    }

    /// An elementwise function. Those that only floats have convert integers first.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        let x = self.convert(x, op.domain().promote(self.checked_ty(x)?.dtype))?;
        self.push(Op::Unary(op), &[x])
    }

    /// An elementwise function of two arrays, which broadcast.
    pub fn binary(&mut self, op: BinaryOp, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
        let operands = [x.into(), y.into()];
        let dtype = self.result_type(&operands)?;
        let operands = self.convert_all(&operands, op.domain().promote(dtype))?;
        self.push(Op::Binary(op), &operands)
    }

    /// An elementwise comparison. Integers compare exactly, whatever their types.
    pub fn compare(&mut self, op: CompareOp, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
        let mut operands = [x.into(), y.into()];
        let dtype = self.result_type(&operands)?;
        for operand in &mut operands {
            if let Operand::Literal(literal @ Literal::Int(_)) = *operand
                && !literal.fits(dtype)
            {
                *operand = self.convert(literal, literal.default_dtype())?.into();
            }
        }
        if let [Operand::Value(x), Operand::Value(y)] = operands {
            match (self.ty(x).dtype, self.ty(y).dtype) {
                (signed, DType::U64) if signed.is_signed() => return self.compare_with_u64(op, x, y),
                (DType::U64, signed) if signed.is_signed() => return self.compare_with_u64(mirrored(op), y, x),
                _ => {}
            }
        }
        let operands = self.convert_all(&operands, self.result_type(&operands)?)?;
        self.push(Op::Compare(op), &operands)
    }

    /// These two types promote to `f64`, which would round them.
    fn compare_with_u64(&mut self, op: CompareOp, signed: Value, unsigned: Value) -> Result<Value> {
        let wrapped = self.convert(signed, DType::U64)?;
        let if_not_negative = self.push(Op::Compare(op), &[wrapped, unsigned])?;
        let if_negative = Literal::Bool(matches!(op, CompareOp::Less | CompareOp::LessEqual | CompareOp::NotEqual));
        let negative = self.compare(CompareOp::Less, signed, 0)?;
        self.where_(negative, if_negative, if_not_negative)
    }

    /// `x` where `condition` is not zero, and `y` elsewhere.
    pub fn where_(&mut self, condition: Value, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
        let branches = [x.into(), y.into()];
        let condition = self.convert(condition, DType::Bool)?;
        let branches = self.convert_all(&branches, self.result_type(&branches)?)?;
        self.push(Op::Where, &[condition, branches[0], branches[1]])
    }

    /// `x` in another element type.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.push(Op::Cast(dtype), &[x])
    }

    /// A reduction over some axes, or over all for `None`. A sum of integers or `bool` has 64 bits.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: Option<&[i64]>, keepdims: bool) -> Result<Value> {
        let axes = self.axis_set(x, axes)?;
        let dtype = match (op, self.ty(x).dtype) {
            (ReduceOp::Sum, dtype) => dtype.of_sums(),
            (_, dtype) => op.domain().promote(dtype),
        };
        let x = self.convert(x, dtype)?;
        self.push(Op::Reduce { op, axes, keepdims }, &[x])
    }

    /// The first position of the maximum along `axis`, or among all elements for `None`. A NaN counts as the maximum.
    pub fn argmax(&mut self, x: Value, axis: Option<i64>, keepdims: bool) -> Result<Value> {
        self.position(true, x, axis, keepdims)
    }

    /// Like [`Self::argmax`], for the minimum.
    pub fn argmin(&mut self, x: Value, axis: Option<i64>, keepdims: bool) -> Result<Value> {
        self.position(false, x, axis, keepdims)
    }

    fn position(&mut self, of_maximum: bool, x: Value, axis: Option<i64>, keepdims: bool) -> Result<Value> {
        let (searched, along) = self.along(x, axis)?;
        let found = self.push(Op::Position { of_maximum, axis: along }, &[searched])?;
        match (keepdims, axis) {
            (false, _) => Ok(found),
            (true, Some(_)) => self.push(Op::Stack { axis: along }, &[found]),
            (true, None) => self.reshape(found, vec![1; self.ty(x).rank()]),
        }
    }

    /// `exp(x)`, scaled to sum to 1 over `axes`.
    pub fn softmax(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        let axes = self.axis_set(x, Some(axes))?;
        let x = self.convert(x, Domain::Floats.promote(self.ty(x).dtype))?;
        self.push(Op::Softmax { axes }, &[x])
    }

    unary_methods! {
        negate: Negate, "`-x`.";
        exp: Exp, "The exponential.";
        log: Log, "The natural logarithm.";
        sqrt: Sqrt, "The square root.";
        tanh: Tanh, "The hyperbolic tangent.";
        sin: Sin, "The sine.";
        cos: Cos, "The cosine.";
        tan: Tan, "The tangent.";
        abs: Abs, "The magnitude, which is real for a complex `x`.";
        conj: Conj, "The complex conjugate.";
        stop_gradient: StopGradient, "`x`, as a constant to differentiation.";
    }

    binary_methods! {
        add: Add, "`x + y`.";
        subtract: Subtract, "`x - y`.";
        multiply: Multiply, "`x * y`.";
        divide: Divide, "`x / y`, which is `f64` for integers.";
        maximum: Maximum, "The greater of each pair, or NaN if either is.";
        minimum: Minimum, "The lesser of each pair, or NaN if either is.";
    }

    reduce_methods! {
        sum: Sum, "The sum over some axes, or over all for `None`.";
        max: Max, "The maximum over some axes, or over all for `None`.";
        min: Min, "The minimum over some axes, or over all for `None`.";
        logsumexp: LogSumExp, "`log(sum(exp(x)))` over some axes, or over all for `None`, without overflow.";
    }

    /// The type that `operands` promote to. The arrays decide, and literals can only raise the kind.
    pub(super) fn result_type(&self, operands: &[impl Into<Operand> + Copy]) -> Result<DType> {
        let (mut arrays, mut literals) = (SmallVec::<[DType; 8]>::new(), SmallVec::<[Literal; 2]>::new());
        for &operand in operands {
            match operand.into() {
                Operand::Value(value) => arrays.push(self.checked_ty(value)?.dtype),
                Operand::Literal(literal) => literals.push(literal),
            }
        }
        Ok(literals.iter().fold(DType::promote_all(arrays.iter().copied()), |dtype, literal| literal.promote(dtype)))
    }

    /// `operand` as an array of `dtype`, with a cast only if it needs one.
    pub(crate) fn convert(&mut self, operand: impl Into<Operand>, dtype: DType) -> Result<Value> {
        match operand.into() {
            Operand::Value(value) if self.checked_ty(value)?.dtype == dtype => Ok(value),
            Operand::Value(value) => self.cast(value, dtype),
            Operand::Literal(literal) => {
                let constant = self.located(Constant::from_literals(dtype, &[], &[literal]))?;
                Ok(self.constant(constant))
            }
        }
    }

    /// Casts come before literals, so that a literal stands right before its use and prints inside it.
    pub(super) fn convert_all(
        &mut self,
        operands: &[impl Into<Operand> + Copy],
        dtype: DType,
    ) -> Result<SmallVec<[Value; 3]>> {
        let mut operands: SmallVec<[Operand; 3]> = operands.iter().map(|&operand| operand.into()).collect();
        for operand in operands.iter_mut().filter(|operand| matches!(operand, Operand::Value(_))) {
            *operand = self.convert(*operand, dtype)?.into();
        }
        operands.into_iter().map(|operand| self.convert(operand, dtype)).collect()
    }
}

/// The comparison that holds with its sides swapped.
fn mirrored(op: CompareOp) -> CompareOp {
    match op {
        CompareOp::Less => CompareOp::Greater,
        CompareOp::LessEqual => CompareOp::GreaterEqual,
        CompareOp::Greater => CompareOp::Less,
        CompareOp::GreaterEqual => CompareOp::LessEqual,
        CompareOp::Equal | CompareOp::NotEqual => op,
    }
}
