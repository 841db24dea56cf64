//! The programs that one trace has given, found by the shapes of their inputs.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use einjit::internal::Shared;
use pyo3::prelude::*;
use pyo3::types::PyList;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::adapters::shape_of;
use crate::process::bytes_of;

/// It keeps so many programs whatever else the process compiles.
const OWN: usize = 8;

/// The extents of all inputs in a row. A trace has only one list of ranks.
type Extents = SmallVec<[usize; 16]>;

struct Entry {
    owner: u64,
    extents: Extents,
    compiled: Py<PyAny>,
}

/// Programs beyond the first few are in the cache that the process shares, until that or this is done with them.
#[pyclass(frozen, module = "einjit._native")]
pub struct ByShapes {
    number: u64,
    own: [OnceLock<Box<Entry>>; OWN],
    added: AtomicUsize,
}

#[pymethods]
impl ByShapes {
    #[new]
    fn new(inputs: &Bound<'_, PyList>, compiled: Bound<'_, PyAny>) -> PyResult<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let new = Self { number: NEXT.fetch_add(1, Relaxed), own: Default::default(), added: AtomicUsize::new(0) };
        new.add(inputs, compiled).map(|()| new)
    }

    fn get(&self, inputs: &Bound<'_, PyList>) -> PyResult<Option<Py<PyAny>>> {
        let extents = extents_of(inputs)?;
        let compiled = |entry: &Entry| {
            (entry.owner == self.number && entry.extents == extents).then(|| entry.compiled.clone_ref(inputs.py()))
        };
        let own = self.own.iter().map_while(OnceLock::get).find_map(|entry| compiled(entry));
        Ok(own.or_else(|| compiled(&*Shared::get().find(self.hash(&extents))?)))
    }

    fn add(&self, inputs: &Bound<'_, PyList>, compiled: Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = bytes_of(&compiled);
        let entry = Entry { owner: self.number, extents: extents_of(inputs)?, compiled: compiled.unbind() };
        match self.own.get(self.added.fetch_add(1, Relaxed)) {
            Some(place) => drop(place.set(Box::new(entry))),
            None => drop::<Arc<_>>(Shared::get().insert(self.hash(&entry.extents), entry, bytes)),
        }
        Ok(())
    }
}

impl ByShapes {
    fn hash(&self, extents: &[usize]) -> u64 {
        FxBuildHasher.hash_one((self.number, extents))
    }
}

impl Drop for ByShapes {
    fn drop(&mut self) {
        if *self.added.get_mut() > OWN {
            Shared::get().remove_each(|entry: &Entry| entry.owner == self.number);
        }
    }
}

fn extents_of(inputs: &Bound<'_, PyList>) -> PyResult<Extents> {
    let mut extents = Extents::new();
    inputs.iter().try_for_each(|input| shape_of(&input).map(|shape| extents.extend_from_slice(&shape)))?;
    Ok(extents)
}
