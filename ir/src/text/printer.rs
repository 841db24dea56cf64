//! Writing a program as text that parses back to an equal one.

use std::fmt;
use std::sync::Arc;

use num_complex::Complex64;

use super::lexer::quote;
use crate::names::UniqueNames;
use crate::types::comma_separated;
use crate::{
    BackendProgram, BinaryOp, Constant, DType, Extent, Instruction, Literal, Op, ReduceOp, Semiring, Specialized,
    UnaryOp, Value,
};

/// A constant with more axes prints as a flat list, which keeps clear of the limit on nesting.
const MOST_NESTED_AXES: usize = 8;

impl fmt::Display for BackendProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let literals = inline_literals(self);
        let names = spellings(self, &literals);
        let spell = |value: Value| &*names[value.index()];
        for (value, instruction) in self.instructions().filter(|(value, _)| literals[value.index()].is_none()) {
            let (name, ty) = (spell(value), &instruction.ty);
            match &instruction.op {
                Op::Input { .. } => writeln!(f, "{} {name}: {ty}", instruction.op.name())?,
                Op::Constant(constant) => writeln!(f, "const {name}: {ty} = {}", elements(constant))?,
                _ => writeln!(f, "{name} = {}", expression(self, instruction, &names))?,
            }
        }
        let outputs = self.output_names.iter().zip(&self.outputs).map(|(name, &value)| match spell(value) {
            same if same == &**name => same.to_owned(),
            other => format!("{name}={other}"),
        });
        writeln!(f, "output {}", comma_separated(outputs))?;
        self.transforms.iter().try_for_each(|transform| writeln!(f, "transform {transform}"))
    }
}

/// One value of a program as the printer spells it, for reports.
pub struct Statement {
    /// What stands left of `=`.
    pub name: Arc<str>,
    /// What stands right of `=`. Inputs and constants have none.
    pub expression: Option<String>,
    /// The line of the text or the traced function that it comes from, through any transforms.
    pub line: Option<usize>,
}

/// One statement for each value. Every scalar constant without a name is spelled as its number.
pub fn statements(program: &BackendProgram) -> Vec<Statement> {
    let literal = |(value, instruction): (Value, &Instruction)| match &instruction.op {
        Op::Constant(constant) if constant.shape().is_empty() && program.name(value).is_none() => {
            Some(elements(constant))
        }
        _ => None,
    };
    let names = spellings(program, &program.instructions().map(literal).collect::<Vec<_>>());
    let statement = |(value, instruction): (Value, &Instruction)| Statement {
        name: names[value.index()].clone(),
        expression: (!instruction.operands.is_empty()).then(|| expression(program, instruction, &names)),
        line: program.place(program.origins[value.index()].span).map(|at| at.source.line_of(at.span.range().start)),
    };
    program.instructions().map(statement).collect()
}

impl fmt::Display for Specialized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program().fmt(f)
    }
}

/// The text of each constant that the parser would make again, in the same position, from a bare number.
fn inline_literals(program: &BackendProgram) -> Vec<Option<String>> {
    let mut uses = vec![0_usize; program.instructions.len()];
    for value in program.instructions.iter().flat_map(|instruction| &instruction.operands).chain(&program.outputs) {
        uses[value.index()] += 1;
    }
    let literal = |(value, instruction): (Value, &Instruction)| {
        let Op::Constant(constant) = &instruction.op else { return None };
        let next = program.instructions.get(value.index() + 1)?;
        let promoted = match next.op {
            // A bare exponent may be multiplied out.
            Op::Binary(BinaryOp::Power) => return None,
            Op::Binary(_) | Op::Compare(_) => &next.operands[..],
            Op::Where => &next.operands[1..],
            _ => return None,
        };
        let bare = constant.shape().is_empty() && program.name(value).is_none();
        (bare && uses[value.index()] == 1 && promoted.contains(&value)).then(|| elements(constant))
    };
    program.instructions().map(literal).collect()
}

/// A name for each value. Where names repeat, inputs keep theirs, then outputs, then the earliest.
fn distinct_names(program: &BackendProgram) -> Vec<Arc<str>> {
    let (mut unique, mut names) = (UniqueNames::default(), vec![None; program.instructions.len()]);
    let own = |value| Some((value, program.name(value)?));
    let outputs = program.outputs.iter().zip(&program.output_names);
    let wishes = (program.inputs.iter().filter_map(|&input| own(input)))
        .chain(outputs.map(|(&output, name)| (output, &**name)))
        .chain(program.instructions().filter_map(|(value, _)| own(value)));
    for (value, wish) in wishes {
        names[value.index()].get_or_insert_with(|| unique.claim(wish));
    }
    let numbered =
        |(index, name): (usize, Option<Arc<str>>)| name.unwrap_or_else(|| unique.claim(&format!("v{index}")));
    names.into_iter().enumerate().map(numbered).collect()
}

