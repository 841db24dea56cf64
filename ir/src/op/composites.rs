//! The table of composites. A row also gives its composite a method of the builder.

use super::table::{Domain, table};
use crate::{Builder, Operand, Result, Value};

macro_rules! composites {
    (
        $($unary:ident: $unary_name:ident, $unary_domain:ident, $unary_doc:literal;)*
        ---
        $($binary:ident: $binary_name:ident, $binary_domain:ident, $binary_doc:literal;)*
    ) => {
        table! {
            /// An elementwise function that is written in terms of other operations. Gradients and stability modes see
            /// it whole, and specializing then replaces it, so no backend meets one.
            Composite {
                $(#[doc = $unary_doc] $unary: stringify!($unary_name), $unary_domain;)*
                $(#[doc = $binary_doc] $binary: stringify!($binary_name), $binary_domain;)*
            }
        }

        impl Composite {
            /// How many operands it takes.
            pub const fn arity(self) -> usize {
                if matches!(self, $(Self::$binary)|*) { 2 } else { 1 }
            }
        }

        impl Builder {
            $(#[doc = $unary_doc]
            pub fn $unary_name(&mut self, x: Value) -> Result<Value> {
                self.composite(Composite::$unary, &[x.into()])
            })*

            $(#[doc = $binary_doc]
            pub fn $binary_name(&mut self, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
                self.composite(Composite::$binary, &[x.into(), y.into()])
            })*
        }
    };
}

composites! {
    Floor: floor, Ordered, "The greatest whole number that is not above `x`.";
    Ceil: ceil, Ordered, "The least whole number that is not below `x`.";
    Trunc: trunc, Ordered, "`x` without its fraction.";
    Round: round, Numbers, "The nearest whole number, and of two the even one.";
    Sign: sign, Reals, "-1, 0 or 1, and `x / |x|` for a complex `x`.";
    SignBit: signbit, Ordered, "Whether `x` has a minus sign, as `-0.0` does.";
    IsNan: isnan, Any, "Whether `x`, or a part of it, is NaN.";
    IsInf: isinf, Any, "Whether `x`, or a part of it, is infinite.";
    IsFinite: isfinite, Any, "Whether `x` is neither infinite nor NaN.";
    Log1p: log1p, Analytic, "`log(1 + x)`, which is precise for a small `x` too.";
    Expm1: expm1, Analytic, "`exp(x) - 1`, which is precise for a small `x` too.";
    Log2: log2, Analytic, "The logarithm to base 2.";
    Log10: log10, Analytic, "The logarithm to base 10.";
    Exp2: exp2, Analytic, "2 to the power `x`.";
    Cbrt: cbrt, RealAnalytic, "The real cube root.";
    Asin: asin, Analytic, "The inverse sine.";
    Acos: acos, Analytic, "The inverse cosine.";
    Atan: atan, Analytic, "The inverse tangent.";
    Sinh: sinh, Analytic, "The hyperbolic sine.";
    Cosh: cosh, Analytic, "The hyperbolic cosine.";
    Asinh: asinh, Analytic, "The inverse hyperbolic sine.";
    Acosh: acosh, Analytic, "The inverse hyperbolic cosine.";
    Atanh: atanh, Analytic, "The inverse hyperbolic tangent.";
    Erf: erf, Floats, "The error function.";
    Erfc: erfc, Floats, "`1 - erf(x)`, which is precise for a large `x` too.";
    Sigmoid: sigmoid, Floats, "`1 / (1 + exp(-x))`, without overflow.";
    Logit: logit, Floats, "`log(x / (1 - x))`, the inverse of `sigmoid`.";
    LogSigmoid: log_sigmoid, Floats, "`log(sigmoid(x))`, without overflow.";
    Lgamma: lgamma, Floats, "The logarithm of the magnitude of the gamma function.";
    Digamma: digamma, Floats, "The derivative of `lgamma`.";
    ---
    CopySign: copysign, RealAnalytic, "The magnitude of `x` with the sign of `y`.";
    NextAfter: nextafter, RealAnalytic, "The neighbour of `x` in the direction of `y`.";
    Atan2: atan2, RealAnalytic, "The angle of the point whose height is `x` and whose abscissa is `y`.";
    Hypot: hypot, RealAnalytic, "`sqrt(x * x + y * y)`, without overflow.";
    LogAddExp: logaddexp, RealAnalytic, "`log(exp(x) + exp(y))`, without overflow.";
    XLogY: xlogy, Floats, "`x * log(y)`, but 0 where `x` is 0 and `y` is not NaN.";
}

impl Composite {
    /// Whether it gives `bool`.
    pub(crate) const fn is_predicate(self) -> bool {
        matches!(self, Self::SignBit | Self::IsNan | Self::IsInf | Self::IsFinite)
    }
}
