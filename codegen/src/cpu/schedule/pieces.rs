//! Cuts one patch of a kernel into pieces: loop nests in which every tile is whole.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::lookahead::Lookahead;
use super::terms::{Rest, Terms};
use super::tile::{self, Tile, points, points_in_vector};
use super::{Axes, Registers, Schedule, Thrift, axes_from, by_stride};
use crate::kernel::{Access, Axis, Body, BufferId, Combine, Kernel, RESULT, Role, Strides, Write, merge_axes};
use crate::plan::ALIGNMENT;

/// The buffer of packed operands. In a piece, any other buffer is the number of one of the leaf's pointers.
pub(in crate::cpu) const STAGING: BufferId = BufferId(u32::MAX);

/// Panels whose size is a multiple of this get a line of padding. Packing writes to all of them side by side, and
/// they would otherwise share a few cache sets.
const PADDED_PANEL_BYTES: usize = 1_024;

/// A kernel with each of its axes given a part to play. Every list has its innermost axis first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::cpu) struct Piece {
    pub kernel: Kernel,
    /// Loops around the tile.
    pub outer: Axes,
    pub rows: Axes,
    /// Parallel axes in lanes.
    pub lanes: Axes,
    /// The reduced axes.
    pub depth: Axes,
    pub terms: Terms,
    pub is_brief: bool,
    /// So many of the first lanes repeat what has been done, and must change nothing: those of its results, or else
    /// those of its overlapping terms.
    pub repeated_lanes: usize,
    pub lookaheads: Vec<Lookahead>,
}

impl Piece {
    pub fn packs(&self) -> bool {
        self.kernel.result().buffer == STAGING
    }
}

impl AsMut<Kernel> for Piece {
    fn as_mut(&mut self) -> &mut Kernel {
        &mut self.kernel
    }
}

impl AsMut<Self> for Kernel {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Schedule {
    /// The bytes that all packed operands of a patch take.
    pub fn staging_bytes(&self) -> usize {
        self.tile.staged.iter().map(|&operand| self.packed_bytes(operand)).sum()
    }

    fn packed_bytes(&self, operand: usize) -> usize {
        let own = (0..self.kernel.axes.len()).filter(|&axis| self.kernel.operands[operand].strides[axis] != 0);
        let elements: usize =
            own.map(|axis| self.patches.extents[axis].next_multiple_of(self.tile.count(axis))).product();
        let bytes = elements * self.kernel.dtype_of(operand).size();
        (bytes + bytes / PADDED_PANEL_BYTES * ALIGNMENT).next_multiple_of(ALIGNMENT)
    }

    /// Gives `each` piece of a patch with these `extents`, and whether it packs the held operand.
    pub(super) fn pieces(&self, extents: &[usize], accumulate: bool, each: &mut dyn FnMut(&Piece, bool)) {
        let mut patch = self.kernel.clone();
        patch.axes.iter_mut().zip(extents).for_each(|(axis, &extent)| axis.extent = extent);
        if accumulate {
            patch.write = Write::Accumulate;
        }
        let patches = || self.patches.count(&self.kernel, &Axes::from_iter(0..extents.len()));
        let thrift = if self.thrift.is_brief { self.thrift } else { self.thrift.times(patches()) };
        let mut tiled = Tiled::new(patch, &self.tile, self.leads(), thrift, self.registers);

        let mut start = 0;
        for &operand in &self.tile.staged {
            tiled.pack(operand, start, &mut |piece| each(piece, self.patches.held == Some(operand)));
            start += self.packed_bytes(operand);
        }
        let mut looks_ahead = !self.is_brief();
        tiled.finish(&mut |piece| {
            // The first has the whole tiles.
            if !std::mem::take(&mut looks_ahead) {
                return each(piece, false);
            }
            let mut piece = piece.clone();
            self.look_ahead(&mut piece, extents);
            each(&piece, false);
        });
    }

