//! The few shapes that the picture is made of. All text goes through here, and is escaped.
//!
//! Styles are attributes, since a style sheet would reach the whole page that the picture is set into.

use std::fmt::{self, Write};

use unicode_width::UnicodeWidthChar;

const FONT_SIZE: usize = 12;
/// No usual monospaced font is wider at that size.
const CELL_WIDTH: f64 = 7.3;

/// A left edge, a top edge, a width and a height.
pub(super) type Area = [usize; 4];

#[derive(Default)]
pub(super) struct Canvas(String);

impl Canvas {
    pub fn rectangle(&mut self, [x, y, width, height]: Area, radius: usize, fill: &str, stroke: &str) {
        self.add(format_args!(
            r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}" fill="{fill}" stroke="{stroke}"/>"#
        ));
    }

    pub fn path(&mut self, commands: &str, fill: &str, stroke: &str) {
        self.add(format_args!(r#"<path d="{commands}" fill="{fill}" stroke="{stroke}" stroke-width="1.4"/>"#));
    }

    /// Writes as much of `text` as fits in `width`, on the baseline `y`.
    pub fn text(&mut self, [x, y, width]: [usize; 3], colour: &str, text: &str) {
        self.add(format_args!(r#"<text x="{x}" y="{y}" fill="{colour}">{}</text>"#, Escaped(&clipped(text, width))));
    }

    /// Gives all that `draw` adds a tooltip.
    pub fn with_tooltip(&mut self, tooltip: &str, draw: impl FnOnce(&mut Self)) {
        self.add(format_args!("<g><title>{}</title>", Escaped(tooltip)));
        draw(self);
        self.add(format_args!("</g>"));
    }

    /// The whole document. Its own white ground keeps it legible on a dark page.
    pub fn finish(self, width: usize, height: usize) -> String {
        let font = format!(r#"font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="{FONT_SIZE}""#);
        let size = format!(r#"width="{width}" height="{height}""#);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} viewBox=\"0 0 {width} {height}\" {font}>\n\
             <rect {size} fill=\"white\"/>\n{}</svg>\n",
            self.0
        )
    }

    fn add(&mut self, element: fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "{element}");
    }
}

pub(super) fn text_width(text: &str) -> usize {
    (text.chars().map(|c| c.width().unwrap_or(1)).sum::<usize>() as f64 * CELL_WIDTH).ceil() as usize
}

fn clipped(text: &str, width: usize) -> String {
    if text_width(text) <= width {
        return text.to_owned();
    }
    let starts = text.char_indices().map(|(end, _)| format!("{}…", &text[..end]));
    starts.take_while(|start| text_width(start) <= width).last().unwrap_or_default()
}

struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            // XML has no way to hold these.
            '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_and_wide_letters_take_two_cells() {
        assert_eq!(Escaped("</text>&\u{ffff}\0é").to_string(), "&lt;/text&gt;&amp;\u{fffd}\u{fffd}é");
        assert_eq!(["abcde", "abcdef", "重み重み"].map(|text| clipped(text, 37)), ["abcde", "abcd…", "重み…"]);
    }
}
