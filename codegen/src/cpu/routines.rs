//! A routine is what runs one kernel: a schedule, and in time its code. Equal kernels share one, also between programs.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use einjit_ir::{Error, ErrorKind, Result};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Isa;
use super::functions::Function;
use super::leaves::{Leaf, Style};
use super::records::{axis, link, nest, routine};
use super::schedule::{Schedule, Thrift, Variants};
use crate::Crew;
use crate::kernel::{Axis, Kernel, Role, normal_form_over};
use crate::plan::{Group, Member};

/// Days of work on any machine. Below it, no count in the driver's loops overflows.
const MAX_POINTS: f64 = 1e18;

/// Each kernel of a group has to be compiled, so it is brief if its share is. In a long group, a few have most of the work.
const MOST_SHARES: usize = 4;

/// The routines of all living programs, by hash. A routine follows from its request alone, so a miss only costs time.
/// Nobody waits for the lock, and a child that was forked while it was held goes without.
///
/// Most brief routines serve one shape, and keeping them would cost more than making them. The first only leaves its hash.
static LIVING: Mutex<FxHashMap<u64, Weak<Routine>>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// [`LIVING`] has room for at least so many more after each sweep.
const LEAST_ROOM: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RoutineId(pub usize);

/// For each member of a group, its routine for a whole block and for the last.
pub(super) type GroupRoutines = Vec<[RoutineId; 2]>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Purpose {
    /// The threads that its own tasks are for.
    threads: Option<usize>,
    thrift: Thrift,
}

#[derive(PartialEq, Eq)]
struct Request {
    /// Of the other two.
    hash: u64,
    purpose: Purpose,
    /// In normal form.
    kernel: Kernel,
}

impl Hash for Request {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

pub(super) struct Routine {
    pub schedule: Schedule,
    purpose: Purpose,
    isa: Isa,
    /// Whether other programs can find it.
    is_shared: bool,
    record: OnceLock<Record>,
}

/// A routine's words in the table.
#[derive(Default)]
pub(super) struct Record {
    pub words: Vec<i64>,
    /// Each with the word for its address.
    pub leaves: Vec<(usize, Arc<Leaf>)>,
}

impl Record {
    /// Adds the chains of `schedule`, and gives the word at which each starts. Brief pieces each have a leaf. Longer
    /// work gains from having its numbers in its instructions.
    fn add_chains(&mut self, schedule: &Schedule) -> SmallVec<[usize; 8]> {
        let Self { words, leaves } = self;
        if !schedule.is_brief() {
            let add = |pieces| {
                let (start, leaf) = (words.len(), Leaf::new(pieces, schedule.registers, Style::Exact));
                leaves.push((start + link::FUNCTION, Arc::new(leaf)));
                words.extend([0; link::WORDS]);
                start
            };
            return schedule.leaves().into_iter().map(add).collect();
        }
        let mut starts = SmallVec::from_elem(usize::MAX, schedule.chains());
        let mut lasts = SmallVec::<[usize; 8]>::from_slice(&starts);
        schedule.for_each_piece(&mut |chain, piece| {
            let start = words.len();
            match std::mem::replace(&mut lasts[chain], start) {
                usize::MAX => starts[chain] = start,
                last => words[last + link::NEXT] = 8 * (start - last) as i64,
            }
            words.extend([0; link::WORDS]);
            leaves.push((start + link::FUNCTION, Leaf::for_brief(piece, schedule, words)));
        });
        starts
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // The process keeps its forms, and those of a plan that was only looked at have never been emitted.
        self.leaves
            .iter()
            .filter(|(_, leaf)| leaf.installed.get().is_none())
            .for_each(|(_, leaf)| drop(leaf.take_code()));
    }
}

impl Routine {
    fn find_or_make(Request { hash, purpose, kernel }: Request, isa: Isa) -> Arc<Self> {
        let hash = FxBuildHasher.hash_one((hash, isa));
        let known = LIVING.try_lock().ok().and_then(|living| living.get(&hash).map(Weak::upgrade));
        let is_shared = known.is_some() || !purpose.thrift.is_brief;
        if let Some(found) = known
            .flatten()
            .filter(|found| (&found.schedule.kernel, found.purpose, found.isa) == (&kernel, purpose, isa))
        {
            return found;
        }
        let schedule = Schedule::new(kernel, isa, purpose.threads, purpose.thrift);
        let new = Arc::new(Self { schedule, purpose, isa, is_shared, record: OnceLock::new() });
        if let Ok(mut living) = LIVING.try_lock() {
            if living.len() == living.capacity() {
                living.retain(|_, routine| routine.strong_count() > 0);
                // Room for as many again keeps these sweeps rare.
                let (count, room) = (living.len(), living.len().max(LEAST_ROOM));
                living.shrink_to(count + room);
                living.reserve(room);
            }
            living.insert(hash, if is_shared { Arc::downgrade(&new) } else { Weak::new() });
        }
        new
    }

    #[inline]
    pub fn record(&self) -> &Record {
        // No thread waits for another, which a fork may have left behind.
        self.record.get().unwrap_or_else(|| {
            let record = self.new_record();
            self.record.get_or_init(|| record)
        })
    }

