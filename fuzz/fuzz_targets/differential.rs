//! The compiler against the interpreter, on the program that the fuzzer's bytes describe.
#![no_main]

use einjit::DType;
use einjit::selftest::{Case, check_compiler};

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    if let Err(failure) = check_compiler(&Case::generate(choices, DType::ALL)) {
        panic!("{failure}");
    }
});
