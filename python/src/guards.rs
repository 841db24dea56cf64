//! The conditions under which a trace still stands for its function. Every call of a jitted function checks them.

use pyo3::exceptions::{PyAttributeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString};
use pyo3::{PyTraverseError, PyVisit};

/// Each guard is a way to read something from its subject, and what that gave.
#[pyclass(module = "einjit._native")]
#[derive(Default)]
pub struct Guards {
    all: Vec<(Py<PyAny>, Guard)>,
    /// Whether the function did something that no guard can follow, such as a random draw by NumPy.
    #[pyo3(get, set)]
    is_volatile: bool,
}

enum Guard {
    /// Calling the subject gives this very object, or an equal one.
    Same(Py<PyAny>),
    Equal(Py<PyAny>),
    Attribute(Py<PyString>, Py<PyAny>),
    Item(Py<PyAny>, Option<Py<PyAny>>),
    Length(usize),
}

#[pymethods]
impl Guards {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// `read` has to keep giving the very object that it gives now, which is returned.
    fn same<'py>(this: &Bound<'py, Self>, read: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let value = read.call0()?;
        Self::add(this, read, Guard::Same(value.clone().unbind())).map(|()| value)
    }

    /// The same for an attribute.
    fn attribute<'py>(this: &Bound<'py, Self>, owner: Bound<'py, PyAny>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let name = PyString::intern(this.py(), name);
        let value = owner.getattr(&name)?;
        Self::add(this, owner, Guard::Attribute(name.unbind(), value.clone().unbind())).map(|()| value)
    }

    /// The same for an item of a plain `dict`. One that is absent has to stay so, and gives `None`.
    fn item<'py>(
        this: &Bound<'py, Self>,
        namespace: Bound<'py, PyDict>,
        key: Py<PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let value = namespace.get_item(&key)?;
        Self::add(this, namespace.into_any(), Guard::Item(key, value.clone().map(Bound::unbind))).map(|()| value)
    }

    /// `container` has to keep its length.
    fn length(this: &Bound<'_, Self>, container: Bound<'_, PyAny>) -> PyResult<()> {
        let length = container.len()?;
        Self::add(this, container, Guard::Length(length))
    }

    /// `probe` has to keep giving an equal of `answer`, or of what it gives now.
    #[pyo3(signature = (probe, answer = None))]
    fn equal(this: &Bound<'_, Self>, probe: Bound<'_, PyAny>, answer: Option<Py<PyAny>>) -> PyResult<()> {
        let answer = answer.map_or_else(|| probe.call0().map(Bound::unbind), Ok)?;
        Self::add(this, probe, Guard::Equal(answer))
    }

    pub fn hold(&self, py: Python<'_>) -> PyResult<bool> {
        all_hold(py, self.all.iter())
    }

    /// Whether at most switches have changed. Otherwise it only keeps replaced objects alive.
    fn may_hold_again(&self, py: Python<'_>) -> PyResult<bool> {
        all_hold(py, self.all.iter().filter(|(_, guard)| !guard.is_of_switch(py)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.all.iter().try_for_each(|(subject, guard)| {
            visit.call(subject)?;
            match guard {
                Guard::Same(value) | Guard::Equal(value) | Guard::Attribute(_, value) => visit.call(value),
                Guard::Item(key, value) => visit.call(key).and_then(|()| visit.call(value)),
                Guard::Length(_) => Ok(()),
            }
        })
    }

    fn __clear__(&mut self) {
        self.all.clear();
    }
}

impl Guards {
    /// It is borrowed only now, since a read may run code that is watched, and add guards too.
    fn add(this: &Bound<'_, Self>, subject: Bound<'_, PyAny>, guard: Guard) -> PyResult<()> {
        this.try_borrow_mut()?.all.push((subject.unbind(), guard));
        Ok(())
    }
}

impl Guard {
    #[inline]
    fn holds(&self, subject: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(match self {
            Self::Same(value) => subject.call0()?.is(value),
            Self::Equal(answer) => {
                let now = subject.call0()?;
                now.is(answer) || now.eq(answer)?
            }
            Self::Attribute(name, value) => subject.getattr(name)?.is(value),
            Self::Item(key, value) => {
                subject.cast::<PyDict>()?.get_item(key)?.map(|now| now.as_ptr()) == value.as_ref().map(Py::as_ptr)
            }
            Self::Length(length) => subject.len()? == *length,
        })
    }

    /// A variable that holds a *switch* tends to take its old value again, as `training` does.
    fn is_of_switch(&self, py: Python<'_>) -> bool {
        let (Self::Same(value) | Self::Attribute(_, value) | Self::Item(_, Some(value))) = self else { return false };
        let value = value.bind(py);
        value.is_none()
            || value.is_exact_instance_of::<PyBool>()
            || value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyString>()
    }
}

fn all_hold<'a>(py: Python<'_>, guards: impl Iterator<Item = &'a (Py<PyAny>, Guard)>) -> PyResult<bool> {
    // These mean that a slot or a cell has been emptied.
    let is_gone =
        |error: &PyErr| error.is_instance_of::<PyAttributeError>(py) || error.is_instance_of::<PyValueError>(py);
    let mut outcomes = guards.map(|(subject, guard)| guard.holds(subject.bind(py)));
    match outcomes.find(|outcome| !matches!(outcome, Ok(true))) {
        Some(Err(error)) if is_gone(&error) => Ok(false),
        outcome => outcome.unwrap_or(Ok(true)),
    }
}
