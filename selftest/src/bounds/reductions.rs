//! Bounds for the operations that combine many floats.

use std::collections::BTreeMap;

use crate::{Op, ReduceOp, Semiring};

use super::format::{FUNCTION_ULPS, Format};
use super::real::spread;
use super::{Ball, Enclosure, Site, UNKNOWN, apply, compare};

/// The largest size that a ball allows, or 0 if it is not finite.
fn reach(ball: Ball) -> f64 {
    if ball.is_finite() { ball.size() + ball.radius } else { 0.0 }
}

fn largest_reach(array: &Enclosure) -> f64 {
    array.balls.iter().map(|&ball| reach(ball)).fold(0.0, f64::max)
}

impl Site<'_> {
    /// The most terms in one element of the result.
    fn terms(&self) -> f64 {
        let shape = self.operands[0].tensor.shape();
        match self.op {
            Op::Reduce { axes, .. } | Op::Softmax { axes } => axes.iter().map(|&axis| shape[axis] as f64).product(),
            Op::Einsum { .. } => self.summed_labels().values().map(|extents| extents[0] as f64).product(),
            _ => 1.0 + self.operands[1].balls.len() as f64,
        }
        .max(1.0)
    }

    /// Each label that an einsum sums over, with its extent in each operand that has it, the largest first.
    fn summed_labels(&self) -> BTreeMap<char, Vec<usize>> {
        let mut labels = BTreeMap::<char, Vec<usize>>::new();
        if let Op::Einsum { subscripts, .. } = self.op {
            for (term, operand) in subscripts.inputs.iter().zip(self.operands) {
                let axes: BTreeMap<_, _> = term.iter().zip(operand.tensor.shape()).collect();
                for (label, extent) in axes.into_iter().filter(|(label, _)| !subscripts.output.contains(label)) {
                    labels.entry(*label).or_default().push(*extent);
                }
            }
        }
        labels.values_mut().for_each(|extents| extents.sort_by(|a, b| b.cmp(a)));
        labels
    }

    /// The operands that meet in one term.
    fn factors(&self) -> usize {
        if matches!(self.op, Op::Einsum { .. }) { self.operands.len() } else { 1 }
    }

    /// Whether no sum can be taken before a product, which would change what an infinity gives.
    fn has_one_order(&self) -> bool {
        let in_both = |extents: &Vec<usize>| extents[0] == 1 || extents[..] == [extents[0]; 2];
        self.factors() == 2 && self.summed_labels().values().all(in_both)
    }

    /// The error is relative to the same operation on the operands' sizes.
    pub(super) fn sum_of_products(&self, format: Format) -> Vec<f64> {
        let (inner, terms, factors) = (format.accumulator(), self.terms(), self.factors());
        let complex = self.result.dtype().is_complex();
        // No intermediate result, in any order, is larger than this, nor magnifies an underflow by more.
        let growth = terms * self.arrays().map(|array| largest_reach(array).max(1.0)).product::<f64>();
        if growth >= inner.largest / 4.0 {
            return vec![UNKNOWN; self.centers.len()];
        }
        let exact = !self.any(|ball| ball.is_known() && !ball.is_exact());
        let integers = !self.any(|ball| ball.is_finite() && !ball.is_integer());
        let upper = self.run(reach);
        let lower =
            if exact { upper.clone() } else { self.run(|ball| reach(Ball { radius: ball.radius * 0.0, ..ball })) };
        let relative =
            (format.summation_error(terms) + 2.0 * factors as f64 * inner.epsilon) * if complex { 2.0 } else { 1.0 };

        let unknown = self.touched_by(|ball| !ball.is_known() || (complex && !ball.is_finite()));
        let nan = self.touched_by(|ball| ball.center.is_nan());
        let infinite = self.touched_by(|ball| ball.center.is_infinite());
        let infinities_are_certain = factors == 1 || (exact && self.has_one_order());
        let radius = |position: usize| {
            let size = self.centers[position].norm();
            if unknown[position] {
                UNKNOWN
            } else if nan[position] || infinite[position] {
                if nan[position] || infinities_are_certain { 0.0 } else { UNKNOWN }
            } else if integers && inner.holds_integers_to(upper[position]) && format.holds_integers_to(size) {
                0.0
            } else {
                let inherited = (upper[position] - lower[position]).max(0.0);
                let underflow = 2.0 * factors as f64 * growth * inner.tiny;
                let interpreter = format.epsilon / 2.0 * size + format.tiny;
                format.round(size, inherited + relative * upper[position] + underflow + interpreter, 1.0)
            }
        };
        (0..self.centers.len()).map(radius).collect()
    }

    /// Maxima, minima and log-sum-exp grow with every operand, so the operands' ends give the result's.
    pub(super) fn monotonic(&self, format: Format) -> Vec<f64> {
        let (inner, terms, factors) = (format.accumulator(), self.terms(), self.factors() as f64);
        let smooth =
            matches!(self.op, Op::Reduce { op: ReduceOp::LogSumExp, .. } | Op::Einsum { semiring: Semiring::Log, .. });
        let scale: f64 = self.arrays().map(largest_reach).sum();
        let rounds = smooth || (factors > 1.0 && self.any(|ball| ball.is_finite() && !ball.is_integer()));
        let rounds = rounds || (factors > 1.0 && !format.holds_integers_to(scale));
        let mut error = 2.0 * factors * inner.epsilon * scale;
        if smooth {
            error +=
                factors * (format.summation_error(terms) + 2.0 * FUNCTION_ULPS * inner.epsilon * (1.0 + terms.ln()));
        }
        // Whether `inf` meets `-inf` depends on the order.
        let clash = factors > 1.0 && self.any(|ball| ball.center.re == f64::NEG_INFINITY);
        let unknown = self.touched_by(|ball| !ball.is_known() || (clash && ball.center.re == f64::INFINITY));
        let low = self.run(|ball| ball.ends()[0]);
        let high = if self.any(|ball| !ball.is_exact()) { self.run(|ball| ball.ends()[1]) } else { low.clone() };
        let radius = |position: usize| {
            let center = self.centers[position].re;
            match spread(center, [low[position], high[position]]) {
                _ if unknown[position] || (rounds && scale > inner.largest / 4.0) => UNKNOWN,
                spread if rounds && center.is_finite() => format.round(center, spread + error, 1.0),
                spread => spread,
            }
        };
        (0..self.centers.len()).map(radius).collect()
    }

    /// A position is certain if the element there can be compared with each other one of its fibre.
    pub(super) fn position(&self, axis: usize) -> Vec<f64> {
        let Enclosure { tensor, balls } = &self.operands[0];
        let (extent, inner) = (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product::<usize>());
        let radius = |(at, found): (usize, &num_complex::Complex64)| {
            let ball = |index: usize| balls[(at / inner * extent + index) * inner + at % inner];
            let found = found.re as usize;
            (0..extent).filter(|&other| other != found).map(|other| compare(ball(found), ball(other))).sum()
        };
        self.centers.iter().enumerate().map(radius).collect()
    }

    /// An absolute error in a row becomes twice that relative error in its results.
    pub(super) fn softmax(&self, axes: &[usize], format: Format) -> Vec<f64> {
        if self.centers.is_empty() {
            return Vec::new();
        }
        let (inner, terms) = (format.accumulator(), self.terms());
        let errors = self.operands[0].map(|ball| ball.radius + 2.0 * inner.epsilon * reach(ball));
        let largest = Op::Reduce { op: ReduceOp::Max, axes: axes.into(), keepdims: true };
        let errors = apply(&largest, &[errors], self.interpret).unwrap().broadcast_to(self.result.shape()).unwrap();
        // The interpreter's composition rounds as the compiler does, so this counts twice.
        let rounding = 2.0 * (format.summation_error(terms) + 2.0 * FUNCTION_ULPS * inner.epsilon * (1.0 + terms.ln()));
        let radius = |(center, error): (&num_complex::Complex64, f64)| {
            let interpreter = format.epsilon / 2.0 * center.re + format.tiny;
            match (center.re + 2.0 * interpreter) * (2.0 * error + rounding).exp_m1() {
                _ if center.is_nan() && error < UNKNOWN => 0.0,
                spread => format.round(center.re, spread + interpreter, 2.0 * FUNCTION_ULPS),
            }
        };
        self.centers.iter().zip(errors.to_vec().unwrap()).map(radius).collect()
    }
}
