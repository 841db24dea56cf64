"""What a jitted function takes, returns, remembers and forgets."""

import collections
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

X = integers(2, 3)
Pair = collections.namedtuple("Pair", "left right")
scale = 2.0


def counted(function: Any, **options: Any) -> tuple[Any, list[None]]:
    """The jitted function, and a list with an entry for each time that it was traced."""
    traces: list[None] = []

    def noted(x: Any, option: Any = None) -> Any:
        traces.append(None)
        return function(x, option)

    return einjit.jit(noted, **options), traces


def test_it_traces_once_for_each_type_and_shape() -> None:
    times, traces = counted(lambda x, factor: x * factor)
    for x, factor, count in [
        (X, 2.0, 1),
        (X + 1, 3.0, 1),
        (X[:, ::-1], 2.0, 1),
        (X.T, 2.0, 2),
        (X > 0, 2.0, 3),
        (X, 0.5, 3),
    ]:
        assert_identical(times(x, factor), x * factor)
        assert len(traces) == count
    assert times.compiled(X, 1.0).report["kernels"] == 1
    times.clear_cache()
    times(X, 1.0)
    assert len(traces) == 4


def test_static_arguments_that_compare_equal_are_told_apart() -> None:
    times, traces = counted(lambda x, factor: x * factor, static="option")
    x = np.array([True])
    for factor in [1, True, 1.0, 0.0, -0.0, float("nan")] * 2:
        got, want = times(x, option=factor), x * factor
        assert_identical(got, want)
        assert np.signbit(got) == np.signbit(want)
    assert len(traces) == 6


def test_integers_and_strings_steer_the_trace() -> None:
    @einjit.jit
    def repeat(x: Any, count: int, how: str = "add") -> Any:
        for _ in range(count):
            x = x + x if how == "add" else x * x
        return x

    assert_identical(repeat(X, 2), 4 * X)
    assert_identical(repeat(X, 3), 8 * X)
    assert_identical(repeat(how="multiply", count=2, x=X), X**4)


def test_containers_go_in_and_out() -> None:
    @einjit.jit
    def swap(tree: Any) -> Any:
        pair = tree["pairs"][0]
        return {"pair": Pair(pair.right, pair.left), "rest": [(tree["x"] + 1,), None, "text"], "same": tree["x"]}

    got = swap({"x": X, "pairs": [Pair(X[0], X[:, 0])]})
    assert type(got["pair"]) is Pair and type(got["rest"][0]) is tuple and got["rest"][1:] == [None, "text"]
    assert_identical(got["pair"].left, X[:, 0])
    assert_identical(got["rest"][0][0], X + 1)
    assert_identical(got["same"], X)
    assert not np.shares_memory(got["same"], X)
    assert_identical(swap({"pairs": [Pair(X[0], X[:, 0])], "x": -X})["same"], -X)
    assert_identical(einjit.jit(lambda x: (x,))(X)[0], X)


def test_the_program_names_its_inputs_after_the_arguments() -> None:
    def total(inf: Any, w: Any, *more: Any) -> Any:
        return inf + w["a"][0] + w["a_0"] + w["no name"] + more[0] + more[1] + X

    program = einjit.jit(total, params="w").program(X, {"a": [X], "a_0": X, "no name": X}, X, 1.0)
    assert program.input_names == ["inf_1", "w_a_0", "w_a_0_1", "argument", "more", "more_1", "captured"]
    assert "param w_a_0: f64[2, 3]" in str(program)
    assert einjit.Program.parse(str(program)) == program


def test_a_captured_array_is_read_at_each_call() -> None:
    w = np.ones(3)
    times, traces = counted(lambda x, _: x * w + einjit.sum(w))
    for _ in range(2):
        assert_identical(times(X), X * w + w.sum())
        w += 1
    assert len(traces) == 1


def test_assigning_an_outer_variable_is_noticed(monkeypatch: pytest.MonkeyPatch) -> None:
    shift = np.ones(3)

    def helper(x: Any) -> Any:
        return [x * scale for _ in "x"][0]  # noqa: RUF015

    affine = einjit.jit(lambda x: helper(x) + shift)
    assert_identical(affine(X), 2 * X + 1)
    shift = np.zeros(3)
    assert_identical(affine(X), 2 * X)
    monkeypatch.setitem(globals(), "scale", 5.0)
    assert_identical(affine(X), 5 * X)


def test_a_function_that_counts_its_traces_is_not_traced_again() -> None:
    traces = 0

    @einjit.jit
    def double(x: Any) -> Any:
        nonlocal traces
        traces += 1
        return 2 * x

    for x in X, X.T, X, X.T:
        assert_identical(double(x), 2 * x)
    assert traces == 2


def test_methods() -> None:
    @dataclass(eq=False)
    class Layer:
        w: Any

        @einjit.jit(static="self")
        def apply(self, x: Any) -> Any:
            return x * self.w

    for w in X, -X:
        assert_identical(Layer(w).apply(X), X * w)


def test_a_long_loop_needs_no_recursion() -> None:
    @einjit.jit
    def add(total: Any, row: Any) -> Any:
        return total + row

    rows = integers(10_000, 2)

    def running_sum(rows: Any) -> Any:
        total = rows[0]
        for row in rows[1:]:
            total = add(total, row)
        return total.sum()

    total, gradient = einjit.value_and_grad(running_sum)(rows)
    assert total == rows.sum()
    assert_identical(gradient, np.ones_like(rows))


def test_threads_trace_apart() -> None:
    @einjit.jit
    def count_up(x: Any, count: int) -> Any:
        for _ in range(count):
            x = x + 1
        return x

    counts = [300, 301, 302, 303] * 2
    with ThreadPoolExecutor(4) as pool:
        for count, got in zip(counts, pool.map(lambda count: count_up(X, count), counts), strict=True):
            assert_identical(got, X + count)


@einjit.jit(stability="scaled_max")
def squares(x: Any) -> Any:
    """The sum of squares."""
    return (x * x).sum()


def cubes(x: Any) -> Any:
    return (x**3).sum()


def test_it_pickles_as_a_function_does() -> None:
    assert (squares.__name__, squares.__doc__) == ("squares", "The sum of squares.")
    assert pickle.loads(pickle.dumps(squares)) is squares
    gradient = einjit.value_and_grad(cubes)
    gradient(X)
    assert_identical(pickle.loads(pickle.dumps(gradient))(X)[1], 3 * X**2)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(einjit.value_and_grad(squares)))(X)[1], 2 * X)


SCRIPT = """
import multiprocessing, subprocess, sys
import cloudpickle, numpy as np, einjit

@einjit.jit
def power(x, n=3):
    return x if n == 1 else x * power(x, n - 1)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(power, [np.array(2)]), flush=True)
    elsewhere = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(3.0))"
    subprocess.run([sys.executable, "-c", elsewhere], input=cloudpickle.dumps(power), check=True)
"""


def test_a_function_in_a_script_reaches_other_processes(tmp_path: Path) -> None:
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, script], text=True).split() == ["8", "27.0"]
