//! Commands and their options.

use crate::{Folder, header, npy};

const HMM: &str = include_str!("../../examples/hmm.ein");

fn scalar(printed: &str) -> f64 {
    printed.trim().rsplit_once(" = ").unwrap().1.parse().unwrap()
}

#[test]
fn the_bundled_model_gives_the_likelihood_of_uniform_symbols() {
    let folder = Folder::new();
    folder.write("hmm.ein", HMM);
    // If every state emits every symbol alike, the states do not matter.
    folder.write_f32("flat.npy", "(20, 8)", &[0.0; 160]);
    let likelihood = scalar(&folder.succeeds("run hmm.ein emission=flat.npy --random 0"));
    assert!((likelihood - 96.0 * 0.05_f64.ln()).abs() < 1e-3, "{likelihood}");
}

#[test]
fn a_seed_fixes_the_inputs() {
    let folder = Folder::new();
    folder.write("hmm.ein", HMM);
    let [first, again, other] = [0, 0, 1].map(|seed| scalar(&folder.succeeds(&format!("run hmm.ein --random {seed}"))));
    assert!(first.is_finite() && first == again && first != other, "{first} {again} {other}");
}

#[test]
fn random_integers_are_valid_indices() {
    let folder = Folder::new();
    let program = "input x: f32[3, 50]\ninput i: i32[n]\ninput j: i64[n]\ninput k: i64[n]\n\
                   a = take(x, reshape(i, (-1, 2)), axis=0) + take(x, reshape(i, (-1, 2)), axis=0)\n\
                   b = take(x, take(j, i, axis=0), axis=1)\nc = take(x, k + 2, axis=0)\n\
                   output i=max(i), j=max(j), finite=sum(a) + sum(b) + sum(c) < inf";
    folder.write("m.ein", program);
    assert_eq!(
        folder.succeeds("run m.ein --random 5 --set n=2000"),
        "i: i32[] = 2\nj: i64[] = 49\nfinite: bool[] = True\n"
    );
}

#[test]
fn extents_come_from_files_or_from_set() {
    let folder = Folder::new();
    folder.write("m.ein", "input x: f32[batch]\ninput z: f32[batch, width]\noutput count=sum(z > 0)");
    folder.write_f32("x.npy", "(3,)", &[0.0; 3]);
    assert_eq!(folder.succeeds("run m.ein --random 0 --set batch=2,width=5"), "count: i64[] = 10\n");
    assert_eq!(folder.succeeds("run m.ein x=x.npy --random 0 --set width=5"), "count: i64[] = 15\n");
    folder.fails("run m.ein x=x.npy --random 0", 1, "`--set width=64`");
    folder.fails("run m.ein x=x.npy --set batch=2", 1, "`batch` is set to 2, but is 3");
    folder.fails("run m.ein --set bacth=2", 1, "did you mean `batch`?");
    folder.fails("run m.ein --random 0 --set batch=1,width=1000000000000000", 1, "bytes");
}

#[test]
fn bad_input_is_status_1_and_bad_usage_is_2() {
    let folder = Folder::new();
    folder.write("m.ein", "input weights: f32[2]\noutput y=sum(weights)");
    folder.write_f32("a.npy", "(2,)", &[0.0; 2]);
    folder.write("b.npy", npy(1, &header("<f8", "(3,)"), &[0; 24]));
    folder.fails("einsum i,i a.npy b.npy", 1, "label `i` is 2 in `a` but 3 in `b`");
    folder.fails("run m.ein weights=b.npy", 1, "declared as f32[2], but the array is f64[3]\n --> m.ein:1:7");
    folder.fails("run m.ein wieghts=a.npy", 1, "did you mean `weights`?");
    folder.fails("run m.ein a.npy", 1, "`NAME=a.npy`");
    folder.fails("run m.ein", 1, "no array is given for `weights`");
    folder.fails("run m.ein --random 0 --grad w", 1, "unknown input `w`");
    folder.fails("run m.ein --random 0 --device gpu", 1, "gpu");
    folder.fails("run a.npy", 1, "must be a program");
    folder.fails("run m.ein --stability logspace", 2, "logspace_max");
    folder.fails("run m.ein --set batch", 2, "batch=64");
    folder.fails("run m.ein -o out.csv", 2, ".npy, .npz or .safetensors");
    folder.fails("explain m.ein --emit llvm", 2, "clif");
    folder.fails("explian", 2, "explain");
}

