//! The scalar expression that a kernel evaluates at each point.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use einjit_ir::{CompareOp, DType};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

/// A node's position in its body.
pub(crate) type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Negate,
    Abs,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Sin,
    Cos,
    Tan,
    /// The same bits in the node's own type.
    Bits,
}

/// On `bool`, `Add` and `Max` are or; `Multiply` and `Min` are and. An integer's divisor is neither 0 nor -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Max,
    Min,
    /// Of floats, as in C.
    Fmod,
    /// These are of integers.
    And,
    Or,
    Xor,
    /// By any count, as in NumPy.
    ShiftLeft,
    ShiftRight,
}

/// One step of a body. `f16` and `bf16` are only read, cast and returned, and no type is complex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// The element of this operand of the kernel.
    Read(usize),
    /// The bits of a value.
    Constant(u64),
    Unary(Unary, Id),
    Binary(Binary, Id, Id),
    Compare(CompareOp, Id, Id),
    Select(Id, Id, Id),
    Cast(Id),
}

impl Node {
    pub fn arguments(self) -> SmallVec<[Id; 3]> {
        let mut found = SmallVec::new();
        self.map_arguments(|id| {
            found.push(id);
            id
        });
        found
    }

    fn cost(self) -> u32 {
        match self {
            Self::Read(_) | Self::Constant(_) | Self::Unary(Unary::Bits, _) => 0,
            Self::Binary(Binary::Fmod, ..) => 80,
            Self::Unary(Unary::Sin | Unary::Cos | Unary::Tan, _) => 32,
            Self::Unary(Unary::Exp, _) => 16,
            Self::Unary(Unary::Log | Unary::Tanh, _) => 30,
            Self::Unary(Unary::Sqrt, _) | Self::Binary(Binary::Divide, ..) => 8,
            _ => 1,
        }
    }

    fn map_arguments(self, mut f: impl FnMut(Id) -> Id) -> Self {
        match self {
            Self::Read(_) | Self::Constant(_) => self,
            Self::Unary(op, x) => Self::Unary(op, f(x)),
            Self::Binary(op, x, y) => Self::Binary(op, f(x), f(y)),
            Self::Compare(op, x, y) => Self::Compare(op, f(x), f(y)),
            Self::Select(condition, x, y) => Self::Select(f(condition), f(x), f(y)),
            Self::Cast(x) => Self::Cast(f(x)),
        }
    }
}

/// Typed nodes in order, all of them used. The last is the value. It is cheap to clone, compare and hash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Body {
    hash: u32,
    cost: u32,
    nodes: Arc<[(Node, DType)]>,
}

impl Hash for Body {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Body {
    fn new(nodes: &[(Node, DType)]) -> Self {
        let is_product = |node| {
            matches!(node, Node::Binary(Binary::Divide, _, y)
                if matches!(nodes[y], (Node::Constant(bits), dtype) if exact_reciprocal(bits, dtype).is_some()))
        };
        let cost = nodes.iter().map(|&(node, _)| if is_product(node) { 1 } else { node.cost() }).sum();
        Self { hash: FxBuildHasher.hash_one(nodes) as u32, cost, nodes: nodes.into() }
    }

    /// The body that gives the element of `operand`.
    pub fn read(operand: usize, dtype: DType) -> Self {
        Self::new(&[(Node::Read(operand), dtype)])
    }

    pub fn nodes(&self) -> &[(Node, DType)] {
        &self.nodes
    }

    pub fn dtype(&self) -> DType {
        self.nodes[self.nodes.len() - 1].1
    }

    pub fn is_read(&self) -> bool {
        matches!(self.nodes[..], [(Node::Read(_), _)])
    }

    pub fn read_type(&self, operand: usize) -> Option<DType> {
        self.nodes.iter().find(|&&(node, _)| node == Node::Read(operand)).map(|&(_, dtype)| dtype)
    }

    /// The body with each operand that it reads given a new number.
    pub fn with_operands(self, renumber: impl FnMut(usize) -> usize) -> Self {
        BodyBuilder { nodes: self.nodes[..].into() }.finish_with(self.nodes.len() - 1, renumber)
    }

    /// Roughly how many vector instructions one evaluation takes, loads aside.
    pub fn cost(&self) -> u32 {
        self.cost
    }

