//! `einjit build`, with the system's C compiler.

use std::process::{Command, Output};

use einjit::{Isa, ReferenceFunctions, Tensor, run_program};

use crate::Folder;

const MODEL: &str = include_str!("../../examples/ahead_of_time/model.ein");
const MAIN: &str = include_str!("../../examples/ahead_of_time/main.c");
const STRICT: &str = "-Wall -Wextra -Werror -pedantic";

impl Folder {
    fn execute(&self, line: &str) -> std::io::Result<Output> {
        let mut words = line.split_whitespace();
        Command::new(words.next().unwrap()).args(words).current_dir(self.path("")).output()
    }

    /// The standard output of another program, which must succeed.
    fn tool(&self, line: &str) -> String {
        let output = self.execute(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        assert!(output.status.success(), "{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn with_example(isa: Isa) -> Self {
        let folder = Self::new();
        folder.write("model.ein", MODEL);
        folder.write("main.c", MAIN);
        folder.succeeds(&format!("build model.ein --set batch=512 --threads 4 --isa {isa} -o model.o"));
        folder.tool(&format!("cc -std=c11 {STRICT} -fopenmp main.c model.o -o model"));
        folder
    }
}

/// The interpreter's results for the inputs that the example makes.
fn expected_counts() -> Vec<f32> {
    let weights = |rows: usize, columns| {
        Tensor::from_vec((0..rows * columns).map(|i| (i * i % 61) as f32 / 128.0 - 0.25).collect(), &[rows, columns])
    };
    let tokens = Tensor::from_vec((0..512).map(|i| i * 7 % 100).collect::<Vec<i32>>(), &[512]);
    let inputs = [tokens, weights(100, 128), weights(128, 128), weights(128, 8)].map(Result::unwrap);
    run_program(&ReferenceFunctions, &MODEL.parse().unwrap(), &inputs).unwrap()[0].to_vec().unwrap()
}

#[test]
fn the_example_matches_the_interpreter_however_it_is_linked() {
    let expected = expected_counts();
    for isa in Isa::available() {
        let folder = Folder::with_example(isa);
        let printed = folder.tool("./model");
        let lines: Vec<&str> = printed.lines().collect();
        for (line, expected) in lines.iter().zip(&expected) {
            assert!((line.parse::<f32>().unwrap() / expected - 1.0).abs() < 1e-5, "{line} is not {expected}");
        }
        let bad_index = "with a token of 100: line 7: an index is out of range for an axis of extent 100";
        assert_eq!(lines[expected.len()..], ["on 4 threads: the same bits", bad_index]);

        assert!(folder.tool("nm model").contains("model_run_parallel: k1 "));

        // With no library at all, and no relocation in its code.
        folder.tool("cc -shared -nostdlib -Wl,--no-undefined,-z,text,--fatal-warnings model.o -o libmodel.so");
        for link in ["./libmodel.so", "model.o -no-pie -Wl,--gc-sections"] {
            folder.tool(&format!("cc -fopenmp main.c {link} -o other"));
            assert_eq!(folder.tool("./other"), printed);
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_processor_that_lacks_the_instruction_set_gets_an_error() {
    // Each with the widest set that it has. Without XSAVE, a system cannot keep AVX's registers.
    let emulated = [
        ("core2duo", None),
        ("Nehalem", Some(Isa::Baseline)),
        ("IvyBridge,+fma", Some(Isa::Baseline)),
        ("Haswell,-fma", Some(Isa::Baseline)),
        ("Haswell,-xsave", Some(Isa::Baseline)),
        ("Haswell", Some(Isa::Avx2)),
    ];
    let mut processors = vec![(String::new(), Isa::available().pop())];
    match Folder::new().execute("qemu-x86_64 --version") {
        Ok(_) => processors.extend(emulated.map(|(name, widest)| (format!("qemu-x86_64 -cpu {name}"), widest))),
        Err(_) => eprintln!("older processors are skipped, since qemu-x86_64 is not installed"),
    }
    for isa in [Isa::Baseline, Isa::Avx2, Isa::Avx512] {
        let folder = Folder::with_example(isa);
        for (emulator, widest) in &processors {
            let output = folder.execute(&format!("{emulator} ./model")).unwrap();
            let refused = String::from_utf8_lossy(&output.stderr).contains(&format!("cannot run {isa} code"));
            let lacks = *widest < Some(isa);
            assert_eq!((output.status.code(), refused), (Some(lacks.into()), lacks), "{isa} on `{emulator}`");
        }
    }
}

#[test]
fn names_stay_text_and_two_objects_link_together() {
    let folder = Folder::new();
    let source = "a*\"b??\\\u{202e}.ein";
    let declarations = "input int: f64[2]\ninput größe: f64[0]\n";
    folder.write(source, format!("{declarations}NULL = non_negative(int, '*/ \"#error??/ %s')\noutput NULL, größe"));
    folder.write("square.ein", "param x: f64[n]\ny = sum(x * x)\noutput y");
    folder.succeeds(&format!("build {source} -o odd-one.v2.o"));
    folder.succeeds("build square.ein --set n=2 --grad x --name Square -o 2.o");
    folder.write(
        "main.c",
        r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include "odd-one.v2.h"
        #include "2.h"
        #include "2.h"
        int main(void) {
            double x[2] = {3, -4}, y[2], z[2];
            const void *inputs[ODD_ONE_V2_INPUT_COUNT] = {x, NULL};
            void *outputs[SQUARE_OUTPUT_COUNT];
            char *memory = (char *)malloc(SQUARE_SCRATCH_BYTES + ODD_ONE_V2_SCRATCH_BYTES + 64);
            char *scratch = memory + 64 - (size_t)memory % 64;
            outputs[0] = y, outputs[1] = z;
            puts(odd_one_v2_status_text(odd_one_v2_run(inputs, outputs, scratch)));
            puts(Square_status_text(Square_run(inputs, outputs, scratch)));
            printf("%g %g %g %d\n", y[0], z[0], z[1], SQUARE_OUTPUT_1_BYTES);
            return Square_run(inputs, outputs, NULL) != SQUARE_BAD_SCRATCH;
        }
        "#,
    );
    for compiler in ["cc -std=c99", "c++ -std=c++11"] {
        folder.tool(&format!("{compiler} {STRICT} main.c odd-one.v2.o 2.o -o main"));
        let failure = "line 3: `*/ \"#error??/ %s` has a negative entry, which has no logarithm";
        assert_eq!(folder.tool("./main"), format!("{failure}\nsuccess\n25 6 -8 16\n"));
    }
    assert!(String::from_utf8(folder.read("odd-one.v2.h")).unwrap().contains("INPUT_1_BYTES 0 /* größe: f64[0] */"));
}

#[test]
fn an_object_runs_loops() {
    let folder = Folder::new();
    let text = "input x: f64[n]\ndef step(s, row): return row - s, s * row\nlast, total = scan(step, 0, x, summed=1)
        def is_large(y): return y > 10\ndef halve(y): return y / 2\noutput total, while_loop(is_large, halve, last)";
    folder.write("loops.ein", text);
    folder.write(
        "main.c",
        r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include "loops.h"
        int main(void) {
            static double x[5003], y[2];
            const void *inputs[] = {x};
            void *outputs[] = {y, y + 1};
            char *memory = (char *)malloc(LOOPS_SCRATCH_BYTES + 64);
            for (int i = 0; i < 5003; i++) x[i] = i;
            puts(loops_status_text(loops_run(inputs, outputs, memory + 64 - (size_t)memory % 64)));
            return printf("%.0f %.8f\n", y[0], y[1]) < 0;
        }
        "#,
    );
    // Row `i` meets the carry `i / 2`, so the last is 2,501, which is halved 8 times.
    let total: u64 = (0..5003).map(|row| row * (row / 2)).sum();
    for isa in Isa::available() {
        folder.succeeds(&format!("build loops.ein --set n=5003 --isa {isa} -o loops.o"));
        folder.tool(&format!("cc -std=c99 {STRICT} main.c loops.o -o main"));
        assert_eq!(folder.tool("./main"), format!("success\n{total} 9.76953125\n"));
    }
}

#[test]
fn builds_repeat_and_a_failure_leaves_both_files_whole() {
    let folder = Folder::new();
    folder.write("model.ein", MODEL);
    let files = || [folder.read("model.o"), folder.read("model.h")];
    folder.succeeds("build model.ein --set batch=9 -o model.o");
    let first = files();
    folder.succeeds("build model.ein --set batch=9 -o model.o");
    assert!(files() == first);

    folder.fails("build model.ein -o model.o", 1, "--set batch=64");
    folder.fails("build model.ein --set batch=5 -o model.h", 2, "must end in .o");
    folder.fails("build model.ein --set batch=5 -o model.o --name a-b", 2, "letters, digits");
    folder.fails("build model.ein --set batch=5 -o model.o --threads 0", 2, "--threads");
    folder.fails("build model.ein --set batch=5 -o model.o --isa neon", 2, "baseline, avx2 or avx512");
    folder.fails("build model.ein --set batch=5 -o 1st.o", 1, "--name");
    folder.fails("build model.ein --set batch=5 -o nowhere/model.o", 1, "cannot write nowhere/model.o");
    assert!(files() == first);

    std::fs::remove_file(folder.path("model.h")).unwrap();
    std::fs::create_dir(folder.path("model.h")).unwrap();
    folder.fails("build model.ein --set batch=5 -o model.o", 1, "cannot write model.h");
    assert!(folder.read("model.o") == first[0]);
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 3);
}
