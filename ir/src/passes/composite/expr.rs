//! Values with Rust's operators, so that a formula reads as it does on paper.

use std::cell::RefCell;
use std::ops;

use super::fits::Fit;
use crate::passes::rewriter::Rewriter;
use crate::{BinaryOp, CompareOp, Composite, Constant, DType, Literal, Op, Result, UnaryOp, Value};

type Step<'s> = &'s dyn Fn(&mut Rewriter) -> Result<Value>;

/// A value of the program that is being written. Each operation on it adds an instruction, unless an equal one exists.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    take: &'a dyn Fn(Step) -> (Value, DType),
    value: Value,
    pub dtype: DType,
}

/// The `formula` of the first and the last of `operands`. After a step has failed, the others are skipped.
pub fn write(
    w: &mut Rewriter,
    operands: &[Value],
    formula: impl for<'a> FnOnce(Expr<'a>, Expr<'a>) -> Expr<'a>,
) -> Result<Value> {
    let (ends, dtype) = ([operands[0], operands[operands.len() - 1]], w.dtype(operands[0]));
    let state = RefCell::new((w, Ok(ends[0])));
    let take = |step: Step| {
        let (w, last) = &mut *state.borrow_mut();
        if last.is_ok() {
            *last = step(w);
        }
        last.as_ref().map_or((ends[0], dtype), |&value| (value, w.dtype(value)))
    };
    let [x, y] = ends.map(|value| Expr { take: &take, value, dtype });
    let result = formula(x, y).value;
    state.into_inner().1.map(|_| result)
}

/// An [`Expr`], or a number that takes the type of the one beside it.
pub trait Beside<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Beside<'a> for Expr<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Beside<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.like(self)
    }
}

macro_rules! methods {
    ($($name:ident: $op:ident),*; $($pair_name:ident: $pair_op:expr),*) => {
        $(pub fn $name(self) -> Self {
            self.apply(Op::Unary(UnaryOp::$op), &[])
        })*
        $(pub fn $pair_name(self, other: impl Beside<'a>) -> Self {
            self.apply($pair_op, &[other.beside(self)])
        })*
    };
}

impl<'a> Expr<'a> {
    methods! {
        abs: Abs, sqrt: Sqrt, exp: Exp, log: Log, sin: Sin, cos: Cos, tan: Tan;
        eq: Op::Compare(CompareOp::Equal), ne: Op::Compare(CompareOp::NotEqual), lt: Op::Compare(CompareOp::Less),
        gt: Op::Compare(CompareOp::Greater), ge: Op::Compare(CompareOp::GreaterEqual),
        min: Op::Binary(BinaryOp::Minimum), max: Op::Binary(BinaryOp::Maximum),
        chain_divide: Op::Binary(BinaryOp::ChainDivide)
    }

    fn then(self, step: Step) -> Self {
        let (value, dtype) = (self.take)(step);
        Self { value, dtype, ..self }
    }

    /// `op` of this and the `others`.
    pub fn apply(self, op: Op, others: &[Self]) -> Self {
        let operands: Vec<Value> = [self].iter().chain(others).map(|x| x.value).collect();
        self.then(&|w| w.push(op.clone(), &operands))
    }

    /// A composite that is not written out, and so keeps its own derivative.
    pub fn whole(self, op: Composite, others: &[Self]) -> Self {
        self.apply(Op::Composite(op), others)
    }

    pub fn like(self, number: f64) -> Self {
        self.then(&|w| w.number(self.value, number))
    }

    pub fn integer(self, number: u64) -> Self {
        self.then(&|w| w.push(Op::Constant(Constant::scalar(Literal::Int(number.into()), self.dtype)), &[]))
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.then(&|w| w.cast(self.value, dtype))
    }

    pub fn widened(self) -> Self {
        self.cast(self.dtype.working())
    }

    /// `x` where this holds, and `y` elsewhere.
    pub fn pick(self, x: Self, y: impl Beside<'a>) -> Self {
        self.apply(Op::Where, &[x, y.beside(x)])
    }

    pub fn parts(self) -> [Self; 2] {
        [self.cast(self.dtype.real()), self.then(&|w| w.builder.imag(self.value))]
    }

    pub fn complex([real, imaginary]: [Self; 2]) -> Self {
        real.then(&|w| w.builder.complex(real.value, imaginary.value))
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    /// The first for `f32`, and the second for `f64`.
    pub fn by_type<T>(self, single: T, double: T) -> T {
        if self.dtype == DType::F32 { single } else { double }
    }

    /// Lowest power first.
    pub fn polynomial(self, coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>) -> Self {
        let mut falling = coefficients.into_iter().rev();
        let highest = self.like(falling.next().expect("a polynomial has a term"));
        falling.fold(highest, |sum, coefficient| sum * self + coefficient)
    }

    pub fn fitted(self, [single, double]: Fit) -> Self {
        self.polynomial(self.by_type(single, double).iter().copied())
    }
}

macro_rules! operators {
    ($($name:ident $method:ident: $op:ident),*) => {$(
        impl<'a, T: Beside<'a>> ops::$name<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Op::Binary(BinaryOp::$op), &[other.beside(self)])
            }
        }

        impl<'a> ops::$name<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.like(self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add: Add, Sub sub: Subtract, Mul mul: Multiply, Div div: Divide, BitAnd bitand: BitwiseAnd,
    BitOr bitor: BitwiseOr, Shl shl: LeftShift, Shr shr: RightShift
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Op::Unary(UnaryOp::Negate), &[])
    }
}
