//! A JIT compiler that lowers einsum programs to native code.

mod backend;
mod compile;
mod compiled;
mod device;
mod options;
mod paths;
mod report;

pub use einjit_codegen::cpu::Isa;
pub use einjit_codegen::order::{Objective, ProgressCallback, SearchOptions, SearchProgress};
pub use einjit_ir::{
    BackendProgram, BinaryOp, Builder, CompareOp, Constant, DType, Error, ErrorKind, Extent, Instruction, Literal, Op,
    Operand, ReduceOp, Result, Role, Semiring, Specialized, Stability, Subscripts, TensorType, Transform, UnaryOp,
    Value,
};
pub use einjit_runtime::{Element, OutputBuffer, Tensor};

pub use backend::{
    BackendArray, BackendCompiler, BackendFunctions, DefaultCompiler, ReferenceFunctions, register_backend,
    registered_backends, run_program,
};
pub use compile::{compile, compile_with, explain};
pub use compiled::Compiled;
pub use device::{Device, DeviceBackend, Dispatcher, Executable};
pub use options::Options;
pub use paths::{PathInfo, PathOptions, PathStrategy, contract_path};
pub use report::{Report, Stage};
