//! What every schedule needs to say: coordinates, elements, the body, and storing a result.
//!
//! In the text, `x2` is operand 2, `i1` the coordinate along axis 1, `t3` node 3, and `v` the place in a vector.

use std::cell::RefCell;
use std::fmt::Display;

use einjit_ir::DType;
use rustc_hash::FxHashMap;

use super::scalar;
use crate::cuda::numbers::{Arguments, Number, multiplier_and_shift};
use crate::cuda::routine::Routine;
use crate::cuda::schedule::Walk;
use crate::kernel::{Binary, Body, Combine, Id, Node, RESULT, Write};

/// Adds a formatted line.
macro_rules! say {
    ($writer:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $writer.line(text)
    }};
}
pub(super) use say;

/// Adjacent steps along one axis that a thread takes together.
#[derive(Clone, Copy)]
pub(super) struct Vector {
    pub axis: usize,
    pub length: usize,
}

impl Vector {
    /// Along the last of `axes`, if `length` is more than 1.
    pub fn along(axes: &[usize], length: usize) -> Option<Self> {
        axes.last().filter(|_| length > 1).map(|&axis| Self { axis, length })
    }
}

/// Nodes whose values are at hand, with the expressions for them.
pub(super) type Given<'a> = &'a [(Id, String)];

pub(super) struct Writer<'a> {
    pub routine: &'a Routine,
    /// The types of a count of threads or points, and of an offset. They have 32 bits where that is enough.
    pub count: DType,
    offset: DType,
    arguments: &'a Arguments,
    /// The expressions for the arguments that this routine uses more than once.
    shared: RefCell<FxHashMap<Shared, String>>,
    text: String,
    indent: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Shared {
    Stride(i64),
    Divisor(usize),
    Constant(u64, DType),
}

impl<'a> Writer<'a> {
    pub fn new(routine: &'a Routine, arguments: &'a Arguments) -> Self {
        let (count, offset) = if routine.is_narrow() { (DType::U32, DType::I32) } else { (DType::U64, DType::I64) };
        Self { routine, count, offset, arguments, shared: RefCell::default(), text: String::new(), indent: 1 }
    }

    /// Has `body` write here, about another routine.
    pub fn for_routine(&mut self, routine: &Routine, body: impl FnOnce(&mut Writer)) {
        let mut inner = Writer { indent: self.indent, ..Writer::new(routine, self.arguments) };
        body(&mut inner);
        self.text += &inner.text;
    }

    fn share(&self, key: Shared, make: impl FnOnce() -> String) -> String {
        self.shared.borrow_mut().entry(key).or_insert_with(make).clone()
    }

    /// An expression for what `function` makes of `number`.
    fn show_as(&self, number: Number, function: impl Fn(usize) -> i64) -> String {
        let add = |value: usize| self.arguments.add(function(value));
        match number.in_last_block {
            _ if number.known().is_some() => function(number.value).to_string(),
            Some(last) => format!("(is_last ? {} : {})", add(last), add(number.value)),
            None => add(number.value),
        }
    }

    pub fn show(&self, number: Number) -> String {
        self.show_as(number, |value| i64::try_from(value).unwrap_or(i64::MAX))
    }

    /// An offset or a step that planning has chosen.
    pub fn planned(&self, value: i64) -> String {
        if self.routine.is_exact() { value.to_string() } else { self.arguments.add(value) }
    }

    fn stride(&self, stride: i64) -> String {
        match self.routine.literals.extent(stride.unsigned_abs() as usize).known() {
            Some(_) => stride.to_string(),
            None => self.share(Shared::Stride(stride), || self.arguments.add(stride)),
        }
    }

    fn divisor(&self, divisor: Number) -> String {
        let make = || {
            let multiplier = self.show_as(divisor, |value| multiplier_and_shift(value).0.cast_signed().into());
            format!("{multiplier}, {}", self.show_as(divisor, |value| multiplier_and_shift(value).1.into()))
        };
        if divisor.may_be_shared() { self.share(Shared::Divisor(divisor.value), make) } else { make() }
    }

    /// `x` is a name, or a quotient or a remainder, and is below 2^31 unless `divisor` is a literal.
    pub fn quotient(&self, x: &str, divisor: Number) -> String {
        match divisor.known() {
            Some(1) => x.to_owned(),
            Some(divisor) => format!("{x} / {divisor}"),
            None => format!("divide({x}, {})", self.divisor(divisor)),
        }
    }

    pub fn remainder(&self, x: &str, divisor: Number) -> String {
        match divisor.known() {
            Some(divisor) => format!("{x} % {divisor}"),
            None => format!("modulo({x}, {}, {})", self.show(divisor), self.divisor(divisor)),
        }
    }

