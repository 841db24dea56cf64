//! Einsum subscripts.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::error::bail;
use crate::types::counted;
use crate::{Error, ErrorKind, Result, suggest};

/// The name of an einsum axis.
pub type Label = char;

/// The labels of one operand or of the result, one per axis.
pub type Term = SmallVec<[Label; 6]>;

/// Subscripts in explicit form: any ellipsis is expanded to fresh labels and the output is spelled out.
///
/// A label may repeat in an input (a diagonal) and in the output (zeros off the diagonal). An input's axis of
/// extent 1 stretches to its label's extent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subscripts {
    /// One term per operand.
    pub inputs: Vec<Term>,
    /// The result's term.
    pub output: Term,
}

/// A term as written: its labels, and where among them its `...` stands.
struct WrittenTerm {
    labels: Term,
    ellipsis: Option<usize>,
}

impl Subscripts {
    /// Reads NumPy's notation for operands of the given ranks.
    ///
    /// A label is an ASCII letter or digit, or any character beyond ASCII. An ellipsis that an explicit output
    /// lacks is summed away.
    pub fn parse(text: &str, ranks: &[usize]) -> Result<Self> {
        Self::expand(text, ranks, &|position| format!("operand {position}"))
    }

    /// Like [`Self::parse`], with `describe` naming an operand in errors.
    pub(crate) fn expand(text: &str, ranks: &[usize], describe: &dyn Fn(usize) -> String) -> Result<Self> {
        // Lookalikes are labels like any other, since tools number labels through all of Unicode. They explain a failure.
        Self::expand_terms(text, ranks, describe).map_err(|error| {
            let mut labels = text.chars().filter(|&c| !c.is_ascii() && is_label(c));
            match labels.clone().find_map(|c| Some((c, suggest::in_ascii(c)?))) {
                Some((quote, "\"" | "'")) => error.with_hint(format_args!("`{quote}` counts as a label")),
                Some((lookalike, meant)) => error.with_hint(format_args!("write `{meant}` for `{lookalike}`")),
                None => match labels.find(|c| !c.is_alphanumeric()) {
                    Some(odd) => error.with_hint(format_args!("U+{:04X} counts as a label", u32::from(odd))),
                    None => error,
                },
            }
        })
    }

    fn expand_terms(text: &str, ranks: &[usize], describe: &dyn Fn(usize) -> String) -> Result<Self> {
        let text: String = text.chars().filter(|&c| !is_space(c)).collect();
        let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        // Elsewhere the ranks give a pasted arrow away, but an ellipsis fits any rank.
        if right.is_none() && left.contains("...") && left.contains(|c| suggest::in_ascii(c) == Some("->")) {
            bail!(Syntax, "beside `...`, an arrow can be a label only if a `->` follows");
        }
        let terms = left.split(',').map(WrittenTerm::parse).collect::<Result<Vec<_>>>()?;
        let output = right.map(WrittenTerm::parse).transpose()?;
        if terms.len() != ranks.len() {
            let (terms, operands) = (counted(terms.len(), "term"), counted(ranks.len(), "operand"));
            bail!(Value, "the subscripts have {terms}, but the einsum has {operands}");
        }

        let mut ellipsis_rank = 0;
        for (position, ((term, written), &rank)) in terms.iter().zip(left.split(',')).zip(ranks).enumerate() {
            match rank.checked_sub(term.labels.len()) {
                Some(spare) if spare == 0 || term.ellipsis.is_some() => ellipsis_rank = ellipsis_rank.max(spare),
                _ => {
                    let (labels, axes) = (counted(term.labels.len(), "label"), counted(rank, "axis"));
                    bail!(Value, "the term `{written}` has {labels}, but {} has {axes}", describe(position));
                }
            }
        }

        let mut uses = FxHashMap::<Label, usize>::default();
        for &label in terms.iter().flat_map(|term| &term.labels) {
            *uses.entry(label).or_default() += 1;
        }
        let output = output.unwrap_or_else(|| {
            let mut labels: Term = uses.iter().filter(|&(_, &count)| count == 1).map(|(&label, _)| label).collect();
            labels.sort_unstable();
            WrittenTerm { labels, ellipsis: Some(0) }
        });
        if let Some(&label) = output.labels.iter().find(|label| !uses.contains_key(label)) {
            return Err(unknown_output_label(label));
        }

        let dots: Term = all_labels().filter(|label| !uses.contains_key(label)).take(ellipsis_rank).collect();
        if dots.len() < ellipsis_rank {
            bail!(Value, "no labels are left for the axes under `...`");
        }
        let inputs = terms.into_iter().zip(ranks).map(|(term, rank)| {
            let covered = rank - term.labels.len();
            term.fill(&dots[ellipsis_rank - covered..])
        });
        Ok(Self { inputs: inputs.collect(), output: output.fill(&dots) })
    }

    /// The labels that these subscripts do not use, letters first.
    pub fn fresh_labels(&self) -> impl Iterator<Item = Label> + use<> {
        let used: FxHashSet<Label> = self.inputs.iter().flatten().chain(&self.output).copied().collect();
        all_labels().filter(move |label| !used.contains(label))
    }
}

impl WrittenTerm {
    fn parse(text: &str) -> Result<Self> {
        let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let labels: Term = before.chars().chain(after.unwrap_or("").chars()).collect();
        let Some(&stray) = labels.iter().find(|&&c| !is_label(c)) else {
            return Ok(Self { labels, ellipsis: after.map(|_| before.chars().count()) });
        };
        let message = match stray {
            '.' => format!("the term `{text}` has a `.` that is not part of one `...`"),
            '-' | '>' => format!("the subscripts have a `{stray}` that is not part of one `->`"),
            ',' => format!("the output `{text}` has a comma, but an einsum has one result"),
            _ => format!("`{}` cannot be a label", stray.escape_debug()),
        };
        Err(Error::new(ErrorKind::Syntax, message).about_label(stray))
    }

    fn fill(mut self, dots: &[Label]) -> Term {
        if let Some(position) = self.ellipsis {
            self.labels.insert_from_slice(position, dots);
        }
        self.labels
    }
}

impl fmt::Display for Subscripts {
    /// Writes what [`Subscripts::parse`] reads. A label that the notation cannot hold gets a fresh one.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut fresh, mut renamed) = (self.fresh_labels(), FxHashMap::default());
        let mut spell = |term: &Term| -> String {
            let mut rename = |label| *renamed.entry(label).or_insert_with(|| fresh.next().unwrap_or(label));
            term.iter().map(|&label| if is_label(label) { label } else { rename(label) }).collect()
        };
        let inputs: Vec<String> = self.inputs.iter().map(&mut spell).collect();
        write!(f, "{}->{}", inputs.join(","), spell(&self.output))
    }
}

pub(crate) fn unknown_output_label(label: Label) -> Error {
    Error::new(ErrorKind::Value, format!("the output label `{label}` is in no operand")).about_label(label)
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\u{a0}'
}

fn is_label(c: char) -> bool {
    c.is_ascii_alphanumeric() || !(c.is_ascii() || is_space(c))
}

pub(crate) fn all_labels() -> impl Iterator<Item = Label> {
    ('A'..='Z').chain('a'..='z').chain('À'..=char::MAX)
}

/// `labels` without repeats.
pub fn distinct(labels: impl IntoIterator<Item = Label>) -> Term {
    let mut term = Term::new();
    for label in labels {
        if !term.contains(&label) {
            term.push(label);
        }
    }
    term
}
