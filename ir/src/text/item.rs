//! What an expression gives, and how each use of it reads that.

use std::rc::Rc;
use std::str::FromStr;

use super::functions::Definition;
use super::limits::{MAX_CONTAINED, MAX_NESTING, over};
use super::parser::Parser;
use crate::source::Span;
use crate::types::counted;
use crate::{Constant, DType, Error, ErrorKind, Extent, Literal, Operand, Result, Shape, TensorType, Value, suggest};

#[derive(Clone)]
pub(super) struct Item {
    pub kind: ItemKind,
    pub span: Span,
}

#[derive(Clone)]
pub(super) enum ItemKind {
    Operand(Operand),
    /// The name at the item's place. Its use decides whether it is a variable, an extent or a bare word.
    Name,
    Text(String),
    /// In round or square brackets.
    Tuple(Vec<Item>),
    Function(Rc<Definition>),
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
    /// What `item` stands for, with no name left in it. A list of numbers in square brackets becomes a constant.
    pub fn resolved(&mut self, item: &Item) -> Result<Item> {
        let mut count = 0;
        let resolved = self.resolved_within(item, 0, &mut count)?;
        self.count_reread(count, item.span).map(|()| resolved)
    }

    fn resolved_within(&mut self, item: &Item, depth: usize, count: &mut usize) -> Result<Item> {
        *count += 1;
        if *count > MAX_CONTAINED || depth > MAX_NESTING {
            return self
                .placed(item.span, Err(over("a tuple", MAX_CONTAINED, &format!("items, nested {MAX_NESTING} deep"))));
        }
        let kind = match &item.kind {
            ItemKind::Name => {
                let bound =
                    Item { span: item.span, ..self.placed(item.span, self.look_up(self.text(item.span)))?.clone() };
                return self.resolved_within(&bound, depth, count);
            }
            ItemKind::Tuple(_) if self.text(item.span).starts_with('[') && self.nested_numbers(item).is_ok() => {
                ItemKind::Operand(self.operand(item)?)
            }
            ItemKind::Tuple(items) => {
                let items = items.iter().map(|item| self.resolved_within(item, depth + 1, count));
                ItemKind::Tuple(items.collect::<Result<_>>()?)
            }
            ItemKind::Text(_) => return Err(self.mismatch(item, "an array or a number")),
            other => other.clone(),
        };
        Ok(Item { kind, span: item.span })
    }

    /// What `name = item` binds: a tuple of numbers is a constant there too, and a list is nothing else.
    pub fn assigned(&mut self, item: &Item) -> Result<Item> {
        let is_constant = matches!(item.kind, ItemKind::Tuple(_))
            && (self.text(item.span).starts_with('[') || self.nested_numbers(item).is_ok());
        if is_constant { Ok(Item::operand(self.operand(item)?, item.span)) } else { self.resolved(item) }
    }

    /// What `name` stands for, in the innermost scope that has it.
    pub fn binding(&self, name: &str) -> Option<&Item> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name))
    }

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
        let is_number = matches!(self.binding(text), Some(Item { kind: ItemKind::Operand(Operand::Literal(_)), .. }));
        if matches!(item.kind, ItemKind::Name) && !is_number {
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
            ItemKind::Name => match self.placed(item.span, self.look_up(self.text(item.span)))?.kind {
                ItemKind::Operand(operand) => Ok(operand),
                _ => Err(self.mismatch(item, wanted)),
            },
            _ => Err(self.mismatch(item, wanted)),
        }
    }

    fn look_up(&self, name: &str) -> Result<&Item> {
        self.binding(name).ok_or_else(|| {
            if self.builder.extent_names.contains(name) {
                let message = format!("`{name}` is an extent, so it can only stand alone in a shape");
                return Error::new(ErrorKind::Value, message).with_hint("`reshape` works out one extent given as -1");
            }
            suggest::unknown_name(
                "name",
                name,
                self.scopes
                    .iter()
                    .flat_map(|scope| scope.keys().copied())
                    .chain(["True", "False", "None", "inf", "nan"]),
            )
        })
    }

    pub fn mismatch(&self, item: &Item, wanted: &str) -> Error {
        let bound = self.binding(self.text(item.span)).filter(|_| matches!(item.kind, ItemKind::Name));
        let found = match &bound.unwrap_or(item).kind {
            ItemKind::Operand(Operand::Value(_)) => "an array".into(),
            ItemKind::Operand(Operand::Literal(literal)) => literal.to_string(),
            ItemKind::Name => format!("`{}`", self.text(item.span)),
            ItemKind::Text(_) => "a string".into(),
            ItemKind::Tuple(_) => "a list".into(),
            ItemKind::Function(_) => "a function".into(),
            ItemKind::None => "`None`".into(),
        };
        self.error(ErrorKind::Type, item.span, format!("expected {wanted}, found {found}"))
    }
}
