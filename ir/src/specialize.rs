//! Binding a program to the shapes of its inputs.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::error::bail;
use crate::infer::{self, Operands, slice_bounds};
use crate::op::Repetition;
use crate::types::{comma_separated, counted};
use crate::{
    BackendProgram, DType, Error, ErrorKind, Extent, Instruction, Loop, Op, Result, Role, Shape, TensorType, Value,
    passes,
};

/// A verified program in which every extent is known and no transform is pending. It has no [`Op::Composite`]
/// and no [`Op::Position`].
#[derive(Clone, Debug)]
pub struct Specialized {
    program: Arc<BackendProgram>,
    shapes: Arc<[Shape]>,
    /// The same before its composites were written out and its loops trimmed, if that changed anything.
    with_composites: Option<Arc<Specialized>>,
}

/// Each named extent's length, and the input that bound it.
type Bindings = FxHashMap<Arc<str>, (usize, Value)>;

impl BackendProgram {
    /// Checks the types and shapes of the inputs, binds the named extents to them, and applies the transforms.
    pub fn specialize(&self, inputs: &[(DType, &[usize])]) -> Result<Specialized> {
        if inputs.len() != self.inputs.len() {
            let expected = counted(self.inputs.len(), "input");
            let names = if self.inputs.len() > 8 { "...".into() } else { comma_separated(self.input_names()) };
            bail!(Value, "the program takes {expected} ({names}), but got {}", inputs.len());
        }
        let mut bindings = Bindings::default();
        for (&input, &(dtype, shape)) in self.inputs.iter().zip(inputs) {
            self.bind(input, dtype, shape, &mut bindings).map_err(|error| self.locate(input, error))?;
        }
        Specialized::bound(self.clone(), &bindings)
    }

    fn bind(&self, input: Value, dtype: DType, shape: &[usize], bindings: &mut Bindings) -> Result<()> {
        let name = |value| self.name(value).unwrap_or_default();
        let declared = &self.instruction(input).ty;
        let mismatch = |kind| {
            let given = TensorType::new(dtype, shape);
            Err(Error::new(kind, format!("`{}` is declared as {declared}, but the array is {given}", name(input))))
        };
        if dtype != declared.dtype {
            return mismatch(ErrorKind::Type);
        }
        if shape.len() != declared.rank() {
            return mismatch(ErrorKind::Value);
        }
        for (extent, &length) in declared.extents.iter().zip(shape) {
            if let Extent::Named(extent) = extent {
                let (bound, first) = *bindings.entry(extent.clone()).or_insert((length, input));
                if bound != length {
                    bail!(Value, "`{extent}` is {bound} in `{}` but {length} in `{}`", name(first), name(input));
                }
            } else if extent.known() != Some(length) {
                return mismatch(ErrorKind::Value);
            }
        }
        Ok(())
    }

    /// Replaces the names in one instruction, whose operands have none left, and infers its type again.
    fn substitute(&mut self, value: Value, bindings: &Bindings) -> Result<()> {
        self.substitute_in_body(value, bindings)?;
        let instruction = &mut self.instructions[value.index()];
        let extents = match &mut instruction.op {
            Op::Loop(repeated) if repeated.has_named_length() => match &mut Arc::make_mut(repeated).repetition {
                Repetition::Scan(options) => options.length.as_mut_slice(),
                Repetition::While(_) => &mut [],
            },
            Op::Input { .. } => &mut instruction.ty.extents[..],
            Op::Reshape { extents } | Op::BroadcastTo { extents } => extents,
            _ => &mut [],
        };
        for extent in extents {
            if let Extent::Named(name) = extent
                && let Some(&(length, _)) = bindings.get(name)
            {
                *extent = Extent::Known(length);
            }
        }
        let instruction = self.instruction(value);
        if let Op::Input { .. } = instruction.op {
            return instruction.ty.check_size();
        }
        self.instructions[value.index()].ty =
            infer::result_type(&instruction.op, Operands::new(self, &instruction.operands))?;
        Ok(())
    }

    /// If `value` is a loop, specializes its body to its operands.
    fn substitute_in_body(&mut self, value: Value, bindings: &Bindings) -> Result<()> {
        let Instruction { op: Op::Loop(repeated), operands, .. } = self.instruction(value) else { return Ok(()) };
        if repeated.body.is_known() {
            return Ok(());
        }
        let (mut body, rows) = (repeated.body().clone(), repeated.carries..repeated.carries + repeated.rows);
        for (position, &operand) in operands.iter().enumerate() {
            let extents = &self.instruction(operand).ty.extents[usize::from(rows.contains(&position))..];
            body.instructions[position].ty.extents = extents.into();
        }
        let body = Arc::new(Specialized::transformed_with(body, bindings)?);
        let repeated = Loop { body, repetition: repeated.repetition.clone(), ..**repeated };
        self.instructions[value.index()].op = Op::Loop(Arc::new(repeated));
        Ok(())
    }
}

