//! Parsing einsum subscripts.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    einjit_fuzz::subscripts(bytes);
});
