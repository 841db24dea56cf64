//! The functions that a table points to, and their machine code.

use std::sync::Arc;

use einjit_ir::Result;
use rustc_hash::FxHashMap;

use super::clif::{self, Listing, Walker};
use super::leaves::{Leaf, Style};
use super::routines::RoutineId;
use super::schedule::Piece;
use super::target::Registers;
use crate::Crew;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Walker(Walker),
    /// One of the leaves of a routine's record.
    Leaf(RoutineId, usize),
    /// One of a table's joined leaves.
    Joined(usize),
    /// One of the functions of one of a table's loops.
    OfLoop(usize, usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    Walker(Walker),
    Leaf(Arc<Leaf>),
}

/// Numbered functions. Equal leaves have one number.
#[derive(Default)]
pub(super) struct Functions {
    sources: indexmap::IndexSet<Source, rustc_hash::FxBuildHasher>,
    numbers: FxHashMap<Function, usize>,
}

impl Functions {
    pub fn add_walker(&mut self, walker: Walker) {
        self.numbers.insert(Function::Walker(walker), self.sources.insert_full(Source::Walker(walker)).0);
    }

    pub fn add_leaf(&mut self, function: Function, leaf: &Arc<Leaf>) {
        self.numbers.insert(function, self.sources.insert_full(Source::Leaf(leaf.clone())).0);
    }

    pub fn add_joined(&mut self, leaves: &[(Vec<Piece>, Registers)]) {
        for (position, (pieces, registers)) in leaves.iter().enumerate() {
            let style = if pieces.iter().all(|piece| !piece.is_brief) { Style::Chain } else { Style::Exact };
            self.add_leaf(Function::Joined(position), &Arc::new(Leaf::new(pieces.clone(), *registers, style)));
        }
    }

    /// Adds all the functions of the table's loop at `position`.
    pub fn add_loop(&mut self, position: usize, own: &Self) {
        for (number, source) in own.sources.iter().enumerate() {
            self.numbers.insert(Function::OfLoop(position, number), self.sources.insert_full(source.clone()).0);
        }
    }

    pub fn count(&self) -> usize {
        self.sources.len()
    }

    pub fn number(&self, function: Function) -> usize {
        self.numbers[&function]
    }

    /// The machine code of each.
    pub fn compile(&self, crew: Crew) -> Result<Vec<Vec<u8>>> {
        let sources: Vec<&Source> = self.sources.iter().collect();
        crew.map(&sources, |source| source.emit(None)).into_iter().collect()
    }

    /// What `text` takes of each one's listing, under its number.
    pub fn listing(&self, text: fn(&Listing) -> &str) -> Result<String> {
        let list = |(index, source): (usize, &Source)| {
            let mut listing = Listing::default();
            source.emit(Some(&mut listing))?;
            let role = if let Source::Walker(walker) = source { walker.role() } else { "leaf" };
            Ok(format!("; function {index}: {role}\n{}\n", text(&listing)))
        };
        self.sources.iter().enumerate().map(list).collect()
    }
}

impl Source {
    fn emit(&self, listing: Option<&mut Listing>) -> Result<Vec<u8>> {
        match self {
            Self::Walker(walker) => clif::compile(walker.build()?, listing),
            Self::Leaf(leaf) => leaf.emit(listing),
        }
    }
}
