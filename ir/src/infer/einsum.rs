//! The extents of an einsum's result, and the checks on its labels and path.

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{Operands, extents};
use crate::error::bail;
use crate::subscripts::unknown_output_label;
use crate::types::{Extents, counted};
use crate::{Error, ErrorKind, Extent, Label, Result, Subscripts};

pub(super) fn result_extents(subscripts: &Subscripts, operands: Operands) -> Result<Extents> {
    // Each label's extent so far, and the operand that it comes from.
    let axes = subscripts.inputs.iter().map(|term| term.len()).sum();
    let mut labels = FxHashMap::<Label, (Extent, usize)>::with_capacity_and_hasher(axes, FxBuildHasher);
    for (position, (term, ty)) in subscripts.inputs.iter().zip(operands.types()).enumerate() {
        let name = || operands.describe(position);
        if term.len() != ty.rank() {
            let (written, axes) = (term.iter().collect::<String>(), counted(ty.rank(), "axis"));
            bail!(Value, "the term `{written}` has {}, but {} has {axes}", counted(term.len(), "label"), name());
        }
        let mut diagonals = SmallVec::<[(Label, Extent); 6]>::new();
        for (&label, extent) in term.iter().zip(&ty.extents) {
            let mismatch = |message: String| Error::new(ErrorKind::Value, message).about_label(label);
            match diagonals.iter_mut().find(|(earlier, _)| *earlier == label) {
                None => diagonals.push((label, extent.clone())),
                Some((_, diagonal)) => {
                    *diagonal = extents::equal(diagonal, extent).ok_or_else(|| {
                        let both = format!("label `{label}` is both {diagonal} and {extent} in {}", name());
                        mismatch(format!("{both}, so it has no diagonal"))
                    })?;
                }
            }

            let (shared, source) = labels.entry(label).or_insert((Extent::Known(1), position));
            let merged = extents::broadcast(shared, extent).ok_or_else(|| {
                mismatch(format!(
                    "label `{label}` is {shared} in {} but {extent} in {}",
                    operands.describe(*source),
                    name()
                ))
            })?;
            if merged != *shared {
                (*shared, *source) = (merged, position);
            }
        }
    }
    let extent_of =
        |label| labels.get(label).map(|(extent, _)| extent.clone()).ok_or_else(|| unknown_output_label(*label));
    subscripts.output.iter().map(extent_of).collect()
}

/// Each step takes some arrays out of the list and appends their contraction, until one is left.
pub(crate) fn check_path(path: &[Vec<usize>], operands: usize) -> Result<()> {
    let mut remaining = operands;
    for (number, step) in path.iter().enumerate() {
        let mut positions = SmallVec::<[usize; 4]>::from_slice(step);
        positions.sort_unstable();
        match positions.last() {
            None => bail!(Value, "step {number} of the path is empty"),
            Some(&last) if last >= remaining => {
                bail!(
                    Value,
                    "step {number} of the path takes position {last} from a list of {}",
                    counted(remaining, "array")
                )
            }
            Some(_) => {}
        }
        if let Some(pair) = positions.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!(Value, "step {number} of the path takes position {} twice", pair[0]);
        }
        remaining -= step.len() - 1;
    }
    if remaining != 1 {
        bail!(Value, "the path leaves {remaining} arrays instead of one");
    }
    Ok(())
}
