//! A program's own loops, and the kernels that stand in for any loop until it is a step of the plan.
//!
//! One stand-in reads each operand into an empty buffer, the loop's *marker*, and one writes each result from it. So the
//! passes see what the loop uses, and may move those arrays as they would any other.

use einjit_ir::{CompareOp, DType, Loop, Result, Shape, Value};

use super::emit::Formula;
use super::view::View;
use super::{Contraction, Lowering, Settings};
use crate::kernel::{Binary, Body, BufferId, Kernel, Storage, Write};
use crate::plan::recurrence::{Recurrence, Request, Scan};
use crate::plan::{Graph, Target};

/// What stand-ins stand for.
pub(in crate::plan) enum Repeated {
    Slices(Box<Contraction>),
    /// With its marker. Each port's offset counts from that of its stand-in.
    Scan(Scan, BufferId),
}

impl Repeated {
    pub fn marker(&self) -> BufferId {
        match self {
            Self::Slices(contraction) => contraction.marker,
            Self::Scan(_, marker) => *marker,
        }
    }

    /// Learns where the passes have put its arrays.
    pub fn follow(&mut self, stand_ins: &[Kernel]) {
        let (scan, marker) = match self {
            Self::Slices(contraction) => return contraction.follow(stand_ins),
            Self::Scan(scan, marker) => (scan, *marker),
        };
        let accesses = stand_ins.iter().flat_map(|kernel| &kernel.operands).filter(|access| access.buffer != marker);
        for (port, access) in scan.ports.iter_mut().flatten().zip(accesses) {
            *port = (access.buffer, access.offset + port.1);
        }
    }
}

impl Graph {
    /// That of a scan is kept, and so are all its stand-ins.
    pub(super) fn marker(&mut self, storage: Storage) -> View {
        View { shape: Shape::new(), strides: Default::default(), ..self.allocate(DType::U8, &[0], storage) }
    }

    pub(in crate::plan) fn is_marker(&self, id: BufferId) -> bool {
        self.buffer(id).storage == Storage::Kept && self.buffer(id).elements() == 0
    }

    /// `array` is not empty.
    pub(super) fn stand_in(&mut self, marker: &View, array: &View, is_result: bool) {
        let (target, source) = if is_result { (array, marker) } else { (marker, array) };
        let (shape, dtype) = (array.pairs().shape, self.buffer(array.buffer).dtype);
        let reads = vec![source.pairs().broadcast(&shape).access()];
        let kernel = self.write(&target.pairs(), Formula { shape, reads, body: Body::read(1, dtype) });
        kernel.expect("it is not empty").write = if is_result { Write::Replace } else { Write::Accumulate };
    }

    /// `flag`, unless a check has failed. A loop that went on with clamped indices might never end.
    fn unless_failed(&mut self, mut flag: View) -> View {
        for id in (0..self.buffers.len() as u32).map(BufferId) {
            if let Storage::Fault(_) = self.buffer(id).storage {
                let word = View { buffer: id, dtype: self.buffer(id).dtype, offset: 0, ..flag.clone() };
                flag = self.map(&[&flag, &word], |b, x| {
                    let has_passed = b.compare_to(CompareOp::Equal, x[1], 0.0);
                    b.binary(Binary::Multiply, x[0], has_passed)
                });
            }
        }
        flag
    }
}

/// The kernels of one step.
pub(in crate::plan) fn lower_step(request: &Request, target: &Target) -> Result<Graph> {
    let (repeated, body) = (&request.repeated, request.repeated.specialized_body());
    let strides =
        |(position, (&input, (strides, _))): (usize, (&Value, &(crate::kernel::Strides, i64)))| -> Vec<isize> {
            let parts = if body.dtype(input).is_complex() { 2 } else { 1 };
            match position < repeated.carries() {
                true => crate::kernel::row_major(body.shape(input)).iter().map(|&stride| stride as isize).collect(),
                false => strides.iter().map(|&stride| stride as isize / parts).collect(),
            }
        };
    let strides: Vec<_> = body.program().inputs().iter().zip(&request.operands).enumerate().map(strides).collect();
    let (strides, settings) =
        (Vec::from_iter(strides.iter().map(Vec::as_slice)), Settings { target, is_frugal: request.is_frugal });
    let (mut graph, mut outputs) = super::lower_values(body, &strides, settings, &|_| false)?;
    if let Some(flag) = repeated.flag() {
        outputs[flag] = graph.unless_failed(outputs[flag].clone());
    }
    graph.store_outputs(body, &outputs);
    Ok(graph)
}

impl Lowering<'_> {
    /// The results of the loop `value`.
    pub(super) fn repeat(&mut self, value: Value, repeated: &Loop, x: &[&View]) -> Result<Vec<View>> {
        let (program, graph, carries) = (self.program, &mut self.graph, repeated.carries());
        let count = repeated.body().outputs().len();
        let types = (0..count).map(|index| (program.dtype(value.result(index)), program.shape(value.result(index))));
        let steps = repeated.flag().is_none().then(|| program.shape(value)[0]);
        if steps == Some(0) {
            let nothing = types.skip(carries).map(|(dtype, shape)| graph.fill(dtype.real(), &[], 0.0).broadcast(shape));
            return Ok(x[..carries].iter().map(|&first| first.clone()).chain(nothing).collect());
        }

        let (mut arrays, mut operands, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        let start =
            |stride: i64| if repeated.is_reversed() { stride.wrapping_mul(steps.unwrap_or(1) as i64 - 1) } else { 0 };
        for (position, &view) in x.iter().enumerate() {
            let view = if repeated.flag() == Some(position) { graph.unless_failed(view.clone()) } else { view.clone() };
            let view = if graph.buffer(view.buffer).dtype == view.dtype.real() {
                view
            } else {
                graph.copied(&view, view.dtype)
            };
            let has_rows = (carries..carries + repeated.rows()).contains(&position);
            let (stride, row) = if has_rows { (view.strides[0], &view.strides[1..]) } else { (0, &view.strides[..]) };
            operands.push((row.into(), if repeated.is_reversed() { stride.wrapping_neg() } else { stride }));
            starts.push(start(stride));
            arrays.push(view);
        }
        let Settings { target, is_frugal } = self.settings;
        let device = (target.recurrences.device, target.blocking.most_kernels);
        let recurrence = Recurrence::find_or_plan(
            Request { repeated: repeated.of_any_length(), operands, device, is_frugal },
            target,
        )?;

        for (index, (dtype, shape)) in types.enumerate() {
            let result = graph.temporary(dtype, shape);
            starts.push(if (carries..count - repeated.summed()).contains(&index) {
                start(result.strides[0])
            } else {
                0
            });
            arrays.push(result);
        }
        for (check, dtype) in &recurrence.checks {
            arrays.push(graph.allocate(*dtype, &[], Storage::Fault(graph.checks.len())));
            graph.checks.push(check.within(value));
        }
        let (marker, mut ports) = (graph.marker(Storage::Kept), Vec::new());
        for (position, array) in arrays.iter().enumerate() {
            ports.push((!array.is_empty()).then(|| {
                graph.stand_in(&marker, array, position >= x.len());
                (array.buffer, starts.get(position).copied().unwrap_or(0))
            }));
        }
        let scan = Scan { value, recurrence, steps, ports, operands: x.len(), workspace: 0 };
        graph.repeated.push(Repeated::Scan(scan, marker.buffer));
        Ok(arrays.drain(x.len()..).take(count).collect())
    }
}
