//! Every function of the language, and each transform, on the stand-in GPU.

use einjit::{BackendProgram, DType, Options, Specialized, Tensor, compile_with};
use einjit_ir::internal::functions::{Function, Kind, Presence};

use crate::emulation::with_stand_ins;
use crate::{on_gpu, specialized};

const INPUTS: &str = "input x: f64[9, 10]\ninput indices: i64[9, 10]\ninput y: f64[9, 10]\ninput m: i32[9, 10]
                      input n: i32[9, 10]\nsquare = einsum('ik,jk->ij', x, x) + 100 * eye\n";

/// The calls that the parameters' kinds do not suggest.
const CALLS: &[&str] = &[
    "einsum('ik,jk->ij', x, y)",
    "where(x > y, x, y)",
    "cast(x, i16)",
    "pad(x, 2, 1, axis=1, value=3)",
    "matmul(square, y)",
    "solve(square, y)",
    "inv(square)",
    "cholesky(square)",
    "det(square)",
    "logabsdet(square)",
    "det_sign(square)",
    "reshape(x, (5, 18))",
    "broadcast_to(x, (3, 9, 10))",
    "take(x, indices, axis=0)",
    "take_along_axis(x, indices, axis=0)",
    "scatter_add(x, select(indices, axis=1, index=0), y, axis=0)",
    "scatter_max(x, select(indices, axis=1, index=0), y, axis=0)",
    "slice(x, 1, None, axis=1, step=2)",
    "sliding_window_view(x, 3, axis=1)",
    "bitcast(x, i64)",
    "non_negative(x * x, 'x')",
];

fn program(outputs: &[String]) -> einjit::Result<BackendProgram> {
    let row = |i| format!("{:?}", (0..9).map(|j| u8::from(i == j)).collect::<Vec<_>>());
    let eye = (0..9).map(row).collect::<Vec<_>>().join(", ");
    format!("const eye: f64[9, 9] = [{eye}]\n{INPUTS}output {}", outputs.join(", ")).parse()
}

/// The self-test's bounds say nothing after a few pivots. These inputs are tame, and all floats have 64 bits.
fn matches_the_interpreter(program: &BackendProgram) {
    let input = |(position, &input): (usize, _)| {
        let ty = &program.instruction(input).ty;
        let shape = ty.shape().unwrap();
        let numbers = (0..shape.iter().product()).map(|i: usize| (i * i + 7 * i + 13 * position) % 97);
        match ty.dtype {
            DType::F64 => Tensor::from_vec(numbers.map(|n| (n as f64 - 20.5) / 60.0).collect(), &shape),
            DType::I64 => Tensor::from_vec(numbers.map(|n| n as i64 % 18 - 9).collect(), &shape),
            _ => Tensor::from_vec(numbers.map(|n| n as i32 % 11 - 3).collect(), &shape),
        }
    };
    let inputs = program.inputs().iter().enumerate().map(input).collect::<einjit::Result<Vec<_>>>().unwrap();
    let [got, want] = [on_gpu(), Options::default().backend("interpreter")]
        .map(|options| compile_with(program, &inputs, &options).unwrap().run(&inputs).unwrap());
    for (position, (got, want)) in got.iter().zip(&want).enumerate() {
        let [ours, theirs] = [got, want].map(|output| output.to_bytes().unwrap());
        let is_close = |(ours, theirs): (&[u8; 8], &[u8; 8])| {
            let (x, y) = (f64::from_ne_bytes(*ours), f64::from_ne_bytes(*theirs));
            x == y || (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).abs() <= 1e-11 * y.abs().max(1.0))
        };
        let is_inexact = matches!(want.dtype(), DType::F64 | DType::C128);
        let matches =
            ours == theirs || (is_inexact && ours.as_chunks().0.iter().zip(theirs.as_chunks().0).all(is_close));
        assert!(got.shape() == want.shape() && matches, "output {position} of\n{program}");
    }
}

/// On floats and on integers, as far as it takes them.
fn calls_of(function: Function) -> Vec<String> {
    let name = function.name;
    if let Some(call) = CALLS.iter().find(|call| call.starts_with(&format!("{name}("))) {
        return vec![(*call).to_owned()];
    }
    let call = |[first, second]: [&str; 2]| {
        let required = function.parameters.iter().filter(|parameter| parameter.presence != Presence::Optional);
        let arguments = required.enumerate().map(|(position, parameter)| match parameter.kind {
            Kind::Array | Kind::Operand => [first, second][position].to_owned(),
            Kind::Arrays => format!("[{first}, {second}]"),
            _ => "1".to_owned(),
        });
        match name.starts_with(char::is_alphabetic) {
            true => format!("{name}({})", arguments.collect::<Vec<_>>().join(", ")),
            false => format!("{first} {name} {second}"),
        }
    };
    let calls = [["x", "y"], ["m", "n"]].map(call).into_iter();
    let calls: Vec<String> = calls.filter(|call| program(std::slice::from_ref(call)).is_ok()).collect();
    assert!(!calls.is_empty(), "`{name}` needs an entry in CALLS");
    calls
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn every_function_matches_the_interpreter() {
    with_stand_ins(|| {
        let calls: Vec<String> = Function::all().flat_map(calls_of).collect();
        calls.chunks(8).for_each(|calls| matches_the_interpreter(&program(calls).unwrap()));
    });
}

#[test]
#[ignore = "needs g++ and NVIDIA's wheels, which scripts/test provides"]
fn batches_and_derivatives_match_the_interpreter() {
    with_stand_ins(|| {
        for call in ["solve(square, y)", "cumsum(tanh(x), axis=1)", "scatter_max(x, select(indices, 1, 0), y, axis=0)"]
        {
            let plain = program(&[format!("sum({call} * y)")]).unwrap();
            let known = Specialized::of(plain.clone()).unwrap();
            matches_the_interpreter(&known.vmap(&[Some(1), None, Some(0), None, None], 11).unwrap());
            matches_the_interpreter(&known.jvp(&["x"]).unwrap());
            matches_the_interpreter(&specialized(&plain.value_and_grad(&["x", "y"]).unwrap()));
        }
    });
}