#[test]
fn programs_may_be_in_utf16_or_have_latin1_comments() {
    let folder = Folder::new();
    let utf16 = "\u{feff}output é = 1 + 2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    folder.write("wide.ein", utf16);
    assert_eq!(folder.succeeds("run wide.ein"), "é: i64[] = 3\n");
    folder.write("comment.ein", b"output y = 3 # caf\xe9");
    assert_eq!(folder.succeeds("run comment.ein"), "y: i64[] = 3\n");
    folder.write("label.ein", b"output einsum('\xe9\xe8', [[1]])");
    folder.fails("run label.ein", 1, "not UTF-8");
}

#[test]
fn a_large_result_shows_its_edges() {
    let folder = Folder::new();
    folder.write_f32("x.npy", "(2, 600)", &(0..1200).map(|count| count as f32).collect::<Vec<_>>());
    let rows = "[[0.0, 1.0, 2.0, ..., 597.0, 598.0, 599.0],\n [600.0, 601.0, 602.0, ..., 1197.0, 1198.0, 1199.0]]";
    assert_eq!(folder.succeeds("einsum ij x.npy"), format!("result: f32[2, 600] =\n{rows}\n"));
}

#[test]
fn check_says_what_it_compared() {
    let folder = Folder::new();
    folder.write("hmm.ein", HMM);
    let remark = |options: &str| folder.outcome(&format!("run hmm.ein --random 0 --check {options}"), 0).1;
    assert!(remark("--backend interpreter").starts_with("warning: nothing was checked"));
    assert!(remark("").starts_with("check: `log_likelihood` matches the interpreter"));
}

#[test]
fn stability_keeps_a_product_in_range() {
    let folder = Folder::new();
    folder.write("m.ein", "input x: f32[2]\noutput y=log(sum(x * x * x))");
    folder.write_f32("x.npy", "(2,)", &[1e-30; 2]);
    assert_eq!(scalar(&folder.succeeds("run m.ein x=x.npy --stability unstable")), f64::NEG_INFINITY);
    for mode in ["scaled_min", "scaled_max", "scaled_sum", "logspace_min", "logspace_max"] {
        let value = scalar(&folder.succeeds(&format!("run m.ein x=x.npy --stability {mode} --check")));
        assert!((value - 2e-90_f64.ln()).abs() < 1e-3, "{mode}: {value}");
    }
    assert!(folder.succeeds("explain m.ein --emit ir --stability logspace_max").contains("logsumexp"));
    folder.write_f32("signed.npy", "(2,)", &[2.0, -1.0]);
    folder.fails("run m.ein x=signed.npy --stability logspace_max", 1, "`x`");
}

#[test]
fn grad_adds_one_output_per_name() {
    let folder = Folder::new();
    folder.write("m.ein", "input x: f32[2]\nparam w: f32[2]\noutput y=sum(x * w)");
    folder.write_f32("x.npy", "(2,)", &[1.0, 2.0]);
    folder.write_f32("w.npy", "(2,)", &[3.0, 4.0]);
    let printed = folder.succeeds("run m.ein x=x.npy w=w.npy --grad w,x");
    let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words, "y: f32[] = 11.0 grad_w: f32[2] = [1.0, 2.0] grad_x: f32[2] = [3.0, 4.0]");
    assert_eq!(folder.succeeds("run m.ein x=x.npy w=w.npy --grad w --grad x"), printed);
    folder.write("array.ein", "input x: f32[2]\noutput y=exp(x)");
    folder.fails("run array.ein x=x.npy --grad x", 1, "needs a scalar output");
}

