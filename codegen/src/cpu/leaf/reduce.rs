//! The tile of a reduction: running totals in registers, and the loops that add terms to them.

use super::code::{Arithmetic, Inst, Op, Reg};
use super::generate::{Generator, Offsets, Place};
use super::recipe::Emit;
use crate::cpu::lanes::{self, Offset};
use crate::cpu::target::LINE_BYTES;
use crate::kernel::{Combine, RESULT, Role, identity};

/// A loop over terms is unrolled to about this many vector instructions, to hide its own. AVX-512's tiles are twice as
/// large, and get twice as many.
const UNROLLED_INSTRUCTIONS: usize = 48;
/// The same in brief work. The loop's own instructions then still run on idle ports.
const BRIEFLY_UNROLLED_INSTRUCTIONS: usize = 16;
/// A loop of so few steps costs more to leave than to write out.
const SHORTEST_LOOP: usize = 3;
/// With this many terms, a tile's result arrives from memory while they are summed.
const PREFETCH_DEPTH: f64 = 48.0;

impl Generator<'_> {
    pub fn reduction(&mut self) {
        let (piece, kernel) = (self.piece, self.kernel);
        let (dtype, combine, in_lanes) = (kernel.body.dtype(), kernel.combine, !piece.depth_in_lanes.is_empty());
        let (rows, chunks) = (self.rows[RESULT].len(), self.lanes[RESULT].len().div_ceil(self.width()));
        let unrolled = if in_lanes { piece.depth_in_lanes.clone() } else { self.unrolled_depth(rows * chunks) };
        let points: usize = unrolled.iter().map(|&(axis, count)| count.min(kernel.axes[axis].extent)).product();
        let depth = kernel.points_of(Role::Reduced);
        // Several totals per result hide the latency of adding, when there are few results and many terms.
        let independent = if in_lanes { points.div_ceil(self.width()) } else { points };
        let worthwhile = (depth as usize / if in_lanes { 2 * self.width() } else { 4 }).min(8 / (rows * chunks));
        let copies = (self.code.registers.accumulators(kernel.body.cost()) / (rows * chunks))
            .min(independent)
            .min(worthwhile)
            .max(1);

        if depth >= PREFETCH_DEPTH && !in_lanes {
            self.prefetch_result();
        }
        let totals: Vec<Reg> =
            (0..rows * chunks * copies).map(|_| self.fresh(dtype, Op::Constant(identity(combine, dtype)))).collect();
        let (&(axis, step), inner) = unrolled.split_last().expect("a reduction has an axis");
        let extent = kernel.axes[axis].extent;
        self.loops(&piece.depth[unrolled.len()..], &mut |this| {
            let add =
                |this: &mut Self, count: usize| this.add_terms(&[inner, &[(axis, count)]].concat(), &totals, copies);
            this.repeat(axis, extent / step, step, &mut |this| add(this, step));
            if extent % step != 0 {
                let done = (extent - extent % step) as i64;
                this.shift(axis, done);
                add(this, extent % step);
                this.shift(axis, -done);
            }
        });

        self.known.clear();
        let values: Vec<Reg> = totals.chunks(copies).map(|copies| self.combine_all(copies)).collect();
        if in_lanes {
            for (values, offsets) in values.chunks(self.width()).zip(self.rows[RESULT].chunks(self.width())) {
                let merged = self.combine_lanes(values);
                self.store(merged, Offset::default(), offsets);
            }
        } else if self.is_transposed(RESULT, 0) {
            for chunk in 0..chunks {
                let places: Vec<Place> = (0..rows).map(|row| Place { row, chunk, term: 0 }).collect();
                self.store_places(&places, &values[chunk..].iter().copied().step_by(chunks).collect::<Vec<_>>());
            }
        } else {
            let places: Vec<Place> =
                (0..rows * chunks).map(|index| Place { row: index / chunks, chunk: index % chunks, term: 0 }).collect();
            self.store_places(&places, &values);
        }
    }

    /// The reduced axes to unroll under a tile of `vectors`, with how many of their points.
    fn unrolled_depth(&self, vectors: usize) -> Vec<(usize, usize)> {
        let budget = match self.code.registers {
            registers if registers.lanes == 1 => UNROLLED_INSTRUCTIONS / 6,
            _ if self.piece.is_brief => BRIEFLY_UNROLLED_INSTRUCTIONS,
            registers if registers.count > 16 => 2 * UNROLLED_INSTRUCTIONS,
            _ => UNROLLED_INSTRUCTIONS,
        };
        let mut left = (budget / (vectors * self.kernel.body.cost().max(1) as usize)).clamp(1, 16);
        let mut unrolled = Vec::new();
        for &axis in &self.piece.depth {
            let extent = self.kernel.axes[axis].extent;
            // A remainder would be more code than the whole of a short axis.
            let count = if extent < (2 * left).max(SHORTEST_LOOP) { extent } else { left };
            unrolled.push((axis, count));
            left /= count;
            if count < extent || left < 2 {
                break;
            }
        }
        unrolled
    }

    /// Combines the terms at the points of `axes` into `totals`.
    fn add_terms(&mut self, axes: &[(usize, usize)], totals: &[Reg], copies: usize) {
        let (kernel, in_lanes) = (self.kernel, !self.piece.depth_in_lanes.is_empty());
        let (dtype, combine, width) = (kernel.body.dtype(), kernel.combine, self.width());
        let offsets: Offsets =
            (0..kernel.operands.len()).map(|operand| lanes::offsets(kernel, operand, axes)).collect();
        let (lanes, terms) = if in_lanes { (&offsets, None) } else { (self.lanes, Some(&offsets)) };
        let chunks = lanes[RESULT].len().div_ceil(width);
        let factors = self.recipe.factors().filter(|_| combine == Combine::Sum);
        let wanted = factors.map_or(vec![self.recipe.value], |(x, y)| vec![x, y]);

        let mut term = 0;
        for places in self.places(lanes, terms.map_or(1, |terms| terms[RESULT].len())).chunks(self.batch()) {
            // A value kept for a later term would only be spilled.
            if std::mem::replace(&mut term, places[0].term) != places[0].term {
                self.known.clear();
            }
            let values = self.evaluate(places, lanes, terms, &wanted);
            for (place, values) in places.iter().zip(values.chunks(wanted.len())) {
                let (result, copy) =
                    if in_lanes { (place.row, place.chunk) } else { (place.row * chunks + place.chunk, place.term) };
                let total = totals[result * copies + copy % copies];
                let used = if in_lanes { self.chunk(&lanes[RESULT], place.chunk).len() } else { width };
                let op = match *values {
                    [x, y] if used == width => Op::MultiplyAdd(x, y, total),
                    _ => {
                        let mut value = if let [x, y] = *values {
                            self.apply(dtype, Arithmetic::Multiply, x, y)
                        } else {
                            values[0]
                        };
                        if used < width {
                            let neutral = self.op(dtype, Op::Constant(identity(combine, dtype)));
                            value = self.op(dtype, Op::Blend(neutral, value, (1 << used) - 1));
                        }
                        self.combining(combine, dtype, value, total)
                    }
                };
                self.code.instructions.push(Inst::Define(total, dtype, op));
                // What was computed from the old total is stale.
                if let Op::Arithmetic(Arithmetic::Or, ..) | Op::Select(..) = op {
                    self.known.retain(|(_, op), _| !matches!(*op, Op::Arithmetic(_, _, old) if old == total));
                }
            }
        }
    }

    fn combine_all(&mut self, values: &[Reg]) -> Reg {
        if let [value] = *values {
            return value;
        }
        let (left, right) = values.split_at(values.len() / 2);
        let (left, right) = (self.combine_all(left), self.combine_all(right));
        self.combine(self.kernel.combine, self.kernel.body.dtype(), left, right)
    }

    /// A vector whose lane `i` combines all lanes of `values[i]`.
    fn combine_lanes(&mut self, values: &[Reg]) -> Reg {
        let (dtype, mut values) = (self.kernel.body.dtype(), values.to_vec());
        for level in 0..self.width().ilog2() {
            let merge = |pair: &[Reg]| {
                let [even, odd] = self.interleave(dtype, pair[0], pair[pair.len() - 1], 1 << level);
                self.combine(self.kernel.combine, dtype, even, odd)
            };
            values = values.chunks(2).map(merge).collect();
        }
        values[0]
    }

    fn prefetch_result(&mut self) {
        let offsets = self.rows[RESULT].iter().flat_map(|row| self.lanes[RESULT].iter().map(|lane| row.plus(*lane)));
        let mut lines: Vec<Offset> = offsets.collect();
        lines.dedup_by_key(|offset| offset.element * self.sizes[RESULT] / LINE_BYTES as i64);
        if lines.len() <= self.code.registers.count {
            lines
                .into_iter()
                .for_each(|offset| self.code.instructions.push(Inst::Prefetch(self.address(RESULT, offset))));
        }
    }
}
