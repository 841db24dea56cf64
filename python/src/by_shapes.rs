//! The programs that one trace has given, found by the shapes of their inputs.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use einjit::internal::Shared;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::adapters::shape_of;
use crate::compiled::Compiled;
use crate::operands::Operands;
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
        Ok(self.find(inputs.py(), &extents_of(inputs)?))
    }

    /// A whole call, if it has just the layouts that one of the programs was compiled for, and the `guards` hold.
    fn run<'py>(
        &self,
        guards: &Bound<'py, PyAny>,
        captured: &Bound<'py, PyList>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, mut operands, mut extents) = (guards.py(), Operands::default(), Extents::new());
        if !operands.read_plain(arguments) {
            return Ok(None);
        }
        operands.extents().for_each(|extent| extents.push(extent));
        let Some(compiled) = self.find(py, &extents) else { return Ok(None) };
        let Ok(compiled) = compiled.bind(py).cast_exact::<Compiled>() else { return Ok(None) };
        match operands.read_plain(captured).then(|| compiled.get().call_for(&operands)).flatten() {
            Some(call) if guards.call0()?.is_truthy()? => call.run(py, &operands, None).map(Some),
            _ => Ok(None),
        }
    }

    fn add(&self, inputs: &Bound<'_, PyList>, compiled: Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = bytes_of(&compiled);
        let entry = Entry { owner: self.number, extents: extents_of(inputs)?, compiled: compiled.unbind() };
        match self.own.get(self.added.fetch_add(1, Relaxed)) {
            Some(place) => drop(place.set(Box::new(entry))),
            None => drop(Shared::get().insert(self.hash(&entry.extents), entry, bytes)),
        }
        Ok(())
    }
}

impl ByShapes {
    fn find(&self, py: Python<'_>, extents: &[usize]) -> Option<Py<PyAny>> {
        let compiled = |entry: &Entry| {
            (entry.owner == self.number && *entry.extents == *extents).then(|| entry.compiled.clone_ref(py))
        };
        let own = self.own.iter().map_while(OnceLock::get).find_map(|entry| compiled(entry));
        own.or_else(|| compiled(&*Shared::get().find(self.hash(extents))?))
    }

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
