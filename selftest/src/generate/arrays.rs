//! Inputs and constants: their layouts and their elements.

use crate::{Constant, DType, Tensor, TensorType, Value};

use super::Generator;
use crate::Random;
use crate::case::{Input, converted};

/// What a case's arrays hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Data {
    /// Small integers, on which sums and products are exact.
    Integers,
    Reals,
    /// Reals of about 1, on which functions are well conditioned.
    Moderate,
    /// Also NaN, infinities and subnormal numbers, and integers of any size.
    Extreme,
    /// Numbers where some type begins to round, underflow, overflow or saturate.
    Edges,
}

/// An array that a step needs.
#[derive(Clone)]
pub struct Wanted {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Any,
    /// Integers from the first up to the second.
    Indices(i64, i64),
}

impl Wanted {
    pub fn any(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec(), content: Content::Any }
    }
}

impl Generator<'_> {
    pub(super) fn input(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.array(Wanted::any(dtype, shape))
    }

    /// Valid indices for an axis of `extent`, which is not 0.
    pub(super) fn indices(&mut self, shape: &[usize], extent: usize) -> Value {
        let holds_extent = |dtype: &DType| dtype.is_integer() && extent as u128 <= 1 << (8 * dtype.size() - 1);
        let dtypes: Vec<DType> =
            std::iter::once(DType::I64).chain(self.dtypes.iter().copied().filter(holds_extent)).collect();
        let dtype = self.choices.pick(&dtypes);
        let lowest = if dtype.is_signed() && self.choices.one_in(2) { -(extent as i64) } else { 0 };
        self.array(Wanted { dtype, shape: shape.to_vec(), content: Content::Indices(lowest, extent as i64) })
    }

    pub(super) fn input_of_integers(&mut self, integers: &[i64]) -> Value {
        let bytes = integers.iter().flat_map(|integer| integer.to_ne_bytes()).collect();
        self.declare(Input { bytes, ..Input::plain(DType::I64, &[integers.len()]) })
    }

    pub(super) fn array(&mut self, wanted: Wanted) -> Value {
        let (dtype, count) = (wanted.dtype, wanted.shape.iter().product());
        if count <= 64 && self.choices.one_in(8) {
            let bytes = self.fill(&wanted, count);
            return self.builder.constant(Constant::new(dtype, &wanted.shape, bytes).unwrap());
        } else if self.wanted.is_some() {
            return self.stand_in(wanted);
        }
        let strides = self.strides(&wanted.shape);
        let shift = if self.choices.one_in(8) { self.choices.below(dtype.size()) } else { 0 };
        let mut input = Input { dtype, shape: wanted.shape.clone(), strides, shift, bytes: Vec::new() };
        input.bytes = self.fill(&wanted, input.offset_and_span().1);
        self.declare(input)
    }

    /// An input of the body that is being built.
    pub(super) fn stand_in(&mut self, wanted: Wanted) -> Value {
        let (all, ty) = (self.wanted.as_mut().expect("a body is open"), TensorType::new(wanted.dtype, &wanted.shape));
        all.push(wanted);
        self.builder.input(format!("y{}", all.len()), ty).unwrap()
    }

    fn fill(&mut self, wanted: &Wanted, count: usize) -> Vec<u8> {
        let Content::Indices(lowest, end) = wanted.content else { return self.elements(wanted.dtype, count) };
        let index = |_| lowest + self.random.below((end - lowest) as usize) as i64;
        converted(&Tensor::from_vec((0..count).map(index).collect(), &[count]).unwrap(), wanted.dtype)
    }

    fn declare(&mut self, input: Input) -> Value {
        let (name, ty) = (format!("x{}", self.inputs.len()), TensorType::new(input.dtype, &input.shape));
        self.inputs.push(input);
        self.builder.input(name, ty).unwrap()
    }

    /// Row-major, or else permuted, reversed, padded, repeated or overlapping.
    fn strides(&mut self, shape: &[usize]) -> Vec<isize> {
        let plain = !self.choices.one_in(2);
        let mut innermost_first: Vec<usize> = (0..shape.len()).rev().collect();
        if !plain && self.choices.one_in(2) {
            self.choices.shuffle(&mut innermost_first);
        }
        let (mut strides, mut step, mut paddings) = (vec![0; shape.len()], 1usize, 0);
        for axis in innermost_first {
            let kind = if plain { 0 } else { self.choices.below(16) };
            if (8..12).contains(&kind) && paddings < 2 {
                paddings += 1;
                step = [step + 1, step * 2, step.next_power_of_two(), step + step.min(3)][kind - 8];
            }
            strides[axis] = match kind {
                12 => 0,
                13 => 1,
                11 | 14 | 15 => -(step as isize),
                _ => step as isize,
            };
            step *= if matches!(kind, 12 | 13) { 1 } else { shape[axis].max(1) };
        }
        strides
    }

    fn elements(&mut self, dtype: DType, count: usize) -> Vec<u8> {
        if matches!(self.data, Data::Extreme | Data::Edges) && !dtype.is_inexact() && !self.positive {
            // For `bool`, these are bytes other than 0 and 1 too.
            let byte = |_| [0, 0xff, 0x80, self.random.bits() as u8][self.random.below(4)];
            return (0..count * dtype.size()).map(byte).collect();
        }
        let positive = self.positive || dtype.is_unsigned() || self.choices.one_in(4);
        let scale = if dtype.is_inexact() { self.choices.pick(&[1.0, 1.0, 1.0, 4.0, 0.01, 100.0]) } else { 100.0 };
        // Rare enough that some reductions miss them.
        let rarity = self.choices.pick(&[count / 3 + 2, 8]);
        let parts = if dtype.is_complex() { 2 } else { 1 };
        let mut number = || {
            let number = match self.data {
                _ if dtype == DType::Bool => self.random.below(2) as f64,
                Data::Integers => self.random.below(7) as f64 - 3.0,
                Data::Moderate => (if dtype.is_inexact() { 1.5 } else { 4.0 }) * self.random.signed_unit(),
                Data::Edges => edge(&mut self.random),
                Data::Extreme if self.random.below(rarity) == 0 => match special(dtype, &mut self.random) {
                    special if self.positive => special,
                    special => return special,
                },
                _ => scale * self.random.signed_unit(),
            };
            if positive { number.abs() } else { number }
        };
        let bytes: Vec<u8> = (0..count * parts).flat_map(|_| number().to_ne_bytes()).collect();
        converted(&Tensor::from_bytes([DType::F64, DType::C128][parts - 1], &bytes, &[count]).unwrap(), dtype)
    }
}

