//! A program's text, kept so that errors can point into it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::{Error, ErrorKind, Label};

/// More carets than this point at nothing in particular.
const MOST_CARETS: usize = 4;

pub(crate) struct Source {
    pub file: String,
    /// Lines end in `\n` alone.
    pub text: String,
}

impl Source {
    pub fn error(self: &Arc<Self>, kind: ErrorKind, span: Span, message: impl Into<String>) -> Error {
        Error::new(kind, message).at(Some(Place { source: self.clone(), span }))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("file", &self.file).finish_non_exhaustive()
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

#[derive(Clone)]
pub(crate) struct Place {
    pub source: Arc<Source>,
    pub span: Span,
}

impl Place {
    pub fn text(&self) -> &str {
        &self.source.text[self.span.range()]
    }

    pub fn line_and_column(&self, label: Option<Label>) -> (usize, usize) {
        let before = &self.source.text[..self.highlights(label)[0].start];
        (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1)
    }

    /// The message, then the lines that it is about. Whoever prints it puts `error: ` in front.
    pub fn render(&self, message: &str, remark: Option<&str>, label: Option<Label>) -> String {
        let highlights = self.highlights(label);
        let last = highlights.len() - 1;
        let annotations = (highlights.into_iter().enumerate())
            .map(|(position, range)| AnnotationKind::Primary.span(range).label(remark.filter(|_| position == last)));
        let snippet = Snippet::source(&self.source.text).path(&self.source.file).annotations(annotations);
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