/// `program` with other extents, and with the `lifted` constants as further inputs. The caller answers for each operation
/// taking those extents as it takes its own.
pub fn resized(program: &Specialized, resize: impl Fn(usize) -> usize, lifted: &[Value]) -> Specialized {
    let mut new = program.program().clone();
    let shapes: Vec<Shape> = program.shapes.iter().map(|shape| shape.iter().copied().map(&resize).collect()).collect();
    for (Instruction { op, ty, .. }, shape) in new.instructions.iter_mut().zip(&shapes) {
        *ty = TensorType::new(ty.dtype, shape);
        if let Op::Reshape { extents } | Op::BroadcastTo { extents } = op {
            extents.clone_from(&ty.extents);
        }
    }
    debug_assert_eq!(new.verify().map_err(|error| error.to_string()), Ok(()));
    for &value in lifted {
        new.instructions[value.index()].op = Op::Input { position: new.inputs.len(), role: Role::Input };
        new.inputs.push(value);
    }
    Specialized::new(new, shapes)
}

impl Specialized {
    fn new(program: BackendProgram, shapes: Vec<Shape>) -> Self {
        Self { program: Arc::new(program), shapes: shapes.into(), with_composites: None }
    }

    /// Specializes a program whose inputs have no named extents.
    pub fn of(program: BackendProgram) -> Result<Self> {
        Self::bound(program, &Bindings::default())
    }

    fn bound(program: BackendProgram, bindings: &Bindings) -> Result<Self> {
        let whole = Self::transformed_with(program, bindings)?;
        let decomposed = passes::decompose(&whole)?;
        Ok(match passes::trim_loops(decomposed.as_ref().unwrap_or(&whole))?.or(decomposed) {
            Some(primitive) => Self { with_composites: Some(Arc::new(whole)), ..primitive },
            None => whole,
        })
    }

    /// Like [`Self::of`], but it keeps composites, as passes need.
    pub(crate) fn transformed(program: BackendProgram) -> Result<Self> {
        Self::transformed_with(program, &Bindings::default())
    }

    /// A loop's body, which stays without shapes if it has named extents.
    pub(crate) fn if_known(body: BackendProgram) -> Result<Self> {
        let has_shape = |each: &Instruction| {
            each.ty.extents.iter().all(|extent| extent.known().is_some())
                && !matches!(&each.op, Op::Loop(inner) if inner.has_named_length() || !inner.body.is_known())
        };
        let is_known = body.instructions.iter().all(has_shape);
        if is_known { Self::transformed(body) } else { Ok(Self::new(body, Vec::new())) }
    }

    pub(crate) fn is_known(&self) -> bool {
        !self.shapes.is_empty()
    }

    /// What a further transform has to start from, since a composite has rules of its own.
    #[doc(hidden)]
    pub fn with_composites(&self) -> &Self {
        self.with_composites.as_deref().unwrap_or(self)
    }

    fn transformed_with(mut program: BackendProgram, bindings: &Bindings) -> Result<Self> {
        let mut shapes: Vec<Shape> = Vec::with_capacity(program.instructions.len());
        for value in (0..program.instructions.len() as u32).map(Value) {
            // Without names, the builder has already made every check.
            if !bindings.is_empty() {
                program.substitute(value, bindings).map_err(|error| program.locate(value, error))?;
            }
            let instruction = &mut program.instructions[value.index()];
            let Some(shape) = instruction.ty.shape() else {
                let message = format!("the type {} has an extent that nothing binds", instruction.ty);
                return Err(program.locate(value, Error::new(ErrorKind::Value, message)));
            };
            let operand_length = |axis: usize| shapes[instruction.operands[0].index()][axis];
            match &mut instruction.op {
                Op::Reshape { extents } => extents.clone_from(&instruction.ty.extents),
                Op::Select { axis, index } if *index < 0 => *index += operand_length(*axis) as i64,
                Op::Slice { axis, start, stop } => (*start, *stop) = slice_bounds(*start, *stop, operand_length(*axis)),
                _ => {}
            }
            shapes.push(shape);
        }
        if cfg!(debug_assertions) {
            program.verify()?;
        }
        if program.transforms.is_empty() {
            return Ok(Self::new(program, shapes));
        }

        let names = program.output_names();
        let transforms = std::mem::take(&mut program.transforms);
        let mut result = transforms.iter().try_fold(Self::new(program, shapes), passes::apply)?;
        if names.len() != result.program.outputs.len() {
            bail!(Internal, "a transform gave {} outputs instead of {}", result.program.outputs.len(), names.len());
        }
        Arc::make_mut(&mut result.program).output_names = names.into_iter().map(Arc::from).collect();
        Ok(result)
    }

    /// The program.
    pub fn program(&self) -> &BackendProgram {
        &self.program
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> &[usize] {
        &self.shapes[value.index()]
    }

    /// The element type of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.program.instruction(value).ty.dtype
    }
}
