//! What a correct implementation may return for a case.

use std::ops::AddAssign;

use crate::bounds::{self, Enclosure, complex_elements, same};
use crate::{BackendProgram, Interpreter, Result, Specialized, Tensor, evaluate};

/// A bound below this fraction of an element's size, or of 1, still tells right from wrong.
const TIGHT: f64 = 1.0 / 16.0;

/// The interpreter's results with their error bounds, or its error.
pub struct Expectation(Result<Vec<Enclosure>>);

/// How much a comparison was able to say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// All elements of the outputs.
    pub elements: usize,
    /// Those that are finite and had to match exactly or within a tight bound.
    pub decisive: usize,
    /// The compiled programs that a memory limit cut into slices.
    pub sliced: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.elements += other.elements;
        self.decisive += other.decisive;
        self.sliced += other.sliced;
    }
}

impl Expectation {
    /// Interprets `program`, which has no pending transform, and carries error bounds through it and its loops.
    pub fn of(program: &BackendProgram, inputs: &[Tensor], interpret: Interpreter) -> Self {
        let types: Vec<_> = inputs.iter().map(|input| (input.dtype(), input.shape())).collect();
        let exact: Vec<Enclosure> = inputs.iter().map(Enclosure::exact).collect();
        let enclose = |program: &Specialized| {
            evaluate(program.program(), &exact, &mut |op, operands, _| bounds::enclose(op, operands, interpret))
        };
        Self(program.specialize(&types).and_then(|trimmed| {
            // What fails may be a result of a loop that nothing reads, and that is no error.
            enclose(trimmed.with_composites()).or_else(|_| interpret(program, inputs).and_then(|_| enclose(&trimmed)))
        }))
    }

    /// Whether the case must end in an error.
    pub fn is_error(&self) -> bool {
        self.0.is_err()
    }

    /// Compares an implementation's results with these.
    pub fn check(&self, results: &Result<Vec<Tensor>>) -> Result<Tally, String> {
        let mut tally = Tally::default();
        match (results, &self.0) {
            (Err(got), Err(expected)) if (got.kind(), got.message()) == (expected.kind(), expected.message()) => {}
            (Err(got), Err(expected)) => return Err(format!("it fails with {got}\nin place of {expected}")),
            (Err(got), Ok(_)) => return Err(format!("it fails with {got}")),
            (Ok(_), Err(expected)) => return Err(format!("it does not fail with {expected}")),
            (Ok(got), Ok(expected)) => {
                assert_eq!(got.len(), expected.len());
                for (position, (got, expected)) in got.iter().zip(expected).enumerate() {
                    tally += compare(got, expected).map_err(|failure| format!("output {position}: {failure}"))?;
                }
            }
        }
        Ok(tally)
    }
}

fn compare(got: &Tensor, expected: &Enclosure) -> Result<Tally, String> {
    let (dtype, shape) = (expected.tensor.dtype(), expected.tensor.shape());
    if (got.dtype(), got.shape()) != (dtype, shape) {
        return Err(format!("it is {}{:?}, expected {dtype}{shape:?}", got.dtype(), got.shape()));
    }
    // A 64-bit integer does not fit an f64, so integers are compared as bytes.
    let bytes = [got, &expected.tensor].map(|tensor| tensor.to_bytes().unwrap());
    let same_bytes = |position: usize| {
        let range = position * dtype.size()..(position + 1) * dtype.size();
        bytes[0][range.clone()] == bytes[1][range]
    };
    let got = complex_elements(got);
    let is_wrong = |&position: &usize| {
        let (got, ball) = (got[position], expected.balls[position]);
        let equal = same(got.re, ball.center.re) && same(got.im, ball.center.im);
        let close =
            if dtype.is_inexact() { equal || (got - ball.center).norm() <= ball.radius } else { same_bytes(position) };
        ball.is_known() && !close
    };
    let wrong: Vec<usize> = (0..got.len()).filter(is_wrong).collect();
    if let Some(&first) = wrong.first() {
        let show =
            |z: num_complex::Complex64| if dtype.is_complex() { format!("{z:e}") } else { format!("{:?}", z.re) };
        let ball = expected.balls[first];
        return Err(format!(
            "{} of {} elements are wrong, at {:?}; the first is {}, expected {} within {:.1e}",
            wrong.len(),
            got.len(),
            &wrong[..wrong.len().min(12)],
            show(got[first]),
            show(ball.center),
            ball.radius,
        ));
    }
    let decisive = expected.balls.iter().filter(|ball| ball.is_finite() && ball.radius <= TIGHT * ball.size().max(1.0));
    Ok(Tally { elements: got.len(), decisive: decisive.count(), sliced: 0 })
}
