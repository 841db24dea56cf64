//! Turns pieces into leaf code. One generator serves copies, elementwise chains, reductions and matrix products.

use einjit_ir::DType;
use rustc_hash::FxHashMap;

use super::code::{Address, Amount, Arithmetic, Code, Inst, Op, Reg};
use super::emit::{Emit, bits_type};
use super::form::{Distance, Elements, Number, Walk, is_open};
use super::recipe::{Recipe, Step};
use crate::cpu::lanes::{self, Offset, Sources};
use crate::cpu::records::link;
use crate::cpu::schedule::{Piece, Rest, STAGING};
use crate::cpu::target::{Registers, SHORT_BODY_COST};
use crate::kernel::{Body, Combine, Kernel, MAX_OPERANDS, RESULT, Write};

/// Room for so many saves most leaves from growing.
const USUAL_INSTRUCTIONS: usize = 256;
const USUAL_NUMBERS: usize = 32;

/// The code of one form comes with what its record has to hold.
pub(in crate::cpu) fn generate(pieces: &[Piece], registers: Registers, is_form: bool) -> (Code, Vec<Number>) {
    let operands = pieces.iter().map(|piece| piece.kernel.operands.len()).max().unwrap_or(0);
    let (instructions, mut numbers) = (Vec::with_capacity(USUAL_INSTRUCTIONS), Vec::with_capacity(USUAL_NUMBERS));
    let (pointers, record) = (operands + usize::from(is_form), is_form.then_some(operands));
    let mut code = Code { registers, instructions, virtual_registers: 0, pointers, record };
    let mut known = FxHashMap::with_capacity_and_hasher(USUAL_INSTRUCTIONS / 4, Default::default());
    let recipe = &mut None::<((&Body, Option<Combine>), Recipe)>;
    for piece in pieces {
        let kernel = &piece.kernel;
        let whole = |axes: &[usize]| axes.iter().map(|&axis| (axis, kernel.axes[axis].extent)).collect::<Vec<_>>();
        let per_operand = |axes: &[(usize, usize)]| {
            (0..kernel.operands.len()).map(|operand| lanes::offsets(kernel, operand, axes)).collect()
        };
        let dtypes: PerOperand<DType> = (0..kernel.operands.len()).map(|operand| kernel.dtype_of(operand)).collect();
        for (pointer, access) in kernel.operands.iter().enumerate() {
            code.instructions
                .push(Inst::Point { pointer, argument: (access.buffer != STAGING).then_some(access.buffer.index()) });
        }
        known.clear();
        let combine = (!piece.depth.is_empty() || kernel.write == Write::Accumulate).then_some(kernel.combine);
        recipe.take_if(|(old, _)| *old != (&kernel.body, combine));
        let make = || ((&kernel.body, combine), Recipe::new(&kernel.body, combine, registers));
        let lanes: &Offsets = &per_operand(&whole(&piece.lanes));
        let transposes = |operand: usize| {
            let (access, first) =
                (&kernel.operands[operand], &lanes[operand][..registers.lanes.min(lanes[operand].len())]);
            let across = piece.rows.first().filter(|&&axis| !piece.lanes.is_empty() && access.strides[axis] == 1);
            across.is_some_and(|&axis| lanes::transposes(access, axis, lanes::load_count(first, registers), registers))
        };
        let mut generator = Generator {
            code: &mut code,
            piece,
            kernel,
            recipe: &recipe.get_or_insert_with(make).1,
            rows: &per_operand(&whole(&piece.rows)),
            lanes,
            transposed: std::array::from_fn(|operand| operand < kernel.operands.len() && transposes(operand)),
            bias: kernel
                .operands
                .iter()
                .zip(&dtypes)
                .map(|(access, dtype)| access.offset * dtype.size() as i64)
                .collect(),
            dtypes,
            known: &mut known,
            patterns: Vec::new(),
            numbers: &mut numbers,
            is_in_rest: false,
        };
        for pointer in (0..operands).filter(|_| is_form) {
            let bytes = generator.amount(Number::Start(generator.elements(pointer)));
            generator.boundary(Inst::Advance { pointer, bytes });
        }
        generator.loops(&piece.outer, &mut Generator::tile);
        while code.instructions.pop_if(|last| matches!(last, Inst::Advance { .. })).is_some() {}
    }
    (code, numbers)
}

