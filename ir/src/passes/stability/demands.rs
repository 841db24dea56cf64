//! What the rest of a program asks of each value, worked out from the outputs backward.

use super::rules::{Rule, Step, data_operands};
use crate::passes::signs::Signs;
use crate::{Op, Specialized, Value};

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
    grounds: Grounds,
}

pub(super) fn demands(old: &Specialized) -> Vec<Demand> {
    let (program, mut proved, mut assumed) = (old.program(), Signs::default(), Signs::of_positive_inputs());
    let unread = |(value, _)| {
        let is_non_negative = !proved.of(program, value).negative;
        Demand { used: Use::Exponent, is_non_negative, takes_logarithms: false, grounds: Grounds::None }
    };
    let mut all: Vec<Demand> = program.instructions().map(unread).collect();
    for output in program.outputs() {
        all[output.index()] = Demand { used: Use::Plain, grounds: Grounds::Returned, ..all[output.index()] };
    }
    let varies = depends_on_inputs(old);
    for (value, instruction) in program.instructions().rev() {
        let (own, rule, operands) = (all[value.index()], Rule::of(&instruction.op), data_operands(old, value));
        let used = passed_on(rule, own.used, operands.clone().all(|operand| varies[operand.index()]));
        let mut grounds = Grounds::None;
        if let Rule::Log | Rule::Carried(Step::Sqrt) = rule {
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
            let demand = &mut all[operand.index()];
            (demand.used, demand.grounds) = (demand.used.max(used), demand.grounds.max(grounds));
        }
    }
    all
}

/// The use of an operation's operands, given that of its result. `is_relative` says that they are set against each
/// other, and not against a constant.
fn passed_on(rule: Rule, own: Use, is_relative: bool) -> Use {
    match rule {
        Rule::Source | Rule::Exp | Rule::Softmax(_) | Rule::Absolute | Rule::Unprotected => Use::Exponent,
        Rule::Log => Use::Critical,
        Rule::Compare(_) if is_relative => Use::Critical,
        Rule::Compare(_) => Use::Factor,
        Rule::Carried(_) if own == Use::Exponent => own,
        Rule::Carried(Step::Divide) if is_relative => Use::Critical,
        Rule::Carried(step) if step.restores_range() => own.max(Use::Factor),
        Rule::Carried(_) => own,
    }
}

fn depends_on_inputs(old: &Specialized) -> Vec<bool> {
    let mut varies = Vec::new();
    for (_, instruction) in old.program().instructions() {
        let is_input = matches!(instruction.op, Op::Input { .. });
        varies.push(is_input || instruction.operands.iter().any(|operand| varies[operand.index()]));
    }
    varies
}
