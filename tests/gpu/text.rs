//! What is generated, which needs no tool to see.

use einjit::internal::selftest::PROGRAMS;
use einjit::{ErrorKind, Stage};

use crate::explain;

fn cuda(text: &str) -> String {
    explain(&text.parse().unwrap(), Stage::Cuda).unwrap()
}

fn kinds(text: &str) -> Vec<String> {
    let source = cuda(text);
    let heads = source.split("__launch_bounds__").skip(1).map(|function| function.lines().nth(1).unwrap());
    heads.map(|head| head.split('_').next().unwrap().to_owned()).collect()
}

#[test]
fn names_and_labels_leave_no_trace() {
    let program =
        |[x, y, i, j]: [&str; 4]| format!("input {x}: f32[8, 9] # {y}\n{y} = einsum('{i}{j}->{j}', {x})\noutput {y}");
    assert_eq!(cuda(&program(["x", "y", "i", "j"])), cuda(&program(["__global__", "größe", "α", "Q"])));
}

#[test]
fn a_layer_is_one_kernel() {
    let layer = "input x: f16[4096, 512]\ninput w: f32[512, 256]\ninput b: f32[256]
                 y = maximum(einsum('ik,kj->ij', exp(x), w) + b, 0)\noutput y";
    assert_eq!(kinds(layer), ["contract"]);
    assert_eq!(kinds("input x: f32[4096, 512]\ny = log(sum(exp(x), axis=1)) * 2\noutput y"), ["reduce"]);
}

#[test]
fn work_along_rows_is_one_launch() {
    let normalized =
        "d = x - mean(x, axis=-1, keepdims=True)\ny = d / sqrt(mean(d * d, axis=-1, keepdims=True) + 1e-5)";
    for shape in ["2048, 1000", "100003, 8", "64, 12, 512", "512, 50000", "32"] {
        for work in ["y = softmax(x, axis=-1)", "y = x - logsumexp(x, axis=-1, keepdims=True)", normalized] {
            assert_eq!(kinds(&format!("input x: f32[{shape}]\n{work}\noutput y")), ["chain"], "{shape}: {work}");
        }
    }
    // A few thread blocks would leave most of a GPU idle.
    assert!(kinds("input x: f32[2, 10000000]\noutput softmax(x, axis=1)").len() > 2);
}

#[test]
fn a_long_scatter_into_few_bins_fills_the_gpu() {
    for dtype in ["f32", "i64"] {
        let text = format!(
            "input x: {dtype}[256]\ninput i: i64[100000000]\ninput v: {dtype}[100000000]\noutput scatter_add(x, i, v, axis=0)"
        );
        let plan = explain(&text.parse().unwrap(), Stage::Plan).unwrap();
        let launches = plan.lines().filter(|line| line.contains(&format!("| scatter_{dtype}_")));
        let blocks = launches.map(|line| line.split_whitespace().nth(2).unwrap().parse::<usize>().unwrap());
        assert!(blocks.max().unwrap() > 1000, "{plan}");
    }
}

#[test]
fn each_kind_of_shape_gets_its_schedule() {
    let product =
        |subscripts, a, b| format!("input a: f32[{a}]\ninput b: f32[{b}]\ny = einsum('{subscripts}', a, b)\noutput y");
    assert!(cuda(&product("ik,kj->ij", "4096, 4096", "4096, 4096")).contains("tiles of 128 x 128"));
    assert!(cuda(&product("ik,kj->ij", "8, 256", "256, 100000")).contains("tiles of 8 x 128"));
    assert_eq!(kinds(&product("ik,kj->ij", "64, 131072", "131072, 64"))[..2], ["contract", "reduce"]);
    assert_eq!(kinds(&product("ik,kj->ij", "4096, 131072", "131072, 4096")), ["contract"]);
    assert!(cuda(&product("bik,bkj->bij", "100000, 3, 3", "100000, 3, 3")).contains("a thread per result"));
    assert!(cuda(&product("ik,k->i", "8192, 4096", "4096")).contains("32 threads per result, vectors of 4"));
    assert_eq!(kinds(&product("ij,ji->ij", "500, 600", "600, 500")), ["transpose"]);
}

#[test]
fn the_fixed_programs_reach_every_mechanism() {
    let all: String = PROGRAMS.iter().map(|(_, text)| cuda(text)).collect();
    let of_tiles = ["tiles of 128 x 128", "+ s < given", "load_squares<true>", "load_squares<false>", "multiply_bf16("];
    let of_chains = ["u8 local[", "if (g0 <", "is_last ?", "for (; g1 <", "divide(", "row < 56"];
    for words in
        ["of_warp", "__shfl_xor_sync", "square1", "owner", "total[v]"].iter().chain(&of_tiles).chain(&of_chains)
    {
        assert!(all.contains(words), "{words}");
    }
}

#[test]
fn kernels_that_differ_only_in_their_grids_share_a_function() {
    let product = |x| format!("{x} = einsum('bij,bjk->bik', {x}, {x})\n");
    let text = format!("input x: f32[4, 32, 32]\ninput y: f32[8, 32, 32]\n{}{}output x, y", product("x"), product("y"));
    assert_eq!(kinds(&text), ["contract"]);
}

#[test]
fn a_grid_that_no_gpu_has_is_refused() {
    let outer = "input a: u8[1000001]\ny = einsum('i,j->ij', a, a)\noutput y".parse().unwrap();
    let error = explain(&outer, Stage::Cuda).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("at most 2147483647"), "{error}");
}
