//! `ndarray`'s arrays and views, in and out.
//!
//! `cargo run --example ndarray_views --features ndarray`

use einjit::ndarray::{compile, einsum, run_into};
use einjit::{BackendProgram, Options};
use ndarray::{Array2, s};

const ATTENTION: &str = r#"
input q: f64[queries, d]
input k: f64[keys, d]
input v: f64[keys, e]
y = einsum("qk,ke->qe", softmax(einsum("qd,kd->qk", q, k), axis=1), v)
output y
"#;

fn main() -> einjit::Result<()> {
    let table = Array2::from_shape_fn((40, 24), |(row, column)| ((row * 7 + column * 3) % 11) as f64 / 8.0);

    let gram: Array2<f64> = einsum("ij,ik->jk", &[&table, &table])?;
    assert_eq!(gram, table.t().dot(&table));

    // Each input is a view with gaps or a reversed axis, and the output is the lower half of an array.
    let (q, k, v) = (table.slice(s![..10, ..8]), table.slice(s![..;-1, 8..16]), table.slice(s![.., 16..;2]));
    let program: BackendProgram = ATTENTION.parse()?;
    let compiled = compile(&program, &[&q, &k, &v], &Options::default().fallback(false))?;
    let mut results = Array2::<f64>::zeros((20, 4));
    run_into(&compiled, &[&q, &k, &v], &mut [&mut results.slice_mut(s![10.., ..])])?;

    let interpreted = compile(&program, &[&q, &k, &v], &Options::default().backend("interpreter"))?;
    run_into(&interpreted, &[&q, &k, &v], &mut [&mut results.slice_mut(s![..10, ..])])?;
    let difference = &results.slice(s![10.., ..]) - &results.slice(s![..10, ..]);
    assert!(difference.iter().all(|error| error.abs() < 1e-12));
    println!("attention matches the interpreter:\n{:.3}", results.slice(s![10.., ..]));
    Ok(())
}
