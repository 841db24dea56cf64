//! `einjit build`

mod header;

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, RangedU64ValueParser, TypedValueParser};
use cranelift_module::{Linkage, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use einjit_codegen::cpu::position_independent_target;
use einjit_files::Draft;

use crate::cli::arguments::{Job, bytes};
use crate::cli::bad_input;
use crate::embed::{LowerOptions, lower};
use crate::options::MOST_THREADS;
use crate::{Error, ErrorKind, Isa, Options, Result};
use header::Header;

/// Compile a program to an object file and a C header, which need no einjit to run
#[derive(Args)]
#[command(after_help = "Example:\n  einjit build model.ein --set batch=64 -o model.o\n  cc main.c model.o")]
pub(in crate::cli) struct Build {
    #[command(flatten)]
    job: Job,
    /// The object file. The header goes beside it, with .h for .o
    #[arg(short, long, value_name = "FILE", value_parser = object_path())]
    output: PathBuf,
    /// What the C names start with [default: the object file's name]
    #[arg(long, value_parser = identifier)]
    name: Option<String>,
    /// baseline, avx2 or avx512, whether or not this machine has it [default: what `run` uses]
    #[arg(long)]
    isa: Option<Isa>,
    /// The most threads that NAME_run_parallel takes [default: what `run` uses]
    #[arg(long, value_name = "COUNT", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_THREADS as u64))]
    threads: Option<usize>,
    /// Slice einsums until the scratch memory fits in this, such as 128MB or 2GiB
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<usize>,
}

impl Build {
    pub fn execute(self) -> Result<()> {
        let (name, header_path) = (self.name()?, self.output.with_extension("h"));
        let program = self.job.load()?;
        let types = self.job.gather(&program)?.types()?;
        let program =
            program.specialize(&types.iter().map(|(dtype, shape)| (*dtype, &shape[..])).collect::<Vec<_>>())?;
        let (object_draft, header_draft) = (Draft::new(&self.output)?, Draft::new(&header_path)?);

        let defaults = Options::default().resolved()?;
        let isa = self.isa.unwrap_or_else(|| Isa::select(defaults.isa));
        let workers = self.threads.or(defaults.threads).unwrap_or(1);
        let options =
            LowerOptions { memory_limit: self.memory_limit, ..LowerOptions::default().isa(isa).check_cpu(true) };
        let mut module = new_module(&name)?;
        // Each is scheduled for its own number of threads, as the JIT would.
        let serial = lower(&mut module, &format!("{name}_run"), Linkage::Export, &program, &options)?;
        let parallel =
            lower(&mut module, &format!("{name}_run_parallel"), Linkage::Export, &program, &options.workers(workers))?;
        let object = module.finish().emit().map_err(no_object)?;
        let header =
            Header { name: &name, source: &self.job.program, program: &program, isa, workers, serial, parallel };

        // Neither replaces its file before both are complete.
        let drafts = [object_draft.write(|out| out.write_all(&object))?, header_draft.write(|out| header.write(out))?];
        drafts.into_iter().try_for_each(Draft::publish)
    }

    fn name(&self) -> Result<String> {
        let stem = self.output.file_stem().unwrap_or_default().to_string_lossy();
        let unusable = |_| bad_input(format!("`{stem}` cannot start a name in C; choose one, as in `--name model`"));
        self.name.clone().map_or_else(|| identifier(&stem.replace(['-', '.', ' '], "_")).map_err(unusable), Ok)
    }
}

fn new_module(name: &str) -> Result<ObjectModule> {
    let mut builder =
        ObjectBuilder::new(position_independent_target()?, name, default_libcall_names()).map_err(no_object)?;
    // A linker can then drop the entry point that goes unused, with its code and constants.
    builder.per_function_section(true).per_data_object_section(true);
    Ok(ObjectModule::new(builder))
}

fn no_object(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot make an object file: {cause}"))
}

fn object_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.extension().and_then(|extension| extension.to_str()) {
        Some("o" | "obj") => Ok(path),
        _ => Err("the name must end in .o or .obj"),
    })
}

fn identifier(text: &str) -> Result<String, &'static str> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_valid.then(|| text.to_owned()).ok_or("expected an ASCII letter, and then letters, digits or `_`")
}
