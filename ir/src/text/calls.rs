//! Calls: matching arguments to a function's parameters, and reading each as its parameter asks.

use num_complex::Complex64;

use super::item::{Item, ItemKind};
use super::parser::Parser;
use crate::functions::{Argument, Function, Kind, Parameter, Presence, optional, required};
use crate::source::Span;
use crate::types::counted;
use crate::{ErrorKind, Literal, Result, Value, suggest};

/// NumPy's names for some functions.
const SYNONYMS: [(&str, &str); 6] = [
    ("concatenate", "concat"),
    ("astype", "cast"),
    ("power", "pow"),
    ("dot", "einsum"),
    ("permute", "transpose"),
    ("gather", "take"),
];

/// These functions make a number or take a function, and so are the parser's own.
const COMPLEX: [Parameter; 2] = [required("real", Kind::Operand), required("imag", Kind::Operand)];
const WHILE_LOOP: [Parameter; 3] = [required("condition", Kind::Text), SCAN[0], SCAN[1]];
const SCAN: [Parameter; 6] = [
    required("step", Kind::Text),
    required("init", Kind::Arrays),
    optional("xs", Kind::Arrays),
    optional("length", Kind::Integer),
    optional("reverse", Kind::Flag),
    optional("summed", Kind::Integer),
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
    pub fn call(&mut self, name_span: Span) -> Result<ItemKind> {
        let arguments = self.list_until(")", |parser| Ok((parser.eat_name_and_equals(), parser.expression()?)))?;
        let call = Call { function: self.text(name_span), name_span, span: name_span.to(self.previous()), arguments };
        if let Some(pair) = call.arguments.windows(2).find(|pair| pair[0].0.is_some() && pair[1].0.is_none()) {
            return Err(self.error(ErrorKind::Syntax, pair[1].1.span, "a positional argument cannot follow a keyword"));
        }
        let mut is_array = |item: &Item| {
            matches!(self.resolved(item), Ok(Item { kind: ItemKind::Operand(crate::Operand::Value(_)), .. }))
        };
        if call.function == "complex" && !call.arguments.iter().any(|(_, item)| is_array(item)) {
            let parts = self.match_arguments(&call, &COMPLEX)?;
            let number = Literal::Complex(Complex64::new(self.real(parts[0][0])?, self.real(parts[1][0])?));
            return Ok(ItemKind::Operand(number.into()));
        }
        if let Some(Item { kind: ItemKind::Function(definition), .. }) = self.binding(call.function).cloned() {
            if let Some(keyword) = call.arguments.iter().find_map(|(keyword, _)| *keyword) {
                return Err(self.error(
                    ErrorKind::Type,
                    keyword,
                    "a function from a `def` takes its arguments by position",
                ));
            }
            let arguments = call.arguments.iter().map(|(_, item)| self.resolved(item)).collect::<Result<_>>()?;
            return Ok(self.run(&definition, arguments, call.span)?.kind);
        }
        if let "scan" | "while_loop" = call.function {
            let (parameters, repeat): (&[_], fn(_, &[_], _) -> _) =
                if call.function == "scan" { (&SCAN, Self::scan) } else { (&WHILE_LOOP, Self::while_loop) };
            let bound: Vec<_> =
                self.match_arguments(&call, parameters)?.iter().map(|items| items.first().copied()).collect();
            return Ok(repeat(self, &bound, call.span)?.kind);
        }
        let Some(function) = Function::named(call.function) else { return self.unknown_function(&call) };
        let bound = self.match_arguments(&call, function.parameters)?;
        let read = |(parameter, items): (_, &Vec<_>)| self.argument(&call, parameter, items);
        let arguments = function.parameters.iter().zip(&bound).map(read).collect::<Result<Vec<_>>>()?;
        function.call(self.build_at(call.span)?, &arguments).map(|value| ItemKind::Operand(value.into()))
    }

    /// The items for each parameter, matched as Python does.
    fn match_arguments<'c>(&self, call: &'c Call, parameters: &[Parameter]) -> Result<Vec<Vec<&'c Item>>> {
        let (function, names) = (call.function, parameters.iter().map(|each| each.name).collect::<Vec<_>>());
        let rest = parameters.iter().position(|parameter| parameter.kind == Kind::Rest);
        let mut bound = vec![Vec::new(); parameters.len()];
        for (position, (keyword, item)) in call.arguments.iter().enumerate() {
            let slot = match (*keyword, rest) {
                (Some(keyword), _) => {
                    let choice = suggest::choose("argument", self.text(keyword), &names, |name| name);
                    let name = self.placed(keyword, choice)?;
                    names.iter().take_while(|&&other| other != name).count()
                }
                (None, Some(rest)) => position.min(rest),
                (None, None) if position < names.len() => position,
                (None, None) => {
                    let (count, names) = (counted(names.len(), "argument"), names.join(", "));
                    return Err(self.error(ErrorKind::Type, item.span, format!("`{function}` takes {count}: {names}")));
                }
            };
            if !bound[slot].is_empty() && Some(slot) != rest {
                return Err(self.error(ErrorKind::Type, item.span, format!("`{}` is given twice", names[slot])));
            }
            bound[slot].push(item);
        }
        let is_missing = |slot: &usize| {
            bound[*slot].is_empty() && parameters[*slot].presence != Presence::Optional && Some(*slot) != rest
        };
        match (0..names.len()).find(is_missing) {
            Some(slot) => {
                let message = format!("`{function}` needs the argument `{}`", names[slot]);
                Err(self.error(ErrorKind::Type, call.span, message))
            }
            None => Ok(bound),
        }
    }

    fn argument(&mut self, call: &Call, parameter: &Parameter, items: &[&Item]) -> Result<Argument> {
        let (function, item) = match items {
            _ if parameter.kind == Kind::Rest => return self.arrays(call, items.iter().copied()),
            [item] if parameter.presence == Presence::Required || !item.is_none() => (call.function, item),
            _ => return Ok(Argument::Absent),
        };
        Ok(match parameter.kind {
            Kind::Array => Argument::Operand(self.array(item)?.into()),
            Kind::Operand => Argument::Operand(self.operand(item)?),
            Kind::Arrays | Kind::Rest => {
                let bound = self.binding(self.text(item.span)).filter(|_| matches!(item.kind, ItemKind::Name)).cloned();
                let ItemKind::Tuple(arrays) = &bound.as_ref().unwrap_or(item).kind else {
                    let message =
                        format!("`{function}` takes its arrays in a list, as in `{function}([a, b], axis=0)`");
                    return Err(self.error(ErrorKind::Type, item.span, message));
                };
                self.arrays(call, arrays.iter())?
            }
            Kind::Integer => Argument::Integers(vec![self.integer(item)?]),
            Kind::Integers => Argument::Integers(self.integers(item).map_err(|error| match function {
                "max" | "min" if error.kind() == ErrorKind::Type => error.with_hint(format_args!(
                    "`{function}` reduces over axes, and `{function}imum` compares two arrays"
                )),
                _ => error,
            })?),
            Kind::Flag => Argument::Flag(self.flag(item)?),
            Kind::DType => Argument::DType(self.choice(item)?),
            Kind::Semiring => Argument::Semiring(self.choice(item)?),
            Kind::Shape => {
                Argument::Shape(item.elements().iter().map(|item| self.extent(item)).collect::<Result<_>>()?)
            }
            Kind::Text => Argument::Text(self.string(item)?.to_owned()),
            Kind::Path => Argument::Path(item.elements().iter().map(|step| self.step(step)).collect::<Result<_>>()?),
        })
    }

    fn arrays<'i>(&mut self, call: &Call, items: impl ExactSizeIterator<Item = &'i Item>) -> Result<Argument> {
        self.check_operands(items.len(), call.name_span)?;
        items.map(|item| self.array(item)).collect::<Result<Vec<Value>>>().map(Argument::Arrays)
    }

    /// One step of a contraction path.
    fn step(&self, step: &Item) -> Result<Vec<usize>> {
        let position = |item: &Item| {
            let negative = |_| self.error(ErrorKind::Value, item.span, "a position in a path cannot be negative");
            usize::try_from(self.integer(item)?).map_err(negative)
        };
        step.elements().iter().map(position).collect()
    }

    fn unknown_function(&self, call: &Call) -> Result<ItemKind> {
        let error = match SYNONYMS.iter().find(|&&(synonym, _)| synonym == call.function) {
            Some((_, name)) => {
                suggest::unknown_name("function", call.function, []).with_hint(format_args!("use `{name}`"))
            }
            None => {
                let known = Function::all().map(|function| function.name).chain(["scan", "while_loop"]);
                let defined =
                    self.scopes.iter().flatten().filter(|(_, item)| matches!(item.kind, ItemKind::Function(_)));
                let known = known.chain(defined.map(|(name, _)| *name));
                suggest::unknown_name("function", call.function, known)
            }
        };
        self.placed(call.name_span, Err(error))
    }
}
