//! Conditions that only a run can test.

use std::sync::Arc;

use einjit_ir::{Error, ErrorKind, Value};

/// A condition on run-time values. Its kernel leaves a non-zero word when the condition fails.
#[derive(Clone, Debug)]
pub struct Check {
    pub(super) value: Value,
    pub(super) condition: Condition,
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
    /// The instruction that asked for it.
    pub fn value(&self) -> Value {
        self.value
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
