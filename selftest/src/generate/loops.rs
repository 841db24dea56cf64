//! Scans and bounded `while_loop`s.
//!
//! A body is first a program of its own, so that any step can ask for inputs. Those become rows, or are read whole.

use std::mem::{replace, take};

use crate::{BackendProgram, Builder, CompareOp, Result, ScanOptions, Value};

use super::arrays::{Content, Wanted};
use super::{Budget, Generator};

/// Around the chunks that the compiler cuts a scan into.
const LENGTHS: &[usize] = &[3, 2, 1, 5, 0, 4, 7, 8, 9, 16, 17, 20, 63, 64, 65, 73, 130];
/// Around the steps after which it sets running totals aside.
const LONG_LENGTHS: &[usize] = &[4_097, 4_096, 4_169, 8_201];

impl Generator<'_> {
    /// A loop or a running reduction on `x`, if the budget has steps left.
    pub(super) fn repetition(&mut self, x: Value) -> Result<Value> {
        let (shape, turns) = (self.shape(x), self.budget.turns);
        let most = turns.min(4 * self.room(&shape).max(1));
        match self.choices.below(8) {
            _ if turns < 2 => Ok(x),
            0..3 if shape.first().is_some_and(|&rows| rows <= turns) => {
                let init = self.input(self.builder.ty(x).dtype, &shape[1..]);
                self.scan(init, Some(x), shape[0])
            }
            0..5 => {
                let steps = self.length(most);
                self.scan(x, None, steps)
            }
            5 => self.while_loop(x, most.min(12)),
            _ => self.cumulative(x),
        }
    }

    /// A scan whose length is chosen before its carry, and so may be any.
    pub(super) fn recurrence(&mut self) -> Result<Value> {
        let is_long = self.budget.turns >= LENGTHS[LENGTHS.len() - 1] && self.choices.one_in(48);
        let steps = if is_long { self.choices.pick(LONG_LENGTHS) } else { self.length(self.budget.turns) };
        let inner = self.budget.for_each_of(steps);
        let outer = replace(&mut self.budget, inner);
        let init = self.fresh();
        self.budget = outer;
        self.scan(init, None, steps)
    }

    fn length(&mut self, most: usize) -> usize {
        self.choices.pick(&Vec::from_iter(LENGTHS.iter().copied().filter(|&length| length <= most)))
    }

    fn cumulative(&mut self, x: Value) -> Result<Value> {
        let shape = self.shape(x);
        let short = (0..shape.len()).filter(|&axis| shape[axis] <= self.budget.turns).map(|axis| Some(axis as i64));
        let all = (shape.iter().product::<usize>() <= self.budget.turns).then_some(None);
        let axes: Vec<Option<i64>> = short.chain(all).collect();
        let running = [Builder::cumsum, Builder::cumprod, Builder::cummax, Builder::cummin, Builder::logcumsumexp];
        let running = self.choices.pick(&running);
        if axes.is_empty() { Ok(x) } else { running(&mut self.builder, x, self.choices.pick(&axes)) }
    }

    fn scan(&mut self, first: Value, rows: Option<Value>, steps: usize) -> Result<Value> {
        let (init, outside) = (self.carries(first, steps), self.outside(steps));
        let mut given = self.types(&[&init[..], &outside].concat());
        given.extend(rows.map(|rows| Wanted::any(self.builder.ty(rows).dtype, &self.shape(rows)[1..])));
        let (body, wanted) = self.body(steps, &given, |generator, carries| {
            let mut outputs = generator.next_carries(&carries[..init.len()], steps);
            for _ in 0..generator.choices.pick(&[1, 0, 2, 1, 3]) {
                let (y, count) = (generator.earlier(), generator.choices.below(3));
                outputs.push(generator.onward(y, count));
            }
            outputs
        });

        // Each argument of the body that is no carry, and whether the steps take its rows.
        let mut arguments: Vec<_> = outside.iter().map(|&x| (x, false)).chain(rows.map(|x| (x, true))).collect();
        for wanted in wanted {
            let fits = self.budget.for_each_of(steps).elements >= wanted.shape.iter().product::<usize>() / 4;
            let by_row = fits && !self.choices.one_in(3);
            let shape = by_row.then_some(steps).into_iter().chain(wanted.shape).collect();
            arguments.push((self.supplied(Wanted { shape, ..wanted }), by_row));
        }
        let xs: Vec<Value> = arguments.iter().filter(|argument| argument.1).map(|argument| argument.0).collect();
        let summed = self.choices.below(body.outputs().len() - init.len() + 1);
        let mut options = ScanOptions::default().reverse(self.choices.one_in(3)).summed(summed);
        if xs.is_empty() || self.choices.one_in(4) {
            options = options.length(steps);
        }
        let (last, ys) = self.builder.scan(&init, &xs, options, |builder, carries, mut rows| {
            let others = arguments.iter().map(|&(x, by_row)| if by_row { *rows.split_off_first().unwrap() } else { x });
            let mut next = builder.inline(&body, &Vec::from_iter(carries.iter().copied().chain(others)))?;
            let ys = next.split_off(carries.len());
            Ok((next, ys))
        })?;
        Ok(self.one_of([last, ys].concat()))
    }

    /// A count that starts from an input ends it within `most` steps, whatever the rest of its condition says.
    fn while_loop(&mut self, first: Value, most: usize) -> Result<Value> {
        let (mut init, outside) = (self.carries(first, most), self.outside(most));
        let (count, given) = (init.len(), self.types(&[&init[..], &outside].concat()));
        let (body, wanted) =
            self.body(most, &given, |generator, carries| generator.next_carries(&carries[..count], most));
        let fixed: Vec<Value> = outside.into_iter().chain(wanted.into_iter().map(|x| self.supplied(x))).collect();
        let limit = most / 2;
        init.push(self.indices(&[], limit + 1));
        let test = self.choices.one_in(3).then(|| self.choices.pick(&[CompareOp::Greater, CompareOp::Less]));
        let condition = |builder: &mut Builder, carries: &[Value]| {
            let goes_on = builder.compare(CompareOp::Less, carries[count], limit as i64)?;
            let Some(test) = test else { return Ok(goes_on) };
            let sizes = builder.abs(carries[0])?;
            let size = builder.sum(sizes, None, false)?;
            let holds = builder.compare(test, size, if test == CompareOp::Less { 40.5 } else { 0.3 })?;
            builder.multiply(goes_on, holds)
        };
        let mut results = self.builder.while_loop(&init, condition, |builder, carries| {
            let next = builder.inline(&body, &[&carries[..count], &fixed].concat())?;
            Ok([next, vec![builder.add(carries[count], 1)?]].concat())
        })?;
        for result in results.iter_mut().filter(|_| self.for_gradients) {
            *result = self.builder.stop_gradient(*result)?;
        }
        Ok(self.one_of(results))
    }

    /// `first`, and maybe others. Those of one type can trade places.
    fn carries(&mut self, first: Value, steps: usize) -> Vec<Value> {
        let (mut init, shape) = (vec![first], self.shape(first));
        let others = self.choices.pick(&[0, 0, 1, 1, 2]).min(self.budget.for_each_of(steps).steps);
        for _ in 0..others {
            let (dtype, dropped) = (self.choices.pick(self.dtypes), self.choices.below(shape.len() + 1));
            init.push(match self.choices.below(4) {
                0 => first,
                1 => self.input(self.builder.ty(first).dtype, &shape),
                2 => self.input(self.dtype, &shape[..dropped]),
                _ => self.input(dtype, &shape[dropped..]),
            });
        }
        init
    }

    /// Earlier values for a body to read.
    fn outside(&mut self, steps: usize) -> Vec<Value> {
        let most = self.budget.for_each_of(steps).elements;
        let is_small = |&x: &Value| self.shape(x).iter().map(|&extent| extent.max(1)).product::<usize>() <= most;
        self.pool.iter().rev().copied().filter(is_small).take(2).collect()
    }

    fn types(&self, values: &[Value]) -> Vec<Wanted> {
        values.iter().map(|&x| Wanted::any(self.builder.ty(x).dtype, &self.shape(x))).collect()
    }

    /// The program that `build` makes from the `given` inputs, and the further ones that it has asked for.
    fn body(
        &mut self,
        steps: usize,
        given: &[Wanted],
        build: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> (BackendProgram, Vec<Wanted>) {
        let (builder, wanted, budget) = (take(&mut self.builder), self.wanted.replace(Vec::new()), self.budget);
        self.budget = budget.for_each_of(steps);
        let inputs: Vec<Value> = given.iter().map(|given| self.stand_in(given.clone())).collect();
        let pool = replace(&mut self.pool, inputs.clone());
        let outputs = build(self, &inputs);
        (self.pool, self.budget) = (pool, budget);
        let body = replace(&mut self.builder, builder).finish(&outputs).expect("there is a carry");
        (body, replace(&mut self.wanted, wanted).expect("it was set above").split_off(given.len()))
    }

    /// An earlier value or a new input, for one that a body has asked for.
    fn supplied(&mut self, wanted: Wanted) -> Value {
        let fits = |x: &Value| self.builder.ty(*x).dtype == wanted.dtype && self.shape(*x) == wanted.shape;
        let earlier = self.pool.iter().copied().rfind(fits).filter(|_| wanted.content == Content::Any);
        earlier.filter(|_| self.choices.one_in(2)).unwrap_or_else(|| self.array(wanted))
    }

    /// The others go into the pool.
    fn one_of(&mut self, mut results: Vec<Value>) -> Value {
        let chosen = results.remove(self.choices.below(results.len()));
        self.pool.extend(results);
        chosen
    }
}

impl Budget {
    /// The share of one step of a loop. The oracle takes long over each operation, so a long loop gets few.
    fn for_each_of(self, steps: usize) -> Self {
        let (is_long, parts) = (steps > self.turns, steps.max(1));
        Self {
            elements: (self.elements / parts).max(if is_long { 12 } else { (self.elements / 4).min(40) }),
            products: (self.products / parts).max(self.products.min(400)),
            steps: if is_long { 0 } else { self.steps.min(if steps > 20 { 2 } else { 4 }) },
            turns: self.turns / parts.max(4),
        }
    }
}
