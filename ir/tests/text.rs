//! Parsing and printing.

mod common;

use common::{assert_round_trip, parse};
use einjit_ir::internal::order;
use einjit_ir::{BackendProgram, Builder, Constant, DType, Literal, Op, Semiring, Stability, Subscripts, TensorType};

/// Every operation of the first release, as that printed them. Files like it exist, so it never changes.
const EVERY_OPERATION: &str = include_str!("fixtures/version_1.ein");

#[test]
fn every_operation_prints_as_it_was_written() {
    assert_eq!(parse(EVERY_OPERATION).to_string(), EVERY_OPERATION);
    assert_round_trip(&parse(EVERY_OPERATION));
}

#[test]
fn a_path_that_the_first_release_saved_means_the_same_steps() {
    let saved = include_str!("fixtures/version_1_path.json");
    let program = parse(&format!("input x: f32[2, 2]\noutput einsum('ab,bc,cd,de,ef', x, x, x, x, x, path={saved})"));
    let Op::Einsum { subscripts, path: Some(path), .. } = &program.instruction(program.outputs()[0]).op else {
        panic!("{program}");
    };
    let (network, _) = order::network(subscripts, &[&[2, 2][..]; 5]).unwrap();
    let steps = order::from_path(&network, path).unwrap();
    assert_eq!(steps, [[1, 2], [3, 4], [0, 5], [6, 7]]);
    assert_eq!(format!("{:?}\n", order::to_path(5, &steps)), saved);
}

#[test]
fn nested_expressions_follow_python() {
    let program = parse("input x: i8[2]\nhalf = 1 / 2\nx = -x * (1 + 2) - half / x < 2 * -3\noutput x");
    let printed = "input x: i8[2]\nv1 = -x\nv3 = v1 * 3\nv4 = cast(x, \"f64\")\nv6 = 0.5 / v4\nv7 = cast(v3, \"f64\")\n\
                   v8 = v7 - v6\nx_1 = v8 < -6.0\noutput x=x_1\n";
    assert_eq!(program.to_string(), printed);
    assert_round_trip(&program);
}

#[test]
fn outputs_keep_their_names_through_rebinding() {
    let program = parse("input a: f32\ninput b: f32\nt = a; a = b; b = t\noutput = a + b\noutput a, b, a, output, -a");
    assert_eq!(program.output_names(), ["a", "b", "a_1", "output", "output4"]);
    assert_eq!(program.outputs()[..2], [program.inputs()[1], program.inputs()[0]]);
    assert_round_trip(&program);
}

#[test]
fn constants_of_every_type_keep_their_bits() {
    let mut state = 1_u64;
    let mut next_byte = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    for &dtype in DType::ALL {
        let bytes: Vec<u8> = (0..500 * dtype.size()).map(|_| next_byte()).collect();
        // Text keeps the sign of a NaN but not its payload.
        let random = Constant::new(dtype, &[500], bytes).unwrap();
        let elements: Vec<Literal> = random.literals().filter(|element| !element.to_string().contains("nan")).collect();
        let mut builder = Builder::new();
        let constant = builder.constant(Constant::from_literals(dtype, &[elements.len()], &elements).unwrap());
        let product = builder.multiply(elements[0], constant).unwrap();
        assert_round_trip(&builder.finish(&[product]).unwrap());
    }
}

#[test]
fn any_label_survives_printing() {
    let types = [TensorType::new(DType::F32, [2, 3, 4, 5])];
    let program = BackendProgram::einsum("\u{2028}\u{fffd}→\u{10ffff}", &types, Semiring::Max, Some(&[])).unwrap();
    assert_round_trip(&program);
    let raw = Subscripts { inputs: vec![[',', 'A'][..].into()], output: [','][..].into() };
    assert_eq!(raw.to_string(), "BA->B");
}

