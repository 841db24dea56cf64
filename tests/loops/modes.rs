//! Stability modes through scans, on products far below the range of their type.

use einjit::DType::{F32, I32};
use einjit::{BackendProgram, Stability};

use crate::hmm::{HEAD, Model, textbook};
use crate::{BACKENDS, INF, array, assert_close, gives_within, parse, run, vector};

fn modes() -> impl Iterator<Item = Stability> {
    Stability::ALL.iter().copied().filter(|&mode| mode != Stability::Unstable)
}

fn with_gradients(program: &BackendProgram, mode: Stability) -> BackendProgram {
    program.stabilize(mode).value_and_grad(&["move", "emit"]).unwrap()
}

#[test]
fn the_textbook_forward_algorithm_is_right_at_a_million_steps() {
    let model = Model::new(4, 1_000_000);
    let (inputs, expected) = (model.inputs(), model.infer().log_likelihood);
    assert!(expected < -1e6);
    for mode in modes() {
        assert_close(&run("jit", &textbook().stabilize(mode), &inputs)[0], &[expected], 1e-6, &mode.to_string());
    }
}

#[test]
fn each_entry_of_its_f32_gradient_is_within_a_thousandth() {
    for (backend, states, steps) in [("interpreter", 3, 300), ("jit", 4, 100_000), ("jit", 16, 100_000)] {
        let model = Model::new(states, steps);
        let (inputs, expected) = (model.inputs(), model.infer());
        for mode in modes() {
            let (got, what) =
                (run(backend, &with_gradients(&textbook(), mode), &inputs), format!("{mode}, {steps} steps"));
            assert_close(&got[0], &[expected.log_likelihood], 1e-6, &what);
            let ratios = Vec::from_iter(got[1..].concat().iter().zip(expected.gradients.concat()).map(|(x, y)| x / y));
            assert_close(&ratios, &vec![1.0; states * (states + 5)], 1e-3, &what);
        }
    }
}

#[test]
fn a_mask_gives_each_sequence_its_own_length() {
    let text = format!(
        "{HEAD}input lengths: i32[b]
         def step(carry, symbol):
             alpha, at = carry
             next = einsum('bi,ij->bj', alpha * take(emit, symbol, axis=0), move)
             return (where(reshape(at < lengths, (b, 1)), next, alpha), at + 1), None
         (last, _), _ = scan(step, (broadcast_to(start, (b, k)), 0), symbols)
         each = log(sum(last, axis=1))\n"
    );
    let (lengths, mut inputs) = ([400, 1, 130], Model::new(3, 400).inputs());
    inputs.push(vector(I32, &lengths.map(|length| length as f64)));
    let each = lengths.map(|length| Model::new(3, length).infer());
    let values = each.each_ref().map(|one| one.log_likelihood);
    let total = |which: usize| {
        Vec::from_iter(
            (0..each[0].gradients[which].len()).map(|at| each.iter().map(|one| one.gradients[which][at]).sum()),
        )
    };
    for mode in modes() {
        gives_within(1e-6, &parse(&format!("{text}output each")).stabilize(mode), &inputs, &[values]);
        let program = with_gradients(&parse(&format!("{text}output sum(each)")), mode);
        gives_within(1e-4, &program, &inputs, &[vec![values.iter().sum()], total(0), total(1)]);
    }
}

#[test]
fn stacked_alphas_times_betas_are_the_posteriors() {
    let program = parse(&format!(
        "{HEAD}def backward(beta, symbol):
             beta = einsum('ij,j->i', move, beta) * take(emit, symbol, axis=0)
             return beta, beta
         last, alphas = scan(forward, start, symbols)
         _, betas = scan(backward, broadcast_to(cast(1, 'f32'), (k,)), symbols, reverse=True)
         joint = alphas * betas
         output joint / sum(joint, axis=1, keepdims=True), joint / sum(last), argmax(joint, axis=1)"
    ));
    for (backend, steps) in [("interpreter", 300), ("jit", 20_000)] {
        let model = Model::new(4, steps);
        let expected = model.infer().posteriors;
        for mode in modes() {
            let (got, what) =
                (run(backend, &program.stabilize(mode), &model.inputs()), format!("{mode}, {steps} steps"));
            assert_close(&got[0], &expected, 1e-4, &what);
            assert_close(&got[1], &expected, 1e-3, &what);
            let is_best = |(row, &best): (&[f64], &f64)| row.iter().all(|&other| other < row[best as usize] + 1e-4);
            assert!(expected.chunks(4).zip(&got[2]).all(is_best), "{what}");
        }
    }
}

