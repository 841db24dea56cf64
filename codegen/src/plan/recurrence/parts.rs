//! Makes a plan of each phase, and the calls that put them together.

use einjit_ir::{DType, Result};

use super::batch::{Batch, Tie};
use super::homes::Homes;
use super::phases::Phase;
use super::totals::{adding, clearing, copying};
use super::{Body, Call, Chunk, Part, Place, Recurrence};
use crate::kernel::{Axis, Buffer, Kernel, RESULT, Role, Storage, row_major};
use crate::plan::{Check, Graph, finish};

/// The running totals are added to second ones after so many steps, which keeps long sums accurate.
const STEPS_PER_TOTAL: usize = 4_096;

const STEP: &str = "takes a step";

struct Assembly<'a> {
    body: Body<'a>,
    homes: Homes,
    parts: Vec<Part>,
}

/// The calls that keep the totals.
#[derive(Default)]
struct Bookkeeping {
    opening: Vec<Call>,
    periodic: Vec<Call>,
    closing: Vec<Call>,
}

/// `lengths` are those of the chunks. With `[2, 1]`, two places hold the carries in turn.
pub(super) fn assemble(
    mut body: Body,
    phases: &[Phase],
    batch: &Batch,
    lengths: &[usize],
    checks: Vec<(Check, DType)>,
) -> Result<Recurrence> {
    let alternates = lengths[0] == 2;
    let homes = Homes::new(&body, phases, batch, lengths[0], if alternates { 2 } else { lengths[0] + 1 })?;
    let kernels = std::mem::take(&mut body.graph.kernels);
    let of = |phase: Phase| {
        kernels.iter().filter(|kernel| phases[kernel.result().buffer.index()] == phase).cloned().collect::<Vec<_>>()
    };
    let mut all = Assembly { body, homes, parts: Vec::new() };
    let [load, hand_on, store] = all.carry_copies(batch);

    let mut opening = Vec::from_iter(all.call("prepares", 0, [of(Phase::Once), load].concat(), 1)?);
    let (step, hand_on) =
        (all.call(STEP, 1, of(Phase::Step), 1)?, all.call("hands on the carries", lengths[0], hand_on, 1)?);
    let mut chunks = Vec::new();
    for &steps in lengths {
        let before = all.call(&format!("goes before {steps} steps"), steps, of(Phase::Before), steps)?;
        let after = all.call(&format!("follows {steps} steps"), steps, of(Phase::After), steps)?;
        let mut step = step.clone().map(|step| Call { rounds: steps, ..step });
        let mut hand_on = hand_on.clone();
        if alternates && steps == 2 {
            let is_next =
                |place: &Place| all.homes.carries.iter().any(|first| first.offset + first.per_round == place.offset);
            let outputs = step.iter_mut().flat_map(|step| &mut step.arguments[all.parts[step.part].plan.inputs..]);
            outputs
                .filter(|place| place.port.is_none() && place.per_round != 0 && is_next(place))
                .for_each(|place| place.per_round *= -1);
            hand_on = None;
        }
        if let Some(call) = &mut hand_on {
            let last = &mut call.arguments[..all.parts[call.part].plan.inputs];
            last.iter_mut().for_each(|place| place.offset += (steps as i64 - 1) * place.per_round);
        }
        chunks.push(Chunk { steps, calls: [before, step, after, hand_on].into_iter().flatten().collect() });
    }
    let mut closing = Vec::from_iter(all.call("stores the carries", 0, store, 1)?);
    let totals = all.bookkeeping(batch.blocks)?;
    opening.extend(totals.opening);
    chunks[0].calls.extend(totals.periodic);
    chunks.insert(0, Chunk { steps: 0, calls: opening });
    closing.extend(totals.closing);

    let Assembly { body: Body { request, target, .. }, homes, parts } = all;
    let cycles = |Call { part, rounds, .. }: &Call| {
        let plan = &parts[*part].plan;
        *rounds as f64 * (plan.cycles() + plan.kernels() as f64 * target.recurrences.cycles_per_kernel)
    };
    Ok(Recurrence {
        cycles_per_step: chunks[1].calls.iter().filter(|call| call.period == 1).map(cycles).sum::<f64>()
            / lengths[0] as f64,
        flag: request.repeated.flag().map(|flag| homes.carries[flag].offset as usize),
        ports: request.operands.len() + request.repeated.body().outputs().len() + checks.len(),
        own_bytes: homes.bytes,
        blocks: batch.blocks,
        parts,
        chunks,
        closing,
        checks,
    })
}

