//! Sources of decisions.

/// More than any but the longest programs read.
pub const CHOICES: usize = 768;

/// Decisions read from bytes. A byte of 0, which is what follows the last one, gives the simplest choice.
pub struct Choices<'a>(pub std::slice::Iter<'a, u8>);

impl Choices<'_> {
    /// One of `0..limit`, or 0 if that is empty.
    pub fn below(&mut self, limit: usize) -> usize {
        let (mut number, mut range) = (0, 1);
        while range < limit {
            number += range * usize::from(self.0.next().copied().unwrap_or(0));
            range *= 256;
        }
        number % limit.max(1)
    }

    pub fn between(&mut self, lowest: usize, highest: usize) -> usize {
        lowest + self.below(highest - lowest + 1)
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for position in 0..items.len() {
            items.swap(position, position + self.below(items.len() - position));
        }
    }
}

/// SplitMix64, for array elements, which are too many to take a choice each.
pub struct Random(pub u64);

impl Random {
    /// The next 64.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Bytes that describe a case.
    pub fn choices(&mut self) -> Vec<u8> {
        (0..CHOICES).map(|_| self.bits() as u8).collect()
    }

    /// One of `0..limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    /// Uniform in `-1..1`.
    pub fn signed_unit(&mut self) -> f64 {
        self.bits() as i64 as f64 / i64::MAX as f64
    }
}
