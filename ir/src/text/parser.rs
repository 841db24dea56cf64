//! Statements: declarations, assignments, outputs and transforms.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::item::{Item, ItemKind};
use super::lexer::{Token, TokenKind, tokenize};
use super::limits::Tally;
use crate::names::check_name;
use crate::source::{Source, Span};
use crate::{
    BackendProgram, Builder, DType, Error, ErrorKind, Extent, Operand, Result, Role, TensorType, Transform, Value,
    suggest,
};

const KEYWORDS: [&str; 6] = ["input", "param", "const", "def", "output", "transform"];

pub(super) struct Parser<'a> {
    source: &'a Arc<Source>,
    tokens: Vec<Token>,
    pub position: usize,
    pub builder: Builder,
    /// What each name stands for now: in the program, and then in each `def` around the present statement.
    pub scopes: Vec<FxHashMap<&'a str, Item>>,
    /// How many calls of a `def` are under way.
    pub calls: usize,
    pub tally: Tally,
    outputs: Vec<(String, Value)>,
    transforms: Vec<(Transform, Span)>,
}

pub(super) fn parse(source: &Arc<Source>) -> Result<BackendProgram> {
    let mut builder = Builder::new();
    builder.program.source = Some(source.clone());
    let mut parser = Parser {
        source,
        tokens: tokenize(source)?,
        position: 0,
        builder,
        scopes: vec![FxHashMap::default()],
        calls: 0,
        tally: Tally::default(),
        outputs: Vec::new(),
        transforms: Vec::new(),
    };
    while parser.peek().kind != TokenKind::End {
        parser.line()?;
    }
    parser.check_size(parser.peek().span)?;
    if parser.outputs.is_empty() {
        let message = "the program has no output; end it with a line such as `output y`";
        return Err(parser.error(ErrorKind::Syntax, parser.peek().span, message));
    }

    let mut program = parser.builder.finish_named(&parser.outputs)?;
    for (transform, span) in parser.transforms {
        match transform {
            Transform::Stabilize(mode) => program.record_stabilize(mode),
            Transform::ValueAndGrad(names) => {
                program.record_value_and_grad(names).map_err(|error| error.at(program.place(Some(span))))?;
            }
        }
    }
    Ok(program)
}

impl<'a> Parser<'a> {
    /// Reads a statement or none, and its end.
    pub fn line(&mut self) -> Result<()> {
        if self.peek().kind != TokenKind::Break {
            self.statement()?;
        }
        if !self.at_end_of_statement() {
            return Err(self.expected("the end of the line"));
        }
        self.advance();
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        if let Some(name) = self.eat_name_and_equals() {
            let item = self.expressions()?;
            let item = self.assigned(&item)?;
            return self.bind(name, item);
        }
        if self.at("(") || (self.peek().kind == TokenKind::Name && !self.at_keyword(self.text(self.peek().span))) {
            let targets = self.expressions()?;
            self.expect("=")?;
            let item = self.expressions()?;
            let item = self.resolved(&item)?;
            return self.unpack(&targets, item);
        }
        let word = self.name("a statement")?;
        match self.text(word) {
            "input" | "param" | "output" | "transform" if self.calls > 0 => {
                Err(self.error(ErrorKind::Syntax, word, format!("`{}` cannot stand within a `def`", self.text(word))))
            }
            "input" => self.input(Role::Input),
            "param" => self.input(Role::Param),
            "const" => self.constant(),
            "def" => self.definition(),
            "output" => self.output(),
            "transform" => self.transform(),
            "return" => {
                Err(self.error(ErrorKind::Syntax, word, "this `return` ends no `def`; a program ends with `output`"))
            }
            other if self.peek().kind == TokenKind::Name => {
                self.placed(word, suggest::choose("statement", other, &KEYWORDS, |keyword| keyword)).map(drop)
            }
            _ => Err(self.expected("`=`")),
        }
    }

    /// `item` has no names left in it.
    pub fn bind(&mut self, name: Span, item: Item) -> Result<()> {
        let text = self.text(name);
        self.placed(name, check_name(text))?;
        if let ItemKind::Operand(Operand::Value(value)) = item.kind {
            self.builder.set_name(value, text)?;
        }
        self.scopes.last_mut().expect("the program has a scope").insert(text, item);
        Ok(())
    }

    /// Binds the names in `targets` to the parts of `item` that stand in their places.
    fn unpack(&mut self, targets: &Item, item: Item) -> Result<()> {
        match (&targets.kind, item.kind) {
            (ItemKind::Name, kind) => self.bind(targets.span, Item { kind, span: item.span }),
            (ItemKind::Tuple(names), ItemKind::Tuple(parts)) if names.len() == parts.len() => {
                names.iter().zip(parts).try_for_each(|(name, part)| self.unpack(name, part))
            }
            (ItemKind::Tuple(names), kind) => {
                let given = if let ItemKind::Tuple(parts) = kind {
                    format!("one of {}", parts.len())
                } else {
                    "no tuple".into()
                };
                Err(self.error(
                    ErrorKind::Type,
                    targets.span,
                    format!("this takes a tuple of {}, but gets {given}", names.len()),
                ))
            }
            _ => Err(self.error(ErrorKind::Syntax, targets.span, "only names and tuples of them can be assigned to")),
        }
    }

    fn input(&mut self, role: Role) -> Result<()> {
        let (name, ty) = self.typed_name()?;
        let (span, text) = (name.to(self.previous()), self.text(name));
        let value = self.build_at(span)?.declare(text, role, ty)?;
        self.bind(name, Item::operand(value, span))
    }