type PerOperand<T> = smallvec::SmallVec<[T; MAX_OPERANDS]>;
type Regs = smallvec::SmallVec<[Reg; 16]>;

/// For each operand, its offset at each of some points.
pub(super) type Offsets = Vec<Vec<Offset>>;

/// One vector of a tile.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub row: usize,
    /// Which group of lanes.
    pub chunk: usize,
    /// Which unrolled term, when the lanes are parallel.
    pub term: usize,
}

pub(super) struct Generator<'a> {
    pub code: &'a mut Code,
    pub piece: &'a Piece,
    pub kernel: &'a Kernel,
    pub recipe: &'a Recipe,
    pub rows: &'a Offsets,
    pub lanes: &'a Offsets,
    /// For each operand, whether squares of rows are moved together and transposed.
    pub transposed: [bool; MAX_OPERANDS],
    pub dtypes: PerOperand<DType>,
    /// Bytes from each pointer to the current tile.
    pub bias: PerOperand<i64>,
    /// The values that the current stretch of straight code has already computed.
    pub known: &'a mut FxHashMap<(DType, Op), Reg>,
    /// How the lanes that have been seen are loaded, wherever they start.
    pub patterns: Vec<(Vec<Offset>, Sources)>,
    numbers: &'a mut Vec<Number>,
    /// Whether it is at the terms that overlap the last whole step.
    pub is_in_rest: bool,
}

impl Emit for Generator<'_> {
    fn op(&mut self, dtype: DType, op: Op) -> Reg {
        let next = self.code.virtual_registers as Reg;
        let reg = *self.known.entry((dtype, op)).or_insert(next);
        if reg == next { self.fresh(dtype, op) } else { reg }
    }

    fn registers(&self) -> Registers {
        self.code.registers
    }
}

