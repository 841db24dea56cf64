//! Differentiated and stabilized programs through the compiler, against the interpreter's error bounds.

use einjit::selftest::rewrite::{copy, outputs, real_inputs, replay};
use einjit::selftest::{Case, Random, Scope, check_compiler, report_crashes};
use einjit::{BackendProgram, Builder, Constant, DType, Stability};

use super::numbers::seeded;
use super::{MODES, holds};

/// The sum of the outputs of `program`, weighted by small integers.
fn loss(program: &BackendProgram, random: &mut Random) -> einjit::Result<BackendProgram> {
    let mut builder = Builder::new();
    let values = replay(&mut builder, program, |builder, value, operands| copy(builder, program, value, operands));
    let mut total = builder.scalar(0.0, DType::F32);
    for output in outputs(program, &values) {
        let shape = builder.shape(output).unwrap();
        let bytes: Vec<u8> =
            (0..shape.iter().product()).flat_map(|_| (random.below(4) as f32 - 1.0).to_ne_bytes()).collect();
        let weights = builder.constant(Constant::new(DType::F32, &shape, bytes)?);
        let terms = builder.multiply(output, weights)?;
        let terms = builder.cast(terms, builder.ty(terms).dtype.real())?;
        let sum = builder.sum(terms, None, false)?;
        total = builder.add(total, sum)?;
    }
    builder.finish(&[total])
}

fn check(choices: &[u8], mode: Stability, differentiates: bool) -> Result<Option<BackendProgram>, String> {
    report_crashes();
    let dtypes = &[DType::F32, DType::F64, DType::F32, DType::F64, DType::C64, DType::F16, DType::I32];
    let case = Case::within(choices, Scope { dtypes, tiny: false, positive: mode == Stability::LogspaceMax });
    let names = real_inputs(&case.program);
    let program = if differentiates && !names.is_empty() {
        loss(&case.program, &mut seeded(choices)).unwrap().stabilize(mode).value_and_grad(&names).unwrap()
    } else {
        case.program.stabilize(mode)
    };
    let tally =
        check_compiler(&case.with_program(&program)).map_err(|failure| format!("{failure}\nfrom\n{program}"))?;
    Ok((2 * tally.decisive > tally.elements).then_some(program))
}

#[test]
fn differentiated_programs_compile_to_the_interpreters_results() {
    holds(100, 0.5, |choices| check(choices, Stability::Unstable, true));
}

#[test]
fn stabilized_programs_compile_to_the_interpreters_results() {
    for mode in MODES {
        holds(40, 0.4, |choices| check(choices, mode, false));
        holds(20, 0.3, |choices| check(choices, mode, true));
    }
}
