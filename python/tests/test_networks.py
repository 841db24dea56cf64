"""`contract_path` and `contract_expression`."""

import io
import json
import math
import re
from typing import Any

import numpy as np
import opt_einsum
import pytest
from helpers import assert_identical, integers

import einjit

CHAIN = ("ij,jk,kl->il", (20, 30), (30, 40), (40, 2))


def test_the_path_of_a_chain_and_its_cost() -> None:
    path, info = einjit.contract_path(*CHAIN, shapes=True)
    assert [sorted(step) for step in path] == [[1, 2], [0, 1]]
    assert info.log2_multiply_adds == pytest.approx(math.log2(30 * 40 * 2 + 20 * 30 * 2))
    assert info.log2_largest_intermediate == pytest.approx(math.log2(30 * 2))
    assert info.peak_elements == pytest.approx(30 * 2)
    assert einjit.contract_path(CHAIN[0], *map(np.empty, CHAIN[1:])) == (path, info)


def test_a_given_path_is_costed_and_sliced() -> None:
    _, info = einjit.contract_path(*CHAIN, shapes=True, optimize=[(0, 1), (0, 1)])
    assert info.log2_multiply_adds == pytest.approx(math.log2(20 * 30 * 40 + 20 * 40 * 2))
    assert (info.sliced_labels, info.slices) == ([], 1)
    _, info = einjit.contract_path(*CHAIN, shapes=True, optimize=[(0, 1), (0, 1)], max_elements=100)
    assert info.peak_elements <= 100
    assert info.slices == math.prod({"i": 20, "k": 40}[label] for label in info.sliced_labels)


def test_diagonals_and_stretched_axes_count_once() -> None:
    _, info = einjit.contract_path("iij,...jk->...ii", (3, 3, 1), (2, 5, 7), shapes=True)
    assert info.log2_multiply_adds == pytest.approx(math.log2(3 * 2 * 5 * 7))
    assert einjit.contract_path("ii->", (3, 3), shapes=True)[0] == [(0,)]


@pytest.mark.parametrize("objective", ["flops", "time"])
def test_a_searched_path_works_here_and_in_opt_einsum(objective: str) -> None:
    labels = [opt_einsum.get_symbol(n) for n in range(45)]
    subscripts = ",".join(labels[n] + labels[(n + 1) % 30] + labels[30 + n % 15] for n in range(30)) + "->"
    operands = list(integers(30, 2, 2, 2, dtype=np.int64))
    path, _ = einjit.contract_path(subscripts, *operands, seconds=0.05, seed=-3, objective=objective)
    want = opt_einsum.contract(subscripts, *operands, optimize=path)
    assert einjit.contract_expression(subscripts, *[(2, 2, 2)] * 30, optimize=path)(*operands) == want != 0


def test_an_expression_takes_any_types_and_strides() -> None:
    expression = einjit.contract_expression(*CHAIN, memory_limit=1 << 20)
    for dtype, order in 2 * [(np.float64, "C"), (np.int64, "C"), (np.float64, "F")]:
        a, b, c = (np.asarray(integers(*shape), dtype, order) for shape in CHAIN[1:])
        assert_identical(expression(a, b, c), a @ b @ c)


def test_an_expression_in_another_semiring() -> None:
    assert einjit.contract_expression("i,i", (2,), (2,), semiring="max")([1.0, 5], [3.0, 0]) == 5


def test_an_expression_refuses_other_shapes() -> None:
    expression = einjit.contract_expression("i,i", (3,), (3,))
    with pytest.raises(einjit.InputError, match=r"operand 1 has shape \[1\].*\[3\]"):
        expression(np.ones(3), np.ones(1))
    with pytest.raises(einjit.InputError, match="expected 2, got 1"):
        expression(np.ones(3))


@pytest.mark.parametrize(
    ("shapes", "kind", "words"),
    [
        ([(3,), (4,)], einjit.InputError, "3 .* 4 "),
        ([(3,), (-3,)], einjit.InputError, "operand 1"),
        ([(3,), 3], einjit.DTypeError, "operand 1"),
    ],
)
def test_bad_shapes_are_refused_at_once(shapes: list[Any], kind: type[Exception], words: str) -> None:
    with pytest.raises(kind, match=words):
        einjit.contract_expression("i,i", *shapes)
    with pytest.raises(kind, match=words):
        einjit.contract_path("i,i", *shapes, shapes=True)


@pytest.mark.parametrize(
    "options",
    [{"seconds": -1}, {"seconds": math.nan}, {"threads": 0}, {"objective": "size"}, {"optimize": [(0, 1), (0, 1)]}],
)
def test_bad_search_options_are_refused(options: dict[str, Any]) -> None:
    with pytest.raises(einjit.InputError):
        einjit.contract_path(*CHAIN, shapes=True, **{"seconds": 1} | options)