    /// The operands whose memory order the parallel loops follow, and the reduced ones. They come from the whole kernel,
    /// so that a packed patch has one layout whichever patch reads it.
    fn leads(&self) -> [usize; 2] {
        let (kernel, staged) = (&self.kernel, &self.tile.staged[..]);
        let footprint = |access: &Access| {
            let own = self.patches.usual_extents.iter().enumerate().filter(|&(axis, _)| kernel.moves(access, axis));
            own.map(|(_, extent)| extent).product::<usize>()
        };
        let in_place = kernel.operands.iter().enumerate().skip(1).filter(|(operand, _)| !staged.contains(operand));
        let read = in_place.map(|(operand, access)| (footprint(access), Reverse(operand))).max();
        let largest = read.max(Some((footprint(kernel.result()), Reverse(RESULT))));
        let [largest, read] = [largest, read].map(|found| found.map(|(_, Reverse(operand))| operand));
        let far = self.patches.held.filter(|_| self.patches.is_held_far);
        [far.or(largest), read.or(staged.first().copied())].map(|lead| lead.unwrap_or(RESULT))
    }
}

/// A kernel whose axes step from tile to tile, with a new one for each that has steps within a tile.
struct Tiled {
    piece: Piece,
    edges: SmallVec<[Edge; 2]>,
    /// A bit for each operand that has been packed.
    packed: u32,
    thrift: Thrift,
    registers: Registers,
}

/// The short last tile along an axis.
#[derive(Clone, Copy)]
struct Edge {
    axis: usize,
    within: usize,
    /// The tiles before it, and its own points.
    whole: usize,
    points: usize,
    /// It starts so many points early, so as to fill its vectors. Its code then serves many lengths.
    overlap: usize,
    /// The lanes of those points, unless they can simply be computed again.
    repeated_lanes: usize,
}

impl Edge {
    /// For the last axis of `lanes`.
    fn overlapping(self, kernel: &Kernel, lanes: &[(usize, usize)], registers: Registers) -> Option<Self> {
        let filled = points_in_vector(lanes, registers.lanes).map(|points| self.points.next_multiple_of(points));
        let filled = filled.filter(|&filled| filled > self.points && self.whole > 0)?;
        let (result, overlap) = (kernel.result(), filled - self.points);
        let repeats_freely = kernel.write == Write::Fresh && kernel.guard.is_none() && result.gather.is_none();
        // Such a read may lie where the result does, and has then been overwritten.
        let may_be_in_place = kernel.reads().iter().any(|read| read.strides == result.strides);
        let can_keep = kernel.is_map() && kernel.dtype_of(RESULT).size() == registers.size && !registers.is_narrow();
        let repeated_lanes = if may_be_in_place { overlap * points(&lanes[..lanes.len() - 1]) } else { 0 };
        (repeats_freely && (can_keep || !may_be_in_place)).then_some(Self {
            points: filled,
            overlap,
            repeated_lanes,
            ..self
        })
    }
}

impl Tiled {
    /// Loops follow the memory order of `lead`, and reduced ones that of `lead_read`.
    #[inline]
    fn new(
        mut kernel: Kernel,
        tile: &Tile,
        [lead, lead_read]: [usize; 2],
        thrift: Thrift,
        registers: Registers,
    ) -> Self {
        let (rank, reduces_lanes) = (kernel.axes.len(), tile.reduces_lanes(&kernel));
        let (step, lanes) = if reduces_lanes { (&tile.lanes[..], &[][..]) } else { (&[][..], &tile.lanes[..]) };
        let mut depth =
            by_stride(&kernel, lead_read, kernel.axes_of(Role::Reduced).filter(|&axis| tile.count(axis) == 1));
        step.iter().rev().for_each(|&(axis, _)| depth.insert(0, axis));

        let (split, mut edges) = (|| lanes.iter().chain(&tile.rows), SmallVec::new());
        for (place, &(axis, count)) in split().enumerate() {
            let (extent, within) = (kernel.axes[axis].extent, rank + place);
            let edge =
                Edge { axis, within, whole: extent / count, points: extent % count, overlap: 0, repeated_lanes: 0 };
            if edge.points > 0 {
                let may_overlap = thrift.is_brief && place + 1 == lanes.len();
                edges.push(may_overlap.then(|| edge.overlapping(&kernel, lanes, registers)).flatten().unwrap_or(edge));
            }
        }
        for &(axis, count) in split() {
            kernel.axes[axis].extent = kernel.axes[axis].extent.div_ceil(count);
            kernel.axes.push(Axis { extent: count, ..kernel.axes[axis] });
            for access in &mut kernel.operands {
                let stride = access.strides[axis];
                access.strides[axis] = stride.wrapping_mul(count as i64);
                access.strides.push(stride);
            }
        }
        let piece = Piece {
            outer: by_stride(&kernel, lead, (0..rank).filter(|&axis| kernel.axes[axis].role != Role::Reduced)),
            rows: axes_from(rank + lanes.len()..kernel.axes.len()),
            lanes: axes_from(rank..rank + lanes.len()),
            depth,
            terms: Terms { step: SmallVec::from_slice(step), in_lanes: reduces_lanes, ..Terms::default() },
            is_brief: thrift.is_brief,
            repeated_lanes: 0,
            lookaheads: Vec::new(),
            kernel,
        };
        Self { piece, edges, packed: 0, thrift, registers }
    }

