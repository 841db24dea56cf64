//! The compiler against the interpreter, on random programs.

use einjit::DType;
use einjit::selftest::{Case, check_compiler, report_crashes};

fn agrees_on(count: u32, dtypes: &[DType]) {
    report_crashes();
    let outcome = crate::search::search(count, 1000, |choices| {
        let case = Case::generate(choices, dtypes);
        // Promotion can leave `dtypes`: `exp` of a `bool` is `f16`.
        let in_scope = case.program.instructions().all(|(_, instruction)| dtypes.contains(&instruction.ty.dtype));
        if in_scope { check_compiler(&case).map(drop) } else { Ok(()) }
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn common_types_agree_with_the_interpreter() {
    agrees_on(400, &[DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool]);
}

#[test]
fn all_types_agree_with_the_interpreter() {
    agrees_on(400, DType::ALL);
}
