//! Which loops are one launch, and what they give.

use std::ffi::c_long;

use einjit::internal::selftest::Case;
use einjit::{BackendProgram, Options, Stage, Tensor, compile_with};

use crate::emulation::{calls, matches_the_interpreter, with_stand_ins};
use crate::{explain, on_gpu, specialized};

/// The launches of a first call, whose results are then checked.
fn launches(program: &BackendProgram) -> c_long {
    let case = Case::around(program, &[]);
    let (inputs, before) = (case.inputs(), calls(c"cuLaunchKernel"));
    compile_with(&case.program, &inputs, &on_gpu()).unwrap().run(&inputs).unwrap();
    let launches = calls(c"cuLaunchKernel") - before;
    matches_the_interpreter(program);
    launches
}

fn recurrent(steps: usize, batch: usize, width: usize, results: &str, options: &str) -> String {
    format!(
        "input x: f32[{steps}, {batch}, {width}]\ninput w: f32[{width}, {width}]\ninput start: f32[{batch}, {width}]
         def step(h, row):
             h = tanh(einsum('bi,ij->bj', h, w) / 1000 + row)
             return h, {results}
         last, all = scan(step, start, x{options})\n"
    )
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_scan_with_a_small_step_is_one_launch() {
    with_stand_ins(|| {
        let viterbi = "input emitted: f64[70, 9]\ninput move: f64[9, 9]\ninput start: f64[9]
                       def step(state, row):
                           scores = reshape(state, (9, 1)) + move
                           return max(scores, axis=0) + row, argmax(scores, axis=0)
                       last, best = scan(step, start, emitted)\noutput last, best";
        for text in [
            &format!("{}output last, all", recurrent(1, 5, 12, "h", "")),
            &format!("{}output last, all", recurrent(37, 5, 12, "h", "")),
            &format!("{}output last, all", recurrent(9, 300, 20, "sum(h, axis=1)", ", reverse=True")),
            // The carries and the packed factor do not fit shared memory.
            &format!("{}output last, all", recurrent(3, 2, 120, "h", "")),
            viterbi,
        ] {
            assert_eq!(launches(&text.parse().unwrap()), 1, "{text}");
        }
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_total_over_a_spread_batch_takes_one_launch_more() {
    with_stand_ins(|| {
        for total in ["einsum('bi,bj->ij', h, row)", "sum(h, axis=1)"] {
            let program = format!("{}output last, all", recurrent(7, 40, 12, total, ", summed=1")).parse().unwrap();
            assert!(explain(&program, Stage::Plan).unwrap().contains("blocks of its batch"));
            assert_eq!(launches(&program), 2, "{total}");
        }
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn the_launches_of_a_gradient_with_lookups_do_not_grow_with_the_length() {
    with_stand_ins(|| {
        let [short, long] = [9, 45].map(|steps| {
            let text = format!(
                "input table: f64[11, 10]\ninput indices: i64[{steps}, 6]\ninput w: f64[10, 10]\ninput start: f64[6, 10]
                 def step(state, index):
                     state = softmax(einsum('bi,ij->bj', state, w) / 100 + take(table, index, axis=0), axis=1)
                     return state, sum(state * state)
                 last, all = scan(step, start, indices)\noutput sum(all)"
            );
            let program = text.parse::<BackendProgram>().unwrap().value_and_grad(&["table", "w"]).unwrap();
            launches(&specialized(&program))
        });
        assert!(short == long && long < 16, "{short} and {long}");
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_large_step_has_launches_of_its_own() {
    with_stand_ins(|| {
        assert!(launches(&format!("{}output last, all", recurrent(11, 3, 500, "h", "")).parse().unwrap()) > 11);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_small_while_loop_ends_by_itself() {
    with_stand_ins(|| {
        let text = "input x: f64[9]\ndef goes_on(carry):\ncount, y = carry\nreturn max(y) > 1
                    def step(carry):\ncount, y = carry\nreturn count + 1, y / 2
                    count, y = while_loop(goes_on, step, (0, x))\noutput count, y";
        let inputs = |power: i32| [Tensor::from_vec(vec![2_f64.powi(power); 9], &[9]).unwrap()];
        let run = compile_with(&text.parse().unwrap(), &inputs(0), &on_gpu()).unwrap();
        let counts = || [c"cuLaunchKernel", c"cuMemcpyDtoHAsync_v2"].map(calls);
        for steps in [0, 1, 200] {
            let before = counts();
            let results = run.run(&inputs(steps)).unwrap();
            assert_eq!(results[0].to_vec::<i64>().unwrap(), [i64::from(steps)]);
            assert_eq!(results[1].to_vec::<f64>().unwrap(), [1.0; 9]);
            // Two launches make the first carries, and the two copies are those of the results.
            assert_eq!(counts(), [before[0] + 3, before[1] + 2]);
        }
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn a_bad_index_in_one_block_of_a_batch_is_the_same_error_as_on_the_cpu() {
    with_stand_ins(|| {
        let text = "input table: f32[5, 40]\ninput i: i64[7, 20]\ninput start: f32[20, 40]
                    def step(h, index):\nh = h / 2 + take(table, index, axis=0)\nreturn h, h
                    last, all = scan(step, start, i)\noutput last";
        let (program, mut indices) = (text.parse().unwrap(), vec![1_i64; 140]);
        assert!(explain(&program, Stage::Plan).unwrap().contains("blocks of its batch"));
        indices[73] = 5;
        let ones = |shape: &[usize]| Tensor::scalar(1_f32).broadcast_to(shape).unwrap().to_row_major().unwrap();
        let inputs = [ones(&[5, 40]), Tensor::from_vec(indices, &[7, 20]).unwrap(), ones(&[20, 40])];
        let [gpu, cpu] = [on_gpu(), Options::default()]
            .map(|options| compile_with(&program, &inputs, &options).unwrap().run(&inputs).unwrap_err().to_string());
        assert_eq!(gpu, cpu);
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn the_gradient_of_a_scan_keeps_to_a_memory_limit() {
    with_stand_ins(|| {
        let program: BackendProgram = format!("{}output sum(last)", recurrent(100, 3, 12, "h", "")).parse().unwrap();
        let case = Case::around(&specialized(&program.value_and_grad(&["w"]).unwrap()), &[]);
        let (inputs, compile) =
            (case.inputs(), |options: Options| compile_with(&case.program, &case.inputs(), &options));
        let least = compile(on_gpu().memory_limit(1)).unwrap_err().least_memory_limit().unwrap();
        let [whole, limited] = [on_gpu(), on_gpu().memory_limit(least)].map(|options| compile(options).unwrap());
        assert!(limited.report().peak_bytes <= least && 2 * least < whole.report().peak_bytes);
        let [want, got] = [whole, limited].map(|run| run.run(&inputs).unwrap()[1].to_vec::<f32>().unwrap());
        let largest = want.iter().fold(0.0, |largest: f32, x| largest.max(x.abs()));
        assert!(largest > 0.0 && got.iter().zip(&want).all(|(got, want)| (got - want).abs() <= 1e-5 * largest));
    });
}
