//! A form is a piece without the numbers that change from shape to shape: how often its loops repeat, where its operands
//! start, and their long strides. Pieces of one form share a leaf, which reads those numbers from the table.
//!
//! An offset within a tile is a sum of multiples of strides. The form has a huge power of two in place of each open
//! stride, so the digits of an offset in its code are those multiples.

use smallvec::SmallVec;

use crate::cpu::schedule::{Piece, Rest, STAGING, Terms};
use crate::cpu::target::Registers;
use crate::kernel::{Axis, FlatKernel, Kernel, MAX_OPERANDS, RESULT, Role};

/// An offset, from its lowest bits: elements that are the same in every piece, and a signed digit for each open stride.
const NEAR_BITS: u32 = 20;
const DIGIT_BITS: u32 = 9;
const DIGITS: usize = 4;
/// The most elements that a stride of the form itself spans in a tile. No tile has so many axes that they add up to a digit.
const NEAR_SPAN: u64 = 1 << (NEAR_BITS - 5);
/// An open stride that only a loop follows.
const OPEN: i64 = (1 << NEAR_BITS) + 1;
/// An address can multiply its index by a power of two up to this.
const MOST_SCALE: i64 = 8;
/// An operand with more open offsets in a tile has to load them again and again.
const HELD_OFFSETS: usize = 12;
/// Up to this stride, neighbouring rows and terms can share a load or a shuffle.
const NEAR_STRIDE: u64 = 4;
/// A tile reads packed operands with strides that follow from its own shape, up to this.
const PACKED_STRIDE: u64 = 64;

/// A loop goes along an axis of its piece, so many points at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) struct Walk {
    pub axis: u16,
    pub step: u16,
}

/// A distance along an axis: so many points, plus multiples of those that whole rounds take, and of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::cpu) struct Distance {
    pub points: i32,
    pub walked: i8,
    pub extents: i8,
}

/// An operand of a piece, and the size of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) struct Elements {
    pub operand: u8,
    pub size: u8,
}

/// What a word of a leaf's record holds. It is small, since each new shape reads a hundred that are not in cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) enum Number {
    /// The whole rounds of a loop, and those of a loop that takes so many of the points that are left after them.
    Rounds(Walk),
    Left(Walk, u16),
    /// These are in bytes.
    Start(Elements),
    Move(Elements, Walk, Distance),
    /// A multiple of the stride along each of some axes.
    Offset(Elements, [(u16, i16); DIGITS]),
    /// One word of a vector with lanes of this size. It has zeros in the piece's repeated lanes, and ones in the others.
    Mask(u8, u8),
}

impl Number {
    /// Its value for `piece`, which has the axis `own(axis)` for each that this names.
    #[inline]
    pub fn value(self, piece: &Piece, own: impl Fn(usize) -> usize) -> i64 {
        let access = |of: Elements| &piece.kernel.operands[usize::from(of.operand)];
        // The loop that a lone tile's form adds is no axis of the piece.
        let extent = |axis: u16| piece.kernel.axes.get(own(axis.into())).map_or(1, |axis| axis.extent as i64);
        let stride = |of: Elements, axis: u16| *access(of).strides.get(own(axis.into())).unwrap_or(&0);
        match self {
            Self::Rounds(Walk { axis, step }) => extent(axis) / i64::from(step),
            Self::Left(Walk { axis, step }, points) => extent(axis) % i64::from(step) / i64::from(points),
            Self::Start(of) => access(of).offset.wrapping_mul(of.size.into()),
            Self::Move(of, Walk { axis, step }, Distance { points, walked, extents }) => {
                let extent = extent(axis);
                let walked = if walked == 0 { 0 } else { i64::from(walked) * (extent - extent % i64::from(step)) };
                let points = i64::from(points) + walked + i64::from(extents) * extent;
                points.wrapping_mul(stride(of, axis)).wrapping_mul(of.size.into())
            }
            Self::Offset(of, multiples) => {
                let terms = multiples.iter().filter(|(_, times)| *times != 0);
                let terms = terms.map(|&(axis, times)| stride(of, axis).wrapping_mul(times.into()));
                terms.fold(0, i64::wrapping_add).wrapping_mul(of.size.into())
            }
            Self::Mask(word, size) => {
                let zeros = (piece.repeated_lanes * usize::from(size)).saturating_sub(8 * usize::from(word)).min(8);
                u64::MAX.checked_shl(8 * zeros as u32).unwrap_or(0) as i64
            }
        }
    }
}

/// Whether a stride of a form stands for any.
pub(super) fn is_open(stride: i64) -> bool {
    stride >= 1 << NEAR_BITS
}

