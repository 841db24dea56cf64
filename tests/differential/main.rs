//! Random programs from `einjit-selftest`, file tests, and the fuzz targets. docs/testing.md describes them.

#[path = "../common/command.rs"]
mod command;
mod compiler;
mod files;
mod harness;
mod loops;
mod mutations;
mod search;
#[path = "../common/settings.rs"]
mod settings;
mod sizes;
#[path = "../../fuzz/src/lib.rs"]
mod targets;
mod transforms;

use std::path::{Path, PathBuf};

use einjit::internal::selftest;
use einjit::{Op, Result, Tensor};

/// Interprets one operation.
fn apply(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    selftest::apply(op, operands, selftest::INTERPRETER)
}

/// The files in a folder of the repository, in order. There is at least one.
fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} is empty");
    paths
}
