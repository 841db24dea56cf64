//! Functions that a text defines, and the loops that repeat them.
//!
//! A `def` only notes where its statements are. Each use reads them again, with the parameters bound.

use rustc_hash::FxHashSet;

use super::item::{Item, ItemKind};
use super::lexer::TokenKind;
use super::limits::MAX_CALL_DEPTH;
use super::parser::Parser;
use crate::op::Repetition;
use crate::source::Span;
use crate::types::counted;
use crate::{ErrorKind, Operand, Result, ScanOptions, Value};

/// What a `def` binds its name to.
#[derive(Clone)]
pub(super) struct Definition {
    name: Span,
    parameters: Vec<Span>,
    /// The position of its first statement among the tokens.
    body: usize,
    /// It sees so many of the scopes.
    scopes: usize,
}

impl Parser<'_> {
    /// Reads what follows `def`, as far as the end of its `return`.
    pub fn definition(&mut self) -> Result<()> {
        let name = self.name("the name of the function")?;
        self.expect("(")?;
        let parameters = self.list_until(")", |parser| parser.name("the name of a parameter"))?;
        let mut seen = FxHashSet::default();
        if let Some(&again) = parameters.iter().find(|&&parameter| !seen.insert(self.text(parameter))) {
            let message = format!("the parameter `{}` is listed twice", self.text(again));
            return Err(self.error(ErrorKind::Syntax, again, message));
        }
        self.expect(":")?;
        let definition = Definition { name, parameters, body: self.position, scopes: self.scopes.len() };
        let mut open = 1;
        while open > 0 {
            if self.peek().kind == TokenKind::End {
                return Err(self.error(
                    ErrorKind::Syntax,
                    name,
                    format!("`{}` has no `return` to end it", self.text(name)),
                ));
            }
            let is_def = self.at_keyword("def");
            open += i32::from(is_def) - i32::from(self.at_keyword("return"));
            // A statement may follow a `def` on its line.
            while !(self.at_end_of_statement() || (is_def && self.eat(":"))) {
                self.advance();
            }
            self.position += usize::from(open > 0 && self.peek().kind == TokenKind::Break);
        }
        self.bind(name, Item { kind: ItemKind::Function(definition.into()), span: name })
    }

    /// What the function returns for these arguments. `call` is the place that asks.
    pub fn run(&mut self, definition: &Definition, arguments: Vec<Item>, call: Span) -> Result<Item> {
        if arguments.len() != definition.parameters.len() {
            let (name, count) = (self.text(definition.name), counted(definition.parameters.len(), "argument"));
            return Err(self.error(
                ErrorKind::Type,
                call,
                format!("`{name}` takes {count}, but gets {}", arguments.len()),
            ));
        }
        if self.calls == MAX_CALL_DEPTH {
            return Err(self.error(
                ErrorKind::Value,
                call,
                format!("functions call each other more than {MAX_CALL_DEPTH} deep"),
            ));
        }
        arguments.iter().try_for_each(|argument| self.refuse_functions(argument))?;
        let (hidden, after) = (self.scopes.split_off(definition.scopes.min(self.scopes.len())), self.position);
        self.scopes.push(Default::default());
        (self.position, self.calls) = (definition.body, self.calls + 1);
        definition.parameters.iter().zip(arguments).try_for_each(|(&name, argument)| self.bind(name, argument))?;
        while !self.at_keyword("return") {
            self.line()?;
        }
        self.advance();
        let result = self.expressions()?;
        if !self.at_end_of_statement() {
            return Err(self.expected("the end of the line"));
        }
        let result = self.resolved(&result)?;
        self.refuse_functions(&result)?;
        self.count_reread(self.position - definition.body, call)?;
        self.scopes.pop();
        self.scopes.extend(hidden);
        (self.position, self.calls) = (after, self.calls - 1);
        Ok(result)
    }

    /// Away from its `def`, a function would see other names.
    fn refuse_functions(&self, container: &Item) -> Result<()> {
        let function = container.leaves().into_iter().find(|leaf| matches!(leaf.kind, ItemKind::Function(_)));
        function.map_or(Ok(()), |function| Err(self.mismatch(function, "an array or a number")))
    }

    /// `scan(step, init, xs, length, reverse, summed)`. The last four may be absent.
    pub fn scan(&mut self, arguments: &[Option<&Item>], span: Span) -> Result<Item> {
        let &[Some(step), Some(init), xs, length, reverse, summed] = arguments else {
            unreachable!("two are required")
        };
        let (step, init) = (self.function(step)?, self.resolved(init)?);
        let xs = xs.map_or(Ok(Item { kind: ItemKind::None, span }), |xs| self.resolved(xs))?;
        let count = |item: &Item| {
            usize::try_from(self.integer(item)?)
                .map_err(|_| self.error(ErrorKind::Value, item.span, "a count cannot be negative"))
        };
        let options = ScanOptions {
            length: length.filter(|item| !item.is_none()).map(|item| self.extent(item)).transpose()?,
            reverse: reverse.map_or(Ok(false), |item| self.flag(item))?,
            summed: summed.map_or(Ok(0), count)?,
        };
        let rows = self.arrays_in(&xs)?;
        let pair = |parser: &mut Self, carry: Item, rows: &[Value]| {
            let result = parser.run(&step, vec![carry, xs.with_arrays(&mut rows.iter().copied())], span)?;
            let ItemKind::Tuple(pair) = &result.kind else { return Err(parser.not_a_pair(&result)) };
            <[Item; 2]>::try_from(pair.clone()).map_err(|_| parser.not_a_pair(&result))
        };
        let first = self.first_carries(&init, span, |parser| {
            let open = parser.build_at(span)?.open_scan(&[], &rows, &options)?;
            let [next, _] = pair(parser, init.clone(), &open.inputs())?;
            Ok((open, next))
        })?;

        let open = self.build_at(span)?.open_scan(&first, &rows, &options)?;
        let inputs = open.inputs();
        let [next, y] = pair(self, init.with_arrays(&mut inputs.iter().copied()), &inputs[first.len()..])?;
        let (next, ys) = (self.next_carries(&init, &next)?, self.arrays_in(&y)?);
        let next = self.builder.next_carries_of(&open, first.len(), next)?;
        self.check_size(span)?;
        let results = self.builder.close_loop(open, Ok([next, ys].concat()), Repetition::Scan(options))?;
        let mut results = results.into_iter();
        Ok(Item { kind: ItemKind::Tuple(vec![init.with_arrays(&mut results), y.with_arrays(&mut results)]), span })
    }

    /// `while_loop(condition, step, init)`
    pub fn while_loop(&mut self, arguments: &[Option<&Item>], span: Span) -> Result<Item> {
        let &[Some(condition), Some(step), Some(init)] = arguments else { unreachable!("all are required") };
        let (condition, step, init) = (self.function(condition)?, self.function(step)?, self.resolved(init)?);
        let holds = |parser: &mut Self, carries: &[Value]| {
            let result = parser.run(&condition, vec![init.with_arrays(&mut carries.iter().copied())], span)?;
            parser.array(&result)
        };
        let first = self.first_carries(&init, span, |parser| {
            Ok((parser.build_at(span)?.open_loop(&[], &[])?, parser.run(&step, vec![init.clone()], span)?))
        })?;

        let flag = holds(self, &first)?;
        let open = self.build_at(span)?.open_while(&first, flag)?;
        let next = self.run(&step, vec![init.with_arrays(&mut open.inputs().into_iter())], span)?;
        let next = self.next_carries(&init, &next)?;
        let next = self.builder.next_carries_of(&open, first.len(), next)?;
        let flag = holds(self, &next)?;
        self.check_size(span)?;
        let results = self.builder.close_while(open, Ok((flag, next)))?;
        Ok(Item { span, ..init.with_arrays(&mut results.into_iter()) })
    }

    /// The arrays in `init`. A bare number takes the type that a step gives it, which a `trial` in a loop of its own shows.
    fn first_carries(
        &mut self,
        init: &Item,
        span: Span,
        trial: impl FnOnce(&mut Self) -> Result<(crate::builder::OpenLoop, Item)>,
    ) -> Result<Vec<Value>> {
        let leaves = init.leaves();
        if !leaves.iter().any(|leaf| matches!(leaf.kind, ItemKind::Operand(Operand::Literal(_)))) {
            return self.arrays_in(init);
        }
        let (open, next) = trial(self)?;
        self.check_structure(init, &next)?;
        let dtype = |leaf: &Item| match leaf.kind {
            ItemKind::Operand(Operand::Value(value)) => Some(self.builder.ty(value).dtype),
            _ => None,
        };
        let dtypes: Vec<_> = next.leaves().into_iter().map(dtype).collect();
        self.check_size(span)?;
        self.builder.abandon_loop(&open);
        let first = |(leaf, dtype): (&Item, Option<_>)| match (&leaf.kind, dtype) {
            (&ItemKind::Operand(Operand::Literal(number)), Some(dtype)) => {
                self.build_at(leaf.span)?.convert(number, number.promote(dtype))
            }
            _ => self.array(leaf),
        };
        leaves.into_iter().zip(dtypes).map(first).collect()
    }

    fn next_carries(&mut self, init: &Item, next: &Item) -> Result<Vec<Value>> {
        self.check_structure(init, next)?;
        self.arrays_in(next)
    }

    fn check_structure(&self, init: &Item, next: &Item) -> Result<()> {
        if init.structure() == next.structure() {
            return Ok(());
        }
        let message = format!("the carry starts as {}, but a step makes it {}", init.structure(), next.structure());
        Err(self.error(ErrorKind::Type, next.span, message))
    }

    fn arrays_in(&mut self, container: &Item) -> Result<Vec<Value>> {
        container.leaves().into_iter().map(|leaf| self.array(leaf)).collect()
    }

    fn function(&mut self, item: &Item) -> Result<std::rc::Rc<Definition>> {
        match self.resolved(item)?.kind {
            ItemKind::Function(definition) => Ok(definition),
            _ => Err(self.mismatch(item, "a function from a `def`")),
        }
    }

    fn not_a_pair(&self, result: &Item) -> crate::Error {
        let message = "the step of a scan returns its carry and one more result, which may be `None`";
        self.error(ErrorKind::Type, result.span, message)
    }
}

/// Containers: tuples of arrays, of other containers and of `None`.
impl Item {
    fn leaves(&self) -> Vec<&Self> {
        match &self.kind {
            ItemKind::Tuple(items) => items.iter().flat_map(Self::leaves).collect(),
            ItemKind::None => Vec::new(),
            _ => vec![self],
        }
    }

    fn with_arrays(&self, arrays: &mut dyn Iterator<Item = Value>) -> Self {
        let kind = match &self.kind {
            ItemKind::Tuple(items) => ItemKind::Tuple(items.iter().map(|item| item.with_arrays(arrays)).collect()),
            ItemKind::None => ItemKind::None,
            _ => ItemKind::Operand(arrays.next().expect("each leaf has an array").into()),
        };
        Self { kind, span: self.span }
    }

    /// Such as `(array, None)`.
    fn structure(&self) -> String {
        match &self.kind {
            ItemKind::Tuple(items) => super::printer::tuple(items.iter().map(Self::structure)),
            ItemKind::None => "None".into(),
            _ => "array".into(),
        }
    }
}
