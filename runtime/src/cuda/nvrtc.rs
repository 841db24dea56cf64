//! NVIDIA's run-time compiler.
//!
//! `cudarc` would load whichever library has a known name. This loads one by path, so that a pip wheel is found, and
//! one that is too new for the driver is passed over.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use einjit_codegen::cuda::COMPILER_OPTIONS;
use einjit_ir::{Error, ErrorKind, Result};
use libloading::Library;

use super::Settings;
use super::driver::{self, Gpu, unavailable};

/// The oldest that is tested with these kernels' dialect of C++.
const OLDEST_MAJOR: i32 = 12;

type Program = *mut c_void;
type Status = c_int;
type Texts = *const *const c_char;

/// The pair of entry points that give one result of a compilation.
struct Getter {
    size: unsafe extern "C" fn(Program, *mut usize) -> Status,
    bytes: unsafe extern "C" fn(Program, *mut c_char) -> Status,
}

/// What to compile to, for a compute capability such as 90.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// Machine code.
    Cubin(u32),
    /// NVIDIA's portable assembly.
    Ptx(u32),
}

/// A successful compilation.
pub struct Output {
    /// The cubin, or the PTX with a zero byte at its end.
    pub code: Vec<u8>,
    /// Warnings and remarks.
    pub log: String,
}

/// A loaded NVRTC, which any number of threads may use at once.
pub struct Nvrtc {
    path: PathBuf,
    version: (i32, i32),
    architectures: Vec<u32>,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    cubin: Getter,
    ptx: Getter,
    log: Getter,
    _library: Library,
    _builtins: Option<Library>,
}

