//! Runs an einsum slice by slice.
//!
//! Slices of output labels make separate regions of the result, and slices of summed labels are the terms of a
//! region. They run in waves, several at once if memory allows, and their results are then added in order.

use std::fmt;

use einjit_ir::{DType, Label, Result, Value};
use smallvec::SmallVec;

use super::aligned;
use super::contraction::Contraction;
use crate::cpu::control::Control;
use crate::cpu::function::Function;
use crate::cpu::pool;
use crate::row_major_strides;
use crate::tensor::layout::walk;

/// A running total takes this many terms and is then a term of the next one, which keeps long sums accurate.
const RADIX: usize = 16;

/// A label that is cut into even blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlicedLabel {
    /// Its name.
    pub label: Label,
    /// The number of blocks.
    pub blocks: usize,
    /// The length of each.
    pub length: usize,
}

struct Axis {
    sliced: SlicedLabel,
    /// The operands that have the label, the result being the last, and their bytes from block to block.
    steps: Vec<(usize, isize)>,
}

/// Positions in the pipeline's list of functions.
#[derive(Default)]
pub(super) struct Functions {
    pub slice: usize,
    pub add: Option<usize>,
    pub round: Option<usize>,
    pub fill: Option<usize>,
}

/// The scratch memory is each lane's workspace, and then the buffers for slices' results and running totals.
pub(super) struct Slices {
    pub einsum: Value,
    /// The output's labels come first, and the last axis changes fastest.
    axes: Vec<Axis>,
    pub count: usize,
    /// The slices in each region.
    pub terms: usize,
    /// The type and size of a slice's result.
    pub dtype: DType,
    pub elements: usize,
    /// A region is runs of `run_bytes`, along axes with these extents and strides in bytes.
    runs: Vec<(usize, [isize; 1])>,
    run_bytes: usize,
    /// It is 0 if each slice writes straight to the result.
    pub buffer_bytes: usize,
    /// How many slices run at once, and the workspace of each.
    pub lanes: usize,
    pub lane_bytes: usize,
    /// How many slices run before their results are added.
    pub wave: usize,
    pub functions: Functions,
}

/// Addresses that the lanes share.
struct Shared<'a> {
    operands: &'a [*mut u8],
    buffers: &'a [*mut u8],
    scratch: *mut u8,
}

// SAFETY: these are only numbers; whoever follows them answers for that.
unsafe impl Sync for Shared<'_> {}

impl Slices {
    /// The slices in which each label has the extent in `blocks`, so far with one lane and no code.
    pub fn new(contraction: &Contraction, blocks: &[usize]) -> Self {
        let Contraction { network, subscripts, ids, .. } = contraction;
        let (size, result) = (contraction.dtype.size(), contraction.operands.len());
        let result_strides = row_major_strides(&contraction.shape);
        let views = contraction.operands.iter().map(|view| (&view.shape, &view.strides, view.stored.size()));
        let arrays = views.chain([(&contraction.shape, &result_strides, size)]);
        let mut steps = vec![Vec::new(); blocks.len()];
        for (operand, ((shape, strides, size), term)) in
            arrays.zip(subscripts.inputs.iter().chain([&subscripts.output])).enumerate()
        {
            for axis in (0..term.len()).filter(|&axis| shape[axis] > 1) {
                let id = ids[&term[axis]];
                steps[id].push((operand, strides[axis].wrapping_mul((size * blocks[id]) as isize)));
            }
        }
        let axis = |(id, steps): (usize, _)| {
            let sliced = SlicedLabel {
                label: contraction.labels[id],
                blocks: network.extents[id] / blocks[id],
                length: blocks[id],
            };
            Axis { sliced, steps }
        };
        let axes = steps.into_iter().enumerate().map(axis).filter(|axis| axis.sliced.blocks > 1);
        let (mut axes, summed): (Vec<Axis>, Vec<Axis>) =
            axes.partition(|axis| axis.steps.iter().any(|&(operand, _)| operand == result));
        let terms: usize = summed.iter().map(|axis| axis.sliced.blocks).product();
        axes.extend(summed);

        let run_axis = |&id: &u32| {
            let own = subscripts
                .output
                .iter()
                .zip(&result_strides)
                .filter(|(label, _)| **label == contraction.labels[id as usize]);
            (blocks[id as usize], [own.map(|(_, stride)| stride * size as isize).sum::<isize>()])
        };
        let mut runs: Vec<_> = network.output.iter().map(run_axis).filter(|&(length, _)| length > 1).collect();
        let (elements, mut run_bytes) = (runs.iter().map(|&(length, _)| length).product::<usize>(), size);
        while let Some((length, _)) = runs.pop_if(|(_, [stride])| *stride == run_bytes as isize) {
            run_bytes *= length;
        }
        let dtype = if terms > 1 { contraction.dtype.working() } else { contraction.dtype };
        Self {
            einsum: contraction.value,
            count: axes.iter().map(|axis| axis.sliced.blocks).product(),
            buffer_bytes: if terms == 1 && runs.is_empty() { 0 } else { aligned(elements * dtype.size()) },
            axes,
            terms,
            dtype,
            elements,
            runs,
            run_bytes,
            lanes: 1,
            lane_bytes: 0,
            wave: 1,
            functions: Functions::default(),
        }
    }

