//! Which kernels get a row of their own. Repetitions are folded, and so are the cheapest kernels of a huge program.

use std::collections::HashMap;
use std::ops::Range;

use einjit_codegen::description::Description;

use crate::explain::totals;

/// A program of up to this many kernels is shown in full.
const FEW_KERNELS: usize = 24;
const LONGEST_PERIOD: usize = 128;
/// Folding fewer kernels than this saves nothing worth the reader's trouble.
const LEAST_FOLDED: usize = 3;
/// Of the kernels that repeat none before them, this many of the costliest are shown.
const MOST_SHOWN: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Kernel,
    /// The kernels repeat the `period` before them.
    Repeats {
        period: usize,
    },
    /// The kernels are among the cheapest.
    Minor,
}

pub(super) struct Row {
    pub kind: Kind,
    pub kernels: Range<usize>,
    /// `None` if the kernels are in several.
    pub group: Option<usize>,
    pub flops: f64,
    pub bytes: f64,
}

pub(super) fn rows(description: &Description) -> Vec<Row> {
    let groups = description.groups.iter().enumerate();
    let groups: Vec<usize> = groups.flat_map(|(number, group)| group.kernels.clone().map(move |_| number)).collect();
    let mut ids = HashMap::new();
    let pattern = description.kernels.iter().enumerate().map(|(number, kernel)| {
        let (next, starts_group) = (ids.len(), description.groups[groups[number]].kernels.start == number);
        *ids.entry((&kernel.title, &kernel.loops, starts_group)).or_insert(next)
    });
    let row = |(kind, kernels): (Kind, Range<usize>)| {
        let (own, group) = (&description.kernels[kernels.clone()], groups[kernels.start]);
        let (flops, bytes) = (own.iter().map(|one| one.flops).sum(), own.iter().map(|one| one.bytes).sum());
        Row { kind, group: (groups[kernels.end - 1] == group).then_some(group), kernels, flops, bytes }
    };
    let mut spans = fold_repeats(&pattern.collect::<Vec<_>>());
    if spans.len() > MOST_SHOWN {
        let (flops, bytes) = totals(description);
        let share = |row: Row| row.flops / flops.max(1.0) + row.bytes / bytes.max(1.0);
        let shares: Vec<f64> = spans.iter().cloned().map(row).map(share).collect();
        spans = fold_cheapest(spans, &shares);
    }
    spans.into_iter().map(row).collect()
}

type Span = (Kind, Range<usize>);

fn fold_repeats(pattern: &[usize]) -> Vec<Span> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while start < pattern.len() {
        let rest = &pattern[start..];
        let repeated = |period: usize| {
            let matching = rest.iter().zip(&rest[period..]).take_while(|(a, b)| a == b).count();
            (period, matching - matching % period)
        };
        let periods = if pattern.len() > FEW_KERNELS { 1..LONGEST_PERIOD.min(rest.len() / 2) + 1 } else { 0..0 };
        let best = periods.rev().map(repeated).max_by_key(|&(_, folded)| folded);
        let (period, folded) = best.filter(|&(_, folded)| folded >= LEAST_FOLDED).unwrap_or((1, 0));
        spans.extend((start..start + period).map(|kernel| (Kind::Kernel, kernel..kernel + 1)));
        start += period;
        spans.extend((folded > 0).then_some((Kind::Repeats { period }, start..start + folded)));
        start += folded;
    }
    spans
}

fn fold_cheapest(spans: Vec<Span>, costs: &[f64]) -> Vec<Span> {
    let mut order: Vec<usize> = (0..spans.len()).collect();
    order.sort_by(|&a, &b| costs[b].total_cmp(&costs[a]));
    let mut is_minor = vec![false; spans.len()];
    order[MOST_SHOWN..].iter().for_each(|&span| is_minor[span] = true);
    let spans: Vec<(Span, bool)> = spans.into_iter().zip(is_minor).collect();
    let merge = |run: &[(Span, bool)]| match run {
        [(span, _)] => span.clone(),
        _ => (Kind::Minor, run[0].0.1.start..run[run.len() - 1].0.1.end),
    };
    spans.chunk_by(|a, b| a.1 && b.1).map(merge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_shown_once_and_what_surrounds_it_in_full() {
        let pattern = [&[7][..], &[1, 2, 2].repeat(10), &[1, 8]].concat();
        let single = |kernel: usize| (Kind::Kernel, kernel..kernel + 1);
        let folded = (Kind::Repeats { period: 3 }, 4..31);
        assert_eq!(
            fold_repeats(&pattern),
            [single(0), single(1), single(2), single(3), folded, single(31), single(32)]
        );
    }
}
