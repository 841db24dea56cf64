//! Derivatives through loops, against the same steps written out, and against formulas.

use einjit::DType::F64;
use einjit::{BackendProgram, Tensor};
use einjit_ir::internal::recompute_carries;

use crate::{BACKENDS, array, assert_close, gives, gives_within, noise, parse, run, specialized, try_run, vector};

const NAMES: [&str; 3] = ["x", "w", "h"];

/// A recurrent network with two carries, a stacked and a summed result. It has a scan, or else a call for each step.
fn network(steps: usize, reverse: bool, has_scan: bool) -> BackendProgram {
    let mut text = format!(
        "input x: f64[{steps}, 3]\nparam w: f64[3, 3]\ninput h: f64[3]
         def step(carry, row):
             h, slow = carry
             h = tanh(einsum('i,ij->j', h, w) + row * slow)
             return (h, 0.9 * slow + 0.1 * sum(h * row)), (sin(h), h * sum(w))
         carry = h, 1.0\n"
    );
    if has_scan {
        let reverse = if reverse { "True" } else { "False" };
        text += &format!("carry, (ys, total) = scan(step, carry, x, reverse={reverse}, summed=1)\nfit = sum(ys * x)\n");
    } else {
        text += "total = 0 * h\nfit = 0\n";
        for row in (0..steps).map(|step| if reverse { steps - 1 - step } else { step }) {
            text += &format!("row = select(x, axis=0, index={row})\ncarry, (y, term) = step(carry, row)\n");
            text += "total = total + term\nfit = fit + sum(y * row)\n";
        }
    }
    parse(&(text + "h, slow = carry\noutput loss = fit + sum(total * total) + sum(h) * slow"))
}

fn arrays(steps: usize, seed: u64) -> Vec<Tensor> {
    let shapes: [&[usize]; 3] = [&[steps, 3], &[3, 3], &[3]];
    (seed..).zip(shapes).map(|(seed, shape)| array(F64, shape, &noise(seed, shape.iter().product()))).collect()
}

fn shapes_of_scans() -> impl Iterator<Item = (usize, bool)> {
    [0, 1, 2, 9, 75].into_iter().flat_map(|steps| [(steps, false), (steps, true)])
}

/// The derivative of the gradient along `direction`, in both ways.
fn curvatures(backend: &str, program: &BackendProgram, inputs: &[Tensor], direction: &[Tensor]) -> [Vec<f64>; 2] {
    let gradient = specialized(&program.value_and_grad(&NAMES).unwrap(), inputs);
    let (forward, backward) = gradient.forward_backward(&NAMES).unwrap();
    let saved = try_run(backend, &forward, inputs).unwrap().split_off(4);
    let backwards = run(backend, &backward, &[inputs, &saved, &[Tensor::scalar(0.0)], direction].concat());
    let forwards = run(backend, &gradient.jvp(&NAMES).unwrap(), &[inputs, direction].concat());
    [backwards.concat(), forwards[5..].concat()]
}

#[test]
fn a_scan_has_the_gradients_of_its_steps() {
    for (steps, reverse) in shapes_of_scans() {
        let [scan, written_out] =
            [true, false].map(|scan| network(steps, reverse, scan).value_and_grad(&NAMES).unwrap());
        gives_within(1e-12, &scan, &arrays(steps, 0), &run("interpreter", &written_out, &arrays(steps, 0)));
    }
}

