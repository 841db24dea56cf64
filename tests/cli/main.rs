//! The `einjit` command, run as its users run it, with fallback off.

#[cfg(target_os = "linux")]
mod build;
#[path = "../common/command.rs"]
mod command;
mod files;
mod programs;
mod reports;
mod safetensors;
#[cfg(unix)]
mod signals;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// An empty folder to run commands in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write_f32(&self, name: &str, shape: &str, elements: &[f32]) {
        self.write(name, npy_f32(shape, elements));
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command::einjit();
        command.args(line.split_whitespace()).current_dir(self.0.path()).env("EINJIT_FALLBACK", "0");
        command
    }

    /// The standard output and standard error of a command that ends with `status`.
    fn outcome(&self, line: &str, status: i32) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{line}: {err}");
        (out, err)
    }

    fn succeeds(&self, line: &str) -> String {
        self.outcome(line, 0).0
    }

    fn fails(&self, line: &str, status: i32, words: &str) {
        let (out, err) = self.outcome(line, status);
        assert!(out.is_empty() && err.starts_with("error: ") && err.contains(words), "{line}: {out}{err}");
    }
}

fn npy(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data].concat()
}

fn header(descr: &str, shape: &str) -> String {
    format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}\n")
}

fn npy_f32(shape: &str, elements: &[f32]) -> Vec<u8> {
    npy(1, &header("<f4", shape), &elements.iter().flat_map(|element| element.to_le_bytes()).collect::<Vec<_>>())
}
