//! What bad programs and bad inputs are told.

use einjit_ir::ErrorKind::{self, Index, Syntax, Type, Value};
use einjit_ir::{BackendProgram, Builder, DType, Error, Op, Role, Semiring, TensorType, UnaryOp};

const HEAD: &str = "input a: f32[2, 5]\ninput b: f32[3, 4]\ninput index: i8[n]\n";

#[test]
fn a_mismatched_label_is_pointed_at() {
    let text = format!("{HEAD}y = einsum(\"ij,jk->ik\", a, b)\noutput y");
    let error = BackendProgram::parse_named(&text, "model.ein").unwrap_err();
    let expected = r#"label `j` is 5 in `a` but 3 in `b`
 --> model.ein:4:14
  |
4 | y = einsum("ij,jk->ik", a, b)
  |              ^ ^ a: f32[2, 5], b: f32[3, 4]"#;
    assert_eq!(error.to_string(), expected);
    assert_eq!(error.line_and_column(), Some((4, 14)));
}

#[test]
fn each_mistake_names_its_cause_and_line() {
    let too_deep = format!("y = {}a{}", "(".repeat(101), ")".repeat(101));
    let cases: &[(&str, ErrorKind, &str)] = &[
        ("y = a + exp(b)", Value, "axis -1 is 5 in `a` but 4 in `exp(b)`"),
        ("y = einsum('ii', a)", Value, "label `i` is both 2 and 5 in `a`"),
        ("y = einsum('i,jk', a, b)", Value, "the term `i` has 1 label, but `a` has 2 axes"),
        ("y = einsum('ij->ik', a)", Value, "the output label `k` is in no operand"),
        ("y = einsum('ij,jk', a)", Value, "2 terms, but the einsum has 1 operand"),
        ("y = einsum('ij→i', a)", Value, "write `->` for `→`"),
        ("y = einsum('ij—>i', a)", Syntax, "write `-` for `—`"),
        ("y = einsum('ij⇒i', a)", Value, "write `->` for `⇒`"),
        ("y = einsum('...→', a)", Syntax, "write `->` for `→`"),
        ("y = einsum('“ij”', a)", Value, "`“` counts as a label"),
        ("y = einsum('ij\u{200b}', a)", Value, "U+200B counts as a label"),
        ("y = einsum('ij’, a)", Syntax, "no closing `'` on its line; write `'` for `’`"),
        ("y ← a", Syntax, "write `=` instead"),
        ("y = exp（a）", Syntax, "write `(` instead"),
        ("größe = a; y = gro\u{308}ße", Value, "an accent is a character of its own"),
        ("input c: flaot32", Type, "did you mean `float32`?"),
        ("y = einsum('i..', a)", Syntax, "not part of one `...`"),
        ("y = einsum('ij>i', a)", Syntax, "not part of one `->`"),
        ("y = einsum('...,...', a, b)", Value, "expand to `AB,AB->AB`"),
        ("y = einsum('ij,kl', a, b, path=[(0, 2)])", Value, "position 2 from a list of 2 arrays"),
        ("y = einsum('ij,kl', a, b, path=[(1, 1)])", Value, "position 1 twice"),
        ("y = einsum('ij,kl', a, b, path=[(1,)])", Value, "leaves 2 arrays"),
        ("y = einsum('ij', a * 1j, semiring='max')", Type, "the max semiring takes real floating-point"),
        ("y = einsum('ij', a, semiring='lgo')", Value, "did you mean `log`?"),
        ("y = einsum(“ij”, a)", Syntax, "unexpected character `“`; write `\"` instead"),
        ("y = sofmax(a, 1)", Value, "did you mean `softmax`?"),
        ("y = idnex", Value, "did you mean `index`?"),
        ("y = sum(a, keepdim=True)", Value, "did you mean `keepdims`?"),
        ("y = sum(a, keepdims=true)", Value, "did you mean `True`?"),
        ("y = sum(a, 2)", Value, "axis 2 is out of range for 2 axes"),
        ("y = sum(a, (1, -1))", Value, "axis 1 is listed twice"),
        ("y = sum(a, 0, axis=1)", Type, "`axis` is given twice"),
        ("y = sum(a) / n", Value, "`n` is an extent"),
        ("y = max(a, a)", Type, "`maximum` compares two arrays"),
        ("y = max(slice(a, 0, 0, 1), 1)", Value, "`max` of nothing"),
        ("y = softmax(a)", Type, "needs the argument `axis`"),
        ("y = exp(a, b)", Type, "`exp` takes 1 argument"),
        ("y = reshape(a, (3, -1))", Value, "cannot reshape the 10 elements of `a` to [3, -1]"),
        ("y = reshape(a, (-1, -1))", Value, "only one -1"),
        ("y = reshape(a, (m, -1))", Value, "unknown extent `m`"),
        ("y = broadcast_to(a, (4, 5))", Value, "`a` does not broadcast to [4, 5]"),
        ("y = broadcast_to(a, (1073741824, 1073741824, 2, 5))", Value, "too big"),
        ("y = transpose(a, (0, 0))", Value, "each of 2 axes once"),
        ("y = concat([a, b], 0)", Value, "axis 1 is 5 in `a` but 4 in `b`"),
        ("y = stack([], 0)", Value, "at least one operand"),
        ("y = take(a, b, 0)", Type, "must be integers, not f32"),
        ("y = take_along_axis(a, index, 0)", Value, "equal ranks"),
        ("y = scatter_add(a, [0], b, 0)", Value, "`b` does not broadcast to [1, 5]"),
        ("y = select(a, 1, -6)", Index, "index -6 is out of range for an axis of extent 5"),
        ("y = index + 128", Value, "128 does not fit the type i8"),
        ("y = -(a < 0)", Type, "`-` takes numbers, not bool"),
        ("y = a * 1j < 0", Type, "`<` takes real operands, not c64"),
        ("y = 0 < a < 1", Syntax, "do not chain"),
        ("y = a ** 2", Syntax, "`**` is not supported"),
        ("y = a[0]", Syntax, "index with `select`"),
        ("y = exp(a", Syntax, "never closed"),
        ("y = a +", Syntax, "expected an expression, found the end of the line"),
        ("y = 1.2.3", Syntax, "not a number"),
        ("inf = a", Syntax, "reserved"),
        ("inptu c: f32[]", Value, "did you mean `input`?"),
        ("input c: f33[]", Type, "did you mean `f32`?"),
        ("input a: f32[]", Value, "declared twice"),
        ("const c: i64[3] = [1, 2]", Value, "has 3 elements, but this has 2"),
        ("const c: i64[1, 2] = [[1], [2]]", Value, "nest as [2, 1]"),
        ("const c: i64[3] = [[1], [2, 3]]", Value, "expected a list of 1"),
        ("const c: i64[] = 0.5", Value, "0.5 does not fit"),
        ("transform value_and_grad(a)", Value, "needs a scalar output"),
        (&too_deep, Syntax, "more than 100 deep"),
    ];
    for &(line, kind, words) in cases {
        let error = format!("{HEAD}{line}\noutput a").parse::<BackendProgram>().expect_err(line);
        assert!(error.message().contains(words), "{line}: {error}");
        assert_eq!((error.kind(), error.line_and_column().map(|(line, _)| line)), (kind, Some(4)), "{error}");
    }
    for empty in ["", "\n\n", HEAD] {
        assert!(empty.parse::<BackendProgram>().unwrap_err().to_string().contains("has no output"));
    }
}

