//! A loop: a program of its own that runs once for each step.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{BackendProgram, Extent, Instruction, Op, Specialized, Value};

/// What [`Op::Loop`] repeats, and how often.
///
/// Its operands are the first *carries*, then the arrays whose *rows* the steps take, and then the arrays that every
/// step reads whole. The body has an input for each, in that order. It gives the next carries, and then further
/// results. The last [`summed`](Self::summed) of those are added up over the steps, and the others are stacked.
#[derive(Clone, Debug)]
pub struct Loop {
    /// It has no shapes as long as an extent is named.
    pub(crate) body: Arc<Specialized>,
    pub(crate) carries: usize,
    pub(crate) rows: usize,
    pub(crate) repetition: Repetition,
    /// Of the loops within loops, itself included.
    pub(crate) depth: usize,
}

/// The choices that [`Builder::scan`](crate::Builder::scan) takes. Start from [`ScanOptions::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ScanOptions {
    /// The number of steps. It is needed only if there are no rows to count.
    pub length: Option<Extent>,
    /// Whether the steps go from the last row to the first. Stacked results keep the order of the rows.
    pub reverse: bool,
    /// So many of the last results are added up over the steps, and not stacked.
    pub summed: usize,
}

impl ScanOptions {
    /// Sets [`length`](Self#structfield.length).
    pub fn length(self, length: impl Into<Extent>) -> Self {
        Self { length: Some(length.into()), ..self }
    }

    /// Sets [`reverse`](Self#structfield.reverse).
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Sets [`summed`](Self#structfield.summed).
    pub fn summed(self, summed: usize) -> Self {
        Self { summed, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Repetition {
    Scan(ScanOptions),
    /// As long as the carry at this position is true.
    While(usize),
}

impl Loop {
    /// One step.
    pub fn body(&self) -> &BackendProgram {
        self.body.program()
    }

    /// The number of carries.
    pub fn carries(&self) -> usize {
        self.carries
    }

    /// The number of operands whose rows the steps take.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of results that are added up.
    pub fn summed(&self) -> usize {
        if let Repetition::Scan(options) = &self.repetition { options.summed } else { 0 }
    }

    /// Whether the steps go from the last row to the first.
    pub fn is_reversed(&self) -> bool {
        matches!(&self.repetition, Repetition::Scan(options) if options.reverse)
    }

    /// For a `while_loop`, the position of the carry that says whether another step follows.
    pub fn flag(&self) -> Option<usize> {
        if let Repetition::While(flag) = self.repetition { Some(flag) } else { None }
    }

    /// Its body, if it is part of a specialized program.
    #[doc(hidden)]
    pub fn specialized_body(&self) -> &Specialized {
        &self.body
    }

    /// What it has in common with the same loop over any other number of rows.
    #[doc(hidden)]
    pub fn of_any_length(&self) -> Self {
        let mut any = self.clone();
        if let Repetition::Scan(options) = &mut any.repetition {
            options.length = None;
        }
        any
    }

    pub(crate) fn has_named_length(&self) -> bool {
        matches!(self.repetition, Repetition::Scan(ScanOptions { length: Some(Extent::Named(_)), .. }))
    }

    pub(crate) fn results(&self) -> usize {
        self.body().outputs().len()
    }

    /// The positions of the results that are stacked.
    pub(crate) fn stacked(&self) -> std::ops::Range<usize> {
        self.carries..self.results() - self.summed()
    }

    /// For each input of the body, whether it depends on a marked operand at some step, through instructions that
    /// `pass` that on. Also gives the same for each result.
    pub(crate) fn spread(&self, mut is_marked: Vec<bool>, pass: fn(&Instruction) -> bool) -> (Vec<bool>, Vec<bool>) {
        loop {
            let values = self.body().spread(&is_marked, pass);
            let mut results: Vec<bool> = self.body().outputs().iter().map(|output| values[output.index()]).collect();
            // Entries that stop at different steps differ in all their carries.
            let stops_apart = self.flag().is_some_and(|flag| is_marked[flag]);
            (0..self.carries).for_each(|carry| results[carry] |= is_marked[carry] || stops_apart);
            if results[..self.carries] == is_marked[..self.carries] {
                return (is_marked, results);
            }
            is_marked[..self.carries].copy_from_slice(&results[..self.carries]);
        }
    }
}

impl BackendProgram {
    /// For each value, whether it depends on a marked input through instructions that `pass` that on.
    pub(crate) fn spread(&self, inputs: &[bool], pass: fn(&Instruction) -> bool) -> Vec<bool> {
        let (mut is_marked, mut results) = (Vec::<bool>::new(), Vec::new());
        for instruction in &self.instructions {
            let mut operands = instruction.operands.iter().map(|operand| is_marked[operand.index()]);
            let own = match instruction.op {
                Op::Input { position, .. } => inputs[position],
                Op::Loop(ref inner) => {
                    results = inner.spread(operands.collect(), pass).1;
                    false
                }
                Op::LoopResult { index } => results[index],
                _ => pass(instruction) && operands.any(|is_marked| is_marked),
            };
            is_marked.push(own);
        }
        is_marked
    }

    /// Its instructions, and those of all the bodies within it.
    #[doc(hidden)]
    pub fn nested_instructions(&self) -> impl Iterator<Item = &Instruction> {
        let (mut current, mut bodies) = (self.instructions.iter(), Vec::new());
        std::iter::from_fn(move || {
            let instruction = current.next().or_else(|| {
                current = bodies.pop()?;
                current.next()
            })?;
            if let Op::Loop(inner) = &instruction.op {
                bodies.push(inner.body().instructions.iter());
            }
            Some(instruction)
        })
    }
}

impl Specialized {
    /// The body of the loop `value`.
    #[doc(hidden)]
    pub fn body(&self, value: Value) -> &Self {
        let Op::Loop(inner) = &self.program().instruction(value).op else { panic!("{value:?} is no loop") };
        &inner.body
    }
}

impl Value {
    /// A result of this loop. They follow it directly.
    #[doc(hidden)]
    pub fn result(self, index: usize) -> Self {
        Self(self.0 + 1 + index as u32)
    }
}

/// The names within a body mean nothing outside it.
impl PartialEq for Loop {
    fn eq(&self, other: &Self) -> bool {
        (self.carries, self.rows, &self.repetition) == (other.carries, other.rows, &other.repetition)
            && self.body().outputs == other.body().outputs
            && self.body().instructions == other.body().instructions
    }
}

impl Eq for Loop {}

impl Hash for Loop {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.body(), &self.repetition).hash(state);
    }
}
