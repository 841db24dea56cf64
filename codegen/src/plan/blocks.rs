//! Chooses each group's blocks, and shrinks the buffers that never leave a group to one block.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::group::Cluster;
use super::locate::{digits, walked_alone};
use super::sharing::most_blocks;
use super::{Blocking, Graph, GridAxis, Group, MAX_GRID_RANK, Member};
use crate::kernel::{Access, Buffer, BufferId, Kernel, Storage, row_major};

/// A block longer than two of these is a multiple of one, which suits any register tile.
const ROUND_LENGTH: usize = 8;
/// A *crowded* group has so many small kernels that they add up to a long step of few blocks. Shorter blocks slow it down on
/// few threads, so it gets them only if it has no more than this share of the work.
const MANY_KERNELS: usize = 16;
const MOST_CROWDED_SHARE: f64 = 0.2;

pub(super) fn block(clusters: Vec<Cluster>, graph: &mut Graph, blocking: &Blocking) -> Vec<Group> {
    let mut kernels: Vec<Option<Kernel>> = graph.kernels.drain(..).map(Some).collect();
    let buffers = &mut graph.buffers;
    let mut uses = vec![0; buffers.len()];
    kernels.iter().flatten().flat_map(|kernel| &kernel.operands).for_each(|access| uses[access.buffer.index()] += 1);

    let all_cycles: f64 = clusters.iter().map(|cluster| cluster.cycles).sum();
    let group = |cluster: Cluster| {
        let take = |(index, _): &(usize, _)| kernels[*index].take().expect("a kernel is in one cluster");
        let own: Vec<Kernel> = cluster.members.iter().map(take).collect();
        let chosen = if own.len() == 1 { SmallVec::new() } else { choose_grid(&cluster, &own, all_cycles, blocking) };
        let member = |(kernel, (_, axes)): (Kernel, &(usize, SmallVec<[usize; 4]>))| Member {
            kernel,
            grid_axes: chosen.iter().map(|&(shared, _)| axes[shared]).collect(),
        };
        let members = own.into_iter().zip(&cluster.members).map(member).collect();
        let mut group = Group {
            grid: chosen.iter().map(|&(_, axis)| axis).collect(),
            members,
            has_epilogue: cluster.has_epilogue,
            cycles: cluster.cycles,
        };
        localize(&mut group, buffers, &uses, blocking.most_local_bytes);
        group
    };
    clusters.into_iter().map(group).collect()
}

