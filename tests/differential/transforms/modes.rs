//! Each mode against the program as written, on values of ordinary size.

use einjit::internal::selftest::rewrite::{pruned, traced};
use einjit::internal::selftest::{Case, Random, Scope, evaluate};
use einjit::{BackendProgram, DType, Stability, Tensor};

use super::numbers::{BACKENDS, all_numbers, interpret, map, numbers, run, seeded, unrolled};
use super::{MODES, holds};
use crate::apply;

/// How far each number of the outputs moves when every step errs by a random fraction of `noise`. Infinite for one
/// that can jump, as the comparison of two equal numbers does.
pub fn sensitivity(program: &BackendProgram, inputs: &[Tensor], noise: f64) -> Vec<f64> {
    let center = all_numbers(&interpret(program, inputs));
    let mut spread = vec![0.0f64; center.len()];
    for (seed, sign) in [(0, 1.0), (0, -1.0), (1, 1.0), (1, -1.0), (2, 1.0), (2, -1.0)] {
        let mut random = Random(seed);
        let mut perturb = |x: &Tensor| match x.dtype().is_inexact() {
            true => map(x, |number| number * (1.0 + sign * noise * random.signed_unit())),
            false => x.clone(),
        };
        let outputs = evaluate(program, inputs, &mut |op, operands, _| {
            let result = apply(op, &operands.iter().map(&mut perturb).collect::<Vec<_>>())?;
            Ok(perturb(&result))
        });
        let moved = all_numbers(&outputs.unwrap());
        for ((spread, center), moved) in spread.iter_mut().zip(&center).zip(moved) {
            let distance = if moved == *center { 0.0 } else { (moved - center).abs() };
            *spread = spread.max(if distance < 0.01 * center.abs().max(1.0) { distance } else { f64::INFINITY });
        }
    }
    spread
}

/// Says whether any number had to be close.
pub fn compare(got: &[f64], expected: &[f64], allowed: &[f64]) -> Result<bool, String> {
    assert_eq!(got.len(), expected.len());
    let is_right = |at: usize| {
        allowed[at] == f64::INFINITY || got[at] == expected[at] || (got[at] - expected[at]).abs() <= allowed[at]
    };
    match (0..got.len()).find(|&at| !is_right(at)) {
        Some(at) => {
            Err(format!("number {at} is {:e}, expected {:e} within {:.1e}", got[at], expected[at], allowed[at]))
        }
        None => Ok((0..got.len()).any(|at| allowed[at] < 0.01 * expected[at].abs() && expected[at].is_finite())),
    }
}

fn check(choices: &[u8], mode: Stability) -> Result<Option<BackendProgram>, String> {
    let dtypes = &[DType::F64, DType::F64, DType::F64, DType::C128, DType::I64, DType::Bool];
    let scope = Scope { positive: mode == Stability::LogspaceMax, for_gradients: false, ..Scope::tiny(dtypes) };
    let case = Case::within(choices, scope);
    let (program, mut random) = (pruned(&case.program), seeded(choices));
    let with_zeros = |x: &Tensor| match x.dtype().is_float() && random.below(3) == 0 {
        true => map(x, |number| if random.below(2) == 0 { 0.0 } else { number }),
        false => x.clone(),
    };
    let inputs: Vec<Tensor> = case.inputs().iter().map(with_zeros).collect();
    let straight = unrolled(&program, &inputs);
    let steps = interpret(&traced(&straight), &inputs);
    let is_narrow = |x: &Tensor| x.dtype().is_inexact() && x.dtype().real() != DType::F64;
    let is_extreme = |number: &f64| number.abs() > 1e50 || (*number != 0.0 && number.abs() < 1e-50);
    // An infinity is in range only as the logarithm of a result.
    let is_last = |at: usize| straight.instructions().all(|(_, user)| user.operands.iter().all(|x| x.index() != at));
    let is_out = |at: usize| numbers(&steps[at]).iter().any(|x| is_extreme(x) && !(is_last(at) && *x < 0.0));
    if steps.iter().any(is_narrow) || (0..steps.len()).any(is_out) || all_numbers(&steps).iter().any(|x| x.is_nan()) {
        return Ok(None);
    }
    let expected = all_numbers(&interpret(&program, &inputs));
    let spread = sensitivity(&program, &inputs, 1e-10);
    let allowed: Vec<f64> =
        spread.iter().zip(&expected).map(|(spread, x)| spread + 1e-12 * x.abs().min(1e50)).collect();
    let mut is_decisive = false;
    for backend in BACKENDS {
        let outcome = run(backend, &program.stabilize(mode), &inputs);
        let outcome = outcome.and_then(|got| compare(&all_numbers(&got), &expected, &allowed));
        is_decisive = outcome.map_err(|failure| format!("{failure}\nin {mode}, by the {backend}:\n{case}"))?;
    }
    Ok(is_decisive.then_some(program))
}

#[test]
fn modes_keep_the_meaning_of_any_program() {
    for mode in MODES {
        holds(400, 0.5, |choices| check(choices, mode));
    }
}