impl Assembly<'_> {
    /// The kernels that load the first carries, that move the last of a chunk to its start, and that store them.
    fn carry_copies(&mut self, batch: &Batch) -> [Vec<Kernel>; 3] {
        let (body, homes, mut kernels) = (&mut self.body, &mut self.homes, [const { Vec::new() }; 3]);
        for next in body.buffers() {
            let (buffer, request) = (body.graph.buffer(next).clone(), body.request);
            let Storage::Output(position) = buffer.storage else { continue };
            if position >= request.repeated.carries() || buffer.elements() == 0 {
                continue;
            }
            let (mut whole, mut given) = (buffer.shape.clone(), request.operands[position].0.clone());
            let cut = if let Some(Tie::Dimension(dimension)) = batch.tie(next) { Some(dimension) } else { None };
            cut.into_iter().for_each(|dimension| whole[dimension] *= batch.blocks);
            // That of a complex number's parts.
            given.resize(whole.len(), 1);
            let current = homes.add(body, next, homes.carries[position]);
            let mut through = |port: usize, strides: &[i64]| {
                let per_block =
                    cut.map_or(0, |cut| strides[cut].wrapping_mul((batch.length * buffer.dtype.size()) as i64));
                homes.add(body, next, Place { port: Some(port), per_block, ..Place::default() })
            };
            let (first, last) =
                (through(position, &given), through(request.operands.len() + position, &row_major(&whole)));
            let (mut load, mut store) = (copying(&buffer, current, first), copying(&buffer, last, current));
            (load.operands[RESULT + 1].strides, store.operands[RESULT].strides) = (given, row_major(&whole));
            body.graph.buffers[last.index()].shape = whole;
            kernels.iter_mut().zip([load, copying(&buffer, current, next), store]).for_each(|(all, one)| all.push(one));
        }
        kernels
    }

    /// A block adds its running totals to second ones. Those of a lone block are the results, and others' are added up.
    fn bookkeeping(&mut self, blocks: usize) -> Result<Bookkeeping> {
        let (mut places, mut clears, mut adds) = ([const { Vec::new() }; 3], Vec::new(), Vec::new());
        for total in self.body.totals.clone() {
            let buffer = self.body.graph.buffer(total.buffer).clone();
            let running =
                Place { per_block: 0, ..self.homes.places[total.buffer.index()].expect("a total has a home") };
            let result = Place { port: Some(self.body.request.operands.len() + total.result), ..Place::default() };
            let second = if blocks == 1 { result } else { self.homes.allocate(&buffer, 1)? };
            places.iter_mut().zip([running, second, result]).for_each(|(all, place)| all.push(place));
            let [source, target] = [running; 2].map(|place| self.homes.add(&mut self.body, total.buffer, place));
            clears.push(clearing(&buffer, target));
            adds.push(adding(&buffer, target, source, total.combine));
        }
        let (clear, add) = (self.call("clears totals", 0, clears, 1)?, self.call("adds totals", 0, adds, 1)?);
        let (Some((clear, add)), [running, second, results]) = (clear.zip(add), &places) else {
            return Ok(Bookkeeping::default());
        };
        let clear = |places: &[Place]| Call { arguments: places.to_vec(), ..clear };
        let add = |from: &[Place], to: &[Place]| Call { arguments: [from, to].concat(), ..add };
        let mut closing = vec![add(running, second)];
        if blocks > 1 {
            closing.extend([Call { is_for_first_block: true, ..clear(results) }, add(second, results)]);
        }
        let periodic = [add(running, second), clear(running)].map(|call| Call { period: STEPS_PER_TOTAL, ..call });
        Ok(Bookkeeping { opening: vec![clear(running), clear(second)], periodic: periodic.into(), closing })
    }

    /// Adds the part that runs `kernels` for so many `steps` at once, if there are any, and gives a call of it.
    fn call(&mut self, verb: &str, period: usize, mut kernels: Vec<Kernel>, steps: usize) -> Result<Option<Call>> {
        if kernels.is_empty() {
            return Ok(None);
        }
        let (whole, mut is_written) = (&mut self.body.graph, vec![None; self.homes.places.len()]);
        kernels.iter().flat_map(Kernel::reads).for_each(|read| is_written[read.buffer.index()] = Some(false));
        kernels.iter().for_each(|kernel| is_written[kernel.result().buffer.index()] = Some(true));
        let mut graph = Graph { provenance: whole.provenance.clone(), ..Graph::default() };
        if kernels.iter().any(|kernel| kernel.operands.iter().any(|access| whole.is_marker(access.buffer))) {
            graph.repeated = std::mem::take(&mut whole.repeated);
        }

        let (mut arguments, mut strides) = ([Vec::new(), Vec::new()], Vec::new());
        for ((old, home), is_written) in whole.buffers.iter().zip(&self.homes.places).zip(is_written) {
            let (size, elements) = (old.dtype.size() as i64, old.elements() as i64);
            let (mut shape, mut start) = (old.shape.clone(), 0);
            let stride = home.map_or(if is_written == Some(true) { elements } else { 0 }, |home| home.per_round / size);
            let storage = match (is_written, home) {
                (None, _) => Storage::Shared,
                (Some(is_written), &Some(home)) => {
                    // An output starts at its lowest address, which is the last step's if they go backwards.
                    start = if is_written { (steps as i64 - 1) * stride.min(0) } else { 0 };
                    let own = &mut arguments[usize::from(is_written)];
                    own.push(Place { offset: home.offset + start * size, ..home });
                    if is_written { Storage::Output(own.len() - 1) } else { Storage::Input(own.len() - 1) }
                }
                (Some(_), None) => old.storage.clone(),
            };
            if steps > 1 && stride == elements {
                shape.insert(0, steps);
            } else if steps > 1 && stride != 0 && is_written == Some(true) {
                shape = [((steps as i64 - 1) * stride.abs() + elements) as usize][..].into();
            }
            graph.add_buffer(Buffer { dtype: old.dtype, shape, storage });
            strides.push((stride, start));
        }
        for kernel in kernels.iter_mut().filter(|_| steps > 1) {
            let role = match (strides[kernel.result().buffer.index()].0, kernel.result().gather) {
                (0, Some(_)) => Role::Serial,
                (0, None) => Role::Reduced,
                _ => Role::Parallel,
            };
            kernel.axes.insert(0, Axis { extent: steps, role });
            for access in &mut kernel.operands {
                let (stride, start) = strides[access.buffer.index()];
                access.strides.insert(0, stride);
                access.offset -= start;
            }
        }
        (graph.inputs, graph.kernels) = (arguments[0].len(), kernels);
        self.parts.push(Part {
            plan: finish(graph, self.body.target)?.plan,
            verb: verb.to_owned(),
            period,
            is_step: verb == STEP,
        });
        let (part, arguments) = (self.parts.len() - 1, arguments.concat());
        Ok(Some(Call { part, arguments, rounds: 1, period: 1, is_for_first_block: false }))
    }
}
