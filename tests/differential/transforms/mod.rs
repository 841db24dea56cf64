//! Gradients and stability modes, on random programs.

mod compiled;
mod far;
mod gradients;
mod modes;
mod numbers;

use std::cell::RefCell;
use std::collections::BTreeSet;

use einjit::{BackendProgram, Op, Stability};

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
            seen.extend(program.instructions().map(|(_, instruction)| match instruction.op {
                Op::Einsum { semiring, .. } => ["sum einsum", "log einsum", "max einsum"][semiring as usize],
                ref op => op.name(),
            }));
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let (cases, decisive, seen) = tally.into_inner();
    println!("{decisive} of {cases} cases were decisive");
    assert!(decisive >= share * cases, "only {decisive} of {cases} cases were decisive");
    seen
}