/// Each value's literal, or else its name.
fn spellings(program: &BackendProgram, literals: &[Option<String>]) -> Vec<Arc<str>> {
    let spell = |(name, literal): (_, &Option<String>)| literal.as_deref().map_or(name, Arc::from);
    distinct_names(program).into_iter().zip(literals).map(spell).collect()
}

fn expression(program: &BackendProgram, instruction: &Instruction, names: &[Arc<str>]) -> String {
    let operands: Vec<&str> = instruction.operands.iter().map(|operand| &*names[operand.index()]).collect();
    let (op, listed) = (&instruction.op, operands.join(", "));
    let arguments = match op {
        Op::Unary(UnaryOp::Negate) => return format!("-{listed}"),
        Op::Binary(BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply | BinaryOp::Divide) | Op::Compare(_) => {
            return format!("{} {} {}", operands[0], op.name(), operands[1]);
        }
        Op::Input { .. } | Op::Constant(_) | Op::Unary(_) | Op::Composite(_) | Op::Binary(_) | Op::Where => listed,
        Op::Einsum { subscripts, semiring, path } => {
            let mut arguments = format!("{}, {listed}", quote(&subscripts.to_string()));
            if *semiring != Semiring::Sum {
                arguments += &format!(", semiring=\"{semiring}\"");
            }
            if let Some(path) = path {
                arguments += &format!(", path=[{}]", comma_separated(path.iter().map(tuple)));
            }
            arguments
        }
        Op::Cast(dtype) => format!("{listed}, \"{dtype}\""),
        Op::Reduce { op, axes, keepdims } => {
            let (mut arguments, operand) = (listed, &program.instruction(instruction.operands[0]).ty);
            if axes.len() != operand.rank() {
                arguments += &format!(", axis={}", axis_or_tuple(axes));
            }
            if *keepdims {
                arguments += ", keepdims=True";
            }
            // Without it, the parser would widen the sum.
            if *op == ReduceOp::Sum && !operand.dtype.is_inexact() && operand.dtype.size() < 8 {
                arguments += &format!(", dtype=\"{}\"", operand.dtype);
            }
            arguments
        }
        Op::Softmax { axes } => format!("{listed}, axis={}", axis_or_tuple(axes)),
        Op::Reshape { extents } | Op::BroadcastTo { extents } => {
            let spell = |extent: &Extent| if *extent == Extent::Inferred { "-1".into() } else { extent.to_string() };
            format!("{listed}, {}", tuple(extents.iter().map(spell)))
        }
        Op::Transpose { axes } => format!("{listed}, {}", tuple(axes)),
        Op::Stack { axis } | Op::Concat { axis } => format!("[{listed}], axis={axis}"),
        Op::Take { axis } | Op::TakeAlongAxis { axis } | Op::ScatterAdd { axis } => format!("{listed}, axis={axis}"),
        Op::Select { axis, index } => format!("{listed}, axis={axis}, index={index}"),
        Op::Slice { axis, start, stop: i64::MAX } => format!("{listed}, {start}, None, axis={axis}"),
        Op::Slice { axis, start, stop } => format!("{listed}, {start}, {stop}, axis={axis}"),
        Op::NonNegative { name } => format!("{listed}, {}", quote(name)),
    };
    format!("{}({arguments})", op.name())
}

fn tuple(items: impl IntoIterator<Item: fmt::Display, IntoIter: ExactSizeIterator>) -> String {
    let items = items.into_iter();
    let comma = if items.len() == 1 { "," } else { "" };
    format!("({}{comma})", comma_separated(items))
}

fn axis_or_tuple(axes: &[usize]) -> String {
    if let [axis] = axes { axis.to_string() } else { tuple(axes) }
}

fn elements(constant: &Constant) -> String {
    let mut rows: Vec<String> =
        constant.literals().map(|element| element.shortest(constant.dtype()).to_string()).collect();
    if rows.is_empty() || constant.shape().len() > MOST_NESTED_AXES {
        return format!("[{}]", rows.join(", "));
    }
    for &length in constant.shape().iter().rev() {
        rows = rows.chunks(length).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    rows.concat()
}

impl Literal {
    /// The number with the fewest digits that `dtype` rounds to this one: 0.1 rather than 0.10000000149.
    pub fn shortest(self, dtype: DType) -> Self {
        let shorten = |exact: f64| {
            let rounded = |number| Constant::scalar(Self::Float(number), dtype.real());
            // Nine digits tell any two `f32` apart.
            let mut candidates = (0..9).filter_map(|decimals| format!("{exact:.decimals$e}").parse().ok());
            let target = rounded(exact);
            candidates.find(|&candidate| rounded(candidate) == target).unwrap_or(exact)
        };
        match self {
            _ if dtype.real() == DType::F64 => self,
            Self::Float(float) => Self::Float(shorten(float)),
            Self::Complex(complex) => Self::Complex(Complex64::new(shorten(complex.re), shorten(complex.im))),
            Self::Bool(_) | Self::Int(_) => self,
        }
    }
}
