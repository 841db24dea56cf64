//! Places scratch buffers, so that those never alive together share memory.

use std::collections::{BTreeMap, BTreeSet};

use einjit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::Group;
use crate::kernel::{Buffer, BufferId, Kernel, Storage};

/// Every buffer starts on a cache line.
pub(crate) const ALIGNMENT: usize = 64;

/// No machine has this much, and sums of such sizes cannot overflow.
const MAX_BYTES: usize = 1 << 56;

/// The layout of scratch memory. The checks' words come first in the shared part.
pub(crate) struct Memory {
    /// For each shared or local buffer, its position in bytes in its part.
    pub offsets: Vec<usize>,
    pub shared_bytes: usize,
    /// Per thread.
    pub local_bytes: usize,
}

pub(super) fn assign(buffers: &[Buffer], steps: &[Vec<Group>], checks: usize) -> Result<Memory> {
    let mut offsets = vec![0; buffers.len()];
    let phases: Vec<Vec<&Kernel>> = steps
        .iter()
        .map(|step| step.iter().flat_map(|group| &group.members).map(|member| &member.kernel).collect())
        .collect();
    let shared_bytes = place(buffers, &phases, &Storage::Shared, 8 * checks, &mut offsets)?;
    let mut local_bytes = 0;
    for group in steps.iter().flatten().filter(|group| group.members.len() > 1) {
        let phases: Vec<Vec<&Kernel>> = group.members.iter().map(|member| vec![&member.kernel]).collect();
        local_bytes = local_bytes.max(place(buffers, &phases, &Storage::Local, 0, &mut offsets)?);
    }
    Ok(Memory { offsets, shared_bytes, local_bytes })
}

/// Places the buffers of one kind of storage after `reserved` bytes, and returns the size of it all. The kernels of
/// a phase may run in any order.
fn place(
    buffers: &[Buffer],
    phases: &[Vec<&Kernel>],
    storage: &Storage,
    reserved: usize,
    offsets: &mut [usize],
) -> Result<usize> {
    let used = |phase: usize| {
        let ids = phases[phase].iter().flat_map(|kernel| &kernel.operands).map(|access| access.buffer);
        ids.filter(|id| buffers[id.index()].storage == *storage)
    };
    let last_phase: FxHashMap<BufferId, usize> =
        (0..phases.len()).flat_map(|phase| used(phase).map(move |id| (id, phase))).collect();
    let mut arena = Arena { end: reserved.next_multiple_of(ALIGNMENT), ..Arena::default() };
    let mut alive: FxHashMap<BufferId, usize> = FxHashMap::default();
    for (phase, kernels) in phases.iter().enumerate() {
        if let [kernel] = kernels[..]
            && !alive.contains_key(&kernel.result().buffer)
            && let Some(dying) = overwritable(buffers, kernel).find(|id| last_phase.get(id) == Some(&phase))
            && let Some(bytes) = alive.remove(&dying)
        {
            offsets[kernel.result().buffer.index()] = offsets[dying.index()];
            alive.insert(kernel.result().buffer, bytes);
            alive.insert(dying, 0);
        }
        for id in used(phase) {
            let bytes = buffers[id.index()].bytes();
            if bytes > MAX_BYTES || arena.end > MAX_BYTES {
                let message =
                    format!("an intermediate of shape {:?} is too large to hold", &buffers[id.index()].shape[..]);
                return Err(Error::new(ErrorKind::Memory, message));
            }
            alive.entry(id).or_insert_with(|| {
                let bytes = bytes.next_multiple_of(ALIGNMENT);
                offsets[id.index()] = arena.allocate(bytes);
                bytes
            });
        }
        for id in used(phase).filter(|id| last_phase[id] == phase) {
            if let Some(bytes) = alive.remove(&id).filter(|&bytes| bytes > 0) {
                arena.release(offsets[id.index()], bytes);
            }
        }
    }
    Ok(arena.end)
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
