//! A piece without the numbers that change from shape to shape: how often its loops repeat, where its operands start,
//! and their long strides. Pieces of one form have the same instructions.
//!
//! An address is a sum of multiples of those strides. The form has a huge power of two in place of each, so the digits of
//! an address in the form's code are the multiples, and give the address in any piece of that form.

use smallvec::SmallVec;

use super::code::Loop;
use crate::cpu::schedule::{Piece, STAGING};
use crate::cpu::target::Registers;

/// An address, from its lowest bits: bytes that are the same in every piece, whether the operand's start counts, and a
/// digit for each axis with a long stride. All are signed.
const NEAR_BITS: u32 = 17;
const START_BITS: u32 = 2;
const DIGIT_BITS: u32 = 9;
const DIGITS: usize = 4;
/// Up to this stride, neighbouring rows and terms can share a load or a shuffle.
const NEAR_STRIDE: u64 = 4;

/// The numbers that a form leaves open, for one piece.
pub(in crate::cpu) struct Numbers<'a> {
    piece: &'a Piece,
    /// The axis of each digit.
    axes: SmallVec<[usize; DIGITS]>,
    sizes: SmallVec<[i64; 4]>,
}

/// `None` if the piece's addresses do not fit that scheme.
pub(in crate::cpu) fn form_of(piece: &Piece, registers: Registers) -> Option<(Piece, Numbers<'_>)> {
    let (mut form, kernel) = (piece.clone(), &piece.kernel);
    let sizes = (0..kernel.operands.len()).map(|operand| kernel.dtype_of(operand).size() as i64).collect();
    let mut numbers = Numbers { piece, axes: SmallVec::new(), sizes };
    let lanes: SmallVec<[usize; 8]> = match piece.terms.in_lanes {
        true => piece.terms.step.iter().map(|&(axis, _)| axis).collect(),
        false => piece.lanes.clone(),
    };
    let mut near_bytes: SmallVec<[u64; 4]> = SmallVec::from_elem(0, kernel.operands.len());
    for (axis, extent) in kernel.axes.iter().map(|axis| axis.extent).enumerate() {
        let is_in_tile = piece.rows.contains(&axis) || piece.lanes.contains(&axis);
        let step = piece.terms.step.iter().find(|step| step.0 == axis).map_or(1, |step| step.1);
        let repeats = !is_in_tile && extent / step >= 2;
        if repeats {
            form.kernel.axes[axis].extent = 2 * step + extent % step;
        }
        // The points along it that addresses tell apart.
        let points = if repeats { step } else { extent };
        let inner =
            lanes.iter().position(|&own| own == axis).map(|place| place.checked_sub(1).map(|inner| lanes[inner]));
        for (operand, (access, new)) in kernel.operands.iter().zip(&mut form.kernel.operands).enumerate() {
            let (stride, size) = (access.strides[axis], numbers.sizes[operand]);
            let continues =
                |inner: usize| access.strides[inner].checked_mul(kernel.axes[inner].extent as i64) == Some(stride);
            let is_near = match inner {
                Some(inner) => stride.unsigned_abs() <= registers.lanes as u64 || inner.is_some_and(continues),
                None => stride.unsigned_abs() <= NEAR_STRIDE || access.buffer == STAGING && stride <= 64,
            };
            new.strides[axis] = if points == 1 {
                i64::from(repeats && stride != 0)
            } else if is_near {
                near_bytes[operand] =
                    stride.unsigned_abs().checked_mul(points as u64 * size as u64)?.checked_add(near_bytes[operand])?;
                stride
            } else {
                numbers.digit(axis, points)? / size
            };
        }
    }
    for (access, size) in form.kernel.operands.iter_mut().zip(&numbers.sizes) {
        access.offset = i64::from(access.offset != 0) * (1 << NEAR_BITS) / size;
    }
    // The rest of the near bits is for the emitter, which may name an address by the start of its vector.
    let fits = near_bytes.iter().all(|&bytes| bytes < 1 << (NEAR_BITS - 2));
    (fits && kernel.operands.iter().all(|access| access.gather.is_none())).then_some((form, numbers))
}

