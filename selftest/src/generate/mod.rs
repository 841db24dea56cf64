//! From a string of bytes to a valid program and its inputs.

mod arrays;
mod carries;
mod einsum;
mod loops;
mod patterns;
mod steps;
mod transformed;

use crate::{BackendProgram, Builder, DType, Op, Stability, Value};

use crate::case::{Case, Input, Setup};
use crate::choices::{Choices, Random};
use crate::guarded::Edge;
use arrays::{Data, Wanted};

/// Around the widths of vectors, tiles and blocks, and a few primes.
const EXTENTS: &[usize] = &[
    2, 3, 1, 4, 5, 7, 8, 9, 13, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 128, 257, 512, 1030, 4099, 65_537,
    1_000_003,
];

/// Bounds on one operation.
#[derive(Clone, Copy)]
struct Budget {
    elements: usize,
    products: usize,
    steps: usize,
    /// The steps of a loop, times those of the loops within it.
    turns: usize,
}

const TINY: Budget = Budget { elements: 80, products: 800, steps: 12, turns: 8 };
const SMALL: Budget = Budget { elements: 2_500, products: 40_000, steps: 40, turns: 130 };
const MEDIUM: Budget = Budget { elements: 70_000, products: 1_500_000, steps: 8, turns: 130 };
const LARGE: Budget = Budget { elements: 1_100_000, products: 30_000_000, steps: 2, turns: 130 };

struct Generator<'a> {
    choices: Choices<'a>,
    random: Random,
    builder: Builder,
    inputs: Vec<Input>,
    /// Within the body of a loop, its inputs so far.
    wanted: Option<Vec<Wanted>>,
    /// The results of the steps so far.
    pool: Vec<Value>,
    budget: Budget,
    dtypes: &'a [DType],
    /// The element type of most inputs.
    dtype: DType,
    data: Data,
    /// Whether no input or constant may be negative, indices apart.
    positive: bool,
    /// Whether `stop_gradient` follows each `while_loop`, since no gradient can pass back through one.
    for_gradients: bool,
}

/// Which cases to draw from, for checks that cost many runs of a program or make it much longer.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The types of inputs and casts.
    pub dtypes: &'a [DType],
    /// Whether arrays have tens of elements, all finite, or thousands of any kind.
    pub tiny: bool,
    /// Whether no input or constant may be negative, indices apart.
    pub positive: bool,
    /// Whether the program must have gradients, which a `while_loop` would refuse.
    pub for_gradients: bool,
    /// Another number gives other elements, and changes nothing else.
    pub draw: u64,
}

impl<'a> Scope<'a> {
    /// Arrays of tens of elements and of any sign, in programs that have gradients.
    pub fn tiny(dtypes: &'a [DType]) -> Self {
        Self { dtypes, tiny: true, positive: false, for_gradients: true, draw: 0 }
    }
}

impl Case {
    /// The case that `choices` describe, among all that there are: plain, differentiated, stabilized, or both.
    pub fn any(choices: &[u8]) -> Self {
        let (&kind, rest) = choices.split_first().unwrap_or((&0, &[]));
        let mode = Stability::ALL[usize::from(kind / 8) % Stability::ALL.len()];
        let mut case = match kind % 8 {
            0..5 => Self::generate(rest, DType::ALL),
            5 => Self::transformed(rest, Stability::Unstable, true),
            kind => Self::transformed(rest, mode, kind == 7),
        };
        case.choices.insert(0, kind);
        case
    }

    /// A case without transforms. Its inputs and casts have these `dtypes`, though promotion may add others.
    pub fn generate(choices: &[u8], dtypes: &[DType]) -> Self {
        let mut generator = Generator::new(choices, dtypes);
        let mut outputs = match generator.choices.below(20) {
            17 if let Ok(result) = generator.long_scatter() => vec![result],
            18 => generator.conversions(),
            19 if let Ok(result) = generator.deep_reduction() => vec![result],
            _ => generator.program(),
        };
        if generator.choices.one_in(40) {
            outputs.push(generator.failure().expect("a failure comes only at run time"));
        }
        Self::finish(generator, &outputs, choices)
    }

    /// The case within `scope` that `choices` describe. It does not fail at run time.
    pub fn within(choices: &[u8], scope: Scope) -> Self {
        let mut generator = Generator::new(choices, scope.dtypes);
        (generator.budget, generator.positive) = (if scope.tiny { TINY } else { SMALL }, scope.positive);
        (generator.for_gradients, generator.random.0) = (scope.for_gradients, generator.random.0 + 256 * scope.draw);
        if scope.tiny {
            generator.data = Data::Moderate;
        }
        let outputs = generator.program();
        Self::finish(generator, &outputs, choices)
    }

    /// `program`, which has no named extent, on inputs that `choices` describe. Without any, they are row-major and hold
    /// small integers. An input named `indices` has indices for the first axis of the first input.
    pub fn around(program: &BackendProgram, choices: &[u8]) -> Self {
        let mut generator = Generator::new(choices, DType::ALL);
        let shape = |input: Value| program.instruction(input).ty.shape().expect("every extent is known").to_vec();
        let argument = |(name, &input): (&str, &Value)| match name {
            "indices" => {
                let indices = generator.indices(&shape(input), shape(program.inputs()[0])[0]);
                generator.builder.cast(indices, program.instruction(input).ty.dtype).expect("integers can be cast")
            }
            _ => generator.input(program.instruction(input).ty.dtype, &shape(input)),
        };
        let arguments: Vec<Value> = program.input_names().zip(program.inputs()).map(argument).collect();
        let outputs = generator.builder.inline(program, &arguments).expect("the arguments fit");
        Self { choices: Vec::new(), ..Self::finish(generator, &outputs, choices) }
    }

