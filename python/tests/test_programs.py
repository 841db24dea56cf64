"""`Program`, `compile` and `explain`."""

from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

LAYER = """
input x: f64[batch, 4]
param w: f64[4, 3]
y = maximum(einsum("bi,io->bo", x, w), 0)
total = sum(y)
output y, total
"""
SQUARES = "param w: f64[3]\nloss = sum(w * w)\noutput loss"
X, W = integers(5, 4), integers(4, 3)


def test_text_round_trips() -> None:
    program = einjit.Program.parse(LAYER)
    assert einjit.Program.parse(str(program)) == program
    assert program != einjit.Program.parse(SQUARES)
    assert (program.input_names, program.output_names) == (["x", "w"], ["y", "total"])


def test_a_parse_error_shows_its_line() -> None:
    with pytest.raises(einjit.ParseError, match=r"y = x \+ \* 2"):
        einjit.Program.parse("input x: f32[2]\ny = x + * 2\noutput y")


def test_transforms_make_new_programs() -> None:
    program = einjit.Program.parse(SQUARES)
    derived = program.stabilize("logspace_max").value_and_grad(["w"])
    assert (program.output_names, derived.output_names) == (["loss"], ["loss", "grad_w"])
    assert einjit.Program.parse(str(derived)) == derived != program.value_and_grad(["w"])
    with pytest.raises(einjit.InputError, match="logspace"):
        program.stabilize("logspace")
    with pytest.raises(einjit.InputError, match="`v`"):
        program.value_and_grad(["v"])
    with pytest.raises(einjit.DTypeError, match="list"):
        program.value_and_grad("w")


def test_the_forward_and_backward_pair_takes_any_cotangents() -> None:
    forward, backward = einjit.Program.parse(LAYER).forward_backward(["w", "x"], [X + 0.25, W])
    assert backward.input_names[-2:] == ["cotangent_y", "cotangent_total"]
    y, total, *saved = einjit.compile(forward, [X + 0.25, W])([X + 0.25, W])
    product = (X + 0.25) @ W
    assert_identical(y, np.maximum(product, 0))
    assert total == y.sum()
    arguments = [X + 0.25, W, *saved, integers(5, 3), np.float64(2)]
    grad_w, grad_x = einjit.compile(backward, arguments)(arguments)
    passed = (integers(5, 3) + 2) * np.heaviside(product, 0.5)
    assert_identical(grad_w, (X + 0.25).T @ passed)
    assert_identical(grad_x, passed @ W.T)


def test_the_pair_needs_inputs_only_for_named_extents() -> None:
    assert einjit.Program.parse(SQUARES).forward_backward(["w"])[1].output_names == ["grad_w"]
    with pytest.raises(einjit.InputError, match="pass inputs"):
        einjit.Program.parse(LAYER).forward_backward(["w"])
    with pytest.raises(einjit.InputError, match="`v`"):
        einjit.Program.parse(SQUARES).forward_backward(["v"])


@pytest.mark.parametrize("backend", [None, "jit", "interpreter"])
def test_a_compiled_program_takes_other_values_and_strides(backend: str | None) -> None:
    run = einjit.compile(einjit.Program.parse(LAYER), [X, W], backend=backend, threads=2)
    for x in (X, X + 1, np.asfortranarray(X), X[::-1], X.astype(X.dtype.newbyteorder()), X.tolist(), X):
        y, total = run((x, W))
        assert_identical(y, np.maximum(np.array(x) @ W, 0))
        assert isinstance(total, np.ndarray)
        assert_identical(total, y.sum())
    assert run.report["backend"] == (backend or "jit")


def test_an_output_that_is_an_input_is_copied() -> None:
    result = einjit.compile(einjit.Program.parse("input x: f64[5, 4]\noutput x"), [X.T.copy().T])([X])
    assert_identical(result, X)
    assert result.flags.owndata and not np.shares_memory(result, X)


