//! The measurements as a table, and as JSON.

use std::collections::HashMap;
use std::io::{self, Write};

use einjit_codegen::description::Description;
use serde_json::{Value, json};

use super::measure::Measurements;
use crate::explain::units::{duration, scaled};
use crate::explain::{self, totals};

/// Some kernels, and their sums.
#[derive(Default)]
struct Row {
    first: usize,
    count: usize,
    seconds: f64,
    flops: f64,
    bytes: f64,
}

impl Row {
    fn plus(self, other: &Self) -> Self {
        Self {
            first: if self.count == 0 { other.first } else { self.first },
            count: self.count + other.count,
            seconds: self.seconds + other.seconds,
            flops: self.flops + other.flops,
            bytes: self.bytes + other.bytes,
        }
    }
}

pub(super) fn write_table(out: &mut dyn Write, measurements: &Measurements, most_rows: usize) -> io::Result<()> {
    let Measurements { report, median, least, calls, kernels, peak } = measurements;
    let isa = report.isa.map(|isa| format!(", {isa}, threads: {}", report.threads)).unwrap_or_default();
    writeln!(out, "compile  {}", duration(report.compile_seconds))?;
    writeln!(out, "call     {} (median of {calls} calls; best {})", duration(*median), duration(*least))?;
    writeln!(out, "scratch  {}", scaled(report.peak_bytes as f64, "B"))?;
    writeln!(out, "device   {}{isa}", report.device)?;
    let Some((description, seconds)) = kernels else { return Ok(()) };

    let mut line = |[time, share, flops, bytes]: [&str; 4], what: &str| {
        writeln!(out, "{}", format!("{time:>8} {share:>6} {flops:>8} {bytes:>7}  {what}").trim_end())
    };
    line([""; 4], "")?;
    line(["time", "share", "GFLOP/s", "GB/s"], "kernel")?;
    let rows = merge_alike(description, seconds);
    let (shown, rest) = rows.split_at(most_rows.min(rows.len()));
    let [rest, all] = [rest, &rows].map(|rows| rows.iter().fold(Row::default(), Row::plus));
    let others = (rest.count > 0).then(|| (&rest, format!("{} other kernels", rest.count)));
    let outside = Row { seconds: (median - all.seconds).max(0.0), ..Row::default() };
    let sums = [(&outside, "outside kernels".to_owned()), (&Row { seconds: *median, ..all }, "whole call".to_owned())];
    for (row, what) in shown.iter().map(|row| (row, label(description, row))).chain(others).chain(sums) {
        let [flops, bytes] = [row.flops, row.bytes].map(|amount| giga(amount / row.seconds));
        line([&duration(row.seconds), &format!("{:.1}%", 100.0 * row.seconds / median), &flops, &bytes], &what)?;
    }
    let Some(peak) = peak else { return Ok(()) };
    line([""; 4], "")?;
    line(["", "", &giga(peak.flops), ""], "this machine's limit: f32 multiply-adds in registers (half for f64)")?;
    line(["", "", "", &giga(peak.cache_bytes)], "this machine's limit: copying in cache")?;
    line(["", "", "", &giga(peak.memory_bytes)], "this machine's limit: copying in main memory")
}

/// A row for all kernels that do the same work, the slowest first.
fn merge_alike(description: &Description, seconds: &[f64]) -> Vec<Row> {
    let mut rows = HashMap::<_, Row>::new();
    for (first, (kernel, &seconds)) in description.kernels.iter().zip(seconds).enumerate() {
        let row = rows.entry((&kernel.title, &kernel.loops, &kernel.formula, &kernel.schedule)).or_default();
        *row = std::mem::take(row).plus(&Row { first, count: 1, seconds, flops: kernel.flops, bytes: kernel.bytes });
    }
    let mut rows: Vec<Row> = rows.into_values().collect();
    rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.first.cmp(&b.first)));
    rows
}

fn label(description: &Description, row: &Row) -> String {
    let kernel = &description.kernels[row.first];
    let line = kernel.operations.last().and_then(|last| last.line).map(|line| format!(", line {line}"));
    let others = if row.count > 1 { format!(", and {} alike", row.count - 1) } else { String::new() };
    format!("k{} {} {}{}{others}", row.first, kernel.title, kernel.loops, line.unwrap_or_default())
}

fn giga(rate: f64) -> String {
    if rate > 0.0 && rate.is_finite() { format!("{:.1}", rate / 1e9) } else { "-".to_owned() }
}

pub(super) fn json(measurements: &Measurements) -> Value {
    let Measurements { report, median, least, calls, kernels, peak } = measurements;
    let timed = |(description, seconds): &(Description, Vec<f64>)| {
        let kernel = |(number, &seconds): (usize, &f64)| {
            let mut kernel = explain::json::kernel(description, number);
            kernel["seconds"] = seconds.into();
            kernel
        };
        Value::from_iter(seconds.iter().enumerate().map(kernel))
    };
    let (flops, bytes) = kernels.as_ref().map(|(description, _)| totals(description)).unzip();
    json!({
        "version": explain::json::VERSION,
        "device": report.device.to_string(),
        "isa": report.isa.map(|isa| isa.to_string()),
        "threads": report.threads,
        "compile_seconds": report.compile_seconds,
        "seconds": median,
        "least_seconds": least,
        "calls": calls,
        "flops": flops.map(explain::json::count),
        "bytes": bytes.map(explain::json::count),
        "scratch_bytes": report.peak_bytes,
        "limits": peak.map(|peak| json!({
            "f32_flops_per_second": peak.flops,
            "cache_bytes_per_second": peak.cache_bytes,
            "memory_bytes_per_second": peak.memory_bytes,
        })),
        "kernels": kernels.as_ref().map(timed),
    })
}
