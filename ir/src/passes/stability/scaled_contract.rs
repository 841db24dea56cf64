//! Contracts one or two scaled values.
//!
//! Scales along labels that the result has outside its fibres simply add. Any others have to go into the sum, as one
//! more factor that is relative to the largest term of each fibre of the result.

use super::scaled::{Grouping, Scaled, combine_scales, conversion};
use super::scaled_steps::Scaling;
use crate::passes::rewriter::{Labelled, Rewriter};
use crate::subscripts::distinct;
use crate::{BinaryOp, ReduceOp, Result, Semiring, Shape, Term, Value};

impl Scaling {
    pub(super) fn contract(
        self,
        w: &mut Rewriter,
        operands: &[Scaled],
        terms: &[Term],
        output: &Term,
        grouping: Grouping,
    ) -> Result<Scaled> {
        let mut factors = Vec::new();
        let mut scales = Vec::new();
        for (&operand, term) in operands.iter().zip(terms) {
            let operand = if operands.len() > 1 { self.normalized(w, operand, grouping)? } else { operand };
            factors.push(Labelled { value: operand.digits, term: term.clone() });
            if let Some(scale) = operand.scale {
                // Without the axes of extent 1, which would otherwise be stretched inside a diagonal.
                let shape = w.shape(scale);
                let varying = term[term.len() - shape.len()..].iter().zip(shape).filter(|&(_, extent)| extent != 1);
                let (term, shape): (Term, Shape) = varying.map(|(&label, extent)| (label, extent)).unzip();
                scales.push(Labelled { value: w.reshape(scale, &shape)?, term });
            }
        }

        let has_scale = |label: &char| scales.iter().any(|scale| scale.term.contains(label));
        let last_is_outer = grouping != Grouping::Fibres && output.last().is_some_and(has_scale);
        let outer = distinct(output[..output.len().saturating_sub(usize::from(!last_is_outer))].iter().copied());
        let labels = distinct(outer.iter().chain(scales.iter().flat_map(|scale| &scale.term)).copied());
        let mut scale = None;
        for own in &scales {
            let aligned = w.align(own, &labels)?;
            scale = combine_scales(w, BinaryOp::Add, scale, Some(aligned))?;
        }
        if let Some(total) = scale.filter(|_| labels.len() > outer.len()) {
            let bound = bound_on_terms(w, &factors, total, &labels)?;
            let top = w.reduce(ReduceOp::Max, bound, &(outer.len()..labels.len()).collect::<Vec<_>>())?;
            let top = w.shift_from(top)?;
            factors.push(Labelled { value: conversion(w, [total, top], bound, factors[0].value)?, term: labels });
            scale = Some(top);
        }
        let digits = w.einsum(Semiring::Sum, &factors, output)?;
        let placed = |w: &mut Rewriter, scale: Value| {
            // One axis per label of the result. A repeated label's later axes only need to broadcast.
            let shape = w.shape(scale);
            let first = |axis: usize| {
                outer
                    .iter()
                    .position(|label| *label == output[axis])
                    .filter(|_| !output[..axis].contains(&output[axis]))
            };
            w.reshape(
                scale,
                &(0..output.len()).map(|axis| first(axis).map_or(1, |place| shape[place])).collect::<Shape>(),
            )
        };
        Ok(Scaled::new(digits, scale.map(|scale| placed(w, scale)).transpose()?))
    }
}

/// A bound on the logarithm of every term, for each point of `labels`. The digits count too: a large scale that only
/// meets zeros must not push the other terms out of range.
fn bound_on_terms(w: &mut Rewriter, factors: &[Labelled], scale: Value, labels: &Term) -> Result<Value> {
    let mut bound = scale;
    for factor in factors {
        let all = distinct(labels.iter().chain(&factor.term).copied());
        let digits = w.align(factor, &all)?;
        let magnitude = Scaled::new(digits, None).magnitude(w, &(labels.len()..all.len()).collect::<Vec<_>>())?;
        let magnitude = w.reshape(magnitude, &w.shape(magnitude)[..labels.len()])?;
        bound = w.binary(BinaryOp::Add, bound, magnitude)?;
    }
    Ok(bound)
}
