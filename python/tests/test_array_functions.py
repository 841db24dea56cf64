"""`prod`, `var`, `log_softmax`, `pad` and `roll` in a program's text, with known, named or inferred extents."""

import numpy as np
import pytest
from helpers import assert_identical, integers
from numpy.testing import assert_allclose
from scipy import special

import einjit

EXTENTS = ["known", "named", "inferred"]


def program(expression, x, extents="known"):
    shape = ", ".join(str(n) if extents == "known" else f"n{axis}" for axis, n in enumerate(x.shape))
    # A slice of a named extent has no name.
    slices = [f"x = slice(x, 0, None, {axis})" for axis in range(x.ndim) if extents == "inferred"]
    return einjit.Program.parse("\n".join([f"input x: {x.dtype}[{shape}]", *slices, f"output y = {expression}"]))


def run(expression, x, extents="known"):
    return einjit.compile(program(expression, x, extents), [x])([x])


def gradient(expression, x, extents="known"):
    return einjit.compile(program(f"sum({expression})", x, extents).value_and_grad(["x"]), [x])([x])[1]


@pytest.mark.parametrize("extents", EXTENTS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float64", "complex128"])
def test_prod(extents, dtype):
    x = integers(3, 2, 7, dtype=dtype)
    x[1:] += x[1:] == 0
    for axis, keepdims in (2, False), (0, True), ((0, -1), True), ((), False):
        assert_identical(run(f"prod(x, {axis}, {keepdims})", x, extents), np.prod(x, axis, keepdims=keepdims))
    assert_identical(run("prod(x, 1)", x[:, :0], extents), np.prod(x[:, :0], 1))


def test_prod_overflows_no_sooner_than_numpys():
    assert run("prod(x)", np.tile([2.0**100, 2.0**-100], 501)) == 1
    assert run("prod(x)", np.arange(1000.0)) == 0
    assert_identical(run("prod(x)", np.float16([2**10, 2**10, 2**-10])), np.float16(2**10))
    assert np.isnan(run("prod(x, 1)", np.array([[0, np.inf], [0, np.nan]]))).all()
    assert np.signbit(run("prod(x)", np.array([0.0, -1])))


@pytest.mark.parametrize("extents", EXTENTS)
def test_the_gradient_of_prod_is_exact_at_zeros(extents):
    x = np.array([[2.0, 3, 5, 7, 11], [2, 0, 5, 7, 11], [2, 3, 5, 7, 0], [0, 3, 0, 7, 11]])
    want = np.stack([np.delete(x, at, 1).prod(1) for at in range(5)], 1)
    assert_identical(gradient("prod(x, 1)", x, extents), want)


@pytest.mark.parametrize("extents", EXTENTS)
@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_var(extents, dtype):
    x = integers(3, 4, 5, dtype=dtype)
    for axis, keepdims, correction in (None, False, 0), (1, True, 1), ((0, 2), False, 0.5):
        got = run(f"var(x, {axis}, {keepdims}, {correction})", x, extents)
        assert_allclose(
            got, np.var(x, axis, keepdims=keepdims, ddof=correction), 4 * np.finfo(got.dtype).eps, strict=True
        )


def test_var_loses_nothing_to_a_large_mean():
    assert run("var(x)", np.float32([1, 3, 1, 3]) + 10**6) == 1
    assert_identical(run("var(x)", np.float16([-400, 400, 0, 0, 0, 0, 0, 0])), np.float16(40000))
    assert run("var(x, correction=3)", np.array([1.0, 2])) == np.inf


def test_log_softmax():
    x = np.array([[0, -2000, 1], [1e15, 1e15, -np.inf]])
    for axis in 1, (0, 1):
        assert_allclose(run(f"log_softmax(x, {axis})", x, "named"), special.log_softmax(x, axis), 1e-15)
    assert_allclose(gradient("select(log_softmax(x, 1), 1, 0)", x), [1, 0, 0] - special.softmax(x, 1), 1e-15)
    assert_identical(run("log_softmax(x, 1)", np.ones((2, 0), "int8")), np.ones((2, 0)))


@pytest.mark.parametrize("extents", EXTENTS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "complex64"])
def test_pad_and_roll(extents, dtype):
    x = integers(3, 5, dtype=dtype)
    assert_identical(run("pad(pad(x, 1, 2, 0), 0, 3, -1)", x, extents), np.pad(x, [(1, 2), (0, 3)]))
    assert_identical(run("pad(x, 2, 0, 1, True)", x, extents), np.pad(x, [(0, 0), (2, 0)], constant_values=1))
    for shift in 0, 2, -1, 5, 13, -(2**63):
        assert_identical(run(f"roll(x, {shift}, -1)", x, extents), np.roll(x, shift % 5, -1))
    assert_identical(run("roll(x, 1, 0)", x[:0], extents), x[:0])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("pad(x, -1, 0, 0)", "cannot be negative"),
        ("roll(x, 1, 2)", "axis 2 is out of range"),
        ("prod(x, (0, 0))", "listed twice"),
        ("var(x, correction=x)", "one number"),
        ("log_softmax(x * 1j, 0)", "real floating-point"),
    ],
)
def test_errors(expression, message):
    with pytest.raises(einjit.Error, match=message):
        run(expression, integers(2, 3))
