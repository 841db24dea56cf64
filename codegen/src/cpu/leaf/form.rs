//! A form is a piece without the numbers that change from shape to shape: how often its loops repeat, where its operands
//! start, and their long strides. Pieces of one form share a leaf, which reads those numbers from the table.
//!
//! An offset within a tile is a sum of multiples of strides. The form has a huge power of two in place of each open
//! stride, so the digits of an offset in its code are those multiples.

use smallvec::SmallVec;

use crate::cpu::schedule::{Piece, Rest, STAGING};
use crate::cpu::target::Registers;
use crate::kernel::{Axis, Kernel, MAX_OPERANDS, Role, Strides};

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
/// Packed operands have their strides from the tile, up to this.
const PACKED_STRIDE: u64 = 64;

/// A loop goes along an axis of its piece, so many points at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) struct Walk {
    pub axis: usize,
    pub step: usize,
}

/// A distance along an axis: so many points, plus multiples of those that whole rounds take, and of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::cpu) struct Distance {
    pub points: i64,
    pub walked: i64,
    pub extents: i64,
}

/// What a word of a leaf's record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) enum Number {
    /// The whole rounds of a loop, and those of a loop that takes so many of the points that are left after them.
    Rounds(Walk),
    Left(Walk, usize),
    /// These are in bytes of an operand, whose elements have the size that follows it.
    Start(usize, i64),
    Move(usize, i64, Walk, Distance),
    /// A multiple of the stride along each of some axes.
    Offset(usize, i64, [(u16, i16); DIGITS]),
    /// One word of a vector with lanes of this size. It has zeros in the piece's repeated lanes, and ones in the others.
    Mask(usize, usize),
}

/// What [`Number`]s are computed from.
pub(in crate::cpu) struct Measures {
    extents: SmallVec<[usize; 10]>,
    /// For each operand, its strides and then its offset.
    accesses: SmallVec<[i64; 40]>,
    repeated_lanes: usize,
}

impl Measures {
    pub fn of(piece: &Piece) -> Self {
        let extents = piece.kernel.axes.iter().map(|axis| axis.extent).collect();
        let mut measures = Self { extents, accesses: SmallVec::new(), repeated_lanes: piece.repeated_lanes };
        for access in &piece.kernel.operands {
            measures.accesses.extend_from_slice(&access.strides);
            measures.accesses.push(access.offset);
        }
        measures
    }

    pub fn value(&self, number: Number) -> i64 {
        let rank = self.extents.len();
        let stride = |operand: usize, axis: usize| self.accesses[operand * (rank + 1) + axis];
        match number {
            Number::Rounds(Walk { axis, step }) => (self.extents[axis] / step) as i64,
            Number::Left(Walk { axis, step }, points) => (self.extents[axis] % step / points) as i64,
            Number::Start(operand, size) => stride(operand, rank).wrapping_mul(size),
            Number::Move(operand, size, Walk { axis, step }, Distance { points, walked, extents }) => {
                let extent = self.extents[axis] as i64;
                let walked = if walked == 0 { 0 } else { walked * (extent - extent % step as i64) };
                (points + walked + extents * extent).wrapping_mul(stride(operand, axis)).wrapping_mul(size)
            }
            Number::Offset(operand, size, multiples) => {
                let terms = multiples.map(|(axis, times)| stride(operand, axis.into()).wrapping_mul(times.into()));
                terms.into_iter().fold(0, i64::wrapping_add).wrapping_mul(size)
            }
            Number::Mask(word, size) => {
                let zeros = (self.repeated_lanes * size).saturating_sub(8 * word).min(8);
                u64::MAX.checked_shl(8 * zeros as u32).unwrap_or(0) as i64
            }
        }
    }
}

/// Whether a stride of a form stands for any.
pub(super) fn is_open(stride: i64) -> bool {
    stride >= 1 << NEAR_BITS
}

/// Splits an offset of `operand` in a `form`, in elements, into the part that all its pieces share and the rest. That is
/// a number times a scale that an address can apply, so that many offsets share a number.
pub(super) fn split_offset(form: &Kernel, operand: usize, size: i64, mut offset: i64) -> (i64, Option<(Number, i64)>) {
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
        let axis = form.operands[operand].strides.iter().position(|&stride| stride == unit(digit));
        (axis.unwrap_or(0) as u16, (digits[digit] >> shift) as i16)
    });
    (near, Some((Number::Offset(operand, size, multiples), 1 << shift)))
}

fn unit(digit: usize) -> i64 {
    1 << (NEAR_BITS + digit as u32 * DIGIT_BITS)
}

/// Numbers the axes of `piece` by their parts, and leaves out those that have none. A lone tile gets a loop of one
/// round, and so shares its form with a row of them.
fn put_in_order(piece: &mut Piece) {
    let Piece { kernel, outer, rows, lanes, depth, terms, .. } = piece;
    let mut order = SmallVec::<[usize; 12]>::new();
    for axis in [&mut *depth, lanes, rows, outer].into_iter().flatten() {
        order.push(std::mem::replace(axis, order.len()));
    }
    // The step's axes are the first reduced ones.
    terms.step.iter_mut().zip(&*depth).for_each(|((axis, _), new)| *axis = *new);
    let has_no_loop = outer.is_empty();
    outer.extend(has_no_loop.then_some(order.len()));
    let old = std::mem::take(&mut kernel.axes);
    order.iter().for_each(|&axis| kernel.axes.push(old[axis]));
    kernel.axes.extend(has_no_loop.then_some(Axis { extent: 1, role: Role::Parallel }));
    for access in &mut kernel.operands {
        let old = std::mem::replace(&mut access.strides, Strides::from_elem(0, kernel.axes.len()));
        access.strides.iter_mut().zip(&order).for_each(|(stride, &axis)| *stride = old[axis]);
    }
}

