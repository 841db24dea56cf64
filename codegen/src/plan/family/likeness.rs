//! Which of a program's extents are open, and what it shares with the rest of its family.

use einjit_ir::{BinaryOp, DType, Instruction, Op, Specialized, Value};
use smallvec::SmallVec;

use crate::classes::{stands_for_itself, typical_extent};

/// Larger programs would crowd other families out, and larger values take longer than their planning.
const MOST_INSTRUCTIONS: usize = 4_000;
const MOST_CONSTANT_BYTES: usize = 64 << 10;
const MOST_ELEMENTS: usize = 1 << 20;
/// More extents of one class would need primes far beyond it.
const MOST_OPEN: usize = 8;
/// With these for an input, no stride of its family overflows.
const MOST_STRIDE: isize = 1 << 24;
const MOST_AXES: usize = 10;

pub(super) type Extents = SmallVec<[usize; MOST_OPEN]>;

/// All that the members of a family have in common.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// But for those whose extents or values differ.
    operations: Vec<Option<Op>>,
    numbers: Vec<isize>,
}

impl Key {
    pub(super) fn bytes(&self) -> usize {
        let constant = |op: &Op| if let Op::Constant(constant) = op { constant.bytes().len() } else { 0 };
        let constants: usize = self.operations.iter().flatten().map(constant).sum();
        size_of_val(&self.operations[..]) + size_of_val(&self.numbers[..]) + constants
    }
}

/// How one axis of an input lies in memory.
#[derive(Clone, Copy)]
enum Spacing {
    Fixed(isize),
    /// These have an open axis inside them.
    Adjacent,
    Apart,
}

/// The axes that an input moves along, from the innermost.
type Layout = SmallVec<[(usize, Spacing); 4]>;

/// How one program stands to its family.
pub(super) struct Likeness {
    /// Equal extents are one, wherever they are.
    pub open: Extents,
    /// The constants that may count elements, as a mean's does. Kernels read them from memory, as further inputs.
    pub counts: SmallVec<[Value; 4]>,
    layouts: SmallVec<[Layout; 3]>,
}

impl Likeness {
    pub fn of(program: &Specialized, strides: &[&[isize]]) -> Option<(Key, Self)> {
        let (inputs, open) = (program.program().inputs(), open_extents(program)?);
        let layout = |(&input, strides): (&Value, &&[isize])| layout(program.shape(input), strides, &open);
        let layouts = inputs.iter().zip(strides).map(layout).collect::<Option<_>>()?;
        let likeness = Self { counts: counts(program, &open), open, layouts };
        (inputs.len() == strides.len()).then(|| (likeness.key(program), likeness))
    }

    fn key(&self, program: &Specialized) -> Key {
        let instructions = program.program().instructions();
        let (mut operations, mut numbers) =
            (Vec::with_capacity(instructions.len()), Vec::with_capacity(8 * instructions.len() + 16));
        for (value, Instruction { op, operands, ty, .. }) in instructions {
            let (shape, kind) = (program.shape(value), matches!(op, Op::Reshape { .. }));
            let differs = kind || matches!(op, Op::BroadcastTo { .. }) || self.counts.contains(&value);
            operations.push((!differs).then(|| op.clone()));
            numbers.push(
                ((operands.len() << 16 | shape.len()) << 8 | (ty.dtype as usize) << 1 | usize::from(kind)) as isize,
            );
            numbers.extend(operands.iter().map(|operand| operand.index() as isize));
            let number = |&extent: &usize| {
                self.open.iter().position(|&open| open == extent).map_or(extent as isize, |at| !at as isize)
            };
            numbers.extend(shape.iter().map(number));
        }
        for layout in &self.layouts {
            numbers.push(layout.len() as isize);
            numbers.extend(layout.iter().flat_map(|&(axis, spacing)| match spacing {
                Spacing::Fixed(stride) => [axis as isize, stride],
                Spacing::Adjacent => [axis as isize, -1],
                Spacing::Apart => [axis as isize, -2],
            }));
        }
        numbers.extend(self.open.iter().map(|&extent| typical_extent(extent) as isize));
        numbers.extend(program.program().outputs().iter().map(|output| output.index() as isize));
        Key { operations, numbers }
    }

