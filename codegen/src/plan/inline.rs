//! Fuses elementwise producers into the kernels that read them, so that their values are never stored.

use super::locate::locate;
use super::{Graph, Target};
use crate::kernel::{Access, BodyBuilder, Buffer, Gather, Kernel, MAX_OPERANDS, Node, Storage, row_major};

/// Longer bodies spill registers, and would make fusing a long chain quadratic.
pub(super) const MAX_NODES: usize = 48;
/// Within one formula, whose values have several readers, a spill still costs less than a kernel for each value.
const MAX_FORMULA_NODES: usize = 160;

/// Up to this many instructions, computing a value again is cheaper than storing and loading it.
const RECOMPUTE_COST: u32 = 4;

/// How the kernels use one buffer.
#[derive(Clone, Copy, Default)]
struct Usage {
    writers: usize,
    readers: usize,
    /// Points over all its readers: how many evaluations inlining would take.
    evaluations: f64,
    /// Whether some reader uses its elements more than once, and so needs them in memory.
    is_reused: bool,
}

pub(super) fn inline_producers(graph: &mut Graph, target: &Target) {
    let mut usage = vec![Usage::default(); graph.buffers.len()];
    for kernel in &graph.kernels {
        usage[kernel.result().buffer.index()].writers += 1;
        for read in kernel.reads() {
            let usage = &mut usage[read.buffer.index()];
            usage.readers += 1;
            usage.evaluations += kernel.points();
            usage.is_reused |= kernel.footprint(read) < kernel.points();
        }
    }

    let mut producers: Vec<Option<usize>> = vec![None; graph.buffers.len()];
    for index in 0..graph.kernels.len() {
        // What is inlined has been through this itself, so the operands that it brings need no second look.
        let mut pending = graph.kernels[index].reads().to_vec();
        while let Some(read) = pending.pop() {
            let Some(producer) = producers[read.buffer.index()] else { continue };
            let (producer, consumer) = (&graph.kernels[producer], &graph.kernels[index]);
            let is_reused = consumer.footprint(&read) < consumer.points();
            if (!is_reused || is_free(producer) || (target.absorbs)(producer, consumer, &read))
                && let Some(fused) = fuse(producer, consumer, &read, MAX_NODES)
                && (target.keeps_speed)([producer, consumer], &fused)
            {
                graph.kernels[index] = Kernel { origin: graph.provenance.fuse(producer.origin, fused.origin), ..fused };
            }
        }
        let kernel = &graph.kernels[index];
        let id = kernel.result().buffer;
        let (buffer, usage) = (graph.buffer(id), usage[id.index()]);
        // Whether a sole reader that reuses the value takes it is for the target to say, above.
        if is_whole_temporary(kernel, buffer)
            && usage.writers == 1
            && (usage.readers == 1
                || usage.evaluations <= kernel.points()
                || is_free(kernel)
                || (is_cheap(kernel) && !usage.is_reused))
        {
            producers[id.index()] = Some(index);
        }
    }
}

/// Fuses each value that had several readers, once those have become one kernel. So it goes from the last to the first.
pub(super) fn inline_shared_producers(graph: &mut Graph, target: &Target) {
    let (mut readers, mut writers) = (vec![0; graph.buffers.len()], vec![(0, 0); graph.buffers.len()]);
    for (index, kernel) in graph.kernels.iter().enumerate() {
        writers[kernel.result().buffer.index()] = (writers[kernel.result().buffer.index()].0 + 1, index);
        kernel.reads().iter().for_each(|read| readers[read.buffer.index()] += 1);
    }
    let mut is_fused = vec![false; graph.kernels.len()];
    for index in (0..graph.kernels.len()).rev() {
        // Producers from this one on have been tried.
        let mut tried = if is_fused[index] { 0 } else { index };
        loop {
            let consumer = &graph.kernels[index];
            let producer = |read: &Access| {
                let (count, writer) = writers[read.buffer.index()];
                let is_alone = count == 1 && writer < tried && readers[read.buffer.index()] == 1;
                let is_whole = || is_whole_temporary(&graph.kernels[writer], graph.buffer(read.buffer));
                (is_alone && is_whole() && consumer.footprint(read) == consumer.points()).then_some(writer)
            };
            let latest =
                consumer.reads().iter().filter_map(|read| Some((producer(read)?, read))).max_by_key(|pair| pair.0);
            let Some((writer, read)) = latest else { break };
            tried = writer;
            let producer = &graph.kernels[writer];
            let fused = fuse(producer, consumer, read, MAX_FORMULA_NODES);
            let Some(fused) = fused.filter(|fused| (target.keeps_speed)([producer, consumer], fused)) else { continue };
            producer.reads().iter().chain(consumer.reads()).for_each(|read| readers[read.buffer.index()] -= 1);
            fused.reads().iter().for_each(|read| readers[read.buffer.index()] += 1);
            graph.kernels[index] = Kernel { origin: graph.provenance.fuse(producer.origin, fused.origin), ..fused };
            is_fused[writer] = true;
        }
    }
    let mut is_fused = is_fused.into_iter();
    graph.kernels.retain(|_| is_fused.next() == Some(false));
}

