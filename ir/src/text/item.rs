//! What an expression gives, and how each use of it reads that.

use std::str::FromStr;

use super::parser::Parser;
use crate::source::Span;
use crate::types::counted;
use crate::{Constant, DType, Error, ErrorKind, Extent, Literal, Operand, Result, Shape, TensorType, Value, suggest};

pub(super) struct Item {
    pub kind: ItemKind,
    pub span: Span,
}

pub(super) enum ItemKind {
    Operand(Operand),
    /// The name at the item's place. Its use decides whether it is a variable, an extent or a bare word.
    Name,
    Text(String),
    /// In round or square brackets.
    Tuple(Vec<Item>),
    None,
}

impl Item {
    pub fn operand(operand: impl Into<Operand>, span: Span) -> Self {
        Self { kind: ItemKind::Operand(operand.into()), span }
    }

    pub fn is_none(&self) -> bool {
        matches!(self.kind, ItemKind::None)
    }

    /// The elements of a tuple. Anything else counts as a tuple of one.
    pub fn elements(&self) -> &[Self] {
        match &self.kind {
            ItemKind::Tuple(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

impl Parser<'_> {
    /// An array or a bare number. A list of numbers becomes a constant.
    pub fn operand(&mut self, item: &Item) -> Result<Operand> {
        if !matches!(item.kind, ItemKind::Tuple(_)) {
            return self.resolve(item, "an array or a number");
        }
        let (shape, elements) = self.nested_numbers(item)?;
        // An empty list is most useful as indices.
        let dtype = elements.iter().map(|element| element.default_dtype()).reduce(DType::promote).unwrap_or(DType::I64);
        let constant = self.placed(item.span, Constant::from_literals(dtype, &shape, &elements))?;
        Ok(self.build_at(item.span)?.constant(constant).into())
    }

    pub fn array(&mut self, item: &Item) -> Result<Value> {
        match self.operand(item)? {
            Operand::Value(value) => Ok(value),
            Operand::Literal(literal) => self.build_at(item.span)?.convert(literal, literal.default_dtype()),
        }
    }

    pub fn integer(&self, item: &Item) -> Result<i64> {
        match self.resolve(item, "an integer")? {
            // Every use either clamps or refuses an integer this large.
            Operand::Literal(Literal::Int(int)) => Ok(int.clamp(i64::MIN.into(), i64::MAX.into()) as i64),
            _ => Err(self.mismatch(item, "an integer")),
        }
    }

    pub fn integers(&self, item: &Item) -> Result<Vec<i64>> {
        item.elements().iter().map(|element| self.integer(element)).collect()
    }

    pub fn real(&self, item: &Item) -> Result<f64> {
        match self.resolve(item, "a real number")? {
            Operand::Literal(literal @ (Literal::Int(_) | Literal::Float(_))) => Ok(literal.to_complex().re),
            _ => Err(self.mismatch(item, "a real number")),
        }
    }

    pub fn flag(&self, item: &Item) -> Result<bool> {
        match self.resolve(item, "`True` or `False`")? {
            Operand::Literal(Literal::Bool(flag)) => Ok(flag),
            _ => Err(self.mismatch(item, "`True` or `False`")),
        }
    }

    pub fn extent(&self, item: &Item) -> Result<Extent> {
        let text = self.text(item.span);
        if matches!(item.kind, ItemKind::Name) && !matches!(self.scope.get(text), Some(Operand::Literal(_))) {
            return Ok(text.into());
        }
        match self.integer(item)? {
            -1 => Ok(Extent::Inferred),
            i64::MAX => Err(self.error(ErrorKind::Value, item.span, "this extent is too big to address")),
            length => usize::try_from(length).map(Extent::Known).map_err(|_| self.mismatch(item, "an extent")),
        }
    }

    pub fn string<'i>(&self, item: &'i Item) -> Result<&'i str> {
        match &item.kind {
            ItemKind::Text(text) => Ok(text),
            _ => Err(self.mismatch(item, "a string")),
        }
    }

    /// A string whose quotes may be left out.
    pub fn word<'i>(&'i self, item: &'i Item) -> Result<&'i str> {
        if matches!(item.kind, ItemKind::Name) { Ok(self.text(item.span)) } else { self.string(item) }
    }

    /// An element type, a semiring or a stability mode.
    pub fn choice<T: FromStr<Err = Error>>(&self, item: &Item) -> Result<T> {
        self.placed(item.span, self.word(item)?.parse())
    }

    /// The elements of a `const`, nested as its shape says or in one flat list.
    pub fn typed_constant(&self, item: &Item, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let (nesting, elements) = self.nested_numbers(item)?;
        let (ty, count) = (TensorType::new(dtype, shape), shape.iter().product());
        let message = if elements.len() != count {
            format!("a constant of type {ty} has {}, but this has {}", counted(count, "element"), elements.len())
        } else if nesting.len() > 1 && count != 0 && nesting[..] != *shape {
            format!("the constant is declared as {ty}, but its lists nest as {nesting:?}")
        } else {
            return self.placed(item.span, Constant::from_literals(dtype, shape, &elements));
        };
        Err(self.error(ErrorKind::Value, item.span, message))
    }

    fn nested_numbers(&self, item: &Item) -> Result<(Shape, Vec<Literal>)> {
        let (mut shape, mut level) = (Shape::new(), vec![item]);
        while let Some(ItemKind::Tuple(first)) = level.first().map(|item| &item.kind) {
            let differs = |item: &&&Item| !matches!(&item.kind, ItemKind::Tuple(items) if items.len() == first.len());
            if let Some(ragged) = level.iter().find(differs) {
                let message = format!("expected a list of {}, like the first at this depth", first.len());
                return Err(self.error(ErrorKind::Value, ragged.span, message));
            }
            shape.push(first.len());
            level = level.into_iter().flat_map(Item::elements).collect();
        }
        let number = |item| match self.resolve(item, "a number")? {
            Operand::Literal(literal) => Ok(literal),
            Operand::Value(_) => Err(self.mismatch(item, "a number").with_hint("`stack` joins arrays")),
        };
        Ok((shape, level.into_iter().map(number).collect::<Result<_>>()?))
    }

    fn resolve(&self, item: &Item, wanted: &str) -> Result<Operand> {
        match item.kind {
            ItemKind::Operand(operand) => Ok(operand),
            ItemKind::Name => self.placed(item.span, self.look_up(self.text(item.span))),
            _ => Err(self.mismatch(item, wanted)),
        }
    }

    fn look_up(&self, name: &str) -> Result<Operand> {
        self.scope.get(name).copied().ok_or_else(|| {
            if self.builder.extent_names.contains(name) {
                let message = format!("`{name}` is an extent, so it can only stand alone in a shape");
                return Error::new(ErrorKind::Value, message).with_hint("`reshape` works out one extent given as -1");
            }
            suggest::unknown_name(
                "name",
                name,
                self.scope.keys().copied().chain(["True", "False", "None", "inf", "nan"]),
            )
        })
    }

    fn mismatch(&self, item: &Item, wanted: &str) -> Error {
        let describe = |operand: Option<&Operand>| match operand {
            Some(Operand::Value(_)) => "an array".into(),
            Some(Operand::Literal(literal)) => literal.to_string(),
            None => format!("`{}`", self.text(item.span)),
        };
        let found = match &item.kind {
            ItemKind::Operand(operand) => describe(Some(operand)),
            ItemKind::Name => describe(self.scope.get(self.text(item.span))),
            ItemKind::Text(_) => "a string".into(),
            ItemKind::Tuple(_) => "a list".into(),
            ItemKind::None => "`None`".into(),
        };
        self.error(ErrorKind::Type, item.span, format!("expected {wanted}, found {found}"))
    }
}
