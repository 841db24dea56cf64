//! Passes from program to program.

use crate::{Error, ErrorKind, Result, Specialized, Transform};

/// Carries out one transform.
pub(crate) fn apply(_program: Specialized, transform: &Transform) -> Result<Specialized> {
    Err(Error::new(ErrorKind::Unsupported, format!("the transform `{transform}` is not supported")))
}
