//! The functions that differentiate a [`Function`], which are made on first use and then kept.

use std::hash::BuildHasher;
use std::sync::Arc;

use einjit::internal::Cache;
use einjit::{ErrorKind, Options, Specialized, Value};
use einjit_ir::internal::Pullback;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rustc_hash::FxBuildHasher;

use crate::errors::{OrRaise, exception};
use crate::function::Function;
use crate::program::part;

/// Few callers freeze and thaw more sets of inputs than this.
const PULLBACKS: usize = 8;
/// A Jacobian takes the outputs one at a time.
const BACKWARDS: usize = 256;

pub struct Derivatives {
    reverse: Cache<Derivative>,
    forward: Cache<(Vec<bool>, Py<PyTuple>)>,
}

/// The derivative for one set of inputs.
pub struct Derivative {
    wanted: Vec<bool>,
    pullback: Pullback,
    /// What `Function.pullback` returns.
    pub forward: Py<PyTuple>,
    backwards: Cache<(Vec<bool>, Py<PyTuple>)>,
}

impl Derivatives {
    pub fn new() -> Self {
        Self { reverse: Cache::new(PULLBACKS), forward: Cache::new(PULLBACKS) }
    }

    /// `program` and `options` are the same in every call.
    pub fn get(
        &self,
        py: Python<'_>,
        program: &Specialized,
        options: &Options,
        wanted: &[bool],
    ) -> PyResult<Arc<Derivative>> {
        let make = || {
            let (names, count) = (names_of(program, wanted)?, program.program().outputs().len());
            let pullback = py.detach(|| Pullback::new(program, names)).or_raise()?;
            let constants: Vec<_> = (0..pullback.is_active.len()).filter(|&at| !pullback.is_active[at]).collect();
            let forward = (Function::of(pullback.forward.clone(), options)?, count, &pullback.kept, constants);
            let forward = forward.into_pyobject(py)?.unbind();
            Ok(Derivative { wanted: wanted.to_vec(), pullback, forward, backwards: Cache::new(BACKWARDS) })
        };
        self.reverse.get_or_make(FxBuildHasher.hash_one(wanted), |known| known.wanted == wanted, make)
    }

    /// What `Function.tangents` returns.
    pub fn tangents(
        &self,
        py: Python<'_>,
        program: &Specialized,
        options: &Options,
        wanted: &[bool],
    ) -> PyResult<Py<PyTuple>> {
        let make = || -> PyResult<_> {
            let (names, count) = (names_of(program, wanted)?, program.program().outputs().len());
            let both = py.detach(|| program.jvp(&names)).or_raise()?;
            let moves = |&tangent: &Value| {
                let is_needed = both.needed_by(&[tangent]);
                both.inputs()[wanted.len()..].iter().any(|input| is_needed[input.index()])
            };
            let given: Vec<bool> = both.outputs()[count..].iter().map(moves).collect();
            let (mut tangents, mut kept) = (None, Vec::new());
            if given.contains(&true) {
                let (alone, inputs) = part(&both, &[vec![false; count], given.clone()].concat()).or_raise()?;
                (tangents, kept) = (Some(Function::of(alone, options)?), inputs);
            }
            Ok((wanted.to_vec(), (tangents, kept, given).into_pyobject(py)?.unbind()))
        };
        let known = self.forward.get_or_make(FxBuildHasher.hash_one(wanted), |known| known.0 == wanted, make)?;
        Ok(known.1.clone_ref(py))
    }
}

impl Derivative {
    /// What `Function.backward` returns.
    pub fn backward(&self, py: Python<'_>, options: &Options, seeded: &[bool]) -> PyResult<Py<PyTuple>> {
        let make = || -> PyResult<_> {
            let (given, program) = py.detach(|| self.pullback.backward(seeded)).or_raise()?;
            let mut given = given.into_iter();
            let given: Vec<_> = self.wanted.iter().map(|&is_wanted| is_wanted && given.next() == Some(true)).collect();
            let backward = program.map(|program| Function::of(program, options)).transpose()?;
            Ok((seeded.to_vec(), (backward, given).into_pyobject(py)?.unbind()))
        };
        let known = self.backwards.get_or_make(FxBuildHasher.hash_one(seeded), |known| known.0 == seeded, make)?;
        Ok(known.1.clone_ref(py))
    }
}

fn names_of(program: &Specialized, wanted: &[bool]) -> PyResult<Vec<String>> {
    let names = program.program().input_names();
    if wanted.len() != names.len() {
        let message = format!("wrong number of inputs: expected {}, got {}", names.len(), wanted.len());
        return Err(exception(ErrorKind::Value, message));
    }
    Ok(names.zip(wanted).filter(|pair| *pair.1).map(|pair| pair.0.to_owned()).collect())
}