impl Numbers<'_> {
    /// The bytes that stand for a long stride along `axis`.
    fn digit(&mut self, axis: usize, points: usize) -> Option<i64> {
        let digit = self.axes.iter().position(|&old| old == axis).unwrap_or(self.axes.len());
        self.axes.extend((digit == self.axes.len()).then_some(axis));
        (digit < DIGITS && points <= 1 << (DIGIT_BITS - 1))
            .then(|| 1 << (NEAR_BITS + START_BITS + digit as u32 * DIGIT_BITS))
    }

    /// Whether an offset in a form's code is the same in all its pieces.
    pub fn is_fixed(offset: i64) -> bool {
        offset.unsigned_abs() < 1 << (NEAR_BITS - 1)
    }

    /// What an `offset` in the form's code stands for.
    pub fn offset(&self, pointer: usize, mut offset: i64) -> Option<i64> {
        let mut take = |bits: u32| {
            let digit = offset << (i64::BITS - bits) >> (i64::BITS - bits);
            offset = (offset - digit) >> bits;
            i128::from(digit)
        };
        let (access, near) = (&self.piece.kernel.operands[pointer], take(NEAR_BITS));
        let start = take(START_BITS) * i128::from(access.offset);
        let far: i128 = self.axes.iter().map(|&axis| take(DIGIT_BITS) * i128::from(access.strides[axis])).sum();
        (near + (start + far) * i128::from(self.sizes[pointer])).try_into().ok()
    }

    pub fn rounds(&self, repeated: Loop) -> Option<i64> {
        (self.piece.kernel.axes[repeated.axis].extent / repeated.step).try_into().ok()
    }

    /// How far one round moves a pointer.
    pub fn step(&self, pointer: usize, repeated: Loop) -> Option<i64> {
        self.piece.kernel.operands[pointer].strides[repeated.axis]
            .checked_mul(repeated.step as i64 * self.sizes[pointer])
    }
}

#[cfg(test)]
mod tests {
    use einjit_ir::{BackendProgram, DType};
    use rustc_hash::FxHashSet;

    use super::*;
    use crate::Crew;
    use crate::cpu::{Artifact, CpuOptions, Isa};

    /// The pieces of a matrix product with a transposed right factor.
    fn pieces(n: usize) -> Vec<(Piece, Registers)> {
        let text = "input a: f32[n, n]\ninput b: f32[n, n]\nc = einsum(\"ik,jk->ij\", a, b)\noutput c";
        let (program, shape, strides) = (text.parse::<BackendProgram>().unwrap(), [n, n], [n as isize, 1]);
        let program = program.specialize(&[(DType::F32, &shape[..]); 2]).unwrap();
        let options = CpuOptions { isa: Isa::Avx2, threads: 1, memory_limit: None };
        let routines = Artifact::new(&program, &[&strides[..]; 2], options, Crew::ALONE).unwrap().routines;
        let schedules = routines.ids().map(|id| &routines.get(id).schedule);
        schedules.flat_map(|own| own.leaves().into_iter().flatten().map(|piece| (piece, own.registers))).collect()
    }

    #[test]
    fn shapes_share_forms_whose_addresses_lead_back_to_their_own() {
        let pieces: Vec<_> = (30..150).flat_map(pieces).collect();
        let mut forms = FxHashSet::default();
        for (piece, registers) in &pieces {
            let (form, numbers) = form_of(piece, *registers).expect("a plain product has a form");
            let last_of_tile = |piece: &Piece, operand: usize| {
                let (access, axes) = (&piece.kernel.operands[operand], piece.rows.iter().chain(&piece.lanes));
                let reach = axes.map(|&axis| (piece.kernel.axes[axis].extent as i64 - 1) * access.strides[axis]);
                4 * (access.offset + reach.sum::<i64>())
            };
            for operand in 0..piece.kernel.operands.len() {
                assert_eq!(numbers.offset(operand, last_of_tile(&form, operand)), Some(last_of_tile(piece, operand)));
            }
            forms.insert(form);
        }
        assert!(2 * forms.len() < pieces.len(), "{} pieces have {} forms", pieces.len(), forms.len());
    }
}
