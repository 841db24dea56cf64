//! Functions of complex numbers.

use einjit_ir::UnaryOp;
use num_complex::Complex64;

use super::number::Number;

pub(super) fn complex_function(op: UnaryOp) -> Option<fn(Complex64) -> Complex64> {
    Some(match op {
        UnaryOp::Negate => |z| -z,
        UnaryOp::Exp => complex_exp,
        UnaryOp::Log => Complex64::ln,
        UnaryOp::Sqrt => complex_sqrt,
        UnaryOp::Tanh => complex_tanh,
        UnaryOp::Sin => |z| Complex64::new(times_cosh(libm::sin(z.re), z.im), times_sinh(cosine(z.re, z.im), z.im)),
        UnaryOp::Cos => |z| Complex64::new(times_cosh(cosine(z.re, z.im), z.im), times_sinh(-libm::sin(z.re), z.im)),
        UnaryOp::Tan => |z| {
            let turned = complex_tanh(Complex64::new(-z.im, z.re));
            Complex64::new(turned.im, -turned.re)
        },
        UnaryOp::Abs => |z| z.norm().into(),
        UnaryOp::Conj => |z| z.conj(),
        _ => return None,
    })
}

/// A product in which a zero outweighs an infinity or a NaN, as in the parts of the C standard's complex functions.
fn times(x: f64, y: f64) -> f64 {
    if (x == 0.0 || y == 0.0) && (x * y).is_nan() { 0.0 * x.signum().min(1.0) * y.signum().min(1.0) } else { x * y }
}

/// The C standard also has an infinite `exponent` give an infinite part, whatever the angle.
fn cosine(angle: f64, exponent: f64) -> f64 {
    if exponent.is_infinite() && !angle.is_finite() { 1.0 } else { libm::cos(angle) }
}

/// `factor exp(x)`, which can be finite when `exp(x)` is not.
fn times_exp(factor: f64, x: f64) -> f64 {
    if x > 700.0 { times(times(factor, (x / 2.0).exp()), (x / 2.0).exp()) } else { times(factor, x.exp()) }
}

fn times_cosh(factor: f64, x: f64) -> f64 {
    if x.abs() > 700.0 { times_exp(factor / 2.0, x.abs()) } else { times(factor, x.cosh()) }
}

fn times_sinh(factor: f64, x: f64) -> f64 {
    if x.abs() > 700.0 { times_cosh(factor * x.signum(), x) } else { times(factor, x.sinh()) }
}

fn complex_exp(z: Complex64) -> Complex64 {
    if z.re.is_finite() && !z.im.is_finite() {
        return Complex64::new(f64::NAN, f64::NAN);
    }
    Complex64::new(times_exp(cosine(z.im, z.re), z.re), times_exp(libm::sin(z.im), z.re))
}

/// Unlike the polar form, this keeps the smaller part accurate near the axes.
fn complex_sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() || z == <Complex64 as Number>::ZERO {
        return Complex64::new(z.im.abs(), z.im);
    }
    let larger = match z.re.abs() + z.norm() {
        sum if sum.is_infinite() => 2.0 * (z.re.abs() / 8.0 + (z / 8.0).norm()).sqrt(),
        sum => sum.sqrt() * std::f64::consts::FRAC_1_SQRT_2,
    };
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex64::new(re, im.copysign(z.im))
}

/// Kahan's form, which neither cancels near the poles nor overflows.
fn complex_tanh(z: Complex64) -> Complex64 {
    const SATURATED: f64 = 22.0;
    if z.re == 0.0 || z.im == 0.0 {
        return Complex64::new(z.re.tanh(), libm::tan(z.im));
    }
    if z.re.abs() > SATURATED && (z.im.is_finite() || z.re.is_infinite()) {
        return Complex64::new(z.re.signum(), times_exp(4.0 * libm::sin(z.im) * libm::cos(z.im), -2.0 * z.re.abs()));
    }
    let (tangent, sinh) = (libm::tan(z.im), z.re.sinh());
    let secant_squared = 1.0 + tangent * tangent;
    Complex64::new(secant_squared * z.re.cosh() * sinh, tangent) / (1.0 + secant_squared * sinh * sinh)
}

/// Smith's method, which does not square the divisor.
pub(super) fn complex_divide(x: Complex64, y: Complex64) -> Complex64 {
    if y == <Complex64 as Number>::ZERO {
        x / 0.0
    } else if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        Complex64::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        Complex64::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.re * ratio + y.im)
    }
}

pub(super) fn complex_power(x: Complex64, y: Complex64) -> Complex64 {
    match (x.norm(), x.arg()) {
        _ if y == <Complex64 as Number>::ZERO => Number::ONE,
        (0.0, _) if y.re > 0.0 => Number::ZERO,
        (size, angle) => {
            let (sine, cosine) = libm::sincos(y.re * angle + y.im * size.ln());
            Complex64::new(cosine, sine) * (super::elementwise::pow(size, y.re) * (-y.im * angle).exp())
        }
    }
}
