//! Fetches the next patch of each large input while the tiles of this one are computed. The processor's own prefetchers
//! follow a few long runs of addresses, and a patch of a permuted array has hundreds of short ones.
//!
//! The loops of the tiles get one more pointer, and walk it over the lines of that patch, whatever their own axes mean.

use smallvec::SmallVec;

use super::{Piece, Registers, Schedule, Thrift, by_stride};
use crate::cpu::target::{FAR_BYTES, LINE_BYTES};
use crate::kernel::{Access, Kernel, MAX_OPERANDS, RESULT, Role, Strides};

/// How many terms an element takes part in. With fewer there is no arithmetic to hide the fetching, and with more no need.
const USES: std::ops::Range<f64> = 8.0..200.0;
/// A tile of few terms ends before its results' lines could arrive, so it asks for those of a later tile.
const TILES_AHEAD: i64 = 2;
/// A step asks for so many lines at no cost. It may ask for more, up to what the processor's queue holds, if each line is
/// asked for only a few times.
const FREE_LINES: usize = 2;
const MOST_LINES: usize = 16;
const MOST_REPEATS: usize = 3;
/// The rounds of a loop may reach this far beyond a side of the patch.
const MOST_OVERSHOOT: f64 = 1.25;
/// The search tries every side for so many loops at a time. With more sides than this, it takes the loops one by one.
const LOOPS_AT_ONCE: usize = 4;
const FEW_SIDES: usize = 5;

/// An operand of a piece that is only fetched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::cpu) struct Lookahead {
    pub operand: usize,
    /// What each step over the terms fetches, in bytes from the operand's pointer.
    pub lines: Vec<i64>,
}

pub(super) fn is_far(kernel: &Kernel, operand: usize) -> bool {
    kernel.distinct_elements(&kernel.operands[operand]) * kernel.dtype_of(operand).size() as f64 > FAR_BYTES
}

/// Whether a kernel's tiles should look ahead. Cranelift has no instruction for it.
pub(super) fn pays(kernel: &Kernel, registers: Registers, thrift: Thrift) -> bool {
    if thrift.is_brief || !registers.is_wide() || kernel.axes_of(Role::Reduced).next().is_none() {
        return false;
    }
    let far = (RESULT + 1..kernel.operands.len()).filter(|&operand| is_far(kernel, operand));
    let uses = far.map(|operand| kernel.points() / kernel.footprint(&kernel.operands[operand]));
    uses.min_by(f64::total_cmp).is_some_and(|uses| USES.contains(&uses))
        && kernel.operands.iter().all(|access| access.gather.is_none())
}

/// One side of a box of lines: so many points, so many bytes apart. The first side is a run of adjacent lines.
#[derive(Clone, Copy)]
struct Side {
    points: usize,
    bytes: i64,
}

/// A loop of a piece. Its stride has to be a multiple of `unit` bytes.
#[derive(Clone, Copy)]
struct Loop {
    axis: usize,
    rounds: usize,
    unit: i64,
}

/// How loops share a box out: the stride of each in its units, and the box that is left for one round of the last.
#[derive(Clone)]
struct Cover {
    strides: SmallVec<[i64; 8]>,
    sides: SmallVec<[Side; 6]>,
}

impl Cover {
    fn lines(&self) -> usize {
        self.sides.iter().map(|side| side.points).product()
    }

    /// The best way to go on with `loops`, from the outermost.
    fn completed(self, loops: &[Loop]) -> Self {
        let Some((&Loop { rounds, unit, .. }, inner)) = loops.split_first() else { return self };
        let along = |at: usize| {
            let Side { points, bytes } = self.sides[at];
            // Along a run, the rounds may stop anywhere within a line.
            let (stride, share) = if at == 0 {
                let stride = (points * LINE_BYTES).div_ceil(rounds).next_multiple_of(unit as usize);
                (stride as i64, stride.div_ceil(LINE_BYTES))
            } else {
                (points.div_ceil(rounds) as i64 * bytes, points.div_ceil(rounds))
            };
            let fits = stride % unit == 0 && (share * rounds) as f64 <= MOST_OVERSHOOT * points as f64;
            (at == 0 || fits).then(|| {
                let mut cover = self.clone();
                cover.sides[at].points = share;
                cover.strides.push(stride / unit);
                cover.completed(inner)
            })
        };
        (0..self.sides.len()).rev().filter_map(along).min_by_key(Self::lines).expect("a run takes any loop")
    }
}