    /// For each open extent, a prime near the typical one of its class, which divides no other extent or stride.
    pub fn primes(&self, program: &Specialized) -> Extents {
        let extents = program.program().instructions().flat_map(|(value, _)| program.shape(value)).copied();
        let strides = self.layouts.iter().flatten().filter_map(|(_, spacing)| match *spacing {
            Spacing::Fixed(stride) => Some(stride as usize),
            _ => None,
        });
        let mut taken: Vec<usize> = extents.filter(|extent| !self.open.contains(extent)).chain(strides).collect();
        let prime = |&extent: &usize| {
            let is_prime = |n: &usize| (2..=n.isqrt()).all(|factor| !n.is_multiple_of(factor));
            let is_free = |n: &usize| taken.iter().all(|other| !other.is_multiple_of(*n));
            let prime = (typical_extent(extent) - 1..).filter(is_prime).find(is_free).expect("there are enough");
            taken.push(prime);
            prime
        };
        self.open.iter().map(prime).collect()
    }

    /// The member of the family that has these `extents`, and the strides of its inputs. Its counts follow those.
    pub fn generic(&self, program: &Specialized, extents: &[usize]) -> (Specialized, Vec<Vec<isize>>) {
        let resize = |extent| self.open.iter().position(|&open| open == extent).map_or(extent, |at| extents[at]);
        let generic = einjit_ir::internal::resized(program, resize, &self.counts);
        let mut strides: Vec<Vec<isize>> =
            generic.program().inputs().iter().map(|&input| vec![0; generic.shape(input).len()]).collect();
        for ((&input, strides), layout) in generic.program().inputs().iter().zip(&mut strides).zip(&self.layouts) {
            let mut adjacent = 1;
            for &(axis, spacing) in layout {
                strides[axis] = match spacing {
                    Spacing::Fixed(stride) => stride,
                    Spacing::Adjacent => adjacent,
                    // No multiple of a stride inside it reaches this.
                    Spacing::Apart => (2 * adjacent as usize + 1).next_power_of_two() as isize,
                };
                adjacent = strides[axis].saturating_mul(generic.shape(input)[axis] as isize);
            }
        }
        (generic, strides)
    }
}

/// Those of the inputs' extents that could be others, with every operation doing the same. `None` if there is none.
fn open_extents(program: &Specialized) -> Option<Extents> {
    let (whole, mut open) = (program.program(), Extents::new());
    for &extent in whole.inputs().iter().flat_map(|&input| program.shape(input)) {
        if !stands_for_itself(extent as u64) && !open.contains(&extent) {
            open.push(extent);
        }
    }
    if open.is_empty() || open.len() > MOST_OPEN || whole.instructions().len() > MOST_INSTRUCTIONS {
        return None;
    }
    let (mut constant_bytes, mut searches_order) = (0, false);
    for (value, Instruction { op, operands, .. }) in whole.instructions() {
        let (shape, mut close) =
            (program.shape(value), |extents: &[usize]| open.retain(|open| !extents.contains(open)));
        if !(1..=MOST_ELEMENTS).contains(&shape.iter().product()) {
            return None;
        }
        let first = operands.first().map_or(&[][..], |&first| program.shape(first));
        match *op {
            Op::Input { .. }
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Where
            | Op::Cast(_)
            | Op::Bitcast(_)
            | Op::Reduce { .. }
            | Op::Softmax { .. }
            | Op::BroadcastTo { .. }
            | Op::Transpose { .. }
            | Op::NonNegative { .. } => {}
            Op::Einsum { ref path, .. } => searches_order |= operands.len() > 2 && path.is_none(),
            Op::Constant(ref constant) => {
                constant_bytes += constant.bytes().len();
                close(shape);
            }
            Op::Reshape { .. } => {
                for (from, to) in [(first, shape), (shape, first)] {
                    (0..from.len()).filter(|&axis| !is_kept(from, axis, to)).for_each(|axis| close(&[from[axis]]));
                }
            }
            Op::Stack { axis } => close(&[shape[axis]]),
            Op::Concat { axis } | Op::Slice { axis, .. } | Op::Stride { axis, .. } => {
                operands.iter().chain([&value]).for_each(|&each| close(&[program.shape(each)[axis]]));
            }
            Op::Windows { axis, size } => close(&[first[axis], shape[axis], size]),
            // The strides of what was reshaped can become arithmetic on the indices.
            Op::Take { .. } if matches!(whole.instruction(operands[0]).op, Op::Reshape { .. }) => close(first),
            Op::Select { axis, .. }
            | Op::Take { axis }
            | Op::TakeAlongAxis { axis }
            | Op::ScatterAdd { axis }
            | Op::ScatterMax { axis } => close(&[first[axis]]),
            _ => return None,
        }
    }
    // The best order of a contraction can turn on which of two extents is the longer.
    let most = if searches_order { 1 } else { MOST_OPEN };
    ((1..=most).contains(&open.len()) && constant_bytes <= MOST_CONSTANT_BYTES).then_some(open)
}

