//! NVIDIA's own compiler on the generated text.

use std::collections::BTreeSet;
use std::path::Path;

use einjit::internal::selftest::{Case, PROGRAMS, Random};
use einjit::{BackendProgram, DType, Stability, Stage};
use einjit_runtime::cuda::{Nvrtc, Settings, Target};

use crate::{explain, in_repository};

/// Compiles `program` for both architectures, and returns the names of its kernels.
fn compiles_without_spills(program: &BackendProgram) -> BTreeSet<String> {
    // That finds NVRTC as a user's program would, and it is kept.
    ptx("input x: f32[]\noutput x");
    let (nvrtc, source) = (Nvrtc::find(&Settings::default()).unwrap(), explain(program, Stage::Cuda).unwrap());
    let mut names = BTreeSet::new();
    for architecture in [80, 90] {
        let output = nvrtc.compile(&source, Target::Cubin(architecture), &["--ptxas-options=-v"]);
        let output = output.unwrap_or_else(|error| panic!("{error}\n{program}"));
        assert!(output.code.starts_with(b"\x7fELF"));
        for report in output.log.split("Function properties for ").skip(1) {
            let name = report.lines().next().unwrap();
            let fits = report.contains(" 0 bytes spill stores, 0 bytes spill loads");
            assert!(fits || !name.starts_with("contract"), "for sm_{architecture}, {report}\n{program}");
            names.insert(name.to_owned());
        }
    }
    assert!(names.len() >= source.matches("__global__").count());
    names
}

fn ptx(text: &str) -> String {
    explain(&text.parse().unwrap(), Stage::Ptx).unwrap()
}

/// The program in a file, with the gradients that a comment `# grad:` asks for.
fn read(path: &Path) -> BackendProgram {
    let text = std::fs::read_to_string(path).unwrap();
    let program: BackendProgram = text.parse().unwrap();
    match text.lines().find_map(|line| line.strip_prefix("# grad:")) {
        Some(names) => program.value_and_grad(&names.split(',').map(str::trim).collect::<Vec<_>>()).unwrap(),
        None => program,
    }
}

/// `EINJIT_TEST_PROGRAMS` names another folder of them.
#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn example_programs_compile() {
    let folder = std::env::var_os("EINJIT_TEST_PROGRAMS").map_or(in_repository("benches/programs"), Into::into);
    let mut programs: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect();
    let hmm = read(&in_repository("examples/hmm.ein"));
    programs.push(hmm.stabilize(Stability::LogspaceMax).value_and_grad(&["transition", "emission"]).unwrap());
    for program in programs {
        assert!(!compiles_without_spills(&program).is_empty());
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn every_schedule_compiles() {
    let names = PROGRAMS.iter().flat_map(|(_, text)| compiles_without_spills(&text.parse().unwrap()));
    let kinds: BTreeSet<String> = names.map(|name| name.split('_').next().unwrap().to_owned()).collect();
    assert_eq!(Vec::from_iter(kinds), ["chain", "contract", "loop", "map", "reduce", "scatter", "transpose"]);
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn the_largest_tiles_do_not_spill() {
    for (dtype, subscripts, a, b, more) in [
        ("f32", "ik,kj->ij", "4096, 4096", "4096, 4096", ""),
        ("f32", "ki,jk->ij", "4095, 4093", "4091, 4095", ""),
        ("f16", "ik,kj->ij", "4096, 4096", "4096, 4096", ""),
        ("bf16", "ki,jk->ij", "5001, 4093", "4091, 5001", ""),
        ("f64", "ik,jk->ij", "4096, 4095", "4096, 4095", ""),
        ("f32", "ik,kj->ij", "70000, 40001", "40001, 4096", ""),
        ("f32", "ik,kj->ij", "2048, 2047", "2047, 2048", ", semiring='max'"),
        ("f32", "adbec,efdg->gcfba", "13, 13, 13, 13, 13", "13, 47, 13, 47", ""),
        // These take their extents as arguments.
        ("f32", "ik,kj->ij", "2000, 300", "300, 2000", ""),
        ("f32", "ki,jk->ij", "301, 2001", "2003, 301", ""),
        ("bf16", "ki,jk->ij", "301, 2001", "2003, 301", ""),
        ("f64", "ik,jk->ij", "2001, 301", "2003, 301", ""),
        ("f32", "ik,kj->ij", "2000, 301", "301, 2000", ", semiring='max'"),
        ("f32", "adbec,efdg->gcfba", "13, 9, 13, 11, 12", "11, 47, 9, 43", ""),
        ("f16", "adbec,efdg->gcfba", "13, 9, 13, 11, 12", "11, 47, 9, 43", ""),
    ] {
        let text =
            format!("input a: {dtype}[{a}]\ninput b: {dtype}[{b}]\ny = einsum('{subscripts}', a, b{more})\noutput y");
        assert!(compiles_without_spills(&text.parse().unwrap()).iter().any(|name| name.starts_with("contract")));
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_small_tile_with_a_costly_epilogue_does_not_spill() {
    let text = "input x: f64[257, 9]\ninput w: f64[9, 31]\ninput b: f64[31]\ninput d: f64[257, 31]
                y = maximum(einsum('ri,io->ro', x, w) + b, 0) / d\noutput y";
    assert!(compiles_without_spills(&text.parse().unwrap()).iter().any(|name| name.starts_with("contract")));
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn random_programs_compile() {
    let mut random = Random(crate::settings::seed());
    let kernels = (0..crate::settings::cases(40))
        .map(|_| compiles_without_spills(&Case::generate(&random.choices(), DType::ALL).program).len());
    assert!(kernels.sum::<usize>() > 0);
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn extents_that_are_arguments_cost_no_division_and_no_local_memory() {
    for text in crate::shapes::families() {
        let ptx = explain(&crate::shapes::at_length(&text, 777), Stage::Ptx).unwrap();
        for word in ["div.u", "div.s", "rem.u", "rem.s", ".local"] {
            assert!(!ptx.contains(word), "{word} in {text}");
        }
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn products_use_vector_loads_and_full_precision() {
    let product = ptx("input a: f32[2048, 2048]\ny = einsum('ik,kj->ij', a, a)\noutput y");
    for instruction in ["ld.global.nc.v4", "ld.shared.v4", "st.global.v4", "fma.rn.f32"] {
        assert!(product.contains(instruction), "{instruction}");
    }
    assert!(["tf32", ".ftz", ".local"].iter().all(|word| !product.contains(word)));
    let elementwise = ptx("input a: f32[64]\ny = a * a + a / 3\noutput y");
    assert!(elementwise.contains("mul.rn.f32") && elementwise.contains("div.rn.f32") && !elementwise.contains("fma"));
}
