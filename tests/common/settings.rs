//! How many random cases the tests try, and from which seed.

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn seed() -> u64 {
    variable("EINJIT_TEST_SEED").unwrap_or(0)
}

pub fn cases(usual: u32) -> u32 {
    variable("EINJIT_TEST_CASES").map_or(usual, |cases| cases as u32)
}

/// Whether fewer cases than `usual` are tried, so that a test cannot expect them to reach everything.
#[allow(dead_code, reason = "not every test target asks")]
pub fn is_shortened(usual: u32) -> bool {
    let is_shortened = cases(usual) < usual;
    if is_shortened {
        eprintln!("skipped: what the cases reach, since EINJIT_TEST_CASES allows fewer than {usual}");
    }
    is_shortened
}
