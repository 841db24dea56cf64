//! Functions, tuples and loops in text and in the builder: what they mean, and what their mistakes are told.

mod common;

use common::{assert_round_trip, parse};
use einjit_ir::ErrorKind::{self, Syntax, Type, Value};
use einjit_ir::{BackendProgram, Builder, DType, Error, Op, ScanOptions, Specialized, TensorType};

const FILTER: &str = "input start: f32[k]
param move: f32[k, k]
input evidence: f32[steps, k]
def step(state, row):
    state = einsum(\"i,ij->j\", state, move) * row
    return state / sum(state), log(sum(state))
last, logs = scan(step, start, evidence)
output total = sum(logs)
";

/// Every kind of loop and every operation that came with them. The fuzzer starts from it too.
const EVERY_LOOP: &str = include_str!("../../fuzz/seeds/text/loops.ein");

fn output_types(program: &BackendProgram) -> Vec<String> {
    program.outputs().iter().map(|&output| program.instruction(output).ty.to_string()).collect()
}

#[test]
fn text_and_the_builder_make_the_same_scan() -> Result<(), Error> {
    let mut builder = Builder::new();
    let start = builder.input("start", TensorType::new(DType::F32, ["k"]))?;
    let matrix = builder.param("move", TensorType::new(DType::F32, ["k", "k"]))?;
    let evidence = builder.input("evidence", TensorType::new(DType::F32, ["steps", "k"]))?;
    let (_, logs) = builder.scan(&[start], &[evidence], ScanOptions::default(), |b, state, row| {
        let moved = b.einsum("i,ij->j", &[state[0], matrix])?;
        let state = b.multiply(moved, row[0])?;
        let total = b.sum(state, None, false)?;
        let (next, total) = (b.divide(state, total)?, b.sum(state, None, false)?);
        Ok((vec![next], vec![b.log(total)?]))
    })?;
    assert_eq!(builder.ty(logs[0]).to_string(), "f32[steps]");
    let total = builder.sum(logs[0], None, false)?;
    assert_eq!(builder.finish_named(&[("total", total)])?, parse(FILTER));
    Ok(())
}

#[test]
fn loops_print_as_text_that_parses_back() {
    let shapes: [&[usize]; 3] = [&[3], &[3, 3], &[40, 3]];
    for text in [FILTER, EVERY_LOOP] {
        let program = parse(text);
        assert_round_trip(&program);
        let specialized = program.specialize(&shapes.map(|shape| (DType::F32, shape))).unwrap();
        assert_round_trip(specialized.program());
        assert_round_trip(&specialized.jvp(&["start", "move"]).unwrap());
        assert_round_trip(&specialized.vmap(&[Some(1), None, Some(0)], 5).unwrap());
    }
    for mode in einjit_ir::Stability::ALL {
        let program = parse(FILTER).stabilize(*mode).value_and_grad(&["move"]).unwrap();
        assert_round_trip(program.specialize(&shapes.map(|shape| (DType::F32, shape))).unwrap().program());
    }
}

#[test]
fn layout_and_comments_do_not_matter() {
    let commented = FILTER.replace(":\n    ", ":  # return\n\n  # def\n").replace("row\n", "row\n \t\n\n");
    for variant in [
        FILTER.replace('\n', "\r\n"),
        FILTER.replace('\n', "\r"),
        FILTER.replace("    ", "\t"),
        FILTER.replace("    ", ""),
        FILTER.replace('\n', "; "),
        FILTER.replace(":\n    ", ": "),
        FILTER.replace("(state, row)", "(\n  state,\n  row,\n)"),
        FILTER.replace("return ", "return \\\n"),
        FILTER.replace("return ", "return(\n").replace("(state))\n", "(state)),\n)\n"),
        FILTER.replace("last, logs", "(last, logs)"),
        FILTER.replace("last, logs", "last, logs,"),
        FILTER.replace("step, start, evidence", "xs=evidence, init=start, step=step, length=None, reverse=False"),
        commented.replace('\n', "\r\n"),
        commented,
    ] {
        assert_eq!(parse(&variant), parse(FILTER), "{variant}");
    }
}

#[test]
fn the_new_words_are_still_names() {
    for word in ["def", "return", "scan", "while_loop", "argmax", "cumsum", "result", "step", "condition", "carry"] {
        let named = |name: &str| {
            parse(&format!(
                "input {name}: f32[3]\ny = -{name}\n{name} = {name} * y\n{name}, y = y, {name}
                 def twice(x):\n{name} = x + x\nreturn {name}\noutput z = twice({name}) + cumsum(y) + argmax(y)"
            ))
        };
        let [program, plain] = [word, "plain"].map(named);
        assert!(program.instructions().eq(plain.instructions()), "{word}");
        assert_round_trip(&program);
    }
}

#[test]
fn a_call_is_its_statements_written_out() {
    let head = "input x: f32[3]\ninput w: f32[3]\n";
    for (with_calls, written_out) in [
        ("def f(a): return a * w\noutput y = f(f(x))", "output y = x * w * w"),
        ("def f(x): w = -x; return w\noutput y = f(w) + w", "output y = -w + w"),
        ("def f(): return w\nw = exp(x)\noutput y = f()", "output y = exp(x)"),
        ("def f(): return w\ndef g(w): return f() + w\noutput y = g(x)", "output y = w + x"),
        ("def f(a):\ndef g(b): return a - b\nreturn g(w)\noutput y = f(x)", "output y = x - w"),
        ("def exp(a): return a * 2\noutput y = exp(x)", "output y = x * 2"),
        ("def f(a, n): return sum(a, axis=n)\noutput y = f(x, 0)", "output y = sum(x, axis=0)"),
        ("def f(p): a, (b, c) = p; return c, a\nu, v = f((x, (None, w)))\noutput y = u / v", "output y = w / x"),
        ("x, w = w, x\noutput y = x - w", "output y = w - x"),
        ("both = x, w\noutput y = stack(both)", "output y = stack([x, w])"),
    ] {
        let [program, expected] = [with_calls, written_out].map(|text| parse(&format!("{head}{text}")));
        assert_eq!(program, expected, "{with_calls}");
    }
}

#[test]
fn results_have_the_structure_and_the_types_of_the_step() {
    let program = parse(
        "input x: f16[n, 3]\ninput i: i8[n]
         def step(carry, rows):
             (total, count), nothing = carry
             a, b = rows
             return ((total + sum(a), count + b), None), (a > 0, (None, a), b)
         ((total, count), _), (signs, (_, sums), wrapped) = scan(step, ((0, 0), None), (x, i), summed=2)
         output total, count, signs, sums, wrapped",
    );
    assert_eq!(output_types(&program), ["f16[]", "i8[]", "bool[n, 3]", "f16[3]", "i8[]"]);
    let counted = parse("input x: f32[n]\ndef f(c, _): return c, c\n_, y = scan(f, x, length=n)\noutput y");
    assert_eq!(output_types(&counted), ["f32[n, n]"]);
}

const HEAD: &str = "input a: f32[4, 3]\ninput b: f32[5]\ninput c: f32[3]\ninput i: i32[3]
def keep(s, x): return s, x\ndef same(s): return s\ndef always(s): return True\n";

/// Each mistake has a `§` where its error points.
#[test]
fn each_mistake_names_its_cause_and_place() {
    let cases: &[(&str, ErrorKind, &str)] = &[
        ("def f(s, x): return s + x, None\ny = §scan(f, i, a)", Type, "`i` is i32[3], but a step makes it f64[3]"),
        ("def f(s, x): return sum(s), None\ny = §scan(f, c, a)", Value, "makes it f32[]; a carry keeps its shape"),
        ("def f(s, x): return s + x, None\ny = §scan(f, 0.0, a)", Value, "f32[], but a step makes it f32[3]"),
        (
            "def f(s, x): return §(s, s), None\ny = scan(f, c, a)",
            Type,
            "starts as array, but a step makes it (array, array)",
        ),
        ("def f(s, x): return §None, x\ny = scan(f, 0, a)", Type, "starts as array, but a step makes it None"),
        ("def f(s, x): return §s\ny = scan(f, c, a)", Type, "returns its carry and one more result"),
        ("def f(s, x): return §s, x, x\ny = scan(f, c, a)", Type, "returns its carry and one more result"),
        ("def f(s, x): return §s + b, x\ny = scan(f, c, a)", Value, "3 in `s` but 5 in `b`"),
        ("y = §scan(keep, c, (a, b))", Value, "`b` has 5 rows but `a` has 4"),
        ("y = §scan(keep, c, a, length=5)", Value, "`a` has 4 rows, but the length of the scan is 5"),
        ("y = §scan(keep, c, sum(a))", Value, "has no axes"),
        ("y = §scan(keep, c)", Value, "a scan without rows needs a `length`"),
        ("y = §scan(keep, c, length=-1)", Value, "cannot be negative"),
        ("y = §scan(keep, c, length=m)", Value, "unknown extent `m`"),
        ("y = §scan(keep, c, a, summed=2)", Value, "`summed` is 2, but the step gives 1 array"),
        ("y = scan(keep, c, a, summed=§-1)", Value, "cannot be negative"),
        ("y = scan(keep, c, a, §revers=True)", Value, "did you mean `reverse`?"),
        ("y = scan(§a, c, a)", Type, "expected a function from a `def`, found an array"),
        ("y = scan(§kep, c, a)", Value, "did you mean `keep`?"),
        ("y = §scan(same, c, a)", Type, "`same` takes 1 argument, but gets 2"),
        ("y = scan(keep, c, a)\nz = exp(§y)", Type, "found a list"),
        ("§s, t, u = scan(keep, c, a)", Type, "takes a tuple of 3, but gets one of 2"),
        ("§s, t = a", Type, "gets no tuple"),
        ("s, §1 = a, b", Syntax, "only names and tuples of them"),
        ("def f(s): return s > 0\ny = §while_loop(f, same, c)", Value, "must be one bool, but it is bool[3]"),
        ("def f(s): return sum(s)\ny = §while_loop(f, same, c)", Value, "must be one bool, but it is f32[]"),
        ("def f(s): return s / 2\ny = §while_loop(always, f, i)", Type, "a carry keeps its element type"),
        ("def f(s): return §s, s\ny = while_loop(always, f, c)", Type, "makes it (array, array)"),
        ("def §f(s):\n    t = s", Syntax, "`f` has no `return` to end it"),
        ("def §f(s):\n    def g(t):\n    return s", Syntax, "`f` has no `return` to end it"),
        ("def f(s)§\n    return s", Syntax, "expected `:`"),
        ("def f(s, §s): return s", Syntax, "the parameter `s` is listed twice"),
        ("§return a", Syntax, "this `return` ends no `def`"),
        ("def f(s):\n    §input z: f32\n    return s\ny = f(a)", Syntax, "`input` cannot stand within a `def`"),
        ("def f(s): t = s; return t\ny = f(a) + §t", Value, "unknown name `t`"),
        ("def f(s): return §f(s)\ny = f(a)", Value, "call each other more than 16 deep"),
        ("def f(s, x): return §scan(f, s, length=2)\ny = scan(f, c, a)", Value, "loops nest more than 8 deep"),
        ("y = same(§s=a)", Type, "takes its arguments by position"),
        ("y = same(§same)", Type, "found a function"),
        ("y = §sme(a)", Value, "did you mean `same`?"),
        ("y = §argmax(a * 1j)", Type, "`argmax` takes real"),
        ("y = §argmin(slice(a, 0, 0, 1), axis=1)", Value, "`argmin` of nothing"),
        ("y = §argmax(a, axis=2)", Value, "axis 2 is out of range"),
        ("y = §cummax(a * 1j)", Type, "`cummax` takes real"),
        ("y = §cumsum(a, axis=-3)", Value, "axis -3 is out of range"),
    ];
    let mismatch = |&(marked, kind, words): &(&str, ErrorKind, &str)| {
        let text = format!("{HEAD}{marked}\noutput a");
        let before = &text[..text.find('§').unwrap()];
        let place = (before.split('\n').count(), before.rsplit('\n').next().unwrap().len() + 1);
        let error = text.replace('§', "").parse::<BackendProgram>().err();
        let is_right = |error: &Error| {
            (error.kind(), error.line_and_column()) == (kind, Some(place)) && error.to_string().contains(words)
        };
        let told = error.as_ref().map(|error| format!("{:?}: {error}", error.kind()));
        (!error.as_ref().is_some_and(is_right)).then(|| format!("{marked}\n{}\n", told.unwrap_or_default()))
    };
    let mismatches: String = cases.iter().filter_map(mismatch).collect();
    assert!(mismatches.is_empty(), "{mismatches}");
}

#[test]
fn mistakes_in_named_extents_wait_for_the_shapes() {
    let head = "input s: f32[k]\ninput a: f32[n, j]\ninput b: f32[m]\ndef f(s, x):\np, q = x\n";
    for (step, [k, n, j, m], line, words) in [
        ("s + q", [2, 4, 2, 5], 7, "`b` has 5 rows but `a` has 4"),
        ("s + p", [2, 4, 3, 4], 6, "2 in `s` but 3 in `p`"),
        ("s + p", [1, 4, 3, 4], 7, "a carry keeps its shape"),
    ] {
        let program = parse(&format!("{head}return {step}, None\ny, _ = scan(f, s, (a, b))\noutput y"));
        let shapes: [&[usize]; 3] = [&[k], &[n, j], &[m]];
        let error = program.specialize(&shapes.map(|shape| (DType::F32, shape))).unwrap_err();
        assert!(error.message().contains(words) && error.line_and_column().unwrap().0 == line, "{error}");
    }
}

#[test]
fn text_that_would_grow_without_bound_is_refused() {
    let doubling = |first: &str, next: &dyn Fn(usize) -> String, last: &str| {
        let text = format!("input x: f32\n{first}\n{}{last}", String::from_iter((1..15).map(next)));
        text.parse::<BackendProgram>().unwrap_err().to_string()
    };
    let tuples = doubling("t = x, x", &|_| "t = t, t, t\n".into(), "output x");
    assert!(tuples.contains("a tuple is over the limit of 10000 items"), "{tuples}");
    let call = |n: usize| format!("def f{n}(a): return f{0}(f{0}(f{0}(f{0}(a))))\n", n - 1);
    let calls = doubling(&format!("def f0(a): {}return a", "\n".repeat(1000)), &call, "output f14(x)");
    assert!(calls.contains("with its calls written out is over the limit"), "{calls}");
}

#[test]
fn a_failed_loop_leaves_the_builder_as_it_was() -> Result<(), Error> {
    let mut builder = Builder::new();
    let x = builder.input("x", TensorType::new(DType::F32, [4]))?;
    let before = builder.clone().finish(&[x])?;
    let declares = builder.scan(&[], &[x], ScanOptions::default(), |builder, _, _| {
        Ok((vec![], vec![builder.input("w", TensorType::new(DType::F32, [2]))?]))
    });
    assert!(declares.unwrap_err().message().contains("declared within a loop"));
    let forgets = builder.scan(&[x], &[x], ScanOptions::default(), |_, _, _| Ok((vec![], vec![])));
    assert!(forgets.unwrap_err().message().contains("takes 1 array as its carry, but gives 0"));
    let mut calls = 0;
    let condition = |builder: &mut Builder, _: &[_]| {
        calls += 1;
        Ok(builder.scalar(1.0, if calls == 1 { DType::Bool } else { DType::F32 }))
    };
    assert_eq!(builder.clone().while_loop(&[x], condition, |_, x| Ok(x.to_vec())).unwrap_err().kind(), Type);
    assert_eq!(builder.finish(&[x])?, before);
    Ok(())
}

#[test]
fn a_loop_is_no_array() -> Result<(), Error> {
    let mut builder = Builder::new();
    let x = builder.input("x", TensorType::new(DType::F32, [4]))?;
    let (_, ys) = builder.scan(&[], &[x], ScanOptions::default(), |_, _, row| Ok((vec![], row.to_vec())))?;
    let whole = builder.instruction(ys[0]).operands[0];
    assert!(matches!(builder.instruction(whole).op, Op::Loop(_)));
    for error in [builder.abs(whole).unwrap_err(), builder.finish(&[whole]).unwrap_err()] {
        assert!(error.message().contains("a loop is no array"), "{error}");
    }
    Ok(())
}

#[test]
fn transforms_name_what_they_cannot_do() {
    let text = "input x: f32[3]\ndef small(y): return sum(y) < 9\ndef grow(y): return y * 2
        y = while_loop(small, grow, x)\noutput sum(y)";
    let error = Specialized::of(parse(text).value_and_grad(&["x"]).unwrap()).unwrap_err();
    assert!(error.message().contains("cannot pass back through `while_loop`"), "{error}");
    assert_eq!(error.line_and_column(), Some((4, 13)));

    let program = Specialized::of(parse(text)).unwrap();
    for (error, words) in [
        (program.vmap(&[None, None], 2), "takes 1 input, but `in_axes` has 2"),
        (program.vmap(&[Some(2)], 2), "the batch cannot be its axis 2"),
        (program.vmap(&[Some(0)], usize::MAX), "too big"),
        (program.jvp(&["y"]), "`y`"),
    ] {
        assert!(error.as_ref().unwrap_err().to_string().contains(words), "{error:?}");
    }
}
