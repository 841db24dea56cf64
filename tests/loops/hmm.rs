//! A hidden Markov model, and the forward-backward algorithm for it in plain Rust.

use einjit::DType::{F32, I32};
use einjit::{BackendProgram, Tensor};

use crate::{array, noise, parse, vector};

const SYMBOLS: usize = 5;

/// The inputs, and the step of the textbook forward algorithm, which does not normalize.
pub const HEAD: &str = "input symbols: i32[n]\nparam start: f32[k]\nparam move: f32[k, k]\nparam emit: f32[5, k]
    def forward(alpha, symbol): return einsum('i,ij->j', alpha * take(emit, symbol, axis=0), move), alpha\n";

pub fn textbook() -> BackendProgram {
    parse(&format!("{HEAD}last, _ = scan(forward, start, symbols)\noutput log(sum(last))"))
}

/// The same, with a state that sums to 1.
pub fn normalizing() -> BackendProgram {
    parse(&format!(
        "{HEAD}def step(state, symbol):\nstate, _ = forward(state, symbol)\nreturn state / sum(state), log(sum(state))
         _, logs = scan(step, start, symbols)\noutput sum(logs)"
    ))
}

pub struct Model {
    pub symbols: Vec<usize>,
    start: Vec<f64>,
    moves: Vec<f64>,
    emissions: Vec<f64>,
}

#[derive(Default)]
pub struct Inference {
    pub log_likelihood: f64,
    /// The gradients of the log-likelihood for `move` and `emit`.
    pub gradients: [Vec<f64>; 2],
    /// By step and state.
    pub posteriors: Vec<f64>,
}

impl Model {
    pub fn new(states: usize, steps: usize) -> Self {
        let weights = |seed, count, share: usize| {
            Vec::from_iter(noise(seed, count).iter().map(|x| f64::from((1.0 + 0.9 * *x as f32) / share as f32)))
        };
        Self {
            symbols: noise(0, steps).iter().map(|x| (x.abs() * 997.0) as usize % SYMBOLS).collect(),
            start: weights(1, states, states),
            moves: weights(2, states * states, states),
            emissions: weights(3, SYMBOLS * states, SYMBOLS),
        }
    }

    pub fn inputs(&self) -> Vec<Tensor> {
        let (symbols, states) = (Vec::from_iter(self.symbols.iter().map(|&symbol| symbol as f64)), self.start.len());
        let (moves, emissions) =
            (array(F32, &[states; 2], &self.moves), array(F32, &[SYMBOLS, states], &self.emissions));
        vec![vector(I32, &symbols), vector(F32, &self.start), moves, emissions]
    }

    pub fn infer(&self) -> Inference {
        let (k, mut all) = (self.start.len(), Inference::default());
        let (mut alpha, mut totals) = (self.start.clone(), Vec::new());
        for &symbol in &self.symbols {
            all.posteriors.extend(&alpha);
            let mut next = vec![0.0; k];
            for (i, row) in self.moves.chunks(k).enumerate() {
                let weight = alpha[i] * self.emissions[symbol * k + i];
                next.iter_mut().zip(row).for_each(|(next, entry)| *next += weight * entry);
            }
            let total: f64 = next.iter().sum();
            alpha = next.iter().map(|x| x / total).collect();
            totals.push(total);
        }
        all.log_likelihood = totals.iter().map(|total| total.ln()).sum();

        let (mut beta, mut of_moves, mut of_emissions) = (vec![1.0; k], vec![0.0; k * k], vec![0.0; SYMBOLS * k]);
        for ((&symbol, total), alpha) in self.symbols.iter().zip(totals).zip(all.posteriors.chunks_mut(k)).rev() {
            let earlier = |(i, (row, gradient)): (usize, (&[f64], &mut [f64]))| {
                let emission = self.emissions[symbol * k + i];
                let (onward, weight) = (row.iter().zip(&beta).map(|(x, y)| x * y).sum::<f64>(), alpha[i] / total);
                gradient.iter_mut().zip(&beta).for_each(|(sum, beta)| *sum += weight * emission * beta);
                of_emissions[symbol * k + i] += weight * onward;
                alpha[i] = weight * emission * onward;
                emission * onward / total
            };
            beta = self.moves.chunks(k).zip(of_moves.chunks_mut(k)).enumerate().map(earlier).collect();
        }
        Inference { gradients: [of_moves, of_emissions], ..all }
    }
}
