//! What runs: tensors, the interpreter, the thread pool and compiled artifacts.

pub mod cpu;