#[test]
fn transforms_print_after_the_outputs() {
    let plain = parse("param w: f32[3]\nparam b: f32[]\nloss = sum(w * b)\noutput loss");
    let program = plain.stabilize(Stability::LogspaceMax).value_and_grad(&["w", "b"]).unwrap();
    let tail = "output loss\ntransform stabilize(\"logspace_max\")\ntransform value_and_grad(w, b)\n";
    assert!(program.to_string().ends_with(tail), "{program}");
    assert_eq!(program.output_names(), ["loss", "grad_w", "grad_b"]);
    assert_ne!(program, plain);
    assert_round_trip(&program);
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = "input größe: f32[2, 3]\ny = einsum(\"ij->i\", größe) * 10\noutput y\n";
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(' ', "\t"),
        clean.replace(' ', "\u{a0}"),
        clean.replace('\n', "  \n\n   "),
        clean.replace('\n', " # déjà “vu” (\n"),
        clean.replace('\n', ";"),
        clean.replace('"', "'"),
        clean.replace("(", "(\n  ").replace(", ", ", # why\n  ").replace(')', ",\n)").replace(']', ",]"),
        clean.replace(" * ", " \\\n  * "),
        clean.replace("f32", "float32").replace("10", "1_0.").replace("ij->i", " i j -> i "),
        clean.replace("output y\n", "output (y,)"),
    ];
    for variant in variants {
        assert_eq!(parse(&variant), parse(clean), "{variant:?}");
    }
}

#[test]
fn keywords_and_positions_mean_the_same() {
    let program = |call: &str| parse(&format!("input x: f32[2, 3]\nk = 1\noutput {call}"));
    assert_eq!(program("slice(x, 0, -1, 1)"), program("slice(axis=-k, stop=-1, x=x, start=None)"));
    assert_eq!(program("sum(x, None, True)"), program("sum(x, keepdims=True, axis=(1, 0))"));
    assert_eq!(program("transpose(x)"), program("transpose(x, axes=[-1, 0])"));
    assert_eq!(program("reshape(x, 6)"), program("reshape(x, shape=(2 * 3,))"));
    let listed = program("take(x, [[2], [-1]], 1)");
    let indices = listed.instruction(listed.outputs()[0]).operands[1];
    assert_eq!(
        listed.instruction(indices).op,
        Op::Constant(Constant::from_literals(DType::I64, &[2, 1], &[2, -1].map(Literal::Int)).unwrap())
    );
}

#[test]
fn long_programs_and_long_lines_need_no_stack() {
    let lines = "x = exp(x)\n".repeat(30_000);
    let program = parse(&format!("input x: f32[n]\n{lines}output {}x{}", "-".repeat(15_000), " + x".repeat(15_000)));
    assert_eq!(program.instructions().len(), 60_001);
    let specialized = program.specialize(&[(DType::F32, &[7])]).unwrap();
    assert_eq!(specialized.shape(program.outputs()[0]), [7]);
    assert_round_trip(&program);
    let deepest = parse(&format!("input x: f32\noutput {}x{}", "exp(".repeat(100), ")".repeat(100)));
    assert_eq!(deepest.instructions().len(), 101);
}

#[test]
fn damaged_text_is_an_error_or_a_sound_program() {
    let text: Vec<char> = EVERY_OPERATION.chars().collect();
    let (mut accepted, mut refused) = (0, 0);
    for at in 0..text.len() {
        for replacement in ["", ["é", "\"", "-", "99999999999999999999", "\n", ",", "0"][at % 7]] {
            let damaged: String =
                text[..at].iter().copied().chain(replacement.chars()).chain(text[at + 1..].to_vec()).collect();
            match damaged.parse::<BackendProgram>() {
                Ok(program) => {
                    assert_round_trip(&program);
                    accepted += 1;
                }
                Err(error) => {
                    assert!(error.to_string().contains("--> <program>:"), "{error}");
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
fn of_several_modes_in_a_row_the_last_counts() {
    let program = parse("input x: f32[]\noutput x");
    let twice =
        program.stabilize(Stability::ScaledMax).stabilize(Stability::LogspaceMax).stabilize(Stability::Unstable);
    assert_eq!(twice, program.stabilize(Stability::LogspaceMax));
}