/// Splits an offset of an operand of a `form`, in elements, into the part that all its pieces share and the rest. That is
/// a number times a scale that an address can apply, so that many offsets share a number.
pub(super) fn split_offset(form: &Kernel, of: Elements, mut offset: i64) -> (i64, Option<(Number, i64)>) {
    let mut take = |bits: u32| {
        let digit = offset << (i64::BITS - bits) >> (i64::BITS - bits);
        offset = (offset - digit) >> bits;
        digit
    };
    let (near, digits): (_, [i64; DIGITS]) = (take(NEAR_BITS), std::array::from_fn(|_| take(DIGIT_BITS)));
    if digits == [0; DIGITS] {
        return (near, None);
    }
    let shift = digits.iter().fold(MOST_SCALE, |bits, digit| bits | digit).trailing_zeros();
    let multiples = std::array::from_fn(|digit| {
        let axis = form.operands[usize::from(of.operand)].strides.iter().position(|&stride| stride == unit(digit));
        (axis.unwrap_or(0) as u16, (digits[digit] >> shift) as i16)
    });
    (near, Some((Number::Offset(of, multiples), 1 << shift)))
}

fn unit(digit: usize) -> i64 {
    1 << (NEAR_BITS + digit as u32 * DIGIT_BITS)
}

/// For each axis of a form, that of one of its pieces.
pub(in crate::cpu) type Order = SmallVec<[usize; 12]>;

/// All that a form's code follows from.
#[derive(PartialEq, Eq, Hash)]
pub(in crate::cpu) struct Form {
    registers: Registers,
    kernel: FlatKernel,
    /// Its axes are the reduced ones, the lanes, the rows and the outer ones. The last three start here.
    starts: [usize; 3],
    terms: Terms,
    has_repeated_lanes: bool,
}

impl Form {
    /// `None` if the addresses of `piece` do not fit the scheme. Unless its work `is_slight`, the form keeps the strides
    /// that would be slow to leave open.
    #[inline]
    pub fn of(piece: &Piece, registers: Registers, is_slight: bool) -> Option<(Self, Order)> {
        let Piece { kernel, terms, .. } = piece;
        let (operands, step) = (&kernel.operands[..], &terms.step[..]);
        // The record takes a pointer too.
        if operands.len() == MAX_OPERANDS {
            return None;
        }
        let (mut order, mut starts) = (Order::new(), [0; 3]);
        for (part, start) in [&piece.depth, &piece.lanes, &piece.rows].into_iter().zip(&mut starts) {
            part.iter().for_each(|&axis| order.push(axis));
            *start = order.len();
        }
        // A lone tile gets a loop of one round, and so shares its form with a row of them.
        let lone = [kernel.axes.len()];
        (if piece.outer.is_empty() { &lone } else { &piece.outer[..] }).iter().for_each(|&axis| order.push(axis));

        let (mut flat, own_axes) = (FlatKernel::like(kernel, order.len(), OPEN, |buffer| buffer), &kernel.axes[..]);
        flat.gathers.iter_mut().flatten().for_each(|gather| gather.extent = 0);
        // For each axis but the outer ones: the piece's, and the points along it that offsets tell apart.
        let (mut inner, mut new_terms) = (SmallVec::<[_; 8]>::new(), Terms { step: SmallVec::new(), ..*terms });
        for (axis, &own) in order[..starts[2]].iter().enumerate() {
            let Axis { extent, role } = own_axes[own];
            // The step's axes are the first reduced ones.
            let taken = step.get(axis).map(|&(_, points)| points);
            taken.into_iter().for_each(|points| new_terms.step.push((axis, points)));
            let (taken, has_open_rest) = (taken.unwrap_or(1), terms.rest != Rest::Straight && axis + 1 == step.len());
            let repeats = extent > 1 && (has_open_rest || (axis < starts[0] && extent >= 2 * taken));
            let rest = || if has_open_rest { 1 } else { extent % taken };
            flat.axes.push(Axis { extent: if repeats { 2 * taken + rest() } else { extent }, role });
            inner.push((own, if repeats { taken } else { extent }));
        }
        for &own in &order[starts[2]..] {
            flat.axes.push(Axis { extent: 2, role: own_axes.get(own).map_or(Role::Parallel, |axis| axis.role) });
        }

        let lanes = if terms.in_lanes { 0..step.len() } else { starts[0]..starts[1] };
        let (has_gathers, inner) = (!flat.gathers.is_empty(), &inner[..]);
        for (operand, (access, new)) in operands.iter().zip(flat.strides_mut()).enumerate() {
            let (strides, mut digits, mut offsets) = (&access.strides[..], 0, 1);
            let near = if access.buffer == STAGING && operand != RESULT { PACKED_STRIDE } else { NEAR_STRIDE };
            // An address has room for an index or for an open offset, and not for both.
            let is_indexed = has_gathers && (access.gather.is_some() || kernel.is_index(operand));
            for (axis, (&(own, points), new)) in inner.iter().zip(new).enumerate() {
                let stride = if own_axes[own].extent > 1 { strides[own] } else { 0 };
                let length = stride.unsigned_abs();
                let continues = |last: usize| strides[last].checked_mul(own_axes[last].extent as i64) == Some(stride);
                let is_telling = match lanes.contains(&axis) {
                    true => length <= registers.lanes as u64 || (axis > lanes.start && continues(inner[axis - 1].0)),
                    false => length <= near,
                };
                // A short step over the terms mostly follows from the tile.
                let is_step = points == 1 && length <= PACKED_STRIDE && length.is_power_of_two();
                let must_stay = points > 1 && (is_indexed || (!is_slight && offsets * points > HELD_OFFSETS));
                *new = if (is_telling || is_step || must_stay) && length.saturating_mul(points as u64) <= NEAR_SPAN {
                    stride
                } else if points == 1 {
                    OPEN
                } else if digits < DIGITS && points <= 1 << (DIGIT_BITS - 1) && !must_stay {
                    (digits, offsets) = (digits + 1, offsets * points);
                    unit(digits - 1)
                } else {
                    return None;
                };
            }
        }
        let has_repeated_lanes = piece.repeated_lanes > 0;
        Some((Self { registers, kernel: flat, starts, terms: new_terms, has_repeated_lanes }, order))
    }

