//! `explain`, `bench`, and the names that a profiler gets.

use serde_json::{Value, json};

use crate::Folder;

const LAYER: &str = "input x: f32[n, 20]\nparam w: f32[20, 30]\nparam b: f32[30]\n\
                     h = einsum('ni,ij->nj', x, w)\nshifted = h + b\ny = tanh(shifted)\noutput y";
const CLIQUE: &str = "input x: f32[8, 8, 8]\noutput einsum('abc,ade,bdf,cef', x, x, x, x)";

fn report(program: &str, command: &str) -> Value {
    let folder = Folder::new();
    folder.write("m.ein", program);
    serde_json::from_str(&folder.succeeds(&format!("{command} m.ein --json"))).unwrap()
}

/// What each of `items` has at `pointer`.
fn column(items: &Value, pointer: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn a_plan_gives_each_kernel_its_operations_flops_and_bytes() {
    let plan = report(LAYER, "explain --set n=1000");
    let kernels = &plan["kernels"];
    assert_eq!(column(&kernels[0]["operations"], "/name"), json!(["h"]));
    assert_eq!(column(&kernels[1]["operations"], "/expression"), json!(["h + b", "tanh(shifted)"]));
    assert_eq!(column(&kernels[1]["operations"], "/line"), json!([5, 6]));
    assert_eq!(column(kernels, "/flops"), json!([2 * 1000 * 20 * 30, 2 * 1000 * 30]));
    // `h` never leaves the cache.
    assert_eq!(column(kernels, "/writes/kind"), json!(["local", "output"]));
    assert_eq!(column(kernels, "/bytes"), json!([4 * (20_000 + 600), 4 * (30 + 30_000)]));
    assert_eq!(column(&plan["groups"], "/kernels"), json!([[0, 1]]));
    assert_eq!([&plan["input_bytes"], &plan["output_bytes"]], [4 * 20_630, 4 * 30_000]);
}

#[test]
fn an_array_that_a_group_reads_twice_counts_once() {
    let plan = report("input x: f32[500, 100]\noutput y=softmax(x, axis=1)", "explain");
    assert!(plan["kernels"].as_array().unwrap().len() > 2);
    assert_eq!(plan["bytes"], 2 * 4 * 50_000);
}

#[test]
fn a_gradient_keeps_the_lines_and_names_of_its_program() {
    let plan = report(&LAYER.replace("output y", "output sum(y)"), "explain --set n=8 --grad w");
    let kernels = plan["kernels"].as_array().unwrap();
    let lines = |name: &str| -> Vec<&Value> {
        let operations = kernels.iter().flat_map(|kernel| kernel["operations"].as_array().unwrap());
        operations.filter(|operation| operation["name"] == name).map(|operation| &operation["line"]).collect()
    };
    assert_eq!([lines("shifted"), lines("grad_w")], [[5], [4]]);
}

#[test]
fn a_long_einsum_shows_its_steps_and_what_fused_into_them() {
    let folder = Folder::new();
    let program = "input a: f32[100, 20]\ninput b: f32[20, 300]\ninput c: f32[300]\ne = exp(b)\n\
                   y = einsum('ij,jk,k->i', a, e, c)\noutput y";
    folder.write("m.ein", program);
    let plan = folder.succeeds("explain m.ein");
    let order = "  path [[1,2],[0,1]]\n  y#1 = einsum(\"jk,k->j\", e, c): f32[20], 12.0 kFLOP\n";
    assert!(plan.starts_with("2 kernels in 2 groups and 2 steps: 22.0 kFLOP, ") && plan.contains(order), "{plan}");
    assert!(plan.contains("    e = exp(b)  # line 4\n    y#1 = einsum(\"jk,k->j\", e, c)  # line 5\n"), "{plan}");
}

#[test]
fn the_flops_of_a_sliced_einsum_cover_every_slice() {
    let [whole, sliced] = ["explain", "explain --memory-limit 4kB"].map(|command| report(CLIQUE, command));
    assert!(sliced["stages"][0].as_str().unwrap().starts_with("`output0` of line 2: part 0 on "));
    assert!(sliced["flops"].as_u64().unwrap() >= whole["flops"].as_u64().unwrap());
    assert!(sliced["scratch_bytes"].as_u64().unwrap() <= 4000);
}

#[test]
fn the_name_of_the_output_chooses_the_stage() {
    let folder = Folder::new();
    folder.write("m.ein", CLIQUE);
    for (file, stage) in [("m.svg", "svg"), ("m.JSON", "json"), ("m.txt", "plan")] {
        assert_eq!(folder.succeeds(&format!("explain m.ein -o {file}")), "");
        assert_eq!(folder.read(file), folder.succeeds(&format!("explain m.ein --emit {stage}")).as_bytes());
    }
    assert!(folder.read("m.svg").starts_with(b"<svg "));
}

#[test]
fn bench_times_every_kernel_of_the_plan() {
    for (program, options) in [(LAYER, "--set n=1009"), (CLIQUE, "--memory-limit 4kB")] {
        let [plan, bench] =
            ["explain", "bench --seconds 0"].map(|command| report(program, &format!("{command} {options}")));
        assert_eq!(column(&bench["kernels"], "/schedule"), column(&plan["kernels"], "/schedule"));
        let seconds: Vec<f64> = serde_json::from_value(column(&bench["kernels"], "/seconds")).unwrap();
        assert!(seconds.iter().all(|&seconds| seconds > 0.0), "{seconds:?}");
        assert!(seconds.iter().sum::<f64>() <= bench["seconds"].as_f64().unwrap());
        let limits = bench["limits"].as_object().unwrap().values();
        assert_eq!(limits.chain([&bench["compile_seconds"]]).filter(|value| value.as_f64() > Some(0.0)).count(), 4);
    }
}

#[test]
fn the_table_merges_equal_kernels_and_can_be_left_out() {
    let folder = Folder::new();
    folder.write("hmm.ein", include_str!("unrolled.ein"));
    let table = folder.succeeds("bench hmm.ein --seconds 0.01 --top 100");
    assert!(table.contains("einsum(bi,ij->bj) f32[16, 8, 8 reduced], line 14, and 4 alike\n"), "{table}");
    assert!(table.contains("GFLOP/s") && table.contains("limit: copying in main memory"), "{table}");
    assert_eq!(folder.succeeds("bench hmm.ein --seconds 0 --calls-only").lines().count(), 4);
    folder.write("empty.ein", "input x: f32[0]\noutput y=exp(x)");
    assert!(folder.succeeds("bench empty.ein --seconds 0").contains("100.0%        -       -  outside kernels"));
    folder.fails("bench hmm.ein --seconds soon", 2, "number of seconds");
}

#[cfg(target_os = "linux")]
#[test]
fn under_perf_the_functions_have_their_kernels_names() {
    let folder = Folder::new();
    folder.write("m.ein", LAYER);
    let mut command = folder.command("run m.ein --random 0 --set n=5 -o y.npy");
    let mut child = command.env("PERF_BUILDID_DIR", folder.path("")).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    let path = format!("/tmp/perf-{}.map", child.id());
    let map = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    for name in ["k0 einsum(ni,ij->nj) f32[5, 30, 20 reduced]", "k1 + tanh f32[5, 30]", "between kernels"] {
        assert!(map.contains(&format!(" einjit: {name}, function ")), "{map}");
    }
}
