//! The exact remainder of two `f64`, by long division of their significands.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F64, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::Writer;

const FRACTION_BITS: i64 = 52;
/// A significand has room for so many more bits in a word.
const BITS_PER_ROUND: i64 = 11;

pub(super) fn emit(w: &mut Writer, x: Value, y: Value) -> Value {
    let (one, [size, y_size]) = (w.word(1), [x, y].map(|number| w.b.ins().fabs(number)));
    let [(significand, exponent), (divisor, y_exponent)] = [size, y_size].map(|number| {
        let bits = w.b.ins().bitcast(I64, MemFlagsData::new(), number);
        let field = w.b.ins().ushr_imm_u(bits, FRACTION_BITS);
        let exponent = w.b.ins().umax(field, one);
        let above = w.plus(exponent, -1);
        (w.step(bits, above, -1 << FRACTION_BITS), exponent)
    });
    let (divisor, gap, zero) = (w.b.ins().umax(divisor, one), w.b.ins().isub(exponent, y_exponent), w.word(0));
    let gap = w.b.ins().smax(gap, zero);
    let (head, after, [rest, left]) = (w.b.create_block(), w.b.create_block(), [I64; 2].map(|ty| w.b.declare_var(ty)));
    w.b.def_var(rest, significand);
    w.b.def_var(left, gap);
    w.go_on(head);
    let (old, bits, most) = (w.b.use_var(rest), w.b.use_var(left), w.word(BITS_PER_ROUND));
    let taken = w.b.ins().umin(bits, most);
    let (shifted, bits) = (w.b.ins().ishl(old, taken), w.b.ins().isub(bits, taken));
    let new = w.b.ins().urem(shifted, divisor);
    w.b.def_var(rest, new);
    w.b.def_var(left, bits);
    w.b.ins().brif(bits, head, &[], after, &[]);
    w.b.switch_to_block(after);

    let (digits, power) = (w.b.ins().fcvt_from_sint(F64, new), w.b.ins().ishl_imm_u(y_exponent, FRACTION_BITS));
    let (power, epsilon) = (w.b.ins().bitcast(F64, MemFlagsData::new(), power), w.b.ins().f64const(f64::EPSILON));
    let fraction = w.b.ins().fmul(digits, epsilon);
    let value = w.b.ins().fmul(fraction, power);
    let [nothing, infinity, nan] = [0.0, f64::INFINITY, f64::NAN].map(|number| w.b.ins().f64const(number));
    let (is_finite, divides) =
        (w.b.ins().fcmp(FloatCC::LessThan, size, infinity), w.b.ins().fcmp(FloatCC::GreaterThan, y_size, nothing));
    let (is_defined, is_less) = (w.b.ins().band(is_finite, divides), w.b.ins().fcmp(FloatCC::LessThan, size, y_size));
    let value = w.b.ins().fcopysign(value, x);
    let value = w.b.ins().select(is_less, x, value);
    w.b.ins().select(is_defined, value, nan)
}
