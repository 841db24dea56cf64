//! The functions that a program can call, and their parameters.

use num_complex::Complex64;

use super::item::{Item, ItemKind};
use super::parser::Parser;
use crate::source::Span;
use crate::types::counted;
use crate::{BinaryOp, ErrorKind, Literal, Op, Operand, ReduceOp, Result, Semiring, UnaryOp, Value, suggest};

/// The functions that are not elementwise operations or reductions.
const OTHER_FUNCTIONS: [&str; 16] = [
    "einsum",
    "where",
    "cast",
    "softmax",
    "reshape",
    "broadcast_to",
    "transpose",
    "stack",
    "concat",
    "take",
    "take_along_axis",
    "scatter_add",
    "select",
    "slice",
    "non_negative",
    "complex",
];

/// NumPy's names for some of them.
const SYNONYMS: [(&str, &str); 6] = [
    ("concatenate", "concat"),
    ("astype", "cast"),
    ("matmul", "einsum"),
    ("dot", "einsum"),
    ("permute", "transpose"),
    ("gather", "take"),
];

struct Call<'a> {
    function: &'a str,
    name_span: Span,
    span: Span,
    /// Each with the place of its keyword, if it has one.
    arguments: Vec<(Option<Span>, Item)>,
}

impl Parser<'_> {
    /// Reads the arguments that follow `name(`, and makes the call.
    pub fn call(&mut self, name_span: Span) -> Result<Operand> {
        let arguments = self.list_until(")", |parser| Ok((parser.eat_name_and_equals(), parser.expression()?)))?;
        let call = Call { function: self.text(name_span), name_span, span: name_span.to(self.previous()), arguments };
        if let Some(pair) = call.arguments.windows(2).find(|pair| pair[0].0.is_some() && pair[1].0.is_none()) {
            return Err(self.error(ErrorKind::Syntax, pair[1].1.span, "a positional argument cannot follow a keyword"));
        }
        if call.function == "complex" {
            let ([real, imag], []) = self.arguments(&call, ["real", "imag"], [])?;
            return Ok(Literal::Complex(Complex64::new(self.real(real)?, self.real(imag)?)).into());
        }
        self.operation(call).map(Operand::Value)
    }

    fn operation(&mut self, call: Call) -> Result<Value> {
        let (function, span) = (call.function, call.span);
        if let Some(&op) = UnaryOp::ALL.iter().find(|op| op.name() == function) {
            let ([x], []) = self.arguments(&call, ["x"], [])?;
            let x = self.array(x)?;
            return self.build_at(span)?.unary(op, x);
        }
        if let Some(&op) = BinaryOp::ALL.iter().find(|op| op.name() == function) {
            let ([x, y], []) = self.arguments(&call, ["x", "y"], [])?;
            let (x, y) = (self.operand(x)?, self.operand(y)?);
            return self.build_at(span)?.binary(op, x, y);
        }
        if let Some(&op) = ReduceOp::ALL.iter().find(|op| op.name() == function) {
            return self.reduction(op, &call);
        }
        match function {
            "einsum" => self.einsum(call),
            "where" => {
                let ([condition, x, y], []) = self.arguments(&call, ["condition", "x", "y"], [])?;
                let (condition, x, y) = (self.array(condition)?, self.operand(x)?, self.operand(y)?);
                self.build_at(span)?.where_(condition, x, y)
            }
            "cast" => {
                let ([x, dtype], []) = self.arguments(&call, ["x", "dtype"], [])?;
                let (x, dtype) = (self.array(x)?, self.choice(dtype)?);
                self.build_at(span)?.cast(x, dtype)
            }
            "softmax" => {
                let ([x, axis], []) = self.arguments(&call, ["x", "axis"], [])?;
                let (x, axes) = (self.array(x)?, self.integers(axis)?);
                self.build_at(span)?.softmax(x, &axes)
            }
            "reshape" | "broadcast_to" => {
                let ([x, shape], []) = self.arguments(&call, ["x", "shape"], [])?;
                let x = self.array(x)?;
                let extents = shape.elements().iter().map(|item| self.extent(item)).collect::<Result<_>>()?;
                let op = if function == "reshape" { Op::Reshape { extents } } else { Op::BroadcastTo { extents } };
                self.build_at(span)?.push(op, &[x])
            }
            "transpose" => {
                let ([x], [axes]) = self.arguments(&call, ["x"], ["axes"])?;
                let x = self.array(x)?;
                let reversed = || Ok((0..self.builder.ty(x).rank() as i64).rev().collect());
                let axes = axes.map_or_else(reversed, |axes| self.integers(axes))?;
                self.build_at(span)?.transpose(x, &axes)
            }
            "stack" | "concat" => {
                let ([arrays], [axis]) = self.arguments(&call, ["arrays"], ["axis"])?;
                let ItemKind::Tuple(arrays) = &arrays.kind else {
                    let message =
                        format!("`{function}` takes its arrays in a list, as in `{function}([a, b], axis=0)`");
                    return Err(self.error(ErrorKind::Type, arrays.span, message));
                };
                self.check_operands(arrays.len(), call.name_span)?;
                let arrays = arrays.iter().map(|item| self.array(item)).collect::<Result<Vec<_>>>()?;
                let axis = axis.map_or(Ok(0), |axis| self.integer(axis))?;
                let builder = self.build_at(span)?;
                if function == "stack" { builder.stack(&arrays, axis) } else { builder.concat(&arrays, axis) }
            }
            "take" | "take_along_axis" => {
                let ([x, indices, axis], []) = self.arguments(&call, ["x", "indices", "axis"], [])?;
                let (x, indices, axis) = (self.array(x)?, self.array(indices)?, self.integer(axis)?);
                let builder = self.build_at(span)?;
                if function == "take" {
                    builder.take(x, indices, axis)
                } else {
                    builder.take_along_axis(x, indices, axis)
                }
            }
            "scatter_add" => {
                let ([x, indices, values, axis], []) = self.arguments(&call, ["x", "indices", "values", "axis"], [])?;
                let (x, indices) = (self.array(x)?, self.array(indices)?);
                let (values, axis) = (self.operand(values)?, self.integer(axis)?);
                self.build_at(span)?.scatter_add(x, indices, values, axis)
            }
            "select" => {
                let ([x, axis, index], []) = self.arguments(&call, ["x", "axis", "index"], [])?;
                let (x, axis, index) = (self.array(x)?, self.integer(axis)?, self.integer(index)?);
                self.build_at(span)?.select(x, axis, index)
            }
            "slice" => {
                let ([x, start, stop, axis], []) = self.arguments(&call, ["x", "start", "stop", "axis"], [])?;
                let (x, axis) = (self.array(x)?, self.integer(axis)?);
                let bound = |item: &Item, open| if item.is_none() { Ok(open) } else { self.integer(item) };
                let (start, stop) = (bound(start, 0)?, bound(stop, i64::MAX)?);
                self.build_at(span)?.slice(x, start, stop, axis)
            }
            "non_negative" => {
                let ([x, name], []) = self.arguments(&call, ["x", "name"], [])?;
                let (x, name) = (self.array(x)?, self.string(name)?.into());
                self.build_at(span)?.push(Op::NonNegative { name }, &[x])
            }
            _ => self.unknown_function(&call),
        }
    }

    fn reduction(&mut self, op: ReduceOp, call: &Call) -> Result<Value> {
        let (x, axis, keepdims, dtype) = if op == ReduceOp::Sum {
            let ([x], [axis, keepdims, dtype]) = self.arguments(call, ["x"], ["axis", "keepdims", "dtype"])?;
            (x, axis, keepdims, dtype)
        } else {
            let ([x], [axis, keepdims]) = self.arguments(call, ["x"], ["axis", "keepdims"])?;
            (x, axis, keepdims, None)
        };
        let x = self.array(x)?;
        let axes = axis.map(|axis| self.integers(axis)).transpose().map_err(|error| match (op, error.kind()) {
            (ReduceOp::Max | ReduceOp::Min, ErrorKind::Type) => {
                error.with_hint(format_args!("`{0}` reduces over axes, and `{0}imum` compares two arrays", op.name()))
            }
            _ => error,
        })?;
        let keepdims = keepdims.map_or(Ok(false), |keepdims| self.flag(keepdims))?;
        let dtype = dtype.map(|dtype| self.choice(dtype)).transpose()?;
        let builder = self.build_at(call.span)?;
        let Some(dtype) = dtype else { return builder.reduce(op, x, axes.as_deref(), keepdims) };
        let (axes, x) = (builder.axis_set(x, axes.as_deref())?, builder.convert(x, dtype)?);
        builder.push(Op::Reduce { op, axes, keepdims }, &[x])
    }

    fn einsum(&mut self, mut call: Call) -> Result<Value> {
        let positional = call.arguments.iter().take_while(|(keyword, _)| keyword.is_none()).count();
        let operands: Vec<_> = call.arguments.drain(positional.min(1)..positional).collect();
        self.check_operands(operands.len(), call.name_span)?;
        let ([subscripts], [semiring, path]) = self.arguments(&call, ["subscripts"], ["semiring", "path"])?;
        let subscripts = self.string(subscripts)?;
        let operands = operands.iter().map(|(_, item)| self.array(item)).collect::<Result<Vec<_>>>()?;
        let semiring = semiring.map_or(Ok(Semiring::Sum), |semiring| self.choice(semiring))?;
        let position = |item: &Item| {
            let negative = |_| self.error(ErrorKind::Value, item.span, "a position in a path cannot be negative");
            usize::try_from(self.integer(item)?).map_err(negative)
        };
        let step = |step: &Item| step.elements().iter().map(position).collect();
        let path = path.map(|path| path.elements().iter().map(step).collect::<Result<Vec<_>>>()).transpose()?;
        self.build_at(call.span)?.einsum_with(subscripts, &operands, semiring, path.as_deref())
    }

    /// Matches arguments to parameters as Python does. An optional one that is `None` counts as left out.
    fn arguments<'c, const REQUIRED: usize, const OPTIONAL: usize>(
        &self,
        call: &'c Call,
        required: [&'static str; REQUIRED],
        optional: [&'static str; OPTIONAL],
    ) -> Result<([&'c Item; REQUIRED], [Option<&'c Item>; OPTIONAL])> {
        let (function, parameters) = (call.function, [&required[..], &optional[..]].concat());
        let mut slots = vec![None; parameters.len()];
        for (position, (keyword, item)) in call.arguments.iter().enumerate() {
            let slot = match *keyword {
                Some(keyword) => {
                    let name = self
                        .placed(keyword, suggest::choose("argument", self.text(keyword), &parameters, |name| name))?;
                    parameters.iter().take_while(|&&parameter| parameter != name).count()
                }
                None if position < slots.len() => position,
                None => {
                    let (count, names) = (counted(parameters.len(), "argument"), parameters.join(", "));
                    return Err(self.error(ErrorKind::Type, item.span, format!("`{function}` takes {count}: {names}")));
                }
            };
            if slots[slot].replace(item).is_some() {
                return Err(self.error(ErrorKind::Type, item.span, format!("`{}` is given twice", parameters[slot])));
            }
        }
        let given: Vec<&Item> = slots[..REQUIRED].iter().map_while(|&slot| slot).collect();
        let missing = |given: Vec<_>| {
            self.error(
                ErrorKind::Type,
                call.span,
                format!("`{function}` needs the argument `{}`", required[given.len()]),
            )
        };
        let optional = std::array::from_fn(|slot| slots[REQUIRED + slot].filter(|item| !item.is_none()));
        Ok((given.try_into().map_err(missing)?, optional))
    }

    fn unknown_function(&self, call: &Call) -> Result<Value> {
        let error = match SYNONYMS.iter().find(|&&(synonym, _)| synonym == call.function) {
            Some((_, name)) => {
                suggest::unknown_name("function", call.function, []).with_hint(format_args!("use `{name}`"))
            }
            None => {
                let known = (UnaryOp::ALL.iter().map(|op| op.name()))
                    .chain(BinaryOp::ALL.iter().map(|op| op.name()))
                    .chain(ReduceOp::ALL.iter().map(|op| op.name()))
                    .chain(OTHER_FUNCTIONS);
                suggest::unknown_name("function", call.function, known)
            }
        };
        self.placed(call.name_span, Err(error))
    }
}
