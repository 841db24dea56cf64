//! Moves a tile's vectors between memory and registers, whatever the strides of its lanes.

use einjit_ir::DType;
use smallvec::SmallVec;

use super::code::{Address, Index, Inst, Op, Reg, Run};
use super::emit::Emit;
use super::form::split_offset;
use super::generate::{Generator, Place};
use crate::cpu::lanes::{self, Offset, Placement, Source};
use crate::kernel::{RESULT, Write};

impl Generator<'_> {
    pub fn address(&mut self, operand: usize, offset: Offset) -> Address {
        let index = |gather: crate::kernel::Gather| Index {
            pointer: gather.index,
            offset: self.bias[gather.index] + 8 * offset.index,
            scale: gather.stride * self.size(operand),
        };
        let (size, mut index) = (self.size(operand), self.kernel.operands[operand].gather.map(index));
        let mut bytes = self.bias[operand] + offset.element * size;
        if let Some(pointer) = self.code.record
            && let (near, Some((far, scale))) =
                split_offset(self.kernel, self.elements(operand), bytes >> size.trailing_zeros())
        {
            (bytes, index) = (near * size, Some(Index { pointer, offset: self.place_of(far), scale }));
        }
        Address { pointer: operand, offset: bytes, index, dtype: self.dtypes[operand] }
    }

    /// Its position in `patterns`.
    fn pattern(&mut self, offsets: &[Offset]) -> usize {
        let relative = || offsets.iter().map(|offset| offset.minus(offsets[0]));
        self.patterns
            .iter()
            .position(|(known, _)| known.len() == offsets.len() && relative().eq(known.iter().copied()))
            .unwrap_or_else(|| {
                let relative: Vec<Offset> = relative().collect();
                let sources = lanes::sources(&relative, self.code.registers);
                self.patterns.push((relative, sources));
                self.patterns.len() - 1
            })
    }

    /// `around` has the offsets of the tile's other lanes too.
    pub fn load(&mut self, operand: usize, dtype: DType, base: Offset, offsets: &[Offset], around: &[Offset]) -> Reg {
        let (mut vector, pattern) = (None, self.pattern(offsets));
        for number in 0..self.patterns[pattern].1.len() {
            let source = self.patterns[pattern].1[number];
            let source =
                lanes::filled(Source { offset: offsets[0].plus(source.offset), ..source }, around, self.width());
            let address = self.address(operand, base.plus(source.offset));
            let part = match source.placement {
                Placement::First => self.op(dtype, Op::Load(address, source.lanes)),
                Placement::Repeated => self.op(dtype, Op::Broadcast(address, source.lanes)),
                Placement::Permuted(order) => {
                    let window = self.op(dtype, Op::Load(address, source.lanes));
                    self.op(dtype, Op::Permute(window, order))
                }
            };
            vector = Some(vector.map_or(part, |vector| self.op(dtype, Op::Blend(vector, part, source.mask))));
        }
        vector.expect("a vector has a lane")
    }

    pub fn store(&mut self, mut value: Reg, base: Offset, offsets: &[Offset]) {
        let dtype = self.recipe.dtype;
        if self.kernel.write == Write::Accumulate {
            let old = self.load(RESULT, dtype, base, offsets, offsets);
            value = self.combine(self.recipe.combine, dtype, value, old);
        }
        if let Some(windows) = lanes::store_windows(offsets, self.code.registers) {
            for Source { offset, lanes, placement, mask } in windows {
                let Placement::Permuted(places) = placement else { unreachable!("a window is permuted") };
                let own = (0..offsets.len()).filter(|lane| mask >> lane & 1 == 1);
                let (order, gaps) = own.fold((0, u16::MAX), |(order, gaps), lane| {
                    let place = places >> (4 * lane) & 15;
                    (order | (lane as u64) << (4 * place), gaps & !(1 << place))
                });
                let (moved, address) =
                    (self.op(dtype, Op::Permute(value, order)), self.address(RESULT, base.plus(offset)));
                self.code.instructions.push(Inst::Store(moved, dtype, [Run { first: 0, lanes, address, gaps }].into()));
            }
            return;
        }
        let run = |lanes: std::ops::Range<usize>| Run {
            gaps: 0,
            first: lanes.start,
            lanes: lanes.len(),
            address: self.address(RESULT, base.plus(offsets[lanes.start])),
        };
        let runs = lanes::runs(offsets).map(run).collect();
        self.code.instructions.push(Inst::Store(value, dtype, runs));
    }

    /// Whether `row` is part of a square of rows that `operand` has side by side in memory.
    pub fn is_transposed(&self, operand: usize, row: usize) -> bool {
        let is_across = |&&axis: &&usize| {
            self.transposed[operand] && row % self.kernel.axes[axis].extent < self.whole_squares(axis)
        };
        self.piece.rows.first().filter(is_across).is_some()
    }

    /// How many points of `axis` lie in whole squares.
    fn whole_squares(&self, axis: usize) -> usize {
        self.kernel.axes[axis].extent / self.code.registers.square() * self.code.registers.square()
    }

    /// The position of `row` in its square.
    fn square_row(&self, row: usize) -> usize {
        row % self.kernel.axes[self.piece.rows[0]].extent % self.code.registers.square()
    }

    /// The lanes of vector `column` of a square before it is transposed: a run of rows for each of its `lanes`.
    fn square_offsets(&self, lanes: &[Offset], column: usize) -> SmallVec<[Offset; 16]> {
        let square = self.code.registers.square();
        lanes.iter().skip(column).step_by(square).flat_map(|lane| (0..square).map(|row| lane.after(row))).collect()
    }

    pub fn interleave(&mut self, dtype: DType, x: Reg, y: Reg, lanes: usize) -> [Reg; 2] {
        [false, true].map(|odd| self.op(dtype, Op::Interleave { x, y, lanes, odd }))
    }

    /// Transposes each 128-bit square of `vectors`.
    fn transpose(&mut self, dtype: DType, vectors: &mut [Reg]) {
        for lanes in (0..vectors.len().ilog2()).map(|level| 1 << level) {
            for first in (0..vectors.len()).filter(|first| first & lanes == 0) {
                [vectors[first], vectors[first + lanes]] =
                    self.interleave(dtype, vectors[first], vectors[first + lanes], lanes);
            }
        }
    }

    pub fn read(&mut self, operand: usize, dtype: DType, term: Offset, place: Place, all: &[Offset]) -> Reg {
        let (row, lanes) = (place.row, self.chunk(all, place.chunk));
        if !self.is_transposed(operand, row) {
            return self.load(operand, dtype, term.plus(self.rows[operand][row]), lanes, all);
        }
        let (own, columns) = (self.square_row(row), self.code.registers.square());
        let base = term.plus(self.rows[operand][row - own]);
        let load = |column: usize| {
            let offsets = self.square_offsets(lanes, column.min(lanes.len() - 1));
            self.load(operand, dtype, base, &offsets, &offsets)
        };
        let mut square: SmallVec<[Reg; 4]> = (0..columns).map(load).collect();
        self.transpose(dtype, &mut square);
        square[own]
    }

    pub fn store_places(&mut self, mut places: &[Place], mut values: &[Reg]) {
        let square = self.code.registers.square();
        while let Some(&Place { row, chunk, .. }) = places.first() {
            let (base, lanes) = (self.rows[RESULT][row], self.chunk(&self.lanes[RESULT], chunk));
            let is_square = self.is_transposed(RESULT, row)
                && self.square_row(row) == 0
                && places.get(square - 1).is_some_and(|last| (last.row, last.chunk) == (row + square - 1, chunk));
            let stored = if is_square { square } else { 1 };
            if is_square {
                let mut columns: SmallVec<[Reg; 4]> = values[..square].into();
                self.transpose(self.recipe.dtype, &mut columns);
                for (column, value) in columns.into_iter().enumerate().take(lanes.len()) {
                    self.store(value, base, &self.square_offsets(lanes, column));
                }
            } else {
                self.store(values[0], base, lanes);
            }
            (places, values) = (&places[stored..], &values[stored..]);
        }
    }
}
