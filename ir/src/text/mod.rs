//! The `.ein` text format.
//!
//! There is no syntax tree: the parser hands each operation to a [`Builder`](crate::Builder) as it reads it.

mod calls;
mod expression;
mod functions;
mod item;
mod lexer;
mod limits;
mod parser;
mod printer;

use std::str::FromStr;
use std::sync::Arc;

use crate::error::bail;
use crate::source::Source;
use crate::{BackendProgram, Error, Result};
pub use printer::{Statement, statements};

impl BackendProgram {
    /// The most bytes of text that a program may have. Large arrays belong in inputs.
    pub const MAX_TEXT_BYTES: usize = 64 << 20;

    /// Parses `text`. Errors, now and when the program runs, say that it comes from `file`.
    pub fn parse_named(text: &str, file: &str) -> Result<Self> {
        if text.len() > Self::MAX_TEXT_BYTES {
            bail!(Value, "{file} is over the limit of {} MiB for a program", Self::MAX_TEXT_BYTES >> 20);
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        parser::parse(&Arc::new(Source::whole_file(file, text)))
    }
}

impl FromStr for BackendProgram {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse_named(text, "<program>")
    }
}
