//! Cuts a program into chosen einsums and the plain programs between them, and places the values that they pass on.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use einjit_ir::{Builder, Op, Result, Specialized, Value};

use super::aligned;
use super::contraction::Contraction;
use super::pipeline::Place;
use super::views::{View, Views};
use crate::Strides;

pub(super) enum Work<'a> {
    /// A program, and the strides of its inputs.
    Plain(Box<Specialized>, Vec<Strides>),
    Einsum(&'a Contraction),
}

pub(super) struct Piece<'a> {
    pub work: Work<'a>,
    /// What it reads, and then what it writes.
    pub operands: Vec<Place>,
    /// The end of the values in scratch memory that are alive while it runs.
    pub workspace: usize,
}

#[derive(Default)]
struct Outline<'a> {
    einsum: Option<&'a Contraction>,
    /// Views of inputs, and of what earlier pieces computed.
    reads: BTreeSet<Value>,
    computes: BTreeSet<Value>,
}

struct Cutter<'a> {
    program: &'a Specialized,
    views: &'a Views,
    outlines: Vec<Outline<'a>>,
    /// The piece that computes each value.
    makers: HashMap<Value, usize>,
    /// The last piece that reads each value from memory.
    last_readers: HashMap<Value, usize>,
}

/// Each value is computed as late as it can be, so that few wait in memory during an einsum.
pub(super) fn cut<'a>(
    program: &'a Specialized,
    views: &'a Views,
    mut einsums: Vec<&'a Contraction>,
) -> Result<Vec<Piece<'a>>> {
    let (inputs, outputs) = (program.program().inputs(), program.program().outputs());
    let mut cutter =
        Cutter { program, views, outlines: Vec::new(), makers: HashMap::new(), last_readers: HashMap::new() };
    einsums.sort_by_key(|einsum| einsum.value);
    einsums.into_iter().for_each(|einsum| cutter.add_einsum(einsum));

    // A value that is an output lives there. The last piece writes the other outputs.
    let at_operand = |position: usize| Place { operand: Some(position), offset: 0 };
    let mut places: HashMap<Value, Place> = inputs.iter().copied().zip((0..).map(at_operand)).collect();
    let mut unwritten = Vec::new();
    for (&output, place) in outputs.iter().zip((inputs.len()..).map(at_operand)) {
        let base = views.of(output).base;
        let is_same = views.of(output).is_prefix() && cutter.bytes(output) == cutter.bytes(base);
        if is_same && cutter.makers.contains_key(&base) && !places.contains_key(&base) {
            places.insert(base, place);
        } else {
            unwritten.push((output, place));
        }
    }
    cutter.add_plain(unwritten.iter().map(|&(output, _)| output).collect());

    // The start and end of each value in scratch memory, and what each piece is the last to read.
    let (mut alive, mut dying) = (BTreeMap::<usize, usize>::new(), vec![Vec::new(); cutter.outlines.len()]);
    let mut pieces = Vec::new();
    for (number, outline) in cutter.outlines.iter().enumerate() {
        let mut writes = Vec::new();
        for &value in outline.computes.iter().filter(|value| cutter.makers.get(value) == Some(&number)) {
            if let Some(&reader) = cutter.last_readers.get(&value).filter(|_| !places.contains_key(&value)) {
                let start = allocate(&mut alive, aligned(cutter.bytes(value).max(1)));
                dying[reader].push(start);
                places.insert(value, Place { operand: None, offset: start as isize });
            }
            writes.extend(places.get(&value).map(|&place| (value, place)));
        }
        if number + 1 == cutter.outlines.len() {
            writes.append(&mut unwritten);
        }
        let place_of = |view: &View| {
            let base = places[&view.base];
            Place { offset: base.offset.wrapping_add(view.offset_bytes()), ..base }
        };
        let (work, mut operands): (_, Vec<Place>) = match outline.einsum {
            Some(einsum) => (Work::Einsum(einsum), einsum.operands.iter().map(place_of).collect()),
            None if writes.is_empty() => continue,
            None => {
                (cutter.build(outline, &writes)?, outline.reads.iter().map(|&read| place_of(views.of(read))).collect())
            }
        };
        operands.extend(writes.iter().map(|&(_, place)| place));
        pieces.push(Piece { work, operands, workspace: alive.last_key_value().map_or(0, |(_, &end)| end) });
        for start in &dying[number] {
            alive.remove(start);
        }
    }
    Ok(pieces)
}

/// Takes the first gap that is long enough.
fn allocate(alive: &mut BTreeMap<usize, usize>, bytes: usize) -> usize {
    let mut start = 0;
    for (&next, &end) in &*alive {
        if next - start >= bytes {
            break;
        }
        start = end;
    }
    alive.insert(start, start.saturating_add(bytes));
    start
}

impl<'a> Cutter<'a> {
    fn bytes(&self, value: Value) -> usize {
        self.program.shape(value).iter().product::<usize>() * self.program.dtype(value).size()
    }

    fn op(&self, value: Value) -> &Op {
        &self.program.program().instruction(value).op
    }

    fn is_available(&self, base: Value) -> bool {
        matches!(self.op(base), Op::Input { .. }) || self.makers.contains_key(&base)
    }

    fn add_einsum(&mut self, einsum: &'a Contraction) {
        let bases = einsum.operands.iter().map(|view| view.base);
        self.add_plain(bases.clone().filter(|&base| !self.is_available(base)).collect());
        let number = self.outlines.len();
        self.last_readers.extend(bases.map(|base| (base, number)));
        self.makers.insert(einsum.value, number);
        self.outlines.push(Outline { einsum: Some(einsum), computes: [einsum.value].into(), ..Outline::default() });
    }

    /// Adds a piece that computes `wanted`.
    fn add_plain(&mut self, wanted: BTreeSet<Value>) {
        let (number, mut outline) = (self.outlines.len(), Outline::default());
        let mut pending: Vec<Value> = wanted.iter().copied().collect();
        while let Some(value) = pending.pop() {
            let base = self.views.of(value).base;
            if self.is_available(base) {
                outline.reads.insert(value);
                self.last_readers.insert(base, number);
            } else if outline.computes.insert(value) {
                pending.extend(&self.program.program().instruction(value).operands);
            }
        }
        for &value in &outline.computes {
            // Each piece repeats the constants that it uses, unless an einsum needs one in memory.
            let is_repeated = matches!(self.op(value), Op::Constant(_)) && !wanted.contains(&value);
            if self.views.of(value).base == value && !is_repeated {
                self.makers.insert(value, number);
            }
        }
        self.outlines.push(outline);
    }

    fn build(&self, outline: &Outline, writes: &[(Value, Place)]) -> Result<Work<'a>> {
        let (mut builder, mut values) = (Builder::deriving(self.program.program()), HashMap::new());
        for (position, &read) in outline.reads.iter().enumerate() {
            values.insert(read, self.views.of(read).declare(&mut builder, position, self.program.shape(read))?);
        }
        for &value in &outline.computes {
            let instruction = self.program.program().instruction(value);
            let operands: Vec<Value> = instruction.operands.iter().map(|operand| values[operand]).collect();
            builder.set_origin(value);
            values.insert(value, builder.push(instruction.op.clone(), &operands)?);
        }
        let program = builder.finish(&writes.iter().map(|(value, _)| values[value]).collect::<Vec<_>>())?;
        let strides = outline.reads.iter().map(|&read| self.views.of(read).strides.clone()).collect();
        Ok(Work::Plain(Box::new(Specialized::of(program)?), strides))
    }
}
