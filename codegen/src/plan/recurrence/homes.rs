//! Gives an address to each buffer that is not one part's own: in a port, or in the loop's own memory.

use einjit_ir::{Error, ErrorKind, Result};

use super::batch::{Batch, Tie};
use super::phases::Phase;
use super::{Body, Place};
use crate::kernel::{Buffer, BufferId, Storage};
use crate::plan::ALIGNMENT;

/// No machine has this much, and sums of such sizes cannot overflow.
const MOST_BYTES: usize = 1 << 56;

pub(super) struct Homes {
    /// For each buffer.
    pub places: Vec<Option<Place>>,
    /// Where each carry is at the start of a chunk. The later ones follow it.
    pub carries: Vec<Place>,
    pub bytes: usize,
}

impl Homes {
    /// A chunk has at most so many `steps`, and so many of each carry `exist` at once.
    pub fn new(body: &Body, phases: &[Phase], batch: &Batch, steps: usize, exist: usize) -> Result<Self> {
        let repeated = &body.request.repeated;
        let mut homes = Self { places: Vec::new(), carries: vec![Place::default(); repeated.carries()], bytes: 0 };
        for id in body.buffers().filter(|&id| body.is_next_carry(id)) {
            let Storage::Output(position) = *body.storage(id) else { continue };
            homes.carries[position] = homes.allocate(body.graph.buffer(id), exist)?;
        }
        let mut is_shared = vec![false; body.graph.buffers.len()];
        for kernel in &body.graph.kernels {
            let phase = phases[kernel.result().buffer.index()];
            kernel
                .reads()
                .iter()
                .for_each(|read| is_shared[read.buffer.index()] |= phases[read.buffer.index()] != phase);
        }
        for id in body.buffers() {
            let (buffer, size) = (body.graph.buffer(id), body.graph.buffer(id).dtype.size() as i64);
            let in_port = |port: usize, stride: i64| {
                let step = stride.wrapping_mul(size);
                Place { port: Some(port), per_step: step, per_round: step, ..Place::default() }
            };
            let place = match buffer.storage {
                Storage::Input(position) if body.is_carry(id) => Some(homes.carries[position]),
                Storage::Output(position) if body.is_next_carry(id) => {
                    let first = homes.carries[position];
                    Some(Place { offset: first.offset + first.per_round, ..first })
                }
                Storage::Input(position) => Some(in_port(position, body.request.operands[position].1)),
                Storage::Output(_) if body.is_total(id) => Some(homes.allocate(buffer, 1)?),
                Storage::Output(position) => {
                    let stride = buffer.elements() as i64 * if repeated.is_reversed() { -1 } else { 1 };
                    Some(in_port(body.request.operands.len() + position, stride))
                }
                Storage::Shared if is_shared[id.index()] => {
                    Some(homes.allocate(buffer, if phases[id.index()] == Phase::Once { 1 } else { steps })?)
                }
                _ => None,
            };
            let stride = if let Some(Tie::Stride(stride)) = batch.tie(id) { stride } else { 0 };
            homes
                .places
                .push(place.map(|place| Place { per_block: stride.wrapping_mul(batch.length as i64 * size), ..place }));
        }
        Ok(homes)
    }

    /// Room for so many `copies` of `buffer`, one for each round. None straddles more lines than it must.
    pub fn allocate(&mut self, buffer: &Buffer, copies: usize) -> Result<Place> {
        let (offset, bytes) = (self.bytes, buffer.bytes().min(MOST_BYTES));
        let each = if bytes < ALIGNMENT { bytes.next_power_of_two() } else { bytes.next_multiple_of(ALIGNMENT) };
        self.bytes = each.saturating_mul(copies).saturating_add(offset).min(MOST_BYTES).next_multiple_of(ALIGNMENT);
        if self.bytes == MOST_BYTES {
            return Err(Error::new(
                ErrorKind::Memory,
                format!("a step's array of shape {:?} is too large to hold", &buffer.shape[..]),
            ));
        }
        Ok(Place { offset: offset as i64, per_round: if copies > 1 { each as i64 } else { 0 }, ..Place::default() })
    }

    /// A new buffer of `body`, `like` an old one, that lies at `place`.
    pub fn add(&mut self, body: &mut Body, like: BufferId, place: Place) -> BufferId {
        self.places.push(Some(place));
        body.graph.add_buffer(body.graph.buffer(like).clone())
    }
}
