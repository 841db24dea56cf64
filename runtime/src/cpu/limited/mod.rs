//! Keeping to a memory limit.
//!
//! A program that does not fit is cut around its hungriest einsums, and those are sliced. Every such choice rests on
//! plans for one thread. More threads only take up the room that is left, so they cannot change a result.

mod choose;
mod contraction;
mod cut;
mod draft;
mod pipeline;
mod slices;
mod views;

use std::cmp::Reverse;

use einjit_codegen::cpu::Isa;
use einjit_ir::{Error, ErrorKind, Result, Specialized};

use super::function::Blueprint;
use super::parts::Parts;
use contraction::Contraction;
use cut::Work;
use draft::Draft;
pub(super) use pipeline::Pipeline;
use pipeline::{Call, Stage};
pub use slices::SlicedLabel;
use views::Views;

/// What generated code asks of its scratch memory.
const ALIGNMENT: usize = 64;

fn aligned(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

/// `None` in place of the error for a plan that no machine could hold.
fn if_addressable<T>(planned: Result<T>) -> Result<Option<T>> {
    match planned {
        Err(error) if error.kind() == ErrorKind::Memory => Ok(None),
        planned => planned.map(Some),
    }
}

pub(super) fn plan(
    program: &Specialized,
    strides: &[&[isize]],
    isa: Isa,
    threads: usize,
    limit: usize,
) -> Result<Parts<Blueprint>> {
    let whole = Draft::new(program.clone(), strides.iter().map(|&strides| strides.into()).collect(), isa);
    let mut needed = match if_addressable(whole)? {
        Some(whole) if whole.scratch_bytes() <= limit => return whole.widen(threads, limit).map(Parts::Whole),
        whole => whole.map_or(usize::MAX, |whole| whole.scratch_bytes()),
    };

    let views = Views::new(program, strides);
    let mut einsums = Vec::new();
    for contraction in Contraction::all(program, &views)? {
        let bytes = choose::unsliced_bytes(&contraction, isa)?;
        einsums.extend((bytes > 0).then_some((bytes, contraction)));
    }
    einsums.sort_by_key(|(bytes, _)| Reverse(*bytes));
    // A cut stores values that might have been fused away, so cut as few einsums out as will do.
    let mut count = einsums.partition_point(|(bytes, _)| *bytes > limit).max(1);
    while !einsums.is_empty() {
        let chosen = einsums.iter().take(count).map(|(_, contraction)| contraction).collect();
        match if_addressable(assemble(program, &views, chosen, isa, threads, limit))? {
            Some((pipeline, parts)) if pipeline.scratch_bytes() <= limit => {
                return Ok(Parts::Cut(Box::new(pipeline), parts));
            }
            last if count >= einsums.len() => {
                needed = last.map_or(needed, |(pipeline, _)| needed.min(pipeline.scratch_bytes()));
                break;
            }
            _ => count *= 2,
        }
    }
    let least = (needed != usize::MAX).then_some(needed);
    let needed = least.map_or("an unaddressable number of".to_owned(), |bytes| bytes.to_string());
    let despite = if einsums.is_empty() { "" } else { " even when sliced" };
    let message = format!("the program needs {needed} bytes of scratch memory{despite}, and the limit is {limit}");
    Err(Error::new(ErrorKind::Memory, message).with_least_memory_limit(least))
}

/// The pipeline that slices `einsums`. If it cannot keep to the limit, it is the smallest that was found.
fn assemble(
    program: &Specialized,
    views: &Views,
    einsums: Vec<&Contraction>,
    isa: Isa,
    threads: usize,
    limit: usize,
) -> Result<(Pipeline, Vec<Blueprint>)> {
    let (mut stages, mut parts) = (Vec::new(), Vec::new());
    for piece in cut::cut(program, views, einsums)? {
        let budget = limit.saturating_sub(piece.workspace);
        let (call, bytes, cycles) = match piece.work {
            Work::Plain(program, strides) => {
                let part = Draft::new(*program, strides, isa)?.widen(threads, budget)?;
                let stage = (Call::Once(parts.len()), part.scratch_bytes(), part.artifact.cycles() as f64);
                parts.push(part);
                stage
            }
            Work::Einsum(contraction) => {
                let candidate = choose::slicing(contraction, isa, budget)?;
                let (cycles, slices) = (candidate.cycles, candidate.widen(threads, budget, &mut parts)?);
                let bytes = slices.scratch_bytes();
                (Call::Sliced(Box::new(slices)), bytes, cycles)
            }
        };
        stages.push(Stage { call, operands: piece.operands, workspace: piece.workspace, bytes, cycles });
    }
    Ok((Pipeline { stages }, parts))
}
