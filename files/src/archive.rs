//! What `.npz` and `.safetensors` files have in common.

use std::io;
use std::path::{Path, PathBuf};

use einjit_ir::{Error, ErrorKind, Result};
use einjit_runtime::Tensor;

use super::unreadable;

/// An error lists no more of an archive's arrays than this.
const MOST_LISTED: usize = 12;

/// What each format provides.
pub(crate) trait Members {
    fn names(&self) -> Vec<String>;
    fn holds(&self, name: &str) -> bool;
    fn read(&mut self, name: &str) -> io::Result<Tensor>;
}

/// A file of named arrays. An array is read only when it is asked for.
pub struct Archive {
    members: Box<dyn Members>,
    path: PathBuf,
}

impl Archive {
    pub(crate) fn new(members: impl Members + 'static, path: &Path) -> Self {
        Self { members: Box::new(members), path: path.to_owned() }
    }

    /// The arrays, in the order of the file.
    pub fn names(&self) -> Vec<String> {
        self.members.names()
    }

    /// Whether there is an array called `name`.
    pub fn holds(&self, name: &str) -> bool {
        self.members.holds(name)
    }

    /// Reads the array called `name`.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        self.members.read(name).map_err(|error| unreadable(format_args!("`{name}` in {}", self.path.display()), error))
    }

    /// The error for an archive that has `nothing` of use. It lists what is there.
    pub fn lacks(&self, nothing: &str) -> Error {
        let mut names = self.names();
        if names.len() > MOST_LISTED {
            names.splice(MOST_LISTED.., ["...".to_owned()]);
        }
        let (path, names) = (self.path.display(), names.join(", "));
        Error::new(ErrorKind::Value, format!("{path} has {nothing}; it holds [{names}]"))
    }
}