/// NaN, an infinity, a zero or any subnormal number of `dtype`.
fn special(dtype: DType, random: &mut Random) -> f64 {
    let smallest_normal = match dtype.real() {
        DType::F16 => 2f64.powi(-14),
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    };
    let subnormal = smallest_normal * random.signed_unit();
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0, -0.0, subnormal, -subnormal][random.below(8)]
}

/// A number near one of the powers of two at which a type's range or precision ends.
fn edge(random: &mut Random) -> f64 {
    const EXPONENTS: &[i32] =
        &[-1074, -1022, -149, -133, -126, -24, -19, -14, 0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64, 127, 128, 1023];
    let exponent = EXPONENTS[random.below(EXPONENTS.len())];
    // Steps of half a unit in the last place of each float type give its ties, and the smallest step breaks them.
    let [step, nudge] = [[1, 8, 11, 24, 52][random.below(5)], [23, 52][random.below(2)]].map(|bits| 0.5f64.powi(bits));
    let factor = match random.below(3) {
        0 => 2.0 * random.signed_unit(),
        _ => 1.0 + step * (random.below(9) as f64 - 4.0) / 2.0 + nudge * (random.below(3) as f64 - 1.0),
    };
    [1.0, -1.0][random.below(2)] * factor * f64::from(exponent).exp2()
}