/// Whether `kernel` gives each element of `buffer` in order, and nothing outside the plan sees those.
fn is_whole_temporary(kernel: &Kernel, buffer: &Buffer) -> bool {
    buffer.storage == Storage::Shared
        && kernel.is_map()
        && kernel.axes.iter().map(|axis| axis.extent).eq(buffer.shape.iter().copied())
        && kernel.result().strides == row_major(&buffer.shape)
}

/// A constant or a view.
pub(super) fn is_free(kernel: &Kernel) -> bool {
    kernel.body.cost() == 0 && kernel.operands.len() <= 2
}

/// Few instructions, on little more memory than the result would take.
fn is_cheap(kernel: &Kernel) -> bool {
    let read: f64 = kernel.reads().iter().map(|read| kernel.footprint(read)).sum();
    kernel.body.cost() <= RECOMPUTE_COST && read < 1.5 * kernel.points()
}

/// `consumer`, computing what it reads through `read` instead.
pub(super) fn fuse(producer: &Kernel, consumer: &Kernel, read: &Access, most_nodes: usize) -> Option<Kernel> {
    let replaced = 1 + consumer.reads().iter().position(|other| other == read)?;
    if read.gather.is_some() || consumer.is_index(replaced) || consumer.guard == Some(replaced) {
        return None;
    }
    let shape: Vec<usize> = producer.axes.iter().map(|axis| axis.extent).collect();
    let location = locate(read, &consumer.axes, &shape)?;
    let composed = |access: &Access| Access {
        gather: access.gather,
        ..location.within(access.buffer, access.offset, &access.strides)
    };
    let inner: Vec<Access> = producer.operands.iter().map(composed).collect();

    // Both kernels' operands in one list, from which the fused body then takes those that it still reads.
    let shifted = |gather: Gather| Gather { index: consumer.operands.len() + gather.index, ..gather };
    let inner = inner.into_iter().map(|access| Access { gather: access.gather.map(shifted), ..access });
    let all: Vec<Access> = consumer.operands.iter().cloned().chain(inner).collect();
    let first_equal = |operand: usize| (1..operand).find(|&earlier| all[earlier] == all[operand]).unwrap_or(operand);
    let mut builder = BodyBuilder::default();
    let value = builder.splice(&consumer.body, |builder, operand, dtype| {
        let read = |builder: &mut BodyBuilder, operand, dtype| {
            builder.push(Node::Read(first_equal(consumer.operands.len() + operand)), dtype)
        };
        if operand == replaced {
            builder.splice(&producer.body, read)
        } else {
            builder.push(Node::Read(operand), dtype)
        }
    });

    let mut operands = vec![consumer.result().clone()];
    operands[0].gather = consumer.result().gather.map(|gather| intern_index(&mut operands, &consumer.operands, gather));
    let guard = consumer.guard.map(|guard| intern(&mut operands, &consumer.operands, guard));
    let body = builder.finish_with(value, |operand| intern(&mut operands, &all, operand));

    let fits = operands.len() <= MAX_OPERANDS && body.nodes().len() <= most_nodes;
    fits.then(|| Kernel { axes: consumer.axes.clone(), operands, body, guard, ..*consumer })
}

/// The position among the reads of `operands` of `source[operand]`, which is added if it is new.
fn intern(operands: &mut Vec<Access>, source: &[Access], operand: usize) -> usize {
    let gather = source[operand].gather.map(|gather| intern_index(operands, source, gather));
    let access = Access { gather, ..source[operand].clone() };
    1 + operands[1..].iter().position(|old| *old == access).unwrap_or_else(|| {
        operands.push(access);
        operands.len() - 2
    })
}

fn intern_index(operands: &mut Vec<Access>, source: &[Access], gather: Gather) -> Gather {
    Gather { index: intern(operands, source, gather.index), ..gather }
}
