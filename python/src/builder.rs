//! The builder behind tracing, so that Python infers no shape or type itself.

mod arguments;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use einjit::{Constant, Error, ErrorKind, Extent, Role, ScanOptions};
use einjit_ir::Shape;
use einjit_ir::internal::functions::{Argument, Function, Parameter, Presence};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::{OrRaise, exception};
use crate::program::Program;
use crate::tape::{Body, Call, Entry, Id, Recording, Source, Template};
use arguments::{Sizes, read_argument};

/// An expression in a Python file: the lines that hold it, and its bytes in them.
#[pyclass(frozen, module = "einjit._native")]
pub struct Location(einjit::Location);

#[pymethods]
impl Location {
    #[new]
    fn new(file: String, first_line: u32, lines: String, start: usize, end: usize) -> Self {
        Self(einjit::Location::new(file, first_line, lines, start..end))
    }

    /// `message`, followed by these lines.
    fn locate(&self, message: String) -> String {
        self.0.locate(Error::new(ErrorKind::Value, message)).to_string()
    }
}

type Tape = Arc<Mutex<Vec<Entry>>>;

fn note(tape: &Tape, entry: Entry) {
    tape.lock().unwrap_or_else(PoisonError::into_inner).push(entry);
}

/// The result of one instruction. Its tape notes each extent that is asked for.
#[pyclass(frozen, module = "einjit._native")]
pub struct Value {
    handle: einjit::Value,
    id: Id,
    /// NumPy's name for its element type.
    #[pyo3(get)]
    dtype: &'static str,
    pub shape: Shape,
    /// The axes that are noted already.
    seen: AtomicU64,
    tape: Tape,
}

#[pymethods]
impl Value {
    #[getter]
    fn ndim(&self) -> usize {
        self.shape.len()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (0..self.shape.len()).for_each(|axis| self.see(axis));
        PyTuple::new(py, &self.shape)
    }

    /// The shape, for a caller that will look at this one axis alone.
    fn shape_at<'py>(&self, py: Python<'py>, axis: isize) -> PyResult<Bound<'py, PyTuple>> {
        let axis = (if axis < 0 { self.shape.len() } else { 0 }).checked_add_signed(axis);
        axis.filter(|&axis| axis < self.shape.len()).into_iter().for_each(|axis| self.see(axis));
        PyTuple::new(py, &self.shape)
    }

    fn size(this: Py<Self>, axis: usize) -> PyResult<Size> {
        let is_valid = axis < this.get().shape.len();
        is_valid.then_some(Size { value: this, axis }).ok_or_else(|| exception(ErrorKind::Internal, "no such axis"))
    }

    fn has_shape_of(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        if Arc::ptr_eq(&self.tape, &other.tape) {
            note(&self.tape, Entry::SameShape([self.id, other.id], self.shape == other.shape));
        } else {
            self.shape(py)?;
            other.shape(py)?;
        }
        Ok(self.shape == other.shape)
    }
}

impl Value {
    fn see(&self, axis: usize) {
        let bit = 1_u64.checked_shl(axis as u32).unwrap_or(0);
        if self.seen.fetch_or(bit, Relaxed) & bit == 0 {
            note(&self.tape, Entry::Extent { value: self.id, axis, extent: self.shape[axis] });
        }
    }
}

/// The extent of a value's axis. The builder takes it for an integer, and the tape stays good for other extents.
#[pyclass(frozen, module = "einjit._native")]
pub struct Size {
    value: Py<Value>,
    axis: usize,
}

#[pymethods]
impl Size {
    fn __index__(&self) -> usize {
        self.value.get().see(self.axis);
        self.value.get().shape[self.axis]
    }
}

