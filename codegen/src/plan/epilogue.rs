//! Pairs a reduction with the elementwise kernel that alone reads its result, which then is never stored.

use smallvec::SmallVec;

use super::Graph;
use super::group::Cluster;
use super::locate::locate;
use crate::kernel::{Access, Axis, Buffer, BufferId, Kernel, Role, Storage, Write};

/// Pairs kernels that are in no longer chain. The two then have the same axes, but for the reduced ones, which have
/// extent 1 in the epilogue; and the buffer between them is local.
pub(super) fn attach(clusters: &mut Vec<Cluster>, graph: &mut Graph) {
    let (buffers, kernels) = (&mut graph.buffers, &mut graph.kernels);
    let mut uses = vec![0; buffers.len()];
    kernels.iter().flat_map(|kernel| &kernel.operands).for_each(|access| uses[access.buffer.index()] += 1);

    let mut last_writer: Vec<Option<usize>> = vec![None; buffers.len()];
    for here in 0..clusters.len() {
        let members = &clusters[here].members;
        members.iter().for_each(|&(kernel, _)| last_writer[kernels[kernel].result().buffer.index()] = Some(here));
        let reader = members[members.len() - 1].0;
        let pair = |read: &Access| {
            let (buffer, there) = (&buffers[read.buffer.index()], last_writer[read.buffer.index()]?);
            let are_alone =
                if there == here { members.len() == 2 } else { members.len() + clusters[there].members.len() == 2 };
            let reduction = clusters[there].members.first().filter(|_| are_alone)?.0;
            // The reduction moves down to its reader, so what it reads must stay the same until then.
            let is_settled = |read: &Access| last_writer[read.buffer.index()].is_none_or(|writer| writer < there);
            let is_private = buffer.storage == Storage::Shared && uses[read.buffer.index()] == 2;
            let may_move = is_private && kernels[reduction].reads().iter().all(is_settled);
            let epilogue = may_move.then(|| over_axes_of(&kernels[reduction], &kernels[reader], read, buffer))??;
            Some((there, reduction, read.buffer, epilogue))
        };
        let Some((there, reduction, between, epilogue)) = kernels[reader].reads().iter().find_map(pair) else {
            continue;
        };
        localize(buffers, between);
        kernels[reader] = epilogue;
        clusters[there].members.clear();
        let cycles = std::mem::take(&mut clusters[there].cycles) + clusters[here].cycles;
        let members = [reduction, reader].map(|kernel| (kernel, SmallVec::new())).into();
        clusters[here] = Cluster { axes: SmallVec::new(), members, has_epilogue: true, cycles };
    }
    clusters.retain(|cluster| !cluster.members.is_empty());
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
