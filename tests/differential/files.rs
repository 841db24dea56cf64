//! File tests, and shrinking a failure to one.

use einjit::internal::selftest::{Case, INTERPRETER, Tally, in_child_process, shrink};
use einjit::{Op, ReduceOp, Specialized, Tensor};

use crate::search::search;
use crate::{files_in, targets};

#[test]
fn every_file_test_passes() {
    let files = files_in("tests/differential/cases");
    let output = crate::command::einjit().arg("selftest").args(&files).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && text.starts_with(&format!("{} programs match", files.len())), "{text}");
}

#[test]
fn a_case_is_the_same_after_it_is_written_and_read() {
    let facts = |input: &Tensor| (input.strides().to_vec(), input.as_ptr().addr() % 64, input.to_bytes().unwrap());
    let outcome = search(200, 0, |choices| {
        let case = Case::any(choices);
        if case.inputs().iter().map(Tensor::len).sum::<usize>() < 10_000 {
            targets::assert_round_trip(&case.program);
            let again = Case::parse(&case.file_test(), "case.ein").map_err(|error| error.to_string())?;
            let specialized = Specialized::of(case.program.clone()).unwrap();
            assert!(again.program == *specialized.program() && again.setup == case.setup, "{case}");
            assert!(again.inputs().iter().map(facts).eq(case.inputs().iter().map(facts)), "{case}");
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_bad_setting_is_named_with_its_line() {
    for (setting, cause) in [
        ("threads", "expected `#: setting = value`"),
        ("threads = 0", "`0` is no integer from 1 to 1024"),
        ("edge = left", "`edge = left` is no setting"),
        ("y.shift = 1", "`y` is no input"),
        ("x.strides = 1", "expected one stride for each of 2 axes"),
        ("x.strides = 60000000, 60000000", "may span at most"),
        ("x.elements = 1, 300", "300"),
        ("x.elements =", "1 element"),
    ] {
        let error = Case::parse(&format!("input x: u8[2, 3]\noutput x\n#: {setting}"), "bad.ein").err().expect(setting);
        assert!(error.message().starts_with("bad.ein:3: ") && error.message().contains(cause), "{error}");
    }
}

/// Stands for a compiler whose sums of more than 8 terms go wrong if the input is reversed and holds a 9.
fn faulty(case: &Case) -> Result<Tally, String> {
    let is_long_sum = |(_, instruction): (_, &einjit::Instruction)| match &instruction.op {
        Op::Reduce { op: ReduceOp::Sum, axes, .. } => {
            let shape = case.program.instruction(instruction.operands[0]).ty.shape().unwrap();
            axes.iter().any(|&axis| shape[axis] > 8)
        }
        _ => false,
    };
    let is_odd = |x: &Tensor| x.strides().contains(&-1) && x.to_vec::<f32>().unwrap().contains(&9.0);
    let fails = case.program.instructions().any(is_long_sum) && case.inputs().iter().any(is_odd);
    if fails { Err("the sum\nis wrong".into()) } else { Ok(Tally::default()) }
}

#[test]
fn a_failure_shrinks_to_what_it_needs() {
    let text = "input a: f32[40, 100]\ninput b: f32[100, 100]
        c = einsum('ik,kj->ij', exp(a), b)\nd = tanh(sum(c * a + 1, axis=1))\noutput d, c
        #: threads = 8\n#: a.shift = 1\n#: a.strides = 100, -1\n#: a.elements = 1, 4, 5, 6, 9, 7, 8";
    let small = shrink(&Case::parse(text, "large.ein").unwrap(), "it is wrong", INTERPRETER, &faulty);
    let expected = "# the sum\n# is wrong\ninput x0: f32[1, 9]\noutput0 = sum(x0, axis=1)\noutput output0\n\
        #: x0.strides = 100, -1\n#: x0.elements = 9.0\n";
    assert_eq!(small, expected);
    assert!(faulty(&Case::parse(&small, "small.ein").unwrap()).is_err());
}

/// Stands for a compiler whose reversed scans of more than 8 steps go wrong if their body has a `tanh`.
fn faulty_in_loops(case: &Case) -> Result<Tally, String> {
    let is_wrong = |instruction: &einjit::Instruction| match &instruction.op {
        Op::Loop(scan) if scan.is_reversed() && instruction.ty.shape().unwrap()[0] > 8 => {
            scan.body().nested_instructions().any(|each| each.op.name() == "tanh")
        }
        _ => false,
    };
    if case.program.nested_instructions().any(is_wrong) { Err("wrong".into()) } else { Ok(Tally::default()) }
}

#[test]
fn a_failure_within_a_loop_shrinks_too() {
    let text = "input x: f32[70, 6]\ninput w: f32[6, 6]\ninput h: f32[6]
        def step(carry, row):
            h, top = carry
            h = tanh(einsum('i,ij->j', h, w) + exp(row))
            return (h, maximum(top, max(h))), cumsum(h)
        (h, top), sums = scan(step, (h, 0.0), x, reverse=True)
        output top, sum(sums) + h";
    let small = shrink(&Case::parse(text, "large.ein").unwrap(), "wrong", INTERPRETER, &faulty_in_loops);
    let case = Case::parse(&small, "small.ein").unwrap();
    assert!(faulty_in_loops(&case).is_err());
    let computed = case.program.nested_instructions().filter(|instruction| !instruction.operands.is_empty());
    assert_eq!(Vec::from_iter(computed.map(|each| each.op.name())), ["scan", "result", "tanh"], "{small}");
    assert!(case.inputs().iter().all(|input| input.len() <= 9), "{small}");
}

#[test]
#[cfg_attr(not(unix), ignore = "only Unix can copy a process")]
fn a_crash_in_a_child_process_is_a_failure() {
    assert_eq!(in_child_process(|| std::process::abort()).unwrap_err(), "it crashes with signal 6");
    assert_eq!(in_child_process(|| Err("wrong".into())).unwrap_err(), "wrong");
}
