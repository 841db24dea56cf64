"""`np.linalg` and the array API's `linalg`, as far as they need no eigenvalues or singular values."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._arguments import read_axes, read_integer
from .._errors import InputError
from . import operations as ops
from .spellings import products, views
from .spellings.refusals import FormError
from .spellings.table import rows, spell_all, spells
from .trace import current

# NumPy does not export the class.
_SlogdetResult = type(np.linalg.slogdet(np.empty((0, 1, 1))))


class _ShapeError(InputError, np.linalg.LinAlgError):
    """What NumPy raises for a matrix that is not square."""


def _square(a: Any) -> Any:
    a = ops.lift(a)
    if a.ndim < 2 or ops.extent(a, -2) != ops.extent(a, -1):
        raise _ShapeError(f"the last two axes must hold square matrices, but the shape is {a.shape}")
    return a


def _factorize(name: str, a: Any, *others: Any) -> Any:
    """The builder's function `name`. It would make integers float64, whatever library they belong to."""
    return ops.rearrange(name, [ops.inexact(x) for x in (_square(a), *others)])


@spells("linalg.solve")
def solve(a: Any, b: Any) -> Any:
    return _factorize("solve", a, b)


@spells("linalg.inv")
def inv(a: Any) -> Any:
    return _factorize("inv", a)


@spells("linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    # The upper factor comes from the upper triangle. The two conjugations that this needs cancel.
    return matrix_transpose(cholesky(matrix_transpose(_square(a)))) if upper else _factorize("cholesky", a)


@spells("linalg.slogdet")
def slogdet(a: Any) -> Any:
    a = ops.inexact(a)
    return _SlogdetResult(_factorize("det_sign", a), _factorize("logabsdet", a))


@spells("linalg.tensorsolve")
def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Any:
    a, b = ops.lift(a), ops.lift(b)
    if axes is not None:
        a = ops.moveaxis(a, axes, range(-len(axes), 0))
    return ops.reshape(solve(_as_matrix(a, b.ndim), ops.ravel(b)), a.shape[b.ndim :])


@spells("linalg.tensorinv")
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = ops.lift(a)
    if (ind := read_integer(ind, "ind")) <= 0:
        raise InputError(f"`ind` must be positive, not {ind}")
    return ops.reshape(inv(_as_matrix(a, ind)), a.shape[ind:] + a.shape[:ind])


def _as_matrix(a: Any, row_axes: int) -> Any:
    height, width = math.prod(a.shape[:row_axes]), math.prod(a.shape[row_axes:])
    if height != width:
        raise _ShapeError(f"the first {row_axes} axes of {a.shape} must have as many elements as the others")
    return ops.reshape(a, (height, width))


@spells("linalg.matrix_power", is_view=True)
def matrix_power(a: Any, n: int) -> Any:
    a, n = _square(a), read_integer(n, "the exponent")
    if n == 0:
        identity = ops.cast(np.eye(ops.extent(a, -1), dtype=bool), ops.dtype_of(a))
        return ops.where(False, a, identity)
    power = a = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        power = ops.elementwise("matmul", power, power)
        power = ops.elementwise("matmul", power, a) if bit == "1" else power
    return power


@spells("linalg.multi_dot")
def multi_dot(arrays: Sequence[Any]) -> Any:
    factors = [ops.lift(x) for x in arrays]
    if len(factors) < 2:
        raise InputError(f"`multi_dot` takes two arrays or more, not {len(factors)}")
    if len(factors) == 2:
        return rows()["dot"].record(*factors)
    if {x.ndim for x in factors[1:-1]} != {2} or not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        raise _ShapeError(f"`multi_dot` takes matrices, or a vector at an end, not {[x.shape for x in factors]}")
    for left, right in pairwise(factors):
        # An einsum would stretch an extent of 1.
        if ops.extent(left, -1) != ops.extent(right, 0):
            raise InputError(f"a matrix product needs equal inner extents, not {left.shape} and {right.shape}")
    labels = [chr(0x100 + at) for at in range(len(factors) + 1)]
    labels[0], labels[-1] = labels[0] * (factors[0].ndim - 1), labels[-1] * (factors[-1].ndim - 1)
    subscripts = f"{','.join(map(''.join, pairwise(labels)))}->{labels[0]}{labels[-1]}"
    return current().apply("einsum", [factors], subscripts, "sum", None)


@spells("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = ops.inexact(x)
    axes = list(range(x.ndim)) if axis is None else read_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise InputError(f"a norm goes over one axis or two, not {len(axes)}")
    if ord in (None, "f", "fro"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        raise FormError(f"with ord={ord!r}, which needs singular values; use 'fro', 1 or inf, or call it outside")
    if ord not in (1, -1, math.inf, -math.inf):
        raise InputError(f"ord={ord!r} is no norm of matrices")
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    totals = vector_norm(x, axis=summed, keepdims=True, ord=1)
    result = vector_norm(totals, axis=compared, keepdims=True, ord=math.copysign(math.inf, ord))
    return result if keepdims else ops.total(result, axes)


@spells("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, ord = ops.inexact(x), 2 if ord is None else ord
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise InputError(f"the `ord` of a vector's norm must be a fixed number, not {ord!r}")
    axes, sizes = range(x.ndim) if axis is None else read_axes(axis, x.ndim), ops.elementwise("abs", x)
    dtype, ord = ops.dtype_of(sizes), float(ord)
    if math.isinf(ord):
        is_empty = ord > 0 and any(ops.extent(x, at) == 0 for at in axes)
        return ops.reduce("sum" if is_empty else "max" if ord > 0 else "min", sizes, axes, keepdims=keepdims)
    if ord in (0, 1):
        return ops.total(sizes if ord else ops.cast(ops.truth(x), dtype), axes, keepdims=keepdims)
    total = ops.total(_squares(x) if ord == 2 else ops.power(sizes, ord), axes, keepdims=keepdims)
    # The root's slope at 0 is infinite. As `abs` does, a norm has the gradient 0 there.
    return ops.power(ops.where(ops.truth(total), total, 0), 1 / ord)


def _squares(x: Any) -> Any:
    return ops.real(ops.elementwise("*", x, ops.elementwise("conj", x) if ops.is_complex(x) else x))


@spells("linalg.outer")
def outer(x1: Any, x2: Any, /) -> Any:
    x1, x2 = ops.lift(x1), ops.lift(x2)
    if (x1.ndim, x2.ndim) != (1, 1):
        raise InputError(f"`linalg.outer` takes two vectors, not the shapes {x1.shape} and {x2.shape}")
    return rows()["outer"].record(x1, x2)


@spells("linalg.diagonal", is_view=True)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return views.diagonal(x, offset, -2, -1)


@spells("linalg.matrix_transpose", is_view=True)
def matrix_transpose(x: Any, /) -> Any:
    return ops.swapaxes(ops.lift(x), -1, -2)


spell_all(
    __name__,
    {
        "linalg.det": lambda a: _factorize("det", a),
        "linalg.matrix_norm": lambda x, /, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims),
        "linalg.cross": lambda x1, x2, /, *, axis=-1: products.cross(x1, x2, axis=axis),
        "linalg.matmul": lambda x1, x2, /: ops.elementwise("matmul", x1, x2),
        "linalg.tensordot": lambda x1, x2, /, *, axes=2: rows()["tensordot"].record(x1, x2, axes),
        "linalg.trace": lambda x, /, *, offset=0, dtype=None: products.trace(x, offset, -2, -1, dtype),
        "linalg.vecdot": lambda x1, x2, /, *, axis=-1: products.vecdot(x1, x2, axis=axis),
    },
)
