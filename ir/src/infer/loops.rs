//! The types of a loop and of its results.

use super::{Operands, extents};
use crate::error::bail;
use crate::op::Repetition;
use crate::types::counted;
use crate::{DType, Extent, Loop, Op, Result, ScanOptions, TensorType};

/// An array without elements, whose first extent is the number of steps, or 0 if only a run can tell.
pub(super) fn loop_type(repeated: &Loop, operands: Operands) -> Result<TensorType> {
    let body = repeated.body();
    let rows = repeated.carries..repeated.carries + repeated.rows;
    for (position, (&input, given)) in body.inputs().iter().zip(operands.types()).enumerate() {
        let declared = &body.instruction(input).ty;
        let extents = given.extents.get(usize::from(rows.contains(&position))..);
        if (declared.dtype, Some(&declared.extents[..])) != (given.dtype, extents) {
            bail!(Value, "the loop's step was made for {declared}, but {} is {given}", operands.describe(position));
        }
    }
    for (position, &output) in body.outputs()[..repeated.carries].iter().enumerate() {
        check_carry(operands, position, &body.instruction(output).ty)?;
    }
    let steps = match &repeated.repetition {
        Repetition::Scan(options) => steps(options, Operands::new(operands.program, &operands.values[rows]))?,
        Repetition::While(_) => Extent::Known(0),
    };
    Ok(TensorType::new(DType::U8, [steps, Extent::Known(0)]))
}

/// `next` is what a step makes of the carry at `position`.
pub(crate) fn check_carry(carries: Operands, position: usize, next: &TensorType) -> Result<()> {
    let first = carries.ty(position);
    let mut pairs = first.extents.iter().zip(&next.extents);
    let keeps_shape = first.rank() == next.rank() && pairs.all(|(first, next)| extents::equal(first, next).is_some());
    let change =
        || format!("the carry that starts as {} is {first}, but a step makes it {next}", carries.describe(position));
    if !keeps_shape {
        bail!(Value, "{}; a carry keeps its shape", change());
    }
    if first.dtype != next.dtype {
        bail!(Type, "{}; a carry keeps its element type, so cast one of them", change());
    }
    Ok(())
}

/// The one length of all `rows`.
pub(crate) fn steps(options: &ScanOptions, rows: Operands) -> Result<Extent> {
    if options.length == Some(Extent::Inferred) {
        bail!(Value, "the length of a scan cannot be negative");
    }
    // With the operand that it comes from.
    let mut found = options.length.clone().map(|length| (length, None));
    for (position, ty) in rows.types().enumerate() {
        let Some(own) = ty.extents.first() else {
            bail!(Value, "{} has no axes, so a scan cannot take its rows", rows.describe(position));
        };
        let (shared, source) = found.get_or_insert_with(|| (own.clone(), Some(position)));
        let Some(merged) = extents::equal(shared, own) else {
            let own = format!("{} has {}", rows.describe(position), counted(own.known().unwrap_or(0), "row"));
            match source {
                Some(source) => {
                    bail!(Value, "{own} but {} has {shared}; a step takes one of each", rows.describe(*source))
                }
                None => bail!(Value, "{own}, but the length of the scan is {shared}"),
            }
        };
        if merged != *shared {
            (*shared, *source) = (merged, Some(position));
        }
    }
    let Some((steps, _)) = found else { bail!(Value, "a scan without rows needs a `length`") };
    Ok(steps)
}

pub(super) fn result_type(index: usize, operands: Operands) -> Result<TensorType> {
    let whole = operands.program.instruction(operands.values[0]);
    let Op::Loop(repeated) = &whole.op else { bail!(Value, "{} is not a loop", operands.describe(0)) };
    let Some(&output) = repeated.body().outputs().get(index) else {
        bail!(Value, "the loop has {}", counted(repeated.results(), "result"));
    };
    if index < repeated.carries {
        return Ok(operands.program.instruction(whole.operands[index]).ty.clone());
    }
    let mut ty = repeated.body().instruction(output).ty.clone();
    if repeated.stacked().contains(&index) {
        ty.extents.insert(0, whole.ty.extents[0].clone());
    }
    Ok(ty)
}
