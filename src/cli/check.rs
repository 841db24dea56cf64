//! `--check`: comparing compiled results with the interpreter's.

use super::console;
use crate::{
    BackendProgram, Constant, DType, Error, ErrorKind, Literal, Options, Report, Result, Tensor, compile_with,
};

/// Elements are decoded this many at a time, which bounds the memory that comparing takes.
const CHUNK: usize = 4096;

pub(super) fn against_interpreter(
    program: &BackendProgram,
    inputs: &[Tensor],
    results: &[Tensor],
    report: &Report,
) -> Result<()> {
    if report.backend == "interpreter" {
        console::remark("warning: nothing was checked, because the interpreter ran the program");
        return Ok(());
    }
    let expected = compile_with(program, inputs, &Options::default().backend("interpreter"))?.run(inputs)?;
    // A result is only as exact as the coarsest type on the way to it.
    let allowed = program.instructions().map(|(_, instruction)| tolerance(instruction.ty.dtype)).fold(0.0, f64::max);
    for ((name, result), expected) in program.output_names().iter().zip(results).zip(&expected) {
        let allowed = if expected.dtype().is_inexact() { allowed } else { 0.0 };
        let error = compare(result, expected, allowed)
            .map_err(|error| Error::new(error.kind(), format!("check of `{name}` failed: {error}")))?;
        console::remark(format_args!(
            "check: `{name}` matches the interpreter (error {error:.1e}, allowed {allowed:.0e})"
        ));
    }
    Ok(())
}

/// The error allowed, as a share of a result's largest magnitude.
fn tolerance(dtype: DType) -> f64 {
    match dtype.real() {
        DType::BF16 => 4e-2,
        DType::F16 => 5e-3,
        DType::F32 => 1e-4,
        DType::F64 => 1e-11,
        _ => 0.0,
    }
}

/// The largest difference as a share of the largest expected magnitude, or an error if that is above `allowed`.
fn compare(result: &Tensor, expected: &Tensor, allowed: f64) -> Result<f64> {
    let differs = |message| Err(Error::new(ErrorKind::Internal, message));
    let (dtype, shape) = (expected.dtype(), expected.shape());
    if (result.dtype(), result.shape()) != (dtype, shape) {
        return differs(format!(
            "it is {}{:?}, but the interpreter's is {dtype}{shape:?}",
            result.dtype(),
            result.shape()
        ));
    }
    let (result, expected) = (result.to_bytes()?, expected.to_bytes()?);
    let decode = |bytes: &[u8]| Constant::new(dtype, &[bytes.len() / dtype.size()], bytes);
    let (mut scale, mut largest, mut worst) = (f64::MIN_POSITIVE, 0.0, None);
    let chunks = result.chunks(CHUNK * dtype.size()).zip(expected.chunks(CHUNK * dtype.size()));
    for (number, (result, expected)) in chunks.enumerate() {
        for (offset, (got, wanted)) in decode(result)?.literals().zip(decode(expected)?.literals()).enumerate() {
            let (difference, magnitude) = difference_and_magnitude(got, wanted);
            scale = scale.max(magnitude);
            if difference > largest {
                (largest, worst) = (difference, Some((number * CHUNK + offset, got, wanted)));
            }
        }
    }
    match worst {
        Some((position, got, wanted)) if largest / scale > allowed => {
            let (got, wanted) = (got.shortest(dtype), wanted.shortest(dtype));
            differs(format!("element {position} in row-major order is {got}, but the interpreter gives {wanted}"))
        }
        _ => Ok(largest / scale),
    }
}

/// Integers, infinities and NaNs must match exactly, and have no magnitude.
fn difference_and_magnitude(got: Literal, wanted: Literal) -> (f64, f64) {
    let exactly = |same| (if same { 0.0 } else { f64::INFINITY }, 0.0);
    let floats = |got: f64, wanted: f64| match got.is_finite() && wanted.is_finite() {
        true => ((got - wanted).abs(), wanted.abs()),
        false => exactly(got == wanted || (got.is_nan() && wanted.is_nan())),
    };
    match (got, wanted) {
        (Literal::Float(got), Literal::Float(wanted)) => floats(got, wanted),
        (Literal::Complex(got), Literal::Complex(wanted)) => {
            let (re, im) = (floats(got.re, wanted.re), floats(got.im, wanted.im));
            (re.0.max(im.0), re.1.max(im.1))
        }
        _ => exactly(got == wanted),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Element;

    fn verdict<T: Element>(result: &[T], expected: &[T]) -> Result<f64> {
        let tensor = |elements: &[T]| Tensor::from_vec(elements.to_vec(), &[elements.len()]).unwrap();
        compare(&tensor(result), &tensor(expected), tolerance(T::DTYPE))
    }

    #[test]
    fn rounding_passes_and_anything_else_fails() {
        let (inf, nan) = (f32::INFINITY, f32::NAN);
        assert_eq!(verdict(&[1024.0, 0.0625, inf, nan], &[1024.0, 0.0, inf, nan]).unwrap(), 0.0625 / 1024.0);
        for wrong in [[1.001, inf], [nan, inf], [1.0, -inf], [1.0, nan], [1.0, f32::MAX]] {
            assert!(verdict(&wrong, &[1.0, inf]).is_err(), "{wrong:?}");
        }
        assert!(verdict(&[i64::MAX - 1], &[i64::MAX]).is_err());
        assert!(verdict(&[1.0], &[1.0, 1.0]).is_err());

        let mut late = vec![1.0; CHUNK + 9];
        late[CHUNK + 5] = 1.5;
        let error = verdict(&late, &[1.0; CHUNK + 9]).unwrap_err();
        assert_eq!(error.message(), "element 4101 in row-major order is 1.5, but the interpreter gives 1.0");
    }
}
