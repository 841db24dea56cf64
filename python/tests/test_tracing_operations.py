"""Traced functions compute what NumPy computes, in the same types."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import opt_einsum
import pytest
from helpers import assert_identical, integers
from scipy import special

import einjit

X, Y = integers(3, 4), integers(4, dtype=np.int32)
POSITIVE = np.random.default_rng(0).uniform(0.5, 2, (3, 4))


def assert_like_numpy(function: Callable[..., Any], *args: Any) -> None:
    assert_identical(einjit.jit(function)(*args), np.asarray(function(*args)))


def assert_close(got: Any, want: Any, rtol: float = 1e-14) -> None:
    np.testing.assert_allclose(got, want, rtol=rtol, strict=True)


def scattered(x: Any) -> Any:
    result = x.copy()
    np.add.at(result, (slice(None), [1, 1, -1]), x[:, :3])
    return result


INTERFACE: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    **{
        name: (getattr(einjit, name), getattr(np, name)) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "tan")
    },
    "erf": (einjit.erf, special.erf),
    "pow": (lambda x: einjit.pow(x, x), lambda x: x**x),
    "mean": (lambda x: einjit.mean(x, 1), lambda x: x.mean(1)),
    "abs": (lambda x: einjit.abs(x - 1), lambda x: abs(x - 1)),
    "conj": (lambda x: einjit.conj(x * 1j), lambda x: x * -1j),
    "stop_gradient": (einjit.stop_gradient, np.copy),
    "maximum": (lambda x: einjit.maximum(x, 1.0), lambda x: np.maximum(x, 1)),
    "minimum": (lambda x: einjit.minimum(x[0], x), lambda x: np.minimum(x[0], x)),
    "where": (lambda x: einjit.where(x > 1, x, 0), lambda x: np.where(x > 1, x, 0)),
    "cast": (lambda x: einjit.cast(x * 9, "i8"), lambda x: (x * 9).astype(np.int8)),
    "sum": (lambda x: einjit.sum(x, (0, -1), True), lambda x: x.sum(keepdims=True)),
    "max": (lambda x: einjit.max(x, axis=np.int64(-1)), lambda x: x.max(1)),
    "min": (einjit.min, np.min),
    "logsumexp": (lambda x: einjit.logsumexp(x, 0), lambda x: np.log(np.exp(x).sum(0))),
    "softmax": (lambda x: einjit.softmax(x, axis=0), lambda x: np.exp(x) / np.exp(x).sum(0)),
    "reshape": (lambda x: einjit.reshape(x, [-1, 2]), lambda x: x.reshape(6, 2)),
    "broadcast_to": (lambda x: einjit.broadcast_to(x, (2, 3, 4)), lambda x: np.stack([x, x])),
    "transpose": (lambda x: einjit.transpose(x, (1, 0)), np.transpose),
    "stack": (lambda x: einjit.stack([x, -x], -1), lambda x: np.stack([x, -x], -1)),
    "concat": (lambda x: einjit.concat((x, x[:1])), lambda x: x[[0, 1, 2, 0]]),
    "take": (lambda x: einjit.take(x, [[3], [-2]], 1), lambda x: x[:, [[3], [-2]]]),
    "take_along_axis": (
        lambda x: einjit.take_along_axis(x, [[3], [0], [1]], 1),
        lambda x: x[[[0], [1], [2]], [[3], [0], [1]]],
    ),
    "scatter_add": (lambda x: einjit.scatter_add(x, [1, 1, -1], x[:, :3], axis=1), scattered),
    "select": (lambda x: einjit.select(x, 1, -1), lambda x: x[:, -1]),
    "slice": (lambda x: einjit.slice(x, -3, None, 1), lambda x: x[:, -3:]),
    "einsum": (lambda x: einjit.einsum("ij,kj", POSITIVE, x), lambda x: POSITIVE @ x.T),
    "sublists": (lambda x: einjit.einsum(x, [0, 1], [1], dtype="complex128"), lambda x: x.sum(0) + 0j),
    "semiring": (lambda x: einjit.einsum("ij,ij->i", x, x, semiring="max"), lambda x: (x + x).max(1)),
    "tensordot": (lambda x: einjit.tensordot(x, x, (0, 0)), lambda x: x.T @ x),
    "opt_einsum": (lambda x: opt_einsum.contract("ij,kj,kl->il", x, x, x), lambda x: x @ x.T @ x),
    "expression": (
        lambda x: einjit.contract_expression("ij,ij->j", (3, 4), X, constants=[1])(x),
        lambda x: (x * X).sum(0),
    ),
}


@pytest.mark.parametrize("name", INTERFACE)
def test_each_operation_works_inside_and_outside_a_trace(name: str) -> None:
    ours, numpys = INTERFACE[name]
    assert_close(einjit.jit(ours)(POSITIVE), numpys(POSITIVE))
    assert_close(ours(POSITIVE), numpys(POSITIVE))


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("op", ARITHMETIC + COMPARISONS)
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_operators_promote_as_in_numpy(op: Any, dtype: Any) -> None:
    x = np.array([1, 2, 4], dtype)
    others = [2, 0.5, True, np.float64(2), np.int16(4), [4, 2, 1], np.array([[2], [1]], np.float32)]

    def both_sides(x: Any, others: list[Any]) -> list[Any]:
        return [result for other in others for result in (op(x, other), op(other, x))]

    passed = einjit.jit(both_sides)(x, others)
    captured = einjit.jit(lambda x: both_sides(x, others))(x)
    for first, second, want in zip(passed, captured, both_sides(x, others), strict=True):
        assert_identical(first, want)
        assert_identical(second, want)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64, np.int32])
def test_a_float_argument_takes_the_type_beside_it(dtype: Any) -> None:
    x = integers(4, dtype=dtype)
    assert_like_numpy(lambda x, rate: x * (1 - abs(-rate) ** 2 / 2), x, 0.5)
    assert_like_numpy(lambda x, rate: np.where(x == 1, rate, x), x, 0.5)
    assert_like_numpy(lambda x, rate: x * np.sqrt(rate), x, 0.25)
    assert einjit.scatter_add(x, [0], 0.5, 0).dtype == (x + 0.5).dtype


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: -x + (+y) * abs(x),
        lambda x, y: (x > 0) & ~(y < 0) | (x == 1) ^ (y == 2),
        lambda x, y: np.transpose(x[0].transpose(np.int64(0)), 0),
        lambda x, y: x.T.mT.transpose().transpose(1, 0).transpose((1, 0)).swapaxes(0, -1),
        lambda x, y: x.reshape(2, -1).reshape((1, 12, 1)).squeeze(0).squeeze().ravel(),
        lambda x, y: x.sum(0) + x.max(axis=1, keepdims=True) + y.min() + x.mean(1).sum() + y.mean(),
        lambda x, y: y.sum(dtype=np.int8) + y.astype("i8").take([0]) + x.conj().take([[5]]),
        lambda x, y: sum(row * len(x) * x.size * x.ndim for row in x),
        lambda x, y: np.sum(np.square(x), axis=1, keepdims=True) + np.max(x) - np.min(x, 0) + np.mean(x, (1,))[0],
        lambda x, y: np.concatenate([np.stack([y, np.ones_like(y)]), np.zeros_like(x), np.full_like(x, 2)]),
        lambda x, y: np.expand_dims(np.einsum("ij,j", x, y, optimize=True), (0, -1)) + np.tensordot(x, y, 1),
        lambda x, y: np.take_along_axis(np.broadcast_to(y, np.shape(x)), np.abs(y)[None]),
        lambda x, y: np.minimum(np.maximum(np.negative(x), y), np.reshape(np.transpose(x), (3, 4))),
    ],
)
def test_numpys_methods_and_functions(function: Any) -> None:
    assert_like_numpy(function, X, Y)


@pytest.mark.parametrize("shapes", [((3,), (3,)), ((2, 3), (3,)), ((3,), (5, 3, 2)), ((4, 1, 2, 3), (5, 3, 2))])
def test_matrix_products(shapes: Any) -> None:
    assert_like_numpy(operator.matmul, *(integers(*shape) for shape in shapes))


def test_powers() -> None:
    x = np.float32([-2, -0.5, 1, 4])
    for exponent in 0, 1, 2, 5, 6.0, -3, np.float64(2):
        assert_like_numpy(lambda x: x**exponent, x)  # noqa: B023
    assert_like_numpy(lambda y: y**3 + y**2.0, Y)
    assert_close(einjit.jit(lambda x: x**0.5 + x**-1.7 + 3**x)(POSITIVE), POSITIVE**0.5 + POSITIVE**-1.7 + 3**POSITIVE)


def test_every_slice_of_an_axis() -> None:
    bounds = [None, -9, -2, 0, 1, 3, 9]
    keys = [slice(*key) for key in itertools.product(bounds, bounds, [None, 2, 3, 9, -1, -2])]
    x = np.arange(14).reshape(7, 2)
    for key, got in zip(keys, einjit.jit(lambda x: [x[each] for each in keys])(x), strict=True):
        assert_identical(got, x[key])


def test_mixed_indices() -> None:
    x = np.arange(120).reshape(2, 3, 4, 5)
    choices = [-1, slice(1, None), None, ..., [1, -2], np.array([[0], [1], [-1]])]
    keys = [key for key in itertools.product(choices, repeat=3) if sum(item is ... for item in key) < 2]
    for key, got in zip(keys, einjit.jit(lambda x: [x[each] for each in keys])(x), strict=True):
        assert_identical(got, x[key])


def test_indices_are_read_at_each_call_and_checked_against_their_own_axis() -> None:
    pick = einjit.jit(lambda x, columns: x[np.arange(3), columns])
    for columns in np.array([0, 3, -1]), np.array([2, 2, 1]):
        assert_identical(pick(X, columns), X[np.arange(3), columns])
    with pytest.raises(einjit.IndexRangeError, match="index 4 is out of range for an axis of extent 4"):
        pick(X, np.array([4, 0, 0]))
