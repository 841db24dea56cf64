//! The `einjit` command on the stand-in GPU.

use std::fs;
use std::process::Command;

use crate::emulation::{emulated, outcome, stand_in};

fn einjit(line: &str) -> Command {
    let mut command = emulated(env!("CARGO_BIN_EXE_einjit"));
    command.args(line.split_whitespace());
    command
}

fn succeeds(command: &mut Command) -> String {
    let (status, text) = outcome(command);
    assert_eq!(status, Some(0), "{command:?}: {text}");
    text
}

const RUN_EXAMPLE: &str = "run examples/hmm.ein --random 0 --device gpu";

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn the_differential_suite_passes() {
    let (cases, seed) = (crate::settings::cases(80), crate::settings::seed());
    let text = succeeds(&mut einjit(&format!("selftest --device gpu --cases {cases} --seed {seed}")));
    assert!(text.contains("match the interpreter on the gpu"), "{text}");
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn the_example_and_its_gradients_match_the_interpreter_in_every_kind_of_mode() {
    let cache = tempfile::tempdir().unwrap();
    for mode in ["unstable", "scaled_max", "logspace_max"] {
        let mut command = einjit(&format!("{RUN_EXAMPLE} --check --stability {mode} --grad transition,emission"));
        let text = succeeds(command.env_remove("EINJIT_CACHE_BYTES").env("EINJIT_CACHE_DIR", cache.path()));
        assert_eq!(text.matches("matches the interpreter").count(), 3, "{text}");
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn planted_faults_are_caught() {
    for (text, fault, symptom) in [
        ("__syncthreads();", "", "elements are wrong"),
        ("row < given", "row <= given", "AddressSanitizer: heap-buffer-overflow"),
        ("owned &= owned - 1", "owned = 0", "elements are wrong"),
        ("term < given", "term + 1 < given", "elements are wrong"),
        ("+ x) >> shift", "+ x + 1) >> shift", "elements are wrong"),
        ("load<4>(&x", "load<4>(1 + &x", "misaligned address"),
    ] {
        let mut command = einjit("selftest --device gpu --cases 0");
        let (status, said) = outcome(command.env("STANDIN_REPLACE", text).env("STANDIN_WITH", fault));
        assert!(status != Some(0) && said.contains(symptom), "with `{fault}` for `{text}`: {said}");
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn planted_faults_in_short_blocks_and_small_loops_are_caught() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), "input x: f32[211, 100]\noutput softmax(x, axis=1)");
    let scan = "input x: f32[9, 100]\ndef step(h, row):\nh = flip(h, 0) + row\nreturn h, h
                last, all = scan(step, select(x, 0, 0), x)\noutput all";
    for (program, text, fault, symptom) in [
        (rows, "is_last ?", "false ?", "AddressSanitizer: heap-buffer-overflow"),
        (scan, "for (; g1 <", "for (; g1 + 1 <", "elements are wrong"),
        (scan, "__syncthreads();", "", "elements are wrong"),
    ] {
        let path = folder.path().join("case.ein");
        fs::write(&path, program).unwrap();
        succeeds(einjit("selftest --device gpu").arg(&path));
        let mut command = einjit("selftest --device gpu");
        let (status, said) = outcome(command.arg(&path).env("STANDIN_REPLACE", text).env("STANDIN_WITH", fault));
        assert!(status != Some(0) && said.contains(symptom), "with `{fault}` for `{text}`: {said}");
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn what_is_missing_is_named_and_falls_back_with_one_warning() {
    for (variable, value, words) in [
        ("STANDIN_DEVICES", "0", "the CUDA driver sees none"),
        ("STANDIN_DRIVER_VERSION", "11080", "the driver is for CUDA 11; install"),
        (
            "STANDIN_DRIVER_VERSION",
            "12040",
            "too new for a driver of CUDA 12; run `pip install nvidia-cuda-nvrtc-cu12`",
        ),
        ("STANDIN_NVRTC_MAJOR", "11", "is too old; run `pip install nvidia-cuda-nvrtc`"),
        ("STANDIN_ARCHITECTURE", "61", "cannot compile for sm_61; run `pip install nvidia-cuda-nvrtc-cu12`"),
        ("EINJIT_NVRTC", "/no/such/file", "NVRTC was not found"),
        ("EINJIT_NVRTC", "README.md", "is not a working NVRTC"),
    ] {
        let listing = succeeds(einjit("devices").env(variable, value));
        assert!(listing.contains(words), "{listing}");
        let (status, text) = outcome(einjit(RUN_EXAMPLE).env(variable, value));
        assert!(status == Some(1) && text.starts_with("error: ") && text.contains(words), "{text}");
        let text = succeeds(einjit(RUN_EXAMPLE).env(variable, value).env_remove("EINJIT_FALLBACK"));
        assert!(
            text.matches("warning").count() == 1 && text.contains(words) && text.contains("log_likelihood"),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_driver_without_the_entry_points_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(stand_in("libnvrtc.so"), folder.path().join("libcuda.so.1")).unwrap();
    let listing = succeeds(einjit("devices").env("LD_LIBRARY_PATH", folder.path()));
    assert!(listing.contains("the CUDA driver lacks cu"), "{listing}");
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_toolkits_stub_does_not_hide_the_driver() {
    let stubs = tempfile::tempdir().unwrap();
    fs::copy(stand_in("libnvrtc.so"), stubs.path().join("libcuda.so")).unwrap();
    let folders = std::env::join_paths([stubs.path(), &stand_in("")]).unwrap();
    assert!(succeeds(einjit("devices").env("LD_LIBRARY_PATH", folders)).contains("Stand-in for tests"));
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn each_gpu_gets_an_nvrtc_that_serves_it() {
    let toolkit = tempfile::tempdir().unwrap();
    fs::create_dir(toolkit.path().join("lib")).unwrap();
    for major in [12, 13] {
        fs::copy(stand_in("libnvrtc.so"), toolkit.path().join(format!("lib/libnvrtc.so.{major}"))).unwrap();
    }
    // Neither knows the last, which gets PTX.
    for (architecture, chosen) in [("61", "NVRTC 12"), ("80", "NVRTC 13"), ("120", "NVRTC 13")] {
        let run = |line: &str| {
            let mut command = einjit(line);
            command.env_remove("EINJIT_NVRTC").env_remove("VIRTUAL_ENV").env("CUDA_HOME", toolkit.path());
            succeeds(command.env("STANDIN_ARCHITECTURE", architecture))
        };
        assert!(run("devices").contains(chosen));
        assert!(
            run("run tests/plans/cases/softmax.ein --random 0 --device gpu --check")
                .contains("matches the interpreter")
        );
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn tensor_cores_are_used_only_where_they_exist_and_pass_the_probe() {
    const PRODUCT: &str = "run tests/plans/cases/half.ein --random 0 --device gpu --check";
    let succeeds_with = |architecture: &str, text: &str, fault: &str| {
        let mut command = einjit(PRODUCT);
        command.env("STANDIN_ARCHITECTURE", architecture).env("STANDIN_REPLACE", text).env("STANDIN_WITH", fault);
        outcome(&mut command).0 == Some(0)
    };
    // Only tensor cores take 32 terms a turn, and the probe has one turn. So this fault shows that they are used.
    assert!(succeeds_with("80", "", "") && !succeeds_with("80", "turn * 32 + k", "turn / 2 * 32 + k"));
    // A misread layout, in either type or either direction, fails the probe.
    for (text, fault) in [("load_squares<true>", "load_squares<false>"), ("multiply_f16(", "multiply_bf16(")] {
        assert!(succeeds_with("80", text, fault), "{fault}");
    }
    assert!(succeeds_with("75", "turn * 32 + k", "turn / 2 * 32 + k"));
}

#[test]
fn a_run_on_the_cpu_looks_for_no_cuda_library() {
    let searches = |device| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_einjit"));
        command.arg("run").arg(crate::in_repository("examples/hmm.ein")).args(["--random", "0", "--device", device]);
        outcome(command.env("LD_DEBUG", "libs")).1.contains("libcuda")
    };
    assert_eq!([searches("cpu"), searches("gpu")], [false, true]);
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn cached_kernels_need_no_compiler_and_are_keyed_by_architecture() {
    let cache = tempfile::tempdir().unwrap();
    let run = |variables: &[(&str, &str)]| {
        let mut command = einjit(RUN_EXAMPLE);
        outcome(
            command
                .env_remove("EINJIT_CACHE_BYTES")
                .env("EINJIT_CACHE_DIR", cache.path())
                .envs(variables.iter().copied()),
        )
    };
    // With this, every compilation fails.
    let broken = ("STANDIN_REPLACE", "typedef");
    let first = run(&[]);
    assert_eq!((first.0, &run(&[broken])), (Some(0), &first));
    assert_eq!(run(&[broken, ("STANDIN_ARCHITECTURE", "90")]).0, Some(1));

    let path = fs::read_dir(cache.path()).unwrap().next().unwrap().unwrap().path();
    fs::write(&path, &fs::read(&path).unwrap()[..5000]).unwrap();
    assert_eq!((run(&[broken]).0, run(&[])), (Some(1), first));
}
