//! Errors for misspelt names and pasted characters.

use crate::types::comma_separated;
use crate::{Error, ErrorKind, Result};

/// Comparing names costs the product of their lengths, and nobody types a longer one.
const LONGEST_COMPARED: usize = 64;

/// What word processors, typeset papers and East Asian keyboards make of ASCII.
const LOOKALIKES: [(&str, &str); 17] = [
    ("“”„«»″", "\""),
    ("‘’‚´`′", "'"),
    ("−–—‐‑", "-"),
    ("×·∗", "*"),
    ("÷", "/"),
    ("≤", "<="),
    ("≥", ">="),
    ("≠", "!="),
    ("←＝", "="),
    ("→⟶⇒⟹↦➔➜", "->"),
    ("…⋯", "..."),
    ("∞", "inf"),
    ("，、", ","),
    ("：", ":"),
    ("；", ";"),
    ("（", "("),
    ("）", ")"),
];

/// What someone who pasted `c` would have typed.
pub(crate) fn in_ascii(c: char) -> Option<&'static str> {
    LOOKALIKES.iter().find(|(lookalikes, _)| lookalikes.contains(c)).map(|&(_, meant)| meant)
}

/// The error for a `name` that is none of the `known` ones. It suggests the closest, if one is close.
pub fn unknown_name<'a>(noun: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = Error::new(ErrorKind::Value, format!("unknown {noun} `{name}`"));
    match closest(name, known) {
        // The two may look the same.
        Some(meant) if has_combining_accent(name) != has_combining_accent(meant) => {
            error.with_hint(format_args!("did you mean `{meant}`? In one of them an accent is a character of its own"))
        }
        Some(meant) => error.with_hint(format_args!("did you mean `{meant}`?")),
        None => error,
    }
}

/// Finds `text` among a few choices, and lists them if it is not there.
pub(crate) fn choose<T: Copy>(noun: &str, text: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T> {
    choices.iter().copied().find(|&choice| name(choice) == text).ok_or_else(|| {
        let names = choices.iter().map(|&choice| name(choice));
        let guess = closest(text, names.clone()).map(|meant| format!(" (did you mean `{meant}`?)")).unwrap_or_default();
        Error::new(
            ErrorKind::Value,
            format!("unknown {noun} `{text}`{guess}; the choices are {}", comma_separated(names)),
        )
    })
}

fn has_combining_accent(name: &str) -> bool {
    name.contains(|c| ('\u{300}'..='\u{36f}').contains(&c))
}

fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > LONGEST_COMPARED {
        return None;
    }
    let (name, allowed) = (name.to_lowercase(), (name.chars().count() + 1) / 3);
    let comparable = known.into_iter().filter(|candidate| candidate.len() <= LONGEST_COMPARED);
    let scored = comparable.map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate));
    scored.filter(|&(distance, _)| distance <= allowed).min().map(|(_, candidate)| candidate)
}