#[test]
fn second_derivatives_match_the_steps_and_finite_differences() {
    for (steps, reverse) in shapes_of_scans() {
        let (scan, inputs, direction) = (network(steps, reverse, true), arrays(steps, 0), arrays(steps, 9));
        let [expected, _] = curvatures("interpreter", &network(steps, reverse, false), &inputs, &direction);
        for backend in BACKENDS {
            for got in curvatures(backend, &scan, &inputs, &direction) {
                assert_close(&got, &expected, 1e-11, &format!("{steps} steps, by the {backend}"));
            }
        }
        let [up, down] = [1e-6, -1e-6].map(|step| {
            let moved =
                |(x, along): (&Tensor, &Tensor)| (x.clone() + (along.clone() * Tensor::scalar(step)).unwrap()).unwrap();
            let moved = Vec::from_iter(inputs.iter().zip(&direction).map(moved));
            run("interpreter", &scan.value_and_grad(&NAMES).unwrap(), &moved)[1..].concat()
        });
        let slopes = Vec::from_iter(up.iter().zip(down).map(|(up, down)| (up - down) / 2e-6));
        assert_close(&slopes, &expected, 1e-6, &format!("finite differences at {steps} steps"));
    }
}

#[test]
fn recomputed_carries_give_the_same_gradients() {
    for (steps, reverse) in [16, 17, 24, 99, 400].into_iter().flat_map(|steps| [(steps, false), (steps, true)]) {
        let (program, inputs) = (network(steps, reverse, true).value_and_grad(&NAMES).unwrap(), arrays(steps, 0));
        let lean = recompute_carries(&specialized(&program, &inputs)).unwrap().expect("the scans make a pair");
        gives_within(1e-12, lean.program(), &inputs, &run("interpreter", &program, &inputs));
    }
}

#[test]
fn any_cotangent_passes_back_through_a_scan() {
    let program = parse(
        "input x: f64[3]\ninput a: f64\ndef step(s, row): return a * s + row, s
         last, before = scan(step, 0, x)\noutput last, before",
    );
    // `before` is [0, x0, a x0 + x1], and `last` is a^2 x0 + a x1 + x2.
    let inputs = [vector(F64, &[1.0, 2.0, 3.0]), Tensor::scalar(5.0)];
    let (forward, backward) = specialized(&program, &inputs).forward_backward(&["x", "a"]).unwrap();
    let saved = try_run("interpreter", &forward, &inputs).unwrap().split_off(2);
    let cotangents = [Tensor::scalar(1.0), vector(F64, &[7.0, 100.0, 1000.0])];
    gives(&backward, &[&inputs[..], &saved, &cotangents].concat(), &[&[5125.0, 1005.0, 1.0], &[1012.0]]);
}

#[test]
fn a_tangent_passes_through_a_while_loop() {
    let roots = parse(
        "input a: f64[2]\ndef is_far(x): return max(abs(x * x - a)) > 1e-13\ndef step(x): return (x + a / x) / 2
         output while_loop(is_far, step, a)",
    );
    let inputs = [vector(F64, &[4.0, 25.0]), vector(F64, &[1.0, -3.0])];
    let jvp = specialized(&roots, &inputs[..1]).jvp(&["a"]).unwrap();
    gives_within(1e-12, &jvp, &inputs, &[[2.0, 5.0], [0.25, -0.3]]);
}

#[test]
fn a_while_loop_that_no_gradient_needs_is_no_obstacle() {
    let program = parse(
        "input x: f64\ndef is_low(y): return y < 100\ndef double(y): return 2 * y
         output x * stop_gradient(while_loop(is_low, double, x)) + x * while_loop(is_low, double, 1.0)",
    );
    gives(&program.value_and_grad(&["x"]).unwrap(), &[Tensor::scalar(3.0)], &[&[960.0], &[320.0]]);
}

#[test]
fn a_carry_that_the_loss_does_not_read_passes_nothing_back() {
    let program = parse(
        "input x: f64[2]\ndef is_low(y): return sum(y) < 9\ndef double(y): return 2 * y
         def step(carry, _):
             kept, overflowing, doubled = carry
             overflowing = einsum('i,i,i->i', overflowing, overflowing, x)
             return (kept + x * (overflowing > 1), overflowing, while_loop(is_low, double, doubled)), None
         (kept, _, _), _ = scan(step, (x, x, x), length=20)\noutput sum(kept)",
    );
    gives(&program.value_and_grad(&["x"]).unwrap(), &[vector(F64, &[0.5, 3.0])], &[&[63.5], &[1.0, 21.0]]);
}
