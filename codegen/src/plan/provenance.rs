//! Which of a program's operations each kernel computes. Recording it costs one entry per operation and per fusion.

use einjit_ir::Value;
use einjit_ir::internal::order::Steps;
use rustc_hash::FxHashSet;

use crate::kernel::Origin;

/// An operation of the program, and which of its pairwise steps if it is an einsum.
pub(super) type Source = (Value, usize);

#[derive(Clone)]
enum Entry {
    Lowered(Source),
    Fused([Origin; 2]),
}

#[derive(Clone, Default)]
pub(crate) struct Provenance {
    entries: Vec<Entry>,
    /// That of the kernels that are being lowered now.
    pub(super) current: Origin,
    /// The order of each einsum of more than two operands.
    pub(super) orders: Vec<(Value, Steps)>,
}

impl Provenance {
    /// The kernels that are lowered next compute this step of `value`.
    pub(super) fn begin(&mut self, value: Value, step: usize) {
        self.current = self.add(Entry::Lowered((value, step)));
    }

    pub(super) fn fuse(&mut self, producer: Origin, consumer: Origin) -> Origin {
        self.add(Entry::Fused([producer, consumer]))
    }

    /// What a kernel of this `origin` computes, in the program's order.
    pub(super) fn sources(&self, origin: Origin) -> Vec<Source> {
        let (mut pending, mut seen, mut sources) = (vec![origin], FxHashSet::default(), Vec::new());
        while let Some(Origin(entry)) = pending.pop() {
            match entry.filter(|&entry| seen.insert(entry)).map(|entry| &self.entries[entry as usize]) {
                Some(&Entry::Lowered(source)) => sources.push(source),
                Some(Entry::Fused(origins)) => pending.extend(origins),
                None => {}
            }
        }
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    fn add(&mut self, entry: Entry) -> Origin {
        self.entries.push(entry);
        Origin(Some(self.entries.len() as u32 - 1))
    }
}