    fn finish(mut generator: Generator, outputs: &[Value], choices: &[u8]) -> Self {
        let setup = Setup {
            edge: generator.choices.pick(&[Edge::Last, Edge::First]),
            shift: usize::from(generator.choices.one_in(8)),
            threads: generator.choices.pick(&[3, 2, 4, 2, 3, 5, 8, 17]),
            memory: generator.choices.one_in(3).then(|| generator.choices.pick(&[0, 50, 10, 90])),
        };
        let program = generator.builder.finish(outputs).expect("there is an output");
        let used = choices.len() - generator.choices.0.len();
        Self { program, setup, inputs: generator.inputs, choices: choices[..used].to_vec() }
    }
}

impl<'a> Generator<'a> {
    fn new(choices: &'a [u8], dtypes: &'a [DType]) -> Self {
        let mut choices = Choices(choices.iter());
        let budget = match choices.below(64) {
            0..48 => SMALL,
            48..62 => MEDIUM,
            _ => LARGE,
        };
        // The most work goes into the kernels for these two.
        let favored = choices.pick(&[DType::F32, DType::F64, DType::F32]);
        let dtype = if choices.one_in(2) || !dtypes.contains(&favored) { choices.pick(dtypes) } else { favored };
        let data =
            choices.pick(&[Data::Integers, Data::Reals, Data::Integers, Data::Reals, Data::Reals, Data::Extreme]);
        let random = Random(choices.below(256) as u64);
        Self {
            choices,
            random,
            builder: Builder::new(),
            inputs: Vec::new(),
            wanted: None,
            pool: Vec::new(),
            budget,
            dtypes,
            dtype,
            data,
            positive: false,
            for_gradients: false,
        }
    }

    /// Builds the program, and gives its outputs.
    fn program(&mut self) -> Vec<Value> {
        let family = self.choices.below(9);
        let first = match family {
            0..4 => Ok(self.fresh()),
            4..7 => self.einsum(None),
            7 => self.layers(),
            _ => self.recurrence(),
        };
        let first = first.unwrap_or_else(|_| self.fresh());
        self.pool.push(first);
        let longest = self.choices.pick(&[1, 3, 6, 12, 40]).min(self.budget.steps);
        let steps = if family < 4 { self.choices.between(1, longest) } else { self.choices.below(3) };
        // A long elementwise chain becomes one kernel, with more live values than there are registers.
        let is_chain = !self.is_tiny() && self.choices.one_in(12);
        for _ in 0..if is_chain { self.choices.between(1, 2 * self.budget.steps) } else { steps } {
            let x = if self.choices.one_in(4) { self.earlier() } else { self.latest() };
            // The builder refuses what is not defined, such as the maximum of complex numbers.
            if let Ok(result) = if is_chain { self.elementwise(x) } else { self.step(x) } {
                self.pool.push(result);
            }
        }
        let mut outputs = vec![self.latest()];
        while outputs.len() < 4 && self.choices.one_in(3) {
            outputs.push(self.earlier());
        }
        // Otherwise most of a loop would be dead.
        let is_of_loop = |&&value: &&Value| matches!(self.builder.instruction(value).op, Op::LoopResult { .. });
        outputs.extend(self.pool.iter().filter(is_of_loop).filter(|_| !self.choices.one_in(3)));
        outputs
    }

    fn latest(&self) -> Value {
        self.pool[self.pool.len() - 1]
    }

    fn earlier(&mut self) -> Value {
        self.pool[self.pool.len() - 1 - self.choices.below(self.pool.len())]
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.builder.shape(value).expect("every extent is known").to_vec()
    }

    /// By how much an array of this shape may still grow.
    fn room(&self, shape: &[usize]) -> usize {
        self.budget.elements / shape.iter().map(|&extent| extent.max(1)).product::<usize>()
    }

    /// An extent of at most `room`, or 1.
    fn extent(&mut self, room: usize) -> usize {
        let fitting: Vec<usize> = EXTENTS.iter().copied().filter(|&extent| extent <= room.max(1)).collect();
        let extent = if self.choices.one_in(64) {
            0
        } else if self.budget.elements > SMALL.elements && self.choices.one_in(2) {
            self.choices.pick(&fitting[fitting.len().saturating_sub(6)..])
        } else {
            self.choices.pick(&fitting)
        };
        // Blocks follow from a cost model, so no list straddles them all.
        if !self.is_tiny() && self.choices.one_in(4) { extent - self.choices.below(extent / 2) } else { extent }
    }

    fn is_tiny(&self) -> bool {
        self.budget.elements <= TINY.elements
    }

    /// An input of any shape.
    fn fresh(&mut self) -> Value {
        let mut shape = Vec::new();
        for _ in 0..self.choices.pick(&[1, 2, 2, 2, 3, 3, 4, 5, 0]) {
            shape.push(self.extent(self.room(&shape)));
        }
        self.choices.shuffle(&mut shape);
        self.input(self.dtype, &shape)
    }
}
