//! Matching files and `--set` to a program's inputs and extents.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use einjit_files::ArrayFile;
use einjit_ir::Shape;
use einjit_ir::internal::unknown_name;

use super::{bad_input, random};
use crate::{BackendProgram, DType, Extent, Result, Tensor, Value};

/// What the command line gives for a program's inputs.
pub(super) struct Inputs<'a> {
    program: &'a BackendProgram,
    /// One slot per input.
    arrays: Vec<Option<Tensor>>,
    lengths: HashMap<&'a str, usize>,
}

impl<'a> Inputs<'a> {
    pub fn gather(program: &'a BackendProgram, arguments: &[PathBuf], settings: &'a [(String, usize)]) -> Result<Self> {
        let mut inputs = Self { program, arrays: vec![None; program.inputs().len()], lengths: HashMap::new() };
        inputs.read_files(arguments)?;
        inputs.bind_extents(settings)?;
        Ok(inputs)
    }

    /// The type and shape of each input: its array's, or else as declared.
    pub fn types(&self) -> Result<Vec<(DType, Shape)>> {
        let type_of = |(&input, array): (&Value, &Option<Tensor>)| {
            if let Some(array) = array {
                return Ok((array.dtype(), array.shape().into()));
            }
            let ty = &self.program.instruction(input).ty;
            let length = |extent: &Extent| {
                extent.known().or_else(|| self.lengths.get(&*extent.to_string()).copied()).ok_or_else(|| {
                    let message =
                        format!("the extent `{extent}` has no length; give it one, as in `--set {extent}=64`");
                    self.program.locate(input, bad_input(message))
                })
            };
            Ok((ty.dtype, ty.extents.iter().map(length).collect::<Result<_>>()?))
        };
        self.program.inputs().iter().zip(&self.arrays).map(type_of).collect()
    }

    /// Every input's array. Those that no file gives are drawn from `seed`.
    pub fn into_arrays(self, seed: Option<u64>) -> Result<Vec<Tensor>> {
        let mut slots = self.program.inputs().iter().zip(self.program.input_names()).zip(&self.arrays);
        match (slots.find(|(_, array)| array.is_none()), seed) {
            (None, _) => Ok(self.arrays.into_iter().flatten().collect()),
            (Some(_), Some(seed)) => random::fill_in(self.program, &self.types()?, self.arrays, seed),
            (Some(((&input, name), _)), None) => {
                let message = format!("no array is given for `{name}`; pass `{name}=FILE.npy`, or `--random SEED`");
                Err(self.program.locate(input, bad_input(message)))
            }
        }
    }

    /// A file for one input wins over an archive that also holds it.
    fn read_files(&mut self, arguments: &[PathBuf]) -> Result<()> {
        let program = self.program;
        let positions: HashMap<&str, usize> = program.input_names().zip(0..).collect();
        let position_of =
            |name: &str| positions.get(name).copied().ok_or_else(|| unknown_name("input", name, program.input_names()));
        let twice = |name: &str| bad_input(format!("the input `{name}` is given twice"));
        let mut archives = Vec::new();
        for argument in arguments {
            let (position, name, array) = match split_name(argument) {
                Some((name, path)) => (position_of(name)?, name, ArrayFile::open(path)?.array_for(name)?),
                None => match ArrayFile::open(argument)? {
                    ArrayFile::Archive(archive) => {
                        archives.push(archive);
                        continue;
                    }
                    ArrayFile::Single(array) => {
                        let stem = argument.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
                        let unnamed =
                            |_| bad_input(format!("say which input {0} is, as in `NAME={0}`", argument.display()));
                        (position_of(stem).map_err(unnamed)?, stem, array)
                    }
                },
            };
            if self.arrays[position].replace(array).is_some() {
                return Err(twice(name));
            }
        }

        let explicit: Vec<bool> = self.arrays.iter().map(Option::is_some).collect();
        for mut archive in archives {
            if !program.input_names().any(|name| archive.holds(name)) {
                return Err(archive.lacks("no array named after an input"));
            }
            for (position, name) in program.input_names().enumerate() {
                if !explicit[position]
                    && archive.holds(name)
                    && self.arrays[position].replace(archive.read(name)?).is_some()
                {
                    return Err(twice(name));
                }
            }
        }
        Ok(())
    }

    fn bind_extents(&mut self, settings: &'a [(String, usize)]) -> Result<()> {
        let program = self.program;
        let named_axes = |input: Value| {
            let extents = program.instruction(input).ty.extents.iter().enumerate();
            extents.filter_map(
                |(axis, extent)| if let Extent::Named(name) = extent { Some((axis, &**name)) } else { None },
            )
        };
        let declared = program.inputs().iter().flat_map(|&input| named_axes(input)).map(|(_, name)| name);
        let mut set = HashMap::new();
        for (name, length) in settings {
            if !declared.clone().any(|declared| declared == name) {
                return Err(unknown_name("extent", name, declared));
            }
            set.insert(&**name, *length);
        }
        for (&input, array) in program.inputs().iter().zip(&self.arrays) {
            // Specializing reports every other way in which an array does not fit.
            for (name, &length) in
                named_axes(input).filter_map(|(axis, name)| Some((name, array.as_ref()?.shape().get(axis)?)))
            {
                if let Some(wanted) = set.get(name).filter(|&&wanted| wanted != length) {
                    let message = format!("`{name}` is set to {wanted}, but is {length} in the array for this input");
                    return Err(program.locate(input, bad_input(message)));
                }
                self.lengths.entry(name).or_insert(length);
            }
        }
        self.lengths.extend(set);
        Ok(())
    }
}

/// Splits `name=path`, unless the whole argument is a file.
fn split_name(argument: &Path) -> Option<(&str, &Path)> {
    let (name, path) = argument.to_str().filter(|_| !argument.exists())?.split_once('=')?;
    Some((name, Path::new(path)))
}
