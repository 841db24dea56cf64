"""`tensordot` and `transpose`, and einjit with opt_einsum and cotengra."""

from typing import Any

import cotengra
import numpy as np
import opt_einsum
import pytest
from helpers import assert_identical, integers

import einjit

NETWORK = "abz,bcd,dez,ea,cf->fz", [(2, 3, 2), (3, 4, 2), (2, 5, 2), (5, 2), (4, 3)]
OPERANDS = [integers(*shape) for shape in NETWORK[1]]
RESULT = np.einsum(NETWORK[0], *OPERANDS)


@pytest.mark.parametrize(
    "axes", [0, 1, np.int64(1), (1, 2), (-1, 0), ([2, 1], [0, 2]), ((), ()), np.array([[0, 1, 2], [1, 2, 0]])]
)
def test_tensordot(axes: Any) -> None:
    a, b = integers(2, 3, 4, dtype=np.int32), integers(4, 2, 3, dtype=np.float32)
    assert_identical(einjit.tensordot(a, b, axes), np.tensordot(a, b, axes))


def test_tensordot_of_lists_scalars_and_many_axes() -> None:
    assert einjit.tensordot([[1, 2], [3, 4]], [[1, 0], [0, 1]]) == 5
    assert_identical(einjit.tensordot(2.0, [1.0, 3.0], 0), np.array([2.0, 6.0]))
    a = integers(2, 3).reshape([2, *[1] * 28, 3])
    assert_identical(einjit.tensordot(a, a.T, 1), np.tensordot(a, a.T, 1))


@pytest.mark.parametrize("axes", [None, (1, 2, 0), [-1, 0, 1]])
def test_transpose_copies(axes: Any) -> None:
    x = integers(2, 3, 4)
    result = einjit.transpose(x, axes)
    assert_identical(result, np.transpose(x, axes))
    assert result.flags.c_contiguous and not np.shares_memory(result, x)


@pytest.mark.parametrize(
    ("axes", "error"),
    [
        (-1, "cannot sum"),
        (3, "cannot sum"),
        ((0, 1), "do not match"),
        (([0], []), "do not match"),
        (([0, -2], [0, 1]), "not distinct"),
        ((2, 0), "not distinct"),
        (([0.5], [0]), "must be integers"),
        ((0, 0, 0), "a pair"),
        (None, "a pair"),
    ],
)
def test_bad_axes(axes: Any, error: str) -> None:
    with pytest.raises(einjit.Error, match=error):
        einjit.tensordot(np.ones((3, 1)), np.ones((3, 1)), axes)


def test_a_ragged_list_has_no_shape() -> None:
    for function, arguments in (einjit.tensordot, [[1]]), (einjit.contract_path, ["i,ij", [1]]):
        with pytest.raises(einjit.InputError, match="operand 1 is not an array"):
            function(*arguments, [[1], [2, 3]])


def test_transpose_needs_every_axis() -> None:
    with pytest.raises(einjit.InputError, match="all 2 axes"):
        einjit.transpose(np.ones((2, 3)), [0])


