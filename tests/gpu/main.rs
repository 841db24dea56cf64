//! The GPU back end, as far as it can be shown to work without a GPU. docs/gpu.md describes the levels of proof.
#![cfg(target_os = "linux")]

mod commands;
mod emulation;
mod language;
mod library;
mod loops;
mod nvrtc;
#[path = "../common/settings.rs"]
mod settings;
mod shapes;
mod text;

use std::path::{Path, PathBuf};

use einjit::{BackendProgram, DType, Device, Options, Result, Specialized, Stage};

fn on_gpu() -> Options {
    Options::default().device(Device::Gpu).fallback(false)
}

/// One stage of a program without named extents.
fn explain(program: &BackendProgram, stage: Stage) -> Result<String> {
    let type_of = |&input| {
        let ty = &program.instruction(input).ty;
        (ty.dtype, ty.shape().unwrap().to_vec())
    };
    let types: Vec<(DType, Vec<usize>)> = program.inputs().iter().map(type_of).collect();
    einjit::explain(
        program,
        &types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect::<Vec<_>>(),
        &on_gpu(),
        stage,
    )
}

/// A program without named extents, with its transforms applied.
fn specialized(program: &BackendProgram) -> BackendProgram {
    Specialized::of(program.clone()).unwrap().program().clone()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
