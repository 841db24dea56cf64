//! Where NVRTC and the cache of GPU kernels are, according to the environment.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use einjit_runtime::cuda::Settings;

use super::Variable;
use crate::{Options, Result};

const DEFAULT_CACHE_BYTES: u64 = 256 << 20;

/// The major versions of NVRTC to look for, the newest first, each with its folder in NVIDIA's wheels.
const VERSIONS: [(u32, &str); 2] = [(13, "nvidia/cu13"), (12, "nvidia/cuda_nvrtc")];

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the folders that Python imports from, so that NVIDIA's wheels are found there. Only the first call counts.
pub fn set_python_path(folders: Vec<PathBuf>) {
    let _ = PYTHON_PATH.set(folders);
}

pub(crate) fn settings(options: &Options) -> Result<Settings> {
    let cache_bytes = match path("EINJIT_CACHE_BYTES") {
        Some(value) => {
            let variable = Variable { name: "EINJIT_CACHE_BYTES", value: value.display().to_string() };
            variable.value.trim().parse().map_err(|_| variable.expected("a number of bytes"))?
        }
        None => DEFAULT_CACHE_BYTES,
    };
    let caches = path("XDG_CACHE_HOME").or_else(|| path("LOCALAPPDATA")).or_else(|| Some(path("HOME")?.join(".cache")));
    Ok(Settings {
        nvrtc_candidates: path("EINJIT_NVRTC").map_or_else(nvrtc_candidates, |file| vec![file]),
        cache: path("EINJIT_CACHE_DIR").or_else(|| Some(caches?.join("einjit"))),
        cache_bytes,
        threads: options.threads.unwrap_or(1),
    })
}

fn path(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Wheels, then toolkits, then wherever the system looks for libraries.
fn nvrtc_candidates() -> Vec<PathBuf> {
    let environments: Vec<PathBuf> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(path).collect();
    let of_python = PYTHON_PATH.get().into_iter().flatten().filter(|folder| folder.is_absolute()).cloned();
    let packages: Vec<PathBuf> = of_python.chain(environments.iter().flat_map(|root| site_packages(root))).collect();
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(path).chain(environments);
    let toolkits: Vec<PathBuf> = toolkits.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]).collect();

    let mut candidates = Vec::new();
    for (major, wheel) in VERSIONS {
        let name = match cfg!(windows) {
            true => format!("nvrtc64_{major}0_0.dll"),
            false => format!("{DLL_PREFIX}nvrtc{DLL_SUFFIX}.{major}"),
        };
        let roots = packages.iter().map(|folder| folder.join(wheel)).chain(toolkits.iter().cloned());
        let files = roots.flat_map(|root| {
            ["lib", "lib64", "bin", "bin/x86_64", "bin/x64"].map(|folder| root.join(folder).join(&name))
        });
        candidates.extend(files.filter(|file| file.is_file()));
        candidates.push(name.into());
    }
    candidates
}

fn site_packages(environment: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(environment.join("lib")).into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    pythons.map(|python| python.path().join("site-packages"))
}
