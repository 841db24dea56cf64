//! Code for the layouts that a program is called with besides that of its example inputs.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError, RwLock};

use crate::Result;

/// Callers rarely alternate between more layouts than this, and each one holds on to its code.
const MOST_KEPT: usize = 8;

/// The newest first.
pub(super) struct Variants<T>(RwLock<VecDeque<Arc<T>>>);

impl<T> Variants<T> {
    pub fn new() -> Self {
        Self(RwLock::default())
    }

    /// `make` runs without a lock, so compiling holds up no other caller.
    pub fn get_or_make(&self, fits: impl Fn(&T) -> bool, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let find = |variants: &VecDeque<Arc<T>>| variants.iter().find(|variant| fits(variant)).cloned();
        if let Some(found) = find(&self.0.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(found);
        }
        let made = Arc::new(make()?);
        let mut variants = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if find(&variants).is_none() {
            variants.truncate(MOST_KEPT - 1);
            variants.push_front(made.clone());
        }
        Ok(made)
    }
}