    /// The piece that its code is generated for.
    pub fn piece(&self) -> Piece {
        let ([lanes, rows, outer], rank) = (self.starts, self.kernel.axes.len());
        Piece {
            kernel: self.kernel.kernel(),
            depth: (0..lanes).collect(),
            lanes: (lanes..rows).collect(),
            rows: (rows..outer).collect(),
            outer: (outer..rank).collect(),
            terms: self.terms.clone(),
            is_brief: true,
            repeated_lanes: self.has_repeated_lanes.into(),
            lookaheads: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use einjit_ir::{BackendProgram, DType};
    use rustc_hash::FxHashSet;

    use super::*;
    use crate::Crew;
    use crate::cpu::{Artifact, CpuOptions, Isa};

    const PRODUCT: &str = "input a: f32[n, n]\ninput b: f32[n, n]\nc = einsum('ik,jk->ij', a, b)\noutput c";
    const SOFTMAX: &str = "input a: f32[n, n]\nb = softmax(a, axis=1)\noutput b";

    fn artifact(text: &str, n: usize, isa: Isa) -> Artifact {
        let (program, shape, strides) = (text.parse::<BackendProgram>().unwrap(), [n, n], [n as isize, 1]);
        let inputs = program.inputs().len();
        let program = program.specialize(&vec![(DType::F32, &shape[..]); inputs]).unwrap();
        let options = CpuOptions { isa, threads: 1, memory_limit: None };
        Artifact::new(&program, &vec![&strides[..]; inputs], options, Crew::ALONE).unwrap()
    }

    fn pieces(text: &str, n: usize) -> Vec<(Piece, Registers)> {
        let routines = artifact(text, n, Isa::Avx2).routines;
        let schedules = routines.ids().map(|id| &routines.get(id).schedule);
        schedules.flat_map(|own| own.leaves().into_iter().flatten().map(|piece| (piece, own.registers))).collect()
    }

    #[test]
    fn forms_are_encoded_for_sets_that_this_machine_may_lack() {
        for (text, isa) in [PRODUCT, SOFTMAX].into_iter().flat_map(|text| [(text, Isa::Avx2), (text, Isa::Avx512)]) {
            let assembly = artifact(text, 77, isa).assembly().unwrap();
            assert!(assembly.contains("mov r11, rcx") && !assembly.contains("(bad)"), "{isa}:\n{assembly}");
        }
    }

    #[test]
    fn shapes_share_forms_whose_offsets_lead_back_to_their_own() {
        for text in [PRODUCT, SOFTMAX] {
            let pieces: Vec<_> = (30..150).flat_map(|n| pieces(text, n)).collect();
            let mut forms = FxHashSet::default();
            for (piece, registers) in &pieces {
                let (form, order) = Form::of(piece, *registers, true).expect("plain work has a form");
                let form = form.piece();
                let last_of_tile = |piece: &Piece, operand: usize| {
                    let (access, axes) = (&piece.kernel.operands[operand], piece.rows.iter().chain(&piece.lanes));
                    axes.map(|&axis| (piece.kernel.axes[axis].extent as i64 - 1) * access.strides[axis]).sum::<i64>()
                };
                for operand in 0..piece.kernel.operands.len() {
                    let (near, far) = split_offset(
                        &form.kernel,
                        Elements { operand: operand as u8, size: 1 },
                        last_of_tile(&form, operand),
                    );
                    assert_eq!(
                        near + far.map_or(0, |(far, scale)| scale * far.value(piece, |axis| order[axis])),
                        last_of_tile(piece, operand)
                    );
                }
                forms.insert(form);
            }
            assert!(4 * forms.len() < pieces.len(), "{} pieces have {} forms", pieces.len(), forms.len());
        }
    }
}
