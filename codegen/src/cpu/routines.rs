//! The functions that a program's kernels need. Equal kernels share a routine, and equal patches a leaf.

use std::sync::OnceLock;

use einjit_ir::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::clif::{self, Listing, Walker, portable};
use super::records::{axis, nest, routine};
use super::schedule::{Piece, Schedule, Variants};
use super::target::Registers;
use super::{Isa, leaf, x86};
use crate::kernel::{Kernel, Role, normal_form};
use crate::parallel::in_parallel;
use crate::plan::{Group, Member};

/// Days of work on any machine. Below it, no count in the driver's loops overflows.
const MAX_POINTS: f64 = 1e18;
/// Fewer items than this are done before another thread could start.
const ITEMS_PER_THREAD: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RoutineId(pub usize);

/// For each member of a group, its routine for a whole block and for the last.
pub(super) type GroupRoutines = Vec<[RoutineId; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FunctionId(pub usize);

impl FunctionId {
    pub const RUN_STEPS: Self = Self(0);
}

/// What runs one kernel.
pub(super) struct Routine {
    pub schedule: Schedule,
    /// One for each variant of a patch, and then as many that pack the held operand, if there is one.
    pub leaves: Vec<FunctionId>,
}

impl Routine {
    /// Its words in the table, and those among them that hold the address of a leaf.
    pub fn record(&self) -> (Vec<i64>, Vec<(usize, FunctionId)>) {
        let Schedule { kernel, patches, .. } = &self.schedule;
        if patches.is_single() {
            return (vec![0], vec![(routine::FUNCTION, self.leaves[0])]);
        }
        let (mut words, variants) = (vec![0; routine::WORDS], Variants::of(&self.schedule));
        let offset = |words: &[i64]| 8 * words.len() as i64;
        for (start, axes, ranges) in [
            (routine::OUTER, &patches.outer, patches.outer_ranges),
            (routine::COMBINED, &patches.combined, 1),
            (routine::SWEEP, &patches.sweep, patches.sweep_ranges),
        ] {
            words[start + nest::PATCHES] = patches.count(kernel, axes) as i64;
            words[start + nest::RANGES] = ranges as i64;
            words[start + nest::AXES] = offset(&words);
            for &axis in axes {
                let mut record = [0; axis::STRIDES];
                record[axis::PATCHES] = patches.count(kernel, &[axis]) as i64;
                record[axis::IF_LAST] =
                    variants.ragged.iter().position(|&ragged| ragged == axis).map_or(0, |bit| 1 << bit);
                record[axis::IF_LATER] = i64::from(kernel.axes[axis].role == Role::Reduced) << variants.ragged.len();
                let bytes = |operand: usize| (patches.extents[axis] * kernel.dtype_of(operand).size()) as i64;
                let strides = (0..)
                    .zip(&kernel.operands)
                    .map(|(operand, access)| access.strides[axis].wrapping_mul(bytes(operand)));
                words.extend(record.into_iter().chain(strides));
            }
            words[start + nest::AXES_END] = offset(&words);
        }
        words[routine::OPERANDS] = kernel.operands.len() as i64;
        words[routine::LEAVES] = offset(&words);
        words[routine::PACKERS] = patches.held.map_or(0, |_| offset(&words) + 8 * variants.count() as i64);
        let leaves = (words.len()..).zip(self.leaves.iter().copied()).collect();
        words.resize(words.len() + self.leaves.len(), 0);
        (words, leaves)
    }
}

enum Source {
    Walker(Walker),
    Leaf(Vec<Piece>, Registers),
}

/// Gives a number to each distinct kernel in normal form, with the threads that its own tasks are for.
#[derive(Default)]
pub(super) struct Requests {
    ids: FxHashMap<(Kernel, Option<usize>), RoutineId>,
}

impl Requests {
    pub fn add_group(&mut self, group: &Group, threads: usize) -> GroupRoutines {
        let threads = (group.members.len() == 1).then_some(threads);
        group.members.iter().map(|member| self.add_member(group, member, threads)).collect()
    }

    fn add_member(&mut self, group: &Group, member: &Member, threads: Option<usize>) -> [RoutineId; 2] {
        let mut block = member.kernel.clone();
        member.grid_axes.iter().zip(&group.grid).for_each(|(&own, axis)| block.axes[own].extent = axis.block);
        let whole = self.add(&block, threads);
        match member.grid_axes.last().zip(group.grid.last()) {
            Some((&own, axis)) if axis.last_block() != axis.block => {
                block.axes[own].extent = axis.last_block();
                [whole, self.add(&block, threads)]
            }
            _ => [whole; 2],
        }
    }

    fn add(&mut self, kernel: &Kernel, threads: Option<usize>) -> RoutineId {
        let next = RoutineId(self.ids.len());
        *self.ids.entry((normal_form(kernel), threads)).or_insert(next)
    }

    /// The most that any of the kernels packs.
    pub fn staging_bytes(self, isa: Isa) -> usize {
        self.ids
            .into_keys()
            .map(|(kernel, threads)| Schedule::new(kernel, isa, threads).staging_bytes())
            .max()
            .unwrap_or(0)
    }
}

pub(super) struct Routines {
    routines: Vec<Routine>,
    sources: Vec<Source>,
    walkers: [Option<FunctionId>; Walker::COUNT],
    threads: usize,
}

impl Routines {
    pub fn new(requests: Requests, isa: Isa, threads: usize) -> Self {
        let mut requests = Vec::from_iter(requests.ids);
        requests.sort_by_key(|(_, id)| id.0);
        let scheduled =
            in_parallel(&requests, threads.min(requests.len() / ITEMS_PER_THREAD), |((kernel, threads), _)| {
                let schedule = Schedule::new(kernel.clone(), isa, *threads);
                (schedule.leaves(), schedule)
            });
        let mut new = Self { routines: Vec::new(), sources: Vec::new(), walkers: Default::default(), threads };
        new.walker(Walker::Steps);
        new.walker(Walker::Task);
        let mut known: FxHashMap<Vec<Piece>, FunctionId> = FxHashMap::default();
        for (leaves, schedule) in scheduled {
            let leaf = |pieces| {
                *known.entry(pieces).or_insert_with_key(|pieces| {
                    new.sources.push(Source::Leaf(pieces.clone(), schedule.registers));
                    FunctionId(new.sources.len() - 1)
                })
            };
            let leaves = leaves.into_iter().map(leaf).collect();
            new.routines.push(Routine { schedule, leaves });
        }
        new
    }

    /// Adds that function of the walker, unless the program has it already.
    pub fn walker(&mut self, walker: Walker) -> FunctionId {
        *self.walkers[walker as usize].get_or_insert_with(|| {
            self.sources.push(Source::Walker(walker));
            FunctionId(self.sources.len() - 1)
        })
    }

    pub fn all(&self) -> &[Routine] {
        &self.routines
    }

    pub fn get(&self, id: RoutineId) -> &Routine {
        &self.routines[id.0]
    }

    pub fn functions(&self) -> usize {
        self.sources.len()
    }

    pub fn staging_bytes(&self, ids: [RoutineId; 2]) -> usize {
        ids.iter().map(|&id| self.get(id).schedule.staging_bytes()).max().unwrap_or(0)
    }

    /// The machine code of each function.
    pub fn compile(&self) -> Result<Vec<Vec<u8>>> {
        static WALKERS: [OnceLock<Result<Vec<u8>>>; Walker::COUNT] = [const { OnceLock::new() }; Walker::COUNT];
        let points = self.routines.iter().map(|routine| routine.schedule.kernel.points()).fold(0.0, f64::max);
        if points > MAX_POINTS {
            return Err(Error::new(ErrorKind::Value, format!("a kernel of {points:.1e} steps would never finish")));
        }
        let compile = |source: &Source| match *source {
            Source::Walker(walker) => WALKERS[walker as usize].get_or_init(|| source.emit(None)).clone(),
            Source::Leaf(..) => source.emit(None),
        };
        in_parallel(&self.sources, self.threads.min(self.sources.len() / ITEMS_PER_THREAD), compile)
            .into_iter()
            .collect()
    }

    /// What `text` takes of each function's listing, under its name.
    pub fn listing(&self, text: fn(&Listing) -> &str) -> Result<String> {
        let list = |(index, source): (usize, &Source)| {
            let mut listing = Listing::default();
            source.emit(Some(&mut listing))?;
            let role = if let Source::Walker(walker) = source { walker.role() } else { "leaf" };
            Ok(format!("; function {index}: {role}\n{}\n", text(&listing)))
        };
        self.sources.iter().enumerate().map(list).collect()
    }
}

impl Source {
    fn emit(&self, listing: Option<&mut Listing>) -> Result<Vec<u8>> {
        let function = match self {
            Self::Walker(walker) => walker.build()?,
            Self::Leaf(pieces, registers) if registers.lanes * registers.size > 16 => {
                let bytes = x86::emit(&leaf::generate(pieces, *registers)?)?;
                if let Some(listing) = listing {
                    let clif = "; emitted directly as x86-64\n".to_owned();
                    *listing = Listing { clif, assembly: x86::disassemble(&bytes) };
                }
                return Ok(bytes);
            }
            Self::Leaf(pieces, registers) => portable::build(&leaf::generate(pieces, *registers)?)?,
        };
        clif::compile(function, listing)
    }
}
