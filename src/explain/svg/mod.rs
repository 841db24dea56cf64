//! The plan as a picture: a row for each kernel in the order that they run, a card around each group, and wires for
//! the intermediates. One column needs no graph layout, and stays as legible for a long program as for a short one.

mod canvas;
mod entry;
mod rows;
mod wires;

use einjit_codegen::description::Description;

use super::{blocks, memory_summary, work_summary};
use canvas::{Canvas, text_width};
use entry::Entry;
use wires::Wire;

const MARGIN: usize = 16;
const LINE: usize = 16;
const CARD_GAP: usize = 8;
const CARD_HEADING: usize = 22;
const LANE: usize = 8;
/// Between the cards and the nearest lane, for the arrowheads.
const STUB: usize = 16;

const INK: &str = "#1f2328";
const FAINT: &str = "#656d76";
const RULE: &str = "#d0d7de";
/// For what stays in cache, and for the groups that keep it there. It differs from the next in colour-blind eyes too.
const BLUE: &str = "#0969da";
/// For what goes through memory.
const ORANGE: &str = "#d1600a";

pub(super) fn draw(description: &Description) -> String {
    let rows = rows::rows(description);
    let wires = wires::wires(description, &rows);
    let entries = Entry::all(description, &rows, &wires);
    let left = MARGIN + STUB + LANE * wires.iter().filter_map(|wire| wire.lane).max().unwrap_or(0);
    let mut canvas = Canvas::default();
    let mut y = draw_heading(&mut canvas, description);

    // The height of the middle of each row.
    let mut middles = Vec::new();
    for card in entries.chunk_by(|a, b| a.row.group.is_some() && a.row.group == b.row.group) {
        let group = card[0].row.group.map(|group| &description.groups[group]).filter(|group| group.kernels.len() > 1);
        let heading = if group.is_some() { CARD_HEADING } else { 0 };
        let area = [left, y, entry::WIDTH, heading + card.iter().map(Entry::height).sum::<usize>()];
        match group {
            Some(group) => {
                canvas.rectangle(area, 6, "#eef6ff", BLUE);
                let text =
                    format!("k{} to k{} fused, in {}", group.kernels.start, group.kernels.end - 1, blocks(group));
                canvas.text([left + 8, y + 15, entry::WIDTH - 16], BLUE, &text);
            }
            None => canvas.rectangle(area, 6, "#f6f8fa", RULE),
        }
        y += heading;
        for entry in card {
            if group.is_some() {
                canvas.path(&format!("M{} {y}h{}", left + 1, entry::WIDTH - 2), "none", "#d3e5fb");
            }
            entry.draw(&mut canvas, left, y);
            middles.push(y + entry.height() / 2);
            y += entry.height();
        }
        y += CARD_GAP;
    }
    // The longest first, so that the short ones lie on top.
    wires.iter().rev().for_each(|wire| draw_wire(&mut canvas, wire, left, &middles));
    canvas.finish(left + entry::WIDTH + MARGIN, y + MARGIN - CARD_GAP)
}

/// Returns the height at which the cards start.
fn draw_heading(canvas: &mut Canvas, description: &Description) -> usize {
    let mut y = MARGIN + 10;
    for line in [&work_summary(description), &memory_summary(description)].into_iter().chain(&description.stages) {
        canvas.text([MARGIN, y, entry::WIDTH], INK, line);
        y += LINE;
    }
    let mut x = MARGIN;
    for (colour, meaning) in [(BLUE, "a block at a time, in cache"), (ORANGE, "whole, through memory")] {
        canvas.path(&format!("M{x} {y}h20"), "none", colour);
        canvas.text([x + 26, y + 4, entry::WIDTH], FAINT, meaning);
        x += 50 + text_width(meaning);
    }
    y + LINE
}

/// A wire leaves a row below its middle, and enters one above.
fn draw_wire(canvas: &mut Canvas, wire: &Wire, left: usize, middles: &[usize]) {
    const OFFSET: usize = 6;
    const RADIUS: usize = 5;
    let Some(lane) = wire.lane else { return };
    let (x, colour, (first, last)) =
        (left - STUB - LANE * lane, if wire.is_local { BLUE } else { ORANGE }, wire.ends());
    let mut line = format!("M{x} {}V{}", middles[first] + OFFSET + RADIUS, middles[last] - OFFSET - RADIUS);
    let mut arrowheads = String::new();
    for &row in &wire.writers {
        line += &format!("M{left} {}H{}q-{RADIUS} 0 -{RADIUS} {RADIUS}", middles[row] + OFFSET, x + RADIUS);
    }
    for &row in &wire.readers {
        let y = middles[row] - OFFSET;
        line += &format!("M{x} {}q0 {RADIUS} {RADIUS} {RADIUS}H{}", y - RADIUS, left - 6);
        arrowheads += &format!("M{left} {y}l-7 -3.5v7z");
    }
    canvas.path(&line, "none", colour);
    canvas.path(&arrowheads, colour, "none");
}