/// Turns `piece` into its form. If its addresses do not fit that scheme, it still does the same work. Unless that
/// `is_slight`, the form keeps the strides that would be slow to leave open.
pub(in crate::cpu) fn make_form(piece: &mut Piece, registers: Registers, is_slight: bool) -> Option<Measures> {
    // The record takes a pointer too.
    if piece.kernel.operands.len() == MAX_OPERANDS {
        return None;
    }
    put_in_order(piece);
    let kernel = &piece.kernel;
    let lanes: SmallVec<[usize; 8]> = match piece.terms.in_lanes {
        true => piece.terms.step.iter().map(|&(axis, _)| axis).collect(),
        false => SmallVec::from_slice(&piece.lanes),
    };
    let has_gathers = kernel.operands.iter().any(|access| access.gather.is_some());
    let (measures, rank) = (Measures::of(piece), kernel.axes.len());
    let (mut extents, mut strides) = (measures.extents.clone(), SmallVec::<[i64; 40]>::new());
    let (mut digits, mut offsets) = ([0; MAX_OPERANDS], [1; MAX_OPERANDS]);
    strides.resize(rank * kernel.operands.len(), 0);
    for &axis in &piece.outer {
        extents[axis] = 2;
        strides.iter_mut().skip(axis).step_by(rank).for_each(|stride| *stride = OPEN);
    }
    for (axis, extent) in extents[..rank - piece.outer.len()].iter_mut().enumerate().filter(|(_, extent)| **extent > 1)
    {
        let step = piece.terms.step.iter().find(|step| step.0 == axis).map_or(1, |step| step.1);
        let has_open_rest = piece.terms.rest != Rest::Straight && piece.terms.step.last() == Some(&(axis, step));
        let is_in_tile = piece.rows.contains(&axis) || piece.lanes.contains(&axis);
        let repeats = has_open_rest || (!is_in_tile && *extent >= 2 * step);
        // The points along it that offsets tell apart.
        let points = if repeats { step } else { *extent };
        if repeats {
            *extent = 2 * step + if has_open_rest { 1 } else { *extent % step };
        }
        let place = lanes.iter().position(|&own| own == axis);
        for (operand, access) in kernel.operands.iter().enumerate() {
            let (stride, length) = (access.strides[axis], access.strides[axis].unsigned_abs());
            let continues =
                |inner: usize| access.strides[inner].checked_mul(kernel.axes[inner].extent as i64) == Some(stride);
            let is_telling = match place {
                Some(place) => length <= registers.lanes as u64 || (place > 0 && continues(lanes[place - 1])),
                None => length <= if access.buffer == STAGING { PACKED_STRIDE } else { NEAR_STRIDE },
            };
            // A short step over the terms mostly follows from the tile.
            let is_step = points == 1 && length <= PACKED_STRIDE && length.is_power_of_two();
            // An address has room for an index or for an open offset, and not for both.
            let is_indexed = has_gathers && points > 1 && (access.gather.is_some() || kernel.is_index(operand));
            let must_stay = is_indexed || (!is_slight && points > 1 && offsets[operand] * points > HELD_OFFSETS);
            let stays = is_telling || is_step || must_stay;
            strides[operand * rank + axis] = if stays && length <= NEAR_SPAN / points as u64 {
                stride
            } else if points == 1 {
                OPEN
            } else if digits[operand] < DIGITS && points <= 1 << (DIGIT_BITS - 1) && !must_stay {
                (digits[operand], offsets[operand]) = (digits[operand] + 1, offsets[operand] * points);
                unit(digits[operand] - 1)
            } else {
                return None;
            };
        }
    }
    piece.repeated_lanes = piece.repeated_lanes.min(1);
    piece.kernel.axes.iter_mut().zip(extents).for_each(|(axis, extent)| axis.extent = extent);
    for (operand, access) in piece.kernel.operands.iter_mut().enumerate() {
        access.strides.copy_from_slice(&strides[operand * rank..][..rank]);
        access.offset = 0;
        access.gather.iter_mut().for_each(|gather| gather.extent = 0);
    }
    Some(measures)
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
                let mut form = piece.clone();
                let measures = make_form(&mut form, *registers, true).expect("plain work has a form");
                let last_of_tile = |piece: &Piece, operand: usize| {
                    let (access, axes) = (&piece.kernel.operands[operand], piece.rows.iter().chain(&piece.lanes));
                    axes.map(|&axis| (piece.kernel.axes[axis].extent as i64 - 1) * access.strides[axis]).sum::<i64>()
                };
                for operand in 0..piece.kernel.operands.len() {
                    let (near, far) = split_offset(&form.kernel, operand, 1, last_of_tile(&form, operand));
                    assert_eq!(
                        near + far.map_or(0, |(far, scale)| scale * measures.value(far)),
                        last_of_tile(piece, operand)
                    );
                }
                forms.insert(form);
            }
            assert!(4 * forms.len() < pieces.len(), "{} pieces have {} forms", pieces.len(), forms.len());
        }
    }
}
