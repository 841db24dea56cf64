//! Derivatives, stability modes and batches, on random programs.

mod batches;
mod compiled;
mod far;
mod gradients;
mod modes;
mod numbers;

use std::cell::RefCell;
use std::collections::BTreeSet;

use einjit::internal::selftest::rewrite::{pruned, real_inputs};
use einjit::{BackendProgram, Builder, Op, Specialized, Stability, Value};

/// `logspace_min` gives the same program as `logspace_max`.
const MODES: [Stability; 4] =
    [Stability::ScaledMin, Stability::ScaledMax, Stability::ScaledSum, Stability::LogspaceMax];

/// Runs `check` on `count` cases. It gives the program if the comparison was able to tell right from wrong, which must
/// be so for this `share` of them. Returns the operations of those programs.
fn holds(
    count: u32,
    share: f64,
    check: impl Fn(&[u8]) -> Result<Option<BackendProgram>, String>,
) -> BTreeSet<&'static str> {
    let tally = RefCell::new((0.0, 0.0, BTreeSet::new()));
    let outcome = crate::search::search(count, 2000, |choices| {
        let (decided, (cases, decisive, seen)) = (check(choices)?, &mut *tally.borrow_mut());
        *cases += 1.0;
        if let Some(program) = decided {
            *decisive += 1.0;
            seen.extend(program.nested_instructions().map(|instruction| match instruction.op {
                Op::Einsum { semiring, .. } => ["sum einsum", "log einsum", "max einsum"][semiring as usize],
                ref op => op.name(),
            }));
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let (cases, decisive, seen) = tally.into_inner();
    println!("{decisive} of {cases} cases were decisive");
    assert!(
        crate::settings::is_shortened(count) || decisive >= share * cases,
        "only {decisive} of {cases} cases were decisive"
    );
    seen
}

/// The forward and the backward half of `program` as one, from its inputs and a cotangent per output to the gradients
/// for its [`real_inputs`].
fn pullback(program: &BackendProgram) -> BackendProgram {
    let specialized = Specialized::of(program.clone()).unwrap();
    let (forward, backward) = specialized.forward_backward(&real_inputs(program)).unwrap();
    let mut builder = Builder::new();
    let mut declare = |(position, &value): (usize, &Value)| {
        builder.input(format!("x{position}"), program.instruction(value).ty.clone()).unwrap()
    };
    let all: Vec<Value> = program.inputs().iter().chain(program.outputs()).enumerate().map(&mut declare).collect();
    let (inputs, cotangents) = all.split_at(program.inputs().len());
    let saved = builder.inline(&forward, inputs).unwrap().split_off(cotangents.len());
    let gradients = builder.inline(&backward, &[inputs, &saved, cotangents].concat()).unwrap();
    pruned(&builder.finish(&gradients).unwrap())
}
