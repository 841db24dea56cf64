"""Writing, registering, choosing and checking a backend."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit
from einjit._backends import registry

REQUIRED = "exp log sum max min maximum reshape broadcast_to stack concat take einsum".split()  # noqa: SIM905
PRODUCT = einjit.Program.parse('input a: f64[m, k]\ninput b: f64[k]\noutput einsum("mk,k->m", a, b)')
A, B = integers(2, 3), integers(3)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(registry, "_entries", registry._entries)


def primitives(**changes: Any) -> SimpleNamespace:
    """A backend that derives from nothing, and has only what is required."""
    methods = {name: getattr(np, name) for name in REQUIRED}
    for name in ("sum", "max", "min"):
        methods[name] = lambda x, axes, keepdims, reduce=methods[name]: reduce(x, axes, keepdims=keepdims)
    return SimpleNamespace(**methods | {"context": lambda inputs: np.errstate(all="ignore")} | changes)


@dataclass
class Box:
    """An array with nothing but a shape."""

    contents: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.contents.shape


def boxes() -> SimpleNamespace:
    def unboxed(x: Any) -> Any:
        return [*map(unboxed, x)] if isinstance(x, list) else x.contents if isinstance(x, Box) else x

    def boxed(method: Callable[..., Any]) -> Callable[..., Box]:
        return lambda *arguments: Box(method(*map(unboxed, arguments)))

    plain = primitives(add=np.add, subtract=np.subtract, multiply=np.multiply, divide=np.divide)
    methods = {name: boxed(method) for name, method in vars(plain).items()} | {"context": plain.context}
    return SimpleNamespace(**methods, from_numpy=Box, to_numpy=unboxed, dtype=lambda x: x.contents.dtype.name)


def compiler(compile: Callable[..., Any]) -> Any:
    return SimpleNamespace(compile=compile)


def refuse(*arguments: Any) -> Any:
    raise NotImplementedError("not today")


@pytest.mark.parametrize("functions", [primitives(), boxes()], ids=["ndarray", "own type"])
def test_the_required_functions_are_enough(functions: Any) -> None:
    einjit.register_backend("mine", functions)
    summary = einjit.check_backend("mine", dtypes=["float32"], modes=["unstable"])
    lacking = {case.partition("(")[0] for case in summary.unsupported}
    assert summary.passed > 60
    assert lacking >= {"abs", "where", "cast", "scatter_add"}
    assert not lacking & {*REQUIRED, "softmax", "select", "slice", "logsumexp", "transpose", "minimum"}


def test_the_built_in_backends_pass_the_check() -> None:
    summary = einjit.check_backend("jit", dtypes=["f32"], modes=["unstable"])
    assert (summary.passed > 80, summary.unsupported) == (True, [])


def test_the_check_lists_every_failure() -> None:
    einjit.register_backend("mine", primitives(exp=lambda x: np.exp(x) * 1.001, maximum=np.fmax, stack=refuse))
    with pytest.raises(einjit.InputError, match="backend `mine` fails") as caught:
        einjit.check_backend("mine", dtypes=["float64"], modes=["unstable"])
    for failure in ("exp(a) in f64: element 0", "maximum(n, s) in f64", "stack([z, z], axis=0) in f64: NotImpl"):
        assert failure in str(caught.value)
    assert "log(p)" not in str(caught.value)


def test_the_check_catches_a_compiler_that_refuses_or_remembers() -> None:
    def remember(program: einjit.Program, inputs: Sequence[Any]) -> Any:
        outputs = einjit.run_program(primitives(), program, inputs)
        return lambda inputs: outputs

    for compile in (refuse, remember):
        einjit.register_backend("mine", primitives(), compiler=compiler(compile))
        with pytest.raises(einjit.InputError, match=r"exp\(a\) in f32"):
            einjit.check_backend("mine", dtypes=["float32"], modes=["unstable"])


def test_ctrl_c_ends_the_check() -> None:
    calls = []

    def interrupt(*arguments: Any) -> None:
        calls.append(arguments)
        raise KeyboardInterrupt

    einjit.register_backend("mine", primitives(), compiler=compiler(interrupt))
    with pytest.raises(KeyboardInterrupt):
        einjit.check_backend("mine", modes=["unstable"])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"name": " "}, ValueError, "must not be empty"),
        ({"name": 3}, TypeError, "must be a string"),
        ({"functions": primitives(log=None, take=3)}, TypeError, "lack log, take$"),
        ({"functions": SimpleNamespace}, TypeError, r"pass SimpleNamespace\(\)"),
        ({"compiler": object()}, TypeError, "method `compile`"),
        ({"is_array": True}, TypeError, "is_array"),
    ],
)
def test_a_bad_registration_is_refused(changes: dict[str, Any], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message) as caught:
        einjit.register_backend(**{"name": "mine", "functions": primitives()} | changes)
    assert isinstance(caught.value, einjit.Error)
    assert "mine" not in einjit.registered_backends()


def test_the_newest_predicate_wins_and_a_name_wins_over_that() -> None:
    def chosen(inputs: list[Any], backend: str | None = None) -> str:
        return einjit.compile(PRODUCT, inputs, backend).report["backend"]

    assert chosen([A, B]) == "jit"
    einjit.register_backend("boxes", boxes(), is_array=lambda x: isinstance(x, Box))
    einjit.register_backend("unasked", primitives())
    assert (chosen([A, B]), chosen([Box(A), Box(B)])) == ("jit", "boxes")
    for name in ("first", "second", "first"):
        einjit.register_backend(name, primitives(), is_array=lambda x: isinstance(x, np.ndarray))
        assert (chosen([A, B]), einjit.registered_backends()[-1]) == (name, name)
    assert (chosen([A, B], "jit"), chosen([A, B.tolist()])) == ("jit", "jit")
    assert einjit.compile(einjit.Program.parse("output 1"), []).report["backend"] == "jit"
    with pytest.raises(einjit.InputError, match=r"unknown backend `third`.* jit, numpy, .*second, first"):
        chosen([A, B], "third")


def test_a_callable_outlives_its_backend() -> None:
    einjit.register_backend("mine", boxes())
    run = einjit.compile(PRODUCT, [Box(A), B], "mine")
    einjit.register_backend("mine", primitives(einsum=refuse))
    assert_identical(run([Box(2 * A), B]).contents, 2 * A @ B)


def test_a_compiler_gets_the_specialized_program_and_only_inputs_that_fit() -> None:
    seen = []

    def compile(program: einjit.Program, inputs: Sequence[Any]) -> Any:
        seen.append(str(program))
        return lambda inputs: [inputs[0] @ inputs[1]]

    einjit.register_backend("mine", primitives(), compiler=compiler(compile))
    run = einjit.compile(PRODUCT, [A, B], "mine")
    assert_identical(run([A, B]), A @ B)
    assert seen == [run.explain("ir")] and "f64[2, 3]" in seen[0]
    assert run.report.keys() == einjit.compile(PRODUCT, [A, B]).report.keys()
    for inputs, error, message in [
        ([integers(4, 3), B], einjit.InputError, r"`a` is declared as f64\[2, 3\], but the array is f64\[4, 3\]"),
        ([A, B.astype(np.float32)], einjit.DTypeError, "`b` is declared"),
        ([A], einjit.InputError, "takes 2 inputs"),
        (A, einjit.DTypeError, "list or tuple"),
    ]:
        with pytest.raises(error, match=message):
            run(inputs)
    with pytest.raises(einjit.DTypeError, match="progress must be a function or a bool, not int"):
        run([A, B], progress=3)


@pytest.mark.parametrize(("device", "reason"), [("auto", "not today"), ("gpu", "not the gpu")])
def test_the_functions_run_what_the_compiler_cannot(device: Any, reason: str, monkeypatch: pytest.MonkeyPatch) -> None:
    einjit.register_backend("mine", primitives(), compiler=compiler(refuse))
    with pytest.raises(NotImplementedError, match=reason):
        einjit.compile(PRODUCT, [A, B], "mine", device)
    monkeypatch.delenv("EINJIT_FALLBACK")
    with pytest.raises(NotImplementedError, match=reason):
        einjit.compile(PRODUCT, [A, B], "mine", device, fallback=False)
    with pytest.warns(RuntimeWarning, match=reason):
        run = einjit.compile(PRODUCT, [A, B], "mine", device)
    assert run.report["backend"] == "interpreter" and reason in run.report["fallback"]
    assert_identical(run([A, B]), A @ B)


def test_a_backend_s_mistake_is_stopped_at_its_line() -> None:
    with pytest.raises(einjit.InternalError, match=r"(?s)returned float32\[2\] in place of float64\[2\].*:3:8"):
        einjit.run_program(primitives(einsum=lambda *arguments: np.ones(2, np.float32)), PRODUCT, [A, B])
    einjit.register_backend("mine", primitives(), compiler=compiler(lambda program, inputs: lambda inputs: A @ B))
    with pytest.raises(einjit.InternalError, match="a sequence of the program's outputs"):
        einjit.compile(PRODUCT, [A, B], "mine")([A, B])


def test_values_are_dropped_after_their_last_use_and_dead_ones_are_not_computed() -> None:
    made: list[weakref.ref[Any]] = []

    def exp(x: np.ndarray) -> np.ndarray:
        assert sum(each() is not None for each in made) <= 1
        made.append(weakref.ref(result := np.minimum(x, 0)))
        return result

    program = einjit.Program.parse("input x: f64[3]\nunused = log(x)\n" + "x = exp(x)\n" * 3000 + "output x")
    einjit.run_program(primitives(exp=exp, log=refuse), program, [B])
    assert len(made) == 3000


def test_a_backend_sees_only_small_plain_einsums_in_the_given_order() -> None:
    seen = []

    def einsum(subscripts: str, *operands: Any) -> Any:
        seen.append((subscripts, [x.shape for x in operands]))
        return np.einsum(subscripts, *operands)

    a, b, c = integers(2, 3), integers(3, 4), integers(4, 1)
    text = (
        'input a: f64[2, 3]; input b: f64[3, 4]; input c: f64[4, 1]; output einsum("一二,二三,三一->一", a, b, c, {})'
    )
    for path, first in [("[(0, 1), (0, 1)]", [(2, 3), (3, 4)]), ("[(1, 2), (0, 1)]", [(3, 4), (4,)])]:
        seen.clear()
        program = einjit.Program.parse(text.format(f"path={path}"))
        assert_identical(einjit.run_program(primitives(einsum=einsum), program, [a, b, c])[0], (a @ b @ c)[:, 0])
        assert seen[0][1] == first and len(seen) == 2 and all(each.isascii() for each, _ in seen)


@pytest.mark.parametrize("semiring", ["sum", "log", "max"])
@pytest.mark.parametrize("output", ["ii", "iii", "jiki", "kijij", "ijuuji", "jkiik"])
def test_an_output_s_diagonals_keep_infinities_to_themselves(output: str, semiring: str) -> None:
    x = integers(2, 3, 1, 4)
    x[1, 2, 0, 3] = np.inf
    program = einjit.Program.parse(f'input x: f64[2, 3, 1, 4]; output einsum("ijuk->{output}", x, {semiring=})')
    with np.errstate(all="ignore"):
        (got,) = einjit.run_program(primitives(), program, [x])
    assert not np.isnan(got).any()
    np.testing.assert_allclose(got, einjit.einsum(f"ijuk->{output}", x, semiring=semiring), rtol=1e-12)


def test_a_pair_with_more_labels_than_letters_is_unsupported() -> None:
    labels, x = "".join(chr(0x3B1 + at) for at in range(54)), np.broadcast_to(1.0, (2,) * 27)
    text = f'input x: f64{list(x.shape)}; output einsum("{labels[:27]},{labels[27:]}->", x, x)'
    with pytest.raises(einjit.UnsupportedError, match="54 labels, and there are too few letters"):
        einjit.run_program(primitives(), einjit.Program.parse(text), [x])