CLIQUE = ("abc,ade,bdf,cef->fa", (6, 8, 9), (6, 10, 7), (8, 10, 12), (9, 7, 12))


def clique_operands() -> tuple[list[np.ndarray], np.ndarray]:
    operands = [integers(*shape) for shape in CLIQUE[1:]]
    return operands, np.einsum(CLIQUE[0], *operands, optimize=True)


def test_a_memory_limit_is_met_by_slicing() -> None:
    operands, want = clique_operands()
    expression = einjit.contract_expression(*CLIQUE, memory_limit=8000)
    assert len(expression.slices(np.float64)) > 1
    assert_identical(expression(*operands), want)
    assert_identical(expression(*map(np.asfortranarray, operands)), want)
    assert list(einjit.contract_expression(*CLIQUE).slices("f8")) == [{}]
    with pytest.raises(einjit.OutOfMemoryError, match=r"needs \d+ bytes"):
        einjit.contract_expression(*CLIQUE, memory_limit=1)(*operands)

    x = integers(12, 12, 12)
    program = einjit.Program.parse(f'input x: f64[12, 12, 12]\noutput 2 * einsum("{CLIQUE[0]}", x, x, x, x)')
    run = einjit.compile(program, [x], memory_limit=20_000)
    assert run.report["slices"] > 1 and run.report["peak_bytes"] <= 20_000
    assert_identical(run([x]), 2 * np.einsum(CLIQUE[0], x, x, x, x, optimize=True))


def test_a_path_and_slices_travel_as_json() -> None:
    operands, want = clique_operands()
    planner = einjit.contract_expression(*CLIQUE, memory_limit=8000)
    slices = planner.slices(np.float64)
    path, jobs = json.loads(json.dumps([planner.path, list(slices)]))
    worker = einjit.contract_expression(*CLIQUE, optimize=path)
    assert worker.path == path and slices[-1] == jobs[-1]
    total = np.zeros_like(want)
    for job in jobs:
        region, part = worker.run_slice(job, *operands)
        total[region] += part
    assert_identical(total, want)
    with pytest.raises(einjit.IndexRangeError):
        slices[len(slices)]
    with pytest.raises(einjit.DTypeError, match="a slice must be"):
        worker.run_slice(0, *operands)


def test_constants_are_copied_and_left_out_of_calls() -> None:
    x, a, b = integers(5, 32), integers(32, 48), integers(48, 32)
    want = x @ a @ b
    expression = einjit.contract_expression("ij,jk,kl->il", x.shape, a, b, constants=[1, 2])
    a[:] = 0
    assert expression.path[0] == [1, 2]
    assert expression.explain(np.float64, "ir").count("input ") == 2
    assert_identical(expression(x), want)
    assert_identical(expression(np.asfortranarray(x * 1j)), want * 1j)
    assert einjit.contract_expression("i,i", [1, 2], [3, 4], constants=[0, 1])() == 11
    with pytest.raises(einjit.InputError, match="expected 1, got 3"):
        expression(x, a, b)
    with pytest.raises(einjit.InputError, match="no operand 2"):
        einjit.contract_expression("i,i", (2,), (2,), constants=[2])


class StopError(Exception):
    pass


def stop_once_started(fraction: float) -> None:
    if fraction > 0:
        raise StopError(fraction)


def test_an_error_in_the_progress_callback_ends_endless_work() -> None:
    x = np.broadcast_to(np.ones(512, np.float32), (512, 512, 512))
    expression = einjit.contract_expression(CLIQUE[0], *[x.shape] * 4, memory_limit=1 << 22)
    with pytest.raises(StopError) as stopped:
        expression(x, x, x, x, progress=stop_once_started)
    assert stopped.value.args[0] < 0.01

    grid = [item for n in range(400) for item in ([2] * 4, [n, (n + 1) % 400, 400 + n, 400 + (n + 20) % 400])]
    with pytest.raises(StopError):
        einjit.contract_path(*grid, shapes=True, seconds=1e6, progress=stop_once_started)


def test_progress_ends_at_one() -> None:
    seen: list[float] = []
    einjit.contract_expression("i,i", (1,), (1,))([1], [1], progress=seen.append)
    einjit.contract_path(*CHAIN, shapes=True, progress=seen.append)
    einjit.compile(einjit.Program.parse("input x: f64[]\noutput -x"), [1.0])([1.0], progress=seen.append)
    assert seen == [1, 1, 1]
    with pytest.raises(einjit.DTypeError, match="progress must be"):
        einjit.contract_path(*CHAIN, shapes=True, progress="bar")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_bar_is_drawn_and_erased_only_on_a_terminal(is_terminal: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal)
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("einjit._progress._DELAY_SECONDS", 0)
    einjit.contract_expression("i,i", (1,), (1,))([1], [1], progress=True)
    assert re.fullmatch(r"\rrunning \[#{30}\] 100% \d+ s\r +\r" if is_terminal else "", stream.getvalue())