impl Generator<'_> {
    pub fn fresh(&mut self, dtype: DType, op: Op) -> Reg {
        let reg = self.code.virtual_registers as Reg;
        self.code.virtual_registers += 1;
        self.code.instructions.push(Inst::Define(reg, dtype, op));
        reg
    }

    /// Adds an instruction that ends a stretch of straight code.
    fn boundary(&mut self, instruction: Inst) {
        self.known.clear();
        self.code.instructions.push(instruction);
    }

    pub fn width(&self) -> usize {
        self.code.registers.lanes
    }

    /// The bytes of an element.
    pub fn size(&self, operand: usize) -> i64 {
        self.dtypes[operand].size() as i64
    }

    pub fn elements(&self, operand: usize) -> Elements {
        Elements { operand: operand as u8, size: self.size(operand) as u8 }
    }

    fn shift(&mut self, axis: usize, points: i64) {
        for (operand, access) in self.kernel.operands.iter().enumerate() {
            self.bias[operand] += access.strides[axis] * points * self.size(operand);
        }
    }

    /// Where `number` is in a form's record.
    pub fn place_of(&mut self, number: Number) -> i64 {
        let word = self.numbers.iter().rposition(|old| *old == number).unwrap_or_else(|| {
            self.numbers.push(number);
            self.numbers.len() - 1
        });
        8 * (link::WORDS + word) as i64
    }

    fn amount(&mut self, number: Number) -> Amount {
        let is_known = match number {
            Number::Move(Elements { operand, .. }, walk, Distance { walked: 0, extents: 0, .. }) => {
                !is_open(self.kernel.operands[usize::from(operand)].strides[usize::from(walk.axis)])
            }
            _ => false,
        };
        match self.code.record {
            Some(_) if !is_known => Amount::Word(self.place_of(number)),
            _ => Amount::Fixed(number.value(self.piece, |axis| axis)),
        }
    }

    /// `old` in the piece's repeated lanes, and `new` in the others.
    pub fn unless_repeated(&mut self, dtype: DType, new: Reg, old: Reg) -> Reg {
        let Registers { lanes, size, .. } = self.code.registers;
        let Some(pointer) = self.code.record else {
            return self.op(dtype, Op::Blend(new, old, (1 << self.piece.repeated_lanes) - 1));
        };
        let places: Vec<i64> =
            (0..lanes * size / 8).map(|word| self.place_of(Number::Mask(word as u8, size as u8))).collect();
        let bits = if size == 4 { DType::U32 } else { DType::U64 };
        let mask = self.op(bits, Op::Load(Address { pointer, offset: places[0], index: None, dtype: bits }, lanes));
        self.op(dtype, Op::Select(mask, new, old))
    }

    fn advance(&mut self, walk: Walk, distance: Distance) {
        let operands = &self.kernel.operands;
        for pointer in (0..operands.len()).filter(|&pointer| operands[pointer].strides[usize::from(walk.axis)] != 0) {
            let bytes = self.amount(Number::Move(self.elements(pointer), walk, distance));
            self.boundary(Inst::Advance { pointer, bytes });
        }
    }

    fn walk(&mut self, rounds: Number, walk: Walk, body: &mut dyn FnMut(&mut Self, usize)) {
        let may_skip = matches!(rounds, Number::Left(..));
        let rounds = self.amount(rounds);
        self.boundary(Inst::Loop(rounds, may_skip));
        body(self, walk.step.into());
        self.advance(walk, Distance { points: walk.step.into(), ..Distance::default() });
        self.boundary(Inst::EndLoop);
    }

    /// Runs `body` on each `step` points along `axis` and then on the `rest`, and ends where it began.
    pub fn repeat(&mut self, axis: usize, step: usize, rest: Rest, body: &mut dyn FnMut(&mut Self, usize)) {
        let (extent, walk) = (self.kernel.axes[axis].extent, Walk { axis: axis as u16, step: step as u16 });
        let left = extent % step;
        if extent / step == 1 && rest == Rest::Straight {
            body(self, step);
            if left > 0 {
                self.shift(axis, step as i64);
                body(self, left);
                self.shift(axis, -(step as i64));
            }
            return;
        }
        self.walk(Number::Rounds(walk), walk, body);
        let back = match rest {
            Rest::Straight => {
                if left > 0 {
                    body(self, left);
                }
                Distance { walked: -1, ..Distance::default() }
            }
            Rest::Looped { points, overlaps } => {
                let short = Walk { step: points as u16, ..walk };
                self.walk(Number::Left(walk, short.step), short, body);
                if overlaps {
                    self.advance(short, Distance { points: -(points as i32), walked: -1, extents: 1 });
                    self.is_in_rest = true;
                    body(self, points);
                    self.is_in_rest = false;
                }
                Distance { points: if overlaps { points as i32 } else { 0 }, walked: 0, extents: -1 }
            }
        };
        self.advance(walk, back);
    }

    /// `axes` has the innermost first.
    pub fn loops(&mut self, axes: &[usize], body: &mut dyn FnMut(&mut Self)) {
        match axes.split_last() {
            Some((&axis, inner)) => self.repeat(axis, 1, Rest::Straight, &mut |this, _| this.loops(inner, body)),
            None => body(self),
        }
    }

    fn tile(&mut self) {
        let Some(guard) = self.kernel.guard else { return self.unguarded_tile() };
        let dtype = self.holder(self.dtypes[guard]);
        let offsets: Vec<Offset> =
            self.rows[guard].iter().flat_map(|row| self.lanes[guard].iter().map(|lane| row.plus(*lane))).collect();
        let mut any = self.number(dtype, 0.0);
        for chunk in offsets.chunks(self.width()) {
            let needed = self.load(guard, dtype, Offset::default(), chunk, chunk);
            any = self.apply(bits_type(dtype), Arithmetic::Or, any, needed);
        }
        self.boundary(Inst::IfAny(any, bits_type(dtype)));
        self.unguarded_tile();
        self.boundary(Inst::EndIf);
    }

    fn unguarded_tile(&mut self) {
        if !self.piece.depth.is_empty() {
            return self.reduction();
        }
        let transposes = self.is_transposed(RESULT, 0);
        let batch = if transposes { self.code.registers.square() } else { self.batch() };
        for column in self.places(self.lanes, 1).chunk_by(|a, b| !transposes || a.chunk == b.chunk) {
            for places in column.chunks(batch) {
                let mut values = self.evaluate(places, self.lanes, None, &[self.recipe.value]);
                for (value, &place) in values.iter_mut().zip(places) {
                    if self.piece.repeated_lanes > 0 && place.chunk == 0 {
                        let old = self.read(RESULT, self.recipe.dtype, Offset::default(), place, &self.lanes[RESULT]);
                        *value = self.unless_repeated(self.recipe.dtype, *value, old);
                    }
                }
                self.store_places(places, &values);
            }
        }
    }

    /// How many vectors go through a body side by side, so that their long chains of instructions overlap.
    pub fn batch(&self) -> usize {
        // A processor overlaps shorter ones by itself, and the many operands of a wide formula would only be spilled.
        let is_long = self.kernel.body.cost() > SHORT_BODY_COST.max(2 * self.kernel.reads().len() as u32);
        if is_long { self.code.registers.count / 4 } else { 1 }
    }

    /// The vectors of a tile, in the order that keeps the fewest shared values waiting in registers.
    pub fn places(&self, lanes: &Offsets, terms: usize) -> Vec<Place> {
        let (rows, chunks) = (self.rows[RESULT].len(), lanes[RESULT].len().div_ceil(self.width()));
        let by_chunk = rows < chunks
            || self.piece.terms.in_lanes
            || (0..self.kernel.operands.len()).any(|operand| self.is_transposed(operand, 0));
        let place = |index: usize| {
            let (term, index) = (index / (rows * chunks), index % (rows * chunks));
            let (row, chunk) = if by_chunk { (index % rows, index / rows) } else { (index / chunks, index % chunks) };
            Place { row, chunk, term }
        };
        (0..rows * chunks * terms).map(place).collect()
    }

    pub fn chunk<'o>(&self, offsets: &'o [Offset], chunk: usize) -> &'o [Offset] {
        &offsets[(chunk * self.width()).min(offsets.len())..((chunk + 1) * self.width()).min(offsets.len())]
    }

    /// Evaluates the body at `places`, and returns the `wanted` steps of each in turn.
    pub fn evaluate(&mut self, places: &[Place], lanes: &Offsets, terms: Option<&Offsets>, wanted: &[Reg]) -> Regs {
        let steps = &self.recipe.steps[..=wanted.iter().copied().max().unwrap_or(0) as usize];
        let mut values = Regs::with_capacity(steps.len() * places.len());
        for &(step, dtype) in steps {
            for (index, place) in places.iter().enumerate() {
                let value = match step {
                    Step::Read(operand, _) => {
                        let term = terms.map_or(Offset::default(), |terms| terms[operand][place.term]);
                        self.read(operand, dtype, term, *place, &lanes[operand])
                    }
                    Step::Compute(op) => {
                        self.op(dtype, op.map_arguments(|step| values[step as usize * places.len() + index]))
                    }
                };
                values.push(value);
            }
        }
        (0..places.len())
            .flat_map(|index| wanted.iter().map(move |&step| step as usize * places.len() + index))
            .map(|at| values[at])
            .collect()
    }
}
