//! What a compiled scan takes in code and memory.

use einjit::DType::{F32, I32};
use einjit::{BackendProgram, Stability, Stage, compile_with, explain};

use crate::hmm::{Model, normalizing, textbook};
use crate::{assert_close, numbers, options};

fn programs() -> [BackendProgram; 3] {
    let [log_space, scaled] = [Stability::LogspaceMax, Stability::ScaledSum].map(|mode| textbook().stabilize(mode));
    [normalizing(), log_space, scaled]
}

#[test]
fn the_code_does_not_grow_with_the_length() {
    for program in programs().into_iter().flat_map(|program| [program.value_and_grad(&["move"]).unwrap(), program]) {
        let lines = |steps: usize| {
            let types: [(_, &[usize]); 4] = [(I32, &[steps]), (F32, &[8]), (F32, &[8, 8]), (F32, &[5, 8])];
            explain(&program, &types, &options("jit").threads(1), Stage::Asm).unwrap().lines().count()
        };
        // Each leaves chunks of every size.
        let [short, long, longest] = [20_075, 2_000_075, 2_000_000_075].map(lines);
        assert!(long.max(longest) < short + short / 10, "{short}, {long} and {longest} lines for\n{program}");
    }
}

#[test]
fn a_million_steps_of_16_states_have_gradients_within_ten_megabytes() {
    let model = Model::new(16, 1_000_000);
    let (inputs, expected) = (model.inputs(), model.infer());
    for program in programs() {
        let program = program.value_and_grad(&["move", "emit"]).unwrap();
        let compiled = compile_with(&program, &inputs, &options("jit").memory_limit(10_000_000)).unwrap();
        assert!(compiled.report().peak_bytes <= 10_000_000);
        let got = Vec::from_iter(compiled.run(&inputs).unwrap().iter().map(numbers));
        assert_close(&got[0], &[expected.log_likelihood], 1e-5, "the value");
        assert_close(&got[1..].concat(), &expected.gradients.concat(), 1e-3, "the gradients");
    }
}
