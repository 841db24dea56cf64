//! Which numbers are in a function's text, and which are arguments of its launches.
//!
//! NVRTC takes far longer than a brief kernel runs, so the text of one leaves out what changes from shape to shape. The
//! choice follows from the call alone.

use std::cell::RefCell;
use std::ops::Mul;

use einjit_ir::Specialized;

use super::Layout;
use crate::classes::stands_for_itself;
use crate::kernel::Storage;
use crate::plan::Plan;

/// CUDA's limit on a function's parameters.
const MOST_PARAMETER_BYTES: usize = 4096;

/// There are few such extents, so each may have functions of its own.
fn is_round(extent: usize) -> bool {
    stands_for_itself(extent as u64)
}

/// Whether all arrays of a call have round extents, and no gaps.
pub(super) fn is_round_call(program: &Specialized, layouts: &[Layout]) -> bool {
    let (inputs, outputs) = (program.program().inputs(), program.program().outputs());
    let is_dense = |(&input, layout): (_, &Layout)| {
        let elements = program.shape(input).iter().fold(1, |all: usize, &extent| all.saturating_mul(extent));
        layout.strides.iter().all(|stride| stride.unsigned_abs() <= elements)
    };
    inputs.iter().chain(outputs).all(|&value| program.shape(value).iter().copied().all(is_round))
        && inputs.iter().zip(layouts).all(is_dense)
}

/// The extents and strides that a text holds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Literals {
    All,
    Only(Vec<usize>),
}

impl Literals {
    /// The round extents of a plan's own operands. One that planning has made, by cutting an axis, is round by chance.
    pub fn round_in(plan: &Plan) -> Self {
        let is_given =
            |storage: &Storage| matches!(storage, Storage::Input(_) | Storage::Output(_) | Storage::Constant(_));
        let given = plan.buffers.iter().filter(|buffer| is_given(&buffer.storage));
        let mut extents: Vec<usize> = given.flat_map(|buffer| buffer.shape.iter().copied()).chain([0, 1]).collect();
        extents.retain(|&extent| is_round(extent));
        extents.sort_unstable();
        extents.dedup();
        Self::Only(extents)
    }

    /// An extent, or the size of a stride.
    pub fn extent(&self, value: usize) -> Number {
        match self {
            Self::Only(extents) if !extents.contains(&value) => Number { kind: Kind::Extent, ..Number::literal(value) },
            _ => Number::literal(value),
        }
    }

    /// A number that planning has chosen.
    pub fn planned(&self, value: usize) -> Number {
        if *self == Self::All { Number::literal(value) } else { Number::argument(value) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Literal,
    /// A product of extents. Equal ones are hardly ever so by chance, and may share an argument.
    Extent,
    Derived,
}

/// A count, which knows whether the text may depend on it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Number {
    pub value: usize,
    /// What it is in a chain's last block, if that may be short.
    pub in_last_block: Option<usize>,
    kind: Kind,
}

impl Number {
    pub fn literal(value: usize) -> Self {
        Self { value, in_last_block: None, kind: Kind::Literal }
    }

    pub fn argument(value: usize) -> Self {
        Self { kind: Kind::Derived, ..Self::literal(value) }
    }

    pub fn of_blocks(whole: usize, last: usize) -> Self {
        Self { in_last_block: Some(last), ..Self::argument(whole) }
    }

    pub fn known(self) -> Option<usize> {
        (self.kind == Kind::Literal).then_some(self.value)
    }

    pub fn may_be_shared(self) -> bool {
        self.kind == Kind::Extent
    }

    /// Whether the text may count on that.
    pub fn is_known_multiple_of(self, factor: usize) -> bool {
        self.known().is_some_and(|value| value.is_multiple_of(factor))
    }

    pub fn map(self, function: impl Fn(usize) -> usize) -> Self {
        let kind = if self.kind == Kind::Literal { Kind::Literal } else { Kind::Derived };
        Self { value: function(self.value), in_last_block: self.in_last_block.map(function), kind }
    }

    pub fn div_ceil(self, divisor: usize) -> Self {
        self.map(|value| value.div_ceil(divisor))
    }
}

impl Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let last = |number: Self| number.in_last_block.unwrap_or(number.value);
        Self {
            value: self.value.saturating_mul(other.value),
            in_last_block: self.in_last_block.or(other.in_last_block).map(|_| last(self).saturating_mul(last(other))),
            kind: self.kind.max(other.kind),
        }
    }
}

/// The numbers of one launch, which its function takes as one parameter, `given`.
pub(super) struct Arguments {
    values: RefCell<Vec<i32>>,
    room: usize,
}

impl Arguments {
    /// For a function that also takes so many `pointers`.
    pub fn beside(pointers: usize) -> Self {
        Self { values: RefCell::default(), room: MOST_PARAMETER_BYTES.saturating_sub(8 * pointers) / 4 }
    }

    /// An expression for `value`. It is a literal only if the number is too wide, or the parameters are full.
    pub fn add(&self, value: i64) -> String {
        let mut values = self.values.borrow_mut();
        match i32::try_from(value) {
            Ok(value) if values.len() < self.room => {
                values.push(value);
                format!("given.at[{}]", values.len() - 1)
            }
            _ => value.to_string(),
        }
    }

    pub fn into_values(self) -> Vec<i32> {
        self.values.into_inner()
    }
}

/// What `divide` of the prelude takes for a `divisor` below 2^31, after Granlund and Montgomery.
pub(super) fn multiplier_and_shift(divisor: usize) -> (u32, u32) {
    let (divisor, power) = (divisor as u64, (divisor as u64).next_power_of_two());
    ((((power - divisor) << 32) / divisor + 1) as u32, power.ilog2())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multipliers_divide_exactly() {
        const MOST: u32 = i32::MAX as u32;
        let near_powers = (2..31).flat_map(|power| (1 << power) - 2..(1 << power) + 3);
        for divisor in (1..2000).chain(near_powers).chain([MOST / 3, MOST - 1, MOST]) {
            let ((multiplier, shift), top) = (multiplier_and_shift(divisor as usize), MOST / divisor * divisor);
            for x in [0, divisor - 1, divisor, top / 2, top - 1, top, MOST] {
                let high = ((u64::from(x) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + x) >> shift, x / divisor, "{x} / {divisor}");
            }
        }
    }
}
