//! Random einsums.

use crate::{Result, Semiring, Value};

use super::Generator;

/// Terms of label numbers: the operands', then the output's.
struct Terms {
    terms: Vec<Vec<usize>>,
    extents: Vec<usize>,
}

impl Terms {
    fn shape(&self, term: usize) -> Vec<usize> {
        self.terms[term].iter().map(|&label| self.extents[label]).collect()
    }
}

impl Generator<'_> {
    /// An einsum whose first operand is `x`, if there is one.
    pub(super) fn einsum(&mut self, x: Option<Value>) -> Result<Value> {
        let count = self.choices.pick(&[2, 2, 2, 2, 2, 1, 3, 3, 4, 6]);
        let terms = self.terms(count, x);
        let dtype = x.map_or(self.dtype, |x| self.builder.ty(x).dtype);
        let mut operands: Vec<Value> = x.into_iter().collect();
        for position in operands.len()..count {
            let mut shape = terms.shape(position);
            let (term, axis) = (&terms.terms[position], self.choices.below(shape.len()));
            if !term.is_empty()
                && term.iter().filter(|&&label| label == term[axis]).count() == 1
                && self.choices.one_in(16)
            {
                shape[axis] = 1;
            }
            let reusable = operands.iter().chain(&self.pool).copied().rfind(|&value| self.shape(value) == shape);
            operands.push(reusable.filter(|_| self.choices.one_in(2)).unwrap_or_else(|| self.input(dtype, &shape)));
        }
        let spell =
            |term: &Vec<usize>| term.iter().map(|&label| ('a'..='z').chain('α'..).nth(label).unwrap()).collect();
        let spelled: Vec<String> = terms.terms.iter().map(spell).collect();
        let subscripts = format!("{}->{}", spelled[..count].join(","), spelled[count]);
        let semirings = dtype.is_float() && self.choices.one_in(3);
        let semiring = if semirings { self.choices.pick(&[Semiring::Max, Semiring::Log]) } else { Semiring::Sum };
        let path = self.choices.one_in(4).then(|| self.path(count));
        self.builder.einsum_with(&subscripts, &operands, semiring, path.as_deref())
    }

    fn terms(&mut self, count: usize, x: Option<Value>) -> Terms {
        let extents = x.map_or(Vec::new(), |x| self.shape(x));
        let mut all = Terms { terms: vec![Vec::new(); count + 1], extents };
        let first_free = usize::from(x.is_some());
        for label in 0..all.extents.len() {
            let twin = (0..label).find(|&other| all.extents[other] == all.extents[label]);
            if let Some(twin) = twin.filter(|_| self.choices.one_in(8)) {
                all.terms[0].push(twin);
                continue;
            }
            all.terms[0].push(label);
            for term in 1..=count {
                if !self.choices.one_in(2) && self.room(&all.shape(term)) >= all.extents[label] {
                    all.terms[term].push(label);
                }
            }
        }
        let added = if first_free == count { 0 } else { self.choices.pick(&[3, 3, 2, 1, 4, 4, 5, 6, 8, 12]) };
        let added = added >> first_free;
        for remaining in (1..=added).rev() {
            let holders = self.holders(first_free, count, added - remaining);
            let products = self.budget.products / all.extents.iter().map(|&extent| extent.max(1)).product::<usize>();
            let room = holders.iter().map(|&term| self.room(&all.shape(term))).fold(products, usize::min);
            // Leave room for the labels to come, so that high ranks are not padded with ones.
            let share = if remaining > 1 { (products as f64).powf(1.4 / remaining as f64) as usize } else { room };
            let extent = self.extent(room.min(share.max(2)));
            let label = all.extents.len();
            all.extents.push(extent);
            for term in holders {
                all.terms[term].push(label);
                if self.room(&all.shape(term)) >= extent && self.choices.one_in(24) {
                    all.terms[term].push(label);
                }
            }
        }
        if !self.choices.one_in(4) {
            all.terms[first_free..].iter_mut().for_each(|term| self.choices.shuffle(term));
        }
        all
    }

    /// The terms that get the `number`th new label. The output is term `count`.
    fn holders(&mut self, first_free: usize, count: usize, number: usize) -> Vec<usize> {
        if (first_free, count) == (0, 2) && !self.choices.one_in(8) {
            // Rows, the contracted axis, columns, and a batch.
            let role = if number < 3 { number } else { self.choices.below(4) };
            return [&[0, 2][..], &[0, 1], &[1, 2], &[0, 1, 2]][role].to_vec();
        }
        let mut operands: Vec<usize> = (first_free..count).collect();
        self.choices.shuffle(&mut operands);
        operands.truncate(self.choices.pick(&[2, 1, 2, 3]));
        if operands.len() == 1 && !self.choices.one_in(4) || self.choices.one_in(3) {
            operands.push(count);
        }
        operands
    }

    fn path(&mut self, mut count: usize) -> Vec<Vec<usize>> {
        let mut path = Vec::new();
        while count > 1 || path.is_empty() {
            let mut step: Vec<usize> = (0..count).collect();
            self.choices.shuffle(&mut step);
            step.truncate(self.choices.pick(&[2, 2, 2, 3, 2, 1]));
            count -= step.len() - 1;
            path.push(step);
        }
        path
    }
}
