//! Random loops without the compiler: what the generator reaches, and the passes and the interpreter against the oracle.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use einjit::internal::selftest::{Case, Expectation, INTERPRETER, Tally};
use einjit::{BackendProgram, DType, Instruction, Op, Specialized, Stability};
use einjit_ir::internal::recompute_carries;

use crate::search::{search, with_operation};
use crate::settings::is_shortened;

fn traits(instruction: &Instruction) -> Vec<&'static str> {
    let Op::Loop(repeated) = &instruction.op else { return Vec::new() };
    let (body, steps) = (repeated.body(), instruction.ty.shape().unwrap()[0]);
    let scan_traits = [
        (steps == 0, "no step"),
        (steps == 1, "one step"),
        (steps > 64, "a chunk"),
        (steps > 4096, "long"),
        (repeated.is_reversed(), "reverse"),
        (repeated.carries() > 1, "carries"),
        (repeated.rows() == 0, "no rows"),
        (repeated.summed() > 0, "summed"),
        (body.outputs().len() > repeated.carries() + repeated.summed(), "stacked"),
        (body.inputs().len() > repeated.carries() + repeated.rows(), "outside"),
    ];
    let own = scan_traits.into_iter().filter(|pair| pair.0 && repeated.flag().is_none()).map(|pair| pair.1);
    let carried = body.outputs()[..repeated.carries()].iter().map(|&carry| body.instruction(carry).ty.dtype.name());
    let kind = |op: &Op| if matches!(op, Op::Composite(_)) { "composite" } else { op.name() };
    own.chain(carried).chain(body.nested_instructions().map(|each| kind(&each.op))).collect()
}

#[test]
fn the_generator_reaches_every_kind_of_loop() {
    let reached = RefCell::new(BTreeSet::new());
    let outcome = search(3000, 0, |choices| {
        // The first choice is that of the budget, and small arrays are quicker to fill.
        let case = Case::generate(&[&[0], choices].concat(), DType::ALL);
        reached.borrow_mut().extend(case.program.nested_instructions().flat_map(traits));
        Ok(())
    });
    outcome.unwrap();
    if is_shortened(3000) {
        return;
    }
    let wanted = "no step, one step, a chunk, long, reverse, carries, no rows, summed, stacked, outside, scan, \
        while_loop, einsum, take, take_along_axis, scatter_add, concat, argmax, where, composite, non_negative";
    let wanted = wanted.split(", ").chain(DType::ALL.iter().map(|dtype| dtype.name()));
    assert_eq!(Vec::from_iter(wanted.filter(|name| !reached.borrow().contains(name))), [""; 0]);
}

/// Interprets what `change` makes of each case's program, and holds it to the bounds of the program as it was.
fn keeps_the_values(count: u32, make: impl Fn(&[u8]) -> Case, change: impl Fn(&Case) -> Option<BackendProgram>) {
    let (cases, decided) = (Cell::new(0), Cell::new(0));
    let outcome = search(count, 0, |choices| {
        let case = make(&with_operation("scan", choices, &make));
        let (inputs, Some(changed)) = (case.inputs(), change(&case)) else { return Ok(()) };
        let outcome = Expectation::of(&case.program, &inputs, INTERPRETER).check(&INTERPRETER(&changed, &inputs));
        let Tally { elements, decisive, .. } = outcome.map_err(|failure| format!("{failure}\n{case}"))?;
        cases.set(cases.get() + 1);
        decided.set(decided.get() + u32::from(2 * decisive > elements));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    println!("{} of {} cases were decided", decided.get(), cases.get());
    assert!(is_shortened(count) || (cases.get() >= 10 && 3 * decided.get() > 2 * cases.get()));
}

#[test]
fn the_interpreter_runs_trimmed_loops_as_the_oracle_runs_whole_ones() {
    keeps_the_values(120, |choices| Case::generate(choices, DType::ALL), |case| Some(case.program.clone()));
}

#[test]
fn recomputed_carries_give_the_same_gradients() {
    let recomputed = |case: &Case| recompute_carries(&Specialized::of(case.program.clone()).unwrap()).unwrap();
    let make = |choices: &[u8]| Case::transformed(choices, Stability::Unstable, true);
    keeps_the_values(120, make, |case| recomputed(case).map(|program| program.program().clone()));
}
