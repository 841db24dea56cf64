//! What every schedule needs to say: coordinates, elements, the body, and storing a result.
//!
//! In the text, `x2` is operand 2, `i1` the coordinate along axis 1, `t3` node 3, and `v` the place in a vector.

use std::fmt::Display;

use einjit_ir::DType;

use super::scalar;
use crate::cuda::routine::Routine;
use crate::cuda::schedule::Walk;
use crate::kernel::{Binary, Body, Combine, Id, Node, RESULT, Role, Write};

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
    text: String,
    indent: usize,
}

impl<'a> Writer<'a> {
    pub fn new(routine: &'a Routine) -> Self {
        let kernel = &routine.kernel;
        // A result has at most a warp of threads, unless results are few; and unsigned counts have room to be rounded up.
        let results = kernel.points_of(Role::Parallel);
        let depth = kernel.points() / results;
        let largest = routine.reach().max(results * depth.min(32.0)).max(depth);
        let (count, offset) =
            if largest < f64::from(i32::MAX) { (DType::U32, DType::I32) } else { (DType::U64, DType::I64) };
        Self { routine, count, offset, text: String::new(), indent: 1 }
    }

    /// Has `body` write here, about another routine.
    pub fn for_routine(&mut self, routine: &Routine, body: impl FnOnce(&mut Writer)) {
        let mut inner = Writer { indent: self.indent, ..Writer::new(routine) };
        body(&mut inner);
        self.text += &inner.text;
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
        let count = self.routine.count(axes);
        (!count.is_multiple_of(width)).then(|| format!("{position} < {count}"))
    }

    /// Defines the coordinates along `axes` of their point number `position`, which is a name or a quotient.
    pub fn coordinates(&mut self, axes: &[usize], position: &str) {
        for (place, &axis) in axes.iter().enumerate() {
            let (inner, extent) = (self.routine.count(&axes[place + 1..]), self.routine.kernel.axes[axis].extent);
            let quotient = if inner == 1 { String::new() } else { format!(" / {inner}") };
            let remainder = if place == 0 { String::new() } else { format!(" % {extent}") };
            say!(self, "const {} i{axis} = {position}{quotient}{remainder};", self.offset);
        }
    }

    /// The same for a walk.
    pub fn walk(&mut self, walk: &Walk, position: &str) {
        let (Some(stint), [outer @ .., rival, last]) = (walk.stint, &walk.axes[..]) else {
            return self.coordinates(&walk.axes, position);
        };
        let [along_rival, along_last] = [*rival, *last].map(|axis| self.routine.count(&[axis]));
        self.coordinates(outer, &format!("{position} / {}", along_rival * along_last));
        say!(self, "const {} i{rival} = {position} / {stint} % {along_rival};", self.offset);
        let stints = format!("{position} / {} % {}", stint * along_rival, along_last / stint);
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
        let term = |(count, stride)| if stride == 1 { count } else { format!("{count} * {stride}") };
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
            Node::Constant(bits) => scalar::constant(bits, dtype),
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
