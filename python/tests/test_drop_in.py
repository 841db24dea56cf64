"""Operands that einjit leaves to NumPy, subclasses of `ndarray`, and NumPy's own tests of `einsum`."""

import pickle
import subprocess
import sys
from fractions import Fraction
from typing import Any

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

A, B = integers(3, 4), integers(4, 3)
SQUARE = einjit.Program.parse("input x: f64[3, 4]\noutput x * x")


def fractions(x: Any) -> Any:
    return np.vectorize(lambda each: Fraction(int(each), 3), [object])(x)


class Metres(np.ndarray):
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*[np.asarray(x) if isinstance(x, Metres) else x for x in args], **kwargs).view(Metres)


class Recorder:
    """No array at all, but NumPy's functions ask it."""

    shape = (3, 4)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function.__name__


CONVERSIONS = [fractions, lambda x: x.astype(np.longdouble) / 4, lambda x: x.astype(np.clongdouble) * 1j]


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_types_that_only_numpy_has(convert: Any) -> None:
    a, b = convert(A), B.astype(int)
    want = a @ b
    assert_identical(einjit.einsum("ij,jk", a, b), want)
    assert_identical(einjit.einsum(a, [0, 70], b, [70, 1]), want)
    assert_identical(einjit.einsum("行列,列k,kl->行l", a, b, a, optimize=True), want @ a)
    assert einjit.einsum("ij,ji", a, b) == np.trace(want)
    assert_identical(einjit.einsum("i->ii", a[0]), np.diag(a[0]))
    assert_identical(einjit.tensordot(a, b, 1), want)
    assert einjit.einsum("ij,jk", a, b, order="F").flags.f_contiguous
    for copy in einjit.transpose(a), einjit.einsum("ij->ji", a), einjit.einsum("ij->ij", a.T):
        assert_identical(copy, a.T)
        assert copy.flags.c_contiguous and not np.shares_memory(copy, a)


@pytest.mark.parametrize("convert", CONVERSIONS)
@pytest.mark.parametrize("constants", [[], [0], [1], [0, 1]])
def test_expressions_of_types_that_only_numpy_has(convert: Any, constants: Any) -> None:
    operands = convert(A), B.astype(int)
    given = [x.copy() if at in constants else x.shape for at, x in enumerate(operands)]
    expression = einjit.contract_expression("ij,jk", *given, constants=constants)
    for at in constants:
        given[at][...] = 0
    variables, want = [x for at, x in enumerate(operands) if at not in constants], operands[0] @ operands[1]
    assert_identical(expression(*variables), want)
    assert_identical(pickle.loads(pickle.dumps(expression))(*variables), want)
    out, shares = np.zeros_like(want), []
    assert expression(*variables, out=out, progress=shares.append) is out and shares == [1]
    assert_identical(out, want)
    with pytest.raises(einjit.InputError, match="wrong number of operands"):
        expression(*variables, operands[0])


def test_objects_with_more_labels_than_numpy_has() -> None:
    shear = np.array([[1, Fraction(1, 7)], [0, 1]])
    chain = [item for n in range(70) for item in (shear, [n, n + 1])]
    assert einjit.einsum(*chain).tolist() == [[1, 10], [0, 1]]
    assert einjit.einsum(*chain, []) == 12


def test_casts_to_and_from_types_that_only_numpy_has() -> None:
    big = np.full(2, 2**62)
    assert einjit.einsum("i,i", big, big, dtype=object) == 2**125
    assert einjit.einsum("i,i", big, big, out=np.empty((), object)) == 2**125
    assert_identical(einjit.einsum("i->", fractions([3, 6]), dtype="f4", casting="unsafe"), np.float32(3))
    assert_identical(einjit.einsum(",i", Fraction(1, 3), [3, 1]), fractions([3, 1]))
    with pytest.raises(einjit.DTypeError, match="operand 0 from object"):
        einjit.einsum("i->", fractions([3, 6]), dtype="f4")


def test_semirings_and_errors_in_types_that_only_numpy_has() -> None:
    a = A.astype(np.longdouble)
    assert_identical(einjit.einsum("ij,jk", a, B, semiring="max"), (a[:, :, None] + B).max(1))
    want = np.logaddexp.reduce(a[:, :, None] + B, 1)
    np.testing.assert_allclose(einjit.einsum("ij,jk", a, B, semiring="log"), want, rtol=8 * np.finfo(a.dtype).eps)
    with pytest.raises(einjit.DTypeError, match="max semiring"):
        einjit.einsum("ij->", fractions(A), semiring="max")
    with pytest.raises(einjit.InputError, match="label `j`"):
        einjit.einsum("ij,jk", a, a)
    with pytest.raises(einjit.InputError, match="operand 0 has shape"):
        einjit.contract_expression("ij->", (4, 3))(a)
    with pytest.raises(einjit.DTypeError, match="leaves it to NumPy"):
        einjit.contract_expression("ij,jk", a, B.shape, constants=[0]).slices(float)