    fn write_node(&self, f: &mut fmt::Formatter<'_>, id: Id) -> fmt::Result {
        match self.nodes[id] {
            (Node::Read(operand), _) => write!(f, "x{operand}"),
            (Node::Constant(bits), DType::F32) => write!(f, "{:?}", f32::from_bits(bits as u32)),
            (Node::Constant(bits), DType::F64) => write!(f, "{:?}", f64::from_bits(bits)),
            (Node::Constant(bits), _) => write!(f, "{}", bits as i64),
            _ => write!(f, "t{id}"),
        }
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last = self.nodes.len() - 1;
        for (id, &(node, dtype)) in self.nodes.iter().enumerate() {
            let name = match node {
                Node::Read(_) | Node::Constant(_) if id == last => return self.write_node(f, id),
                Node::Read(_) | Node::Constant(_) => continue,
                Node::Unary(op, _) => format!("{op:?}"),
                Node::Binary(op, ..) => format!("{op:?}"),
                Node::Compare(op, ..) => format!("{op:?}"),
                Node::Select(..) => "where".to_owned(),
                Node::Cast(_) => format!("{dtype:?}"),
            };
            if id != last {
                write!(f, "t{id} = ")?;
            }
            write!(f, "{}(", name.to_lowercase())?;
            for (position, argument) in node.arguments().into_iter().enumerate() {
                f.write_str(if position == 0 { "" } else { ", " })?;
                self.write_node(f, argument)?;
            }
            f.write_str(if id == last { ")" } else { "); " })?;
        }
        Ok(())
    }
}

/// The bits of `value` in a type that bodies compute with.
pub(crate) fn float_bits(value: f64, dtype: DType) -> u64 {
    match dtype {
        DType::F32 => u64::from((value as f32).to_bits()),
        DType::F64 => value.to_bits(),
        _ => value as i64 as u64 & (u64::MAX >> (64 - 8 * dtype.size())),
    }
}

fn float_of(bits: u64, dtype: DType) -> Option<f64> {
    match dtype {
        DType::F32 => Some(f64::from(f32::from_bits(bits as u32))),
        DType::F64 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

/// That of a float which is a power of two. Multiplying by it gives the very quotient.
pub(crate) fn exact_reciprocal(bits: u64, dtype: DType) -> Option<f64> {
    let is_power = |x: &f64| x.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    float_of(bits, dtype).filter(is_power).map(f64::recip).filter(|&reciprocal| (reciprocal as f32).is_normal())
}

/// Builds a body, sharing equal nodes and dropping steps that change no bit.
#[derive(Default)]
pub(crate) struct BodyBuilder {
    nodes: SmallVec<[(Node, DType); 8]>,
}

impl BodyBuilder {
    pub fn dtype(&self, id: Id) -> DType {
        self.nodes[id].1
    }

    /// The exponent, if it is a constant integer and a positive power of two.
    pub fn power_of_two(&self, id: Id) -> Option<u32> {
        let (Node::Constant(bits), dtype) = self.nodes[id] else { return None };
        let power = (bits.is_power_of_two() && !dtype.is_float()).then(|| bits.ilog2());
        power.filter(|&power| power < 8 * dtype.size() as u32 - u32::from(dtype.is_signed()))
    }

    pub fn push(&mut self, node: Node, dtype: DType) -> Id {
        let node = self.folded(node, dtype).map_or(node, Node::Constant);
        self.simplified(node).or_else(|| self.nodes.iter().position(|&old| old == (node, dtype))).unwrap_or_else(|| {
            self.nodes.push((node, dtype));
            self.nodes.len() - 1
        })
    }

    /// The bits of `node`, if it is exact arithmetic on constants.
    fn folded(&self, node: Node, dtype: DType) -> Option<u64> {
        let number = |id: Id| match self.nodes[id] {
            (Node::Constant(bits), dtype) => float_of(bits, dtype),
            _ => None,
        };
        if let Node::Compare(op @ (CompareOp::Equal | CompareOp::Less), x, y) = node
            && let [(Node::Constant(x), dtype), (Node::Constant(y), _)] = [x, y].map(|id| self.nodes[id])
            && !dtype.is_float()
        {
            let sign = u64::from(dtype.is_signed()) << (8 * dtype.size() - 1);
            return Some(u64::from(if op == CompareOp::Equal { x == y } else { x ^ sign < y ^ sign }));
        }
        // An `f64` has enough digits that rounding these twice gives the same `f32`.
        let value = match node {
            Node::Unary(Unary::Negate, x) => -number(x)?,
            Node::Binary(Binary::Add, x, y) => number(x)? + number(y)?,
            Node::Binary(Binary::Subtract, x, y) => number(x)? - number(y)?,
            Node::Binary(Binary::Multiply, x, y) => number(x)? * number(y)?,
            Node::Binary(Binary::Divide, x, y) => number(x)? / number(y)?,
            Node::Compare(CompareOp::Equal, x, y) => f64::from(number(x)? == number(y)?),
            _ => return None,
        };
        Some(float_bits(value, dtype))
    }

    fn simplified(&self, node: Node) -> Option<Id> {
        let is = |id: Id, value: f64| self.nodes[id].0 == Node::Constant(float_bits(value, self.dtype(id)));
        match node {
            Node::Binary(Binary::Multiply | Binary::Divide, x, one) if is(one, 1.0) => Some(x),
            Node::Binary(Binary::Multiply, one, x) if is(one, 1.0) => Some(x),
            Node::Binary(Binary::Add, x, zero) if !self.dtype(x).is_float() && is(zero, 0.0) => Some(x),
            Node::Select(condition, x, _) if is(condition, 1.0) => Some(x),
            Node::Select(condition, _, y) if is(condition, 0.0) => Some(y),
            _ => None,
        }
    }

    pub fn number(&mut self, value: f64, dtype: DType) -> Id {
        self.push(Node::Constant(float_bits(value, dtype)), dtype)
    }

    /// `value` in the type of `like`.
    pub fn like(&mut self, like: Id, value: f64) -> Id {
        self.number(value, self.dtype(like))
    }

    pub fn unary(&mut self, op: Unary, x: Id) -> Id {
        self.push(Node::Unary(op, x), self.dtype(x))
    }

    pub fn binary(&mut self, op: Binary, x: Id, y: Id) -> Id {
        self.push(Node::Binary(op, x, y), self.dtype(x))
    }

    pub fn compare(&mut self, op: CompareOp, x: Id, y: Id) -> Id {
        self.push(Node::Compare(op, x, y), DType::Bool)
    }

    pub fn compare_to(&mut self, op: CompareOp, x: Id, value: f64) -> Id {
        let y = self.like(x, value);
        self.compare(op, x, y)
    }

    pub fn select(&mut self, condition: Id, x: Id, y: Id) -> Id {
        self.push(Node::Select(condition, x, y), self.dtype(x))
    }

    /// `value` where `condition` holds, and `x` elsewhere.
    pub fn replace(&mut self, condition: Id, value: f64, x: Id) -> Id {
        let value = self.like(x, value);
        self.select(condition, value, x)
    }

    pub fn cast(&mut self, x: Id, to: DType) -> Id {
        let is_half = |dtype: DType| dtype.working() != dtype;
        match (self.dtype(x), to) {
            (from, _) if from == to => x,
            (from, _) if (is_half(from) && to != DType::F32) || (from == DType::Bool && is_half(to)) => {
                let single = self.cast(x, DType::F32);
                self.cast(single, to)
            }
            (_, DType::Bool) => self.compare_to(CompareOp::NotEqual, x, 0.0),
            (DType::Bool, _) => {
                let zero = self.number(0.0, to);
                self.replace(x, 1.0, zero)
            }
            _ => self.push(Node::Cast(x), to),
        }
    }

    /// Copies `body` in, with `read` giving the value of each operand, and returns its value.
    pub fn splice(&mut self, body: &Body, mut read: impl FnMut(&mut Self, usize, DType) -> Id) -> Id {
        let mut ids: Vec<Id> = Vec::with_capacity(body.nodes.len());
        for &(node, dtype) in body.nodes() {
            let id = match node {
                Node::Read(operand) => read(self, operand, dtype),
                _ => self.push(node.map_arguments(|id| ids[id]), dtype),
            };
            ids.push(id);
        }
        ids[ids.len() - 1]
    }

    pub fn finish(self, value: Id) -> Body {
        self.finish_with(value, |operand| operand)
    }

    /// The same with each operand that it reads given a new number.
    pub fn finish_with(mut self, value: Id, mut renumber: impl FnMut(usize) -> usize) -> Body {
        let mut new_ids = SmallVec::<[Option<Id>; 16]>::from_elem(None, value + 1);
        new_ids[value] = Some(0);
        for id in (0..=value).rev() {
            if new_ids[id].is_some() {
                self.nodes[id].0.arguments().into_iter().for_each(|argument| new_ids[argument] = Some(0));
            }
        }
        let mut count = 0;
        for id in 0..=value {
            if new_ids[id].is_some() {
                let node = match self.nodes[id].0 {
                    Node::Read(operand) => Node::Read(renumber(operand)),
                    node => node.map_arguments(|argument| new_ids[argument].expect("it is used")),
                };
                (self.nodes[count], new_ids[id]) = ((node, self.nodes[id].1), Some(count));
                count += 1;
            }
        }
        Body::new(&self.nodes[..count])
    }
}
