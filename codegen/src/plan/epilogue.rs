//! Pairs a reduction with the elementwise kernel that alone reads its result, which then is never stored.

use smallvec::SmallVec;

use super::locate::locate;
use super::{Graph, Group, Member, Target};
use crate::kernel::{Access, Axis, Buffer, BufferId, Kernel, Role, Storage, Write};

/// Gives groups of one kernel, or of a reduction and its epilogue. The two then have the same axes, but for the reduced
/// ones, which have extent 1 in the epilogue; and the buffer between them is local.
pub(super) fn attach(graph: &mut Graph, target: &Target) -> Vec<Group> {
    let (buffers, kernels) = (&mut graph.buffers, std::mem::take(&mut graph.kernels));
    let mut uses = vec![0; buffers.len()];
    kernels.iter().flat_map(|kernel| &kernel.operands).for_each(|access| uses[access.buffer.index()] += 1);

    let mut chains: Vec<Vec<Kernel>> = Vec::new();
    let mut last_writer: Vec<Option<usize>> = vec![None; buffers.len()];
    for kernel in kernels {
        last_writer[kernel.result().buffer.index()] = Some(chains.len());
        let paired = kernel.reads().iter().find_map(|read| {
            let buffer = &buffers[read.buffer.index()];
            let position = last_writer[read.buffer.index()]?;
            let [reduction] = &chains.get(position)?[..] else { return None };
            // The reduction moves down to its reader, so what it reads must stay the same until then.
            let is_settled = |read: &Access| last_writer[read.buffer.index()].is_none_or(|writer| writer < position);
            let is_private = buffer.storage == Storage::Shared && uses[read.buffer.index()] == 2;
            let may_move = is_private && reduction.reads().iter().all(is_settled);
            Some((position, read.buffer, may_move.then(|| over_axes_of(reduction, &kernel, read, buffer))??))
        });
        let chain = match paired {
            Some((position, between, epilogue)) => {
                localize(buffers, between);
                chains[position].drain(..).chain([epilogue]).collect()
            }
            None => vec![kernel],
        };
        chains.push(chain);
    }

    let group = |chain: Vec<Kernel>| Group {
        grid: SmallVec::new(),
        cycles: chain.iter().map(target.cycles).sum(),
        members: chain.into_iter().map(|kernel| Member { kernel, grid_axes: SmallVec::new() }).collect(),
    };
    chains.into_iter().filter(|chain| !chain.is_empty()).map(group).collect()
}

fn localize(buffers: &mut [Buffer], id: BufferId) {
    let buffer = &mut buffers[id.index()];
    buffer.storage = Storage::Local;
    buffer.shape.fill(1);
}

/// `reader` over the axes of `reduction`, if through `read` it takes each total exactly once.
fn over_axes_of(reduction: &Kernel, reader: &Kernel, read: &Access, buffer: &Buffer) -> Option<Kernel> {
    let elements = buffer.elements() as f64;
    let operand = reader.operands.iter().position(|access| access == read)?;
    let is_plain = reduction.write == Write::Fresh && reduction.guard.is_none() && reduction.points() > elements;
    let takes_all = reader.is_map() && read.gather.is_none() && !reader.is_index(operand);
    let counts = [reduction.points_of(Role::Parallel), reader.points(), reader.footprint(read)];
    if !is_plain || !takes_all || counts != [elements; 3] {
        return None;
    }
    let (from, to) =
        (locate(read, &reader.axes, &buffer.shape)?, locate(reduction.result(), &reduction.axes, &buffer.shape)?);
    let moved = |access: &Access| {
        let strides = from.strides_of(access, &reader.axes)?;
        Some(Access { gather: access.gather, ..to.within(access.buffer, access.offset, &strides) })
    };
    let kept =
        |axis: &Axis| Axis { extent: if axis.role == Role::Parallel { axis.extent } else { 1 }, role: Role::Parallel };
    Some(Kernel {
        axes: reduction.axes.iter().map(kept).collect(),
        operands: reader.operands.iter().map(moved).collect::<Option<_>>()?,
        ..reader.clone()
    })
}
