"""The rest of `np.linalg` on traced arrays, against the same call on plain ones."""

import numpy as np
import pytest
from helpers import assert_identical, integers
from numpy import inf, linalg
from numpy.testing import assert_allclose

import einjit

CALLS = {
    "norm": lambda x: [linalg.norm(x), linalg.norm(x, keepdims=True), linalg.norm(x[0, 0, 0]), linalg.norm(x[0], 1)],
    "norms of vectors": lambda x: [linalg.norm(x, ord, 1) for ord in (None, 0, 1, 2, 3, 0.5, -1, inf, -inf)],
    "norms of matrices": lambda x: [
        linalg.norm(x, ord, axes, keepdims)
        for ord in (None, "fro", 1, -1, inf, -inf)
        for axes, keepdims in [((0, 2), False), ((-1, 1), True)]
    ],
    "vector_norm": lambda x: [
        linalg.vector_norm(x),
        linalg.vector_norm(x, axis=(2, 0), keepdims=True, ord=np.float64(3)),
        linalg.vector_norm(x, axis=-1, ord=inf),
    ],
    "matrix_norm": lambda x: [linalg.matrix_norm(x), linalg.matrix_norm(x, keepdims=True, ord=inf)],
    "matrix_power": lambda x: [linalg.matrix_power(x[..., :3], n) for n in (0, 1, 2, 5)],
    "negative powers": lambda x: [linalg.matrix_power(x[..., :3] + 9 * np.eye(3, dtype="int8"), -2)],
    "multi_dot": lambda x: [
        linalg.multi_dot([x[0], x[1].T]),
        linalg.multi_dot([x[0], x[1].T, x[0]]),
        linalg.multi_dot([x[0, 0], x[1].T, x[0]]),
        linalg.multi_dot([x[0, 0], x[1].T, np.ones((3, 4), "int8"), x[1, 1]]),
    ],
    "products": lambda x: [
        linalg.cross(x, x[::-1, :, :1], axis=1),
        linalg.outer(x[0, 0], x[1, :, 1]),
        linalg.matmul(x, linalg.matrix_transpose(x)),
        linalg.tensordot(x, x[0]),
        linalg.tensordot(x, x, axes=([0], [0])),
        linalg.vecdot(x, x[0], axis=-2),
    ],
    "diagonals": lambda x: [linalg.diagonal(x, offset=2), linalg.trace(x), linalg.trace(x, offset=-1, dtype="c16")],
    "tensors": lambda x: [
        linalg.tensorinv(system(x).reshape(2, 2, 4)),
        linalg.tensorinv(system(x).reshape(4, 1, 4), 1),
        linalg.tensorsolve(system(x).reshape(4, 2, 2), x[0, 0]),
        linalg.tensorsolve(system(x).reshape(2, 2, 4), x[0, 0], axes=(1, 0)),
    ],
}


def system(x):
    return x[:, :2].reshape(4, 4) + 20 * np.eye(4, dtype="int8")


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
@pytest.mark.parametrize("name", CALLS)
def test_values_types_and_shapes(name, dtype):
    x = integers(2, 3, 4, dtype=dtype)
    for got, want in zip(einjit.jit(CALLS[name])(x), CALLS[name](x), strict=True):
        tolerance = 0 if want.dtype.kind == "i" else 8 * np.finfo(want.dtype).eps
        assert_allclose(got, want, tolerance, tolerance * np.abs(want).max(), strict=True)


def test_the_array_api_has_them():
    def f(x):
        xp = x.__array_namespace__()
        return xp.linalg.slogdet(x).logabsdet + xp.linalg.vector_norm(xp.linalg.solve(x, x[0]))

    x = system(integers(2, 3, 4))
    assert_allclose(einjit.jit(f)(x), f(x), 1e-15)


@pytest.mark.parametrize("ord", [1, 2, 3, inf])
def test_a_norm_has_the_gradient_zero_at_zero(ord):
    gradient = einjit.value_and_grad(lambda x: linalg.norm(x, ord, 1).sum())(np.array([[0.0, 0], [0, -2]]))[1]
    assert_allclose(gradient, [[0, 0], [0, -1]], 1e-15)


def test_the_norm_of_nothing_is_zero():
    for ord in 1, 2, inf:
        assert_identical(einjit.jit(linalg.norm, static="ord")(np.ones(0), ord), np.float64(0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (linalg.inv, linalg.LinAlgError, "square"),
        (lambda x: linalg.matrix_power(x, 2), linalg.LinAlgError, "square"),
        (lambda x: linalg.tensorinv(x, 1), linalg.LinAlgError, "as many elements"),
        (lambda x: linalg.matrix_power(x @ x.T, 0.5), TypeError, "exponent"),
        (lambda x: linalg.norm(x, 2), einjit.UnsupportedError, "linalg.norm.*singular values"),
        (lambda x: linalg.norm(x, 3), ValueError, "no norm of matrices"),
        (lambda x: linalg.norm(x[0], "fro"), ValueError, "must be a fixed number"),
        (lambda x: linalg.norm(x[None], 1), ValueError, "one axis or two"),
        (lambda x: linalg.multi_dot([x, x[:1], x.T]), ValueError, "equal inner extents"),
        (lambda x: linalg.multi_dot([x, x[0], x]), linalg.LinAlgError, "vector at an end"),
        (lambda x: linalg.outer(x, x), ValueError, "two vectors"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as raised:
        einjit.jit(call)(np.ones((2, 3)))
    assert isinstance(raised.value, einjit.Error)
