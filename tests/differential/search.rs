//! Seeded runs of many cases.

use einjit::internal::selftest::rewrite::pruned;
use einjit::internal::selftest::{CHOICES, Case, Random};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use crate::settings::{cases, seed};

/// Calls `check` with `count` strings of choices, or as many as `EINJIT_TEST_CASES` says, drawn from
/// `EINJIT_TEST_SEED`. It gives the failure of the simplest one that it can find in `shrinks` attempts.
pub fn search(count: u32, shrinks: u32, check: impl Fn(&[u8]) -> Result<(), String>) -> Result<(), String> {
    if let Ok(hex) = std::env::var("EINJIT_TEST_CASE") {
        let digits = hex.trim_start_matches("0x").as_bytes().chunks(2);
        let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).unwrap(), 16).expect("hexadecimal digits");
        return check(&digits.map(byte).collect::<Vec<_>>());
    }
    let seed = seed();
    let config = Config {
        cases: cases(count),
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: shrinks,
        failure_persistence: None,
        ..Config::default()
    };
    let strategy = proptest::collection::vec(any::<u8>(), CHOICES);
    match TestRunner::new(config).run(&strategy, |choices| check(&choices).map_err(TestCaseError::fail)) {
        Ok(()) => Ok(()),
        Err(TestError::Fail(reason, _) | TestError::Abort(reason)) => {
            Err(format!("{reason}\n# EINJIT_TEST_SEED={seed}"))
        }
    }
}

/// The first of `choices` and the strings that follow from them whose case needs an operation of this `name`.
pub fn with_operation(name: &str, choices: &[u8], make: impl Fn(&[u8]) -> Case) -> Vec<u8> {
    let mut random = Random(choices.iter().fold(0, |seed: u64, &byte| seed.rotate_left(5) ^ u64::from(byte)));
    let has_it = |choices: &Vec<u8>| {
        pruned(&make(choices).program).nested_instructions().any(|instruction| instruction.op.name() == name)
    };
    [choices.to_vec()].into_iter().chain(std::iter::repeat_with(|| random.choices())).find(has_it).unwrap()
}
