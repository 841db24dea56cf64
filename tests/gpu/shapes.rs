//! A run of changing shapes compiles few functions.

use std::collections::BTreeSet;

use einjit::{BackendProgram, Stage};

use crate::emulation::{compilations, matches_the_interpreter, with_stand_ins};
use crate::{explain, specialized};

const RECURRENT: &str = "input w: f32[12, 12]
def step(h, row):
    h = tanh(einsum('bi,ij->bj', h, w) / 100 + row)
    return h, h
last, all = scan(step, start, x)";

/// Programs in which `N` stands for a length. One that has an output `loss` gives its gradient by `w` too.
pub fn families() -> Vec<String> {
    let straight = [
        "input x: f32[N, 48]\ninput w: f32[48, 40]\noutput maximum(einsum('ik,kj->ij', x, w), 0)",
        "input a: f32[24, N]\ninput b: f32[N, 20]\noutput einsum('ik,kj->ij', a, b)",
        "input q: f16[2, N, 32]\ninput k: f16[2, N, 32]\noutput einsum('bik,bjk->bij', q, k)",
        "input x: f32[N, 100]\noutput softmax(x, axis=1)",
        "input x: f32[12, N]\nd = x - mean(x, axis=1, keepdims=True)
         output d / sqrt(mean(d * d, axis=1, keepdims=True) + 1)",
        "input x: f64[N, 10]\noutput mean(x, axis=0), argmax(x, axis=0)",
        "input a: f32[N, 50]\ninput b: f32[50, N]\noutput transpose(a, (1, 0)) + b",
        "input table: f32[N, 12]\ninput indices: i64[N]\noutput take(table, indices, axis=0)",
        "input x: f32[30, 12]\ninput indices: i64[N]\ninput v: f32[N, 12]\noutput scatter_add(x, indices, v, axis=0)",
        "input x: f32[N, 20]\ninput w: f32[20, 10]\noutput loss = mean(logsumexp(einsum('bi,io->bo', x, w), axis=1))",
        "input x: f32[3, N]\noutput cumsum(x, axis=1)",
    ];
    let scans = [
        format!("input x: f32[N, 6, 12]\ninput start: f32[6, 12]\n{RECURRENT}\noutput loss = sum(last)"),
        format!("input x: f32[10, N, 12]\ninput start: f32[N, 12]\n{RECURRENT}\noutput all"),
    ];
    straight.map(str::to_owned).into_iter().chain(scans).collect()
}

pub fn at_length(text: &str, length: usize) -> BackendProgram {
    let program: BackendProgram = text.replace('N', &length.to_string()).parse().unwrap();
    if text.contains("output loss") { specialized(&program.value_and_grad(&["w"]).unwrap()) } else { program }
}

fn functions(program: &BackendProgram) -> BTreeSet<String> {
    let source = explain(program, Stage::Cuda).unwrap();
    let heads = source.split("__launch_bounds__").skip(1).map(|function| function.lines().nth(1).unwrap());
    heads.map(|head| head.split('(').next().unwrap().to_owned()).collect()
}

#[test]
fn a_thousand_lengths_take_few_functions() {
    for text in families() {
        let mut all = BTreeSet::new();
        let mut compiles = |&length: &usize| {
            let before = all.len();
            all.extend(functions(&at_length(&text, length)));
            all.len() > before
        };
        let lengths: Vec<usize> = (1..=1000).filter(&mut compiles).collect();
        let others = lengths.iter().filter(|&&length| length > 8 && !length.is_power_of_two()).count();
        assert!(others <= 14 && all.len() <= 45, "{} functions, at {lengths:?}: {text}", all.len());
    }
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn new_lengths_run_no_compiler_and_give_right_results() {
    with_stand_ins(|| {
        for text in families() {
            let before = compilations();
            [75, 76].into_iter().for_each(|length| matches_the_interpreter(&at_length(&text, length)));
            let after = compilations();
            (77..85).for_each(|length| matches_the_interpreter(&at_length(&text, length)));
            assert!(before < after && after == compilations(), "{before}, {after}, {}: {text}", compilations());
        }
    });
}

#[test]
fn long_launches_and_round_shapes_keep_their_literals() {
    let takes_numbers = |text: &str| explain(&text.parse().unwrap(), Stage::Cuda).unwrap().contains("> given)");
    let product = |n| format!("input a: f32[{n}, {n}]\noutput einsum('ik,kj->ij', a, a)");
    let softmax = |rows, columns| format!("input x: f32[{rows}, {columns}]\noutput softmax(x, axis=1)");
    assert_eq!([7, 256, 257, 2001].map(|n| takes_numbers(&product(n))), [false, false, true, false]);
    let shapes = [(2048, 1024), (2047, 1024), (20_000, 1000)];
    assert_eq!(shapes.map(|(rows, columns)| takes_numbers(&softmax(rows, columns))), [false, true, false]);
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn numbers_that_the_parameters_have_no_room_for_are_literals() {
    with_stand_ins(|| {
        let terms: String = (0..16).map(|term| format!("y = y * 0.{term}7 + x * 1.{term}3\n")).collect();
        let layer = format!("y = x\n{terms}x = y / 100 - max(y, axis=1, keepdims=True) / 99\n");
        let program = format!("input x: f64[11, 13]\n{}output x", layer.repeat(16)).parse().unwrap();
        let source = explain(&program, Stage::Cuda).unwrap();
        let is_full = |head: &str| head.contains(&format!("Numbers<{}>", 1024 - 2 * head.matches('*').count()));
        assert!(source.lines().any(is_full), "no function has 4,096 bytes of parameters");
        matches_the_interpreter(&program);
    });
}
