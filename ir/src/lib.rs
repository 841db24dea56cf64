#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod constant;
mod dtype;
mod error;
mod functions;
mod infer;
mod literal;
mod names;
mod op;
mod order;
mod passes;
mod paths;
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
pub use op::{Axes, BinaryOp, CompareOp, Composite, Loop, Op, ReduceOp, Role, ScanOptions, Semiring, UnaryOp};
pub use order::{Objective, ProgressCallback, SearchOptions, SearchProgress};
pub use paths::{PathInfo, PathOptions, PathStrategy, contract_path};
pub use program::{BackendProgram, Instruction, Value};
pub use source::Location;
pub use specialize::Specialized;
pub use subscripts::{Label, Subscripts, Term};
pub use transform::{Stability, Transform};
pub use types::{Extent, Shape, TensorType};

/// What einjit's other crates need. It is no stable interface, and may panic on arguments that they never pass.
#[doc(hidden)]
pub mod internal {
    pub use crate::constant::check_room_for_constants;
    pub use crate::passes::{Pullback, plain_einsums, recompute_carries};
    pub use crate::source::Place;
    pub use crate::specialize::resized;
    pub use crate::subscripts::distinct;
    pub use crate::suggest::unknown_name;
    pub use crate::text::{Statement, statements};

    pub mod functions {
        pub use crate::functions::*;
    }

    pub mod order {
        pub use crate::order::*;
    }
}
