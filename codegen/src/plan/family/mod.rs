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
    // Both would cut an axis into chunks.
    let target = &Target { partials: |_| 1, streamed_bytes: f64::INFINITY, ..*target };
    let primes = likeness.primes(program);
    let (generic, strides) = likeness.generic(program, &primes);
    let strides: Vec<&[isize]> = strides.iter().map(Vec::as_slice).collect();
    let mut graph = lower::lower(&generic, &strides, Settings { target, is_frugal: false }, &|_| false).ok()?;
    prepare(&mut graph).ok()?;
    let clusters = fuse(&mut graph, target).ok()?;
    let cycles: f64 = graph.kernels.iter().map(target.cycles).sum();
    let is_small = cycles <= MOST_CYCLES_PER_KERNEL * graph.kernels.len() as f64;
    is_small.then(|| Template::new(graph, clusters, &strides, &primes))?
}

#[cfg(test)]
mod tests {
    use einjit_ir::{BackendProgram, DType};

    use super::*;
    use crate::cpu::TARGET;

    /// The key of the family of `step` on rows whose `length` stands for `L`, if that plans it.
    fn family(step: &str, length: usize) -> Option<Key> {
        let program: BackendProgram =
            format!("input x: f32[6, L]\ny = {step}\noutput y").replace('L', &length.to_string()).parse().unwrap();
        let (program, strides) = (program.specialize(&[(DType::F32, &[6, length])]).unwrap(), [length as isize, 1]);
        plan(&program, &[&strides], &TARGET).unwrap()?;
        Some(Likeness::of(&program, &[&strides])?.0)
    }

    #[test]
    fn lengths_of_one_class_share_a_plan_unless_an_operation_looks_at_them() {
        for step in [
            "softmax(x, axis=1)",
            "mean(x)",
            "einsum('in,jn->ij', flip(x, 0), x)",
            "select(reshape(x, (2, 3, L)), 0, 1) * 2",
        ] {
            let [first, second, longer] = [70, 149, 151].map(|length| family(step, length).expect(step));
            assert!(first == second && second != longer, "{step}");
        }
        for step in ["slice(x, 1, None, 1)", "reshape(x, (L, 6)) * 2", "concat([x, x], axis=1)"] {
            assert!(family(step, 70).is_none(), "{step}");
        }
        assert!(family("softmax(x, axis=1)", 64).is_none());
    }
}
