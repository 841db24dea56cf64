"""Solving, factorizing and determinants, against LAPACK and against derivatives that share nothing with elimination."""

from itertools import permutations

import numpy as np
import pytest
import torch
from helpers import assert_identical
from numpy.testing import assert_allclose

import einjit

# Every step has to exchange rows.
CYCLE = np.array([[0.0, 2, 0], [0, 0, 3], [5, 0, 0]])
SINGULAR = np.array(
    [
        [[1.0, 2, 0], [2, 4, 0], [0, 1, 1]],
        [[0, 1, 2], [0, 3, 4], [0, 5, 7]],
        [[1, 2, 3], [2, 4, 1], [4, 8, 5]],
        [[0, 0, 0], [1, 2, 3], [4, 1, 1]],
        [[1, 2, 4], [2, 4, 8], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, 0, 0]],
    ]
)


def normal(*shape, dtype="float64"):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)


def everything(a, b, positive):
    linalg = np.linalg
    return linalg.solve(a, b), linalg.inv(a), linalg.det(a), *linalg.slogdet(a), linalg.cholesky(positive)


def assert_near(got, want, tolerance):
    """Relative to the largest entry."""
    assert_allclose(got, want, 0, tolerance * np.abs(want).max(initial=1), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(1, 1), (19, 3, 3), (2, 3, 8, 8), (40, 40), (2, 0, 0), (0, 2, 2)])
def test_values(dtype, shape):
    a = normal(*shape, dtype=dtype)
    arguments = a, normal(*shape[:-1], 2, dtype=dtype), definite(a)
    # The usual bound on the error of elimination.
    condition = np.linalg.cond(a).max() if a.size else 1
    for got, want in zip(einjit.jit(everything)(*arguments), everything(*arguments), strict=True):
        assert_near(got, want, 4 * shape[-1] * condition * np.finfo(dtype).eps)


def test_the_sign_of_every_permutation():
    a = np.eye(4)[list(permutations(range(4)))] * [1, 1000, 1, 1e6]
    det, (sign, _) = einjit.jit(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)))(a)
    assert_identical(sign, np.sign(np.linalg.det(a)))
    assert_identical(det, sign * 1e9)


def test_an_ill_conditioned_system_has_a_small_residual():
    hilbert = 1 / (np.add.outer(range(12), range(12)) + 1)
    b = hilbert.sum(1)
    assert_near(hilbert @ einjit.jit(np.linalg.solve)(hilbert, b), b, 1e-15)


@pytest.mark.parametrize(("left", "right"), [((), ()), ((4,), ()), ((), (4, 3)), ((2, 1), (5, 3)), ((3,), (3,))])
def test_solve_broadcasts(left, right):
    a, b = normal(*left, 3, 3), normal(*right, 3)
    assert_near(einjit.jit(np.linalg.solve)(a, b), np.linalg.solve(a, b), 1e-13)


@pytest.mark.parametrize(("left", "right"), [("int8", "int8"), ("int8", "float32"), ("float32", "complex64")])
def test_types(left, right):
    arguments = CYCLE.astype(left), np.ones(3, right), definite(CYCLE).astype(left)
    for got, want in zip(einjit.jit(everything)(*arguments), everything(*arguments), strict=True):
        assert_near(got, want, np.finfo(want.dtype).eps * 2)


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle(upper):
    a = definite(normal(2, 4, 4, dtype="complex128")) + 1j * np.eye(4)
    a[:, np.tri(4, k=-1, dtype=bool) if upper else ~np.tri(4, dtype=bool)] = np.nan
    assert_near(einjit.jit(lambda a: np.linalg.cholesky(a, upper=upper))(a), np.linalg.cholesky(a, upper=upper), 1e-15)


def test_singular_and_indefinite_matrices_spoil_only_their_own_results():
    a = np.concat([[definite(CYCLE)], SINGULAR])
    results = einjit.jit(everything)(a, np.zeros(3), a - np.eye(3))
    for got, want in zip(results, everything(a[0], np.zeros(3), a[0] - np.eye(3)), strict=True):
        assert_near(got[0], want, 1e-15)
    for got, want in zip(results, [np.nan, np.nan, 0, 0, -np.inf, np.nan], strict=True):
        assert_identical(got[1:], np.full_like(got[1:], want))
    assert np.isnan(einjit.jit(np.linalg.cholesky)(np.ones((2, 2)))).all()


def test_nan_reaches_the_determinant_from_every_entry():
    a = np.where(np.eye(9).reshape(9, 1, 3, 3), np.nan, [CYCLE, *SINGULAR])
    assert np.isnan(einjit.jit(lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)))(a)).all()


def test_determinants_survive_the_overflow_of_a_partial_product():
    a = np.stack([np.diag([1e200, -1e200, 1e-300]), np.diag([1e300, 1e-200, 1e-200])])
    assert_allclose(einjit.jit(np.linalg.det)(a), [-1e100, 1e-100], 1e-13)
    assert einjit.jit(np.linalg.slogdet)(np.diag([1, -np.inf])) == (-1, np.inf)
    result = einjit.jit(np.linalg.slogdet)(np.diag([1e300, -1e300, 1e300]))
    assert result.sign == -1
    assert_allclose(result.logabsdet, 900 * np.log(10), 1e-15)


