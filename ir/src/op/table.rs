//! The table of elementwise operations and reductions. A row gives an operation its variant, its name in every front
//! end, and the element types that it computes in.

use crate::DType;

/// The element types that an operation computes in, and what becomes of operands of other types.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Domain {
    Any,
    /// Not `bool`.
    Numbers,
    /// Not complex.
    Ordered,
    /// Floats and complex numbers. An integer becomes the smallest float that holds it.
    Analytic,
    /// Floats and complex numbers. An integer becomes `f64`.
    Quotients,
    /// Floats. An integer becomes `f64`.
    Floats,
    /// Floats. An integer becomes the smallest float that holds it.
    RealAnalytic,
    /// Integers and `bool`.
    Bits,
    /// Integers. A `bool` becomes `i8`.
    Integers,
    /// Integers and floats. A `bool` becomes `i8`.
    Reals,
}

impl Domain {
    /// The type that operands of `dtype` are cast to.
    pub fn promote(self, dtype: DType) -> DType {
        match self {
            Self::Analytic | Self::RealAnalytic => dtype.inexact(),
            Self::Quotients | Self::Floats if !dtype.is_inexact() => DType::F64,
            Self::Integers | Self::Reals if dtype == DType::Bool => DType::I8,
            _ => dtype,
        }
    }

    /// What the operation takes, if that is not `dtype`.
    pub fn refuses(self, dtype: DType) -> Option<&'static str> {
        match self {
            Self::Any => None,
            Self::Numbers => (dtype == DType::Bool).then_some("numbers"),
            Self::Ordered => dtype.is_complex().then_some("real operands"),
            Self::Analytic | Self::Quotients => (!dtype.is_inexact()).then_some("floating-point operands"),
            Self::Bits => dtype.is_inexact().then_some("integers or bool"),
            Self::Integers => (!dtype.is_integer()).then_some("integers"),
            Self::Reals => (!dtype.is_integer() && !dtype.is_float()).then_some("real numbers"),
            Self::Floats | Self::RealAnalytic => (!dtype.is_float()).then_some("real floating-point operands"),
        }
    }
}

macro_rules! table {
    ($(#[$doc:meta])* $kind:ident { $($(#[$row_doc:meta])* $variant:ident: $name:expr, $domain:ident;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum $kind {
            $($(#[$row_doc])* $variant,)*
        }

        impl $kind {
            /// Every one of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// How a program's text spells it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) const fn domain(self) -> Domain {
                match self {
                    $(Self::$variant => Domain::$domain,)*
                }
            }
        }
    };
}

pub(super) use table;

table! {
    /// An elementwise function of one array.
    UnaryOp {
        Negate: "-", Numbers;
        Exp: "exp", Analytic;
        Log: "log", Analytic;
        Sqrt: "sqrt", Analytic;
        Tanh: "tanh", Analytic;
        Sin: "sin", Analytic;
        Cos: "cos", Analytic;
        Tan: "tan", Analytic;
        Abs: "abs", Any;
        Conj: "conj", Any;
        StopGradient: "stop_gradient", Any;
    }
}

table! {
    /// An elementwise function of two arrays. On `bool`, `Add` and `Maximum` are or; `Multiply` and `Minimum` are and.
    BinaryOp {
        Add: "+", Any;
        Subtract: "-", Numbers;
        Multiply: "*", Any;
        Divide: "/", Quotients;
        Maximum: "maximum", Ordered;
        Minimum: "minimum", Ordered;
        /// `x * y`, but 0 wherever `x` is 0: how a cotangent meets a derivative. Floats and complex only.
        ChainMultiply: "chain_multiply", Quotients;
        /// `x / y`, but 0 wherever `x` is 0. Floats and complex only.
        ChainDivide: "chain_divide", Quotients;
        /// `x` to the power `y`. Integers wrap, and their negative powers are rounded toward zero.
        Power: "pow", Numbers;
        /// The quotient, rounded down. An integer divided by 0 gives 0.
        FloorDivide: "floor_divide", Reals;
        /// What `floor_divide` leaves, which has the sign of `y`.
        Remainder: "remainder", Reals;
        /// What a quotient rounded toward zero leaves, which has the sign of `x`.
        Fmod: "fmod", Reals;
        BitwiseAnd: "bitwise_and", Bits;
        BitwiseOr: "bitwise_or", Bits;
        BitwiseXor: "bitwise_xor", Bits;
        /// A count that is negative, or at least the type's bits, shifts every bit out.
        LeftShift: "left_shift", Integers;
        /// The same, and a signed number keeps its sign.
        RightShift: "right_shift", Integers;
    }
}

table! {
    /// An elementwise comparison.
    CompareOp {
        Equal: "==", Any;
        NotEqual: "!=", Any;
        Less: "<", Ordered;
        LessEqual: "<=", Ordered;
        Greater: ">", Ordered;
        GreaterEqual: ">=", Ordered;
    }
}

table! {
    /// A reduction.
    ReduceOp {
        Sum: "sum", Any;
        Max: "max", Ordered;
        Min: "min", Ordered;
        LogSumExp: "logsumexp", Floats;
    }
}

table! {
    /// A running reduction along an axis. The builder writes it as a scan.
    Cumulative {
        Sum: "cumsum", Any;
        Product: "cumprod", Any;
        Max: "cummax", Ordered;
        Min: "cummin", Ordered;
        LogSumExp: "logcumsumexp", Floats;
    }
}
