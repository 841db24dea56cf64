//! `einjit devices`

use clap::Args;

use crate::cli::console;
use crate::{Device, Dispatcher, Isa, Options, Result};

/// List the devices that programs can run on
#[derive(Args)]
#[command(after_help = "Example:\n  einjit devices")]
pub(in crate::cli) struct Devices {}

impl Devices {
    pub fn execute(self) -> Result<()> {
        let options = Options::default().resolved()?;
        let (isa, threads) = (Isa::select(options.isa), options.threads.unwrap_or(1));
        let available: Vec<String> = Isa::available().iter().map(Isa::to_string).collect();
        let gpu = match Dispatcher::global().for_device(Device::Gpu) {
            Ok(_) => "available".to_owned(),
            Err(reason) => format!("unavailable: {reason}"),
        };
        console::print(|out| {
            let (architecture, available) = (std::env::consts::ARCH, available.join(", "));
            writeln!(out, "cpu  {architecture}; instruction set: {isa} (of {available}); threads: {threads}")?;
            writeln!(out, "gpu  {gpu}")
        })
    }
}
