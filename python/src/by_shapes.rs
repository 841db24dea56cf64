//! The programs that one trace has given, found by the shapes of their inputs.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use einjit::internal::Shared;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::adapters::shape_of;
use crate::call::Call;
use crate::compiled::Compiled;
use crate::guards::Guards;
use crate::operands::Operands;
use crate::order::Order;
use crate::process::bytes_of;
use crate::tape::Template;

/// It keeps so many programs whatever else the process compiles.
const OWN: usize = 8;

/// The extents of all inputs in a row. A trace has only one list of ranks.
type Extents = SmallVec<[usize; 16]>;

struct Entry {
    owner: u64,
    code: Code,
}

enum Code {
    /// What the package has compiled. It takes inputs of any kind and layout.
    Whole(Box<[usize]>, Py<PyAny>),
    /// Only what runs, for NumPy's arrays in one layout.
    Bare(Call),
}

/// Programs beyond the first few are in the cache that the process shares, until that or this is done with them.
#[pyclass(frozen, module = "einjit._native")]
pub struct ByShapes {
    number: u64,
    own: [OnceLock<Arc<Entry>>; OWN],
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
        let whole = |entry: &Entry| match &entry.code {
            Code::Whole(own, compiled) if entry.owner == self.number && **own == *extents => {
                Some(compiled.clone_ref(inputs.py()))
            }
            _ => None,
        };
        Ok(self
            .own()
            .find_map(|entry| whole(entry))
            .or_else(|| whole(&*Shared::get().find(self.hash(true, &extents))?)))
    }

    /// A whole call, if the `guards` hold and it has just the layouts that one of the programs was compiled for. With a
    /// `template`, it may also have shapes or strides that are new.
    fn run<'py>(
        &self,
        guards: &Guards,
        captured: &Bound<'py, PyList>,
        template: Option<&Template>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, mut operands) = (arguments.py(), Operands::default());
        if !(operands.read_plain(arguments) && operands.read_plain(captured)) {
            return Ok(None);
        }
        let shared = OnceCell::<Arc<Entry>>::new();
        let known = self.own().find_map(|entry| self.call_in(py, entry, &operands)).or_else(|| {
            let entry = Shared::get().find(self.hash(false, operands.layouts()))?;
            self.call_in(py, shared.get_or_init(|| entry), &operands)
        });
        if let Some(call) = known {
            return guards.hold(py)?.then(|| call.run(py, &operands, None)).transpose();
        }
        let Some(entry) = self.compile(py, template, guards, &operands)? else { return Ok(None) };
        self.call_in(py, &entry, &operands).map(|call| call.run(py, &operands, None)).transpose()
    }

    fn add(&self, inputs: &Bound<'_, PyList>, compiled: Bound<'_, PyAny>) -> PyResult<()> {
        let (extents, bytes) = (extents_of(inputs)?, bytes_of(&compiled));
        self.insert(self.hash(true, &extents), Code::Whole(extents[..].into(), compiled.unbind()), bytes);
        Ok(())
    }
}

impl ByShapes {
    /// `None` unless `operands` have the traced types and ranks, the `guards` hold, and the template takes their extents.
    #[cold]
    fn compile(
        &self,
        py: Python<'_>,
        template: Option<&Template>,
        guards: &Guards,
        operands: &Operands<'_>,
    ) -> PyResult<Option<Arc<Entry>>> {
        let Some((template, first)) = template.zip(self.own().next().and_then(|first| first.compiled(py))) else {
            return Ok(None);
        };
        let (dtypes, shapes): (Vec<_>, Vec<_>) = operands.arrays().map(|(dtype, shape, _)| (dtype, shape)).unzip();
        let kinds = dtypes.into_iter().zip(shapes.iter().map(|shape| shape.len()));
        let is_alike = first.inputs().map(|(dtype, shape)| (dtype, shape.len())).eq(kinds) && guards.hold(py)?;
        let Some(Ok(program)) = is_alike.then(|| template.source.program(&shapes)) else { return Ok(None) };
        let call = Call::compile(py, program, operands, &first.options, &Order::RowMajor)?;
        let bytes = call.bytes();
        Ok(Some(self.insert(self.hash(false, operands.layouts()), Code::Bare(call), bytes)))
    }

    #[inline]
    fn call_in<'a>(&self, py: Python<'a>, entry: &'a Entry, operands: &Operands<'_>) -> Option<&'a Call> {
        match &entry.code {
            _ if entry.owner != self.number => None,
            Code::Whole(..) => entry.compiled(py)?.call_for(operands),
            Code::Bare(call) => call.fits(operands).then_some(call),
        }
    }

    fn own(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.own.iter().map_while(OnceLock::get)
    }

    fn insert(&self, hash: u64, code: Code, bytes: usize) -> Arc<Entry> {
        let entry = Entry { owner: self.number, code };
        match self.own.get(self.added.fetch_add(1, Relaxed)) {
            Some(place) => place.get_or_init(|| Arc::new(entry)).clone(),
            None => Shared::get().insert(hash, entry, bytes),
        }
    }

    /// Of the extents of a whole program, or of the layouts of a bare one.
    fn hash(&self, is_whole: bool, numbers: &[usize]) -> u64 {
        FxBuildHasher.hash_one((self.number, is_whole, numbers))
    }
}

impl Entry {
    #[inline]
    fn compiled<'a>(&'a self, py: Python<'a>) -> Option<&'a Compiled> {
        let Code::Whole(_, compiled) = &self.code else { return None };
        compiled.bind(py).cast_exact::<Compiled>().ok().map(Bound::get)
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