#[test]
fn text_over_a_limit_is_refused_briefly() {
    let ones = |count| "1,".repeat(count);
    let cases = [
        (" ".repeat(BackendProgram::MAX_TEXT_BYTES), "limit of 64 MiB"),
        (format!("y = [{}]", ones(8_000_000)), "limit of 16000000 names, numbers and symbols"),
        (format!("y = {}a", "-".repeat(999_998)), "limit of 1000000 operations"),
        (format!("y = stack([{}])", ones(250_001)), "`stack` is over the limit of 250000 operands"),
        (format!("y = einsum('', {})", ones(250_001)), "`einsum` is over the limit of 250000 operands"),
        (format!("input y: f32[{}]", ones(1025)), "over the limit of 1024"),
        (format!("input y: f32[{}]; y = {}y", ones(1024), "-".repeat(900_000)), "limit of 32000000 axes"),
        (format!("y = {}", "z".repeat(200_000)), "zzz...\n --> <program>:4:5"),
    ];
    for (line, words) in cases {
        let refusal =
            format!("{HEAD}{line}\noutput a").parse::<BackendProgram>().map(drop).expect_err(words).to_string();
        assert!(refusal.contains(words) && refusal.len() < 1000, "{refusal:.1000}");
    }
    let at_the_limits = format!("{HEAD}y = stack([{}]); output {}a", "a,".repeat(250_000), "-".repeat(999_996));
    assert_eq!(at_the_limits.parse::<BackendProgram>().unwrap().instructions().len(), 1_000_000);
}

