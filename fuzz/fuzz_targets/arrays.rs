//! Loading `.npy`, `.npz` and `.safetensors` files.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    einjit_fuzz::arrays(bytes);
});