def assert_derivatives(function, reference, a):
    """The gradient, a tangent, and the Hessian times a direction in both ways."""
    weights, direction = normal(*reference(torch.tensor(a)).shape), normal(2, *a.shape)[0]

    def loss(a):
        return (function(a) * weights).sum()

    def gradient(a):
        return einjit.value_and_grad(loss)(a)[1]

    def want(a):
        return (reference(a) * torch.tensor(weights)).sum()

    slope = torch.autograd.functional.jacobian(want, torch.tensor(a)).numpy()
    curvature = torch.autograd.functional.vhp(want, torch.tensor(a), torch.tensor(direction))[1].numpy()
    assert_near(gradient(a), slope, 1e-12)
    assert_near(einjit.jvp(loss, [a], [direction])[1], (slope * direction).sum(), 1e-12)
    assert_near(einjit.jvp(gradient, [a], [direction])[1], curvature, 1e-12)
    assert_near(einjit.value_and_grad(lambda a: (gradient(a) * direction).sum())(a)[1], curvature, 1e-12)


FUNCTIONS = {
    "solve": lambda xp, a: xp.linalg.solve(a, a[..., :2] * a[..., 1:]),
    "inv": lambda xp, a: xp.linalg.inv(a),
    "det": lambda xp, a: xp.linalg.det(a),
    "slogdet": lambda xp, a: xp.linalg.slogdet(a)[1],
    "cholesky": lambda xp, a: xp.linalg.cholesky(a @ a.mT),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("is_complex", [False, True])
def test_derivatives(name, is_complex):
    def function(xp, a):
        if not is_complex:
            return FUNCTIONS[name](xp, a)
        z = a + 0.25j * a.mT
        if name == "cholesky":
            return abs(xp.linalg.cholesky(z @ z.conj().mT) + 1 + 2j)
        return abs((xp.linalg.slogdet(z)[0] if name == "slogdet" else 0) + FUNCTIONS[name](xp, z) + 1 + 2j)

    a = np.stack([normal(3, 3), CYCLE, np.eye(3), np.tri(3)])
    assert_derivatives(lambda a: function(np, a), lambda a: function(torch, a), a)


def test_derivatives_of_det_at_singular_matrices():
    def triple_product(a):
        return (torch.linalg.cross(a[:, 0], a[:, 1]) * a[:, 2]).sum(-1)

    nearly = [[0.1, 0.3, 1], [0.2, 0.6, 5], [0.7, 2.1, 2]]
    assert_derivatives(np.linalg.det, triple_product, np.concat([SINGULAR, SINGULAR.mT, [nearly]]))


@pytest.mark.parametrize("name", ["solve", "inv", "slogdet", "cholesky"])
def test_a_singular_matrix_has_no_finite_gradient_unless_it_is_masked(name):
    a = np.stack([CYCLE, SINGULAR[3]])
    gradient = einjit.value_and_grad(lambda a, weights: (FUNCTIONS[name](np, a).T * weights).sum())
    assert not np.isfinite(gradient(a, np.ones(2))[1][1]).all()
    assert_identical(gradient(a, np.array([1.0, 0]))[1][1], np.zeros((3, 3)))


def test_vmap():
    a, b = normal(4, 3, 3), normal(3, 2)
    mapped = einjit.vmap(everything, (0, None, 0))(a, b, definite(a))
    for got, want in zip(mapped, everything(a, b, definite(a)), strict=True):
        assert_near(got, want, 1e-13)


NAMED = """input a: f64[batch, n, m]; input b: f64[k, 2]; input p: f64[batch, n, n]
x = solve(a, b); i = inv(slice(a, 0, None, 0)); d = det(a); s = det_sign(a); l = logabsdet(a); c = cholesky(p)
output x, i, d, s, l, c"""


@pytest.mark.parametrize("backend", ["jit", "interpreter", "numpy"])
def test_named_extents(backend):
    inputs = [normal(5, 4, 4), normal(4, 2), definite(normal(5, 4, 4))]
    results = einjit.compile(einjit.Program.parse(NAMED), inputs, backend)(inputs)
    for got, want in zip(results, everything(*inputs), strict=True):
        assert_near(got, want, 1e-13)


@pytest.mark.parametrize(("a", "b"), [((1, 4, 1), (4, 2)), ((1, 4, 4), (1, 2)), ((1, 1, 1), (4, 2))])
def test_named_extents_must_fit(a, b):
    with pytest.raises(einjit.InputError):
        einjit.compile(einjit.Program.parse(NAMED), [normal(*a), normal(*b), normal(1, a[1], a[1])])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("det(a)", "`det` takes square matrices"),
        ("inv(sum(s))", "`inv` takes square matrices"),
        ("solve(s, transpose(a))", "as many rows"),
        ("solve(s, sum(a))", "as many rows"),
        ("solve(s, stack([a, a]))", "do not broadcast"),
    ],
)
def test_errors(expression, message):
    with pytest.raises(einjit.Error, match=message):
        einjit.Program.parse(f"input a: f32[2, 3]; input s: f32[4, 2, 2]; output y = {expression}")


def test_slogdet_factorizes_once():
    program = einjit.Program.parse("input a: f32[9, 4, 4]; s = det_sign(a); l = logabsdet(a); output s, l")
    assert einjit.compile(program, [normal(9, 4, 4, dtype="float32")]).explain().count("the scan of") == 1