def test_the_report() -> None:
    report = einjit.compile(einjit.Program.parse(LAYER), [X, W], threads=1).report
    assert (report["device"], report["threads"], report["fallback"]) == ("cpu", 1, None)
    assert report["isa"] in ("baseline", "avx2", "avx512")
    assert report["kernels"] > 0 and report["peak_bytes"] >= 0 and report["compile_seconds"] > 0


@pytest.mark.parametrize(
    ("inputs", "kind", "words"),
    [
        ([X[:2], W], einjit.InputError, r"f64\[2, 4\].*f64\[5, 4\]"),
        ([X, np.float32(W)], einjit.DTypeError, "f32"),
        ([X], einjit.InputError, "number of inputs"),
        (X, einjit.DTypeError, "list or tuple"),
    ],
)
def test_other_inputs_are_refused(inputs: Any, kind: type[Exception], words: str) -> None:
    run = einjit.compile(einjit.Program.parse(LAYER), [X, W])
    with pytest.raises(kind, match=words):
        run(inputs)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "llvm"}, "interpreter"),
        ({"device": "tpu"}, "tpu"),
        ({"threads": 0}, "threads"),
        ({"memory_limit": -1}, "memory_limit"),
    ],
)
def test_bad_options_are_refused(options: dict[str, Any], words: str) -> None:
    with pytest.raises(einjit.InputError, match=words):
        einjit.compile(einjit.Program.parse(LAYER), [X, W], **options)


def test_a_bad_index_is_an_index_error() -> None:
    program = einjit.Program.parse("input x: f64[3]\ninput i: i64[2]\ny = take(x, i, axis=0)\noutput y")
    x = [10.0, 20, 30]
    run = einjit.compile(program, [x, [0, 0]])
    with pytest.raises(IndexError, match=r"7.*3") as caught:
        run([x, [0, 7]])
    assert isinstance(caught.value, einjit.Error)
    assert_identical(run([x, [-1, 0]]), np.array([30.0, 10]))


def test_a_result_that_numpy_cannot_hold_is_refused() -> None:
    with pytest.raises(einjit.DTypeError, match="bf16"):
        einjit.compile(einjit.Program.parse('input x: f64[]\ny = cast(x, "bf16")\noutput y'), [1.0])


def test_a_fallback_warns_unless_it_is_forbidden(monkeypatch: pytest.MonkeyPatch) -> None:
    program, inputs = einjit.Program.parse(SQUARES), [[1.0, 2, 3]]
    try:
        einjit.compile(program, inputs, device="gpu")
    except einjit.UnsupportedError:
        pass
    else:
        pytest.skip("needs a device that is missing, but this machine has a GPU")
    monkeypatch.delenv("EINJIT_FALLBACK")
    with pytest.raises(einjit.UnsupportedError):
        einjit.compile(program, inputs, device="gpu", fallback=False)
    with pytest.warns(RuntimeWarning, match="interpreter"):
        run = einjit.compile(program, inputs, device="gpu")
    assert run(inputs) == 14
    assert run.report["backend"] == "interpreter" and "gpu" in run.report["fallback"]


def test_explain_binds_extents() -> None:
    program = einjit.Program.parse(LAYER)
    assert "f64[5, 4]" in einjit.explain(program, [X, W], emit="ir")
    with pytest.raises(einjit.InputError, match="batch"):
        einjit.explain(program)
    with pytest.raises(einjit.InputError, match="bytecode"):
        einjit.explain(program, [X, W], emit="bytecode")


def test_explain_shows_each_stage() -> None:
    program = einjit.Program.parse(SQUARES)
    run = einjit.compile(program, [np.ones(3)])
    texts = {stage: einjit.explain(program, emit=stage) for stage in ("ir", "plan", "clif", "asm")}
    assert len(set(texts.values())) == 4
    assert "block0" in texts["clif"]
    assert run.explain() == texts["plan"]
