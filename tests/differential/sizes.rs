//! Programs at lengths that no machine could run. Tests are built with overflow checks, so wrapped arithmetic panics.

use einjit::internal::selftest::Random;
use einjit::{BackendProgram, ErrorKind, Options, Result, Stage, explain};

use crate::settings::{cases, seed};

const INPUTS: &str = "input x: T[a, b]; input y: T[a, c]; input w: T[b, c]; input v: T[d]; input i: i64[d]";

const EXPRESSIONS: [&str; 31] = [
    "einsum('ab,ac->bc', x, y)",
    "einsum('ab,ac,d->bcd', x, y, v)",
    "einsum('ab,ac,bc->', x, y, w)",
    "einsum('ab,ac,d->ad', x, y, v, path=[(1, 2), (0, 1)])",
    "einsum('ab,d,ac,d,bc->', x, v, y, v, w, path=[(0, 1), (0, 3), (0, 2), (0, 1)])",
    "einsum('ab,d,ac,d->cb', x, v, y, v, semiring='log', path=[(0, 1), (0, 2), (0, 1)])",
    "einsum('ab,ac->cab', x, y)",
    "einsum('ab,d->ddb', x, v)",
    "einsum('ab,bc->ac', exp(x), softmax(w, axis=1))",
    "einsum('ab,ac->bc', x, y, semiring='log')",
    "einsum('ab,bc->ca', x, w, semiring='max')",
    "sum(exp(x) * x)",
    "max(broadcast_to(x, (c, a, b)), axis=(0, 2))",
    "sum(broadcast_to(x, (d, c, a, b)), axis=(1, 2))",
    "logsumexp(x, axis=0)",
    "softmax(x, axis=0) / sum(y, axis=1, keepdims=True)",
    "reshape(transpose(x), (-1,))",
    "concat([x, tanh(y)], axis=1)",
    "sum(stack([x, -x], axis=1), axis=0)",
    "slice(x, -3, None, axis=0) * select(x, axis=0, index=-1)",
    "take(x, i, axis=0)",
    "sum(take(x, broadcast_to(i, (c, d)), axis=1), axis=(1, 2))",
    "take_along_axis(x, cast(y, 'i32'), axis=1)",
    "scatter_add(x, i, 1, axis=1)",
    "scatter_add(x, broadcast_to(i, (c, d)), 1, axis=0)",
    "where(x > 0, cast(x, 'f64'), 1)",
    "sum(cast(slice(x, 0, 9, axis=1), 'f64'), axis=0)",
    "argmax(x, axis=0)",
    "cumsum(x, axis=0)",
    "logcumsumexp(x, axis=1)",
    "cummax(cumprod(x), axis=0)",
];

const TRANSFORMS: [&[&str]; 4] =
    [&[], &["value_and_grad(x)"], &["stabilize('scaled_max')", "value_and_grad(x)"], &["stabilize('logspace_max')"]];

fn program(expression: &str, dtype: &str, transforms: &[&str]) -> Result<BackendProgram> {
    let output = if transforms.is_empty() { expression.to_owned() } else { format!("sum({expression})") };
    let transforms: String = transforms.iter().map(|transform| format!("; transform {transform}")).collect();
    format!("{}; output {output}{transforms}", INPUTS.replace('T', dtype)).parse()
}

fn shown(program: &BackendProgram, [a, b, c, d]: [usize; 4], options: &Options, stage: Stage) -> Result<String> {
    let shapes: [&[usize]; 5] = [&[a, b], &[a, c], &[b, c], &[d], &[d]];
    let dtypes = program.inputs().iter().map(|&input| program.instruction(input).ty.dtype);
    explain(program, &dtypes.zip(shapes).collect::<Vec<_>>(), options, stage)
}

/// Lengths of any order of magnitude, of which each input can be addressed, often only just.
fn lengths(random: &mut Random, element_bytes: usize) -> [usize; 4] {
    let most = 63 - element_bytes.ilog2() as usize;
    let mut bits = |most: usize| match random.below(3) {
        0 => random.below(4).min(most),
        1 => most.saturating_sub(random.below(3)),
        _ => random.below(most + 1),
    };
    let a = bits(most);
    let b = bits(most - a);
    [a, b, bits(most - a.max(b)), bits(60)].map(|bits| match random.below(4) {
        0 => 1 << bits,
        1 => (1 << bits) - 1,
        _ => (1 << bits) - random.below(1 << bits) / 2,
    })
}

#[test]
fn any_lengths_are_compiled_or_refused() {
    let (mut random, count, mut compiled) = (Random(seed()), cases(1500), 0);
    for _ in 0..count {
        let expression = EXPRESSIONS[random.below(EXPRESSIONS.len())];
        let transforms = TRANSFORMS[random.below(2) * random.below(TRANSFORMS.len())];
        let dtype = ["f32", "f32", "f64", "f16", "c64", "u8"][random.below(6)];
        // Not every operation takes every type.
        let Ok(program) = program(expression, dtype, transforms) else { continue };
        let lengths = lengths(&mut random, program.instruction(program.inputs()[0]).ty.dtype.size());
        let mut options = Options::default().threads(1 + random.below(64));
        let stage = [Stage::Plan, Stage::Clif, Stage::Cuda][random.below(3)];
        if random.below(3) == 0 {
            options = options.memory_limit(1 << random.below(64));
        }
        match shown(&program, lengths, &options, stage) {
            Ok(_) => compiled += 1,
            Err(error) => {
                assert!(
                    error.kind() != ErrorKind::Internal,
                    "{error}: {stage:?} at {lengths:?}, {options:?}\n{program}"
                )
            }
        }
    }
    assert!(count / 4 < compiled && compiled < count, "{compiled} of {count} were compiled");
}

#[test]
fn partial_results_that_cannot_be_addressed_are_refused() {
    for (expression, lengths) in [
        ("einsum('ab,ac->bc', x, y)", [1 << 36, 1 << 24, 1 << 24, 1]),
        ("scatter_add(x, i, 1, axis=1)", [1 << 38, 1 << 15, 1, 1 << 56]),
    ] {
        let error = shown(&program(expression, "f32", &[]).unwrap(), lengths, &Options::default(), Stage::Plan);
        let error = error.unwrap_err();
        assert!(error.kind() == ErrorKind::Memory && error.message().contains("too large to hold"), "{error}");
    }
}

#[test]
fn the_longest_stride_of_bytes_is_planned_in_a_wider_type() {
    let program = program("sum(cast(slice(x, 0, 9, axis=1), 'f64'), axis=1)", "u8", &[]).unwrap();
    let plan = shown(&program, [2, (1 << 62) - 1, 1, 1], &Options::default(), Stage::Plan);
    assert!(plan.unwrap().contains("kernel"));
}
