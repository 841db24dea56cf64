//! Parsing and planning `.ein` text.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    einjit_fuzz::text(bytes);
});
