//! Values for all pairs of rows exist only block by block, whichever way they are reduced.

use einjit::{BackendProgram, ErrorKind, Options, compile_with};

use crate::{draw_inputs, numbers};

const ATTENTION: &str = "y = matmul(softmax(einsum(\"id,jd->ij\", q, k), axis=1), v)";
const DISTANCES: &str = "d = reshape(q, (-1, 1, 3)) - k\nsquares = sum(d * d, axis=2)";

fn programs(queries: usize, keys: usize) -> impl Iterator<Item = BackendProgram> {
    let gradient = "output total\ntransform value_and_grad(q, k, v)";
    let bodies = [
        format!("{ATTENTION}\noutput y"),
        format!("{ATTENTION}\ntotal = sum(y * y)\n{gradient}"),
        format!("total = sum(logsumexp(einsum(\"id,jd->ij\", q, k), axis=0)) + sum(v)\n{gradient}"),
        format!("total = sum(logsumexp(einsum(\"id,jd->ij\", q, k), axis=1)) + sum(v)\n{gradient}"),
        format!("{DISTANCES}\nrows = min(squares, axis=1)\ncolumns = min(squares, axis=0)\noutput rows, columns"),
        format!("{DISTANCES}\ntotal = sum(exp(-squares)) + sum(v)\n{gradient}"),
    ];
    let inputs = format!("input q: f64[{queries}, 3]\ninput k: f64[{keys}, 3]\ninput v: f64[{keys}, 3]");
    bodies.into_iter().map(move |body| format!("{inputs}\n{body}").parse().unwrap_or_else(|error| panic!("{error}")))
}

fn bytes(program: BackendProgram) -> usize {
    let options = Options::default().threads(1).fallback(false);
    compile_with(&program, &draw_inputs(&program), &options).unwrap().report().peak_bytes
}

#[test]
fn their_memory_grows_with_the_rows() {
    let [short, long] = [5_000, 50_000].map(|n| programs(n, n + 7).map(bytes));
    for (number, (short, long)) in short.zip(long).enumerate() {
        assert!(10 * short < 8 * 5_000 * 5_000 && long < 20 * short, "{short} and {long} bytes for program {number}");
    }
}

#[test]
fn a_few_long_rows_take_no_more_memory_than_their_inputs() {
    let keys = 1_000_003;
    for (number, bytes) in programs(100, keys).map(bytes).enumerate() {
        assert!(bytes < 2 * 8 * 3 * keys, "{bytes} bytes for program {number}");
    }
}

#[test]
fn a_memory_limit_has_small_ones_computed_again_too() {
    agree_in_little_memory(700, 707);
}

#[test]
fn a_memory_limit_has_long_rows_cut_into_chunks_with_or_without_a_tail() {
    agree_in_little_memory(30, 12_000);
    agree_in_little_memory(31, 12_007);
}

/// Each takes less than all its pairs would, and gives what the interpreter does.
fn agree_in_little_memory(queries: usize, keys: usize) {
    for (number, program) in programs(queries, keys).enumerate() {
        let inputs = draw_inputs(&program);
        let run = |options: Options| compile_with(&program, &inputs, &options.fallback(false))?.run(&inputs);
        let refusal = run(Options::default().memory_limit(1)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Memory);
        let least = refusal.least_memory_limit().unwrap();
        assert!(least < 8 * queries * keys, "{least} bytes for program {number}");
        let [got, wanted] = [Options::default().memory_limit(least), Options::default().backend("interpreter")]
            .map(|options| numbers(&run(options).unwrap()).concat());
        assert!(got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-9 * wanted.abs().max(1.0)));
    }
}
