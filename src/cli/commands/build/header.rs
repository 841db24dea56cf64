//! The C header of an object file. A program's own names appear in it only as text, never as identifiers.

use std::io::{self, Write};
use std::path::Path;

use einjit_codegen::cpu::Export;

use crate::embed::{Lowered, SCRATCH_ALIGNMENT};
use crate::{Isa, Specialized, Value};

pub(super) struct Header<'a> {
    /// A C identifier.
    pub name: &'a str,
    pub source: &'a Path,
    pub program: &'a Specialized,
    pub isa: Isa,
    pub workers: usize,
    pub serial: Lowered,
    pub parallel: Lowered,
}

impl Header<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (program, source) = (self.program.program(), self.source.file_name().unwrap_or_default());
        write!(
            out,
            include_str!("header.h.in"),
            name = self.name,
            NAME = self.name.to_ascii_uppercase(),
            version = env!("CARGO_PKG_VERSION"),
            source = as_text(&source.to_string_lossy()),
            architecture = std::env::consts::ARCH,
            isa = self.isa,
            inputs = self.arrays("INPUT", program.inputs(), program.input_names()),
            outputs = self.arrays("OUTPUT", program.outputs(), program.output_names().iter().map(String::as_str)),
            alignment = SCRATCH_ALIGNMENT,
            scratch_bytes = self.serial.scratch_bytes(),
            parallel_scratch_bytes = self.parallel.scratch_bytes(),
            workers = self.workers,
            unsupported_cpu = Export::UNSUPPORTED_CPU,
            bad_scratch = Export::BAD_SCRATCH,
            failures = self.failures(),
        )
    }

    fn arrays<'a>(&self, role: &str, values: &[Value], names: impl Iterator<Item = &'a str>) -> String {
        let prefix = format!("#define {}_{role}", self.name.to_ascii_uppercase());
        let line = |(position, (&value, name)): (usize, (&Value, &str))| {
            let (dtype, shape) = (self.program.dtype(value), self.program.shape(value));
            let bytes = dtype.size() * shape.iter().product::<usize>();
            format!("\n{prefix}_{position}_BYTES {bytes} /* {}: {dtype}{shape:?} */", as_text(name))
        };
        format!("{prefix}_COUNT {}", values.len()) + &values.iter().zip(names).enumerate().map(line).collect::<String>()
    }

    fn failures(&self) -> String {
        let case = |(status, error): (i32, crate::Error)| {
            let place = error.line_and_column().map(|(line, _)| format!("line {line}: ")).unwrap_or_default();
            format!("    case {status}: return \"{place}{}\";", as_text(error.message()))
        };
        self.serial.failures().map(case).collect::<Vec<_>>().join("\n")
    }
}

/// Escapes whatever could end a string or a comment, or form a trigraph.
fn as_text(text: &str) -> String {
    let escape = |c: char| match c {
        ' '..='~' if !"\"\\?*".contains(c) => c.to_string(),
        _ if c.is_alphanumeric() => c.to_string(),
        _ => c.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect(),
    };
    text.chars().map(escape).collect()
}
