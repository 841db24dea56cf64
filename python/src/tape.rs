//! What a trace has asked of its builder, kept so that it can be asked again for inputs of other shapes.
//!
//! Python can learn an extent only from a [`Value`](builder::Value), which notes that here. So where those extents
//! are the same, the function would make the same calls again, and need not run.

use std::sync::Arc;

use einjit::{BackendProgram, Builder, Constant, DType, Error, ErrorKind, Location, Operand, Result, Role, Stability};
use einjit::{Extent, Op, ScanOptions, Specialized, TensorType, Value};
use einjit_ir::Shape;
use einjit_ir::internal::functions::{Argument, Function};
use einjit_runtime::StandardFloats;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::adapters::shape_of;
use crate::builder;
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
    /// The arguments' values stand for those of the call's operands, in order. One more operand follows for each hole.
    Function(Function, Vec<Argument>, Vec<Hole>),
    /// An operation that is the same for all extents.
    Push(Op),
    /// A reshape that has the operand's axis, or a new one of extent 1, in each place.
    Respace(Vec<Option<usize>>),
    /// Broadcasts the first operand to the shape of the second.
    BroadcastLike,
    /// Reshapes the first operand to the shape of the second.
    ReshapeLike,
    /// The integers from 0 up to the extent of this axis of the operand.
    Positions(usize),
    /// That extent itself, as an `i64`.
    Extent(usize),
    /// The program as it was traced, and where one for other shapes comes from if it needs another.
    Inline(Arc<BackendProgram>, Option<Arc<Source>>),
    /// The operands are the step's inputs: the carries, the arrays that have the rows, and what it reads whole.
    Scan {
        step: Arc<Recording>,
        carries: usize,
        rows: usize,
        options: ScanOptions,
    },
    /// The operands are the carries, what else the condition reads, and what else the step reads.
    While {
        condition: Arc<Recording>,
        step: Arc<Recording>,
    },
}

