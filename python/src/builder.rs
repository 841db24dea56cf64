//! The builder behind tracing, so that Python infers no shape or type itself.

use einjit::{Constant, Error, ErrorKind, Extent, Literal, Operand, Role, TensorType};
use einjit_ir::internal::functions::{Argument, Function, Kind, Parameter, Presence};
use einjit_runtime::StandardFloats;
use numpy::Complex64;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyTuple};

use crate::errors::{OrRaise, exception};
use crate::program::Program;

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

/// The result of one instruction.
#[pyclass(frozen, module = "einjit._native")]
pub struct Value {
    handle: einjit::Value,
    /// NumPy's name for its element type.
    #[pyo3(get)]
    dtype: &'static str,
    #[pyo3(get)]
    shape: Py<PyTuple>,
}

/// Makes a program whose extents are all known, checking each operation as it is added.
#[pyclass(module = "einjit._native")]
#[derive(Default)]
pub struct Builder(einjit::Builder);

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Where the errors of the instructions that follow point.
    fn set_location(&mut self, location: Option<&Location>) {
        self.0.set_location(location.map(|location| &location.0));
    }

    /// Declares the next input.
    fn declare(
        &mut self,
        py: Python<'_>,
        name: &str,
        dtype: &str,
        shape: Vec<usize>,
        is_param: bool,
    ) -> PyResult<Value> {
        let role = if is_param { Role::Param } else { Role::Input };
        let handle = self.0.declare(name, role, TensorType::new(dtype.parse().or_raise()?, shape)).or_raise()?;
        self.describe(py, handle)
    }

    /// Adds a fixed array of these row-major elements.
    fn constant(&mut self, py: Python<'_>, dtype: &str, shape: Vec<usize>, elements: &[u8]) -> PyResult<Value> {
        let handle = self.0.constant(Constant::new(dtype.parse().or_raise()?, &shape, elements).or_raise()?);
        self.describe(py, handle)
    }

    /// Adds a call of the function that a program's text calls `name`, with its arguments by position.
    #[pyo3(signature = (name, *arguments))]
    fn apply(&mut self, name: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<Value> {
        let unknown = || exception(ErrorKind::Internal, format!("there is no function `{name}`"));
        let (function, mut given) = (Function::named(name).ok_or_else(unknown)?, arguments.iter());
        let read = |parameter: &Parameter| match given.next() {
            Some(argument) if parameter.presence == Presence::Required || !argument.is_none() => {
                read_argument(parameter.kind, &argument)
            }
            None if parameter.presence != Presence::Optional => Err(unknown()),
            _ => Ok(Argument::Absent),
        };
        let read = function.parameters.iter().map(read).collect::<PyResult<Vec<_>>>()?;
        // Numbers are rounded to their types here.
        let _mode = StandardFloats::enter();
        let handle = function.call(&mut self.0, &read).or_raise()?;
        self.describe(arguments.py(), handle)
    }

    /// Adds what `program` computes from `inputs`, and returns its outputs.
    fn inline(&mut self, py: Python<'_>, program: &Program, inputs: Vec<PyRef<'_, Value>>) -> PyResult<Vec<Value>> {
        let outputs = self.0.inline(&program.0, &handles(&inputs)).or_raise()?;
        outputs.into_iter().map(|handle| self.describe(py, handle)).collect()
    }

    /// The program so far, with these outputs.
    fn finish(&self, outputs: Vec<PyRef<'_, Value>>) -> PyResult<Program> {
        self.0.clone().finish(&handles(&outputs)).map(Program).or_raise()
    }
}

impl Builder {
    fn describe(&self, py: Python<'_>, handle: einjit::Value) -> PyResult<Value> {
        let shape = self.0.shape(handle).ok_or_else(|| exception(ErrorKind::Internal, "a traced extent is unknown"))?;
        Ok(Value { handle, dtype: self.0.ty(handle).dtype.numpy_name(), shape: PyTuple::new(py, shape)?.unbind() })
    }
}

fn read_argument(kind: Kind, argument: &Bound<'_, PyAny>) -> PyResult<Argument> {
    Ok(match kind {
        Kind::Array => Argument::Operand(argument.cast::<Value>()?.get().handle.into()),
        Kind::Operand => Argument::Operand(read_operand(argument)?),
        Kind::Arrays | Kind::Rest => Argument::Arrays(handles(&argument.extract::<Vec<_>>()?)),
        Kind::Integer => Argument::Integers(vec![argument.extract()?]),
        Kind::Integers => Argument::Integers(argument.extract()?),
        Kind::Flag => Argument::Flag(argument.is_truthy()?),
        Kind::DType => Argument::DType(argument.extract::<&str>()?.parse().or_raise()?),
        Kind::Semiring => Argument::Semiring(argument.extract::<&str>()?.parse().or_raise()?),
        Kind::Shape => Argument::Shape(read_extents(argument)?),
        Kind::Text => Argument::Text(argument.extract()?),
        Kind::Path => Argument::Path(argument.extract()?),
    })
}

fn handles(values: &[PyRef<'_, Value>]) -> Vec<einjit::Value> {
    values.iter().map(|value| value.handle).collect()
}

fn read_operand(operand: &Bound<'_, PyAny>) -> PyResult<Operand> {
    if let Ok(value) = operand.cast::<Value>() {
        return Ok(value.get().handle.into());
    }
    Ok(Operand::Literal(if let Ok(flag) = operand.cast::<PyBool>() {
        Literal::Bool(flag.is_true())
    } else if let Ok(float) = operand.cast::<PyFloat>() {
        Literal::Float(float.value())
    } else if let Ok(complex) = operand.cast::<PyComplex>() {
        Literal::Complex(Complex64::new(complex.real(), complex.imag()))
    } else {
        let too_large = |_| exception(ErrorKind::Value, "this integer is too large; write it as a float");
        Literal::Int(operand.extract().map_err(too_large)?)
    }))
}

fn read_extents(shape: &Bound<'_, PyAny>) -> PyResult<Vec<Extent>> {
    let extent = |length: i64| match usize::try_from(length) {
        Ok(length) => Ok(Extent::Known(length)),
        Err(_) if length == -1 => Ok(Extent::Inferred),
        Err(_) => Err(exception(ErrorKind::Value, format!("a shape cannot have the extent {length}"))),
    };
    shape.extract::<Vec<i64>>()?.into_iter().map(extent).collect()
}
