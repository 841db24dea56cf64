//! The compiler against the interpreter, on random programs.

use std::cell::RefCell;

use einjit::DType;
use einjit::internal::selftest::{CHOICES, Case, Tally, check_and_shrink, report_crashes};

use crate::search::with_operation;

/// Compares what `make` makes of `count` strings of choices, and gives each case's tally. An element whose bound says
/// nothing passes whatever it holds, so this also asserts that most were really compared. `None` if one case was asked
/// for.
fn agrees_on(count: u32, make: impl Fn(&[u8]) -> Option<Case>) -> Option<Vec<Tally>> {
    report_crashes();
    let runs = RefCell::new(Vec::new());
    let outcome = crate::search::search(count, 0, |choices| {
        runs.borrow_mut().extend(make(choices).as_ref().map(check_and_shrink).transpose()?);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("\n{failure}"));
    let runs: Vec<Vec<Tally>> = std::env::var_os("EINJIT_TEST_CASE").is_none().then(|| runs.into_inner())?;
    let changed = runs.iter().filter(|run| run.len() > 1).count();
    println!("{changed} of {} programs ran on other shapes too", runs.len());
    assert!(2 * changed > runs.len());
    Some(runs.iter().map(|run| run[0]).collect::<Vec<_>>()).inspect(|all| assert_decisive(all))
}

/// A few huge cases hold most elements, so there is a floor on the cases as well.
fn assert_decisive(tallies: &[Tally]) {
    let (cases, mut total) = (tallies.len(), Tally::default());
    tallies.iter().for_each(|&tally| total += tally);
    let Tally { elements, decisive, .. } = total;
    let decided = tallies.iter().filter(|tally| 2 * tally.decisive > tally.elements).count();
    let summary = format!("{decisive} of {elements} elements were compared, and most in {decided} of {cases} cases");
    println!("{summary}");
    assert!(decisive > 1000 * cases && 2 * decisive > elements && 10 * decided > 7 * cases, "only {summary}");
}

#[test]
fn common_types_agree_with_the_interpreter() {
    let dtypes = [DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool];
    agrees_on(300, |choices| Some(Case::generate(choices, &dtypes)));
}

#[test]
fn any_case_agrees_with_the_interpreter() {
    agrees_on(500, |choices| Some(Case::any(choices)));
}

#[test]
fn loops_agree_with_the_interpreter() {
    agrees_on(120, |choices| {
        let name = if choices.get(CHOICES - 1).is_some_and(|byte| byte % 6 == 0) { "while_loop" } else { "scan" };
        Some(Case::any(&with_operation(name, choices, Case::any)))
    });
}

#[test]
fn sliced_programs_agree_with_the_interpreter() {
    let tallies = agrees_on(400, |choices| {
        let mut case = Case::generate(choices, DType::ALL);
        case.setup.memory.get_or_insert(0);
        let has_einsum = case.program.nested_instructions().any(|instruction| instruction.op.name() == "einsum");
        has_einsum.then_some(case)
    });
    assert!(tallies.is_none_or(|tallies| tallies.iter().any(|tally| tally.sliced > 0)));
}
