//! Random programs under memory limits, against the interpreter.

use std::cell::Cell;

use einjit::selftest::{Case, Expectation, report_crashes};
use einjit::{DType, ErrorKind, Options, Stage};

/// Returns how many of the limits were met by cutting the program.
fn check_limits(case: &Case) -> Result<usize, String> {
    let (inputs, options) = (case.inputs(), Options::default().backend("jit").fallback(false).threads(2));
    let compile = |limit| einjit::compile_with(&case.program, &inputs, &options.clone().memory_limit(limit));
    let most = compile(usize::MAX).map_err(|error| error.to_string())?.report().peak_bytes;
    let least: Option<usize> = match compile(0) {
        Err(error) if error.kind() == ErrorKind::Memory => {
            error.message().split(' ').find_map(|word| word.parse().ok())
        }
        other => other.map(|_| Some(0)).map_err(|error| error.to_string())?,
    };
    let (least, mut cuts) = (least.ok_or("the refusal names no limit")?, 0);
    for limit in [least, least.midpoint(most)].into_iter().filter(|&limit| limit < most) {
        let compiled = compile(limit).map_err(|error| error.to_string())?;
        if compiled.report().peak_bytes > limit {
            return Err(format!("{:?} breaks the limit of {limit}", compiled.report()));
        }
        Expectation::of(case)
            .check(&compiled.run(&inputs))
            .map_err(|failure| format!("in {limit} bytes, {failure}"))?;
        cuts += usize::from(compiled.explain(Stage::Plan).is_ok_and(|plan| plan.starts_with("cut")));
    }
    Ok(cuts)
}

#[test]
fn cut_programs_agree_with_the_interpreter() {
    report_crashes();
    let cuts = Cell::new(0);
    let outcome = crate::search::search(600, 1000, |choices| {
        let case = Case::generate(choices, DType::ALL);
        cuts.set(cuts.get() + check_limits(&case).map_err(|failure| format!("{failure}\n{case}"))?);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(cuts.get() > 0 || std::env::var_os("EINJIT_TEST_CASE").is_some());
}
