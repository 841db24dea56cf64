//! The `einjit` command.

use std::process::Command;

/// A program that an emulator runs has to name that emulator to start another.
pub fn einjit() -> Command {
    let program = env!("CARGO_BIN_EXE_einjit");
    let Some(emulator) = std::env::var_os("EINJIT_TEST_EMULATOR") else { return Command::new(program) };
    let mut command = Command::new(emulator);
    command.arg(program);
    command
}
