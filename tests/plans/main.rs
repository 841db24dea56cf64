//! The plans and schedules of typical programs, as text, so that a change in fusion or tiling shows in a diff.
//!
//! `EINJIT_BLESS=1 cargo test --test plans` writes the present ones over the expected ones.

use std::fs;
use std::path::Path;

use einjit::{BackendProgram, Device, Isa, Options, Stage};

/// Only the program of this name has a memory limit.
const SLICED: (&str, usize) = ("sliced", 200_000);

fn compare(extension: &str, options: &Options) {
    let cases = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans/cases")).unwrap();
    let sources = cases.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "ein");
    let (mut count, mut changed) = (0, String::new());
    for source in sources {
        let program: BackendProgram = fs::read_to_string(&source).unwrap().parse().unwrap();
        let types = program.inputs().iter().map(|&input| &program.instruction(input).ty);
        let types: Vec<_> = types.map(|ty| (ty.dtype, ty.shape().unwrap())).collect();
        let types: Vec<_> = types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect();
        let is_sliced = source.file_stem().unwrap() == SLICED.0;
        let options = if is_sliced { options.clone().memory_limit(SLICED.1) } else { options.clone() };
        let plan = einjit::explain(&program, &types, &options, Stage::Plan).unwrap();

        let path = source.with_extension(extension);
        if std::env::var_os("EINJIT_BLESS").is_some() {
            fs::write(&path, &plan).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap();
        if !plan.lines().eq(expected.lines()) {
            changed += &format!("{} is now:\n{plan}\n", path.display());
        }
        count += 1;
    }
    assert!(count >= 12 && changed.is_empty(), "{changed}If that is intended, run again with EINJIT_BLESS=1.");
}

#[test]
fn cpu_plans_are_as_expected() {
    if !Isa::available().contains(&Isa::Avx2) {
        return eprintln!("skipped: the expected schedules are for AVX2, which this processor lacks");
    }
    compare("cpu", &Options::default().device(Device::Cpu).isa(Isa::Avx2).threads(4));
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn gpu_plans_are_as_expected() {
    compare("gpu", &Options::default().device(Device::Gpu));
}
