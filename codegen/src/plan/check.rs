//! Conditions that only a run can test.

use std::sync::Arc;

use einjit_ir::internal::Place;
use einjit_ir::{Error, ErrorKind, Specialized, Value};

/// A condition on run-time values. Its kernel leaves a non-zero word when the condition fails.
#[derive(Clone, Debug)]
pub struct Check {
    /// The loops around it, outermost first, and then the instruction that asked for it.
    path: Vec<Value>,
    place: Option<Place>,
    condition: Condition,
}

#[derive(Clone, Debug)]
pub(super) enum Condition {
    /// The word is the offending index. With an extent of zero, an index of 0 is stored as `i64::MIN`.
    InRange {
        extent: usize,
        unsigned: bool,
    },
    NonNegative {
        name: Arc<str>,
    },
}

impl Check {
    pub(super) fn new(value: Value, condition: Condition) -> Self {
        Self { path: vec![value], place: None, condition }
    }

    /// A body's check, as one of the program that has the loop `value`.
    pub(super) fn within(&self, value: Value) -> Self {
        Self { path: [&[value], &self.path[..]].concat(), ..self.clone() }
    }

    /// Bodies share their plans, so only the whole program can say where a check is.
    pub(super) fn find_in(&mut self, program: &Specialized) {
        let (&value, loops) = self.path.split_last().expect("it has an instruction");
        self.place = loops.iter().fold(program, |outer, &value| outer.body(value)).program().place_of(value);
    }

    /// The program's instruction that asked for it, or the loop that has that instruction.
    pub fn value(&self) -> Value {
        self.path[0]
    }

    /// Points `error` at the instruction that asked for it.
    pub fn locate(&self, error: Error) -> Error {
        self.place.iter().fold(error, |error, place| place.locate(error))
    }

    /// The error that a non-zero `word` stands for.
    pub fn error(&self, word: i64) -> Error {
        match self.condition {
            Condition::InRange { extent: 0, .. } if word == i64::MIN => Error::index_out_of_range(0, 0),
            Condition::InRange { extent, unsigned: true } => Error::index_out_of_range((word as u64).into(), extent),
            Condition::InRange { extent, unsigned: false } => Error::index_out_of_range(word.into(), extent),
            Condition::NonNegative { .. } => Error::new(ErrorKind::Value, self.failure()),
        }
    }

    /// What a failure means, as far as that is known before a run.
    pub fn failure(&self) -> String {
        match &self.condition {
            Condition::InRange { extent, .. } => format!("an index is out of range for an axis of extent {extent}"),
            Condition::NonNegative { name } => format!("`{name}` has a negative entry, which has no logarithm"),
        }
    }
}