    /// Has the tile read `operand` from `start` bytes into the staging buffer, and gives `each` copy that puts it there.
    fn pack(&mut self, operand: usize, start: usize, each: &mut dyn FnMut(&Piece)) {
        let Piece { kernel, outer, rows, lanes, depth, terms, .. } = &mut self.piece;
        let (source, dtype) = (kernel.operands[operand].clone(), kernel.dtype_of(operand));
        let (mut strides, mut next) = (Strides::from_elem(0, kernel.axes.len()), 1);
        let mut is_panel = true;
        let order = if terms.in_lanes { [&*depth, rows, lanes, &*outer] } else { [&*lanes, rows, depth, &*outer] };
        for &axis in order.into_iter().flatten().filter(|&&axis| source.strides[axis] != 0) {
            if outer.contains(&axis)
                && std::mem::take(&mut is_panel)
                && (next as usize * dtype.size()).is_multiple_of(PADDED_PANEL_BYTES)
            {
                next += (ALIGNMENT / dtype.size()) as i64;
            }
            strides[axis] = next;
            next *= kernel.axes[axis].extent as i64;
        }
        let packed = Access { buffer: STAGING, offset: (start / dtype.size()) as i64, strides, gather: None };
        kernel.operands[operand] = packed.clone();

        self.packed |= 1 << operand;

        let own = |(old, &stride): (&Axis, &i64)| Axis {
            extent: if stride == 0 { 1 } else { old.extent },
            role: Role::Parallel,
        };
        let edges: SmallVec<[Edge; 2]> =
            self.edges.iter().copied().filter(|edge| source.strides[edge.within] != 0).collect();
        let mut copy = Kernel {
            axes: kernel.axes.iter().zip(&source.strides).map(own).collect(),
            operands: vec![packed, source],
            body: Body::read(1, dtype),
            combine: Combine::Sum,
            write: Write::Fresh,
            guard: None,
            origin: kernel.origin,
        };
        regular_parts(&mut copy, &edges, 1 << RESULT, 0, &mut |part, _| {
            let part = merge_axes(part);
            let tile = tile::choose(&part, self.registers, false, self.thrift);
            // The source is far and the copy near, so the loops follow the source.
            Tiled::new(part, &tile, [1, 1], self.thrift, self.registers).finish(each);
        });
    }

    fn finish(&mut self, each: &mut dyn FnMut(&Piece)) {
        let (outer, step) = (std::mem::take(&mut self.piece.outer), std::mem::take(&mut self.piece.terms.step));
        regular_parts(&mut self.piece, &self.edges, self.packed, 0, &mut |piece, repeated_lanes| {
            piece.outer.clear();
            outer.iter().filter(|&&axis| piece.kernel.axes[axis].extent > 1).for_each(|&axis| piece.outer.push(axis));
            (piece.terms, piece.repeated_lanes) = (Terms::of(piece, &step, self.registers), repeated_lanes);
            if let (Rest::Looped { points: last, overlaps: true }, [inner @ .., (axis, _)]) =
                (piece.terms.rest, &piece.terms.step[..])
            {
                piece.repeated_lanes = (last - piece.kernel.axes[*axis].extent % last) * points(inner);
            }
            each(piece);
        });
    }
}

/// Separates whole tiles from the last one along each of the `edges`. It turns `whole` into `each` part in turn, which
/// comes with its repeated lanes. The operands with a bit in `packed` have a panel of their own for an edge.
fn regular_parts<T: AsMut<Kernel>>(
    whole: &mut T,
    edges: &[Edge],
    packed: u32,
    repeated_lanes: usize,
    each: &mut dyn FnMut(&mut T, usize),
) {
    let Some((edge, others)) = edges.split_first() else { return each(whole, repeated_lanes) };
    if edge.whole > 0 {
        whole.as_mut().axes[edge.axis].extent = edge.whole;
        regular_parts(whole, others, packed, repeated_lanes, each);
    }
    let shift = |kernel: &mut Kernel, sign: i64| {
        for (operand, access) in kernel.operands.iter_mut().enumerate() {
            let early = if packed >> operand & 1 == 1 { 0 } else { edge.overlap };
            let start = access.strides[edge.axis] * edge.whole as i64 - access.strides[edge.within] * early as i64;
            access.offset += sign * start;
        }
    };
    whole.as_mut().axes[edge.axis].extent = 1;
    let count = std::mem::replace(&mut whole.as_mut().axes[edge.within].extent, edge.points);
    shift(whole.as_mut(), 1);
    regular_parts(whole, others, packed, repeated_lanes + edge.repeated_lanes, each);
    shift(whole.as_mut(), -1);
    whole.as_mut().axes[edge.within].extent = count;
}
