//! A short, seeded pass of the fuzz targets that read files, over their seeds and damaged copies of those.

use std::panic::catch_unwind;

use einjit::internal::selftest::Random;

use crate::settings::{cases, is_shortened, seed};
use crate::{files_in, targets};

/// Every seed of this `kind` must be accepted, and of the copies some must be and some must not.
fn survives(kind: &str, target: fn(&[u8]) -> bool) {
    let seeds: Vec<_> =
        files_in(&format!("fuzz/seeds/{kind}")).iter().map(|path| std::fs::read(path).unwrap()).collect();
    seeds.iter().for_each(|seed| assert!(target(seed), "refused: {}", seed.escape_ascii()));
    let (mut random, count, mut accepted) = (Random(seed()), cases(5000), 0);
    for _ in 0..count {
        let mut bytes = seeds[random.below(seeds.len())].clone();
        for _ in 0..=random.below(3) {
            let donor = &seeds[random.below(seeds.len())];
            let (start, from) = (random.below(bytes.len() + 1), random.below(donor.len()));
            let (removed, piece) = match random.below(3) {
                0 => (1, &[random.bits() as u8][..]),
                1 => (1, &donor[from..=from]),
                _ => (random.below(8), &donor[from..donor.len().min(from + random.below(16))]),
            };
            bytes.splice(start..bytes.len().min(start + removed), piece.iter().copied());
        }
        accepted +=
            u32::from(catch_unwind(|| target(&bytes)).unwrap_or_else(|_| panic!("on {}", bytes.escape_ascii())));
    }
    assert!(is_shortened(5000) || (0 < accepted && accepted < count), "{accepted} of {count} were accepted");
}

#[test]
fn damaged_text_is_planned_or_refused() {
    survives("text", targets::text);
}

#[test]
fn damaged_text_round_trips_or_is_refused() {
    survives("text", targets::round_trip);
}

#[test]
fn damaged_subscripts_are_planned_or_refused() {
    survives("subscripts", targets::subscripts);
}

#[test]
fn damaged_array_files_are_read_or_refused() {
    survives("arrays", targets::arrays);
}
