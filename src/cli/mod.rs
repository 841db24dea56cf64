//! The `einjit` command, as a function.

mod arguments;
mod check;
mod commands;
mod console;
mod display;
mod execution;
mod inputs;
mod progress;
mod random;

use std::ffi::OsString;

use clap::Parser;

use crate::{Error, ErrorKind};

/// Runs the command line `args`, of which the first is the program's name.
///
/// Returns the exit status: 0 for success, 1 for a bad program or input, 2 for bad usage.
pub fn main(args: impl IntoIterator<Item: Into<OsString> + Clone>) -> u8 {
    let command = match commands::Command::try_parse_from(args) {
        Ok(command) => command,
        Err(usage) => {
            // There is nowhere left to report a failure to print.
            let _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    match command.execute() {
        Ok(()) => 0,
        Err(error) => {
            console::remark(format_args!("error: {error}"));
            1
        }
    }
}

fn bad_input(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Value, message)
}
