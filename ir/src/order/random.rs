//! Seeded random numbers. The generator is SplitMix64, fixed here so that no dependency's update changes an order.

use super::graph::rough_log2;

pub(super) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut items: Vec<usize> = (0..length).collect();
        (1..length).for_each(|last| items.swap(last, self.below(last + 1)));
        items
    }

    /// Uniform in `(0, 1]`.
    pub fn unit(&mut self) -> f64 {
        ((self.bits() >> 11) + 1) as i64 as f64 / (1u64 << 53) as f64
    }

    /// In `(0, 1]`, with a median of 1/16.
    pub fn mostly_small(&mut self) -> f64 {
        let unit = self.unit();
        (unit * unit) * (unit * unit)
    }

    /// A non-negative number that exceeds `x` with a probability of about `2^-x`.
    pub fn exponential(&mut self) -> f64 {
        -rough_log2(self.unit())
    }
}
