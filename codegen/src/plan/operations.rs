//! A program's operations in words, with long einsums taken apart into their steps.

use einjit_ir::internal::order::{self, Steps};
use einjit_ir::internal::{Statement, statements};
use einjit_ir::{Label, Op, Specialized, Subscripts, TensorType, Term, Value};
use rustc_hash::FxHashMap;

use super::Provenance;
use crate::description::{Operation, Order, OrderStep};
use crate::kernel::Origin;

/// Every kernel of a `concat` repeats its text, which would be quadratic in the number of operands.
const LONGEST_EXPRESSION: usize = 200;

pub(super) struct Operations<'a> {
    program: &'a Specialized,
    provenance: &'a Provenance,
    statements: Vec<Statement>,
    /// Sorted by value.
    orders: Vec<(Value, Order)>,
}

impl<'a> Operations<'a> {
    pub fn new(program: &'a Specialized, provenance: &'a Provenance) -> Self {
        let mut this = Self { program, provenance, statements: statements(program.program()), orders: Vec::new() };
        let order = |(value, steps): &(Value, Steps)| Some((*value, this.order(*value, steps)?));
        this.orders = provenance.orders.iter().filter_map(order).collect();
        this
    }

    /// What a kernel of this `origin` computes.
    pub fn of(&self, origin: Origin) -> Vec<Operation> {
        let operation = |(value, step): (Value, usize)| match self.orders.binary_search_by_key(&value, |order| order.0)
        {
            Ok(found) => Some(self.orders[found].1.steps[step].operation.clone()),
            Err(_) => self.whole(value),
        };
        self.provenance.sources(origin).into_iter().filter_map(operation).collect()
    }

    pub fn statement(&self, value: Value) -> &Statement {
        &self.statements[value.index()]
    }

    pub fn into_orders(self) -> impl Iterator<Item = Order> {
        self.orders.into_iter().map(|(_, order)| order)
    }

    /// `None` for an input or a constant.
    fn whole(&self, value: Value) -> Option<Operation> {
        let Statement { name, expression, line } = &self.statements[value.index()];
        let expression = expression.as_ref()?;
        let expression = match expression.char_indices().nth(LONGEST_EXPRESSION) {
            Some((end, _)) => format!("{}...", &expression[..end]),
            None => expression.clone(),
        };
        let label = match &self.program.program().instruction(value).op {
            Op::Einsum { subscripts, .. } if subscripts.inputs.len() <= 2 => format!("einsum({subscripts})"),
            op => op.name().to_owned(),
        };
        Some(Operation { name: name.to_string(), expression, label, line: *line })
    }

    /// The intermediates of `y` are called `y#1`, `y#2` and so on.
    fn order(&self, value: Value, steps: &Steps) -> Option<Order> {
        let (instruction, einsum) = (self.program.program().instruction(value), self.whole(value)?);
        let Op::Einsum { subscripts, .. } = &instruction.op else { return None };
        // For each label, its extent and how many live terms have it, the output included.
        let mut labels = FxHashMap::<Label, (usize, usize)>::default();
        let mut terms: Vec<(String, Term)> = Vec::new();
        for (term, &operand) in subscripts.inputs.iter().zip(&instruction.operands) {
            for (&label, &extent) in term.iter().zip(self.program.shape(operand)) {
                let (longest, users) = labels.entry(label).or_default();
                (*longest, *users) = (extent.max(*longest), *users + 1);
            }
            terms.push((self.statements[operand.index()].name.to_string(), term.clone()));
        }
        subscripts.output.iter().for_each(|&label| labels.entry(label).or_default().1 += 1);

        let mut described = Vec::new();
        for (number, pair) in (1..).zip(steps) {
            let [(x, first), (y, second)] = pair.map(|term| std::mem::take(&mut terms[term]));
            let mut all = Term::new();
            for &label in first.iter().chain(&second) {
                labels.entry(label).or_default().1 -= 1;
                all.extend(Some(label).filter(|label| !all.contains(label)));
            }
            let is_kept = |label: &Label| labels[label].1 > 0;
            // A label that only one operand has is summed before they meet.
            all.retain(|label| is_kept(label) || (first.contains(label) && second.contains(label)));
            let multiply_adds = all.iter().map(|label| labels[label].0 as f64).product();
            let (name, output) = if number == steps.len() {
                (einsum.name.clone(), subscripts.output.clone())
            } else {
                (format!("{}#{number}", einsum.name), all.into_iter().filter(is_kept).collect())
            };
            output.iter().for_each(|&label| labels.entry(label).or_default().1 += 1);
            let ty = TensorType::new(instruction.ty.dtype, output.iter().map(|label| labels[label].0));
            terms.push((name.clone(), output.clone()));
            let pair = Subscripts { inputs: [first, second].into_iter().collect(), output };
            let (expression, label) = (format!("einsum(\"{pair}\", {x}, {y})"), format!("einsum({pair})"));
            let operation = Operation { name, expression, label, line: einsum.line };
            described.push(OrderStep { operation, ty, multiply_adds });
        }
        Some(Order { einsum, path: order::to_path(subscripts.inputs.len(), steps), steps: described })
    }
}
