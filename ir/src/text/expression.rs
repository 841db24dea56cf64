//! Expressions, with Python's precedence.

use num_complex::Complex64;

use super::item::{Item, ItemKind};
use super::lexer::{TokenKind, unquote};
use super::parser::Parser;
use crate::source::Span;
use crate::{BinaryOp, CompareOp, Error, ErrorKind, Literal, Operand, Result};

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<Item> {
        let start = self.peek().span;
        let left = self.additive()?;
        let Some(op) = self.eat_operator(CompareOp::ALL, CompareOp::name) else { return Ok(left) };
        let right = self.additive()?;
        if self.eat_operator(CompareOp::ALL, CompareOp::name).is_some() {
            return Err(self.error(
                ErrorKind::Syntax,
                self.previous(),
                "comparisons do not chain; write `(a < b) * (b < c)`",
            ));
        }
        let (x, y, span) = (self.operand(&left)?, self.operand(&right)?, start.to(self.previous()));
        Ok(Item::operand(self.build_at(span)?.compare(op, x, y)?, span))
    }

    /// One expression, or a tuple of them without its brackets.
    pub fn expressions(&mut self) -> Result<Item> {
        let (start, first) = (self.peek().span, self.expression()?);
        if !self.at(",") {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",") && !self.at_end_of_statement() && !self.at("=") {
            items.push(self.expression()?);
        }
        // From the comma on, if a leading list would make the whole look like one.
        let start = if self.text(start) == "[" { Span { start: items[0].span.end, ..start } } else { start };
        Ok(Item { kind: ItemKind::Tuple(items), span: start.to(self.previous()) })
    }

    /// Comma-separated expressions, up to and including `closer`.
    pub fn items_until(&mut self, closer: &str) -> Result<Vec<Item>> {
        self.list_until(closer, Self::expression)
    }

    pub fn list_until<T>(&mut self, closer: &str, element: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        while !self.eat(closer) {
            elements.push(element(self)?);
            if !self.eat(",") && !self.at(closer) {
                return Err(self.expected(&format!("`,` or `{closer}`")));
            }
        }
        Ok(elements)
    }

    fn additive(&mut self) -> Result<Item> {
        self.chain(&[BinaryOp::Add, BinaryOp::Subtract], Self::multiplicative)
    }

    fn multiplicative(&mut self) -> Result<Item> {
        self.chain(&[BinaryOp::Multiply, BinaryOp::Divide], Self::signed)
    }

    /// Terms joined from the left by any of `ops`. Two bare numbers give a bare number.
    fn chain(&mut self, ops: &[BinaryOp], term: fn(&mut Self) -> Result<Item>) -> Result<Item> {
        let start = self.peek().span;
        let mut left = term(self)?;
        while let Some(op) = self.eat_operator(ops, BinaryOp::name) {
            let right = term(self)?;
            let span = start.to(self.previous());
            left = match (self.operand(&left)?, self.operand(&right)?) {
                (Operand::Literal(x), Operand::Literal(y)) => {
                    Item::operand(x.combine(op, y).ok_or_else(|| self.too_large(span))?, span)
                }
                (x, y) => Item::operand(self.build_at(span)?.binary(op, x, y)?, span),
            };
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Item> {
        let mut minuses = Vec::new();
        while self.eat("+") || self.eat("-") {
            minuses.extend(Some(self.previous()).filter(|&sign| self.text(sign) == "-"));
        }
        let mut item = self.atom()?;
        if self.at("[") {
            return Err(self.error(
                ErrorKind::Syntax,
                self.peek().span,
                "index with `select`, `slice` or `take`, not with `[`",
            ));
        }
        for minus in minuses.into_iter().rev() {
            let span = minus.to(self.previous());
            item = match self.operand(&item)? {
                Operand::Literal(x) => Item::operand(x.negate().ok_or_else(|| self.too_large(span))?, span),
                Operand::Value(x) => Item::operand(self.build_at(span)?.negate(x)?, span),
            };
        }
        Ok(item)
    }

    fn atom(&mut self) -> Result<Item> {
        let token = self.peek();
        let (span, text) = (token.span, self.text(token.span));
        if !matches!(token.kind, TokenKind::Name | TokenKind::Number | TokenKind::Text) && text != "(" && text != "[" {
            return Err(self.expected("an expression"));
        }
        self.advance();
        let literal = |literal: Literal| ItemKind::Operand(literal.into());
        let kind = match (token.kind, text) {
            (TokenKind::Name, _) if self.eat("(") => self.call(span)?,
            (_, "inf") => literal(Literal::Float(f64::INFINITY)),
            (_, "nan") => literal(Literal::Float(f64::NAN)),
            (_, "True" | "False") => literal(Literal::Bool(text == "True")),
            (_, "None") => ItemKind::None,
            (TokenKind::Name, _) => ItemKind::Name,
            (TokenKind::Number, _) => literal(self.number(span)?),
            (TokenKind::Text, _) => ItemKind::Text(
                unquote(text).ok_or_else(|| self.error(ErrorKind::Syntax, span, "this string has a bad escape"))?,
            ),
            (_, "[") => ItemKind::Tuple(self.items_until("]")?),
            _ if self.eat(")") => ItemKind::Tuple(Vec::new()),
            _ => {
                let first = self.expression()?;
                if !self.eat(",") {
                    return self.expect(")").map(|()| first);
                }
                ItemKind::Tuple(std::iter::once(first).chain(self.items_until(")")?).collect())
            }
        };
        Ok(Item { kind, span: span.to(self.previous()) })
    }

    fn number(&self, span: Span) -> Result<Literal> {
        let digits = self.text(span).replace('_', "");
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return digits.parse().map(Literal::Int).map_err(|_| self.too_large(span));
        }
        let parsed = match digits.strip_suffix(['j', 'J']) {
            Some(imaginary) => imaginary.parse().map(|im| Literal::Complex(Complex64::new(0.0, im))),
            None => digits.parse().map(Literal::Float),
        };
        parsed.map_err(|_| self.error(ErrorKind::Syntax, span, format!("`{}` is not a number", self.text(span))))
    }

    fn eat_operator<T: Copy>(&mut self, ops: &[T], symbol: fn(T) -> &'static str) -> Option<T> {
        ops.iter().copied().find(|&op| self.eat(symbol(op)))
    }

    fn too_large(&self, span: Span) -> Error {
        self.error(ErrorKind::Value, span, "this integer is too large; write it as a float")
    }
}
