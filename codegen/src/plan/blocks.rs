//! Chooses each group's blocks, and shrinks the buffers that never leave a group to one block.

use std::cmp::Reverse;

use einjit_ir::Shape;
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
    let buffers = &mut graph.buffers;
    let mut uses = vec![0; buffers.len()];
    graph.kernels.iter().flat_map(|kernel| &kernel.operands).for_each(|access| uses[access.buffer.index()] += 1);
    let mut kernels: Vec<Option<Kernel>> = std::mem::take(&mut graph.kernels).into_iter().map(Some).collect();

    let all_cycles: f64 = clusters.iter().map(|cluster| cluster.cycles).sum();
    let group = |cluster: &Cluster| {
        let take = |(index, _): &(usize, _)| Member {
            kernel: kernels[*index].take().expect("a kernel is in one cluster"),
            grid_axes: SmallVec::new(),
        };
        let mut group = Group {
            grid: SmallVec::new(),
            members: cluster.members.iter().map(take).collect(),
            has_epilogue: cluster.has_epilogue,
            cycles: cluster.cycles,
        };
        if group.members.len() > 1 {
            for (shared, axis) in choose_grid(cluster, &group.members, all_cycles, blocking) {
                group.grid.push(axis);
                group.members.iter_mut().zip(&cluster.members).for_each(|(new, old)| new.grid_axes.push(old.1[shared]));
            }
        }
        localize(&mut group, buffers, &uses, blocking.most_local_bytes);
        group
    };
    clusters.iter().map(group).collect()
}

/// The shared axes to cut, outermost first, with their blocks.
fn choose_grid(
    cluster: &Cluster,
    members: &[Member],
    all_cycles: f64,
    blocking: &Blocking,
) -> SmallVec<[(usize, GridAxis); 3]> {
    // The largest array that spans the grid sets the order of the axes and the size of a block.
    let spanning = members.iter().zip(&cluster.members).flat_map(|(Member { kernel, .. }, (_, axes))| {
        let spans = kernel.operands.iter().filter(|access| axes.iter().all(|&axis| kernel.moves(access, axis)));
        spans.map(move |access| (kernel.footprint(access) * kernel.body.dtype().size() as f64, access, axes))
    });
    let (bytes, largest, own_axes) = spanning.max_by(|a, b| a.0.total_cmp(&b.0)).expect("every result spans the grid");
    let mut order: SmallVec<[usize; 4]> = (0..cluster.axes.len()).collect();
    order.sort_by_key(|&shared| {
        Reverse(largest.strides[own_axes[shared]].checked_abs().filter(|&stride| stride != 0).unwrap_or(i64::MAX))
    });

    let for_threads = (cluster.cycles / blocking.least_cycles).min((blocking.wanted_blocks)(cluster.cycles));
    let for_calls = cluster.cycles / (blocking.least_kernel_cycles * members.len() as f64);
    let for_cache = (bytes / blocking.wanted_bytes).min(for_calls);
    let blocks = most_blocks(&cluster.axes);
    let crowded_cycles = blocking.crowded_block_cycles * blocks..MOST_CROWDED_SHARE * all_cycles;
    let is_crowded = members.len() >= MANY_KERNELS && crowded_cycles.contains(&cluster.cycles);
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
    let mut accesses = SmallVec::<[(BufferId, u32, u32); 32]>::new();
    for (index, member) in (0..).zip(&group.members) {
        for (operand, access) in (0..).zip(&member.kernel.operands) {
            if matches!(buffers[access.buffer.index()].storage, Storage::Shared) {
                accesses.push((access.buffer, index, operand));
            }
        }
    }
    accesses.sort_unstable_by_key(|access| access.0);
    for accesses in
        accesses.chunk_by(|a, b| a.0 == b.0).filter(|accesses| accesses.len() == uses[accesses[0].0.index()])
    {
        let buffer = &mut buffers[accesses[0].0.index()];
        let (units, mut shape) = (row_major(&buffer.shape), Shape::from_slice(&buffer.shape));
        let is_cut_alike = group.grid.iter().enumerate().all(|(position, GridAxis { block, .. })| {
            let mut cuts = accesses.iter().map(|&(_, index, operand)| {
                let Member { kernel, grid_axes } = &group.members[index as usize];
                walked_alone(
                    &kernel.operands[operand as usize],
                    &kernel.axes,
                    grid_axes[position],
                    &buffer.shape,
                    &units,
                )
            });
            let agreed = cuts.next().flatten().filter(|&cut| cuts.all(|other| other == Some(cut)));
            agreed.map(|cut| shape[cut] = *block).is_some()
        });
        let local = Buffer { dtype: buffer.dtype, shape, storage: Storage::Local };
        let Some(left) = room.checked_sub(local.bytes()).filter(|_| is_cut_alike) else { continue };
        (*buffer, room) = (local, left);
        let (units, local_units) = (&units[..], &row_major(&buffer.shape)[..]);
        for &(_, index, operand) in accesses.iter().filter(|_| units != local_units) {
            let Access { offset, strides, gather, .. } =
                &mut group.members[index as usize].kernel.operands[operand as usize];
            let numbers = strides.iter_mut().chain([offset]).chain(gather.as_mut().map(|gather| &mut gather.stride));
            numbers.filter(|number| **number != 0).for_each(|number| {
                *number = digits(*number, units).zip(local_units).map(|(digit, unit)| digit * unit).sum();
            });
        }
    }
}
