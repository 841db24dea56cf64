//! `contract_path`: the order search, without any compilation.

use std::sync::Arc;

use einjit::{ErrorKind, Objective, PathInfo, PathOptions, PathStrategy, SearchOptions, Subscripts};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arguments::{self, Path, at_least};
use crate::errors::{OrRaise, exception};
use crate::progress::{Progress, Relay, report};

/// A timed search: its seconds, seed, threads and objective.
type Search = (f64, u64, Option<i128>, String);

/// `contract_path` with its shapes and path checked. Returns the path, and the fields of a `PathInfo`.
#[pyfunction]
pub fn find_path<'py>(
    subscripts: &Bound<'py, PyString>,
    shapes: Vec<Vec<usize>>,
    given: Option<Path>,
    search: Option<Search>,
    max_elements: Option<i128>,
    constants: Vec<usize>,
    progress: Option<&Bound<'py, PyAny>>,
) -> PyResult<(Path, Bound<'py, PyDict>)> {
    let (py, subscripts) = (subscripts.py(), arguments::text(subscripts, "the subscripts")?);
    let mut options = PathOptions::default();
    options.max_elements = max_elements.map(|limit| at_least(0, limit, "max_elements")).transpose()?;
    options.constants = constants;
    let progress = Progress::new(progress, "searching")?;
    let found = match (given, search) {
        (Some(_), Some(_)) => return Err(exception(ErrorKind::Value, "pass either a path or seconds, not both")),
        (None, Some(search)) => {
            let (mut search, relay) = (search_options(search)?, Relay::default());
            let sender = relay.clone();
            search.cancel = Some(relay.cancel.clone());
            search.progress = Some(Arc::new(move |progress| sender.set(progress.fraction)));
            options.strategy = PathStrategy::Search(search);
            relay.watch(py, progress.as_ref(), || einjit::contract_path(subscripts, &shapes, &options))?
        }
        (given, None) => {
            options.strategy = given.map_or(PathStrategy::Auto, PathStrategy::Given);
            py.detach(|| einjit::contract_path(subscripts, &shapes, &options))
        }
    };
    let (path, info) = found.or_raise()?;
    report(py, progress.as_ref(), 1.0)?;
    Ok((path, fields(py, info)?))
}

/// The term of each operand and of the result, with any ellipsis or implicit output spelled out.
#[pyfunction]
pub fn explicit_subscripts(subscripts: &Bound<'_, PyString>, ranks: Vec<usize>) -> PyResult<(Vec<String>, String)> {
    let Subscripts { inputs, output } =
        Subscripts::parse(arguments::text(subscripts, "the subscripts")?, &ranks).or_raise()?;
    Ok((inputs.iter().map(String::from_iter).collect(), String::from_iter(output)))
}

fn search_options((seconds, seed, threads, objective): Search) -> PyResult<SearchOptions> {
    let mut options = SearchOptions::default();
    options.seconds = seconds;
    options.seed = seed;
    options.threads = threads.map(|count| at_least(1, count, "threads")).transpose()?;
    options.objective = match objective.as_str() {
        "flops" => Objective::Flops,
        "time" => Objective::Time,
        other => {
            return Err(exception(ErrorKind::Value, format!("unknown objective `{other}`; expected flops or time")));
        }
    };
    Ok(options)
}

fn fields(py: Python<'_>, info: PathInfo) -> PyResult<Bound<'_, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("log2_multiply_adds", info.log2_multiply_adds)?;
    fields.set_item("log2_naive_multiply_adds", info.log2_naive_multiply_adds)?;
    fields.set_item("log2_largest_intermediate", info.log2_largest_intermediate)?;
    fields.set_item("peak_elements", info.peak_elements)?;
    fields.set_item("sliced_labels", info.sliced_labels)?;
    fields.set_item("slices", info.slices)?;
    Ok(fields)
}
