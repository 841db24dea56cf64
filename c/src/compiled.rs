//! A compiled program that remembers its layouts, so that a call passes only addresses.

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::sync::Arc;

use einjit::internal::compile_for_strides;
use einjit::{BackendProgram, OutputBuffer, Result, Tensor};

use crate::Layout;
use crate::arguments::{ArrayLayout, invalid, null};

/// A program that is ready to run. Any number of threads may run it at once.
pub struct Compiled {
    compiled: einjit::Compiled,
    inputs: Vec<ArrayLayout>,
    outputs: Vec<ArrayLayout>,
    /// `outputs` as C sees them. They point into those, and into `_dtype_names`.
    pub(crate) output_layouts: Vec<Layout>,
    _dtype_names: Vec<CString>,
}

impl Compiled {
    pub(crate) fn new(program: &BackendProgram, inputs: Vec<ArrayLayout>, options: &einjit::Options) -> Result<Self> {
        let (types, strides): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| ((input.dtype, &input.shape[..]), &input.strides[..])).unzip();
        let compiled = compile_for_strides(&program.specialize(&types)?, &strides, options)?;
        let outputs = compiled.outputs().map(|(dtype, shape)| ArrayLayout::new(dtype, shape, None));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let names: Vec<_> =
            outputs.iter().map(|output| CString::new(output.dtype.name()).unwrap_or_default()).collect();
        let describe = |(output, name): (&ArrayLayout, &CString)| Layout {
            dtype: name.as_ptr(),
            rank: output.shape.len(),
            shape: output.shape.as_ptr(),
            strides: std::ptr::null(),
        };
        let output_layouts = outputs.iter().zip(&names).map(describe).collect();
        Ok(Self { compiled, inputs, outputs, output_layouts, _dtype_names: names })
    }

    /// # Safety
    /// Each address is null, or that of an array with its layout, which no other thread writes. No other thread
    /// reads an output.
    pub(crate) unsafe fn run(&self, inputs: &[*const c_void], outputs: &[*mut c_void]) -> Result<()> {
        let read = addresses("inputs", &self.inputs, inputs.iter().copied())?;
        let written = addresses("outputs", &self.outputs, outputs.iter().map(|output| output.cast_const()))?;
        check_apart(&read, &written)?;

        let owner = Arc::new(());
        let tensor = |(input, &data): (&ArrayLayout, &*const c_void)| {
            // SAFETY: the caller's promise, and no built-in backend keeps an input after the call.
            unsafe { Tensor::from_raw_parts(input.dtype, data.cast(), &input.shape, &input.strides, owner.clone()) }
        };
        let buffer = |((output, &data), bytes): ((&ArrayLayout, &*mut c_void), &Range<usize>)| match bytes.len() {
            0 => OutputBuffer::from_bytes(output.dtype, &mut []),
            // SAFETY: the caller's promise, and it overlaps no other array.
            len => OutputBuffer::from_bytes(output.dtype, unsafe { std::slice::from_raw_parts_mut(data.cast(), len) }),
        };
        let tensors = self.inputs.iter().zip(inputs).map(tensor).collect::<Result<Vec<_>>>()?;
        let mut buffers: Vec<_> = self.outputs.iter().zip(outputs).zip(&written).map(buffer).collect();
        self.compiled.run_into(&tensors, &mut buffers)
    }
}

fn addresses(
    name: &str,
    layouts: &[ArrayLayout],
    firsts: impl ExactSizeIterator<Item = *const c_void>,
) -> Result<Vec<Range<usize>>> {
    if firsts.len() != layouts.len() {
        return Err(invalid(format!("wrong number of {name}: expected {}, got {}", layouts.len(), firsts.len())));
    }
    let range = |(position, (layout, first)): (usize, (&ArrayLayout, *const c_void))| {
        layout.addresses(first.cast()).ok_or_else(|| null(&format!("{name}[{position}]")))
    };
    layouts.iter().zip(firsts).enumerate().map(range).collect()
}

/// Sorts, since a gradient can have thousands of inputs and as many outputs.
fn check_apart(inputs: &[Range<usize>], outputs: &[Range<usize>]) -> Result<()> {
    let is_filled = |(_, bytes): &(usize, &Range<usize>)| !bytes.is_empty();
    let mut outputs: Vec<_> = outputs.iter().enumerate().filter(is_filled).collect();
    outputs.sort_unstable_by_key(|(_, bytes)| bytes.start);
    if let Some(pair) = outputs.windows(2).find(|pair| pair[1].1.start < pair[0].1.end) {
        return Err(invalid(format!("output {} overlaps output {}", pair[0].0, pair[1].0)));
    }
    for (input, read) in inputs.iter().enumerate().filter(is_filled) {
        let next = outputs.get(outputs.partition_point(|(_, written)| written.end <= read.start));
        if let Some((output, _)) = next.filter(|(_, written)| written.start < read.end) {
            return Err(invalid(format!("output {output} overlaps input {input}")));
        }
    }
    Ok(())
}
