//! What one step of a loop makes of its carries. Most ways keep an error from growing, so that bounds stay tight.

use crate::{BinaryOp, CompareOp, Result, Semiring, Value};

use super::{Data, Generator};

impl Generator<'_> {
    pub(super) fn next_carries(&mut self, carries: &[Value], steps: usize) -> Vec<Value> {
        let next = |&carry: &Value| {
            let next = self.next_carry(carry, steps).and_then(|next| self.fitted(next, carry)).unwrap_or(carry);
            self.pool.push(next);
            next
        };
        carries.iter().map(next).collect()
    }

    /// What so many random operations make of `x`, as far as the budget goes.
    pub(super) fn onward(&mut self, mut x: Value, count: usize) -> Value {
        for _ in 0..count.min(self.budget.steps) {
            x = self.step(x).unwrap_or(x);
            self.pool.push(x);
        }
        x
    }

    fn next_carry(&mut self, carry: Value, steps: usize) -> Result<Value> {
        let (shape, dtype) = (self.shape(carry), self.builder.ty(carry).dtype);
        let alike: Vec<Value> =
            self.pool.iter().copied().filter(|&x| self.builder.ty(x) == self.builder.ty(carry)).collect();
        match self.choices.below(12) {
            0..4 => {
                let count = self.choices.between(1, 4);
                let changed = self.onward(carry, count);
                let changed = self.fitted(changed, carry)?;
                if steps <= 5 && self.choices.one_in(2) { Ok(changed) } else { self.damped(carry, changed) }
            }
            4..6 => {
                let term = if self.choices.one_in(2) { self.earlier() } else { self.input(dtype, &shape) };
                let count = self.choices.below(3);
                let term = self.onward(term, count);
                let op = self.choices.pick(&[BinaryOp::Add, BinaryOp::Maximum, BinaryOp::Add, BinaryOp::Minimum]);
                let term = self.fitted(term, carry)?;
                self.builder.binary(op, carry, term)
            }
            6..9 => self.transition(carry),
            9 => self.rearranged(carry),
            10 => Ok(self.choices.pick(&alike)),
            _ => {
                // A mask, as for sequences of different lengths.
                let mask_shape: Vec<usize> =
                    (0..shape.len()).map(|axis| if axis == 0 { shape[0] } else { 1 }).collect();
                let (marks, next) = (self.input(self.dtype, &mask_shape), self.transition(carry)?);
                let (sizes, next) = (self.builder.abs(marks)?, self.fitted(next, carry)?);
                let mask = self.builder.compare(CompareOp::Greater, sizes, 0.4)?;
                self.builder.where_(mask, next, carry)
            }
        }
    }

    /// A matrix times the last axis, as in a hidden Markov model.
    fn transition(&mut self, carry: Value) -> Result<Value> {
        let (shape, dtype) = (self.shape(carry), self.builder.ty(carry).dtype);
        let fits = |&states: &usize| states <= 65 && states * shape.iter().product::<usize>() <= self.budget.products;
        let (states, evidence) = (shape.last().copied().filter(fits), self.input(dtype, &shape));
        let Some(states) = states else { return self.damped(carry, evidence) };
        let mut matrix = self.input(dtype, &[states, states]);
        let semiring = if dtype.is_float() { self.choices.pick(Semiring::ALL) } else { Semiring::Sum };
        let is_stochastic = dtype.is_float() && semiring == Semiring::Sum;
        if is_stochastic {
            matrix = self.builder.softmax(matrix, &[0])?;
        }
        let moved = self.builder.einsum_with("...i,ij->...j", &[carry, matrix], semiring, None)?;
        self.pool.push(moved);
        if is_stochastic && self.choices.one_in(2) {
            let likelihood = self.builder.softmax(evidence, &[-1])?;
            return self.builder.multiply(moved, likelihood);
        }
        let next = self.builder.add(moved, evidence)?;
        if dtype.is_complex() { self.damped(carry, next) } else { Ok(next) }
    }

    /// Elements that move, which goes wrong if the next carry is written over the present one.
    fn rearranged(&mut self, carry: Value) -> Result<Value> {
        let mut shape = self.shape(carry);
        let axis = self.choices.below(shape.len());
        let Some(extent) = shape.get(axis).copied().filter(|&extent| extent > 0) else { return Ok(carry) };
        match self.choices.below(4) {
            0 => self.builder.transpose(carry, &Vec::from_iter((0..shape.len() as i64).rev())),
            1 => {
                shape[axis] = 1;
                let (new, axis) = (self.input(self.builder.ty(carry).dtype, &shape), axis as i64);
                let kept = self.builder.slice(carry, 0, -1, axis)?;
                self.builder.concat(&[new, kept], axis)
            }
            2 => {
                let indices = self.indices(&[extent], extent);
                self.builder.take(carry, indices, axis as i64)
            }
            _ => {
                shape.remove(axis);
                let (index, values) = (self.indices(&[], extent), self.input(self.builder.ty(carry).dtype, &shape));
                self.builder.scatter_add(carry, index, values, axis as i64)
            }
        }
    }

    /// The next `carry`, from what random operations have `changed` it to.
    fn damped(&mut self, carry: Value, changed: Value) -> Result<Value> {
        let dtype = self.builder.ty(carry).dtype;
        if !dtype.is_inexact() {
            return Ok(changed);
        } else if dtype.is_float() && self.data == Data::Integers && self.choices.one_in(2) {
            let clipped = self.builder.minimum(changed, 3)?;
            return self.builder.maximum(clipped, -3);
        }
        let small = self.builder.multiply(changed, self.choices.pick(&[1.0 / 16.0, 1.0 / 256.0]))?;
        let (half, bounded) = (self.builder.multiply(carry, 0.5)?, self.builder.tanh(small)?);
        self.builder.add(half, bounded)
    }

    /// The elements of `x`, cut or repeated to the shape and the type of `like`.
    fn fitted(&mut self, x: Value, like: Value) -> Result<Value> {
        let (dtype, shape) = (self.builder.ty(like).dtype, self.shape(like));
        let x = if self.builder.ty(x).dtype == dtype { x } else { self.builder.cast(x, dtype)? };
        let (given, wanted): (usize, usize) = (self.shape(x).iter().product(), shape.iter().product());
        if self.shape(x) == shape {
            return Ok(x);
        } else if given == 0 {
            return Ok(like);
        } else if let Ok(stretched) = self.builder.broadcast_to(x, shape.clone()) {
            return Ok(stretched);
        }
        let mut flat = self.builder.reshape(x, [given])?;
        if given < wanted {
            let copies = self.builder.broadcast_to(flat, [wanted.div_ceil(given), given])?;
            flat = self.builder.reshape(copies, [wanted.next_multiple_of(given)])?;
        }
        let cut = self.builder.slice(flat, 0, wanted as i64, 0)?;
        self.builder.reshape(cut, shape)
    }
}