/// An integer among a function's arguments that is the extent of an operand's axis, whatever that is.
#[derive(Clone, Copy)]
pub struct Hole {
    pub argument: usize,
    pub item: usize,
    pub axis: usize,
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

/// A whole tape, and the values that its function returned.
pub struct Recording {
    pub entries: Vec<Entry>,
    pub outputs: Vec<Id>,
}

/// What a tape's declarations give when it is played.
#[derive(Clone, Copy)]
enum Inputs<'a> {
    New(&'a [Shape]),
    /// Values that the builder has already. A loop's step is played straight into the loop, and needs no program.
    Given(&'a [Value]),
}

/// Where a program comes from.
pub enum Source {
    /// With what makes a builder to play it on.
    Traced(Recording, Box<dyn Fn() -> Builder + Send + Sync>),
    Stabilized(Arc<Source>, Stability),
    Differentiated(Arc<Source>, Vec<String>),
    WithTangents(Arc<Source>, Vec<String>),
    /// With the axis of the batch in each input that has one.
    Batched(Arc<Source>, Vec<Option<usize>>),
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
            Self::Function(function, arguments, holes) => {
                let mut arguments = arguments.clone();
                values_in(&mut arguments).zip(x).for_each(|(old, new)| *old = *new);
                for (hole, &value) in holes.iter().zip(&x[x.len() - holes.len()..]) {
                    let extent = shape_of(value)?[hole.axis];
                    match &mut arguments[hole.argument] {
                        Argument::Shape(extents) => extents[hole.item] = Extent::Known(extent),
                        Argument::Integers(integers) => integers[hole.item] = extent as i64,
                        _ => unreachable!("only integers have holes"),
                    }
                }
                // Numbers are rounded to their types here.
                let _mode = StandardFloats::enter();
                function.call(builder, &arguments)?
            }
            Self::Push(op) => builder.push(op.clone(), x)?,
            Self::Respace(axes) => {
                let shape = shape_of(x[0])?;
                builder.reshape(x[0], axes.iter().map(|axis| axis.map_or(1, |axis| shape[axis])))?
            }
            Self::BroadcastLike => {
                let shape = shape_of(x[1])?;
                builder.broadcast_to(x[0], &shape[..])?
            }
            Self::ReshapeLike => {
                let shape = shape_of(x[1])?;
                builder.reshape(x[0], &shape[..])?
            }
            Self::Positions(axis) => {
                let extent = shape_of(x[0])?[*axis];
                let mut bytes = Vec::new();
                let too_many = |_| Error::new(ErrorKind::Value, format!("{extent} positions do not fit in memory"));
                bytes.try_reserve_exact(extent.saturating_mul(size_of::<i64>())).map_err(too_many)?;
                bytes.extend((0..extent as i64).flat_map(i64::to_ne_bytes));
                builder.constant(Constant::new(DType::I64, &[extent], bytes)?)
            }
            Self::Extent(axis) => {
                let extent = shape_of(x[0])?[*axis] as i64;
                builder.constant(Constant::new(DType::I64, &[], extent.to_ne_bytes().to_vec())?)
            }
            Self::Inline(program, source) => {
                let fits = |(&input, &value)| program.instruction(input).ty == *builder.ty(value);
                let Some(source) = source.as_ref().filter(|_| !program.inputs().iter().zip(x).all(fits)) else {
                    return builder.inline(program, x);
                };
                let shapes = x.iter().map(|&value| shape_of(value)).collect::<Result<Vec<_>>>()?;
                return builder.inline(&source.program(&shapes)?, x);
            }
            Self::Scan { step, carries, rows, options } => {
                let (moving, fixed) = x.split_at(carries + rows);
                let (init, xs) = moving.split_at(*carries);
                let (last, ys) = builder.scan(init, xs, options.clone(), |builder, carry, row| {
                    let mut next = step.play(builder, Inputs::Given(&[carry, row, fixed].concat()))?;
                    let ys = next.split_off(*carries);
                    Ok((next, ys))
                })?;
                return Ok([last, ys].concat());
            }
            Self::While { condition, step } => {
                let (asked, for_step) = x.split_at(condition.inputs());
                let (init, for_condition) = asked.split_at(step.outputs.len());
                return builder.while_loop(
                    init,
                    |builder, carry| Ok(condition.play(builder, Inputs::Given(&[carry, for_condition].concat()))?[0]),
                    |builder, carry| step.play(builder, Inputs::Given(&[carry, for_step].concat())),
                );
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
    pub fn program(&self, shapes: &[Shape]) -> Result<BackendProgram> {
        match self {
            Self::Traced(recording, blank) => {
                let mut builder = blank();
                let outputs = recording.play(&mut builder, Inputs::New(shapes))?;
                builder.finish(&outputs)
            }
            Self::Stabilized(source, mode) => Ok(source.program(shapes)?.stabilize(*mode)),
            Self::Differentiated(source, names) => source.program(shapes)?.value_and_grad(names),
            Self::WithTangents(source, names) => {
                Specialized::of(source.program(&shapes[..shapes.len() - names.len()])?)?.jvp(names)
            }
            Self::Batched(source, axes) => {
                let mut entries = shapes.to_vec();
                // Inlining refuses an input that has another size.
                let sizes = entries.iter_mut().zip(axes).filter_map(|(shape, axis)| Some(shape.remove((*axis)?)));
                let size = sizes.max().unwrap_or(0);
                Specialized::of(source.program(&entries)?)?.vmap(axes, size)
            }
        }
    }
}

impl Recording {
    fn inputs(&self) -> usize {
        self.entries.iter().filter(|entry| matches!(entry, Entry::Call(Call::Declare { .. }, _))).count()
    }

    /// Makes the calls again, and gives the outputs.
    fn play(&self, builder: &mut Builder, inputs: Inputs) -> Result<Vec<Value>> {
        let (mut values, mut declared) = (Vec::with_capacity(self.entries.len()), 0);
        let changed = |what: String| Err(Error::new(ErrorKind::Value, what));
        for entry in &self.entries {
            match *entry {
                Entry::Locate(ref location) => builder.set_location(location.as_ref()),
                Entry::Call(ref call @ Call::Declare { .. }, _) => {
                    match inputs {
                        Inputs::New(shapes) => {
                            values.extend(call.make(builder, &[], shapes.get(declared).map(|shape| &shape[..]))?);
                        }
                        Inputs::Given(given) => values.push(given[declared]),
                    }
                    declared += 1;
                }
                Entry::Call(ref call, ref operands) => {
                    let operands: SmallVec<[Value; 4]> = operands.iter().map(|&id| values[id]).collect();
                    values.extend(call.make(builder, &operands, None)?);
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
        Ok(self.outputs.iter().map(|&id| values[id]).collect())
    }
}

/// A traced step or condition of a loop.
#[pyclass(frozen, module = "einjit._native")]
pub struct Body(pub Arc<Recording>);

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
        self.source.program(&inputs.iter().map(shape_of).collect::<PyResult<Vec<_>>>()?).map(Program).or_raise()
    }

    /// For each input, whether any output is computed from it.
    fn reads(&self) -> PyResult<Vec<bool>> {
        let known = Specialized::of(self.program.get().0.clone()).or_raise()?;
        let is_needed = known.program().needed_by(known.program().outputs());
        Ok(known.program().inputs().iter().map(|input| is_needed[input.index()]).collect())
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

    /// It takes a tangent for each named input too, and also gives one for each output.
    fn jvp(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        let program = Specialized::of(self.program.get().0.clone()).and_then(|known| known.jvp(&names)).or_raise()?;
        Self::new(py, program, Source::WithTangents(self.source.clone(), names))
    }

    /// It has a batch at these axes of its inputs, and at the first of each output. `sized` is the first such input.
    fn vmap(&self, py: Python<'_>, axes: Vec<Option<usize>>, sized: &builder::Value) -> PyResult<Self> {
        let size = axes.iter().flatten().next().map_or(0, |&axis| sized.shape[axis]);
        let program = Specialized::of(self.program.get().0.clone()).and_then(|known| known.vmap(&axes, size));
        Self::new(py, program.or_raise()?, Source::Batched(self.source.clone(), axes))
    }
}

impl Template {
    pub fn new(py: Python<'_>, program: BackendProgram, source: Source) -> PyResult<Self> {
        Ok(Self { program: Py::new(py, Program(program))?, source: Arc::new(source) })
    }
}