/// Whether `axis` of the shape `from` is still an axis after a reshape `to` another.
fn is_kept(from: &[usize], axis: usize, to: &[usize]) -> bool {
    let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
    (0..to.len()).any(|new| to[new] == from[axis] && before(to, new) == before(from, axis))
}

/// `None` unless each axis steps forward over all those inside it, so that an address tells the place along each.
fn layout(shape: &[usize], strides: &[isize], open: &[usize]) -> Option<Layout> {
    let moves = |&axis: &usize| shape[axis] > 1 && strides[axis] != 0;
    let mut axes: SmallVec<[usize; 8]> =
        (shape.len() == strides.len()).then_some(0..shape.len())?.filter(moves).collect();
    axes.sort_unstable_by_key(|&axis| strides[axis]);
    let (mut adjacent, mut is_open) = (1, false);
    let spacing = |axis: usize| {
        let spacing = match strides[axis] {
            stride if stride < adjacent || stride > MOST_STRIDE => return None,
            stride if !is_open => Spacing::Fixed(stride),
            stride if stride == adjacent => Spacing::Adjacent,
            _ => Spacing::Apart,
        };
        (adjacent, is_open) = (strides[axis] * shape[axis] as isize, is_open || open.contains(&shape[axis]));
        Some((axis, spacing))
    };
    (axes.len() <= MOST_AXES).then(|| axes.into_iter().map(spacing).collect())?
}

fn counts(program: &Specialized, open: &[usize]) -> SmallVec<[Value; 4]> {
    let mut counts = SmallVec::new();
    for (value, Instruction { op, operands, .. }) in program.program().instructions() {
        let number = match op {
            Op::Constant(constant) if constant.shape().is_empty() => match constant.dtype() {
                DType::F32 => constant.bytes().first_chunk().map(|&bytes| f32::from_ne_bytes(bytes).into()),
                DType::F64 => constant.bytes().first_chunk().map(|&bytes| f64::from_ne_bytes(bytes)),
                _ => None,
            },
            // A known exponent is lowered in a better way.
            Op::Binary(BinaryOp::Power) => {
                counts.retain(|count| *count != operands[1]);
                None
            }
            _ => None,
        };
        let is_count = |number: f64| {
            let whole = number as usize;
            whole as f64 == number
                && (1..=MOST_ELEMENTS).contains(&whole)
                && open.iter().any(|&extent| whole.is_multiple_of(extent))
        };
        if number.is_some_and(is_count) {
            counts.push(value);
        }
    }
    counts
}
