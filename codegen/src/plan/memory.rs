//! Places scratch buffers, so that those never alive together share memory.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use einjit_ir::{Error, ErrorKind, Result};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Step;
use crate::kernel::{Buffer, BufferId, Kernel, Storage};

/// Every buffer starts on a cache line.
pub(crate) const ALIGNMENT: usize = 64;

/// No machine has this much, and sums of such sizes cannot overflow.
const MAX_BYTES: usize = 1 << 60;

/// Packing leaves few holes but takes quadratic time, so it is for this many of the largest buffers.
const MOST_PACKED: usize = 256;

/// The layout of scratch memory. The checks' words come first in the shared part.
pub(crate) struct Memory {
    /// For each shared or local buffer, its position in bytes in its part.
    pub offsets: Vec<usize>,
    pub shared_bytes: usize,
    /// Per thread.
    pub local_bytes: usize,
}

/// Refuses a buffer whose strides and offsets would overflow, so that no pass need check its arithmetic on them.
pub(super) fn check_addressable(buffer: &Buffer) -> Result<()> {
    if buffer.bytes() > isize::MAX as usize { Err(too_large(buffer)) } else { Ok(()) }
}

fn too_large(buffer: &Buffer) -> Error {
    Error::new(ErrorKind::Memory, format!("an intermediate of shape {:?} is too large to hold", &buffer.shape[..]))
}

/// `stand_ins` has the step of each loop, and the kernels that use what it uses. Also gives, for each loop, where the
/// memory that is free during it starts.
pub(super) fn assign(
    buffers: &[Buffer],
    steps: &[Step],
    stand_ins: &[(usize, Vec<Kernel>)],
    checks: usize,
) -> Result<(Memory, Vec<usize>)> {
    let (mut offsets, reserved) = (vec![0; buffers.len()], (8 * checks).next_multiple_of(ALIGNMENT));
    let mut phases: Vec<Vec<&Kernel>> = steps
        .iter()
        .map(|step| step.groups().iter().flat_map(|group| &group.members).map(|member| &member.kernel).collect())
        .collect();
    stand_ins.iter().for_each(|(step, kernels)| phases[*step].extend(kernels));
    let shared = place(buffers, &phases, &[Storage::Shared, Storage::Kept], reserved, &mut offsets)?;
    let kept: Vec<&Lifetime> = shared.iter().filter(|lifetime| lifetime.is_kept).collect();
    let workspace =
        |step: usize| end(kept.iter().copied().filter(|kept| kept.first <= step && step <= kept.last), reserved);
    let workspaces = stand_ins.iter().map(|&(step, _)| workspace(step)).collect();

    let mut local_bytes = 0;
    for group in steps.iter().flat_map(Step::groups).filter(|group| group.members.len() > 1) {
        let phases: Vec<Vec<&Kernel>> = group.members.iter().map(|member| vec![&member.kernel]).collect();
        local_bytes = end(&place(buffers, &phases, &[Storage::Local], 0, &mut offsets)?, local_bytes);
    }
    Ok((Memory { offsets, shared_bytes: end(&shared, reserved), local_bytes }, workspaces))
}

fn end<'a>(lifetimes: impl IntoIterator<Item = &'a Lifetime>, least: usize) -> usize {
    lifetimes.into_iter().map(|lifetime| lifetime.offset + lifetime.bytes).fold(least, usize::max)
}

/// Memory that is needed from the start of one phase to the end of another.
struct Lifetime {
    bytes: usize,
    first: usize,
    last: usize,
    offset: usize,
    is_kept: bool,
}

/// Places the buffers of these kinds of storage after `reserved` bytes. The kernels of a phase may run in any order.
fn place(
    buffers: &[Buffer],
    phases: &[Vec<&Kernel>],
    storages: &[Storage],
    reserved: usize,
    offsets: &mut [usize],
) -> Result<Vec<Lifetime>> {
    let used = |phase: usize| {
        let ids = phases[phase].iter().flat_map(|kernel| &kernel.operands).map(|access| access.buffer);
        ids.filter(|id| storages.contains(&buffers[id.index()].storage))
    };
    let kernels: usize = phases.iter().map(Vec::len).sum();
    let [mut last_phase, mut owners] = [(); 2].map(|()| FxHashMap::with_capacity_and_hasher(kernels, FxBuildHasher));
    (0..phases.len()).for_each(|phase| used(phase).for_each(|id| _ = last_phase.insert(id, phase)));
    if last_phase.is_empty() {
        return Ok(Vec::new());
    }
    let mut lifetimes = Vec::<Lifetime>::with_capacity(last_phase.len());
    let mut total = 0;
    for (phase, kernels) in phases.iter().enumerate() {
        if let [kernel] = kernels[..]
            && !owners.contains_key(&kernel.result().buffer)
            && let Some(dying) = overwritable(buffers, kernel).find(|id| last_phase.get(id) == Some(&phase))
        {
            lifetimes[owners[&dying]].last = last_phase[&kernel.result().buffer];
            owners.insert(kernel.result().buffer, owners[&dying]);
        }
        for id in used(phase) {
            let Entry::Vacant(owner) = owners.entry(id) else { continue };
            let buffer = &buffers[id.index()];
            total = buffer.bytes().saturating_add(total);
            if total > MAX_BYTES {
                return Err(too_large(buffer));
            }
            owner.insert(lifetimes.len());
            lifetimes.push(Lifetime {
                bytes: buffer.bytes().next_multiple_of(ALIGNMENT),
                first: phase,
                last: last_phase[&id],
                offset: 0,
                is_kept: buffer.storage == Storage::Kept,
            });
        }
    }

    // What is kept goes lowest, since a loop works in the memory above it.
    let rank = |lifetime: &Lifetime| Reverse((lifetime.is_kept, lifetime.bytes));
    let mut by_size: Vec<&mut Lifetime> = lifetimes.iter_mut().collect();
    by_size.sort_by_key(|lifetime| rank(lifetime));
    let large = if by_size.len() <= MOST_PACKED {
        by_size.len()
    } else {
        by_size.partition_point(|lifetime| rank(lifetime) < rank(by_size[MOST_PACKED]))
    };
    let (large, small) = by_size.split_at_mut(large);
    place_in_order(small, pack(large, reserved));
    owners.into_iter().for_each(|(id, owner)| offsets[id.index()] = lifetimes[owner].offset);
    Ok(lifetimes)
}

