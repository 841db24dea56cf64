//! The programs that one trace has given, found by the shapes of their inputs.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use einjit::internal::Shared;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::adapters::shape_of;
use crate::compiled::Compiled;
use crate::operands::Operands;
use crate::process::bytes_of;
use crate::tape::Template;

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

    /// The `cause` of a program that a template has given.
    #[classattr]
    const REUSED: &str = "new extents, for which the trace was reused";

    /// A whole call, if the `guards` hold and it has just the layouts that one of the programs was compiled for. With a
    /// `template`, it may also have shapes that are new.
    fn run<'py>(
        &self,
        guards: &Bound<'py, PyAny>,
        captured: &Bound<'py, PyList>,
        template: Option<&Template>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, mut operands, mut extents) = (guards.py(), Operands::default(), Extents::new());
        if !operands.read_plain(arguments) {
            return Ok(None);
        }
        operands.extents().for_each(|extent| extents.push(extent));
        if !operands.read_plain(captured) {
            return Ok(None);
        }
        let (compiled, is_checked) = match (self.find(py, &extents), template) {
            (None, Some(template)) if guards.call0()?.is_truthy()? => {
                (self.compile(py, template, extents, &operands)?, true)
            }
            (found, _) => (found, false),
        };
        let compiled = compiled.as_ref().and_then(|compiled| compiled.bind(py).cast_exact::<Compiled>().ok());
        match compiled.and_then(|compiled| compiled.get().call_for(&operands)) {
            Some(call) if is_checked || guards.call0()?.is_truthy()? => call.run(py, &operands, None).map(Some),
            _ => Ok(None),
        }
    }

    fn add(&self, inputs: &Bound<'_, PyList>, compiled: Bound<'_, PyAny>) -> PyResult<()> {
        extents_of(inputs).map(|extents| self.insert(extents, compiled))
    }
}

impl ByShapes {
    /// `None` unless `operands` differ from the traced ones only in their extents, and the template takes those.
    #[cold]
    fn compile(
        &self,
        py: Python<'_>,
        template: &Template,
        extents: Extents,
        operands: &Operands<'_>,
    ) -> PyResult<Option<Py<PyAny>>> {
        let first = &self.own[0].get().expect("it is made with one").compiled;
        let Ok(first) = first.bind(py).cast_exact::<Compiled>().map(Bound::get) else { return Ok(None) };
        let (dtypes, shapes): (Vec<_>, Vec<_>) = operands.arrays().map(|(dtype, shape, _)| (dtype, shape)).unzip();
        let kinds = dtypes.into_iter().zip(shapes.iter().map(|shape| shape.len()));
        let is_alike = first.inputs().map(|(dtype, shape)| (dtype, shape.len())).eq(kinds);
        let Some(Ok(program)) = is_alike.then(|| template.source.program(&shapes)) else { return Ok(None) };
        let compiled = Bound::new(py, first.alike(py, program, operands)?)?;
        compiled.get()._set_cause(intern!(py, ByShapes::REUSED).clone().unbind());
        self.insert(extents, compiled.clone().into_any());
        Ok(Some(compiled.into_any().unbind()))
    }

    fn insert(&self, extents: Extents, compiled: Bound<'_, PyAny>) {
        let (bytes, entry) = (bytes_of(&compiled), Entry { owner: self.number, extents, compiled: compiled.unbind() });
        match self.own.get(self.added.fetch_add(1, Relaxed)) {
            Some(place) => drop(place.set(Box::new(entry))),
            None => drop(Shared::get().insert(self.hash(&entry.extents), entry, bytes)),
        }
    }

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
