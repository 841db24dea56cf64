//! Standard output and standard error, either of which may be closed.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use crate::{Error, ErrorKind, Result};

/// Writes results. A reader that stops early, as `head` does, is no failure.
pub(super) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a report for programs to read.
pub(super) fn print_json(report: &serde_json::Value) -> Result<()> {
    print(|out| writeln!(out, "{report:#}"))
}

/// Writes a line that is not a result.
pub(super) fn remark(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
