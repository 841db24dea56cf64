//! The tile of a reduction: running totals in registers, and the loops that add terms to them.

use super::code::{Address, Arithmetic, Inst, Op, Reg};
use super::emit::Emit;
use super::generate::{Generator, Offsets, Place};
use crate::cpu::lanes::{self, Offset};
use crate::cpu::target::LINE_BYTES;
use crate::kernel::{Combine, RESULT, identity};

impl Generator<'_> {
    pub fn reduction(&mut self) {
        let piece = self.piece;
        let (dtype, combine) = (self.recipe.dtype, self.recipe.combine);
        let (in_lanes, copies) = (piece.terms.in_lanes, piece.terms.copies);
        let (rows, chunks) = (self.rows[RESULT].len(), self.lanes[RESULT].len().div_ceil(self.width()));
        if let Some(later) = piece.terms.fetched_result {
            self.prefetch_result(later);
        }
        let totals: Vec<Reg> =
            (0..rows * chunks * copies).map(|_| self.fresh(dtype, Op::Constant(identity(combine, dtype)))).collect();
        let (&(axis, step), inner) = piece.terms.step.split_last().expect("a reduction has an axis");
        self.loops(&piece.depth[piece.terms.step.len()..], &mut |this| {
            this.repeat(axis, step, piece.terms.rest, &mut |this, count| {
                if count == step {
                    this.look_ahead();
                }
                this.add_terms(&[inner, &[(axis, count)]].concat(), &totals, copies)
            });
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

    /// Combines the terms at the points of `axes` into `totals`.
    fn add_terms(&mut self, axes: &[(usize, usize)], totals: &[Reg], copies: usize) {
        let (kernel, in_lanes) = (self.kernel, self.piece.terms.in_lanes);
        let (dtype, combine, width) = (self.recipe.dtype, self.recipe.combine, self.width());
        let offsets: Offsets =
            (0..kernel.operands.len()).map(|operand| lanes::offsets(kernel, operand, axes)).collect();
        let (lanes, terms) = if in_lanes { (&offsets, None) } else { (self.lanes, Some(&offsets)) };
        let chunks = lanes[RESULT].len().div_ceil(width);
        // The bits of a product may be summed as integers.
        let factors = self.recipe.factors().filter(|_| combine == Combine::Sum && dtype.is_float());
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
                let repeats = self.is_in_rest && place.chunk == 0;
                let op = match *values {
                    [x, y] if used == width && !repeats => Op::MultiplyAdd(x, y, total),
                    _ => {
                        let mut value = if let [x, y] = *values {
                            self.apply(dtype, Arithmetic::Multiply, x, y)
                        } else {
                            values[0]
                        };
                        if used < width || repeats {
                            let neutral = self.op(dtype, Op::Constant(identity(combine, dtype)));
                            value = match repeats {
                                true => self.unless_repeated(dtype, value, neutral),
                                false => self.op(dtype, Op::Blend(neutral, value, (1 << used) - 1)),
                            };
                        }
                        self.combining(combine, dtype, value, total)
                    }
                };
                self.code.instructions.push(Inst::Define(total, dtype, op));
                // What was computed from the old total is stale.
                if let Op::Arithmetic(Arithmetic::Or, ..) | Op::Select(..) | Op::KeepNan(..) = op {
                    self.known.retain(|(_, op), _| !op.uses(total));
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
        self.combine(self.recipe.combine, self.recipe.dtype, left, right)
    }

    /// A vector whose lane `i` combines all lanes of `values[i]`.
    fn combine_lanes(&mut self, values: &[Reg]) -> Reg {
        let (dtype, mut values) = (self.recipe.dtype, values.to_vec());
        // The other lanes hold the identity.
        let used: usize = self.piece.terms.step.iter().map(|&(_, points)| points).product();
        for level in 0..used.max(values.len()).next_power_of_two().min(self.width()).ilog2() {
            let merge = |pair: &[Reg]| {
                let [even, odd] = self.interleave(dtype, pair[0], pair[pair.len() - 1], 1 << level);
                self.combine(self.recipe.combine, dtype, even, odd)
            };
            values = values.chunks(2).map(merge).collect();
        }
        values[0]
    }

    fn look_ahead(&mut self) {
        for lookahead in &self.piece.lookaheads {
            let start = self.address(lookahead.operand, Offset::default());
            let fetch = |line: &i64| Inst::Prefetch(Address { offset: start.offset + line, ..start }, false);
            self.code.instructions.extend(lookahead.lines.iter().map(fetch));
        }
    }

    fn prefetch_result(&mut self, later: i64) {
        let offsets = self.rows[RESULT].iter().flat_map(|row| self.lanes[RESULT].iter().map(|lane| row.plus(*lane)));
        let mut lines: Vec<Offset> = offsets.collect();
        lines.dedup_by_key(|offset| offset.element * self.size(RESULT) / LINE_BYTES as i64);
        if lines.len() <= self.code.registers.count {
            for offset in lines {
                let address = self.address(RESULT, Offset { element: offset.element + later, ..offset });
                self.code.instructions.push(Inst::Prefetch(address, true));
            }
        }
    }
}