    pub fn labels(&self) -> Vec<SlicedLabel> {
        self.axes.iter().map(|axis| axis.sliced).collect()
    }

    /// How often a run calls function number `part`, if it is one that runs for each slice or region.
    pub fn runs_of(&self, part: usize) -> Option<usize> {
        let (Functions { slice, add, round, .. }, regions) = (&self.functions, self.count / self.terms);
        let runs = [(Some(*slice), self.count), (*add, self.count - regions), (*round, regions)];
        runs.into_iter().find(|&(function, _)| function == Some(part)).map(|(_, runs)| runs)
    }

    /// The most running totals of one region.
    fn levels(&self) -> usize {
        (self.terms - 1).checked_ilog(RADIX).map_or(0, |digits| digits as usize + 1)
    }

    /// Adding takes a spare one, since generated code cannot write over what it reads.
    fn buffers(&self) -> usize {
        self.wave + self.levels() + usize::from(self.terms > 1)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.lanes.saturating_mul(self.lane_bytes).saturating_add(self.buffers().saturating_mul(self.buffer_bytes))
    }

    /// Where slice number `index` starts in each operand, and where its region starts in the result.
    fn locate(&self, operands: &[*mut u8], mut index: usize) -> SmallVec<[*mut u8; 16]> {
        let mut addresses = SmallVec::<[_; 16]>::from_slice(operands);
        for axis in self.axes.iter().rev() {
            let block = (index % axis.sliced.blocks) as isize;
            index /= axis.sliced.blocks;
            for &(operand, step) in &axis.steps {
                addresses[operand] = addresses[operand].wrapping_offset(block * step);
            }
        }
        addresses
    }

