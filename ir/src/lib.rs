//! einjit's programs: their types, builder, text format and verifier, and the passes from program to program.
#![forbid(unsafe_code)]

mod dtype;
mod error;
mod op;
mod program;
mod specialize;
mod subscripts;
mod types;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use op::{Axes, BinaryOp, CompareOp, Constant, Op, ReduceOp, Role, Semiring, UnaryOp};
pub use program::{BackendProgram, Instruction, Value};
pub use specialize::Specialized;
pub use subscripts::{Label, Subscripts, Term};
pub use types::{Extent, Shape, TensorType};
