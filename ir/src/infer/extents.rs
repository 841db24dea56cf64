//! What follows from two extents that meet. `None` means that they cannot fit, whatever the names stand for.

use crate::Extent::{self, Inferred, Known};

/// The extent of two axes that must be equal.
pub(super) fn equal(a: &Extent, b: &Extent) -> Option<Extent> {
    match (a, b) {
        (Known(a), Known(b)) if a != b => None,
        (_, Known(_)) | (Inferred, _) => Some(b.clone()),
        _ => Some(a.clone()),
    }
}

/// The extent of two axes of which either may be 1.
pub(super) fn broadcast(a: &Extent, b: &Extent) -> Option<Extent> {
    match (a, b) {
        (Known(1), other) | (other, Known(1)) => Some(other.clone()),
        (Known(_), _) | (_, Known(_)) => equal(a, b),
        _ if a == b => Some(a.clone()),
        _ => Some(Inferred),
    }
}

/// Whether an array of extents `from` may broadcast to `to`.
pub(super) fn stretches(from: &[Extent], to: &[Extent]) -> bool {
    let mut aligned = from.iter().rev().zip(to.iter().rev());
    from.len() <= to.len() && aligned.all(|(from, to)| *from == Known(1) || equal(from, to).is_some())
}