def test_an_override_of_numpys_functions_is_honoured() -> None:
    a = A.view(Metres)
    results = [
        einjit.einsum("ij,jk", a, B),
        einjit.einsum("行j,jk->行k", a, B, optimize=[(0, 1)]),
        einjit.einsum(a, [0, 1], B, [1, 2], optimize="dp"),
        einjit.tensordot(a, B, 1),
        einjit.transpose((A @ B).T.view(Metres)),
        einjit.contract_expression("ij,jk", A.shape, B.shape)(a, B),
        einjit.contract_expression("ij,jk", a, B.shape, constants=[0])(B),
    ]
    for result in results:
        assert type(result) is Metres
        assert_identical(np.asarray(result), A @ B)
    x = Recorder()
    asked = einjit.einsum("ij,jk", B, x), einjit.tensordot(x, B, 1), einjit.transpose(x)
    assert asked == ("einsum", "tensordot", "transpose")
    with pytest.raises(einjit.DTypeError, match="semiring 'max'"):
        einjit.einsum("ij->", a, semiring="max")


def test_masks_are_kept_where_numpy_keeps_them() -> None:
    a = np.ma.masked_less(A, 0)
    assert a.mask.any()
    calls = [
        lambda library: library.einsum("ij,ij->ij", a, A),
        lambda library: library.einsum("ij,ij->ij", a, A, optimize=True),
        lambda library: library.tensordot(a, B, 1),
        lambda library: library.transpose(a),
    ]
    for call in calls:
        got, want = call(einjit), call(np)
        assert type(got) is type(want) and got.tolist() == want.tolist()
    assert not np.shares_memory(einjit.transpose(a).mask, a.mask)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: einjit.compile(SQUARE, [A])([x]),
        lambda x: einjit.compile(SQUARE, [A], backend="numpy")([x]),
        lambda x: einjit.compile(SQUARE, [A], backend="interpreter")([x]),
    ],
)
def test_a_program_refuses_what_it_would_misread(call: Any) -> None:
    with pytest.raises(einjit.DTypeError, match="operand 0 has masked entries"):
        call(np.ma.masked_less(A, 0))
    with pytest.raises(einjit.DTypeError, match="operand 0 is a Metres"):
        call(A.view(Metres))
    for x in np.ma.array(A), A.view(np.matrix):
        assert type(call(x)) is np.ndarray
        assert_identical(call(x), A * A)


def test_masked_entries_are_refused_where_numpy_has_no_say() -> None:
    a = np.ma.masked_less(A, 0)
    for call in (
        lambda: einjit.contract_expression("ij->", A.shape)(a),
        lambda: einjit.contract_expression("ij->", a, constants=[0]),
        lambda: einjit.einsum("ij->", a, semiring="max"),
    ):
        with pytest.raises(einjit.DTypeError, match="operand 0 has masked entries"):
            call()


def test_a_matrix_gives_what_numpy_gives() -> None:
    a = A.view(np.matrix)
    for name, arguments in ("einsum", ["ij->i", a]), ("tensordot", [a, B, 1]), ("transpose", [a]):
        got, want = getattr(einjit, name)(*arguments), getattr(np, name)(*arguments)
        assert type(got) is type(want)
        assert_identical(got, want)


def test_out_is_lax_when_optimizing_but_loses_no_whole_number() -> None:
    out = np.zeros((), int)
    assert einjit.einsum("i,i", [1.5, 2], [2, 2], out=out, optimize=True) == 7
    for options in {"optimize": True}, {"optimize": True, "casting": "safe"}, {}:
        with pytest.raises(einjit.DTypeError, match="out's int64"):
            einjit.einsum("i,i", [1.25, 2], [2, 2], out=out, **options)
    assert out == 7


# These demand views, results that are not row-major, or errors for subscripts that einjit takes.
DIFFERENT_ON_PURPOSE = "test_einsum_views", "test_output_order", "test_einsum_errors", "test_subscript_range"


def test_numpys_own_tests(tmp_path: Any) -> None:
    module = pytest.importorskip("numpy._core.tests.test_einsum", reason="this NumPy comes without its tests")
    script = "import sys, einjit, numpy, pytest; numpy.einsum = einjit.einsum; sys.exit(pytest.main(sys.argv[1:]))"
    chosen = " and ".join(f"not {name}" for name in (*DIFFERENT_ON_PURPOSE, "sums"))
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-k", f"({chosen}) or sums_object or sums_longdouble"]
    run = subprocess.run([sys.executable, "-c", script, module.__file__, *options], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()