impl Schedule {
    /// For work that is not brief. `piece` has the whole tiles of a patch with these `extents`.
    pub(super) fn look_ahead(&self, piece: &mut Piece, extents: &[usize]) {
        let (kernel, patches) = (&self.kernel, &self.patches);
        let Some(&last_step) = piece.terms.step.last() else { return };
        if !piece.terms.in_lanes && kernel.result().gather.is_none() && is_far(kernel, RESULT) {
            let step = piece.outer.first().map(|&axis| piece.kernel.result().strides[axis]);
            piece.terms.fetched_result = piece.terms.fetched_result.or(step.map(|step| TILES_AHEAD * step));
        }
        if patches.fetched.is_empty() {
            return;
        }
        // An operand that the body does not read has the body's type.
        let size = kernel.body.dtype().size() as i64;
        let plain = piece.outer.iter().rev().chain(piece.depth[piece.terms.step.len()..].iter().rev());
        let loops: Vec<Loop> = (plain.map(|&axis| (axis, 1)).chain([last_step]))
            .map(|(axis, step)| Loop { axis, rounds: piece.kernel.axes[axis].extent / step, unit: size * step as i64 })
            .filter(|each| each.rounds > 1)
            .collect();

        for (operand, access) in kernel.operands.iter().enumerate().skip(1) {
            let mut order = patches.sweep.iter().chain(&patches.combined).chain(&patches.outer);
            // The last patch along that axis fetches in vain.
            let Some(&next) = order.find(|&&axis| access.strides[axis] != 0) else { continue };
            if !patches.fetched.contains(&operand) || piece.kernel.operands.len() == MAX_OPERANDS {
                continue;
            }
            let whole = Cover { strides: SmallVec::new(), sides: sides(kernel, operand, extents) };
            let at_once = if whole.sides.len() <= FEW_SIDES { LOOPS_AT_ONCE } else { 1 };
            let (needed, cover) = (whole.lines(), loops.chunks(at_once).fold(whole, Cover::completed));
            let requests = loops.iter().fold(cover.lines(), |requests, each| requests.saturating_mul(each.rounds));
            if cover.lines() > if requests <= MOST_REPEATS * needed { MOST_LINES } else { FREE_LINES } {
                continue;
            }
            let mut strides = Strides::from_elem(0, piece.kernel.axes.len());
            loops.iter().zip(cover.strides).for_each(|(each, stride)| strides[each.axis] = stride);
            let lines = cover.sides.iter().fold(vec![0], |inner, side| {
                (0..side.points as i64).flat_map(|at| inner.iter().map(move |line| line + at * side.bytes)).collect()
            });
            let bytes = access.strides[next] * (patches.extents[next] * kernel.dtype_of(operand).size()) as i64;
            piece.lookaheads.push(Lookahead { operand: piece.kernel.operands.len(), lines });
            piece.kernel.operands.push(Access { buffer: access.buffer, offset: bytes / size, strides, gather: None });
        }
    }
}

/// The lines of `operand` in a patch with these `extents`.
fn sides(kernel: &Kernel, operand: usize, extents: &[usize]) -> SmallVec<[Side; 6]> {
    let (strides, size) = (&kernel.operands[operand].strides, kernel.dtype_of(operand).size() as i64);
    let (mut run, mut sides, line) = (size, SmallVec::<[Side; 6]>::new(), LINE_BYTES as i64);
    for axis in by_stride(kernel, operand, (0..extents.len()).filter(|&axis| strides[axis] != 0 && extents[axis] > 1)) {
        let (points, bytes) = (extents[axis], strides[axis] * size);
        match sides.last_mut() {
            None if (1..=run.max(line)).contains(&bytes) => run += (points as i64 - 1) * bytes,
            Some(last) if last.points as i64 * last.bytes == bytes => last.points *= points,
            _ => sides.push(Side { points, bytes }),
        }
    }
    // A run seldom starts where a line does.
    sides.insert(0, Side { points: (run as usize).div_ceil(LINE_BYTES) + 1, bytes: line });
    sides
}