    /// Runs every slice, and tells `report` the share that is done.
    ///
    /// # Safety
    /// `functions` are those that [`Self::functions`] counts in. `operands` has the address of each of the einsum's
    /// operands, and then that of its row-major result, which overlaps nothing. `scratch` has
    /// [`Self::scratch_bytes`], is aligned to 64 bytes, and is this call's own.
    pub unsafe fn run(
        &self,
        functions: &[Function],
        operands: &[*mut u8],
        scratch: *mut u8,
        control: &Control,
        report: impl Fn(f64),
    ) -> Result<()> {
        let result = operands.len() - 1;
        if let Some(fill) = self.functions.fill {
            // SAFETY: its only operand is the whole result, and the lanes' memory is enough for it.
            unsafe { functions[fill].call(&operands[result..], scratch, control) }?;
        }
        let buffer = |number: usize| scratch.wrapping_add(self.lanes * self.lane_bytes + number * self.buffer_bytes);
        let mut free: Vec<*mut u8> = (0..self.buffers()).map(buffer).collect();
        let (mut totals, mut buffers) = (vec![None; self.levels()], Vec::new());
        // Calls a function of whole buffers, frees them, and returns the buffer that it wrote.
        let apply = |function: Option<usize>, read: &[*mut u8], free: &mut Vec<*mut u8>| {
            let function = &functions[function.expect("it is planned whenever it is needed")];
            let written = free.pop().expect("one buffer is spare");
            let operands: SmallVec<[_; 3]> = read.iter().copied().chain([written]).collect();
            free.extend(read);
            // SAFETY: the buffers are distinct and hold a slice's result each, and no lane is running.
            unsafe { function.call(&operands, scratch, control) }.map(|()| written)
        };

        for first in (0..self.count).step_by(self.wave) {
            let length = self.wave.min(self.count - first);
            buffers.extend(free.drain(free.len() - length..));
            // SAFETY: the caller's promise, and these buffers were free.
            unsafe { self.run_wave(functions, first, &Shared { operands, buffers: &buffers, scratch }, control) };
            control.check()?;
            for (index, mut sum) in (first..).zip(buffers.drain(..)) {
                let mut added = index % self.terms + 1;
                let is_last = added == self.terms;
                for total in &mut totals {
                    if let Some(earlier) = total.take() {
                        sum = apply(self.functions.add, &[earlier, sum], &mut free)?;
                    }
                    if !is_last && !added.is_multiple_of(RADIX) {
                        *total = Some(sum);
                        break;
                    }
                    added /= RADIX;
                }
                if is_last {
                    if self.functions.round.is_some() {
                        sum = apply(self.functions.round, &[sum], &mut free)?;
                    }
                    if self.buffer_bytes > 0 {
                        // SAFETY: the buffer holds the finished region, in the result's type.
                        unsafe { self.store(sum, self.locate(operands, index)[result]) };
                    }
                    free.push(sum);
                }
            }
            report((first + length) as f64 / self.count as f64);
        }
        Ok(())
    }

    /// Runs a slice for each buffer, from number `first` on. A slice fails only if the run is cancelled.
    ///
    /// # Safety
    /// As for [`Self::run`], and the buffers are distinct and not in use.
    unsafe fn run_wave(&self, functions: &[Function], first: usize, shared: &Shared, control: &Control) {
        let run_slice = |task: usize, lane: usize| {
            let mut addresses = self.locate(shared.operands, first + task);
            if self.buffer_bytes > 0 {
                addresses[shared.operands.len() - 1] = shared.buffers[task];
            }
            let workspace = shared.scratch.wrapping_add(lane * self.lane_bytes);
            // SAFETY: the slice lies within the operands, it has a buffer or region of its own, and no other
            // running slice has this lane.
            let _ = unsafe { functions[self.functions.slice].call(&addresses, workspace, control) };
        };
        match self.lanes {
            // Outside the pool, which the slice may want for itself.
            1 => (0..shared.buffers.len()).for_each(|task| run_slice(task, 0)),
            lanes => pool::parallel_for(lanes, shared.buffers.len(), &run_slice),
        }
    }

    /// # Safety
    /// `buffer` holds a row-major region, and `region` is where one starts in the result.
    unsafe fn store(&self, mut buffer: *const u8, region: *mut u8) {
        // SAFETY: each run lies within the region, and together they are as long as the buffer's contents.
        walk(&self.runs, [0], |[offset]| unsafe {
            region.offset(offset).copy_from_nonoverlapping(buffer, self.run_bytes);
            buffer = buffer.add(self.run_bytes);
        });
    }
}

impl fmt::Display for Slices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {} on {} slices, {} at once", self.functions.slice, self.count, self.lanes)?;
        for SlicedLabel { label, blocks, length } in self.labels() {
            write!(f, ", `{label}` in {blocks} blocks of {length}")?;
        }
        let Functions { add, round, fill, .. } = self.functions;
        let mut others = [(fill, "fills"), (add, "adds"), (round, "rounds")].into_iter();
        others.try_for_each(|(part, verb)| part.map_or(Ok(()), |part| write!(f, "; part {part} {verb}")))
    }
}
