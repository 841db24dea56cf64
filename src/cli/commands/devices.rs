//! `einjit devices`

use clap::Args;

use crate::cli::console;
use crate::{Isa, Options, Result};

/// List the devices that programs can run on, and what a GPU lacks
#[derive(Args)]
#[command(after_help = "Example:\n  einjit devices")]
pub(in crate::cli) struct Devices {}

impl Devices {
    pub fn execute(self) -> Result<()> {
        let options = Options::default().resolved()?;
        let (isa, threads) = (Isa::select(options.isa), options.threads.unwrap_or(1));
        let available: Vec<String> = Isa::available().iter().map(Isa::to_string).collect();
        let gpus = gpus(&options)?;
        console::print(|out| {
            let (architecture, available) = (std::env::consts::ARCH, available.join(", "));
            writeln!(out, "cpu  {architecture}; instruction set: {isa} (of {available}); threads: {threads}")?;
            gpus.iter().try_for_each(|line| writeln!(out, "gpu  {line}"))
        })
    }
}

/// A line for each GPU, and one for each thing that is missing.
#[cfg(feature = "cuda")]
fn gpus(options: &Options) -> Result<Vec<String>> {
    use einjit_runtime::cuda::{Gpu, Nvrtc, Target};

    let nvrtc = Nvrtc::find(&crate::options::cuda::settings(options)?);
    let describe = |gpu: &Gpu| {
        let (number, name, architecture) = (gpu.ordinal(), gpu.name(), gpu.architecture());
        let compiler = nvrtc.as_ref().map_or_else(
            |_| "cannot compile".to_owned(),
            |nvrtc| {
                nvrtc
                    .check_target(Target::Cubin(architecture))
                    .map_or_else(|why| why.to_string(), |()| nvrtc.to_string())
            },
        );
        format!(
            "{number}: {name}; sm_{architecture}; {:.0} GiB; {compiler}",
            gpu.memory_bytes() as f64 / f64::from(1 << 30)
        )
    };
    // Without any, asking for the first gives the reason.
    let gpus = (0..Gpu::count().unwrap_or(0).max(1))
        .map(|ordinal| Gpu::get(ordinal).map_or_else(|why| why.to_string(), describe));
    Ok(gpus.chain(nvrtc.as_ref().err().map(ToString::to_string)).collect())
}

#[cfg(not(feature = "cuda"))]
fn gpus(_: &Options) -> Result<Vec<String>> {
    Ok(vec!["no gpu can be used: einjit was built without its `cuda` feature".to_owned()])
}
