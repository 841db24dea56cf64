//! The forms in which a mode holds one value. Each is made from another when an operation first asks for it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::scaled::Scaled;
use crate::passes::rewriter::Rewriter;
use crate::{BinaryOp, Op, Result, Value};

/// An error names at most this many inputs.
const NAMED_SOURCES: usize = 3;

#[derive(Clone)]
pub(super) struct Form {
    /// The number itself.
    pub plain: Value,
    /// Its logarithm.
    pub log: Option<Value>,
    /// With a scale for each entry, or at least for each that needs its own.
    pub by_entry: Option<Scaled>,
    /// With one scale for each fibre, as a fast contraction needs.
    pub by_fibre: Option<Scaled>,
    /// Whether it comes from such a contraction. Then it has shared scales already, and they may have grown so large
    /// that adding each entry's own to them would round it.
    pub is_contracted: bool,
    /// The new program's inputs to blame if it is negative.
    pub sources: SmallVec<[Value; NAMED_SOURCES]>,
}

impl Form {
    pub fn plain(plain: Value) -> Self {
        Self { plain, log: None, by_entry: None, by_fibre: None, is_contracted: false, sources: SmallVec::new() }
    }

    /// A plain value that goes into a product without being normalized.
    pub fn ready(self) -> Self {
        Self { by_fibre: Some(Scaled { digits: self.plain, scale: None, is_ready: true }), ..self }
    }

    pub fn is_carried(&self) -> bool {
        self.log.is_some() || self.by_entry.is_some()
    }

    /// Every value that it refers to.
    pub fn arrays(&mut self) -> impl Iterator<Item = &mut Value> {
        let scaled = self.by_entry.iter_mut().chain(&mut self.by_fibre);
        let parts = scaled.flat_map(|Scaled { digits, scale, .. }| [digits].into_iter().chain(scale));
        [&mut self.plain].into_iter().chain(&mut self.log).chain(parts)
    }

    /// The same form, with the next of `arrays` in place of its own.
    pub fn made_of(&self, arrays: &mut impl Iterator<Item = Value>) -> Self {
        let mut form = self.clone();
        form.arrays().zip(arrays).for_each(|(own, array)| *own = array);
        form
    }

    pub fn blame(&mut self, operands: &[&Self]) {
        let mut all: Vec<Value> = operands.iter().flat_map(|form| &form.sources).copied().collect();
        all.sort_unstable();
        all.dedup();
        self.sources = all.into_iter().take(NAMED_SOURCES).collect();
    }

    pub fn entries(&self, w: &mut Rewriter) -> Result<Scaled> {
        match (self.by_entry, self.log) {
            (Some(scaled), _) => Ok(scaled),
            (None, Some(log)) => Scaled::entries_of_exp(w, log),
            (None, None) => Ok(Scaled::new(self.plain, None)),
        }
    }

    pub fn fibres(&self, w: &mut Rewriter) -> Result<Scaled> {
        match (self.by_fibre, self.log) {
            (Some(scaled), _) => Ok(scaled),
            (None, Some(log)) => Scaled::fibres_of_exp(w, log),
            (None, None) => self.entries(w)?.regrouped(w),
        }
    }

    /// With `checked`, a negative entry is an error that names its sources. Otherwise it gives NaN.
    pub fn logarithm(&self, w: &mut Rewriter, checked: bool) -> Result<Value> {
        if let Some(log) = self.log {
            return Ok(log);
        }
        let Scaled { mut digits, scale, .. } = self.entries(w)?;
        if checked && !self.sources.is_empty() {
            let names: Vec<&str> = self.sources.iter().filter_map(|&input| w.builder.program.name(input)).collect();
            digits = w.push(Op::NonNegative { name: Arc::from(names.join("` or `")) }, &[digits])?;
        }
        let log = w.safe_log(digits)?;
        scale.map_or(Ok(log), |scale| w.binary(BinaryOp::Add, log, scale))
    }
}
