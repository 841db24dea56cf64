//! The lines that carry intermediates from row to row. Each runs down a lane of its own beside the rows.

use std::collections::BTreeSet;

use einjit_codegen::description::{ArrayKind, Description};

use super::rows::Row;

/// The eye cannot follow more lines than this.
const MOST_LANES: usize = 16;

/// The rows that write an array, and those that read it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wire {
    pub writers: BTreeSet<usize>,
    pub readers: BTreeSet<usize>,
    pub is_local: bool,
    /// Counted from the rows outwards. The longest wires get none if there are too many.
    pub lane: Option<usize>,
}

impl Wire {
    /// Its first and last row.
    pub fn ends(&self) -> (usize, usize) {
        (self.writers.first().copied().unwrap_or(0), self.readers.last().copied().unwrap_or(0))
    }
}

pub(super) fn wires(description: &Description, rows: &[Row]) -> Vec<Wire> {
    let mut wires: Vec<Wire> = description
        .arrays
        .iter()
        .map(|array| Wire { is_local: array.kind == ArrayKind::Local, ..Wire::default() })
        .collect();
    for (number, row) in rows.iter().enumerate() {
        for kernel in &description.kernels[row.kernels.clone()] {
            for &read in &kernel.reads {
                let wire = &mut wires[read];
                wire.readers.extend(wire.writers.first().is_some_and(|&first| first < number).then_some(number));
            }
            wires[kernel.writes].writers.insert(number);
        }
    }
    wires.retain(|wire| !wire.readers.is_empty());
    for wire in &mut wires {
        let (_, last) = wire.ends();
        wire.writers.retain(|&writer| writer < last);
    }
    // Folded rows leave many alike.
    wires.sort_by_cached_key(|wire| (wire.ends().1 - wire.ends().0, wire.clone()));
    wires.dedup();

    // For each lane, whether it is in use below each row.
    let mut taken = vec![vec![false; rows.len()]; MOST_LANES];
    for wire in &mut wires {
        let (first, last) = wire.ends();
        wire.lane = taken.iter().position(|lane| !lane[first..last].contains(&true));
        wire.lane.into_iter().for_each(|lane| taken[lane][first..last].fill(true));
    }
    wires
}