#[test]
fn the_bundled_model_has_gradients_in_every_mode() {
    let folder = Folder::new();
    folder.write("hmm.ein", HMM);
    let gradient = |mode: &str| -> Vec<f64> {
        let printed = folder.succeeds(&format!("run hmm.ein --random 0 --grad start --stability {mode} --check"));
        let list = printed.rsplit_once('[').unwrap().1.trim().trim_end_matches(']');
        list.split(',').map(|number| number.trim().parse().unwrap()).collect()
    };
    let plain = gradient("unstable");
    assert!(plain.len() == 8 && plain.iter().any(|slope| slope.abs() > 0.01), "{plain:?}");
    for mode in ["scaled_min", "scaled_max", "scaled_sum", "logspace_min", "logspace_max"] {
        let stable = gradient(mode);
        assert!(stable.iter().zip(&plain).all(|(a, b)| (a - b).abs() < 1e-4), "{mode}: {stable:?} {plain:?}");
    }
}

#[test]
fn explain_shows_the_program() {
    let folder = Folder::new();
    let program = "input x: f32[n]\ny = exp(x)\noutput y\n";
    folder.write("m.ein", program);
    assert_eq!(folder.succeeds("explain m.ein --emit ir"), program);
    assert_eq!(folder.succeeds("explain m.ein --emit ir --set n=4"), program.replace("[n]", "[4]"));
    folder.fails("explain m.ein", 1, "`--set n=64`");
}

#[test]
fn explain_shows_generated_code() {
    let folder = Folder::new();
    folder.write("hmm.ein", HMM);
    for (stage, word) in [("plan", "f32"), ("clif", "function"), ("asm", "ret")] {
        assert!(folder.succeeds(&format!("explain hmm.ein --emit {stage}")).contains(word), "{stage}");
    }
}

#[test]
fn devices_follows_the_environment() {
    let output = Folder::new().command("devices").env("EINJIT_ISA", "baseline").env("EINJIT_NUM_THREADS", "3").output();
    let listing = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(listing.contains("instruction set: baseline") && listing.contains("threads: 3\ngpu"), "{listing}");
}

#[test]
fn every_command_has_an_example() {
    let folder = Folder::new();
    let help = folder.succeeds("--help");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands: Vec<&str> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"bench"), "{help}");
    for command in commands.into_iter().filter(|&command| command != "help").chain([""]) {
        assert!(folder.succeeds(&format!("{command} --help")).contains(&format!(":\n  einjit {command}")), "{command}");
    }
}

#[test]
fn an_einsum_takes_an_order_and_a_memory_limit() {
    let folder = Folder::new();
    folder.write_f32("x.npy", "(8, 8, 8)", &[1.0; 512]);
    let einsum = "einsum abc,ade,bdf,cef x.npy x.npy x.npy x.npy";
    for options in ["--memory-limit 4kB", "--order [[0,3],[0,1],[0,1]] --memory-limit 4KiB", "--order auto"] {
        assert_eq!(folder.succeeds(&format!("{einsum} {options}")), "result: f32[] = 262144.0\n");
    }
    let (_, remarks) = folder.outcome(&format!("{einsum} --order 0.1s"), 0);
    let path = remarks.strip_prefix("order: ").unwrap();
    assert!(folder.succeeds(&format!("{einsum} --order {path}")).contains("262144.0"));
    folder.fails(&format!("{einsum} --memory-limit 1"), 1, "even when sliced, and the limit is 1");
    folder.fails(&format!("{einsum} --order [[0,1]]"), 1, "the path leaves 3 arrays");
    folder.fails(&format!("{einsum} --order best"), 2, "expected auto");
    folder.fails(&format!("{einsum} --memory-limit lots"), 2, "expected a number of bytes");

    folder.write("clique.ein", "input x: f32[8, 8, 8]\noutput einsum(\"abc,ade,bdf,cef\", x, x, x, x)");
    assert!(folder.succeeds("explain clique.ein --memory-limit 4kB").contains(" slices, "));
}