    /// Any constant may follow from an extent, as that of a mean does. But an integer is divided fast only by a literal.
    fn constant(&self, body: &Body, id: Id, bits: u64) -> String {
        let dtype = body.nodes()[id].1;
        let divides = |&(node, _): &(Node, DType)| matches!(node, Node::Binary(Binary::Divide, _, y) if y == id);
        let is_divisor = !dtype.is_float() && body.nodes().iter().any(divides);
        if self.routine.is_exact() || is_divisor || scalar::is_plain(bits, dtype) {
            return scalar::constant(bits, dtype);
        }
        let word = |word: u32| self.arguments.add(word.cast_signed().into());
        self.share(Shared::Constant(bits, dtype), || scalar::from_words(bits, dtype, word))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn line(&mut self, text: impl Display) {
        self.text += &format!("{:indent$}{text}\n", "", indent = 4 * self.indent);
    }

    pub fn scope(&mut self, head: impl Display, body: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{").trim_start());
        self.indent += 1;
        body(self);
        self.indent -= 1;
        self.line("}");
    }

    /// A loop that the compiler unrolls whole, so that arrays indexed by `variable` stay in registers.
    pub fn unrolled(&mut self, variable: &str, count: usize, body: impl FnOnce(&mut Self)) {
        self.line("#pragma unroll");
        self.scope(format!("for (int {variable} = 0; {variable} < {count}; ++{variable})"), body);
    }

    /// Runs `body` where all of `conditions` hold, in a scope of its own.
    pub fn when(&mut self, conditions: impl IntoIterator<Item = String>, body: impl FnOnce(&mut Self)) {
        let all = conditions.into_iter().collect::<Vec<_>>().join(" && ");
        self.scope(if all.is_empty() { all } else { format!("if ({all})") }, body);
    }

    /// The condition that `position` is within `axes`, unless tiles of `width` cannot overshoot them.
    pub fn within(&self, position: &str, axes: &[usize], width: usize) -> Option<String> {
        let count = self.routine.number(axes);
        (!count.is_known_multiple_of(width)).then(|| format!("{position} < {}", self.show(count)))
    }

    /// Defines the coordinates along `axes` of their point number `position`, which is a name or a quotient.
    pub fn coordinates(&mut self, axes: &[usize], position: &str) {
        for (place, &axis) in axes.iter().enumerate() {
            let quotient = self.quotient(position, self.routine.number(&axes[place + 1..]));
            let coordinate =
                if place == 0 { quotient } else { self.remainder(&quotient, self.routine.number(&[axis])) };
            say!(self, "const {} i{axis} = {coordinate};", self.offset);
        }
    }

    /// The same for a walk.
    pub fn walk(&mut self, walk: &Walk, position: &str) {
        let (Some(stint), [outer @ .., rival, last]) = (walk.stint, &walk.axes[..]) else {
            return self.coordinates(&walk.axes, position);
        };
        let [along_rival, along_last] = [*rival, *last].map(|axis| self.routine.number(&[axis]));
        if !outer.is_empty() {
            self.coordinates(outer, &self.quotient(position, along_rival * along_last));
        }
        say!(
            self,
            "const {} i{rival} = {};",
            self.offset,
            self.remainder(&format!("{position} / {stint}"), along_rival)
        );
        let stints = self.quotient(position, Number::literal(stint) * along_rival);
        let stints = self.remainder(&stints, along_last.div_ceil(stint));
        say!(self, "const {} i{last} = {stints} * {stint} + {position} % {stint};", self.offset);
    }

    /// The element of `operand` at the current coordinates, and at place `v` of `vector`.
    pub fn element(&self, operand: usize, vector: Option<Vector>) -> String {
        let access = &self.routine.kernel.operands[operand];
        let coordinate = |axis: usize| match vector {
            Some(vector) if vector.axis == axis => format!("(i{axis} + v)"),
            _ => format!("i{axis}"),
        };
        let steps = access.strides.iter().enumerate().map(|(axis, &stride)| (coordinate(axis), stride));
        let index = |index: usize| format!("({}){}", self.offset, self.element(index, vector));
        let steps = steps
            .chain(access.gather.filter(|gather| gather.extent > 1).map(|gather| (index(gather.index), gather.stride)));
        let term = |(count, stride)| if stride == 1 { count } else { format!("{count} * {}", self.stride(stride)) };
        let terms: Vec<String> = steps.filter(|&(_, stride)| stride != 0).map(term).collect();
        format!("x{operand}[{}]", if terms.is_empty() { "0".to_owned() } else { terms.join(" + ") })
    }

    fn is_packed(&self, operand: usize, vector: Option<Vector>) -> bool {
        vector.is_some_and(|Vector { axis, length }| self.routine.is_packed(operand, axis, length))
    }

    /// Defines `roots` and the nodes that they need, and then calls `consume`, for each place of `vector`.
    pub fn evaluate(
        &mut self,
        body: &Body,
        roots: &[Id],
        given: Given,
        vector: Option<Vector>,
        consume: impl FnOnce(&mut Self),
    ) {
        let nodes = body.nodes();
        let known = |id: Id| given.iter().find(|given| given.0 == id).map(|given| given.1.clone());
        let mut is_needed = vec![false; nodes.len()];
        roots.iter().for_each(|&root| is_needed[root] = true);
        for id in (0..nodes.len()).rev() {
            if is_needed[id] && known(id).is_none() {
                nodes[id].0.arguments().into_iter().for_each(|argument| is_needed[argument] = true);
            }
        }
        let needed: Vec<Id> = (0..nodes.len()).filter(|&id| is_needed[id]).collect();
        let define = |w: &mut Self| {
            for &id in &needed {
                say!(
                    w,
                    "const {} t{id} = {};",
                    nodes[id].1,
                    known(id).unwrap_or_else(|| w.expression(body, id, vector))
                );
            }
            consume(w);
        };
        let Some(Vector { length, .. }) = vector else { return define(self) };
        for &id in needed.iter().filter(|&&id| known(id).is_none()) {
            if let Node::Read(operand) = nodes[id].0
                && self.is_packed(operand, vector)
            {
                say!(self, "const auto p{id} = load<{length}>(&{});", self.element(operand, None));
            }
        }
        self.unrolled("v", length, define);
    }

    fn expression(&self, body: &Body, id: Id, vector: Option<Vector>) -> String {
        let ((node, dtype), t) = (body.nodes()[id], |id: Id| format!("t{id}"));
        match node {
            Node::Read(operand) if self.is_packed(operand, vector) => format!("p{id}.at[v]"),
            Node::Read(operand) => self.element(operand, vector),
            Node::Constant(bits) => self.constant(body, id, bits),
            Node::Unary(op, x) => scalar::unary(op, dtype, &t(x)),
            Node::Binary(op, x, y) => scalar::binary(op, dtype, &t(x), &t(y)),
            Node::Compare(op, x, y) => scalar::compare(op, &t(x), &t(y)),
            Node::Select(condition, x, y) => format!("t{condition} ? t{x} : t{y}"),
            Node::Cast(x) => scalar::cast(body.nodes()[x].1, dtype, &t(x)),
        }
    }

    /// The factors of the body, if it is a product of floats that is summed.
    pub fn summed_factors(&self) -> Option<[Id; 2]> {
        let kernel = &self.routine.kernel;
        match kernel.body.nodes().last() {
            Some(&(Node::Binary(Binary::Multiply, x, y), dtype))
                if dtype.is_float() && kernel.combine == Combine::Sum =>
            {
                Some([x, y])
            }
            _ => None,
        }
    }

    /// Combines the body's value, for each place of `vector`, into `total`.
    pub fn add_term(&mut self, total: &str, given: Given, vector: Option<Vector>) {
        let body = &self.routine.kernel.body;
        let last = body.nodes().len() - 1;
        match self.summed_factors() {
            Some([x, y]) => self.evaluate(body, &[x, y], given, vector, |w| {
                say!(w, "{total} = {};", scalar::multiply_add(body.dtype(), &format!("t{x}"), &format!("t{y}"), total));
            }),
            None => self.evaluate(body, &[last], given, vector, |w| w.combine_into(total, &format!("t{last}"))),
        }
    }

    pub fn combine_into(&mut self, total: &str, term: &str) {
        let kernel = &self.routine.kernel;
        say!(self, "{total} = {};", scalar::combine(kernel.combine, kernel.body.dtype(), total, term));
    }

    /// Stores the value of `body` in the result, for each place of `vector`.
    pub fn store(&mut self, body: &Body, given: Given, vector: Option<Vector>) {
        let (last, accumulates) = (body.nodes().len() - 1, self.routine.kernel.write == Write::Accumulate);
        if let Some(Vector { length, .. }) = vector.filter(|_| !accumulates && self.is_packed(RESULT, vector)) {
            say!(self, "Pack<{}, {length}> results;", scalar::stored_type(body.dtype()));
            self.evaluate(body, &[last], given, vector, |w| say!(w, "results.at[v] = t{last};"));
            return say!(self, "store(&{}, results);", self.element(RESULT, None));
        }
        let element = self.element(RESULT, vector);
        self.evaluate(body, &[last], given, vector, |w| match accumulates {
            true => w.combine_into(&element, &format!("t{last}")),
            false => say!(w, "{element} = t{last};"),
        });
    }

    /// Stores what the epilogue makes of `total`, for each place of `vector`.
    pub fn store_total(&mut self, total: &str, vector: Option<Vector>) {
        let epilogue = &self.routine.epilogue;
        let given = given_reads(epilogue, |operand| (operand == RESULT).then(|| total.to_owned()));
        self.store(epilogue, &given, vector);
    }
}

/// The nodes of `body` that read an operand for which `value` has an expression.
pub(super) fn given_reads(body: &Body, value: impl Fn(usize) -> Option<String>) -> Vec<(Id, String)> {
    let given = |(id, &(node, _))| if let Node::Read(operand) = node { Some((id, value(operand)?)) } else { None };
    body.nodes().iter().enumerate().filter_map(given).collect()
}
