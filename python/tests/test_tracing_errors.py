"""A mistake in a traced function is an error that says where and why."""

import math
from typing import Any

import numpy as np
import pytest
from scipy import special

import einjit

X = np.ones((2, 5))


def test_a_mismatch_points_at_the_expression() -> None:
    def product(a: Any, b: Any) -> Any:
        return 2 * einjit.einsum("ij,jk->ik", a, b.T)

    with pytest.raises(einjit.InputError) as caught:
        einjit.jit(product)(X, np.ones((4, 3)))
    message, place, _, line, carets = str(caught.value).splitlines()
    assert message == "label `j` is 5 in `a` but 3 in `b.T`"
    assert place.endswith(f"{__file__}:{product.__code__.co_firstlineno + 1}:36")
    assert line.endswith('return 2 * einjit.einsum("ij,jk->ik", a, b.T)')
    assert carets.index("^") == line.index("j,")


def lookup(table: Any, rows: Any) -> Any:
    größe = table[0].sum()
    return größe * einjit.take(
        table, rows, axis=0
    ).sum()  # fmt: skip


@pytest.mark.parametrize("function", [einjit.jit(lookup), einjit.value_and_grad(lookup, stability="scaled_max")])
def test_an_error_at_run_time_points_there_too(function: Any) -> None:
    function(X, np.array([1]))
    with pytest.raises(einjit.IndexRangeError, match="index 7 is out of range") as caught:
        function(X, np.array([7]))
    assert f"{__file__}:{lookup.__code__.co_firstlineno + 2}:20" in str(caught.value)


def test_a_function_without_source_still_has_a_line() -> None:
    with pytest.raises(einjit.InputError, match="<string>:2"):
        einjit.jit(eval("\nlambda x: x + x.T"))(X)


def reuse_a_buffer(x: Any) -> Any:
    mask = np.zeros(5)
    for position in range(5):
        mask[position] = 1
        x = x + x * mask
    return x


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, einjit.DTypeError, "cannot branch"),
        (lambda x: math.exp(x.sum()), einjit.DTypeError, "no values yet"),
        (lambda x: np.array([x]), einjit.DTypeError, "no values yet"),
        (lambda x: x.__setitem__(0, 1), einjit.DTypeError, "cannot be changed"),
        (lambda x: np.sort(x), einjit.UnsupportedError, "np.sort does not take"),
        (lambda x: np.pad(x, 1, stat_length=1), einjit.UnsupportedError, "np.pad .* 'stat_length'"),
        (lambda x: np.ones(5).__iadd__(x), einjit.UnsupportedError, "cannot write"),
        (lambda x: x[x > 0], einjit.UnsupportedError, "a mask"),
        (lambda x: x[2], einjit.IndexRangeError, "index 2 is out of range"),
        (lambda x: x[0, 0, 0], einjit.IndexRangeError, "does not fit"),
        (lambda x: x[0.5], einjit.IndexRangeError, "must be an integer"),
        (lambda x: x[::0.5], einjit.DTypeError, "a slice must be an integer, not 0.5"),
        (lambda x: x[: x.sum()], einjit.DTypeError, "no values yet"),
        (lambda x: x.squeeze(0.5), einjit.DTypeError, "axes must be integers"),
        (lambda x: x.swapaxes(0, 2), einjit.InputError, r"\[2\] are not distinct axes"),
        (lambda x: x.astype("f8,,"), einjit.DTypeError, "dtype: "),
        (lambda x: x[:, :1] @ x, einjit.InputError, "equal inner extents"),
        (lambda x: x.argsort(), einjit.UnsupportedError, "`.argsort` does not work"),
        (lambda x: x.sum(dim=1), einjit.DTypeError, "`.sum` does not take .* 'dim'"),
        (lambda x: einjit.sum(x, dim=1), einjit.DTypeError, "einjit.sum .* 'dim'"),
        (lambda x: np.linalg.svd(x), einjit.UnsupportedError, "np.linalg.svd does not take"),
        (lambda x: special.j0(x), einjit.UnsupportedError, "special.j0 does not take"),
        (lambda x: round(x), einjit.DTypeError, "does not take traced arrays"),
        (lambda x: x & x, einjit.DTypeError, "of bool"),
        (lambda x: x.squeeze(0), einjit.InputError, "extent 1"),
        (lambda x: x.reshape(-2), einjit.InputError, "the extent -2"),
        (lambda x: x.sum(0.5), einjit.DTypeError, "a bad argument to `sum`"),
        (lambda x: x + 10**50, einjit.InputError, "too large"),
        (lambda x: einjit.exp("x"), einjit.DTypeError, "not a str"),
        (lambda x: None, einjit.DTypeError, "at least one array"),
        (lambda x: (x, lambda: x), einjit.DTypeError, "not a function"),
        (reuse_a_buffer, einjit.InputError, "changed in place"),
    ],
)
def test_what_cannot_be_traced(function: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words) as caught:
        einjit.jit(function)(X)
    assert f"--> {__file__}" in str(caught.value) or words in (
        "at least one array",
        "not a function",
        "changed in place",
    )
    assert einjit.sum(X) == 10


def test_a_traced_array_that_escapes() -> None:
    leaked: list[Any] = []
    einjit.jit(lambda x: leaked.append(x) or x)(X)
    for use in lambda: leaked[0] + 1, lambda: einjit.exp(leaked[0]), lambda: einjit.jit(lambda x: x + leaked[0])(X):
        with pytest.raises(einjit.InputError, match="outside the call that made it"):
            use()


def test_bad_arguments_and_options() -> None:
    def first(x: Any, other: Any = None) -> Any:
        return x

    with pytest.raises(einjit.DTypeError, match=r"type object.*static="):
        einjit.jit(first)(X, [object()])
    with pytest.raises(einjit.DTypeError, match="must be hashable"):
        einjit.jit(first, static="other")(X, X)
    with pytest.raises(einjit.DTypeError, match="`other` has dtype <U1"):
        einjit.jit(first)(X, np.array(["a"]))
    with pytest.raises(einjit.InputError, match="first has no argument 'n'"):
        einjit.jit(first, static="n")
    with pytest.raises(einjit.DTypeError, match="static must be a name or a list of names, not 1"):
        einjit.jit(first, static=1)  # type: ignore[call-overload]
    with pytest.raises(einjit.DTypeError, match="argnums must be an integer, not 'x'"):
        einjit.value_and_grad(first, argnums="x")  # type: ignore[arg-type]
    with pytest.raises(einjit.DTypeError, match="no option 'static_argnums'"):
        einjit.jit(first, static_argnums=1)  # type: ignore[call-overload]
    with pytest.raises(einjit.InputError, match="stability mode"):
        einjit.jit(first, stability="logspace")(X)
