//! What the rest of a program asks of each value, worked out from the outputs backward.

use rustc_hash::FxHashMap;

use super::rules::{Rule, Step, data_operands};
use crate::passes::signs::Signs;
use crate::{Instruction, Loop, Op, Specialized, Value};

/// From least demanding to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// It only feeds `exp`, `softmax` or their like, so it is an exponent and stays as it is.
    Exponent,
    /// It is added up or returned.
    Plain,
    /// It goes into a product, whose other factors may bring it back into range.
    Factor,
    /// It goes into a logarithm, a ratio or a comparison, where its size matters however tiny it is.
    Critical,
}

/// Why log space may take for granted that the inputs behind a value are not negative, and check that at run time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grounds {
    None,
    /// It is returned. That is enough for a contraction, which is far slower with signs.
    Returned,
    /// It goes into `log`, `sqrt` or an operation that is done in logarithms.
    Logged,
}

#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub used: Use,
    /// Whatever the inputs are, it is not negative.
    pub is_non_negative: bool,
    /// In log space, its operands can all be taken as logarithms.
    pub takes_logarithms: bool,
    /// For a carry: it can be taken as a logarithm itself.
    pub has_logarithm: bool,
    grounds: Grounds,
}

impl Demand {
    /// Asks for what `other` asks too, and tells whether that is more.
    fn include(&mut self, other: Self) -> bool {
        let old = (self.used, self.grounds);
        (self.used, self.grounds) = (self.used.max(other.used), self.grounds.max(other.grounds));
        old != (self.used, self.grounds)
    }
}

const NOTHING: Demand = Demand {
    used: Use::Exponent,
    is_non_negative: false,
    takes_logarithms: false,
    has_logarithm: false,
    grounds: Grounds::None,
};

/// Those of a program or of a loop's body.
pub(super) struct Demands {
    pub values: Vec<Demand>,
    /// Of a body's carries, at any step.
    pub carries: Vec<Demand>,
    pub bodies: FxHashMap<Value, Self>,
}

impl Demands {
    pub fn of(old: &Specialized) -> Self {
        let outputs =
            vec![Demand { used: Use::Plain, grounds: Grounds::Returned, ..NOTHING }; old.program().outputs().len()];
        let varies = vec![true; old.program().inputs().len()];
        demands(old, [&mut Signs::default(), &mut Signs::of_positive_inputs()], &varies, &outputs)
    }

    /// Calls `visit` with each instruction of `old` and of the bodies within it.
    pub fn each<'a>(&self, old: &'a Specialized, visit: &mut impl FnMut(&'a Instruction, Demand)) {
        old.program()
            .instructions()
            .zip(&self.values)
            .for_each(|((_, instruction), &demand)| visit(instruction, demand));
        self.bodies.iter().for_each(|(&value, body)| body.each(old.body(value), visit));
    }
}

/// What is asked within a loop, given what is asked of its `results`.
fn within(repeated: &Loop, [proved, assumed]: &mut [Signs; 2], varies: Vec<bool>, results: &[Demand]) -> Demands {
    let (varies, mut outputs) = (repeated.spread(varies, |_| true).0, results.to_vec());
    loop {
        let mut body = demands(&repeated.body, [proved, assumed], &varies, &outputs);
        let carries = outputs.iter_mut().zip(&body.values[..repeated.carries]);
        if !carries.fold(false, |grew, (output, &input)| output.include(input) | grew) {
            let carry = |(at, (&input, &output)): (usize, (&Demand, &Demand))| {
                let is_logged =
                    output.grounds == Grounds::Logged && !assumed.of(repeated.body(), Value(at as u32)).negative;
                Demand {
                    used: output.used,
                    grounds: output.grounds,
                    has_logarithm: input.is_non_negative || is_logged,
                    ..input
                }
            };
            body.carries = body.values[..repeated.carries].iter().zip(&outputs).enumerate().map(carry).collect();
            return body;
        }
    }
}

/// `varies` says which inputs depend on those of the whole program.
fn demands(old: &Specialized, [proved, assumed]: [&mut Signs; 2], varies: &[bool], outputs: &[Demand]) -> Demands {
    let (program, mut bodies) = (old.program(), FxHashMap::default());
    let unread = |(value, _)| Demand { is_non_negative: !proved.of(program, value).negative, ..NOTHING };
    let mut all: Vec<Demand> = program.instructions().map(unread).collect();
    for (output, &demand) in program.outputs().iter().zip(outputs) {
        all[output.index()].include(demand);
    }
    let varies = program.spread(varies, |_| true);
    for (value, instruction) in program.instructions().rev() {
        if let (Op::Loop(repeated), operands) = (&instruction.op, &instruction.operands) {
            let mut signs = [proved.within(program, repeated, operands), assumed.within(program, repeated, operands)];
            let varying = operands.iter().map(|operand| varies[operand.index()]).collect();
            let body = within(repeated, &mut signs, varying, &all[value.index() + 1..][..repeated.results()]);
            for (operand, &demand) in operands.iter().zip(body.carries.iter().chain(&body.values[repeated.carries..])) {
                all[operand.index()].include(demand);
            }
            bodies.insert(value, body);
            continue;
        }
        let (own, rule, operands) = (all[value.index()], Rule::of(&instruction.op), data_operands(old, value));
        let used = passed_on(rule, own.used, operands.clone().all(|operand| varies[operand.index()]));
        let mut grounds = Grounds::None;
        if let Rule::Log(_) | Rule::Carried(Step::Sqrt) = rule {
            grounds = Grounds::Logged;
        } else if let Rule::Carried(step) = rule
            && !own.is_non_negative
            && operands.clone().all(|operand| !assumed.of(program, operand).negative)
            && !matches!(step, Step::Subtract | Step::Negate)
        {
            grounds = if step.is_contraction() && own.grounds != Grounds::None { Grounds::Logged } else { own.grounds };
        }
        let mut has_logarithm = |operand: Value| {
            all[operand.index()].is_non_negative
                || (grounds == Grounds::Logged && !assumed.of(program, operand).negative)
        };
        all[value.index()].takes_logarithms = operands.clone().all(&mut has_logarithm);
        for operand in operands {
            all[operand.index()].include(Demand { used, grounds, ..NOTHING });
        }
    }
    Demands { values: all, carries: Vec::new(), bodies }
}

/// The use of an operation's operands, given that of its result. `is_relative` says that they are set against each
/// other, and not against a constant.
fn passed_on(rule: Rule, own: Use, is_relative: bool) -> Use {
    match rule {
        Rule::Source | Rule::Exp | Rule::Sigmoid | Rule::Softmax(_) | Rule::Absolute | Rule::Unprotected => {
            Use::Exponent
        }
        Rule::Log(_) | Rule::Position(..) => Use::Critical,
        Rule::Compare(_) if is_relative => Use::Critical,
        Rule::Compare(_) => Use::Factor,
        Rule::Carried(_) if own == Use::Exponent => own,
        Rule::Carried(Step::Divide) if is_relative => Use::Critical,
        Rule::Carried(step) if step.restores_range() => own.max(Use::Factor),
        Rule::Carried(_) => own,
    }
}