    fn constant(&mut self) -> Result<()> {
        let (name, ty) = self.typed_name()?;
        let span = name.to(self.previous());
        let shape =
            ty.shape().ok_or_else(|| self.error(ErrorKind::Value, span, "a constant's extents must be numbers"))?;
        self.placed(span, ty.check_size())?;
        self.expect("=")?;
        let elements = self.expression()?;
        let constant = self.typed_constant(&elements, ty.dtype, &shape)?;
        let value = self.build_at(span)?.constant(constant);
        self.bind(name, Item::operand(value, span))
    }

    /// `name: dtype[extents]`, where a scalar may leave out the brackets.
    fn typed_name(&mut self) -> Result<(Span, TensorType)> {
        let name = self.name("a name")?;
        self.expect(":")?;
        let dtype = self.name("an element type such as `f32`")?;
        let dtype: DType = self.placed(dtype, self.text(dtype).parse())?;
        let items = if self.eat("[") { self.items_until("]")? } else { Vec::new() };
        let extent = |item: &Item| match self.extent(item)? {
            Extent::Inferred => {
                Err(self.error(ErrorKind::Value, item.span, "name an extent that varies, as in `f32[batch]`"))
            }
            extent => Ok(extent),
        };
        Ok((name, TensorType { dtype, extents: items.iter().map(extent).collect::<Result<_>>()? }))
    }

    fn output(&mut self) -> Result<()> {
        loop {
            let name = self.eat_name_and_equals();
            let item = self.expression()?;
            match &item.kind {
                ItemKind::Tuple(items) if name.is_none() => {
                    items.iter().try_for_each(|item| self.add_output(None, item))?
                }
                _ => self.add_output(name, &item)?,
            }
            if !self.eat(",") || self.at_end_of_statement() {
                return Ok(());
            }
        }
    }

    fn add_output(&mut self, name: Option<Span>, item: &Item) -> Result<()> {
        let value = self.array(item)?;
        let name = match (name, &item.kind) {
            (Some(name), _) => self.placed(name, check_name(self.text(name))).map(|()| self.text(name).to_owned())?,
            (None, ItemKind::Name) => self.text(item.span).to_owned(),
            (None, _) => self.builder.output_name(self.outputs.len(), value),
        };
        self.outputs.push((name, value));
        Ok(())
    }

    fn transform(&mut self) -> Result<()> {
        let name = self.name("`stabilize` or `value_and_grad`")?;
        let which = self.placed(
            name,
            suggest::choose("transform", self.text(name), &["stabilize", "value_and_grad"], |name| name),
        )?;
        self.expect("(")?;
        let arguments = self.items_until(")")?;
        let span = name.to(self.previous());
        let transform = match (which, &arguments[..]) {
            ("stabilize", [mode]) => Transform::Stabilize(self.choice(mode)?),
            ("stabilize", _) => return Err(self.error(ErrorKind::Syntax, span, "`stabilize` takes one mode")),
            _ => Transform::ValueAndGrad(
                arguments.iter().map(|item| self.word(item).map(str::to_owned)).collect::<Result<_>>()?,
            ),
        };
        self.transforms.push((transform, span));
        Ok(())
    }
}

/// Reading tokens.
impl<'a> Parser<'a> {
    pub fn text(&self, span: Span) -> &'a str {
        &self.source.text[span.range()]
    }

    pub fn peek(&self) -> Token {
        self.tokens[self.position]
    }

    /// The place of the last token taken.
    pub fn previous(&self) -> Span {
        self.tokens[self.position - 1].span
    }

    pub fn advance(&mut self) -> Token {
        let token = self.peek();
        self.position += usize::from(token.kind != TokenKind::End);
        token
    }

    pub fn at(&self, symbol: &str) -> bool {
        self.text(self.peek().span) == symbol
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.at(symbol);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    /// Takes `name =`, if that comes next.
    pub fn eat_name_and_equals(&mut self) -> Option<Span> {
        let Token { kind: TokenKind::Name, span } = self.peek() else { return None };
        (self.text(self.tokens[self.position + 1].span) == "=").then(|| {
            self.position += 2;
            span
        })
    }

    pub fn name(&mut self, wanted: &str) -> Result<Span> {
        if self.peek().kind == TokenKind::Name { Ok(self.advance().span) } else { Err(self.expected(wanted)) }
    }

    /// Whether a statement starts here with this word. Keywords are not reserved: `output = ...` is an assignment.
    pub fn at_keyword(&self, word: &str) -> bool {
        let next = self.tokens.get(self.position + 1).map_or("", |token| self.text(token.span));
        self.at(word) && !matches!(next, "=" | ",")
    }

    pub fn at_end_of_statement(&self) -> bool {
        matches!(self.peek().kind, TokenKind::Break | TokenKind::End)
    }

    /// The builder, set to give its next instructions the place `span`.
    pub fn build_at(&mut self, span: Span) -> Result<&mut Builder> {
        self.check_size(span)?;
        self.builder.span = Some(span);
        Ok(&mut self.builder)
    }

    pub fn error(&self, kind: ErrorKind, span: Span, message: impl Into<String>) -> Error {
        self.source.error(kind, span, message)
    }

    pub fn placed<T>(&self, span: Span, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at(self.builder.program.place(Some(span))))
    }

    pub fn expected(&self, wanted: &str) -> Error {
        let span = self.peek().span;
        let (span, found) = match self.text(span) {
            "" | "\n" => (Span { end: span.start, ..span }, "the end of the line".into()),
            text => (span, format!("`{text}`")),
        };
        self.error(ErrorKind::Syntax, span, format!("expected {wanted}, found {found}"))
    }
}
