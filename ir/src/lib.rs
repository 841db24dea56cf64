#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod constant;
mod dtype;
mod error;
mod infer;
mod literal;
mod names;
mod op;
pub mod order;
pub mod passes;
mod program;
mod source;
mod specialize;
mod subscripts;
mod suggest;
mod text;
mod transform;
mod types;
mod verify;

pub use builder::{Builder, Operand};
pub use constant::Constant;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use literal::Literal;
pub use op::{Axes, BinaryOp, CompareOp, Op, ReduceOp, Role, Semiring, UnaryOp};
pub use program::{BackendProgram, Instruction, Value};
pub use source::Location;
pub use specialize::Specialized;
pub use subscripts::{Label, Subscripts, Term, distinct};
pub use suggest::unknown_name;
#[doc(hidden)]
pub use text::Statement;
pub use transform::{Stability, Transform};
pub use types::{Extent, Shape, TensorType};