#[test]
fn gradients_are_checked_when_asked_for() {
    let program: BackendProgram = format!("{HEAD}output sum(a)").parse().unwrap();
    let refusal = |program: &BackendProgram, names: &[&str]| program.value_and_grad(names).unwrap_err().to_string();
    assert_eq!(refusal(&program, &["A"]), "unknown input `A`; did you mean `a`?");
    assert!(refusal(&program, &["index"]).contains("`index` is i8[n]"));
    assert!(refusal(&program, &["a", "a"]).contains("twice"));
    assert!(refusal(&program, &[]).contains("at least one"));
    assert!(refusal(&program.value_and_grad(&["a"]).unwrap(), &["b"]).contains("this one has 2"));
    assert!(
        refusal(&format!("{HEAD}output sum(index)").parse().unwrap(), &["a"]).contains("real floating-point output")
    );
}

#[test]
fn specializing_points_at_the_deferred_check() {
    let program: BackendProgram = "input a: f32[n, 2]\ninput b: f32[m, n]\ny = a + b\noutput y".parse().unwrap();
    let refusal = |a: (DType, &[usize]), b: &[usize]| {
        let error = program.specialize(&[a, (DType::F32, b)]).unwrap_err();
        (error.kind(), error.line_and_column().unwrap().0, error.message().to_owned())
    };
    let declared = "`a` is declared as f32[n, 2], but the array is";
    assert_eq!(refusal((DType::F64, &[2, 2]), &[2, 2]), (Type, 1, format!("{declared} f64[2, 2]")));
    assert_eq!(refusal((DType::F32, &[2, 3]), &[2, 2]), (Value, 1, format!("{declared} f32[2, 3]")));
    assert_eq!(refusal((DType::F32, &[2]), &[2, 2]), (Value, 1, format!("{declared} f32[2]")));
    assert_eq!(refusal((DType::F32, &[2, 2]), &[2, 3]), (Value, 2, "`n` is 2 in `a` but 3 in `b`".into()));
    let broadcast = "shapes do not broadcast: axis -2 is 2 in `a` but 5 in `b`";
    assert_eq!(refusal((DType::F32, &[2, 2]), &[5, 2]), (Value, 3, broadcast.into()));
    assert!(refusal((DType::F32, &[2, 2]), &[usize::MAX, 2]).2.contains("too big"));
    assert_eq!(program.specialize(&[]).unwrap_err().to_string(), "the program takes 2 inputs (a, b), but got 0");
}

#[test]
fn a_derived_program_keeps_places_and_output_names() {
    let original: BackendProgram = "input x: f32\n\ny = exp(x)\noutput y".parse().unwrap();
    let mut builder = Builder::deriving(&original);
    let x = builder.declare("x", Role::Input, TensorType::scalar(DType::F32)).unwrap();
    builder.set_origin(original.outputs()[0]);
    let y = builder.push(Op::Unary(UnaryOp::Log), &[x]).unwrap();
    let derived = builder.finish(&[y]).unwrap();
    assert_eq!(derived.locate(y, Error::index_out_of_range(7, 3)).line_and_column(), Some((3, 5)));
    assert_eq!(derived.output_names(), ["y"]);
}

#[test]
fn a_lone_einsum_lists_its_operands() {
    let types = [TensorType::new(DType::I8, [2, 5]), TensorType::new(DType::F64, [3])];
    assert_eq!(
        BackendProgram::einsum("ij,j", &types, Semiring::Sum, None).unwrap_err().to_string(),
        "label `j` is 5 in `operand0` but 3 in `operand1` (operand0: i8[2, 5], operand1: f64[3])"
    );
}