/// Makes a program whose extents are all known, checking each operation as it is added.
#[pyclass(module = "einjit._native")]
#[derive(Default)]
pub struct Builder {
    builder: einjit::Builder,
    tape: Tape,
    results: usize,
    location: Option<einjit::Location>,
    /// Whether a call has failed, which it might not for other shapes.
    #[pyo3(get)]
    has_refused: bool,
}

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Where the errors of the instructions that follow point.
    fn set_location(&mut self, location: Option<&Location>) {
        let location = location.map(|location| &location.0);
        if location != self.location.as_ref() {
            self.builder.set_location(location);
            self.location = location.cloned();
            note(&self.tape, Entry::Locate(location.cloned()));
        }
    }

    /// Declares the next input, with a shape, or with that of another builder's value. It lacks the axis `without`.
    fn declare(
        &mut self,
        name: String,
        dtype: &str,
        like: &Bound<'_, PyAny>,
        is_param: bool,
        without: Option<usize>,
    ) -> PyResult<Value> {
        let mut shape = like
            .cast::<Value>()
            .map_or_else(|_| like.extract::<Vec<usize>>(), |value| Ok(value.get().shape.to_vec()))?;
        if let Some(axis) = without {
            shape.remove(axis);
        }
        let (role, dtype) = (if is_param { Role::Param } else { Role::Input }, dtype.parse().or_raise()?);
        let call = Call::Declare { name, role, dtype };
        let made = call.make(&mut self.builder, &[], Some(&shape));
        Ok(self.record(call, &[], made)?.remove(0))
    }

    /// Adds a fixed array of these row-major elements.
    fn constant(&mut self, dtype: &str, shape: Vec<usize>, elements: &[u8]) -> PyResult<Value> {
        self.call(Call::Constant(Constant::new(dtype.parse().or_raise()?, &shape, elements).or_raise()?), &[])
    }

    /// Adds a call of the function that a program's text calls `name`, with its arguments by position. Five more need no
    /// extents: `respace` takes the old axis, or None, for each new one, `broadcast_like` and `reshape_like` take a
    /// second array, `positions` counts along an axis, and `extent` makes an array of a size.
    #[pyo3(signature = (name, *arguments))]
    fn apply(&mut self, name: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<Value> {
        let unknown = || exception(ErrorKind::Internal, format!("there is no function `{name}`"));
        let mut operands = Vec::new();
        let call = match name {
            "respace" => {
                let (x, axes): (Py<Value>, Vec<Option<usize>>) = arguments.extract()?;
                let is_valid = axes.iter().flatten().all(|&axis| axis < x.get().shape.len());
                operands.push(x);
                is_valid.then_some(Call::Respace(axes)).ok_or_else(unknown)?
            }
            "broadcast_like" | "reshape_like" => {
                operands.extend(arguments.extract::<[Py<Value>; 2]>()?);
                if name == "reshape_like" { Call::ReshapeLike } else { Call::BroadcastLike }
            }
            "positions" => {
                let (x, axis): (Py<Value>, usize) = arguments.extract()?;
                let is_valid = axis < x.get().shape.len();
                operands.push(x);
                is_valid.then_some(Call::Positions(axis)).ok_or_else(unknown)?
            }
            "extent" => {
                let (size,): (Py<Size>,) = arguments.extract()?;
                operands.push(size.get().value.clone_ref(arguments.py()));
                Arc::ptr_eq(&self.tape, &operands[0].get().tape)
                    .then_some(Call::Extent(size.get().axis))
                    .ok_or_else(unknown)?
            }
            _ => {
                let (function, mut given) = (Function::named(name).ok_or_else(unknown)?, arguments.iter());
                let mut sizes = Sizes { tape: &self.tape, argument: 0, found: Vec::new() };
                let read = |(position, parameter): (usize, &Parameter)| match given.next() {
                    Some(argument) if parameter.presence == Presence::Required || !argument.is_none() => {
                        sizes.argument = position;
                        read_argument(parameter.kind, &argument, &mut operands, &mut sizes)
                    }
                    None if parameter.presence != Presence::Optional => Err(unknown()),
                    _ => Ok(Argument::Absent),
                };
                let read = function.parameters.iter().enumerate().map(read).collect::<PyResult<_>>()?;
                let (holes, sized): (_, Vec<_>) = sizes.found.into_iter().unzip();
                operands.extend(sized);
                Call::Function(function, read, holes)
            }
        };
        let made = call.make(&mut self.builder, &handles(&operands), None);
        // Reading the subscripts again would take longer than all else that playing an einsum does.
        let einsum = made.as_ref().ok().filter(|_| name == "einsum").map(|made| self.builder.instruction(made[0]));
        let plain = einsum.filter(|einsum| *einsum.operands == handles(&operands));
        Ok(self.record(plain.map_or(call, |einsum| Call::Push(einsum.op.clone())), &operands, made)?.remove(0))
    }

    /// Adds what a program or a template computes from `inputs`, and returns its outputs.
    fn inline(&mut self, program: &Bound<'_, PyAny>, inputs: Vec<Py<Value>>) -> PyResult<Vec<Value>> {
        let (program, source) = match program.cast::<Template>().map(Bound::get) {
            Ok(template) => (&template.program.get().0, Some(template.source.clone())),
            Err(_) => (&program.cast::<Program>()?.get().0, None),
        };
        let made = self.builder.inline(program, &handles(&inputs));
        self.record(Call::Inline(Arc::new(program.clone()), source), &inputs, made)
    }

    /// Adds a scan, and returns the last carries and the stacked results. `inputs` stand for those of `step`.
    fn scan(
        &mut self,
        step: &Body,
        inputs: Vec<Py<Value>>,
        carries: usize,
        rows: usize,
        length: Option<usize>,
        reverse: bool,
    ) -> PyResult<Vec<Value>> {
        let mut options = ScanOptions::default().reverse(reverse);
        options.length = length.map(Extent::Known);
        self.call_for_all(Call::Scan { step: step.0.clone(), carries, rows, options }, &inputs)
    }

    /// Adds a loop, and returns the last carries. `inputs` stand for those of `condition`, and the others of `step`.
    fn while_loop(&mut self, condition: &Body, step: &Body, inputs: Vec<Py<Value>>) -> PyResult<Vec<Value>> {
        self.call_for_all(Call::While { condition: condition.0.clone(), step: step.0.clone() }, &inputs)
    }

    /// The program so far, with these outputs.
    fn finish(&self, py: Python<'_>, outputs: Vec<Py<Value>>) -> PyResult<Template> {
        let program = self.builder.clone().finish(&handles(&outputs)).or_raise()?;
        Template::new(py, program, Source::Traced(self.recording(&outputs), Box::new(self.builder.blanks())))
    }

    /// The calls so far, for a loop of another builder.
    fn body(&self, outputs: Vec<Py<Value>>) -> Body {
        Body(Arc::new(self.recording(&outputs)))
    }
}