#[test]
fn an_impossible_sequence_harms_no_other() {
    let program = |output: &str| {
        parse(&format!(
            "input logs: f32[n, 2, 2]\nparam move: f32[2, 2]
             def step(alpha, row): return einsum('bi,ij->bj', alpha, move) * exp(row), None
             last, _ = scan(step, cast([[1, 0], [1, 0]], 'f32'), logs)\neach = log(sum(last, axis=1))\noutput {output}"
        ))
    };
    let mut logs = [-50.0; 4 * 80];
    logs[4 * 40..][..2].fill(-INF);
    let inputs = [array(F32, &[80, 2, 2], &logs), array(F32, &[2, 2], &[0.5; 4])];
    for mode in modes() {
        gives_within(1e-6, &program("each").stabilize(mode), &inputs, &[[-INF, -4000.0]]);
        let gradient = program("sum(each)").stabilize(mode).value_and_grad(&["logs"]).unwrap();
        gives_within(1e-5, &gradient, &inputs, &[vec![-INF], [0.0, 0.0, 0.5, 0.5].repeat(80)]);
    }
}

#[test]
fn running_products_totals_and_while_loops_are_carried_too() {
    let program = parse(
        "input logs: f32[n]\nx = exp(logs)
         def step(product, row): return product * row, product * row
         _, total = scan(step, 1, x, summed=1)
         def goes_on(carry): _, count = carry; return count < 50
         def again(carry): product, count = carry; return product * max(x), count + 1
         power, _ = while_loop(goes_on, again, (1, 0))
         output log(cumprod(x)), log(cumsum(x)), log(total), log(power)",
    );
    let inputs = [vector(F32, &[-500.0, -500.0, -900.0])];
    let sum = std::f64::consts::LN_2 - 500.0;
    let expected: [&[f64]; 4] = [&[-500.0, -1000.0, -1900.0], &[-500.0, sum, sum], &[-500.0], &[-25_000.0]];
    for backend in BACKENDS {
        assert_eq!(run(backend, &program, &inputs)[2], [-INF]);
    }
    modes().for_each(|mode| gives_within(1e-6, &program.stabilize(mode), &inputs, &expected));
}

#[test]
fn a_tiny_number_does_not_tie_with_zero() {
    let program =
        parse("input logs: f32[4]\nx = exp(logs)\noutput argmin(x + x), argmax(-x), argmax(x + x), argmin(-x)");
    let inputs = [vector(F32, &[-900.0, -500.0, -INF, -INF])];
    modes().for_each(|mode| gives_within(0.0, &program.stabilize(mode), &inputs, &[[2.0], [2.0], [1.0], [1.0]]));
}

#[test]
fn an_impossible_entry_among_large_ones_has_no_gradient() {
    let program = parse(
        "input a: f32[2, 1]\ninput b: f32[2, 1]\ninput c: f32[2, 2]
         output log(sum(einsum('ij,ik,il->jkl', exp(a), exp(b), exp(c), path=[(0, 1), (0, 1)])))",
    );
    let [a, b] = [[-INF, -100.0], [40.0, 0.0]].map(|logs| array(F32, &[2, 1], &logs));
    let (inputs, value) = ([a, b, array(F32, &[2, 2], &[40.0, 40.0, 0.0, 0.0])], std::f64::consts::LN_2 - 100.0);
    for mode in modes() {
        gives_within(
            1e-5,
            &program.stabilize(mode).value_and_grad(&["a"]).unwrap(),
            &inputs,
            &[&[value][..], &[0.0, 1.0]],
        );
    }
}
