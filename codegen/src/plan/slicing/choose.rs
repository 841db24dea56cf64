//! Chooses an einsum's slices. A model of its memory proposes them, and the real plan of a slice decides.

use std::collections::HashMap;

use einjit_ir::Result;
use einjit_ir::internal::order::{self, Copies};

use super::if_addressable;
use super::slices::Slicer;
use crate::plan::loops::Loop;

/// From the model that slices least to the one that can slice everything. Terms and totals are copies of the result,
/// and conversion and packing copy operands.
const MODELS: [Copies; 3] = [
    Copies { operands: 0.0, result: 0.0 },
    Copies { operands: 0.0, result: 4.0 },
    Copies { operands: 1.0, result: 4.0 },
];
/// A model that accounts for less than this share of the real memory would slice the wrong labels.
const LEAST_EXPLAINED: f64 = 0.125;
/// Each attempt aims at no more than this share of the last one's memory.
const LEAST_SHRINKAGE: f64 = 0.8;
/// No other model is asked once slicing multiplies the work by less than this.
const GOOD_OVERHEAD: f64 = 1.25;

/// The quickest slicing found that keeps to the limit, or else the smaller of the finest and none at all.
pub(super) fn quickest(slicer: &Slicer) -> Result<Loop> {
    let (contraction, workspace) = (&slicer.gap.contraction, slicer.gap.workspace);
    let (network, steps) = (&contraction.network, &contraction.steps);
    let budget = slicer.limit.bytes.saturating_sub(workspace);
    let bytes_of = |candidate: &Option<Loop>| candidate.as_ref().map_or(usize::MAX, |found| found.end() - workspace);
    let mut whole = slicer.unsliced()?;
    if let Some(fitting) = whole.take_if(|whole| whole.end() - workspace <= budget) {
        return Ok(fitting);
    }
    let cycles = |candidate: &Loop| candidate.cycles_with_overhead(slicer.target);
    let good_cycles = whole.as_ref().map_or(0.0, |whole| GOOD_OVERHEAD * cycles(whole));
    let size = contraction.working_size() as f64;
    let mut measured = HashMap::from([(network.extents.clone(), bytes_of(&whole))]);
    let mut best: Option<Loop> = None;
    for (number, copies) in MODELS.into_iter().enumerate() {
        let mut elements = if whole.is_some() { usize::MAX } else { (budget as f64 / size) as usize };
        loop {
            let (lengths, peak) = order::slice_evenly(network, steps, elements, copies);
            let bytes = match measured.get(&lengths) {
                Some(&bytes) => bytes,
                None => {
                    let candidate = if_addressable(slicer.with_lengths(&lengths))?;
                    let bytes = bytes_of(&candidate);
                    let fitting = best.into_iter().chain(candidate.filter(|_| bytes <= budget));
                    best = fitting.min_by(|a, b| cycles(a).total_cmp(&cycles(b)));
                    measured.insert(lengths, bytes);
                    bytes
                }
            };
            let is_misled = number + 1 < MODELS.len() && peak * size < LEAST_EXPLAINED * bytes as f64;
            if bytes <= budget || is_misled || elements == 0 || peak > elements as f64 {
                break;
            }
            elements = (peak * LEAST_SHRINKAGE.min(budget as f64 / bytes as f64)) as usize;
        }
        if best.as_ref().is_some_and(|best| cycles(best) < good_cycles) {
            break;
        }
    }
    if let Some(best) = best {
        return Ok(best);
    }
    // Neither depends on the budget, so the size that an error quotes is a limit that works.
    let (finest, _) = order::slice_evenly(network, steps, 0, MODELS[MODELS.len() - 1]);
    let finest = slicer.with_lengths(&finest)?;
    Ok(whole.filter(|whole| whole.end() <= finest.end()).unwrap_or(finest))
}
