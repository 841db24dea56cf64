//! Random models whose arrays are past the sizes at which the planner blocks, recomputes and splits.

use std::fmt::Write;

use crate::{FLOATS, compared, is_decisive};

/// Axis `w` is twice as long as `a`, so that halves of one join to make the other.
const AXES: &str = "abcdw";
const MOST_ELEMENTS: usize = 150_000;

struct Model {
    random: fastrand::Rng,
    extents: [usize; 5],
    text: String,
    /// Each value's name and axes.
    values: Vec<(String, String)>,
    inputs: Vec<String>,
}

impl Model {
    fn shape(&self, axes: &str) -> Vec<usize> {
        axes.chars().map(|axis| self.extents[AXES.find(axis).unwrap()]).collect()
    }

    fn size(&self, axes: &str) -> usize {
        self.shape(axes).iter().product()
    }

    fn input(&mut self, axes: &str) -> String {
        let name = format!("x{}", self.inputs.len());
        writeln!(self.text, "input {name}: f64{:?}", self.shape(axes)).unwrap();
        self.inputs.push(name.clone());
        name
    }

    /// Mostly a recent value, and sometimes one from long ago.
    fn pick(&mut self) -> (String, String) {
        let reach = if self.random.u8(..4) == 0 { self.values.len() } else { self.values.len().min(2) };
        self.values[self.values.len() - 1 - self.random.usize(..reach)].clone()
    }

    /// An expression of bounded size, and its axes.
    fn layer(&mut self) -> Option<(String, String)> {
        let (x, axes) = self.pick();
        let axis = self.random.usize(..axes.len());
        let (label, extent) = (&axes[axis..=axis], self.shape(&axes)[axis]);
        let like =
            self.random.choice(self.values.iter().filter(|value| value.1 == axes).collect::<Vec<_>>())?.0.clone();
        let fresh = self.random.choice(AXES.chars().filter(|&other| !axes.contains(other)).collect::<Vec<_>>());
        let expression = match self.random.u8(..12) {
            0 => format!("tanh({x} + {like})"),
            1 => format!("{x} * {like}"),
            2 => format!("{x} * {}", self.input(&axes[axis..])),
            3 => format!("softmax({x} * 3, axis={axis})"),
            4 => format!("{x} - sum({like}, axis={axis}, keepdims=True) / {extent}"),
            5 => format!("{x} / (1 + exp(logsumexp({like}, axis={axis}, keepdims=True)))"),
            6 => {
                let name = format!("i{}", self.values.len());
                writeln!(self.text, "input {name}: i64[{extent}]").unwrap();
                format!("{like} - take({x}, {name}, axis={axis})")
            }
            7 if label == "w" && !axes.contains('a') => {
                let half = extent / 2;
                return Some((
                    format!("slice({x}, 0, {half}, {axis}) * slice({like}, {half}, {extent}, {axis})"),
                    axes.replace('w', "a"),
                ));
            }
            7 if label == "a" && !axes.contains('w') => {
                return Some((format!("concat([{x}, -{like}], {axis})"), axes.replace('a', "w")));
            }
            8 => {
                let turned = format!("{}{label}", axes.replace(label, ""));
                return Some((format!("einsum('{axes}->{turned}', {x})"), turned));
            }
            9 => {
                let wider = format!("{axes}{}", fresh?);
                let factor = (self.size(&wider) <= MOST_ELEMENTS).then(|| self.input(&wider[axes.len()..]))?;
                return Some((format!("einsum('{axes},{}->{wider}', {x}, {factor})", fresh?), wider));
            }
            _ => {
                let batch = if axis > 0 && self.random.bool() { &axes[..1] } else { "" };
                let (weights, result) = (format!("{batch}{label}{}", fresh?), axes.replace(label, &fresh?.to_string()));
                let w = (self.size(&result) * extent <= 20 * MOST_ELEMENTS).then(|| self.input(&weights))?;
                return Some((format!("einsum('{axes},{weights}->{result}', {x}, {w}) / {}", extent.isqrt()), result));
            }
        };
        Some((expression, axes))
    }
}

fn model(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let [a, b, c, d] =
        [[24, 49, 150], [64, 67, 33], [16, 20, 7], [3, 8, 13]].map(|choices| random.choice(choices).unwrap());
    let mut model =
        Model { random, extents: [a, b, c, d, 2 * a], text: String::new(), values: Vec::new(), inputs: Vec::new() };
    let axes = if model.size("wbc") <= MOST_ELEMENTS { "wbc" } else { "abd" };
    let first = model.input(axes);
    model.values.push((first, axes.to_owned()));
    while model.values.len() < 10 {
        if let Some((expression, axes)) = model.layer().filter(|(_, axes)| model.size(axes) <= 2 * MOST_ELEMENTS) {
            let name = format!("v{}", model.values.len());
            writeln!(model.text, "{name} = {expression}").unwrap();
            model.values.push((name, axes));
        }
    }
    let (last, other) = (model.values[9].0.clone(), model.pick().0);
    match seed % 2 {
        0 => format!("{}output {last}, {other}", model.text),
        _ => format!(
            "{}y = sum({last} * {last}) + sum({other})\noutput y\ntransform value_and_grad({})",
            model.text,
            model.inputs.join(", ")
        ),
    }
}

#[test]
fn random_models_agree_with_the_interpreter() {
    let first = 1_000_000 * crate::settings::seed();
    let mut tallies = Vec::new();
    for seed in first..first + u64::from(crate::settings::cases(24)) {
        tallies.extend(FLOATS.into_iter().filter_map(|float| compared(&model(seed), float).1));
    }
    let decided = tallies.iter().filter(|tally| is_decisive(tally)).count();
    assert!(4 * decided >= 3 * tallies.len(), "the bounds in f32 are tight in only {decided} models: {tallies:?}");
}
