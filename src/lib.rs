//! A JIT compiler that lowers einsum programs to native code.
