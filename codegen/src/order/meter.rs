//! Counts the effort that a search has spent.

/// A count of work. One unit is about a nanosecond.
#[derive(Default)]
pub(super) struct Meter {
    work: u64,
}

impl Meter {
    pub fn charge(&mut self, work: usize) {
        self.work += work as u64;
    }
}
