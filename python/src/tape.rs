//! What a trace has asked of its builder, kept so that it can be asked again for inputs of other shapes.
//!
//! Python can learn an extent only from a [`Value`](crate::builder::Value), which notes that here. So where those extents
//! are the same, the function would make the same calls again, and need not run.

use std::sync::Arc;

use einjit::{BackendProgram, Builder, Constant, DType, Error, ErrorKind, Location, Operand, Result, Role, Stability};
use einjit::{TensorType, Value};
use einjit_ir::Shape;
use einjit_ir::internal::functions::{Argument, Function};
use einjit_runtime::StandardFloats;
use pyo3::intern;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::program::Program;

/// A value's number among the results of its tape. Two may be one value of the builder's, for some shapes.
pub type Id = usize;

#[derive(Clone)]
pub enum Call {
    Declare {
        name: String,
        role: Role,
        dtype: DType,
    },
    Constant(Constant),
    /// The arguments' values stand for those of the call's operands, in order.
    Function(Function, Vec<Argument>),
    /// A reshape that has the operand's axis, or a new one of extent 1, in each place.
    Respace(Vec<Option<usize>>),
    /// Broadcasts the first operand to the shape of the second.
    BroadcastLike,
    Inline(Arc<Source>),
}

#[derive(Clone)]
pub enum Entry {
    Locate(Option<Location>),
    Call(Call, Vec<Id>),
    /// The function has seen this extent, or whether two shapes are equal.
    Extent {
        value: Id,
        axis: usize,
        extent: usize,
    },
    SameShape([Id; 2], bool),
}

/// Where a program comes from.
pub enum Source {
    Fixed(BackendProgram),
    Traced(Vec<Entry>, Vec<Id>),
    Stabilized(Arc<Source>, Stability),
    Differentiated(Arc<Source>, Vec<String>),
}

impl Call {
    /// `shape` is that of an input.
    pub fn make(&self, builder: &mut Builder, x: &[Value], shape: Option<&[usize]>) -> Result<Vec<Value>> {
        let shape_of =
            |value| builder.shape(value).ok_or_else(|| Error::new(ErrorKind::Internal, "an extent is unknown"));
        let value = match self {
            Self::Declare { name, role, dtype } => {
                let shape = shape.ok_or_else(|| Error::new(ErrorKind::Value, "an input is missing"))?;
                builder.declare(name, *role, TensorType::new(*dtype, shape))?
            }
            Self::Constant(constant) => builder.constant(constant.clone()),
            Self::Function(function, arguments) => {
                let mut arguments = arguments.clone();
                values_in(&mut arguments).zip(x).for_each(|(old, new)| *old = *new);
                // Numbers are rounded to their types here.
                let _mode = StandardFloats::enter();
                function.call(builder, &arguments)?
            }
            Self::Respace(axes) => {
                let shape = shape_of(x[0])?;
                builder.reshape(x[0], axes.iter().map(|axis| axis.map_or(1, |axis| shape[axis])))?
            }
            Self::BroadcastLike => {
                let shape = shape_of(x[1])?;
                builder.broadcast_to(x[0], &shape[..])?
            }
            Self::Inline(source) => {
                let shapes = x.iter().map(|&value| shape_of(value)).collect::<Result<Vec<_>>>()?;
                return builder.inline(&source.program(&shapes)?, x);
            }
        };
        Ok(vec![value])
    }
}

fn values_in(arguments: &mut [Argument]) -> impl Iterator<Item = &mut Value> {
    arguments.iter_mut().flat_map(|argument| match argument {
        Argument::Operand(Operand::Value(value)) => std::slice::from_mut(value),
        Argument::Arrays(values) => &mut values[..],
        _ => &mut [],
    })
}

impl Source {
    fn program(&self, shapes: &[Shape]) -> Result<BackendProgram> {
        let (entries, outputs) = match self {
            Self::Fixed(program) => return Ok(program.clone()),
            Self::Stabilized(source, mode) => return Ok(source.program(shapes)?.stabilize(*mode)),
            Self::Differentiated(source, names) => return source.program(shapes)?.value_and_grad(names),
            Self::Traced(entries, outputs) => (entries, outputs),
        };
        let (mut builder, mut values, mut shapes) = (Builder::new(), Vec::<Value>::new(), shapes.iter());
        let changed = |what: String| Err(Error::new(ErrorKind::Value, what));
        for entry in entries {
            match *entry {
                Entry::Locate(ref location) => builder.set_location(location.as_ref()),
                Entry::Call(ref call, ref operands) => {
                    let operands: Vec<Value> = operands.iter().map(|&id| values[id]).collect();
                    let shape = matches!(call, Call::Declare { .. }).then(|| shapes.next()).flatten();
                    values.extend(call.make(&mut builder, &operands, shape.map(|shape| &shape[..]))?);
                }
                Entry::Extent { value, axis, extent } => {
                    let now = builder.ty(values[value]).extents.get(axis).and_then(|extent| extent.known());
                    if now != Some(extent) {
                        return changed(format!(
                            "the function read an extent of {extent} that is now {}",
                            now.unwrap_or(0)
                        ));
                    }
                }
                Entry::SameShape([x, y], were_equal) => {
                    if (builder.ty(values[x]).extents == builder.ty(values[y]).extents) != were_equal {
                        return changed("an update in place broadcasts in another way".to_owned());
                    }
                }
            }
        }
        builder.finish(&outputs.iter().map(|&id| values[id]).collect::<Vec<_>>())
    }
}

/// A traced program, and how to make it for other shapes.
#[pyclass(frozen, module = "einjit._native")]
pub struct Template {
    #[pyo3(get)]
    pub program: Py<Program>,
    pub source: Arc<Source>,
}

#[pymethods]
impl Template {
    /// The program that tracing would give for these inputs. An error means that only tracing can tell.
    fn program_for(&self, inputs: Vec<Bound<'_, PyAny>>) -> PyResult<Program> {
        let shape = |input: &Bound<'_, PyAny>| -> PyResult<Shape> {
            input.getattr(intern!(input.py(), "shape"))?.try_iter()?.map(|extent| extent?.extract::<usize>()).collect()
        };
        self.source.program(&inputs.iter().map(shape).collect::<PyResult<Vec<_>>>()?).map(Program).or_raise()
    }

    /// As `Program.stabilize`.
    fn stabilize(&self, py: Python<'_>, mode: &str) -> PyResult<Self> {
        let mode = mode.parse().or_raise()?;
        Self::new(py, self.program.get().0.stabilize(mode), Source::Stabilized(self.source.clone(), mode))
    }

    /// As `Program.value_and_grad`.
    fn value_and_grad(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        let program = self.program.get().0.value_and_grad(&names).or_raise()?;
        Self::new(py, program, Source::Differentiated(self.source.clone(), names))
    }
}

impl Template {
    pub fn new(py: Python<'_>, program: BackendProgram, source: Source) -> PyResult<Self> {
        Ok(Self { program: Py::new(py, Program(program))?, source: Arc::new(source) })
    }
}
