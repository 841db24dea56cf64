"""`contract_path` and `contract_expression`."""

import math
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
