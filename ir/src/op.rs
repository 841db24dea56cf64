//! The operations of a program.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Constant, DType, Error, Extent, Result, Subscripts, suggest};

/// A list of non-negative axis numbers.
pub type Axes = SmallVec<[usize; 4]>;

/// One operation, without its operands.
///
/// Promotion is explicit: the builder inserts a [`Op::Cast`] wherever NumPy would convert, so the operands of
/// arithmetic, einsums, reductions and joins already have the result's element type. Broadcasting is implicit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Op {
    /// The caller's array at `position`.
    Input { position: usize, role: Role },
    /// A fixed array. A literal is one of rank 0.
    Constant(Constant),
    /// A contraction. `path`, in opt_einsum's convention, fixes its order.
    Einsum { subscripts: Arc<Subscripts>, semiring: Semiring, path: Option<Arc<[Vec<usize>]>> },
    /// `(x)`
    Unary(UnaryOp),
    /// `(x, y)`
    Binary(BinaryOp),
    /// `(x, y)`, giving `bool`.
    Compare(CompareOp),
    /// `(condition, x, y)`
    Where,
    /// `(x)`. Floats go to integers toward zero and saturate, with 0 for NaN; complex to real keeps the real part.
    Cast(DType),
    /// `(x)`, over `axes`, which are sorted and distinct.
    Reduce { op: ReduceOp, axes: Axes, keepdims: bool },
    /// `(x)`, over `axes`, which are sorted and distinct.
    Softmax { axes: Axes },
    /// `(x)`
    Reshape { extents: SmallVec<[Extent; 4]> },
    /// `(x)`
    BroadcastTo { extents: SmallVec<[Extent; 4]> },
    /// `(x)`. Axis `i` of the result is axis `axes[i]` of `x`.
    Transpose { axes: Axes },
    /// `(x, ...)`
    Stack { axis: usize },
    /// `(x, ...)`
    Concat { axis: usize },
    /// `(x, indices)`. Indices have any integer type and rank.
    Take { axis: usize },
    /// `(x, indices)`, of equal rank; their other axes broadcast.
    TakeAlongAxis { axis: usize },
    /// `(x, indices, values)`. `values` broadcasts to the shape of `take(x, indices, axis)`.
    ScatterAdd { axis: usize },
    /// `(x)`. Once specialized, `0 <= index < extent`.
    Select { axis: usize, index: i64 },
    /// `(x)`. Once specialized, `0 <= start <= stop <= extent`.
    Slice { axis: usize, start: i64, stop: i64 },
    /// `(x)`, unchanged. A negative entry is a run-time error that quotes `name`.
    NonNegative { name: Arc<str> },
}

/// How stability modes treat an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Declared with `input`.
    Input,
    /// Declared with `param`: kept linear.
    Param,
}

/// What an einsum adds and multiplies with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Semiring {
    /// Sums of products.
    #[default]
    Sum,
    /// Log-sum-exp of sums. Real floats only; an empty sum, or an entry off an output's diagonal, is `-inf`.
    Log,
    /// Maxima of sums. Real floats only; an empty maximum, or an entry off an output's diagonal, is `-inf`.
    Max,
}

/// An elementwise function of one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum UnaryOp {
    Negate,
    Exp,
    Log,
    Sqrt,
    Tanh,
    Sin,
    Cos,
    Tan,
    Abs,
    Conj,
    StopGradient,
}

/// An elementwise function of two arrays. On `bool`, `Add` and `Maximum` are or; `Multiply` and `Minimum` are and.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    Minimum,
    /// `x * y`, but 0 wherever `x` is 0: how a cotangent meets a derivative. Floats and complex only.
    ChainMultiply,
    /// `x / y`, but 0 wherever `x` is 0. Floats and complex only.
    ChainDivide,
}

/// An elementwise comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CompareOp {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// A reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
    LogSumExp,
}

impl Op {
    /// The function or operator that spells this operation in a program's text.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input { role: Role::Input, .. } => "input",
            Self::Input { role: Role::Param, .. } => "param",
            Self::Constant(_) => "const",
            Self::Einsum { .. } => "einsum",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(op) => op.name(),
            Self::Where => "where",
            Self::Cast(_) => "cast",
            Self::Reduce { op, .. } => op.name(),
            Self::Softmax { .. } => "softmax",
            Self::Reshape { .. } => "reshape",
            Self::BroadcastTo { .. } => "broadcast_to",
            Self::Transpose { .. } => "transpose",
            Self::Stack { .. } => "stack",
            Self::Concat { .. } => "concat",
            Self::Take { .. } => "take",
            Self::TakeAlongAxis { .. } => "take_along_axis",
            Self::ScatterAdd { .. } => "scatter_add",
            Self::Select { .. } => "select",
            Self::Slice { .. } => "slice",
            Self::NonNegative { .. } => "non_negative",
        }
    }
}

impl UnaryOp {
    /// Every function of one array.
    pub const ALL: &[Self] = &[
        Self::Negate,
        Self::Exp,
        Self::Log,
        Self::Sqrt,
        Self::Tanh,
        Self::Sin,
        Self::Cos,
        Self::Tan,
        Self::Abs,
        Self::Conj,
        Self::StopGradient,
    ];

    /// How a program's text spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Negate => "-",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::Sqrt => "sqrt",
            Self::Tanh => "tanh",
            Self::Sin => "sin",
            Self::Cos => "cos",
            Self::Tan => "tan",
            Self::Abs => "abs",
            Self::Conj => "conj",
            Self::StopGradient => "stop_gradient",
        }
    }
}

impl BinaryOp {
    /// Every function of two arrays.
    pub const ALL: &[Self] = &[
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::Divide,
        Self::Maximum,
        Self::Minimum,
        Self::ChainMultiply,
        Self::ChainDivide,
    ];

    /// How a program's text spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
            Self::ChainMultiply => "chain_multiply",
            Self::ChainDivide => "chain_divide",
        }
    }
}

impl CompareOp {
    /// Every comparison.
    pub const ALL: &[Self] =
        &[Self::Equal, Self::NotEqual, Self::Less, Self::LessEqual, Self::Greater, Self::GreaterEqual];

    /// How a program's text spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessEqual => "<=",
            Self::Greater => ">",
            Self::GreaterEqual => ">=",
        }
    }
}

impl ReduceOp {
    /// Every reduction.
    pub const ALL: &[Self] = &[Self::Sum, Self::Max, Self::Min, Self::LogSumExp];

    /// How a program's text spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Max => "max",
            Self::Min => "min",
            Self::LogSumExp => "logsumexp",
        }
    }
}

impl Semiring {
    /// Every semiring.
    pub const ALL: &[Self] = &[Self::Sum, Self::Log, Self::Max];

    /// How a program's text spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Log => "log",
            Self::Max => "max",
        }
    }
}

impl fmt::Display for Semiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Semiring {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        suggest::choose("semiring", text, Self::ALL, Self::name)
    }
}
