//! Printing programs and parsing them back.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    einjit_fuzz::round_trip(bytes);
});
