//! Making a program, one instruction at a time.

mod arithmetic;
mod composites;
mod cumulative;
mod derived;
mod extents;
mod linalg;
mod loops;
mod shifts;
mod statistics;
mod structure;
mod tracing;

use std::sync::Arc;

use rustc_hash::FxHashSet;

pub use arithmetic::Operand;
pub(crate) use loops::OpenLoop;

use crate::error::bail;
use crate::infer::{self, Operands};
use crate::names::{UniqueNames, check_name};
use crate::program::Origin;
use crate::source::Span;
use crate::{
    BackendProgram, Constant, DType, Extent, Instruction, Literal, Op, Result, Role, Shape, TensorType, Value, suggest,
};

/// Makes a [`BackendProgram`], checking each operation as it is added.
///
/// The methods named after operations follow NumPy: they promote element types and take negative axes.
/// [`Builder::push`] is the raw form. A [`Value`] means something only to the builder that made it.
///
/// ```
/// use einjit_ir::{Builder, DType, Extent, TensorType};
///
/// let mut builder = Builder::new();
/// let x = builder.input("x", TensorType::new(DType::F32, [Extent::from("batch"), Extent::from(3)]))?;
/// let w = builder.param("w", TensorType::new(DType::F32, [3, 2]))?;
/// let y = builder.einsum("bi,io->bo", &[x, w])?;
/// let y = builder.multiply(y, 0.5)?;
/// assert_eq!(builder.ty(y).to_string(), "f32[batch, 2]");
/// let program = builder.finish(&[y])?;
/// # Ok::<(), einjit_ir::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    /// So far, without outputs.
    pub(crate) program: BackendProgram,
    /// The place of the next instruction.
    pub(crate) span: Option<Span>,
    input_names: FxHashSet<Arc<str>>,
    pub(crate) extent_names: FxHashSet<Arc<str>>,
    /// The place of each instruction in the program that this one derives from.
    original_spans: Vec<Option<Span>>,
    original_output_names: Vec<Arc<str>>,
    /// The bodies that are being built, one within the other.
    open_loops: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// Starts an empty program.
    pub fn new() -> Self {
        let program = BackendProgram {
            instructions: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            output_names: Vec::new(),
            transforms: Vec::new(),
            origins: Vec::new(),
            source: None,
            unprotected: Vec::new(),
        };
        Self {
            program,
            span: None,
            input_names: FxHashSet::default(),
            extent_names: FxHashSet::default(),
            original_spans: Vec::new(),
            original_output_names: Vec::new(),
            open_loops: 0,
        }
    }

    /// Starts an empty program whose errors can point into the text of `original`.
    ///
    /// If it ends with as many outputs as `original` has, they keep their names.
    pub fn deriving(original: &BackendProgram) -> Self {
        let mut builder = Self::new();
        builder.program.source = original.source.clone();
        builder.program.unprotected = original.unprotected.clone();
        builder.original_spans = original.origins.iter().map(|origin| origin.span).collect();
        builder.original_output_names = original.output_names.clone();
        builder
    }

    /// Gives the instructions that follow the place of `original`, a value of the program that this one derives from.
    pub fn set_origin(&mut self, original: Value) {
        self.span = self.original_spans.get(original.index()).copied().flatten();
    }

    /// Declares the next input, under a name that no other has.
    pub fn declare(&mut self, name: impl AsRef<str>, role: Role, ty: TensorType) -> Result<Value> {
        let name = name.as_ref();
        self.located(self.check_declaration(name, &ty))?;
        for extent in &ty.extents {
            if let Extent::Named(extent) = extent {
                self.extent_names.insert(extent.clone());
            }
        }
        let value = self.append(Op::Input { position: self.program.inputs.len(), role }, &[], ty);
        let name: Arc<str> = name.into();
        self.input_names.insert(name.clone());
        self.program.origins[value.index()].name = Some(name);
        self.program.inputs.push(value);
        Ok(value)
    }

    /// Declares the next input.
    pub fn input(&mut self, name: impl AsRef<str>, ty: TensorType) -> Result<Value> {
        self.declare(name, Role::Input, ty)
    }

    /// Declares the next input, as one that stability modes keep linear.
    pub fn param(&mut self, name: impl AsRef<str>, ty: TensorType) -> Result<Value> {
        self.declare(name, Role::Param, ty)
    }

    /// Adds a fixed array.
    pub fn constant(&mut self, constant: Constant) -> Value {
        let ty = TensorType::new(constant.dtype(), constant.shape());
        self.append(Op::Constant(constant), &[], ty)
    }

    /// Adds a constant of rank 0, converting `number` as a cast would.
    pub fn scalar(&mut self, number: f64, dtype: DType) -> Value {
        self.constant(Constant::scalar(Literal::Float(number), dtype))
    }

    /// Adds `op` exactly as given: it checks the operands and infers the type, but inserts no cast.
    ///
    /// A loop brings its results with it, and pushing one of those gives the value that is there already.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        if let Op::LoopResult { .. } = op { self.check_known(operands) } else { self.check_values(operands) }?;
        if let Op::Reshape { extents } | Op::BroadcastTo { extents } = &op {
            self.located(extents.iter().try_for_each(|extent| self.check_declared(extent)))?;
        }
        let ty = self.located(infer::result_type(&op, Operands::new(&self.program, operands)))?;
        match op {
            Op::LoopResult { index } => Ok(operands[0].result(index)),
            Op::Loop(repeated) => {
                let whole = self.append(Op::Loop(repeated.clone()), operands, ty);
                self.append_results(whole, &repeated).map(|()| whole)
            }
            _ => Ok(self.append(op, operands, ty)),
        }
    }

    /// Names `value` for errors and for printing, unless it has a name already.
    pub fn set_name(&mut self, value: Value, name: &str) -> Result<()> {
        self.check_known(&[value])?;
        self.located(check_name(name))?;
        self.program.origins[value.index()].name.get_or_insert_with(|| name.into());
        Ok(())
    }

    /// The instruction that defines `value`.
    pub fn instruction(&self, value: Value) -> &Instruction {
        self.program.instruction(value)
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.instruction(value).ty
    }

    /// The shape of `value`, if every extent is known.
    pub fn shape(&self, value: Value) -> Option<Shape> {
        self.ty(value).shape()
    }

    /// Ends the program. An output takes the name of its value, or else is `output0`, `output1` and so on.
    pub fn finish(self, outputs: &[Value]) -> Result<BackendProgram> {
        self.check_values(outputs)?;
        let inherits = self.original_output_names.len() == outputs.len();
        let name = |position: usize, value| {
            if inherits { self.original_output_names[position].to_string() } else { self.output_name(position, value) }
        };
        let named: Vec<_> =
            outputs.iter().enumerate().map(|(position, &value)| (name(position, value), value)).collect();
        self.finish_named(&named)
    }

    /// Ends the program, naming each output. A name that repeats gets a numeric suffix.
    pub fn finish_named(mut self, outputs: &[(impl AsRef<str>, Value)]) -> Result<BackendProgram> {
        if outputs.is_empty() {
            bail!(Value, "a program needs at least one output");
        }
        if self.open_loops > 0 {
            bail!(Value, "a program cannot end within a loop");
        }
        let mut unique = UniqueNames::default();
        for (name, value) in outputs {
            self.check_values(&[*value])?;
            self.located(check_name(name.as_ref()))?;
            self.program.outputs.push(*value);
            self.program.output_names.push(unique.claim(name.as_ref()));
        }
        Ok(self.program)
    }

    pub(crate) fn output_name(&self, position: usize, value: Value) -> String {
        self.program.name(value).map_or_else(|| format!("output{position}"), str::to_owned)
    }

    fn append(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        let value = Value(u32::try_from(self.program.instructions.len()).expect("memory runs out before handles do"));
        self.program.instructions.push(Instruction { op, operands: operands.into(), ty });
        self.program.origins.push(Origin { name: None, span: self.span });
        value
    }

    /// Points a failure at the instruction being made.
    fn located<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at(self.program.place(self.span)))
    }

    fn check_values(&self, values: &[Value]) -> Result<()> {
        self.check_known(values)?;
        if values.iter().any(|&value| matches!(self.instruction(value).op, Op::Loop(_))) {
            bail!(Value, "a loop is no array; use one of its results");
        }
        Ok(())
    }

    fn check_known(&self, values: &[Value]) -> Result<()> {
        if values.iter().any(|value| value.index() >= self.program.instructions.len()) {
            bail!(Value, "a value comes from another builder");
        }
        Ok(())
    }

    /// Like [`Self::ty`], for a value that a caller passed.
    fn checked_ty(&self, value: Value) -> Result<&TensorType> {
        self.check_values(&[value]).map(|()| self.ty(value))
    }

    fn check_declaration(&self, name: &str, ty: &TensorType) -> Result<()> {
        check_name(name)?;
        if self.open_loops > 0 {
            bail!(Value, "the input `{name}` is declared within a loop; declare it before");
        }
        if self.input_names.contains(name) {
            bail!(Value, "the input `{name}` is declared twice");
        }
        for extent in &ty.extents {
            match extent {
                Extent::Known(_) => {}
                Extent::Named(extent) => check_name(extent)?,
                Extent::Inferred => bail!(Value, "each extent of the input `{name}` needs a length or a name"),
            }
        }
        ty.check_size()
    }

    fn check_declared(&self, extent: &Extent) -> Result<()> {
        match extent {
            Extent::Named(name) if !self.extent_names.contains(name) => {
                Err(suggest::unknown_name("extent", name, self.extent_names.iter().map(|name| &**name)))
            }
            _ => Ok(()),
        }
    }
}
