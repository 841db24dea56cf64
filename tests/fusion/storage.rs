//! What fusion promises about memory and about the number of kernels.

use einjit::{BackendProgram, Isa, Options, Stage, compile_with};

use crate::{FLOATS, checked, draw_inputs};

/// Asserts that `source` takes under a quarter of the memory of an array with `elements`.
fn never_stores(elements: usize, source: &str) {
    for (float, compiled) in FLOATS.into_iter().zip(checked(source)) {
        let bytes = compiled.report().peak_bytes;
        assert!(4 * bytes < float.size() * elements, "{bytes} bytes of scratch in {float} for\n{source}");
    }
}

fn kernels(source: &str) -> [usize; 2] {
    checked(source).map(|compiled| compiled.report().kernels)
}

#[test]
fn attention_never_stores_its_scores() {
    never_stores(
        12 * 200 * 200,
        r#"input q: f64[12, 200, 8]
input k: f64[12, 200, 8]
input v: f64[12, 200, 8]
y = einsum("hst,htd->hsd", softmax(einsum("hsd,htd->hst", q, k) * 0.35, axis=-1), v)
output y"#,
    );
}

#[test]
fn a_tucker_layer_and_its_gradient_never_store_an_outer_product() {
    let layer = r#"param w: f64[24, 12, 16, 16]
input x: f64[24, 70, 16]
input z: f64[24, 70, 16]
y = einsum("acde,abd,abe->abc", w, x, z)
"#;
    never_stores(24 * 70 * 12 * 16, &format!("{layer}output y"));
    never_stores(
        24 * 70 * 16 * 16,
        &format!("{layer}total = sum(y * y)\noutput total\ntransform value_and_grad(w, x, z)"),
    );
}

#[test]
fn a_broadcast_that_is_reduced_is_never_stored() {
    let source = "input a: f64[90, 70, 1]\ninput b: f64[1, 70, 50]\ny = max(a + b, axis=1)\noutput y";
    assert_eq!(kernels(source), [1, 1]);
    never_stores(90 * 70 * 50, source);
}

#[test]
fn row_wise_chains_stay_in_cache() {
    never_stores(
        700 * 300,
        "input x: f64[700, 300]\ny = softmax(x - logsumexp(x * 2, axis=1, keepdims=True), axis=1)\noutput y",
    );
}

#[test]
fn a_chain_through_views_and_a_gather_is_one_kernel() {
    let source = r#"input x: f64[40, 30]
const order: i64[3] = [5, -1, 5]
y = tanh(take(transpose(slice(x, 3, 33, axis=0), (1, 0)), order, axis=0) * 2 + select(x, 0, 1))
output y"#;
    assert_eq!(kernels(source), [1, 1]);
}

#[test]
fn producers_write_straight_into_a_concatenation() {
    for compiled in checked("input x: f64[20, 9]\ny = concat([exp(x), einsum('ij,kj->ik', x, x)], axis=1)\noutput y") {
        assert_eq!(compiled.report().kernels, 2);
        assert!(!compiled.explain(Stage::Plan).unwrap().contains("shared"));
    }
}

#[test]
fn repeats_dead_code_constants_and_relabellings_cost_nothing() {
    let source = r#"input x: f64[9, 9]
const two: f64[] = 2
unused = einsum("ij,jk->ik", x, x)
y = sum(einsum("ab->ab", x), axis=0) * (two * 0.5) + sum(einsum("ab->ab", x), axis=0)
output y"#;
    for compiled in checked(source) {
        assert_eq!(compiled.report().kernels, 2);
        assert!(!compiled.explain(Stage::Plan).unwrap().contains("multiply"));
    }
}

#[test]
fn independent_nodes_share_steps() {
    let nodes = (0..64).map(|node| format!("input w{node}: f64[8, 8]\ny{node} = softmax(w{node}, axis=1)\n"));
    let outputs: Vec<String> = (0..64).map(|node| format!("y{node}")).collect();
    for compiled in checked(&format!("{}output {}", nodes.collect::<String>(), outputs.join(", "))) {
        let plan = compiled.explain(Stage::Plan).unwrap();
        assert_eq!(plan.lines().filter(|line| line.starts_with("step")).count(), 1);
    }
}

#[test]
fn the_gradient_of_many_takes_accumulates_in_place() {
    let takes =
        (0..12).map(|index| format!("input i{index}: i64[5]\ntotal = total + sum(exp(take(w, i{index}, axis=0)))\n"));
    let source = format!(
        "param w: f64[4000, 8]\nconst total: f64[] = 0\n{}output total\ntransform value_and_grad(w)",
        takes.collect::<String>()
    );
    never_stores(4000 * 8, &source);
}

#[test]
fn a_take_from_merged_axes_does_not_copy_them() {
    for moved in ["transpose(x, (0, 2, 1))", "flip(transpose(x, (2, 0, 1)), 0)"] {
        let take = format!("y = take(reshape({moved}, (1200, 20)), i * 300, axis=0)");
        never_stores(40 * 20 * 30, &format!("input x: f64[40, 20, 30]\ninput i: i64[50]\n{take}\noutput y"));
    }
}

#[test]
fn a_long_scatter_does_not_store_its_indices_again() {
    let scatter = "y = scatter_add(bins, i, w * w, axis=0)\noutput y";
    never_stores(600_001, &format!("input bins: f64[3]\ninput i: i64[600001]\ninput w: f64[600001]\n{scatter}"));
}

#[test]
fn a_mean_and_a_variance_share_their_sum() {
    let alone = "input x: f64[30, 40]\nspread = var(x, axis=0)\noutput spread";
    assert_eq!(kernels(&format!("{alone}\noutput total = sum(x, axis=0) * 2")), kernels(alone).map(|count| count + 1));
}

#[test]
fn a_product_that_fetches_ahead_gives_the_same() {
    let source = "input a: f64[41, 21, 13, 43]\ninput b: f64[70, 21]\noutput c = einsum('aebd,ce->dcba', a, b)";
    checked(source);
    // Whether fetching ahead pays for these extents depends on the width of a vector.
    if Isa::available().contains(&Isa::Avx2) {
        let program: BackendProgram = source.replace("f64", "f32").parse().unwrap();
        let compiled = compile_with(&program, &draw_inputs(&program), &Options::default().isa(Isa::Avx2)).unwrap();
        assert!(compiled.explain(Stage::Asm).unwrap().contains("prefetcht1"));
    }
}
