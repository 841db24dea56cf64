//! A file of named arrays. An array is read only when it is asked for.

use std::io;
use std::path::{Path, PathBuf};

use super::unreadable;
use crate::cli::bad_input;
use crate::{Error, Result, Tensor};

/// An error lists no more of an archive's arrays than this.
const MOST_LISTED: usize = 12;

/// What each format provides.
pub(super) trait Members {
    fn names(&self) -> Vec<String>;
    fn holds(&self, name: &str) -> bool;
    fn read(&mut self, name: &str) -> io::Result<Tensor>;
}

pub(in crate::cli) struct Archive {
    members: Box<dyn Members>,
    path: PathBuf,
}

impl Archive {
    pub(super) fn new(members: impl Members + 'static, path: &Path) -> Self {
        Self { members: Box::new(members), path: path.to_owned() }
    }

    pub fn names(&self) -> Vec<String> {
        self.members.names()
    }

    pub fn holds(&self, name: &str) -> bool {
        self.members.holds(name)
    }

    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        self.members.read(name).map_err(|error| unreadable(format_args!("`{name}` in {}", self.path.display()), error))
    }

    /// The error for an archive that has `nothing` of use. It lists what is there.
    pub fn lacks(&self, nothing: &str) -> Error {
        let mut names = self.names();
        if names.len() > MOST_LISTED {
            names.splice(MOST_LISTED.., ["...".to_owned()]);
        }
        bad_input(format!("{} has {nothing}; it holds [{}]", self.path.display(), names.join(", ")))
    }
}