@pytest.fixture
def used(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """The subscripts of each call that reaches einjit through `tensordot` or `transpose`."""
    calls, einsum = [], einjit._native.einsum
    monkeypatch.setattr(einjit._native, "einsum", lambda *arguments: calls.append(arguments[0]) or einsum(*arguments))
    return calls


def test_as_a_backend_of_opt_einsum(used: list[str]) -> None:
    assert_identical(opt_einsum.contract(NETWORK[0], *OPERANDS, backend="einjit"), RESULT)
    assert used
    expression = opt_einsum.contract_expression(NETWORK[0], *NETWORK[1][:3], *OPERANDS[3:], constants=[3, 4])
    out = np.empty_like(RESULT)
    expression(*OPERANDS[:3], backend="einjit", out=out)
    assert_identical(out, RESULT)


def test_as_a_backend_of_cotengra(used: list[str]) -> None:
    assert_identical(cotengra.einsum(NETWORK[0], *OPERANDS, backend="einjit"), RESULT)
    assert used
    tree = cotengra.einsum_tree(NETWORK[0], *NETWORK[1]).remove_ind("b").remove_ind("z")
    assert tree.nslices == 6
    assert_identical(tree.contract(OPERANDS, backend="einjit"), RESULT)


@pytest.mark.parametrize("sliced", ["", "b", "fz", "bfz"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_cotengra_strips_exponents(sliced: str, dtype: Any) -> None:
    tree = cotengra.einsum_tree(NETWORK[0], *NETWORK[1])
    for label in sliced:
        tree = tree.remove_ind(label)
    operands = [(abs(x) + 1).astype(dtype) for x in OPERANDS]
    mantissa, exponent = tree.contract(operands, backend="einjit", strip_exponent=True, check_zero=True)
    assert mantissa.dtype == dtype
    np.testing.assert_allclose(mantissa * 10**exponent, np.einsum(NETWORK[0], *operands), rtol=1e-5)


def test_cotengra_with_one_tensor_or_with_constants() -> None:
    x = integers(3, 3)
    for subscripts in "ij->ij", "ij->ji", "ii->":
        assert_identical(cotengra.einsum(subscripts, x, backend="einjit"), np.einsum(subscripts, x))
    expression = cotengra.einsum_expression(NETWORK[0], *NETWORK[1][:3], *OPERANDS[3:], constants=[3, 4])
    assert_identical(expression(*OPERANDS[:3], backend="einjit"), RESULT)


def test_array_copies() -> None:
    x = integers(2, 3).T
    assert_identical(einjit.array(x), x)
    assert not np.shares_memory(einjit.array(x), x)
    assert_identical(einjit.array(2.0), np.array(2.0))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, np.float32, np.float64, np.complex64])
def test_log10(dtype: Any) -> None:
    x = np.arange(2, 120).astype(dtype)
    want = np.log10(x)
    for got in einjit.log10(x), einjit.jit(lambda x: einjit.log10(x))(x):
        np.testing.assert_allclose(got, want, rtol=2 * np.finfo(want.dtype).eps, strict=True)


@pytest.mark.filterwarnings("ignore:Couldn't import", "ignore:Couldn't find")
@pytest.mark.parametrize(
    "make",
    [
        lambda: opt_einsum.contract_path(NETWORK[0], *OPERANDS)[0],
        lambda: opt_einsum.paths.optimal,
        lambda: opt_einsum.RandomGreedy(max_repeats=4),
        lambda: opt_einsum.DynamicProgramming(minimize="size"),
        lambda: "random-greedy-128",
        lambda: "optimal-outer",
        lambda: cotengra.HyperOptimizer(methods=["greedy"], max_repeats=2, parallel=False, optlib="random"),
        lambda: cotengra.einsum_tree(NETWORK[0], *NETWORK[1]),
    ],
)
def test_their_paths_and_optimizers(make: Any) -> None:
    assert_identical(einjit.einsum(NETWORK[0], *OPERANDS, optimize=make()), RESULT)
    assert_identical(einjit.contract_expression(NETWORK[0], *NETWORK[1], optimize=make())(*OPERANDS), RESULT)


def test_an_optimizer_is_asked_once_and_followed() -> None:
    questions = []

    def optimizer(*question: Any) -> list[tuple[int, int]]:
        questions.append(question)
        return [(0, 1), (0, 1)]

    # Only this order overflows.
    big, tiny = np.full(2, 1e200), np.full((2, 3), 1e-200)
    for _ in range(2):
        assert (einjit.einsum("i,j,ik", big, big, tiny, optimize=optimizer) == np.inf).all()
    assert questions == [([{"i"}, {"j"}, {"i", "k"}], {"j", "k"}, {"i": 2, "j": 2, "k": 3})]
    assert einjit.contract_path("i,j,k->", big, big, big, optimize=optimizer)[0] == [(0, 1), (0, 1)]
