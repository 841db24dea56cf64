//! The functions that differentiate a [`Function`], which are made on first use and then kept.

use std::hash::BuildHasher;
use std::sync::Arc;

use einjit::internal::Cache;
use einjit::{BackendProgram, ErrorKind, Options, Specialized};
use einjit_ir::internal::Pullback;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rustc_hash::FxBuildHasher;

use crate::errors::{OrRaise, exception};
use crate::function::Function;

/// Few callers freeze and thaw more sets of inputs than this.
const PULLBACKS: usize = 8;
/// A Jacobian takes the outputs one at a time.
const BACKWARDS: usize = 256;

pub struct Derivatives(Cache<Derivative>);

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
        Self(Cache::new(PULLBACKS))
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
            let (names, count) = (program.program().input_names(), program.program().outputs().len());
            if wanted.len() != names.len() {
                let message = format!("wrong number of inputs: expected {}, got {}", names.len(), wanted.len());
                return Err(exception(ErrorKind::Value, message));
            }
            let names = names.zip(wanted).filter(|pair| *pair.1).map(|pair| pair.0.to_owned()).collect();
            let pullback = py.detach(|| Pullback::new(program, names)).or_raise()?;
            let constants: Vec<_> = (0..pullback.is_active.len()).filter(|&at| !pullback.is_active[at]).collect();
            let forward = (function(pullback.forward.clone(), options)?, count, &pullback.kept, constants);
            let forward = forward.into_pyobject(py)?.unbind();
            Ok(Derivative { wanted: wanted.to_vec(), pullback, forward, backwards: Cache::new(BACKWARDS) })
        };
        self.0.get_or_make(FxBuildHasher.hash_one(wanted), |known| known.wanted == wanted, make)
    }
}

impl Derivative {
    /// What `Function.backward` returns.
    pub fn backward(&self, py: Python<'_>, options: &Options, seeded: &[bool]) -> PyResult<Py<PyTuple>> {
        let make = || -> PyResult<_> {
            let (given, program) = py.detach(|| self.pullback.backward(seeded)).or_raise()?;
            let mut given = given.into_iter();
            let given: Vec<_> = self.wanted.iter().map(|&is_wanted| is_wanted && given.next() == Some(true)).collect();
            let backward = program.map(|program| function(program, options)).transpose()?;
            Ok((seeded.to_vec(), (backward, given).into_pyobject(py)?.unbind()))
        };
        let known = self.backwards.get_or_make(FxBuildHasher.hash_one(seeded), |known| known.0 == seeded, make)?;
        Ok(known.1.clone_ref(py))
    }
}

fn function(program: BackendProgram, options: &Options) -> PyResult<Function> {
    Ok(Function::new(Specialized::of(program).or_raise()?, options, None))
}
