//! The `einjit` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    einjit::cli::main(std::env::args_os()).into()
}
