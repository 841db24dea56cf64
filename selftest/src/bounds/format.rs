//! The precision and range of the floating-point types.

use crate::DType;

use super::UNKNOWN;

/// How far `exp`, `log`, `tanh`, `sin` and the like may be from the true value, in units in the last place.
pub const FUNCTION_ULPS: f64 = 4.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    /// The distance from 1 to the next number.
    pub epsilon: f64,
    /// The smallest subnormal number.
    pub tiny: f64,
    pub largest: f64,
}

impl Format {
    const F32: Self = Self { epsilon: f32::EPSILON as f64, tiny: f32::from_bits(1) as f64, largest: f32::MAX as f64 };

    pub fn of(dtype: DType) -> Option<Self> {
        match dtype.real() {
            DType::F16 => Some(Self { epsilon: 2f64.powi(-10), tiny: 2f64.powi(-24), largest: 65504.0 }),
            DType::BF16 => Some(Self { epsilon: 2f64.powi(-7), tiny: 2f64.powi(-133), largest: 3.38e38 }),
            DType::F32 => Some(Self::F32),
            DType::F64 => Some(Self { epsilon: f64::EPSILON, tiny: f64::from_bits(1), largest: f64::MAX }),
            _ => None,
        }
    }

    /// The format that sums are kept in.
    pub fn accumulator(self) -> Self {
        if self.epsilon > Self::F32.epsilon { Self::F32 } else { self }
    }

    /// Whether every integer up to `size` has an exact representation.
    pub fn holds_integers_to(self, size: f64) -> bool {
        size < 1.0 / self.epsilon
    }

    /// The radius around `center` of a result that is within `spread` of it before an error of `ulps`.
    pub fn round(self, center: f64, spread: f64, ulps: f64) -> f64 {
        // The 16-bit formats take their errors in f32, and then round once.
        let inner = self.accumulator();
        let (epsilon, tiny) = (self.epsilon.max(ulps * inner.epsilon), self.tiny.max(ulps * inner.tiny));
        let radius = spread + epsilon * (center.abs() + spread) + tiny;
        if center.abs() + radius < self.largest { radius } else { UNKNOWN }
    }

    /// The relative error of a sum of `terms` numbers, in any order.
    pub fn summation_error(self, terms: f64) -> f64 {
        /// What blocked sums promise in f32, however long they are.
        const PROMISED: f64 = 1e-4;
        (terms * self.accumulator().epsilon).min(PROMISED)
    }
}
