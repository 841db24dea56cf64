//! `vmap` against a run for each entry.

use einjit::internal::selftest::{Case, Expectation, INTERPRETER, Scope};
use einjit::{BackendProgram, DType, Op, Specialized, Tensor};

use super::holds;
use super::numbers::{BACKENDS, run, seeded};
use crate::apply;
use crate::search::with_operation;

const SCOPE: Scope = Scope { dtypes: DType::ALL, tiny: true, positive: false, for_gradients: false, draw: 0 };

fn check(choices: &[u8]) -> Result<Option<BackendProgram>, String> {
    let (case, mut random) = (Case::within(choices, SCOPE), seeded(choices));
    let (size, shared) = (1 + random.below(4), case.inputs());
    let axis = |x: &Tensor| (random.below(3) > 0).then(|| random.below(x.shape().len() + 1));
    let in_axes: Vec<Option<usize>> = shared.iter().map(axis).collect();
    let entry = |draw: usize| -> Vec<Tensor> {
        let own = Case::within(choices, Scope { draw: draw as u64, ..SCOPE }).inputs();
        (0..own.len()).map(|at| if in_axes[at].is_some() { &own[at] } else { &shared[at] }.clone()).collect()
    };
    let entries: Vec<Vec<Tensor>> = (0..size).map(entry).collect();
    let batch = |(at, axis): (usize, &Option<usize>)| match *axis {
        Some(axis) => apply(&Op::Stack { axis }, &Vec::from_iter(entries.iter().map(|x| x[at].clone()))).unwrap(),
        None => shared[at].clone(),
    };
    let inputs: Vec<Tensor> = in_axes.iter().enumerate().map(batch).collect();

    let context = |failure: String| format!("{failure}\nfor {size} entries along {in_axes:?} of\n{case}");
    let batched = Specialized::of(case.program.clone()).and_then(|program| program.vmap(&in_axes, size));
    let (batched, mut is_decisive) = (batched.map_err(|error| context(error.to_string()))?, false);
    let expectations = Vec::from_iter(entries.iter().map(|entry| Expectation::of(&case.program, entry, INTERPRETER)));
    for backend in BACKENDS {
        let outputs = run(backend, &batched, &inputs).map_err(context)?;
        for (index, expectation) in (0..).zip(&expectations) {
            let own = outputs.iter().map(|y| apply(&Op::Select { axis: 0, index }, std::slice::from_ref(y))).collect();
            let tally =
                expectation.check(&own).map_err(|why| context(format!("entry {index}, by the {backend}: {why}")))?;
            is_decisive = 2 * tally.decisive > tally.elements;
        }
    }
    Ok(is_decisive.then_some(case.program))
}

#[test]
fn a_batch_gives_what_each_entry_gives() {
    let seen = holds(500, 0.7, check);
    let wanted = ["scan", "take", "take_along_axis", "scatter_add", "argmax", "concat", "log einsum", "softmax"];
    assert!(crate::settings::is_shortened(500) || wanted.iter().all(|name| seen.contains(name)), "{seen:?}");
}

#[test]
fn entries_stop_at_their_own_steps() {
    holds(60, 0.6, |choices| check(&with_operation("while_loop", choices, |choices| Case::within(choices, SCOPE))));
}