/// Puts each, the largest first, at the lowest offset from `start` that is free for all its life. Returns the end.
fn pack(lifetimes: &mut [&mut Lifetime], start: usize) -> usize {
    for index in 0..lifetimes.len() {
        let (placed, [new, ..]) = lifetimes.split_at_mut(index) else { continue };
        let mut taken: Vec<_> = placed
            .iter()
            .filter(|old| old.first <= new.last && new.first <= old.last)
            .map(|old| (old.offset, old.bytes))
            .collect();
        taken.sort_unstable();
        new.offset =
            taken.into_iter().fold(
                start,
                |free, (offset, bytes)| if offset < free + new.bytes { free.max(offset + bytes) } else { free },
            );
    }
    end(lifetimes.iter().map(|lifetime| &**lifetime), start)
}

/// Allocates and releases as the program would.
fn place_in_order(lifetimes: &mut [&mut Lifetime], start: usize) {
    let (mut arena, mut alive) = (Arena { end: start, ..Arena::default() }, BTreeSet::<(usize, usize, usize)>::new());
    lifetimes.sort_by_key(|lifetime| lifetime.first);
    for lifetime in lifetimes.iter_mut().filter(|lifetime| lifetime.bytes > 0) {
        while let Some(&(_, offset, bytes)) = alive.first().filter(|&&(last, ..)| last < lifetime.first) {
            alive.pop_first();
            arena.release(offset, bytes);
        }
        lifetime.offset = arena.allocate(lifetime.bytes);
        alive.insert((lifetime.last, lifetime.offset, lifetime.bytes));
    }
}

/// The operands that `kernel` could write over: each element is read only to give the element in its place.
fn overwritable<'a>(buffers: &'a [Buffer], kernel: &'a Kernel) -> impl Iterator<Item = BufferId> + 'a {
    let (result, target) = (kernel.result(), &buffers[kernel.result().buffer.index()]);
    kernel.reads().iter().map(|read| read.buffer).filter(move |&id| {
        let source = &buffers[id.index()];
        let mut reads = kernel.reads().iter().filter(|read| read.buffer == id);
        kernel.is_map()
            && (&source.storage, source.bytes(), source.dtype) == (&target.storage, target.bytes(), target.dtype)
            && reads
                .all(|read| read.gather.is_none() && (read.offset, &read.strides) == (result.offset, &result.strides))
    })
}

/// A best-fit allocator over offsets.
#[derive(Default)]
struct Arena {
    end: usize,
    holes_by_offset: BTreeMap<usize, usize>,
    holes_by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn allocate(&mut self, bytes: usize) -> usize {
        let fitting = self.holes_by_size.range((bytes, 0)..).next().map(|&(size, offset)| (offset, size));
        let at_end = self.holes_by_offset.last_key_value().map(|(&offset, &size)| (offset, size));
        let (offset, size) =
            fitting.or(at_end.filter(|(offset, size)| offset + size == self.end)).unwrap_or((self.end, 0));
        self.fill(offset, size);
        if size > bytes {
            self.release(offset + bytes, size - bytes);
        }
        self.end = self.end.max(offset + bytes);
        offset
    }

    fn release(&mut self, mut offset: usize, mut bytes: usize) {
        if let Some(&size) = self.holes_by_offset.get(&(offset + bytes)) {
            self.fill(offset + bytes, size);
            bytes += size;
        }
        if let Some((&before, &size)) = self.holes_by_offset.range(..offset).next_back()
            && before + size == offset
        {
            self.fill(before, size);
            (offset, bytes) = (before, bytes + size);
        }
        self.holes_by_offset.insert(offset, bytes);
        self.holes_by_size.insert((bytes, offset));
    }

    fn fill(&mut self, offset: usize, size: usize) {
        self.holes_by_offset.remove(&offset);
        self.holes_by_size.remove(&(size, offset));
    }
}
