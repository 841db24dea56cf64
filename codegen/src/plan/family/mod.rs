//! A *family* is the small programs that differ only in some extents, each within its size class. One of them, with
//! primes for those *open* extents, is lowered and fused. Each of the others only fills in its own numbers.
//!
//! A product of primes equals another only if they have the same factors, so no pass relies on a coincidence. The primes
//! follow from the classes, so a plan does not depend on what was planned before.

mod likeness;
mod template;

use std::convert::Infallible;

use einjit_ir::{Result, Specialized};

use super::lower::{self, Settings};
use super::{Plan, Target, arrange, assemble, fuse, prepare};
use crate::memo::Memo;
use likeness::{Key, Likeness};
use template::Template;

/// Longer kernels hide their planning, and may gain from a plan for their own extents.
const MOST_CYCLES_PER_KERNEL: f64 = 1e6;

/// `None` for a family whose members are planned one by one.
pub(crate) static FAMILIES: Memo<Key, Option<Template>> = Memo::new();

/// The plan of `program` from that of its family, if it has one. The `target`s of all calls may differ only in how they
/// order steps.
pub(crate) fn plan(program: &Specialized, strides: &[&[isize]], target: &Target) -> Result<Option<Plan>> {
    let Some((key, likeness)) = Likeness::of(program, strides) else { return Ok(None) };
    let Ok(template) = FAMILIES.get_or_make(key, |key| {
        let template = new_template(program, &likeness, target);
        let bytes = key.bytes() + template.as_ref().map_or(0, Template::bytes);
        Ok::<_, Infallible>((template, bytes))
    });
    let Some(template) = &*template else { return Ok(None) };
    let (mut graph, clusters) = template.fill(program, strides, &likeness, target);
    // Whether a sum is cut into parts decides its accuracy, so that has to follow its own depth.
    if graph.kernels.iter().any(|kernel| (target.partials)(kernel) > 1) {
        return Ok(None);
    }
    let steps = arrange(clusters, &mut graph, target).collect();
    assemble(graph, steps, Vec::new(), &[])?.plan.checked(program).map(Some)
}

fn new_template(program: &Specialized, likeness: &Likeness, target: &Target) -> Option<Template> {
    let (primes, target) = (likeness.primes(program), &Target { partials: |_| 1, ..*target });
    let (generic, strides) = likeness.generic(program, &primes);
    let strides: Vec<&[isize]> = strides.iter().map(Vec::as_slice).collect();
    let mut graph = lower::lower(&generic, &strides, Settings { target, is_frugal: false }, &|_| false).ok()?;
    prepare(&mut graph).ok()?;
    let clusters = fuse(&mut graph, target).ok()?;
    let cycles: f64 = graph.kernels.iter().map(target.cycles).sum();
    let is_small = cycles <= MOST_CYCLES_PER_KERNEL * graph.kernels.len() as f64;
    is_small.then(|| Template::new(graph, clusters, &strides, &primes))?
}
