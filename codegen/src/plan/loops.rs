//! A step that repeats: at each point of some axes it calls plans of its own, with arguments that move along.

use einjit_ir::{Label, Value};

use super::{ALIGNMENT, Plan, Scratch, Target};
use crate::kernel::{BufferId, MAX_OPERANDS};

/// A label that is cut into even ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlicedLabel {
    /// Its name.
    pub label: Label,
    /// The number of ranges.
    pub count: usize,
    /// The length of each.
    pub length: usize,
}

/// Iterations run in waves. The first call is made for all of a wave, in any order. Then the other calls are made, for
/// one iteration after the other. So the size of a wave cannot change a result.
///
/// Its workspace holds the running totals, a term for each iteration of a wave, and the memory of each running call.
pub(crate) struct Loop {
    /// What it computes.
    pub value: Value,
    /// The last changes fastest.
    pub axes: Vec<SlicedLabel>,
    /// So many consecutive iterations make one sum.
    pub terms: usize,
    pub parts: Vec<Part>,
    pub calls: Vec<Call>,
    /// Where the workspace starts in the scratch memory.
    pub workspace: usize,
    pub totals: usize,
    /// The size of a term or a total.
    pub term_bytes: usize,
    /// The iterations in a wave, and how many of those run at once.
    pub wave: usize,
    pub at_once: usize,
    /// The memory of one running call.
    pub call_bytes: usize,
}

/// A plan that a loop calls. Its inputs and outputs are a call's arguments, and may be the same memory.
pub(crate) struct Part {
    pub plan: Plan,
    pub scratch: Scratch,
    /// What it does, for reports.
    pub verb: &'static str,
}

pub(crate) struct Call {
    pub part: usize,
    pub arguments: Vec<Argument>,
    /// It is made once in so many terms, a power of two: for the first of them, or if it `closes` for the last.
    pub period: usize,
    pub closes: bool,
}

#[derive(Clone)]
pub(crate) enum Argument {
    /// In elements, with one stride for each of the loop's axes.
    Moving {
        buffer: BufferId,
        offset: i64,
        strides: Vec<i64>,
    },
    /// The iteration's own term.
    Term,
    Total(usize),
}

impl Loop {
    pub fn iterations(&self) -> usize {
        self.axes.iter().map(|axis| axis.count).product()
    }

    /// How often a run calls `part`.
    pub fn runs(&self, part: usize) -> usize {
        let per_sum = self.calls.iter().filter(|call| call.part == part).map(|call| self.terms.div_ceil(call.period));
        per_sum.fold(0, usize::saturating_add).saturating_mul(self.iterations() / self.terms)
    }

    pub fn cycles(&self) -> f64 {
        self.parts.iter().enumerate().map(|(number, part)| self.runs(number) as f64 * part.plan.cycles()).sum()
    }

    /// With what it costs to start each slice and each kernel.
    pub fn cycles_with_overhead(&self, target: &Target) -> f64 {
        let parts = self.parts.iter().enumerate();
        let kernels: f64 = parts.map(|(number, part)| self.runs(number) as f64 * part.plan.kernels() as f64).sum();
        self.cycles() + kernels * target.cycles_per_kernel + self.iterations() as f64 * target.cycles_per_slice
    }

    /// A call's memory starts with its arguments' addresses, if they are too many for the stack.
    pub fn address_bytes(&self) -> usize {
        let most = self.calls.iter().map(|call| call.arguments.len()).max().unwrap_or(0);
        if most <= MAX_OPERANDS { 0 } else { (8 * most).next_multiple_of(ALIGNMENT) }
    }

    /// Where total number `index` starts in the scratch memory. The terms follow the totals.
    pub fn total_start(&self, index: usize) -> usize {
        self.workspace.saturating_add(index.saturating_mul(self.term_bytes))
    }

    pub fn calls_start(&self) -> usize {
        self.total_start(self.totals + self.wave)
    }

    pub fn end(&self) -> usize {
        self.calls_start().saturating_add(self.at_once.saturating_mul(self.call_bytes))
    }
}

impl Call {
    pub fn is_due(&self, term: usize, terms: usize) -> bool {
        ((term + usize::from(self.closes)) % terms).is_multiple_of(self.period)
    }
}