impl Nvrtc {
    /// The first candidate that loads and that the driver, if there is one, can run the code of.
    pub fn find(settings: &Settings) -> Result<&'static Self> {
        Ok(Self::first(settings, |_| true)?.expect("any that is usable is wanted"))
    }

    /// The first that has machine code for `gpu`. Failing that, the driver translates PTX for an older GPU.
    pub fn for_gpu(gpu: &Gpu, settings: &Settings) -> Result<(&'static Self, Target)> {
        let wanted = gpu.architecture();
        if let Some(nvrtc) = Self::first(settings, |nvrtc| nvrtc.architectures.contains(&wanted))? {
            return Ok((nvrtc, Target::Cubin(wanted)));
        }
        let nvrtc = Self::find(settings)?;
        let older = nvrtc.architectures.iter().copied().filter(|&known| known < wanted).max();
        let advice = "run `pip install nvidia-cuda-nvrtc-cu12`, or set EINJIT_NVRTC to an older one";
        let too_old = || unavailable(format!("{nvrtc} cannot compile for sm_{wanted}; {advice}"));
        Ok((nvrtc, Target::Ptx(older.ok_or_else(too_old)?)))
    }

    /// The first usable candidate that is wanted. It is an error if none is usable.
    fn first(settings: &Settings, is_wanted: impl Fn(&Self) -> bool) -> Result<Option<&'static Self>> {
        static USABLE: Mutex<Vec<&'static Nvrtc>> = Mutex::new(Vec::new());
        let mut usable = USABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = usable.iter().find(|known| is_wanted(known)) {
            return Ok(Some(known));
        }
        let newest = driver::version().ok().map(|(major, _)| major);
        let mut reason = "NVRTC was not found".to_owned();
        for path in &settings.nvrtc_candidates {
            match Self::load(path) {
                Ok(_) if usable.iter().any(|known| known.path == *path) => {}
                Ok(nvrtc) if (OLDEST_MAJOR..=newest.unwrap_or(i32::MAX)).contains(&nvrtc.version.0) => {
                    let nvrtc = Box::leak(Box::new(nvrtc));
                    usable.push(nvrtc);
                    if is_wanted(nvrtc) {
                        return Ok(Some(nvrtc));
                    }
                }
                Ok(nvrtc) if nvrtc.version.0 < OLDEST_MAJOR => reason = format!("{nvrtc} is too old"),
                Ok(nvrtc) => reason = format!("{nvrtc} is too new for a driver of CUDA {}", newest.unwrap_or_default()),
                Err(_) if path.is_file() => reason = format!("{} is not a working NVRTC", path.display()),
                Err(_) => {}
            }
        }
        let wheel = if newest == Some(12) { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        let missing = format!("{reason}; run `pip install {wheel}`, or set EINJIT_NVRTC to the library's file");
        if usable.is_empty() { Err(unavailable(missing)) } else { Ok(None) }
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the libraries are what the user installed as NVRTC, these are the signatures in nvrtc.h, and the
        // pointers live no longer than the library. The list of architectures has the length that it asks for.
        unsafe {
            let library = Library::new(path)?;
            let getter = |name: &str| {
                let (size, bytes) = (format!("nvrtcGet{name}Size"), format!("nvrtcGet{name}"));
                Ok(Getter { size: *library.get(size.as_bytes())?, bytes: *library.get(bytes.as_bytes())? })
            };
            type Query = unsafe extern "C" fn(*mut c_int) -> Status;
            let (mut version, mut count) = ((0, 0), 0);
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status>(b"nvrtcVersion")?(
                &mut version.0,
                &mut version.1,
            );
            library.get::<Query>(b"nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count.max(0) as usize];
            library.get::<Query>(b"nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            Ok(Self {
                path: path.to_owned(),
                version,
                architectures: architectures.into_iter().map(c_int::unsigned_abs).collect(),
                create: *library.get(b"nvrtcCreateProgram")?,
                compile: *library.get(b"nvrtcCompileProgram")?,
                destroy: *library.get(b"nvrtcDestroyProgram")?,
                cubin: getter("CUBIN")?,
                ptx: getter("PTX")?,
                log: getter("ProgramLog")?,
                _library: library,
                // NVRTC opens this by name, and the one in 13.0's wheel does not look in its own folder.
                _builtins: Library::new(path.with_file_name(builtins_name(version)).as_path()).ok(),
            })
        }
    }

    /// Everything but the source that decides what [`Self::compile`] gives.
    pub(super) fn identity(&self, target: Target) -> String {
        format!("{self} {}", options(target, &[]).join(" "))
    }

    /// Compiles `source` with the options that generated code needs, and `extra` ones.
    pub fn compile(&self, source: &str, target: Target, extra: &[&str]) -> Result<Output> {
        let text =
            |text: &str| CString::new(text).map_err(|_| Error::new(ErrorKind::Value, "NVRTC takes no zero byte"));
        let source = text(source)?;
        let options = options(target, extra).iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let getter = if matches!(target, Target::Cubin(_)) { &self.cubin } else { &self.ptx };
        let mut program = null_mut();
        // SAFETY: every text ends in zero and outlives the program, which is read only after it is created.
        let (status, code, log) = unsafe {
            match (self.create)(&mut program, source.as_ptr(), c"einjit.cu".as_ptr(), 0, null(), null()) {
                0 => {
                    let status = (self.compile)(program, pointers.len() as c_int, pointers.as_ptr());
                    let results = (status, getter.read(program), self.log.read(program));
                    (self.destroy)(&mut program);
                    results
                }
                status => (status, None, None),
            }
        };
        let log = String::from_utf8_lossy(&log.unwrap_or_default()).trim_end_matches(['\0', '\n']).to_owned();
        match code {
            Some(code) if status == 0 => Ok(Output { code, log }),
            _ => {
                Err(Error::new(ErrorKind::Internal, format!("{self} fails on a kernel, with status {status}:\n{log}")))
            }
        }
    }
}

fn builtins_name((major, minor): (i32, i32)) -> String {
    match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    }
}

fn options(target: Target, extra: &[&str]) -> Vec<String> {
    let architecture = match target {
        Target::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
        Target::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
    };
    // By default it lifts the whole process's limit on stacks while it works, and children that start then inherit that.
    let own = [architecture, "--modify-stack-limit=false".to_owned()];
    COMPILER_OPTIONS.iter().chain(extra).map(|&option| option.to_owned()).chain(own).collect()
}

impl Getter {
    /// # Safety
    /// `program` is alive.
    unsafe fn read(&self, program: Program) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise, and the buffer has the size that NVRTC asks for.
        unsafe {
            ((self.size)(program, &mut size) == 0 && size > 0).then_some(())?;
            let mut bytes = vec![0_u8; size];
            ((self.bytes)(program, bytes.as_mut_ptr().cast()) == 0).then_some(bytes)
        }
    }
}

impl std::fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "NVRTC {}.{} ({})", self.version.0, self.version.1, self.path.display())
    }
}
