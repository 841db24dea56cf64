//! What one row says: its operations and loops, the inputs and outputs that it touches, and its share of the work.

use std::collections::BTreeSet;

use einjit_codegen::description::{ArrayKind, Description, Kernel};

use super::canvas::{Canvas, text_width};
use super::rows::{Kind, Row};
use super::wires::Wire;
use super::{FAINT, INK, LINE, ORANGE};
use crate::explain::totals;
use crate::explain::units::scaled;

/// The columns, each as its distance from the card's left edge and its width.
const NAME: [usize; 2] = [8, 46];
const OPERATIONS: [usize; 2] = [56, 430];
const SOURCE_LINE: [usize; 2] = [492, 74];
const TAGS: [usize; 2] = [570, 118];
const BARS: [usize; 2] = [696, 150];
pub(super) const WIDTH: usize = 854;

const PADDING: usize = 5;
/// A longer list ends in a count of the rest. The tooltip has all operations.
const MOST_LINES: usize = 5;

const INPUT: &str = "#e4e8ec";
const OUTPUT: &str = "#b7f0c1";
const UNWIRED: &str = "#ffe2c7";

pub(super) struct Entry<'a> {
    pub row: &'a Row,
    name: String,
    /// Each with the line of the program that it comes from.
    operations: Vec<(String, Option<usize>)>,
    remark: String,
    tooltip: String,
    /// Each with its colour.
    tags: Vec<(String, &'static str)>,
    /// Of the whole program's flops and bytes.
    shares: [f64; 2],
}

impl<'a> Entry<'a> {
    pub fn all(description: &Description, rows: &'a [Row], wires: &[Wire]) -> Vec<Self> {
        let (flops, bytes) = totals(description);
        let entry = |(number, row): (usize, &'a Row)| {
            let (kernels, first) = (&description.kernels[row.kernels.clone()], row.kernels.start);
            let unwired = wires.iter().filter(|wire| wire.lane.is_none() && wire.readers.contains(&number));
            let sources: BTreeSet<usize> = unwired.map(|wire| rows[wire.ends().0].kernels.start).collect();
            let mut tags = caller_arrays(description, kernels);
            tags.extend(sources.into_iter().map(|source| (format!("← k{source}"), UNWIRED)));
            let (operations, remark, tooltip) = match row.kind {
                Kind::Kernel => describe_kernel(&kernels[0]),
                Kind::Repeats { period } => {
                    let body = if period == 1 { String::new() } else { format!("k{} to ", first - period) };
                    let times = match kernels.len() / period {
                        1 => "once more".to_owned(),
                        times => format!("{times} more times"),
                    };
                    describe_fold(format!("⋮ like {body}k{}, {times}", first - 1), row)
                }
                Kind::Minor => describe_fold(format!("⋮ {} minor kernels", kernels.len()), row),
            };
            let operations = abridged(operations, MOST_LINES, |rest| (rest, None));
            Self {
                tags: abridged(tags, operations.len() + 1, |rest| (rest, "none")),
                shares: [row.flops / flops.max(1.0), row.bytes / bytes.max(1.0)],
                name: format!("k{first}"),
                row,
                operations,
                remark,
                tooltip,
            }
        };
        rows.iter().enumerate().map(entry).collect()
    }

    pub fn height(&self) -> usize {
        2 * PADDING + LINE * (self.operations.len() + 1)
    }

    pub fn draw(&self, canvas: &mut Canvas, left: usize, top: usize) {
        let cell = |[x, width]: [usize; 2], line: usize| [left + x, top + PADDING + LINE * line + 12, width];
        canvas.with_tooltip(&self.tooltip, |canvas| {
            canvas.text(cell(NAME, 0), FAINT, &self.name);
            for (line, (operation, source_line)) in self.operations.iter().enumerate() {
                canvas.text(cell(OPERATIONS, line), INK, operation);
                if let Some(source_line) = source_line {
                    canvas.text(cell(SOURCE_LINE, line), FAINT, &format!("line {source_line}"));
                }
            }
            canvas.text(cell([OPERATIONS[0], TAGS[0] - OPERATIONS[0] - 4], self.operations.len()), FAINT, &self.remark);
            for (line, (tag, colour)) in self.tags.iter().enumerate() {
                let [x, y, width] = cell(TAGS, line);
                canvas.rectangle([x, y - 11, width.min(text_width(tag) + 10), LINE - 1], 7, colour, "none");
                canvas.text([x + 5, y, width - 10], INK, tag);
            }
            let bars = [(scaled(self.row.flops, "FLOP"), "#8250df"), (scaled(self.row.bytes, "B"), ORANGE)];
            for (line, ((amount, colour), share)) in bars.iter().zip(self.shares).enumerate() {
                let [x, y, width] = cell(BARS, line);
                let (label, track) = (width / 2 + 2, width / 2 - 4);
                canvas.text([x, y, label], FAINT, amount);
                canvas.rectangle([x + label + 2, y - 8, track, 8], 0, "#e1e6eb", "none");
                canvas.rectangle([x + label + 2, y - 8, (share * track as f64).ceil() as usize, 8], 0, colour, "none");
            }
        });
    }
}

/// A row's operations, the remark below them, and its tooltip.
type Words = (Vec<(String, Option<usize>)>, String, String);

fn describe_kernel(kernel: &Kernel) -> Words {
    let mut operations: Vec<_> =
        kernel.operations.iter().map(|one| (format!("{} = {}", one.name, one.expression), one.line)).collect();
    if operations.is_empty() {
        operations.push((kernel.title.clone(), None));
    }
    let details = [&kernel.formula, &kernel.operands, &kernel.schedule];
    let tooltip: Vec<&str> = operations.iter().map(|(text, _)| text).chain(details).map(String::as_str).collect();
    let tooltip = tooltip.join("\n");
    (operations, format!("{}: {}", kernel.loops, kernel.formula.trim_start_matches("x0 <- ")), tooltip)
}

fn describe_fold(summary: String, row: &Row) -> Words {
    let range = format!("k{} to k{}", row.kernels.start, row.kernels.end - 1);
    (vec![(summary, None)], range.clone(), range)
}

/// A tag for each output that `kernels` write, and each input that they read.
fn caller_arrays(description: &Description, kernels: &[Kernel]) -> Vec<(String, &'static str)> {
    let written: BTreeSet<usize> = kernels.iter().map(|kernel| kernel.writes).collect();
    let read: BTreeSet<usize> = kernels.iter().flat_map(|kernel| kernel.reads.iter().copied()).collect();
    let tags = |arrays: BTreeSet<usize>, kind, arrow, colour| {
        let arrays = arrays.into_iter().map(|array| &description.arrays[array]);
        arrays.filter(move |array| array.kind == kind).map(move |array| (format!("{arrow} {}", array.name), colour))
    };
    tags(written, ArrayKind::Output, '→', OUTPUT).chain(tags(read, ArrayKind::Input, '←', INPUT)).collect()
}

/// At most `most` of `items`, the last of which then counts the others.
fn abridged<T>(mut items: Vec<T>, most: usize, rest: impl FnOnce(String) -> T) -> Vec<T> {
    if items.len() > most {
        let others = rest(format!("and {} more", items.len() + 1 - most));
        items.splice(most - 1.., [others]);
    }
    items
}
