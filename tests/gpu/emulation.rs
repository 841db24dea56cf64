//! Processes whose GPU is the stand-in.

use std::ffi::{CStr, OsStr, c_char, c_long, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use einjit::BackendProgram;
use einjit::internal::selftest::{Case, check_on_gpu};

use crate::in_repository;

static STAND_INS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("standin");
    assert!(Command::new(in_repository("tests/gpu/standin/build")).arg(&folder).status().unwrap().success());
    folder
});

static SANITIZERS: LazyLock<String> = LazyLock::new(|| {
    let find = |name| Command::new("g++").arg(format!("-print-file-name={name}")).output().unwrap().stdout;
    ["libasan.so", "libubsan.so"].map(|name| String::from_utf8(find(name)).unwrap().trim().to_owned()).join(" ")
});

pub fn stand_in(name: &str) -> PathBuf {
    STAND_INS.join(name)
}

/// `program` with the stand-ins and the sanitizers, and without fallback or a cache of kernels.
pub fn emulated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(in_repository("")).env("LD_PRELOAD", &*SANITIZERS).env("ASAN_OPTIONS", "detect_leaks=0");
    command.env("LD_LIBRARY_PATH", &*STAND_INS).env("EINJIT_NVRTC", stand_in("libnvrtc.so"));
    command.env("EINJIT_CACHE_BYTES", "0").env("EINJIT_FALLBACK", "0");
    command
}

/// The exit status, and all that it printed.
pub fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// Runs `test` in a new process that has the stand-ins, since sanitizers must be there from the start.
pub fn with_stand_ins(test: impl FnOnce()) {
    if std::env::var_os("EINJIT_TEST_EMULATED").is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = emulated(std::env::current_exe().unwrap());
    let (status, text) =
        outcome(command.args([&name, "--exact", "--include-ignored"]).env("EINJIT_TEST_EMULATED", "1"));
    assert!(status == Some(0) && text.contains("1 passed"), "{text}");
}

fn symbol(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: the library is a stand-in, and both names end in zero.
    let symbol = unsafe { libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!symbol.is_null());
    symbol
}

/// How often the stand-in driver's entry point `name` has been called.
pub fn calls(name: &CStr) -> c_long {
    let symbol = symbol(c"libcuda.so.1", c"standin_calls");
    // SAFETY: this is the function's signature.
    unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(*const c_char) -> c_long>(symbol)(name.as_ptr()) }
}

/// How many functions the stand-in for NVRTC has compiled.
pub fn compilations() -> c_long {
    let symbol = symbol(c"libnvrtc.so", c"standin_compilations");
    // SAFETY: this is the function's signature.
    unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> c_long>(symbol)() }
}

/// Checks `program` as the self-test does, on row-major inputs.
pub fn matches_the_interpreter(program: &BackendProgram) {
    let tally = check_on_gpu(&Case::around(program, &[])).unwrap_or_else(|failure| panic!("{failure}\n{program}"));
    assert!(2 * tally.decisive > tally.elements, "{tally:?} says too little of\n{program}");
}
