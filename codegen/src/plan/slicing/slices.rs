//! The loop that computes an einsum in slices of given lengths.
//!
//! Ranges of the output's labels make separate regions of the result. Ranges of the summed labels are the terms of a
//! region, which go through running totals.

use einjit_ir::internal::order;
use einjit_ir::{Error, ErrorKind, Result};

use super::{Limit, if_addressable};
use crate::kernel::Buffer;
use crate::plan::loops::{Argument, Call, Loop, Part};
use crate::plan::{ALIGNMENT, Gap, Graph, Target, finish};

/// A running total takes this many terms and is then a term of the next one, which keeps long sums accurate.
const RADIX: usize = 16;
/// No plan with a larger intermediate can be held, so none is made.
const MOST_LOG2_ELEMENTS: f64 = 52.0;

pub(super) struct Slicer<'a> {
    pub gap: &'a Gap,
    pub buffers: &'a [Buffer],
    pub target: &'a Target,
    pub limit: &'a Limit<'a>,
}

impl Slicer<'_> {
    pub fn unsliced(&self) -> Result<Option<Loop>> {
        if_addressable(self.with_lengths(&self.gap.contraction.network.extents))
    }

    /// `lengths` has one for each label of the network. The loop is for one thread.
    pub fn with_lengths(&self, lengths: &[usize]) -> Result<Loop> {
        let (contraction, buffers) = (&self.gap.contraction, self.buffers);
        let one_slice = order::Network { extents: lengths.to_vec(), ..contraction.network.clone() };
        if order::summarize(&one_slice, &contraction.steps).log2_largest_intermediate > MOST_LOG2_ELEMENTS {
            return Err(Error::new(ErrorKind::Memory, "a slice is too large to hold"));
        }
        let (mut axes, summed) = contraction.sliced_labels(lengths);
        let terms: usize = summed.iter().map(|axis| axis.count).product();
        axes.extend(summed);
        let totals = (terms - 1).checked_ilog(RADIX).map_or(0, |digits| digits as usize + 1);

        let mut parts = Vec::new();
        let mut part = |verb: &'static str, graph: Graph| -> Result<usize> {
            let plan = finish(graph, self.target)?.plan;
            parts.push(Part { scratch: (self.limit.scratch)(&plan), plan, verb });
            Ok(parts.len() - 1)
        };
        let call = |part: usize, arguments: Vec<Argument>, level: usize, closes: bool| {
            let period = RADIX.checked_pow(level as u32).unwrap_or(1 << (usize::BITS - 1));
            Call { part, arguments, period, closes }
        };
        let mut arguments = contraction.arguments(&axes);
        let region = (terms > 1).then(|| std::mem::replace(arguments.last_mut().expect("the result"), Argument::Term));
        let slice = part("slices", contraction.slice(buffers, &axes, terms > 1)?)?;
        let mut calls = vec![call(slice, arguments, 0, false)];
        if let Some(region) = region {
            let clear = part("clears", contraction.clear(&axes))?;
            let add = part("adds", contraction.add(&axes))?;
            let store = part("stores", contraction.store(buffers, &axes))?;
            calls.extend((0..totals).map(|level| call(clear, vec![Argument::Total(level)], level + 1, false)));
            for level in 0..totals {
                let term = level.checked_sub(1).map_or(Argument::Term, Argument::Total);
                calls.push(call(add, vec![term, Argument::Total(level)], level, true));
            }
            calls.push(call(store, vec![Argument::Total(totals - 1), region], totals, true));
        }

        let aligned = |bytes: usize| bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let mut repeated = Loop {
            value: contraction.value,
            term_bytes: if terms > 1 { aligned(contraction.term_bytes(&axes)) } else { 0 },
            call_bytes: aligned(parts.iter().map(|part| part.scratch.on_one_thread()).max().unwrap_or(0)),
            workspace: self.gap.workspace,
            wave: 1,
            at_once: 1,
            axes,
            terms,
            parts,
            calls,
            totals,
        };
        repeated.call_bytes = repeated.call_bytes.saturating_add(repeated.address_bytes());
        Ok(repeated)
    }
}
