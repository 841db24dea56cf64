//! Size classes. Small work shares its plan and its tiles with all that differs only a little in its extents.

/// The longest extent of each class, and the one that stands for it. Many tiles divide those.
const CLASSES: [(usize, usize); 5] = [(14, 12), (28, 24), (67, 48), (150, 96), LAST_CLASS];
const LAST_CLASS: (usize, usize) = (415, 240);
/// Beyond them, each class is this many times as long as the last.
const GROWTH: usize = 3;
/// Up to this, an extent or a stride stands for itself.
const EXACT: u64 = 8;

/// Whether an extent or a stride is in a class of its own. A power of two is rarely chance, and collides in the cache.
pub(crate) fn stands_for_itself(length: u64) -> bool {
    length <= EXACT || length.is_power_of_two()
}

pub(crate) fn typical_extent(extent: usize) -> usize {
    if stands_for_itself(extent as u64) {
        return extent;
    }
    let (mut most, mut typical) = CLASSES.into_iter().find(|&(most, _)| extent <= most).unwrap_or(LAST_CLASS);
    while extent > most {
        (most, typical) = (most.saturating_mul(GROWTH), typical * GROWTH);
    }
    typical
}