#[cfg(test)]
mod tests {
    use einjit_ir::{BackendProgram, DType, Semiring, Specialized, TensorType};
    use rustc_hash::FxHashSet;

    use super::*;
    use crate::Crew;
    use crate::cpu::{Artifact, CpuOptions, Isa, lanes};
    use crate::kernel::row_major;

    /// The share of the next patch of the first operand that a whole patch fetches, and of its requests that lie there.
    fn fetched(subscripts: &str, shapes: [&[usize]; 2], isa: Isa) -> Option<[f64; 2]> {
        let types = shapes.map(|shape| TensorType::new(DType::F32, shape));
        let program =
            Specialized::of(BackendProgram::einsum(subscripts, &types, Semiring::Sum, None).unwrap()).unwrap();
        let strides = shapes.map(|shape| Vec::from_iter(row_major(shape).iter().map(|&stride| stride as isize)));
        let options = CpuOptions { isa, threads: 2, memory_limit: None };
        let routines = Artifact::new(&program, &[&strides[0], &strides[1]], options, Crew::ALONE).unwrap().routines;
        let schedule = &routines.get(routines.ids().next().unwrap()).schedule;
        let (Schedule { kernel, patches, .. }, pieces) = (schedule, schedule.leaves().remove(0));
        let piece = pieces.iter().find(|piece| !piece.lookaheads.is_empty())?;

        let (Lookahead { operand, lines }, mut asked) = (&piece.lookaheads[0], FxHashSet::default());
        let (mut rounds, (last, step)) = (piece.kernel.clone(), *piece.terms.step.last().unwrap());
        rounds.axes[last].extent /= step;
        rounds.operands[*operand].strides[last] *= step as i64;
        let whole = Vec::from_iter(rounds.axes.iter().map(|axis| axis.extent).enumerate());
        for round in lanes::offsets(&rounds, *operand, &whole) {
            let start = 4 * (rounds.operands[*operand].offset + round.element);
            asked.extend(lines.iter().map(|line| (start + line) / 64));
        }
        let order = patches.sweep.iter().chain(&patches.combined).chain(&patches.outer);
        let step = order.map(|&axis| kernel.operands[1].strides[axis] * patches.extents[axis] as i64);
        let next = step.into_iter().find(|&step| step != 0).unwrap();
        let own = (0..kernel.axes.len()).filter(|&axis| kernel.operands[1].strides[axis] != 0);
        let patch = lanes::offsets(kernel, 1, &Vec::from_iter(own.map(|axis| (axis, patches.extents[axis]))));
        // As if the array began 16 bytes into a line.
        let needed = FxHashSet::from_iter(patch.iter().map(|at| (4 * (next + at.element) + 16) / 64));
        Some([&needed, &asked].map(|all| needed.intersection(&asked).count() as f64 / all.len() as f64))
    }

    #[test]
    fn a_patch_fetches_the_next_and_little_else() {
        let cases: [(&str, [&[usize]; 2]); 3] = [
            ("aebd,ce->dcba", [&[48, 48, 20, 48], &[24, 48]]),
            ("afbce,df->edcba", [&[32, 24, 9, 9, 32], &[24, 24]]),
            ("ik,kj->ij", [&[20_000, 128], &[128, 64]]),
        ];
        for (subscripts, shapes) in cases {
            for isa in [Isa::Avx2, Isa::Avx512] {
                let [covered, useful] = fetched(subscripts, shapes, isa).expect(subscripts);
                assert!(covered > 0.9 && useful > 0.7, "{subscripts} with {isa}: {covered} and {useful}");
            }
            assert_eq!(fetched(subscripts, shapes, Isa::Baseline), None);
        }
        assert_eq!(fetched("ik,kj->ij", [&[200, 128], &[128, 64]], Isa::Avx2), None);
    }
}
