//! Printing arrays, in the notation of a program's constants.

use std::io::{self, Write};

use super::console;
use crate::{Constant, DType, Result, Tensor, TensorType};

/// As in NumPy, a larger array shows only its edges.
const MOST_IN_FULL: usize = 1000;

/// The entries shown at each end of an axis.
const EDGE: usize = 3;

pub(super) fn print_results(names: &[String], results: &[Tensor]) -> Result<()> {
    let dense = |result: &Tensor| result.reshape(&[result.len()]);
    let flat = results.iter().map(dense).collect::<Result<Vec<_>>>()?;
    console::print(|out| {
        for ((name, result), flat) in names.iter().zip(results).zip(&flat) {
            let separator = if result.shape().len() > 1 && !result.is_empty() { '\n' } else { ' ' };
            write!(out, "{name}: {} ={separator}", TensorType::new(result.dtype(), result.shape()))?;
            let layout = Layout { dtype: result.dtype(), shape: result.shape(), abridged: result.len() > MOST_IN_FULL };
            layout.write(out, flat.as_bytes().ok_or(io::ErrorKind::InvalidData)?, 0)?;
            writeln!(out)?;
        }
        Ok(())
    })?;
    if results
        .iter()
        .any(|result| result.len() > MOST_IN_FULL && result.shape().iter().any(|&length| length > 2 * EDGE))
    {
        console::remark("note: `...` stands for elements left out; -o FILE.npz saves them all");
    }
    Ok(())
}

struct Layout<'a> {
    dtype: DType,
    shape: &'a [usize],
    abridged: bool,
}

impl Layout<'_> {
    /// Writes the part of the array that spans the axes from `axis` on.
    fn write(&self, out: &mut dyn Write, bytes: &[u8], axis: usize) -> io::Result<()> {
        if bytes.is_empty() {
            return write!(out, "[]");
        }
        let Some(&length) = self.shape.get(axis) else {
            let element = Constant::new(self.dtype, &[], bytes).map_err(io::Error::other)?;
            return element.literals().try_for_each(|literal| write!(out, "{}", literal.shortest(self.dtype)));
        };
        let separator = if axis + 1 == self.shape.len() { ", ".into() } else { format!(",\n{}", " ".repeat(axis + 1)) };
        let hidden = if self.abridged { EDGE..length.saturating_sub(EDGE).max(EDGE) } else { length..length };
        write!(out, "[")?;
        for index in (0..hidden.start.min(length)).chain(hidden.end..length) {
            if index > 0 {
                write!(out, "{separator}")?;
            }
            if index == hidden.end && !hidden.is_empty() {
                write!(out, "...{separator}")?;
            }
            let step = bytes.len() / length;
            self.write(out, &bytes[index * step..][..step], axis + 1)?;
        }
        write!(out, "]")
    }
}