/// The shared axes to cut, outermost first, with their blocks.
fn choose_grid(
    cluster: &Cluster,
    kernels: &[Kernel],
    all_cycles: f64,
    blocking: &Blocking,
) -> SmallVec<[(usize, GridAxis); 3]> {
    // The largest array that spans the grid sets the order of the axes and the size of a block.
    let spanning = kernels.iter().zip(&cluster.members).flat_map(|(kernel, (_, axes))| {
        let spans = kernel.operands.iter().filter(|access| axes.iter().all(|&axis| kernel.moves(access, axis)));
        spans.map(move |access| (kernel.footprint(access) * kernel.body.dtype().size() as f64, access, axes))
    });
    let (bytes, largest, own_axes) = spanning.max_by(|a, b| a.0.total_cmp(&b.0)).expect("every result spans the grid");
    let mut order: Vec<usize> = (0..cluster.axes.len()).collect();
    order.sort_by_key(|&shared| {
        Reverse(largest.strides[own_axes[shared]].checked_abs().filter(|&stride| stride != 0).unwrap_or(i64::MAX))
    });

    let for_threads = (cluster.cycles / blocking.least_cycles).min((blocking.wanted_blocks)(cluster.cycles));
    let for_calls = cluster.cycles / (blocking.least_kernel_cycles * kernels.len() as f64);
    let for_cache = (bytes / blocking.wanted_bytes).min(for_calls);
    let blocks = most_blocks(&cluster.axes);
    let crowded_cycles = blocking.crowded_block_cycles * blocks..MOST_CROWDED_SHARE * all_cycles;
    let is_crowded = kernels.len() >= MANY_KERNELS && crowded_cycles.contains(&cluster.cycles);
    let mut wanted = for_cache.max(for_threads).max(if is_crowded { 2.0 * blocks } else { 0.0 });
    let mut grid: SmallVec<[(usize, GridAxis); 3]> = SmallVec::new();
    for shared in order {
        let mut axis = cluster.axes[shared];
        if is_crowded && axis.shortest_block() == 2 * ROUND_LENGTH {
            (axis.min_block, axis.run_block) = (ROUND_LENGTH, 1);
        }
        if wanted < 2.0 || grid.len() == MAX_GRID_RANK {
            break;
        }
        if axis.extent < 2 * axis.shortest_block() {
            continue;
        }
        let ideal = ((axis.extent as f64 / wanted) as usize).max(1);
        let multiple =
            if ideal > 2 * ROUND_LENGTH { axis.shortest_block().max(ROUND_LENGTH) } else { axis.shortest_block() };
        let longest = ideal.next_multiple_of(multiple);
        let divides = |block: &usize| axis.extent.is_multiple_of(*block);
        let block = (longest.div_ceil(2)..=longest)
            .rev()
            .filter(|block| block.is_multiple_of(multiple))
            .find(divides)
            .unwrap_or(longest);
        if block < axis.extent {
            grid.push((shared, GridAxis { extent: axis.extent, block }));
            wanted = if divides(&block) { wanted / (axis.extent / block) as f64 } else { 0.0 };
        }
    }
    grid
}

/// Makes local the buffers that only this group uses, and that its blocks cut the same way in every access, up to `room`
/// bytes of them.
fn localize(group: &mut Group, buffers: &mut [Buffer], uses: &[usize], mut room: usize) {
    let is_shared = |access: &Access| buffers[access.buffer.index()].storage == Storage::Shared;
    let mut accesses = SmallVec::<[(BufferId, usize, usize); 32]>::new();
    for (index, member) in group.members.iter().enumerate() {
        let shared = member.kernel.operands.iter().enumerate().filter(|(_, access)| is_shared(access));
        shared.for_each(|(operand, access)| accesses.push((access.buffer, index, operand)));
    }
    accesses.sort_unstable();
    for accesses in
        accesses.chunk_by(|a, b| a.0 == b.0).filter(|accesses| accesses.len() == uses[accesses[0].0.index()])
    {
        let buffer = &mut buffers[accesses[0].0.index()];
        let (units, mut local) = (row_major(&buffer.shape), Buffer { storage: Storage::Local, ..buffer.clone() });
        let cuts_of = |&(_, index, operand): &(BufferId, usize, usize)| {
            let Member { kernel, grid_axes } = &group.members[index];
            let cut =
                |&axis: &usize| walked_alone(&kernel.operands[operand], &kernel.axes, axis, &buffer.shape, &units);
            grid_axes.iter().map(cut).collect::<Option<SmallVec<[usize; 3]>>>()
        };
        let agree = |cuts: &SmallVec<_>| accesses[1..].iter().all(|access| cuts_of(access).as_ref() == Some(cuts));
        let Some(cuts) = cuts_of(&accesses[0]).filter(agree) else { continue };
        cuts.iter().zip(&group.grid).for_each(|(&cut, axis)| local.shape[cut] = axis.block);
        let Some(left) = room.checked_sub(local.bytes()) else { continue };
        (*buffer, room) = (local, left);
        let local_units = row_major(&buffer.shape);
        for &(_, index, operand) in accesses.iter().filter(|_| !cuts.is_empty()) {
            let Access { offset, strides, gather, .. } = &mut group.members[index].kernel.operands[operand];
            for number in strides.iter_mut().chain([offset]).chain(gather.as_mut().map(|gather| &mut gather.stride)) {
                *number = digits(*number, &units).zip(&local_units).map(|(digit, unit)| digit * unit).sum();
            }
        }
    }
}
