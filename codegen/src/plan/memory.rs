//! Places scratch buffers, so that those never alive together share memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use einjit_ir::{Error, ErrorKind, Result};
use smallvec::SmallVec;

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
    let (mut uses, reserved) = (vec![Use::default(); buffers.len()], (8 * checks).next_multiple_of(ALIGNMENT));
    let (mut kernels, mut loops) = (Vec::with_capacity(buffers.len()), stand_ins.iter().peekable());
    for (phase, step) in steps.iter().enumerate() {
        step.groups().iter().flat_map(|group| &group.members).for_each(|member| kernels.push((phase, &member.kernel)));
        if let Some((_, own)) = loops.next_if(|(step, _)| *step == phase) {
            kernels.extend(own.iter().map(|kernel| (phase, kernel)));
        }
    }
    let is_shared = |storage: &Storage| matches!(storage, Storage::Shared | Storage::Kept);
    let shared = place(buffers, &kernels, is_shared, reserved, &mut uses)?;
    let kept: Vec<&Lifetime> = shared.iter().filter(|lifetime| lifetime.is_kept).collect();
    let workspace =
        |step: usize| end(kept.iter().copied().filter(|kept| kept.first <= step && step <= kept.last), reserved);
    let workspaces = stand_ins.iter().map(|&(step, _)| workspace(step)).collect();

    let (is_local, mut local_bytes) = (|storage: &Storage| matches!(storage, Storage::Local), 0);
    for group in steps.iter().flat_map(Step::groups).filter(|group| group.members.len() > 1) {
        kernels.clear();
        kernels.extend(group.members.iter().map(|member| &member.kernel).enumerate());
        local_bytes = end(&place(buffers, &kernels, is_local, 0, &mut uses)?, local_bytes);
    }
    let offsets = uses.iter().map(|each| each.offset).collect();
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

/// What becomes of one buffer.
#[derive(Clone, Default)]
struct Use {
    last_phase: usize,
    lifetime: Option<usize>,
    offset: usize,
}

/// Places the buffers whose storage `is_placed` after `reserved` bytes. `kernels` come with their phases, in order, and
/// those of one phase may run in any order.
fn place(
    buffers: &[Buffer],
    kernels: &[(usize, &Kernel)],
    is_placed: fn(&Storage) -> bool,
    reserved: usize,
    uses: &mut [Use],
) -> Result<Vec<Lifetime>> {
    let (is_placed, mut placed) = (|id: BufferId| is_placed(&buffers[id.index()].storage), SmallVec::<[_; 32]>::new());
    for &(phase, kernel) in kernels {
        for access in kernel.operands.iter().filter(|access| is_placed(access.buffer)) {
            uses[access.buffer.index()].last_phase = phase;
            placed.push((phase, access.buffer.index()));
        }
    }
    if placed.is_empty() {
        return Ok(Vec::new());
    }
    let (mut lifetimes, mut total) = (Vec::<Lifetime>::with_capacity(kernels.len()), 0);
    let mut next = placed.iter().peekable();
    for kernels in kernels.chunk_by(|a, b| a.0 == b.0) {
        let (phase, result) = (kernels[0].0, kernels[0].1.result().buffer);
        if let [(_, kernel)] = *kernels
            && is_placed(result)
            && uses[result.index()].lifetime.is_none()
            && let Some(dying) = overwritable(buffers, kernel).find(|id| uses[id.index()].last_phase == phase)
            && let Some(lifetime) = uses[dying.index()].lifetime
        {
            lifetimes[lifetime].last = uses[result.index()].last_phase;
            uses[result.index()].lifetime = Some(lifetime);
        }
        while let Some(&(_, index)) = next.next_if(|next| next.0 == phase) {
            let (buffer, Use { last_phase, lifetime: lifetime @ None, .. }) = (&buffers[index], &mut uses[index])
            else {
                continue;
            };
            let bytes = buffer.bytes();
            total = bytes.saturating_add(total);
            if total > MAX_BYTES {
                return Err(too_large(buffer));
            }
            *lifetime = Some(lifetimes.len());
            lifetimes.push(Lifetime {
                bytes: bytes.next_multiple_of(ALIGNMENT),
                first: phase,
                last: *last_phase,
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
    for &(_, index) in &placed {
        uses[index].offset = uses[index].lifetime.map_or(0, |lifetime| lifetimes[lifetime].offset);
    }
    Ok(lifetimes)
}

/// Puts each, the largest first, at the lowest offset from `start` that is free for all its life. Returns the end.
fn pack(lifetimes: &mut [&mut Lifetime], start: usize) -> usize {
    let mut taken = SmallVec::<[_; 8]>::new();
    for index in 0..lifetimes.len() {
        let (placed, [new, ..]) = lifetimes.split_at_mut(index) else { continue };
        taken.clear();
        let meeting = placed.iter().filter(|old| old.first <= new.last && new.first <= old.last);
        meeting.for_each(|old| taken.push((old.offset, old.bytes)));
        taken.sort_unstable();
        new.offset = taken.iter().fold(
            start,
            |free, &(offset, bytes)| if offset < free + new.bytes { free.max(offset + bytes) } else { free },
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
    let reads = if kernel.is_map() { kernel.reads() } else { &[] };
    reads.iter().map(|read| read.buffer).filter(move |&id| {
        let source = &buffers[id.index()];
        let mut reads = kernel.reads().iter().filter(|read| read.buffer == id);
        (&source.storage, source.dtype) == (&target.storage, target.dtype)
            && source.bytes() == target.bytes()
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
