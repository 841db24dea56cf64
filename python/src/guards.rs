//! Checks the guards of a trace, which every call of a jitted function does.

use pyo3::exceptions::{PyAttributeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyList;

/// Whether each of `reads` gives the very one of `objects`, and each of `probes` an equal of one of `answers`.
#[pyfunction]
pub fn guards_hold(
    reads: &Bound<'_, PyList>,
    objects: &Bound<'_, PyList>,
    probes: &Bound<'_, PyList>,
    answers: &Bound<'_, PyList>,
) -> PyResult<bool> {
    let hold = || {
        for (read, object) in reads.iter().zip(objects) {
            if !read.call0()?.is(object) {
                return Ok(false);
            }
        }
        for (probe, answer) in probes.iter().zip(answers) {
            let now = probe.call0()?;
            if !(now.is(&answer) || now.eq(answer)?) {
                return Ok(false);
            }
        }
        Ok(true)
    };
    // These mean that a slot or a cell has been emptied.
    let py = reads.py();
    let is_gone =
        |error: &PyErr| error.is_instance_of::<PyAttributeError>(py) || error.is_instance_of::<PyValueError>(py);
    hold().or_else(|error| if is_gone(&error) { Ok(false) } else { Err(error) })
}
