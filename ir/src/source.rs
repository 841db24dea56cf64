//! A program's text, kept so that errors can point into it.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use rustc_hash::FxHashMap;

use crate::{Error, ErrorKind, Label};

/// More carets than this point at nothing in particular.
const MOST_CARETS: usize = 4;
/// Longer lines were not written by hand, and drawing them takes many times their size.
const MOST_SHOWN_BYTES: usize = 100_000;
/// Of a message about such lines, which may quote them.
const MOST_SHOWN_CHARACTERS: usize = 500;

/// One whole file, or the lines of another language that a program was built from.
#[derive(Clone, Default)]
pub(crate) struct Source {
    /// Lines end in `\n` alone.
    pub text: String,
    /// They divide the text between them, in order.
    excerpts: Vec<Excerpt>,
    /// The span of each location that it quotes.
    pub quoted: FxHashMap<Location, Span>,
    /// Where each `\n` is, once a line number has been asked for.
    newlines: OnceLock<Vec<usize>>,
}

/// Consecutive lines of one file.
#[derive(Clone, Debug)]
struct Excerpt {
    /// Where they lie in the source's text.
    bytes: Range<usize>,
    file: Arc<str>,
    first_line: usize,
}

/// An expression in a file that einjit does not parse, such as a traced Python function's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    file: Arc<str>,
    first_line: usize,
    lines: Arc<str>,
    bytes: Range<usize>,
}

impl Location {
    /// The expression at `bytes` of the whole `lines` that hold it. They begin at `first_line` of `file`, counted
    /// from 1. A range that does not fit them stands for all.
    pub fn new(file: impl Into<String>, first_line: u32, lines: impl Into<String>, bytes: Range<usize>) -> Self {
        Self { file: file.into().into(), first_line: first_line as usize, lines: lines.into().into(), bytes }
    }

    /// Points `error` at this expression, unless it has a place already.
    pub fn locate(&self, error: Error) -> Error {
        let mut source = Source::default();
        error.at(source.quote(self).map(|span| Place { source: Arc::new(source), span }))
    }
}

impl Source {
    pub fn whole_file(file: &str, text: String) -> Self {
        Self {
            excerpts: vec![Excerpt { bytes: 0..text.len(), file: file.into(), first_line: 1 }],
            text,
            ..Self::default()
        }
    }

    /// Appends the lines of `location`, and returns its span, unless the text has outgrown spans.
    pub fn quote(&mut self, location: &Location) -> Option<Span> {
        let Location { file, first_line, lines, bytes } = location;
        let (offset, bytes) = (self.text.len(), lines.get(bytes.clone()).map_or(0..lines.len(), |_| bytes.clone()));
        let span = Span { start: (offset + bytes.start).try_into().ok()?, end: (offset + bytes.end).try_into().ok()? };
        self.excerpts.push(Excerpt {
            bytes: offset..offset + lines.len(),
            file: file.clone(),
            first_line: *first_line,
        });
        self.text.extend([lines, "\n"]);
        self.newlines.take();
        self.quoted.insert(location.clone(), span);
        Some(span)
    }

    /// The line of its own file that the byte at `offset` is on.
    pub fn line_of(&self, offset: usize) -> usize {
        let newlines = self.newlines.get_or_init(|| self.text.match_indices('\n').map(|(at, _)| at).collect());
        let (before, excerpt) = (|offset| newlines.partition_point(|&at| at < offset), self.excerpt_at(offset));
        excerpt.first_line.saturating_add(before(offset) - before(excerpt.bytes.start))
    }

    fn excerpt_at(&self, offset: usize) -> &Excerpt {
        &self.excerpts[self.excerpts.partition_point(|excerpt| excerpt.bytes.start <= offset) - 1]
    }

    pub fn error(self: &Arc<Self>, kind: ErrorKind, span: Span, message: impl Into<String>) -> Error {
        Error::new(kind, message).at(Some(Place { source: self.clone(), span }))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("excerpts", &self.excerpts).finish_non_exhaustive()
    }
}

/// A range of bytes in a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// From the start of this one to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// An expression in a program's text.
#[derive(Clone, Debug)]
pub struct Place {
    pub(crate) source: Arc<Source>,
    pub(crate) span: Span,
}

impl Place {
    /// Points `error` here, unless it has a place already.
    pub fn locate(&self, error: Error) -> Error {
        error.at(Some(self.clone()))
    }

    pub(crate) fn text(&self) -> &str {
        &self.source.text[self.span.range()]
    }

    pub(crate) fn line_and_column(&self, label: Option<Label>) -> (usize, usize) {
        let start = self.highlights(label)[0].start;
        let column = self.source.text[..start].chars().rev().take_while(|&c| c != '\n').count() + 1;
        (self.source.line_of(start), column)
    }

    /// `file:line`
    pub(crate) fn file_and_line(&self) -> String {
        format!("{}:{}", self.excerpt().file, self.source.line_of(self.span.range().start))
    }

    /// This place, apart from its source.
    pub(crate) fn location(&self) -> Location {
        let (text, span) = (&self.source.text, self.span.range());
        let start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let end = text[span.end..].find('\n').map_or(text.len(), |newline| span.end + newline);
        Location {
            file: self.excerpt().file.clone(),
            first_line: self.source.line_of(span.start),
            lines: text[start..end].into(),
            bytes: span.start - start..span.end - start,
        }
    }

    fn excerpt(&self) -> &Excerpt {
        self.source.excerpt_at(self.span.range().start)
    }

    /// The message, then the lines that it is about. Whoever prints it puts `error: ` in front.
    pub(crate) fn render(&self, message: &str, remark: Option<&str>, label: Option<Label>) -> String {
        let Location { file, lines, .. } = self.location();
        if lines.len() > MOST_SHOWN_BYTES {
            let (line, column) = self.line_and_column(label);
            let cut = if message.chars().nth(MOST_SHOWN_CHARACTERS).is_some() { "..." } else { "" };
            return format!("{message:.MOST_SHOWN_CHARACTERS$}{cut}\n --> {file}:{line}:{column}");
        }
        let highlights = self.highlights(label);
        let last = highlights.len() - 1;
        let Excerpt { bytes, file, first_line } = self.excerpt();
        let highlights = highlights.into_iter().map(|range| range.start - bytes.start..range.end - bytes.start);
        let annotations = (highlights.enumerate())
            .map(|(position, range)| AnnotationKind::Primary.span(range).label(remark.filter(|_| position == last)));
        let snippet = Snippet::source(&self.source.text[bytes.clone()]).line_start(*first_line);
        let snippet = snippet.path(&**file).annotations(annotations);
        let report = Renderer::plain().render(&[Level::ERROR.primary_title(message).element(snippet)]);
        report.strip_prefix("error: ").unwrap_or(&report).to_owned()
    }

    /// Where `label` stands in the subscripts of the einsum that this place covers, or else the whole place.
    fn highlights(&self, label: Option<Label>) -> Vec<Range<usize>> {
        let in_subscripts = label.and_then(|label| {
            let (before, rest) = self.text().split_once(['"', '\''])?;
            let (subscripts, _) = rest.split_once(['"', '\''])?;
            let offset = self.span.start as usize + before.len() + 1;
            let found = subscripts.match_indices(label).map(|(at, text)| offset + at..offset + at + text.len());
            Some(found.take(MOST_CARETS).collect::<Vec<_>>())
        });
        in_subscripts.filter(|ranges| !ranges.is_empty()).unwrap_or_else(|| vec![self.span.range()])
    }
}
