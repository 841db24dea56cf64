//! Ways to combine many numbers into one.

use super::number::Number;

/// A running reduction.
pub(super) trait Fold<N> {
    fn new() -> Self;
    fn push(&mut self, term: N);
    fn finish(self) -> N;
}

pub(super) struct Sum<N>(N);

impl<N: Number> Fold<N> for Sum<N> {
    fn new() -> Self {
        Self(N::ZERO)
    }

    fn push(&mut self, term: N) {
        self.0 = self.0.plus(term);
    }

    fn finish(self) -> N {
        self.0
    }
}

/// Logical or, over numbers that are 0 or 1.
pub(super) struct Any(bool);

impl Fold<i128> for Any {
    fn new() -> Self {
        Self(false)
    }

    fn push(&mut self, term: i128) {
        self.0 |= term != 0;
    }

    fn finish(self) -> i128 {
        self.0.into()
    }
}

/// The largest or the smallest of at least one term.
pub(super) struct Extreme<N, const LARGEST: bool>(Option<N>);

impl<N: Number, const LARGEST: bool> Fold<N> for Extreme<N, LARGEST> {
    fn new() -> Self {
        Self(None)
    }

    fn push(&mut self, term: N) {
        self.0 = Some(self.0.map_or(term, |best| if LARGEST { best.maximum(term) } else { best.minimum(term) }));
    }

    fn finish(self) -> N {
        self.0.expect("callers handle empty reductions")
    }
}

/// The sum so far is `exp(largest) * (1 + others)`.
pub(super) struct LogSumExp {
    largest: f64,
    others: f64,
}

impl Fold<f64> for LogSumExp {
    fn new() -> Self {
        Self { largest: f64::NEG_INFINITY, others: 0.0 }
    }

    fn push(&mut self, term: f64) {
        if term > self.largest {
            self.others = (1.0 + self.others) * (self.largest - term).exp();
            self.largest = term;
        } else if !term.is_infinite() {
            self.others += (term - self.largest).exp();
        }
    }

    fn finish(self) -> f64 {
        self.largest + self.others.ln_1p()
    }
}