impl Builder {
    fn recording(&self, outputs: &[Py<Value>]) -> Recording {
        Recording { entries: self.tape.lock().unwrap_or_else(PoisonError::into_inner).clone(), outputs: ids(outputs) }
    }

    fn call(&mut self, call: Call, operands: &[Py<Value>]) -> PyResult<Value> {
        Ok(self.call_for_all(call, operands)?.remove(0))
    }

    fn call_for_all(&mut self, call: Call, operands: &[Py<Value>]) -> PyResult<Vec<Value>> {
        let made = call.make(&mut self.builder, &handles(operands), None);
        self.record(call, operands, made)
    }

    fn record(
        &mut self,
        call: Call,
        operands: &[Py<Value>],
        made: einjit::Result<Vec<einjit::Value>>,
    ) -> PyResult<Vec<Value>> {
        self.has_refused |= made.is_err();
        let handles = made.or_raise()?;
        note(&self.tape, Entry::Call(call, ids(operands)));
        let describe = |handle| {
            let shape = self
                .builder
                .shape(handle)
                .ok_or_else(|| exception(ErrorKind::Internal, "a traced extent is unknown"))?;
            let (id, dtype) = (self.results, self.builder.ty(handle).dtype.numpy_name());
            self.results += 1;
            Ok(Value { handle, id, dtype, shape, seen: AtomicU64::new(0), tape: self.tape.clone() })
        };
        handles.into_iter().map(describe).collect()
    }
}

fn handles(values: &[Py<Value>]) -> Vec<einjit::Value> {
    values.iter().map(|value| value.get().handle).collect()
}

fn ids(values: &[Py<Value>]) -> Vec<Id> {
    values.iter().map(|value| value.get().id).collect()
}
