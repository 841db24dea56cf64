"""`einjit.einsum` on plain arguments: subscripts, types, layouts and the cache."""

import tracemalloc
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

DTYPES = [np.dtype(code) for code in "?bhilqBHILQefdFD"]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("i,i->", [(5,), (5,)]),
        ("ij,jk", [(3, 4), (4, 5)]),
        ("ba", [(3, 4)]),
        ("ii->i", [(4, 4)]),
        ("i, j -> j i", [(3,), (2,)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,ij->j", [(1, 4), (3, 4)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
        ("ij,jk->ik", [(0, 3), (3, 2)]),
        ("ab,bc,cd,da->", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("ij,jk->ik", [(150, 70), (70, 130)]),
    ],
)
def test_agrees_with_numpy_on_the_first_and_later_calls(subscripts: str, shapes: list[tuple[int, ...]]) -> None:
    for offset in range(2):
        operands = [np.asarray(integers(*shape) + offset) for shape in shapes]
        assert_identical(einjit.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


def test_subscripts_that_numpy_lacks() -> None:
    assert_identical(einjit.einsum("i->ii", np.array([1.0, 2])), np.diag([1.0, 2]))
    assert_identical(einjit.einsum("行列,列->行", np.eye(2), np.array([3.0, 4])), np.array([3.0, 4]))
    assert_identical(einjit.einsum("...i->i", np.ones((2, 3, 4))), np.full(4, 6.0))


def test_hundreds_of_operands() -> None:
    labels = [chr(0x4E00 + n) for n in range(301)]
    subscripts = ",".join(map("".join, pairwise(labels))) + f"->{labels[0]}{labels[-1]}"
    shear = np.array([[1.0, 1], [0, 1]])
    for _ in range(2):
        assert_identical(einjit.einsum(subscripts, *[shear] * 300), np.array([[1.0, 300], [0, 1]]))


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.char)
def test_every_dtype(dtype: np.dtype) -> None:
    a, b = integers(3, 4, dtype=dtype), integers(4, dtype=dtype)
    assert_identical(einjit.einsum("ij,j->i", a, b), np.einsum("ij,j->i", a, b))
    scalar = einjit.einsum("i,i", b, b)
    assert isinstance(scalar, np.generic)
    assert_identical(scalar, np.einsum("i,i", b, b))


@pytest.mark.parametrize("codes", ["bB", "fi", "fh", "?e", "Fd", "qQ"])
def test_mixed_dtypes_promote_as_in_numpy(codes: str) -> None:
    a, b = (integers(4, dtype=code) for code in codes)
    assert_identical(einjit.einsum("i,j", a, b), np.einsum("i,j", a, b))


def unaligned(x: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def packed_field(x: np.ndarray) -> np.ndarray:
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": unaligned,
}
COPIED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "packed field": packed_field,
}


def test_the_cache_tells_layouts_of_one_shape_apart() -> None:
    x = integers(6, 6)
    for name, lay_out in 2 * [*VIEWS.items(), *COPIED.items()]:
        a = lay_out(x)
        np.testing.assert_array_equal(einjit.einsum("ij,jk->ik", a, x), a @ x, name)


@pytest.mark.parametrize("layout", VIEWS)
def test_inputs_are_not_copied(layout: str) -> None:
    x = VIEWS[layout](integers(300, 300))
    tracemalloc.start()
    try:
        total = einjit.einsum("ij->", x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == x.sum()
    assert peak < x.nbytes / 10


def test_lists_scalars_and_subclasses() -> None:
    assert_identical(einjit.einsum("ij,j,->i", [[1, 2], [3, 4]], (1, 1), 0.5), np.array([1.5, 3.5]))
    assert_identical(einjit.einsum(",", np.float32(2), np.float32(4)), np.float32(8))
    result = einjit.einsum("ij->ji", np.eye(2).view(np.recarray))
    assert type(result) is np.ndarray
    assert_identical(result, np.eye(2))


@pytest.mark.parametrize("side", [3, 200])
def test_results_are_ordinary_new_arrays(side: int) -> None:
    x = integers(side, side)
    first, second = einjit.einsum("ij->ji", x), einjit.einsum("ij->ji", x)
    assert first.flags.owndata and first.flags.writeable and first.flags.c_contiguous
    assert not np.shares_memory(first, x) and not np.shares_memory(first, second)
    first.resize((2 * side, side), refcheck=False)
    assert_identical(first, np.concatenate([x.T, np.zeros_like(x)]))
    first.resize((1, side), refcheck=False)
    assert_identical(first, x.T[:1])


def test_large_results_leave_numpys_allocator_as_it_was() -> None:
    handler_of = np._core.multiarray.get_handler_name
    before = handler_of()
    assert handler_of(einjit.einsum("i,j", np.ones(300), np.ones(300))) == "einjit"
    with pytest.raises(MemoryError):
        einjit.einsum("i,j", *[np.broadcast_to(1.0, 2**28)] * 2)
    assert handler_of() == before


def test_more_shapes_than_the_cache_holds() -> None:
    ones = np.ones(1500, np.int64)
    for length in [*range(1, 1500), *range(1, 20)]:
        assert einjit.einsum("i->", ones[:length]) == length


def test_semirings() -> None:
    a, b = np.array([[1.0, 5], [2, 0]]), np.array([3.0, 0])
    assert_identical(einjit.einsum("ik,k->i", a, b), np.array([3.0, 6]))
    assert_identical(einjit.einsum("ik,k->i", a, b, semiring="max"), np.array([5.0, 5]))
    got = einjit.einsum("ik,k->i", a - 900, b, semiring="log")
    np.testing.assert_allclose(got, np.logaddexp.reduce(a + b, axis=1) - 900, rtol=1e-14)


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((), ValueError, "at least one operand"),
        (("i",), ValueError, "at least one operand"),
        (("ij,jk", np.ones((2, 5)), np.ones((3, 4))), ValueError, r"j.* 5 .* 3 "),
        (("i,i", np.ones(2)), ValueError, "operand"),
        (("i->z", np.ones(2)), ValueError, "z"),
        (("i->->", np.ones(2)), ValueError, "->"),
        (("\ud800", np.ones(2)), ValueError, "subscripts"),
        (("i,ij", np.ones(2), [[1], [2, 3]]), ValueError, "operand 1"),
        (("i", ["a"]), TypeError, "operand 0"),
        (("i,", np.ones(2), None), TypeError, "operand 1 must be an array"),
        (("i", np.ones(2, "m8[s]")), TypeError, "timedelta"),
        (("i", np.array(["a"], np.dtypes.StringDType())), TypeError, "operand 0"),
        (("i->" + "i" * 65, np.ones(1)), ValueError, "65"),
        (("i,j", *[np.broadcast_to(1.0, 2**28)] * 2), MemoryError, "allocate"),
    ],
)
def test_bad_calls_are_explained(arguments: tuple[Any, ...], kind: type[Exception], words: str) -> None:
    with pytest.raises(kind, match=words) as caught:
        einjit.einsum(*arguments)
    assert isinstance(caught.value, einjit.Error)