    #[inline(never)]
    fn new_record(&self) -> Record {
        /// Enough for most.
        const USUAL_WORDS: usize = 96;
        let Schedule { kernel, patches, .. } = &self.schedule;
        let mut record = Record { words: Vec::with_capacity(USUAL_WORDS), leaves: Vec::new() };
        if patches.is_single() {
            record.add_chains(&self.schedule);
            return record;
        }
        let (words, variants) = (&mut record.words, Variants::of(&self.schedule));
        words.resize(routine::WORDS, 0);
        let offset = |words: &[i64]| 8 * words.len() as i64;
        for (start, axes, ranges) in [
            (routine::OUTER, &patches.outer, patches.outer_ranges),
            (routine::COMBINED, &patches.combined, 1),
            (routine::SWEEP, &patches.sweep, patches.sweep_ranges),
        ] {
            words[start + nest::PATCHES] = patches.count(kernel, axes) as i64;
            words[start + nest::RANGES] = ranges as i64;
            words[start + nest::AXES] = offset(words);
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
            words[start + nest::AXES_END] = offset(words);
        }
        words[routine::OPERANDS] = kernel.operands.len() as i64;
        words[routine::LEAVES] = offset(words);
        words[routine::PACKERS] = patches.held.map_or(0, |_| offset(words) + 8 * variants.count() as i64);
        let starts = words.len();
        words.resize(starts + self.schedule.chains(), 0);
        for (chain, start) in record.add_chains(&self.schedule).into_iter().enumerate() {
            record.words[starts + chain] = 8 * start as i64;
        }
        record
    }
}

/// Gives each distinct request a number.
#[derive(Default)]
pub(super) struct Requests {
    all: IndexSet<Request, FxBuildHasher>,
}

impl Requests {
    pub fn with_capacity(kernels: usize) -> Self {
        Self { all: IndexSet::with_capacity_and_hasher(kernels, FxBuildHasher) }
    }

    pub fn add_group(&mut self, group: &Group, threads: usize) -> GroupRoutines {
        let cycles = group.cycles / group.members.len().min(MOST_SHARES) as f64;
        self.add_group_as(group, threads, Thrift::new(cycles, group.blocks()))
    }

    pub fn add_group_as(&mut self, group: &Group, threads: usize, thrift: Thrift) -> GroupRoutines {
        let purpose = Purpose { threads: (group.members.len() == 1).then_some(threads), thrift };
        group.members.iter().map(|member| self.add_member(group, member, purpose)).collect()
    }

    fn add_member(&mut self, group: &Group, member: &Member, purpose: Purpose) -> [RoutineId; 2] {
        let mut block = SmallVec::<[Axis; 8]>::from_slice(&member.kernel.axes);
        member.grid_axes.iter().zip(&group.grid).for_each(|(&own, axis)| block[own].extent = axis.block);
        let whole = self.add(normal_form_over(&member.kernel, &block), purpose);
        match member.grid_axes.last().zip(group.grid.last()) {
            Some((&own, axis)) if axis.last_block() != axis.block => {
                block[own].extent = axis.last_block();
                [whole, self.add(normal_form_over(&member.kernel, &block), purpose)]
            }
            _ => [whole; 2],
        }
    }

    fn add(&mut self, kernel: Kernel, purpose: Purpose) -> RoutineId {
        let hash = FxBuildHasher.hash_one((&kernel, purpose));
        RoutineId(self.all.insert_full(Request { hash, purpose, kernel }).0)
    }
}

pub(super) struct Routines(Vec<Arc<Routine>>);

impl Routines {
    pub fn new(requests: Requests, isa: Isa, crew: Crew) -> Self {
        Self(crew.map(requests.all, |request| Routine::find_or_make(request, isa)))
    }

    /// Makes their records now, on all the crew's threads.
    pub fn with_records(self, crew: Crew) -> Self {
        crew.map(&self.0, |routine| _ = routine.record());
        self
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = RoutineId> + use<> {
        (0..self.0.len()).map(RoutineId)
    }

    pub fn get(&self, id: RoutineId) -> &Routine {
        &self.0[id.0]
    }

    pub fn leaves(&self, id: RoutineId) -> impl Iterator<Item = (Function, &Arc<Leaf>)> + Clone {
        (0..).zip(&self.get(id).record().leaves).map(move |(number, (_, leaf))| (Function::Leaf(id, number), leaf))
    }

    pub fn into_shared(mut self) -> Vec<Arc<Routine>> {
        self.0.retain(|routine| routine.is_shared);
        self.0.shrink_to_fit();
        self.0
    }

    /// The most that any of them packs.
    pub fn staging_bytes(&self, ids: impl Iterator<Item = RoutineId>) -> usize {
        ids.map(|id| self.get(id).schedule.staging_bytes()).max().unwrap_or(0)
    }

    /// Refuses a kernel that can be planned but not run.
    pub fn check_size(&self) -> Result<()> {
        let points = self.0.iter().map(|routine| routine.schedule.kernel.points()).fold(0.0, f64::max);
        if points > MAX_POINTS {
            return Err(Error::new(ErrorKind::Value, format!("a kernel of {points:.1e} steps would never finish")));
        }
        Ok(())
    }
}
