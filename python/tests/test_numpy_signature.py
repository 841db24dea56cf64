"""The rest of `np.einsum`'s signature: `out`, `dtype`, `casting`, `order`, `optimize` and sublists."""

from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

A, B, C = integers(3, 4), integers(4, 5), integers(5, 2)


@pytest.mark.parametrize(
    "out",
    [
        np.empty((3, 5)),
        np.empty((3, 5), order="F"),
        np.empty((3, 5))[::-1],
        np.empty((3, 5), np.dtype(float).newbyteorder()),
        np.empty((3, 5), complex),
    ],
)
def test_out_is_filled_and_returned(out: np.ndarray) -> None:
    out[...] = np.nan
    assert einjit.einsum("ij,jk", A, B, out=out) is out
    np.testing.assert_array_equal(out, A @ B)


def test_a_strided_out_keeps_its_gaps() -> None:
    whole = np.full((2, 4), 9.0)
    einjit.einsum("i,j", [1.0, 2], [3.0, 4], out=whole[:, 1::2])
    assert_identical(whole, np.array([[9.0, 3, 9, 4], [9, 6, 9, 8]]))


def test_out_may_overlap_an_operand() -> None:
    x = integers(40, 40)
    want = x @ x
    assert_identical(einjit.einsum("ij,jk", x, x, out=x), want)
    # The operand starts beyond the end of out, and runs back into it.
    line = np.arange(150.0)
    assert_identical(einjit.einsum("i->i", line[:49:-1], out=line[:100]), np.arange(149.0, 49, -1))


def test_out_may_have_no_axes() -> None:
    out = np.array(np.nan)
    assert einjit.einsum("i,i", [3.0, 4], [3.0, 4], out=out) is out
    assert out == 25


def test_dtype_and_out_widen_the_arithmetic() -> None:
    ones = np.ones(300, np.uint8)
    assert_identical(einjit.einsum("i,i", ones, ones), np.uint8(44))
    assert_identical(einjit.einsum("i,i", ones, ones, dtype=np.int64), np.int64(300))
    assert einjit.einsum("i,i", ones, ones, out=np.zeros((), np.int32)) == 300


def test_casting_allows_narrowing() -> None:
    assert_identical(einjit.einsum("i->", [1.75, 2.75], dtype=int, casting="unsafe"), np.int64(3))
    out = np.empty((3, 5), np.float32)
    assert_identical(einjit.einsum("ij,jk", A, B, out=out, casting="same_kind"), np.float32(A @ B))


@pytest.mark.parametrize(
    ("order", "given", "wanted"),
    [("C", "F", "C"), ("K", "F", "C"), ("F", "C", "F"), ("A", "F", "F"), ("A", "C", "C")],
)
def test_order(order: str, given: Any, wanted: str) -> None:
    result = einjit.einsum("ij,jk->ijk", np.asarray(A, order=given), np.asarray(B, order=given), order=order)
    assert result.flags[f"{wanted}_CONTIGUOUS"] and result.flags.owndata
    assert_identical(result, A[:, :, None] * B)


@pytest.mark.parametrize(
    "optimize",
    [True, None, "greedy", "optimal", ("greedy", 100), [(1, 2), (0, 1)], ["einsum_path", (0, 1), (0, 1)], [(0, 1, 2)]],
)
def test_optimize(optimize: Any) -> None:
    assert_identical(einjit.einsum("ij,jk,kl", A, B, C, optimize=optimize), A @ B @ C)


def test_an_explicit_path_is_followed() -> None:
    big, tiny = np.array([1e200]), np.array([1e-200])
    assert einjit.einsum("i,j,k->", big, big, tiny, optimize=[(0, 1), (0, 1)]) == np.inf
    assert einjit.einsum("i,j,k->", big, big, tiny, optimize=[(1, 2), (0, 1)]) == pytest.approx(1e200)


def test_sublists() -> None:
    assert_identical(einjit.einsum(A, [0, 1], B, [1, 2], [2, 0]), (A @ B).T)
    assert_identical(einjit.einsum(A, np.array([26, 25])), A.T)
    assert_identical(einjit.einsum(A, [9000, 60]), A.T)
    assert_identical(einjit.einsum(A, [..., 0], [0, ...]), A.T)
    assert_identical(einjit.einsum(A, [0, 1], []), A.sum())
    assert_identical(einjit.einsum(b"ij->ji", A), A.T)


def test_sublists_with_more_labels_than_letters() -> None:
    shear = np.array([[1, 1], [0, 1]])
    chain = [item for n in range(70) for item in (shear, [n, n + 1])]
    assert_identical(einjit.einsum(*chain), np.array([[1, 70], [0, 1]]))


@pytest.mark.parametrize(("sublist", "kind"), [([0, -1], ValueError), ([0, "j"], TypeError), (3, TypeError)])
def test_bad_sublists(sublist: Any, kind: type[Exception]) -> None:
    with pytest.raises(kind, match="sublist") as caught:
        einjit.einsum(A, sublist)
    assert isinstance(caught.value, einjit.Error)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"dtype": np.float32}, TypeError, "operand 0 from float64 to float32 .*safe"),
        ({"dtype": complex, "casting": "no"}, TypeError, "'no'"),
        ({"dtype": "m8[s]"}, TypeError, "timedelta"),
        ({"dtype": "nonsense"}, TypeError, "nonsense"),
        ({"out": np.zeros((3, 5), np.float32)}, TypeError, "out's float32"),
        ({"out": np.zeros((5, 3))}, ValueError, r"\(5, 3\).*\(3, 5\)"),
        ({"out": np.zeros((2, 3, 5))}, ValueError, "shape"),
        ({"out": np.broadcast_to(0.0, (3, 5))}, ValueError, "read-only"),
        ({"out": [0.0]}, TypeError, "list"),
        ({"casting": "careful"}, ValueError, "careful"),
        ({"order": "Z"}, ValueError, "Z"),
        ({"optimize": "fastest"}, ValueError, "fastest"),
        ({"optimize": 2.5}, TypeError, "optimize"),
        ({"optimize": [(0, 7)]}, ValueError, "7"),
        ({"optimize": [(0, -1)]}, ValueError, "-1"),
        ({"semiring": "tropical"}, ValueError, "tropical"),
        ({"optimise": True}, TypeError, "optimise"),
    ],
)
def test_bad_options_are_explained(options: dict[str, Any], kind: type[Exception], words: str) -> None:
    with pytest.raises(kind, match=words) as caught:
        einjit.einsum("ij,jk", A, B, **options)
    assert isinstance(caught.value, einjit.Error)
    assert not np.any(options.get("out"))
