//! Splits einsums of many operands into pairs, for the passes whose rules are about two.

use rustc_hash::FxHashMap;

use super::rewriter::{Labelled, Rewriter, labelled, rewrite};
use crate::order::{self, Network};
use crate::subscripts::distinct;
use crate::{Instruction, Label, Op, Result, Semiring, Specialized, Subscripts, Term, Value};

/// The pass that the pairs are for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Gradient,
    Scaling,
}

impl Purpose {
    fn most_operands(self, semiring: Semiring) -> usize {
        match (self, semiring) {
            // Each gradient of a sum of three factors is again one, and no intermediate has to be stored.
            (Self::Gradient, Semiring::Sum) => 3,
            (Self::Gradient, _) | (Self::Scaling, Semiring::Sum) => 2,
            (Self::Scaling, _) => usize::MAX,
        }
    }
}

/// Splits each einsum with more operands than `purpose` allows.
pub(super) fn split_einsums(old: Specialized, purpose: Purpose) -> Result<Specialized> {
    split_chosen_einsums(old, purpose, |_| true)
}

/// `is_chosen` gets the very instructions of `old`, and of the bodies within it.
pub(super) fn split_chosen_einsums(
    old: Specialized,
    purpose: Purpose,
    is_chosen: impl Fn(&Instruction) -> bool,
) -> Result<Specialized> {
    let is_split = |instruction: &Instruction| {
        let Op::Einsum { subscripts, semiring, .. } = &instruction.op else { return false };
        subscripts.inputs.len() > purpose.most_operands(*semiring) && is_chosen(instruction)
    };
    if !old.program().nested_instructions().any(is_split) {
        return Ok(old);
    }
    rewrite(&old, |w, value, operands| {
        let (old, instruction) = (w.old, w.old.program().instruction(value));
        let (whole, dtype) = (w.copy(value, operands)?, old.dtype(value));
        let Op::Einsum { subscripts, semiring, path } = &instruction.op else { return Ok(whole) };
        // An empty sum is zero whatever the other factors are, which pairs would not know.
        if operands.iter().any(|&operand| w.shape(operand).contains(&0)) {
            let nothing = w.number(whole, if *semiring == Semiring::Sum { 0.0 } else { f64::NEG_INFINITY })?;
            return w.broadcast(nothing, old.shape(value));
        }
        if !is_split(instruction) {
            return Ok(whole);
        }
        // Half-precision intermediates would be rounded, which they are not within one einsum.
        let operands = operands.iter().map(|&operand| w.cast(operand, dtype.working())).collect::<Result<Vec<_>>>()?;
        let result = in_pairs(w, purpose, *semiring, &operands, subscripts, path.as_deref())?;
        w.cast(result, dtype)
    })
}

/// The einsum as order search sees it.
pub(super) fn network(w: &Rewriter, operands: &[Labelled], output: &Term) -> Result<Network> {
    let subscripts =
        Subscripts { inputs: operands.iter().map(|operand| operand.term.clone()).collect(), output: output.clone() };
    let shapes: Vec<_> = operands.iter().map(|operand| w.shape(operand.value)).collect();
    Ok(order::network(&subscripts, &shapes.iter().map(|shape| &shape[..]).collect::<Vec<_>>())?.0)
}

fn in_pairs(
    w: &mut Rewriter,
    purpose: Purpose,
    semiring: Semiring,
    operands: &[Value],
    subscripts: &Subscripts,
    path: Option<&[Vec<usize>]>,
) -> Result<Value> {
    let (mut terms, output, mut fresh) =
        (labelled(operands, subscripts), &subscripts.output, subscripts.fresh_labels());
    let steps = order::given_or_auto(&network(w, &terms, output)?, path)?;
    let mut users = FxHashMap::<Label, usize>::default();
    terms.iter().flat_map(|term| &term.term).chain(output).for_each(|&label| *users.entry(label).or_default() += 1);
    for (index, step) in steps.iter().enumerate() {
        let mut pair = step.map(|term| terms[term].clone());
        // The larger operand's labels lead, so that its innermost stays near the end.
        pair.sort_by_key(|operand| std::cmp::Reverse(w.shape(operand.value).iter().product::<usize>()));
        pair.iter().flat_map(|operand| &operand.term).for_each(|label| *users.entry(*label).or_default() -= 1);
        let mut kept =
            distinct(pair.iter().flat_map(|operand| &operand.term).copied().filter(|label| users[label] > 0));
        kept.sort_by_key(|label| {
            output
                .iter()
                .position(|other| other == label)
                .filter(|&place| place + 1 < output.len())
                .unwrap_or(usize::MAX)
        });
        let result = match purpose {
            _ if index + 1 == steps.len() => return w.einsum(semiring, &pair, output),
            Purpose::Gradient => Labelled { value: w.einsum(semiring, &pair, &kept)?, term: kept },
            Purpose::Scaling => along_a_fibre(w, &pair, kept, output, &mut fresh)?,
        };
        result.term.iter().for_each(|label| *users.entry(*label).or_default() += 1);
        terms.push(result);
    }
    unreachable!("the last step gives the output")
}

/// The product of `pair`, with a last axis along which the program lets entries share a scale. If it has none, it gets
/// one of extent 1.
fn along_a_fibre(
    w: &mut Rewriter,
    pair: &[Labelled],
    mut term: Term,
    output: &Term,
    fresh: &mut impl Iterator<Item = Label>,
) -> Result<Labelled> {
    let terms = pair.iter().map(|operand| &operand.term).chain([output]);
    let outer: Term = terms.flat_map(|term| term.iter().rev().skip(1)).copied().collect();
    let fibre = term.iter().rposition(|label| !outer.contains(label));
    if let Some(position) = fibre {
        term[position..].rotate_left(1);
    }
    let mut value = w.einsum(Semiring::Sum, pair, &term)?;
    if fibre.is_none() {
        value = w.reshape(value, &[&w.shape(value)[..], &[1]].concat())?;
        term.extend(fresh.next());
    }
    Ok(Labelled { value, term })
}
