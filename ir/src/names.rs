//! The names of values and extents.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::error::bail;

/// Words that mean the same in every program.
const RESERVED: [&str; 5] = ["inf", "nan", "True", "False", "None"];

pub(crate) fn starts_name(c: char) -> bool {
    c == '_' || unicode_ident::is_xid_start(c)
}

pub(crate) fn continues_name(c: char) -> bool {
    unicode_ident::is_xid_continue(c)
}

/// Checks that a program's text can hold `name`.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if RESERVED.contains(&name) {
        bail!(Syntax, "`{name}` is reserved, so it cannot be a name");
    }
    if !name.starts_with(starts_name) || !name.chars().all(continues_name) {
        bail!(Syntax, "`{name}` cannot be a name: use letters, digits and `_`, and do not start with a digit");
    }
    Ok(())
}

/// Hands out distinct names.
#[derive(Default)]
pub(crate) struct UniqueNames {
    /// Each name in use, with the last suffix tried for it.
    taken: FxHashMap<Arc<str>, usize>,
}

impl UniqueNames {
    /// Returns `wanted` if it is free, and else the first free of `wanted_1`, `wanted_2` and so on.
    pub fn claim(&mut self, wanted: &str) -> Arc<str> {
        let mut name: Arc<str> = wanted.into();
        while self.taken.contains_key(&name) {
            let suffix = self.taken.entry(wanted.into()).or_default();
            *suffix += 1;
            name = format!("{wanted}_{suffix}").into();
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}
