"""`matmul`, `dot`, the native path of `tensordot`, and `alpha` and `beta`."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import assert_identical, integers

import einjit

SHAPES = [(), (1,), (3,), (0,), (2, 3), (3, 3), (3, 1), (1, 3), (3, 0), (4, 2, 3), (4, 3, 2), (1, 3, 5), (2, 1, 3, 3)]


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except (ValueError, IndexError):
        return None


def assert_same_outcome(name, *arguments, **keywords):
    got, want = (outcome(getattr(module, name), *arguments, **keywords) for module in (einjit, np))
    assert (got is None) == (want is None), (arguments, keywords)
    assert_identical(got, want)


@pytest.mark.parametrize("name", ["matmul", "dot"])
@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, lambda x: x.astype(object)])
def test_products_are_numpys(name, wrap):
    for left, right in itertools.product(SHAPES, SHAPES):
        # An empty list has no type.
        if 0 not in left or wrap is not np.ndarray.tolist:
            assert_same_outcome(name, wrap(integers(*left)), integers(*right, dtype=np.int8))


def test_every_way_to_give_axes():
    a, b = integers(3, 3, 1), integers(3, 3, 2)
    singles = [0, -2, 2, 3, -4, [], [1], (0, 1), [1, 0], [0, 2]]
    for axes in [0, 1, 2, 3, 4, *itertools.product(singles, singles)]:
        assert_same_outcome("tensordot", a, b, axes)
        assert_same_outcome("tensordot", b.T, a, axes=axes)
    with pytest.raises(einjit.InputError):
        einjit.tensordot(a, b, ([0, 0], [0, 1]))


def test_keywords_subclasses_and_tensors():
    a, b = integers(2, 3), integers(3, 4)
    for name in "matmul", "dot":
        product, out = getattr(einjit, name), np.empty((2, 4))
        assert product(a, b, out=out) is out
        assert_identical(out, a @ b)
        assert type(product(a.view(np.matrix), b)) is np.matrix
        x = torch.tensor(a, requires_grad=True)
        product(x, torch.tensor(b)).sum().backward()
        assert_identical(x.grad.numpy(), np.ones((2, 4)) @ b.T)
    assert_identical(einjit.matmul(a, b, dtype=np.float32), np.matmul(a, b, dtype=np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128, np.int32])
@pytest.mark.parametrize("size", [3, 70, 300])
def test_alpha_and_beta(dtype, size):
    a, b, old = (
        integers(size, 600, dtype=dtype),
        integers(600, size + 1, dtype=dtype),
        integers(size, size + 1, dtype=dtype),
    )
    betas = [0, 1, -2, *([1 + 2j] if dtype is np.complex128 else [])]
    for alpha, beta, order in itertools.product([1, 3], betas, "CF"):
        out = old.copy(order)
        assert einjit.einsum("ik,kj->ij", a, b, out=out, alpha=alpha, beta=beta) is out
        assert_identical(out, alpha * (a @ b) + beta * old)
    assert_identical(einjit.einsum("ik,kj->ij", a, b, alpha=-1), -(a @ b))


def test_an_update_may_read_its_own_target():
    x = integers(40, 40)
    for subscripts, count in ("ij->ji", 1), ("ik,kj->ij", 2), ("ij,ij->ij", 2):
        out = x.copy()
        einjit.einsum(subscripts, *[out] * count, out=out, alpha=2, beta=3)
        assert_identical(out, 2 * np.einsum(subscripts, *[x] * count) + 3 * x)


def test_a_beta_of_zero_never_reads_out():
    out = np.full(3, np.nan)
    assert_identical(einjit.einsum("i->i", np.ones(3), out=out, alpha=2, beta=0), np.full(3, 2.0))


def test_an_update_makes_no_second_array():
    a, out = integers(400, 8), integers(400, 400)
    einjit.einsum("ik,jk->ij", a, a, out=out, alpha=2, beta=3)
    tracemalloc.start()
    einjit.einsum("ik,jk->ij", a, a, out=out, alpha=2, beta=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"beta": 1}, "needs out"),
        ({"alpha": "2"}, "alpha must be a number"),
        ({"alpha": 2, "semiring": "max"}, "only for the sum"),
        ({"beta": 1, "out": np.ones((1, 3))}, "out has shape"),
        ({"alpha": 1j, "out": np.ones(3)}, "cannot cast"),
    ],
)
def test_bad_updates_are_refused_and_leave_out_alone(keywords, words):
    with pytest.raises(einjit.Error, match=words):
        einjit.einsum("i->i", np.ones(3), **keywords)
    assert np.all(keywords.get("out", 1) == 1)
